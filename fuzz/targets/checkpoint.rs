//! The index of a checkpoint with partitioned variables.
#![no_main]

use prost::encoding::decode_varint;
use tflc_converter::import::{ImportOptions, open};
use tflc_fuzz::{exercise, scratch_file, testdata};

const FOOTER_BYTES: usize = 48;

/// Mends the checksum of the block that `handle` locates, so that a change gets past it. Gives where the block starts.
fn mend(index: &mut [u8], mut handle: &[u8]) -> Option<usize> {
    let [offset, length] = [(); 2].map(|()| decode_varint(&mut handle).ok().map(|number| number as u32 as usize));
    let (block, trailer) = index.get_mut(offset?..)?.split_at_mut_checked(length? + 1)?;
    *trailer.first_chunk_mut()? = crc32c::crc32c(block).rotate_right(15).wrapping_add(0xA282_EAD8).to_le_bytes();
    offset
}

/// A small index has one block of records, which the first entry of its list of blocks locates.
fn mend_blocks(index: &mut [u8]) -> Option<usize> {
    let mut footer = &index.last_chunk::<FOOTER_BYTES>()?.to_owned()[..];
    (0..2).try_for_each(|_| decode_varint(&mut footer).ok().map(drop))?;
    let list = mend(index, footer)?;
    let handle = index.get(list + 3 + usize::from(*index.get(list + 1)?)..)?.to_vec();
    mend(index, &handle)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    const DATA: &str = "model.ckpt.data-00000-of-00001";
    let (folder, mut index) = (testdata("programs/meta_graph_partitioned"), bytes.to_vec());
    mend_blocks(&mut index);
    scratch_file(DATA, &std::fs::read(folder.join(DATA)).unwrap());
    let options = ImportOptions { checkpoint: Some(scratch_file("model.ckpt.index", &index)), ..Default::default() };
    exercise(&open(&folder.join("model.ckpt.meta")).unwrap(), &options);
});

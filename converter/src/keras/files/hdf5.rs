//! Reads an HDF5 file into two maps by path: its arrays, and its groups' text attributes.
//!
//! A float32 array stays a view of the file. Links to other files are never followed.

use std::collections::{BTreeMap, HashSet};

use bytes::Bytes;
use half::{bf16, f16};
use hdf5_reader::group::Group;
use hdf5_reader::messages::HdfMessage;
use hdf5_reader::messages::datatype::{StringSize, VarLenKind};
use hdf5_reader::messages::layout::DataLayout;
use hdf5_reader::{ByteOrder, Dataset, Datatype, Hdf5File, OpenOptions};
use tflc_ir::{DType, Tensor};

use super::damaged;
use crate::frontend::ImportError;
use crate::keras::limits::{MAX_HDF5_OBJECTS, max_decoded_bytes};

type Result<T> = std::result::Result<T, ImportError>;

/// Each attribute is a list of strings. Attributes of other types are left out.
pub type Attributes = BTreeMap<String, Vec<Bytes>>;

/// The groups at the top of a file that hold an optimizer's state, which is not read.
const TRAINING_STATE: [&str; 2] = ["optimizer", "optimizer_weights"];

/// A path has no leading slash, and that of the root is empty.
#[derive(Default)]
pub struct Hdf5 {
    pub groups: BTreeMap<String, Attributes>,
    /// Arrays of a type that no layer has are left out.
    pub arrays: BTreeMap<String, Tensor>,
}

/// The path of a member of a group. Keras 2.13 to 2.15 on Windows wrote backslashes for slashes.
pub fn join(group: &str, member: &str) -> String {
    let member = member.replace('\\', "/");
    if group.is_empty() || member.is_empty() {
        return format!("{group}{member}");
    }
    format!("{group}/{member}")
}

impl Hdf5 {
    pub fn read(bytes: &Bytes) -> Result<Self> {
        let budget = max_decoded_bytes(bytes.len());
        let options = OpenOptions::default()
            .with_max_read_bytes(budget as usize)
            .with_max_chunk_bytes(budget as usize)
            .with_max_object_header_bytes(bytes.len());
        let file = Hdf5File::from_owner(bytes.clone(), options).map_err(damaged)?;
        let expected = file.superblock().eof_address;
        if expected > bytes.len() as u64 {
            let length = bytes.len();
            let cause = format!("the file is truncated: it has {length} of its {expected} bytes");
            return Err(ImportError::invalid(cause).with_help(super::COPY_AGAIN));
        }
        let mut reader = Reader {
            root: file.root_group().map_err(damaged)?,
            file,
            bytes,
            budget,
        };
        reader.read_tree()
    }

    /// An attribute that holds one string.
    pub fn text(&self, group: &str, name: &str) -> Option<&Bytes> {
        self.groups.get(group)?.get(name)?.first()
    }
}

struct Reader<'a> {
    file: Hdf5File,
    root: Group,
    bytes: &'a Bytes,
    /// How many more bytes may be decoded.
    budget: u64,
}

impl Reader<'_> {
    fn read_tree(&mut self) -> Result<Hdf5> {
        let mut content = Hdf5::default();
        let mut visited = HashSet::new();
        let mut object_count = 0;
        let mut pending = vec![(String::new(), self.root.clone())];
        while let Some((path, group)) = pending.pop() {
            if !visited.insert(group.address()) {
                return Err(damaged(format!("the group `{path}` is linked twice")));
            }
            let (groups, datasets) = group.members().map_err(damaged)?;
            object_count += groups.len() + datasets.len();
            if object_count > MAX_HDF5_OBJECTS {
                return Err(ImportError::invalid(format!(
                    "the file has more than the limit of {MAX_HDF5_OBJECTS} groups and arrays"
                )));
            }
            for child in groups {
                let child_path = self.member_path(&path, child.name())?;
                if !TRAINING_STATE.contains(&child_path.as_str()) {
                    pending.push((child_path, child));
                }
            }
            for dataset in datasets {
                let array_path = self.member_path(&path, dataset.name())?;
                if let Some(array) = self.read_array(&dataset)? {
                    content.arrays.insert(array_path, array);
                }
            }
            content.groups.insert(path, self.read_attributes(&group)?);
        }
        Ok(content)
    }

    fn spend(&mut self, bytes: usize) -> Result<()> {
        let Some(rest) = self.budget.checked_sub(bytes as u64) else {
            let limit = max_decoded_bytes(self.bytes.len());
            let cause = format!("the file decodes to more than the limit of {limit} bytes");
            return Err(ImportError::invalid(cause));
        };
        self.budget = rest;
        Ok(())
    }

    fn member_path(&mut self, group: &str, member: &str) -> Result<String> {
        self.spend(group.len() + member.len())?;
        Ok(join(group, member))
    }

    /// The crate's own decoding of attributes has no bound on strings that share their storage.
    fn read_attributes(&mut self, group: &Group) -> Result<Attributes> {
        let mut attributes = Attributes::new();
        for attribute in group.raw_attributes().map_err(damaged)? {
            let message = attribute.message();
            if let Some(strings) = self.decode_strings(&message.datatype, &message.raw_data)? {
                attributes.insert(message.name.clone(), strings);
            }
        }
        Ok(attributes)
    }

    /// Returns `None` if the type is no string.
    fn decode_strings(&mut self, datatype: &Datatype, raw: &[u8]) -> Result<Option<Vec<Bytes>>> {
        // A string of variable length is stored as its length, a heap's address, and an index.
        let reference_size = 4 + usize::from(self.root.offset_size()) + 4;
        let fixed_size = match *datatype {
            Datatype::String {
                size: StringSize::Fixed(size @ 1..),
                ..
            } => Some(size as usize),
            Datatype::VarLen {
                kind: VarLenKind::String,
                ..
            } => None,
            _ => return Ok(None),
        };
        let mut strings = Vec::new();
        for element in raw.chunks_exact(fixed_size.unwrap_or(reference_size)) {
            let mut string = match fixed_size {
                Some(_) => element.to_vec(),
                None => (self.root.resolve_vlen_reference_bytes(element, 1)).map_err(damaged)?,
            };
            self.spend(string.len() + size_of::<Bytes>())?;
            while string.last() == Some(&0) {
                string.pop();
            }
            strings.push(string.into());
        }
        Ok(Some(strings))
    }

    fn read_array(&mut self, dataset: &Dataset) -> Result<Option<Tensor>> {
        let shape: Vec<usize> = dataset.shape().iter().map(|&size| size as usize).collect();
        let length = dataset.raw_byte_len().map_err(damaged)?;
        self.spend(length)?;
        let raw = match self.view(dataset, length)? {
            Some(view) => view,
            None => dataset.read_raw_bytes().map_err(damaged)?.into(),
        };
        let tensor = match self.decode_strings(dataset.dtype(), &raw)? {
            Some(strings) => Some(Tensor::from_strings(&shape, strings)),
            None => decode_numbers(dataset.dtype(), &shape, raw),
        };
        tensor.transpose().map_err(damaged)
    }

    /// The array's bytes within the file, if they lie there in one piece.
    fn view(&self, dataset: &Dataset, length: usize) -> Result<Option<Bytes>> {
        let header = self.file.get_or_parse_header(dataset.address());
        for message in &header.map_err(damaged)?.messages {
            if let HdfMessage::DataLayout(message) = message
                && let DataLayout::Contiguous { address, size } = message.layout
                && length > 0
            {
                // An array without an address was never written, and HDF5 would read it as zeros.
                let end = address.saturating_add(size);
                if size != length as u64 || end > self.bytes.len() as u64 {
                    let name = dataset.name();
                    return Err(damaged(format!("the array `{name}` lacks its data")));
                }
                return Ok(Some(self.bytes.slice(address as usize..end as usize)));
            }
        }
        Ok(None)
    }
}

/// Every float type becomes float32.
fn decode_numbers(
    datatype: &Datatype,
    shape: &[usize],
    raw: Bytes,
) -> Option<tflc_ir::Result<Tensor>> {
    let dtype = match *datatype {
        Datatype::FloatingPoint {
            size,
            byte_order: ByteOrder::LittleEndian,
        } => match size {
            2 => return Some(to_floats(shape, &raw, |x| f16::from_le_bytes(x).to_f32())),
            4 => DType::F32,
            8 => return Some(to_floats(shape, &raw, |x| f64::from_le_bytes(x) as f32)),
            _ => return None,
        },
        // h5py has no bfloat16, so Keras 3 stores it as two opaque bytes.
        Datatype::Opaque { size: 2, .. } => {
            return Some(to_floats(shape, &raw, |x| bf16::from_le_bytes(x).to_f32()));
        }
        Datatype::FixedPoint {
            size,
            signed: true,
            byte_order: ByteOrder::LittleEndian,
        } => match size {
            1 => DType::I8,
            4 => DType::I32,
            8 => DType::I64,
            _ => return None,
        },
        _ => return None,
    };
    Some(Tensor::from_bytes(dtype, shape, raw))
}

fn to_floats<const N: usize>(
    shape: &[usize],
    raw: &[u8],
    decode: fn([u8; N]) -> f32,
) -> tflc_ir::Result<Tensor> {
    let (elements, _) = raw.as_chunks::<N>();
    Tensor::from_vec(shape, elements.iter().copied().map(decode).collect())
}

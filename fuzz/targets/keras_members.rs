//! The members of a `.keras` archive, which in a zip file would be guarded by their checksums.
//!
//! The input is the metadata, the architecture and the weights, with a zero byte between them.
#![no_main]

use tflc_converter::import::{self, ImportOptions};
use tflc_fuzz::{exercise, scratch_file};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut members = bytes.splitn(3, |&byte| byte == 0);
    let paths = ["metadata.json", "config.json", "model.weights.h5"]
        .map(|name| scratch_file(name, members.next().unwrap_or_default()));
    if let Ok(file) = import::open(paths[0].parent().unwrap()) {
        exercise(&file, &ImportOptions::default());
    }
});

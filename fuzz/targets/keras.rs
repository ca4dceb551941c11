//! Keras's HDF5 files and `.keras` archives.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| tflc_fuzz::exercise_bytes(bytes));

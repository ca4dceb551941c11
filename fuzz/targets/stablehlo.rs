//! StableHLO bytecode, by itself and in a serialized JAX export.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| tflc_fuzz::exercise_bytes(bytes));

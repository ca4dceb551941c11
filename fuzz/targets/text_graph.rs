//! Text graphs. The seeds set this target apart, as the content decides the format.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| tflc_fuzz::exercise_bytes(bytes));

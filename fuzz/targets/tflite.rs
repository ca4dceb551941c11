//! TFLite files and their C form. The seeds set this target apart, as the content decides the format.
#![no_main]

use tflc_ir::tflite::{MicroArena, PointerBits};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // The arena is computed from the file itself, even if that cannot be read as a module.
    let _ = MicroArena::of(&bytes.to_vec().into(), PointerBits::default());
    tflc_fuzz::exercise_bytes(bytes);
});

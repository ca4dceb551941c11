//! `.npy` and `.npz` files, as calibration data and as inputs.
#![no_main]

use tflc::{ConvertOptions, Data, DataOptions, Effort, Mode};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mut options, mut few) = (ConvertOptions::default(), DataOptions::default());
    (options.quantize, options.effort, few.max_samples) = (Some(Mode::Int8), Some(Effort::Low), Some(4));
    if let Ok(data) = Data::open(tflc_fuzz::scratch_file("samples", bytes), &few) {
        let _ = tflc_fuzz::convert_small(Some(&data), &options);
    }
});

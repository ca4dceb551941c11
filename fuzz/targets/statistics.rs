//! Saved statistics, merged with themselves.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut options = tflc::ConvertOptions::default();
    options.quantize = Some(tflc::Mode::Int8);
    options.ranges = vec![tflc_fuzz::scratch_file("statistics.json", bytes); 2];
    let _ = tflc_fuzz::convert_small(None, &options);
});

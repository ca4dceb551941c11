//! A model's metadata with its archive, and the files of class names and tokens that go into it.
#![no_main]

use tflc::{ConvertOptions, InspectOptions, Model, ModelOptions};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut options = ConvertOptions::default();
    options.metadata = true;
    if let Ok(model) = Model::from_bytes(bytes.to_vec(), &ModelOptions::default()) {
        let _ = tflc::inspect(&model, &InspectOptions::default(), &());
        let _ = tflc::convert(&model, None, &options, &());
        return;
    }
    let path = tflc_fuzz::scratch_file("names.txt", bytes);
    options.class_names = Some(path.clone());
    let _ = tflc_fuzz::convert_small(None, &options);
    options.vocabulary = Some(path);
    let _ = tflc_fuzz::convert_small(None, &options);
});

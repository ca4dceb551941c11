//! Recipes.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut options = tflc::ConvertOptions::default();
    options.recipe = Some(tflc_fuzz::scratch_file("recipe.toml", bytes));
    let _ = tflc_fuzz::convert_small(Some(&tflc_fuzz::small_data()), &options);
});

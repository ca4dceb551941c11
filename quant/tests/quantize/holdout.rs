//! Calibrates a model on 32 samples, and measures it on 16 others.

use crate::model::{Model, WIDTH, recipe, unwatched};
use tflc_ir::{Module, Tensor};
use tflc_quant::{Calibration, Effort, Methods, Mode, QuantError, Recipe, Summary};

/// A model with 48 samples whose elements are correlated, as those of real data are.
pub fn correlated(seed: u64) -> Model {
    let mut model = Model::new(seed, 1.0);
    model.samples.clear();
    for _ in 0..48 {
        let mut values = random_values(&mut model, &[4, WIDTH], 1.0);
        for index in 1..values.len() {
            values[index] = 0.9 * values[index - 1] + 0.3 * values[index];
        }
        let sample = Tensor::from_vec(&[4, WIDTH], values).unwrap();
        model.samples.push(vec![sample]);
    }
    model
}

pub fn random_values(model: &mut Model, shape: &[usize], size: f32) -> Vec<f32> {
    let tensor = model.noise(shape, size);
    tensor.values::<f32>().unwrap().into_owned()
}

pub fn convert(model: &Model, recipe: &Recipe) -> Result<(Module, Summary), QuantError> {
    tflc_quant::quantize(
        model.module(),
        recipe,
        Calibration::Data(&model.samples[..32].to_vec()),
        &unwatched,
    )
}

/// The SQNR on the samples that calibration has not seen.
pub fn unseen_db(model: &Model, quantized: &Module) -> f64 {
    let unseen = Model {
        graph: model.graph.clone(),
        samples: model.samples[32..].to_vec(),
        x: model.x,
        random: model.random.clone(),
    };
    unseen.sqnr_db(quantized)
}

pub fn quantized(model: &Model, recipe: &Recipe) -> Module {
    convert(model, recipe).unwrap().0
}

pub fn at(mode: Mode, effort: Effort) -> Recipe {
    let mut recipe = recipe(mode);
    recipe.effort = effort;
    recipe
}

/// What some methods add to `--effort low`, with no fallback to hide a loss.
pub fn gain(model: &Model, mode: Mode, switch: impl FnOnce(&mut Methods)) -> f64 {
    let mut with = recipe(mode);
    switch(&mut with.methods);
    let plain_db = unseen_db(model, &quantized(model, &recipe(mode)));
    unseen_db(model, &quantized(model, &with)) - plain_db
}

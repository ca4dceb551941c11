//! The layers that act only in training, and those that only set a mask.

use tflc_ir::op::Reduce;

use crate::builder::Result;
use crate::builder::expr::Val;
use crate::keras::call::{Call, Masked, Site};
use crate::keras::lowering::{Lowering, many, one, unary};
use crate::refusal::Refusal;

pub const TABLE: &[Lowering] = &[
    unary("Identity InputLayer TFDIdentity", |x| x).keeps_mask(),
    unary("ActivityRegularization", |x| x)
        .ignores("l1 l2")
        .keeps_mask(),
    one(
        "Dropout SpatialDropout1D SpatialDropout2D SpatialDropout3D AlphaDropout GaussianDropout \
         GaussianNoise",
        noise,
    )
    .takes("x|inputs training")
    .ignores("rate stddev noise_shape data_format")
    .keeps_mask(),
    one("StochasticDepth", noise).ignores("drop_path_rate"),
    one(
        "RandomFlip RandomRotation RandomZoom RandomTranslation RandomContrast RandomBrightness \
         RandomHeight RandomWidth RandomHue RandomSaturation RandomShear RandomSharpness \
         RandomGrayscale RandomInvert RandomColorJitter RandomColorDegeneration RandomErasing \
         RandomElasticTransform RandomGaussianBlur RandomPerspective RandomPosterization \
         RandAugment AugMix CutMix MixUp Mosaic Solarization Equalization",
        augmentation,
    ),
    many("Masking", masking),
];

/// Refuses a layer that is random in inference too, as in Monte Carlo dropout.
pub fn ensure_deterministic(site: &Site, rates: &[&str]) -> Result<()> {
    let mut is_random = rates.is_empty();
    for key in rates {
        is_random |= site.get(key, 0.0f32) != 0.0;
    }
    if is_random && site.is_training {
        return Err(Refusal::unsupported(
            "is called with training=True, which makes it random in inference too",
            "build the model without training=True, load the weights, and save it again",
        ));
    }
    Ok(())
}

fn noise(call: Call) -> Result<Val> {
    ensure_deterministic(&call, &["rate", "stddev", "drop_path_rate"])?;
    Ok(call.input())
}

/// All settings of these layers describe the random change.
fn augmentation(call: Call) -> Result<Val> {
    ensure_deterministic(&call, &[])?;
    for key in call.layer.config.keys() {
        call.json(key);
    }
    Ok(call.floats())
}

/// A step is padding if all of its features have the mask value. It becomes zeros.
fn masking(call: Call) -> Result<Vec<Masked>> {
    let x = call.floats();
    let padding = call.tensor("mask_value").to_f32();
    let mask = x.not_equal(padding).reduce(Reduce::Any, &[x.axis(-1)?]);
    if padding.uniform() == Some(0.0) {
        return Ok(vec![Masked::new(x, Some(mask))]);
    }
    let cleared = x.when(mask.expand_dims(-1), 0);
    Ok(vec![Masked::new(cleared, Some(mask))])
}

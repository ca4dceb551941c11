//! The layers that wrap another, and the layer that quantizes a QAT model's input.

use super::cells::{merge_leading_axes, split_leading_axis};
use super::recurrent::hands_on_mask;
use crate::builder::blockers::{Failure, Result};
use crate::builder::expr::Val;
use crate::builder::module::FrontEnd;
use crate::builder::ops::fake_quant::{AffineSpec, MinMax, fake_quant_affine};
use crate::keras::call::{Call, Invocation, Masked, Site};
use crate::keras::json::{self, class_of};
use crate::keras::lowering::{Lowering, one, walking};
use crate::keras::qat;
use crate::keras::walk::Walker;

pub const TABLE: &[Lowering] = &[
    walking("TimeDistributed", time_distributed).takes("x|inputs training mask"),
    // The stored kernel is already normalized.
    walking("SpectralNormalization", unwrap).ignores("power_iterations"),
    walking("PruneLowMagnitude", unwrap)
        .ignores("pruning_schedule block_size block_pooling_type sparsity_m_by_n"),
    walking("ClusterWeights", unwrap).ignores(
        "number_of_clusters cluster_centroids_init cluster_gradient_aggregation \
         cluster_per_channel preserve_sparsity",
    ),
    walking("QuantizeWrapper QuantizeWrapperV2", quantize_wrapper).ignores("quantize_config"),
    one("QuantizeLayer", quantize_layer),
];

/// The call of the inner layer, which is given the wrapper's arguments.
fn inner_call<'m>(site: &Site<'m>) -> Result<Invocation<'m>> {
    let Some(layer) = site.layer.inner.first() else {
        return Err(Failure::invalid("it wraps no layer"));
    };
    site.json("x");
    for key in site.arguments.keywords.keys() {
        site.json(key);
    }
    Ok(Invocation { layer, ..**site })
}

fn unwrap(walker: &mut Walker, site: &Site) -> Result<Vec<Masked>> {
    let results = walker.apply(inner_call(site)?)?;
    Ok(results.iter().map(|result| result.tensor.into()).collect())
}

fn quantize_wrapper(walker: &mut Walker, site: &Site) -> Result<Vec<Masked>> {
    let wrapper = qat::Wrapper::new(site.layer)?;
    let results = walker.apply(Invocation {
        wrapper: Some(&wrapper),
        ..inner_call(site)?
    })?;
    Ok(site.formula(walker.builder(), |call| {
        let mut quantized = Vec::new();
        for result in results {
            let y = wrapper.quantize_activation(qat::OUTPUT, call.cx.value(result.tensor))?;
            quantized.push(y.into());
        }
        Ok(quantized)
    })?)
}

fn quantize_layer(call: Call) -> crate::builder::Result<Val> {
    let x = call.input();
    let quantizer = call.json("quantizer");
    let config = &quantizer["config"];
    let mut spec = AffineSpec {
        bits: qat::bits(&config["num_bits"]),
        narrow_range: config["narrow_range"] == true,
        axis: x.axis(-1).ok(),
    };
    match class_of(quantizer) {
        None => Ok(x),
        Some("AllValuesQuantizer" | "MovingAverageQuantizer" | "LastValueQuantizer") => {
            qat::fake_quantize(x, &call.layer.weights, &call.layer.name, spec)
        }
        Some("FixedQuantizer") => {
            let [min, max] = ["init_min", "init_max"].map(|key| {
                call.cx
                    .float(json::number(&config[key]).unwrap_or(0.0) as f32)
            });
            spec.bits = 8;
            spec.axis = None;
            fake_quant_affine(x, MinMax { min, max }, spec)
        }
        Some(_) => Err(call.unsupported_value("quantizer")),
    }
}

/// Calls the inner layer once, on a batch of all time steps.
fn time_distributed(walker: &mut Walker, site: &Site) -> Result<Vec<Masked>> {
    let invocation = inner_call(site)?;
    let Some(first) = site.operands.first() else {
        return Err(Failure::invalid("it has no input"));
    };
    let mask = site.mask().filter(|_| hands_on_mask(site));
    if invocation.layer.class == "Dense" {
        // Dense already works on the last axis alone.
        let tensor = walker.apply(invocation)?[0].tensor;
        return Ok(vec![Masked { tensor, mask }]);
    }
    let operands = site.formula(walker.builder(), merged_operands)?;
    let results = walker.apply(Invocation {
        operands: &operands,
        ..invocation
    })?;
    Ok(site.formula(walker.builder(), |call| {
        let sequence = call.cx.value(first.tensor);
        let mut outputs = Vec::new();
        for result in results {
            let y = split_leading_axis(call.cx.value(result.tensor), sequence)?;
            let mut mask = mask.map(|mask| call.cx.value(mask));
            if !call.release.is_keras_3() {
                mask = keras_2_mask(result.mask.map(|own| call.cx.value(own)), mask, sequence)?;
            }
            outputs.push(Masked::new(y, mask));
        }
        Ok(outputs)
    })?)
}

fn merged_operands(call: Call) -> crate::builder::Result<Vec<Masked>> {
    let mut merged = Vec::new();
    for operand in call.operands {
        let x = merge_leading_axes(call.cx.value(operand.tensor))?;
        let mask = operand
            .mask
            .map(|mask| merge_leading_axes(call.cx.value(mask)));
        merged.push(Masked::new(x, mask.transpose()?));
    }
    Ok(merged)
}

/// The inner layer's mask, or else one in which a step is valid if any of its elements is.
fn keras_2_mask<'a>(
    inner: Option<Val<'a>>,
    outer: Option<Val<'a>>,
    sequence: Val<'a>,
) -> crate::builder::Result<Option<Val<'a>>> {
    if let Some(mask) = inner {
        return split_leading_axis(mask, sequence).map(Some);
    }
    let Some(mask) = outer else {
        return Ok(None);
    };
    let within_step = Vec::from_iter(2..mask.rank()?);
    Ok(Some(mask.reduce(tflc_ir::op::Reduce::Any, &within_step)))
}

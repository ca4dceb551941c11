//! The pairs of operators that the delegate merges into one that computes something else.
//!
//! It folds padding into the next layer, and constant factors and terms into a layer's weights.
//! It does so without looking at the padded value, or at whether a constant adds channels.

use super::{is_computed, is_constant, layout, result_sizes, sizes};
use crate::Op;
use crate::contract::Site;
use crate::op::{Activation, Binary, Unary};

/// How many operators that the delegate removes are looked through.
const MAX_SKIPPED: usize = 16;

/// The lowest float16. A value that is as low never wins in a max pool.
const LOWEST: f64 = -65_504.0;

/// An operand that needs a copy between its producer and this node.
pub struct WrongMerge {
    pub operand: usize,
    pub(super) case: &'static str,
}

pub fn wrong_merge(site: Site) -> Option<WrongMerge> {
    let data = site.op().facts().data;
    match site.op() {
        Op::AveragePool(_) | Op::MaxPool(_) => found(data, pool_after_padding(site)),
        Op::Binary(Binary::Add | Binary::Mul, _) => (0..2).find_map(|operand| {
            let case = sum_after_padding(site, operand).or(widening_after_layer(site, operand));
            found(operand, case)
        }),
        _ if is_layer(site) => found(
            data,
            layer_after_padding(site).or(layer_after_constant(site, data)),
        ),
        _ => None,
    }
}

fn found(operand: usize, case: Option<&'static str>) -> Option<WrongMerge> {
    case.map(|case| WrongMerge { operand, case })
}

fn pool_after_padding(site: Site) -> Option<&'static str> {
    let padding = merged_producer(site, 0, is_identity)?;
    let value = padded_value(padding).filter(|_| pads_only_image(padding))?;
    let never_wins = value <= LOWEST || (value <= 0.0 && follows_relu(padding));
    let is_harmless = matches!(site.op(), Op::MaxPool(_)) && never_wins;
    (!is_harmless).then_some("a pool after padding, which it then leaves out of the windows")
}

fn layer_after_padding(site: Site) -> Option<&'static str> {
    let padding = merged_producer(site, 0, is_identity)?;
    let is_lost = padded_value(padding)? != 0.0 && pads_only_image(padding);
    is_lost.then_some("a layer after padding that is not 0")
}

fn sum_after_padding(site: Site, operand: usize) -> Option<&'static str> {
    if !matches!(site.op(), Op::Binary(Binary::Add, _)) || !is_computed(site, 1 - operand) {
        return None;
    }
    let padding = merged_producer(site, operand, is_identity)?;
    let is_lost = padded_value(padding)? != 0.0 || sizes(site, 0) != sizes(site, 1);
    (is_lost && !pads_only_image(padding)).then_some("a sum after channels were padded")
}

fn widening_after_layer(site: Site, operand: usize) -> Option<&'static str> {
    if !adds_channels(site) {
        return None;
    }
    let layer = merged_producer(site, operand, is_folded_away)?;
    let is_merged = is_layer(layer) && layer.op().activation() == Activation::None;
    is_merged.then_some("a constant that adds channels after a layer")
}

fn layer_after_constant(site: Site, data: usize) -> Option<&'static str> {
    let is_grouped = matches!(site.op(), Op::Conv2d(_)) && site.is_grouped_conv();
    let mut producer = merged_producer(site, data, is_identity)?;
    for _ in 0..MAX_SKIPPED {
        let constant = folded_constant(producer)?;
        if adds_channels(producer) {
            return Some("a layer after a constant that adds channels");
        }
        if is_grouped && *producer.op() == Op::MUL && channels(producer, constant) > 1 {
            return Some("a grouped convolution after a factor for each channel");
        }
        producer = merged_producer(producer, 1 - constant, is_identity)?;
    }
    None
}

/// The node that computes an operand for this node alone, beyond those for which `skips` holds.
fn merged_producer<'a>(
    mut site: Site<'a>,
    mut operand: usize,
    skips: fn(Site) -> bool,
) -> Option<Site<'a>> {
    for _ in 0..MAX_SKIPPED {
        // The delegate puts a rounding step after each quantized result, which keeps nodes apart.
        let value = site.node.input(operand)?;
        if site.graph.uses(value).len() != 1 || site.input(operand).quant.is_some() {
            return None;
        }
        site = site.producer(operand)?;
        if !skips(site) {
            return Some(site);
        }
        operand = usize::from(!is_computed(site, 0));
    }
    None
}

fn is_identity(site: Site) -> bool {
    *site.op() == Op::Reshape
        && layout::of_tensor(&sizes(site, 0)) == layout::of_tensor(&result_sizes(site))
}

fn is_folded_away(site: Site) -> bool {
    is_identity(site) || (folded_constant(site).is_some() && !adds_channels(site))
}

fn is_layer(site: Site) -> bool {
    let has_weights = matches!(
        site.op(),
        Op::Conv2d(_)
            | Op::DepthwiseConv2d(_)
            | Op::TransposeConv(_)
            | Op::FullyConnected(_)
            | Op::BatchMatMul { .. }
    );
    has_weights && is_constant(site, 1)
}

/// The position of the scalar or vector of an ADD or MUL that a layer could absorb.
fn folded_constant(site: Site) -> Option<usize> {
    if *site.op() != Op::ADD && *site.op() != Op::MUL {
        return None;
    }
    vector_operand(site)
}

fn vector_operand(site: Site) -> Option<usize> {
    (0..2).find(|&operand| {
        let is_vector = layout::right_aligned(&sizes(site, operand))[..3] == [1, 1, 1];
        is_vector && is_constant(site, operand)
    })
}

fn adds_channels(site: Site) -> bool {
    vector_operand(site)
        .is_some_and(|constant| channels(site, constant) > channels(site, 1 - constant))
}

fn channels(site: Site, operand: usize) -> usize {
    sizes(site, operand).last().copied().unwrap_or(1)
}

/// The value that a node pads with. The delegate takes a concatenation with zeros for padding.
fn padded_value(site: Site) -> Option<f64> {
    match site.op() {
        Op::Pad => Some(0.0),
        // A float16 constant is not read here, and counts as the worst case.
        Op::PadV2 => Some(
            site.constant(2)
                .map_or(Some(1.0), |value| value.uniform())?,
        ),
        Op::Concat { .. } if site.node.inputs.len() == 2 => {
            let zeros = (0..2).find(|&operand| is_constant(site, operand))?;
            let value = site
                .constant(zeros)
                .map_or(Some(0.0), |zeros| zeros.uniform());
            value.filter(|&value| value == 0.0)
        }
        _ => None,
    }
}

fn pads_only_image(site: Site) -> bool {
    let operand = usize::from(!is_computed(site, 0));
    let [batch, _, _, channels] = layout::of_tensor(&sizes(site, operand));
    let [new_batch, _, _, new_channels] = layout::of_tensor(&result_sizes(site));
    batch == new_batch && channels == new_channels
}

fn follows_relu(site: Site) -> bool {
    site.producer(0).is_some_and(|producer| {
        matches!(producer.op(), Op::Unary(Unary::Relu | Unary::Relu6))
            || matches!(
                producer.op().activation(),
                Activation::Relu | Activation::Relu6
            )
    })
}

//! The sizes and constants on which an integer kernel overflows or becomes inexact.

use crate::contract::accumulator::{GreatestSums, has_optimized_16x8_kernel};
use crate::contract::{
    LimitKind, MAX_INT4_BIAS, Platform, Rule, Site, Violation, exceeded_limit, misreads_least_int4,
};
use crate::{DType, Op};

const QUANTIZE_AGAIN: &str = "quantize the float model with tflc";

pub fn sizes(site: Site, platform: Platform) -> Option<Violation> {
    let data = site.data();
    data.quant.as_ref()?;
    let limit = exceeded_limit(site, data.dtype, platform.target)?;
    let help = match limit.kind {
        LimitKind::SoftmaxAborts | LimitKind::SoftmaxTail => {
            "leave it in float, or cut the graph at the logits with --output-node"
        }
        LimitKind::LongSum | LimitKind::ResizeDrift => {
            "leave it in float, \
             or quantize the float model with fixed sizes (--input-node NAME=SHAPE)"
        }
    };
    let violation = Violation::at(site, Rule::Kernel, limit.cause);
    Some(violation.help(help).with_severity(limit.severity))
}

pub fn dense_layers(site: Site, platform: Platform) -> Option<Violation> {
    if !platform.is_litert() || !matches!(site.op(), Op::FullyConnected(_)) {
        return None;
    }
    let violation = match (site.data().dtype, site.weights().dtype) {
        (DType::F32, DType::I4) => least_int4_weight(site)?,
        (DType::I8, DType::I4) => int4_bias(site)?,
        _ => return None,
    };
    Some(violation.help(QUANTIZE_AGAIN))
}

fn least_int4_weight(site: Site) -> Option<Violation> {
    if site.weights().is_blockwise() || !misreads_least_int4(site) {
        return None;
    }
    let weights = site.constant(1)?.raw::<i8>().ok()?;
    if !weights.contains(&-8) {
        return None;
    }
    let cause = "without XNNPACK, the dynamic-range kernel misreads the 4-bit weight -8";
    Some(Violation::at(site, Rule::Kernel, cause))
}

fn int4_bias(site: Site) -> Option<Violation> {
    let safe = -MAX_INT4_BIAS..=MAX_INT4_BIAS;
    let biases = site.ints(2)?;
    let bias = biases.into_iter().find(|bias| !safe.contains(bias))?;
    let cause = format!(
        "its bias holds {bias}, and XNNPACK's 4-bit kernel overflows \
         beyond {MAX_INT4_BIAS} on some processors"
    );
    Some(Violation::at(site, Rule::Scale, cause))
}

/// LiteRT's optimized 16x8 kernels accumulate in int32, unless the layer has an int64 bias.
pub fn int32_accumulator(site: Site, platform: Platform) -> Option<Violation> {
    let is_16x8 =
        site.data().dtype == DType::I16 && matches!(site.weights().dtype, DType::I8 | DType::I4);
    if !is_16x8 || !has_optimized_16x8_kernel(site.op(), platform.target.into()) {
        return None;
    }
    let adds_in_int64 = match site.bias() {
        Some(bias) => bias.dtype == DType::I64,
        None => !matches!(site.op(), Op::FullyConnected(_)),
    };
    if adds_in_int64 {
        return None;
    }
    let sums = GreatestSums::of(site)?;
    if sums.fit_in_int32() {
        return None;
    }
    let cause = "without an int64 bias, the 16x8 kernel adds in int32, \
                 which these weights can overflow";
    let overflows_easily = sums.uniform > i32::MAX.into();
    let violation = Violation::at(site, Rule::Kernel, cause).help(QUANTIZE_AGAIN);
    Some(violation.warning_if(!overflows_easily))
}

//! Whether the platform has a kernel for a node's operator, types and options.

use super::help::leave_to_larger_runtime;
use crate::contract::integer_kernels::always_needs_bias;
use crate::contract::kernels::{kernels, takes_weights};
use crate::contract::{
    OperatorVersion, Platform, Requirement, Rule, Site, Target, Typing, Violation, first_release,
    has_operator, requirement,
};
use crate::op::{Lstm, Scales, types};
use crate::{DType, Op, Type};

/// The most operands that TFLite Micro concatenates at once.
pub const MICRO_CONCAT_OPERANDS: usize = 10;

fn describe(ty: &Type) -> String {
    let dtype = ty.dtype;
    if matches!(dtype, DType::I8 | DType::U8 | DType::I16) && ty.quant.is_none() {
        return format!("unquantized {dtype}");
    }
    dtype.to_string()
}

pub fn operator(site: Site, Platform { target, .. }: Platform) -> Option<Violation> {
    if let Op::Custom { code, .. } = site.op() {
        return Some(custom_operator(site, code, target));
    }
    if target == Target::EthosU && converts_float_port(site) {
        let cause = "converts a float input or output on the CPU";
        let violation = Violation::at(site, Rule::Kernel, cause);
        return Some(violation.help("add --io-type int8").warning());
    }
    if has_operator(site.op(), target) {
        return None;
    }
    let cause = format!("{} has no such operator", target.title());
    Some(Violation::at(site, Rule::Kernel, cause).help(leave_to_larger_runtime(target)))
}

fn custom_operator(site: Site, code: &str, target: Target) -> Violation {
    if !code.starts_with("Flex") {
        let cause = "is a custom operator, which the runtime has to supply";
        return Violation::at(site, Rule::Kernel, cause).warning();
    }
    let violation = Violation::at(site, Rule::Kernel, "runs only with the Flex delegate");
    match target {
        Target::Litert | Target::Gpu => violation.warning(),
        _ => violation.help(leave_to_larger_runtime(target)),
    }
}

/// Whether the node converts from or to float at one of the model's ends.
fn converts_float_port(site: Site) -> bool {
    match site.op() {
        Op::Quantize(_) => site.data().dtype == DType::F32 && site.producer(0).is_none(),
        Op::Dequantize => site.graph.uses(site.node.outputs[0]).is_empty(),
        _ => false,
    }
}

pub fn data_type(site: Site, Platform { target, .. }: Platform) -> Option<Violation> {
    let taken = kernels(&site.op().facts(), target).types;
    if taken & site.data_types() != 0 {
        return None;
    }
    let data = site.data();
    let is_quantized = data.quant.is_some();
    let is_ethos_u = target == Target::EthosU;
    // The help names another type that the operator does have a kernel for.
    let help = match data.dtype {
        DType::F32 if is_ethos_u && taken & types::QUANTIZED != 0 => {
            "quantize it, with --quantize int8"
        }
        DType::U8 | DType::I16 if is_quantized && taken & types::Q8 != 0 => "use --quantize int8",
        _ if is_quantized && !is_ethos_u && taken & types::F32 != 0 => {
            "leave this operator in float"
        }
        _ => leave_to_larger_runtime(target),
    };
    let cause = format!("{} has no {} kernel for it", target.title(), describe(data));
    Some(Violation::at(site, Rule::Kernel, cause).help(help))
}

pub fn weights(site: Site, Platform { target, .. }: Platform) -> Option<Violation> {
    let op = site.op();
    let data = match op {
        Op::EmbeddingLookup => site.result()?,
        Op::BatchMatMul { .. } | Op::Lstm(_) => site.data(),
        _ if matches!(op.facts().scales, Scales::Weighted { .. }) => site.data(),
        _ => return None,
    };
    let weights = site.weights();
    // Only a lookup can do with plain integers.
    let lacks_scale =
        weights.dtype.is_integer() && weights.quant.is_none() && *op != Op::EmbeddingLookup;
    if !lacks_scale && takes_weights(op, data.dtype, weights.dtype, target) {
        return None;
    }
    let cause = format!(
        "{} has no kernel for {} data with {} weights",
        target.title(),
        describe(data),
        describe(weights)
    );
    Some(Violation::at(site, Rule::Kernel, cause).help("use --quantize int8"))
}

pub fn results(site: Site, Platform { target, .. }: Platform) -> Option<Violation> {
    let data = site.data();
    let result = site.result()?;
    // A kernel that computes on quantized values needs a scale for its result too.
    let loses_scale = !matches!(site.op(), Op::Cast(_) | Op::Bitcast(_))
        && data.dtype == result.dtype
        && data.dtype.size() <= 2
        && data.quant.is_some()
        && result.quant.is_none();
    if gives_type(site, result, target)? && !loses_scale {
        return None;
    }
    let cause = format!(
        "{} has no kernel that gives {} from {}",
        target.title(),
        describe(result),
        describe(data)
    );
    Some(Violation::at(site, Rule::Type, cause).help(leave_to_larger_runtime(target)))
}

/// Whether the kernel can give the result's element type. `None` if there is no telling.
fn gives_type(site: Site, result: &Type, target: Target) -> Option<bool> {
    let from = site.data().dtype;
    let to = result.dtype;
    let gives = match site.op() {
        Op::Quantize(_) => result.quant.is_some() && quantizes(from, to, target),
        Op::Cast(_) => {
            let taken = kernels(&site.op().facts(), target).types;
            to != DType::I4 && taken & types::of(to, false) != 0
        }
        Op::ArgMax(_) | Op::ArgMin(_) => {
            to == DType::I32 || (to == DType::I64 && target != Target::Micro)
        }
        Op::Shape(_) => to == DType::I32 || (to == DType::I64 && target.is_litert()),
        // The rule on weights has already looked at this result.
        Op::EmbeddingLookup => true,
        // These 8-bit kernels can give a result of higher precision.
        Op::Softmax { .. } | Op::FullyConnected(_) if from.size() == 1 && to == DType::I16 => true,
        Op::BatchMatMul { .. } if from.size() == 1 && to == DType::I32 => true,
        op => {
            let inferred = site.graph.infer(op, &site.node.inputs).ok().flatten()?;
            inferred.first()?.ty.dtype == to
        }
    };
    Some(gives)
}

/// Whether QUANTIZE converts between these types.
fn quantizes(from: DType, to: DType, target: Target) -> bool {
    use DType::{F32, I4, I8, I16, I32, U8};
    match (from, to) {
        (F32 | I8 | I16 | I32, I8 | I16) | (I8, U8) | (U8, I8) | (I16, I32) => true,
        (F32, U8 | I4) | (U8, U8 | I16) => target != Target::Micro,
        (I8, I32) => target == Target::Micro,
        _ => false,
    }
}

pub fn version(site: Site, platform: Platform) -> Option<Violation> {
    let oldest = platform.runtime_version?;
    let OperatorVersion { number, since } = OperatorVersion::of(site);
    let cause = if oldest < since {
        format!("needs version {number} of the operator, which came with release {since}")
    } else {
        let Requirement { since, feature } = requirement(site, Typing::of(site))?;
        if oldest >= since {
            return None;
        }
        format!(
            "some releases before {since} cannot run it {feature}, although they load the model"
        )
    };
    let help = format!("raise --runtime-version to {}", first_release(site));
    Some(Violation::at(site, Rule::Version, cause).help(help))
}

/// Whether an operand of sizes, axes or positions may have this type.
pub fn takes_index(op: &Op, dtype: DType, target: Target) -> bool {
    match dtype {
        DType::I32 => true,
        _ if !target.is_litert() => false,
        DType::I64 => op.facts().int64_indices,
        DType::I16 => matches!(op, Op::Gather { .. } | Op::GatherNd | Op::TopK),
        _ => false,
    }
}

pub fn indices(site: Site, Platform { target, .. }: Platform) -> Option<Violation> {
    for &operand in site.op().facts().indices {
        let dtype = site.input(operand).dtype;
        if !takes_index(site.op(), dtype, target) {
            let runtime = target.title();
            let cause = format!("operand {operand} is {dtype}, where {runtime} takes int32");
            return Some(Violation::at(site, Rule::Type, cause));
        }
    }
    None
}

pub fn bias(site: Site, Platform { target, .. }: Platform) -> Option<Violation> {
    let Some(bias) = site.bias() else {
        if !always_needs_bias(site.op()) {
            return None;
        }
        let cause = "has no bias, without which the runtimes refuse it or crash";
        return Some(Violation::at(site, Rule::Type, cause));
    };
    let found = bias.dtype;
    let int16_takes_int32 = target.is_litert() && !matches!(site.op(), Op::DepthwiseConv2d(_));
    let wanted = match site.data().dtype {
        DType::I16 if found == DType::I32 && int16_takes_int32 => DType::I32,
        DType::I16 => DType::I64,
        DType::I8 | DType::U8 => DType::I32,
        float => float,
    };
    if found == wanted {
        return None;
    }
    let runtime = target.title();
    let cause = format!("its bias is {found}, where {runtime} takes {wanted}");
    Some(Violation::at(site, Rule::Type, cause))
}

/// The options that a kernel refuses or, worse, ignores.
pub fn options(site: Site, Platform { target, .. }: Platform) -> Option<Violation> {
    const BOTH_OFFSETS: &str = "aligned corners with half-pixel centres";
    let is_litert = target.is_litert();
    let is_micro = target == Target::Micro;
    let lacking = match site.op() {
        Op::ResizeBilinear(resize) if resize.align_corners && resize.half_pixel_centers => {
            BOTH_OFFSETS
        }
        Op::ResizeNearest(resize)
            if is_micro && resize.align_corners && resize.half_pixel_centers =>
        {
            BOTH_OFFSETS
        }
        Op::StridedSlice(masks)
            if !is_litert && (masks.ellipsis != 0 || masks.new_axis != 0 || masks.offset) =>
        {
            "an ellipsis, new axes or relative ends"
        }
        Op::Lrn(_) if site.data().shape.rank().is_some_and(|rank| rank != 4) => {
            "a rank other than 4"
        }
        Op::Concat { .. } if is_micro && site.node.inputs.len() > MICRO_CONCAT_OPERANDS => {
            "more than 10 operands"
        }
        Op::GatherNd if is_micro && site.input(1).shape.size(-1) > Some(5) => {
            "indices into more than 5 axes"
        }
        Op::Lstm(_) if !is_litert && has_lstm_extras(site) => {
            "peepholes, a projection or layer normalization"
        }
        _ => return None,
    };
    let cause = format!("{} does not take {lacking}", target.title());
    Some(Violation::at(site, Rule::Kernel, cause).help(leave_to_larger_runtime(target)))
}

fn has_lstm_extras(site: Site) -> bool {
    let mut extras = Lstm::PEEPHOLES.to_vec();
    extras.push(Lstm::PROJECTION_WEIGHTS);
    // Layer normalization always has coefficients for the forget gate, which is the second.
    extras.extend(&Lstm::LAYER_NORM_COEFFICIENTS[..2]);
    extras
        .into_iter()
        .any(|operand| site.node.input(operand).is_some())
}

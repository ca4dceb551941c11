//! The text form of operators.

use std::fmt::{self, Display, Formatter};

use super::values::scales_text;
use crate::Op;
use crate::op::{Activation, Purpose, Unary};

/// The name, and the options that matter, such as `ADD<Relu>`.
impl Display for Op {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.name().escape_debug())?;
        let mut options = options(self);
        if self.activation() != Activation::None {
            options.push(format!("{:?}", self.activation()));
        }
        if !options.is_empty() {
            write!(f, "<{}>", options.join(", "))?;
        }
        Ok(())
    }
}

/// The options other than the fused activation. Layers leave out those that have their default.
fn options(op: &Op) -> Vec<String> {
    let mut options = Vec::new();
    match op {
        Op::Conv2d(conv) | Op::DepthwiseConv2d(conv) | Op::TransposeConv(conv) => {
            options.push(format!("{:?}", conv.padding));
            options.extend(unless_ones("stride", conv.stride));
            options.extend(unless_ones("dilation", conv.dilation));
        }
        Op::MaxPool(pool) | Op::AveragePool(pool) | Op::L2Pool(pool) => {
            options.push(format!("{:?}", pool.padding));
            options.extend(unless_ones("window", pool.window));
            options.extend(unless_ones("stride", pool.stride));
        }
        Op::FullyConnected(dense) if dense.keep_dims => options.push("keep_dims".into()),
        Op::Reduce {
            keep_dims: true, ..
        } => options.push("keep_dims".into()),
        Op::Unary(Unary::GeluTanh) => options.push("approximate".into()),
        Op::FakeQuant(params) => {
            options.push(format!("{}:{}", params.quant_min, params.quant_max));
            if let Some(axis) = params.axis {
                options.push(format!("axis {axis}"));
            }
            if let Some(size) = params.block_size {
                options.push(format!("blocks of {size}"));
            }
            if params.purpose != Purpose::Training {
                options.push(format!("{:?}", params.purpose));
            }
            options.push(scales_text(&params.scales, &params.zero_points));
        }
        // The name already says all that is worth showing of these.
        Op::Unary(_) | Op::Binary(..) | Op::Compare(_) | Op::UnsortedSegment(_) => {}
        Op::FullyConnected(_) | Op::Reduce { .. } | Op::Custom { .. } | Op::Opaque(_) => {}
        _ => options.extend(debug_fields(op)),
    }
    options
}

fn unless_ones(name: &str, [height, width]: [usize; 2]) -> Option<String> {
    if height == 1 && width == 1 {
        return None;
    }
    Some(format!("{name} {height}x{width}"))
}

/// The fields of a variant as `Debug` writes them, without the brackets around them.
fn debug_fields(op: &Op) -> Option<String> {
    let text = format!("{op:?}");
    let inner = match (text.find('{'), text.rfind('}')) {
        (Some(start), Some(end)) => &text[start + 1..end],
        _ => {
            let (_, after_name) = text.split_once('(')?;
            after_name.strip_suffix(')')?
        }
    };
    Some(inner.trim().to_owned())
}

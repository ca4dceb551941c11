//! The sizes beyond which Vela leaves an operator to the CPU.

use super::coverage::wider_target;
use crate::Op;
use crate::contract::{Platform, Rule, Site, Target, Violation};
use crate::op::Padding;

pub fn limits(site: Site, Platform { target, .. }: Platform) -> Option<Violation> {
    let limit = (target == Target::EthosU).then(|| exceeded(site))??;
    Some(Violation::at(site, Rule::Kernel, format!("Ethos-U takes only {limit}")).help(wider_target(target)))
}

fn exceeded(site: Site) -> Option<&'static str> {
    Some(match site.op() {
        Op::DepthwiseConv2d(conv) if conv.stride.iter().any(|&stride| stride > 3) => "depthwise strides up to 3",
        Op::AveragePool(pool) if pool.padding == Padding::Same && pool.window.iter().any(|&size| size > 8) => {
            "padded windows up to 8x8"
        }
        _ => return None,
    })
}

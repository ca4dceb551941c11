//! The ranks, shapes and sizes that the runtimes take.

use super::help::leave_to_larger_runtime;
use crate::contract::{FLATBUFFER_REACH, Platform, Rule, Site, Target, Violation, max_rank};
use crate::{Module, Op, ValueId};

pub fn rank(site: Site, Platform { target, .. }: Platform) -> Option<Violation> {
    let rank = site.rank();
    let most = max_rank(site.op(), target);
    if rank <= most || !site.op().graphs().is_empty() {
        return None;
    }
    // A reduction's limit is XNNPACK's, which leaves computed axes to LiteRT's own kernels.
    let has_computed_axes = matches!(site.op(), Op::Reduce { .. }) && site.constant(1).is_none();
    if target.is_litert() && has_computed_axes {
        return None;
    }
    let runtime = target.title();
    let cause = format!("has rank {rank}, where {runtime} takes at most {most}");
    let help = "merge axes with a reshape around it, \
                or fix the dynamic dimensions with --input-node NAME=SHAPE";
    Some(Violation::at(site, Rule::Shape, cause).help(help))
}

/// The small runtimes and the GPU delegate plan their memory once, so they need static shapes.
///
/// A node is named only if a dynamic dimension first appears at it.
pub fn dynamic_dimensions(site: Site, Platform { target, .. }: Platform) -> Option<Violation> {
    if !target.needs_static_shapes() {
        return None;
    }
    let value = first_dynamic_value(site)?;
    let role;
    let help;
    match site.graph.producer(value) {
        None => {
            role = "takes an input";
            help = "give the input's full shape with --input-node NAME=SHAPE";
        }
        Some(producer) if producer.id == site.node.id => {
            role = "gives a result";
            help = leave_to_larger_runtime(target);
        }
        Some(_) => return None,
    }
    let shape = site.graph.shape(value);
    let runtime = target.title();
    let cause = format!("{role} of shape {shape}, but {runtime} needs every size in advance");
    Some(Violation::at(site, Rule::Shape, cause).help(help))
}

fn first_dynamic_value(site: Site) -> Option<ValueId> {
    site.values()
        .find(|&value| !site.graph.shape(value).is_static())
}

/// The small runtimes read sizes and axes when they load the model, so these have to be constants.
pub fn computed_sizes(site: Site, Platform { target, .. }: Platform) -> Option<Violation> {
    if target.is_litert() || (target == Target::Micro && micro_takes_computed(site.op())) {
        return None;
    }
    // A dynamic shape has been reported already.
    if first_dynamic_value(site).is_some() {
        return None;
    }
    let mut indices = site.op().facts().indices.iter();
    let operand = indices.find(|&&operand| site.constant(operand).is_none())?;
    let runtime = target.title();
    let cause = format!("operand {operand} is computed, where {runtime} takes only a constant");
    Some(Violation::at(site, Rule::Shape, cause).help(leave_to_larger_runtime(target)))
}

/// Whether TFLite Micro's kernel reads its sizes or positions on each run, if it reads them at all.
fn micro_takes_computed(op: &Op) -> bool {
    matches!(
        op,
        Op::Gather { .. }
            | Op::GatherNd
            | Op::EmbeddingLookup
            | Op::DynamicUpdateSlice
            | Op::Slice
            | Op::Reshape
            | Op::TransposeConv(_)
    )
}

/// Weights of over 2 GB have to follow the flatbuffer, where the small runtimes do not look.
pub fn weights_beyond_reach(module: &Module) -> Option<Violation> {
    let mut bytes = 0;
    for graph in &module.graphs {
        for value in graph.value_ids() {
            if let Some(tensor) = graph.constant(value)
                && graph.is_used(value)
            {
                bytes += tensor.byte_len();
            }
        }
    }
    let cause = "the weights exceed 2 GB, which only LiteRT reads";
    (bytes > FLATBUFFER_REACH).then(|| Violation::of_file(cause))
}

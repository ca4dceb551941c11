//! Decoding for connectionist temporal classification (CTC).

use tflc_ir::limits::MAX_UNROLLED_STEPS;
use tflc_ir::{ValueId, ensure};

use crate::builder::beam_search::{BeamSpec, beam_search};
use crate::builder::expr::Val;
use crate::builder::module::FrontEnd;
use crate::builder::ops::ctc::{GreedySpec, greedy_decode};
use crate::builder::ops::scatter::sparse_to_dense;
use crate::builder::{Result, blockers};
use crate::keras::call::{Call, Masked, Site, unmasked};
use crate::keras::lowering::{Lowering, walking};
use crate::keras::walk::Walker;

/// Each strategy ignores the settings of the other.
pub const TABLE: &[Lowering] = &[walking("ops.CTCDecode", decode)
    .takes("x|inputs sequence_lengths")
    .ignores("beam_width top_paths merge_repeated")];

/// Gives the labels as `[paths, batch, steps]`, filled up with -1, and a score for each path.
fn decode(walker: &mut Walker, site: &Site) -> blockers::Result<Vec<Masked>> {
    site.ensure_since(4, "is a CTC decoder")?;
    if site.choice("strategy", &["greedy", "beam_search"])? == "greedy" {
        return Ok(site.formula(walker.builder(), greedy)?);
    }
    let spec = beam_spec(site)?;
    let [scores, lengths] = site.formula(walker.builder(), |call| {
        let lengths = call.tensor("sequence_lengths").to_i32();
        Ok([with_blank_last(call)?.id, lengths.id])
    })?;
    let found = beam_search(walker, scores, lengths, spec)?;
    Ok(site.formula(walker.builder(), |call| paths(call, &found, spec))?)
}

fn by_step(call: Call) -> Val {
    call.floats().transpose(&[1, 0, 2])
}

fn greedy(call: Call) -> Result<Vec<Masked>> {
    let spec = GreedySpec {
        blank: call.get("mask_index", -1),
        merge_repeats: call.get("merge_repeated", true),
    };
    let decoded = greedy_decode(by_step(call), call.tensor("sequence_lengths"), spec)?;
    let labels = dense(call, decoded.labels.indices, decoded.labels.values)?;
    Ok(unmasked([labels.expand_dims(0), -decoded.score]))
}

fn dense<'a>(call: Call<'a>, indices: Val<'a>, labels: Val<'a>) -> Result<Val<'a>> {
    let scores = call.input();
    let shape = call.cx.vector(&[scores.size(0), scores.size(1)]);
    sparse_to_dense(indices, shape, labels.to_i32(), call.cx.int(-1))
}

fn beam_spec(site: &Site) -> Result<BeamSpec> {
    let width = site.positive("beam_width")?;
    let path_count = site.positive("top_paths")?;
    ensure!(
        path_count <= width.min(MAX_UNROLLED_STEPS),
        "{path_count} paths are too many"
    );
    Ok(BeamSpec {
        width,
        path_count,
        merge_repeats: false,
    })
}

fn with_blank_last(call: Call) -> Result<Val> {
    let scores = by_step(call);
    let Some(blank) = call.optional::<usize>("mask_index") else {
        return Ok(scores);
    };
    let labels = skipping((scores.size(2) - 1).iota(), blank);
    let order = call.cx.concat(&[labels, call.cx.sizes(&[blank])], 0);
    Ok(scores.gather(order, 2))
}

/// The classes of labels that are numbered without the blank.
fn skipping(labels: Val, blank: usize) -> Val {
    labels + labels.greater_equal(blank).to_i32()
}

/// `found` holds the results of [`beam_search`].
fn paths(call: Call, found: &[ValueId], spec: BeamSpec) -> Result<Vec<Masked>> {
    let cx = call.cx;
    let count = spec.path_count;
    let mut paths = Vec::new();
    for path in 0..count {
        paths.push(dense(
            call,
            cx.value(found[path]),
            cx.value(found[count + path]),
        )?);
    }
    let mut labels = cx.stack(&paths, 0);
    if let Some(blank) = call.optional("mask_index") {
        labels = skipping(labels, blank);
    }
    Ok(unmasked([labels, cx.value(found[3 * count])]))
}

//! Activation clipping: narrows an 8-bit range where a smaller scale gains more than clipping a few
//! values loses.
//!
//! The trade is that of ACIQ (Banner et al., "Post-training 4-bit quantization of convolution
//! networks for rapid-deployment", 2019), on a measured histogram. The chosen range minimizes
//!
//! ```text
//! nonzero values * scale² / 12 + CLIPPING_PENALTY * Σ (distance beyond the range)²
//! ```
//!
//! A recipe may give a percentile to clip at instead.

use tflc_ir::{Graph, Node, Op, ValueId};

use crate::methods::candidate::{Candidate, count_note};
use crate::methods::pass::{FallbackStep, Need, Pass};
use crate::methods::settings::Settings;
use crate::plan::{GraphPlan, Plan};
use crate::roles::{is_weighted, real_operands, real_results};
use crate::statistics::{Channels, Histogram, Observed};
use crate::{IntType, Range, Statistics};

/// The thresholds that are tried for each end of a range, and the factor between them.
const THRESHOLDS: i32 = 48;
const THRESHOLD_RATIO: f32 = 0.96;
/// Clipping errs in one direction, and on the strongest features, so it harms this much more than
/// rounding noise of the same energy.
const CLIPPING_PENALTY: f64 = 4.0;
/// The peaks of fewer samples say too little about the next sample.
const MIN_SAMPLES_FOR_TAILS: usize = 12;

pub struct ActivationClipping;

impl Pass for ActivationClipping {
    fn is_default(&self, settings: &Settings) -> bool {
        settings.is_at_least_normal()
    }

    fn needs(&self) -> &'static [Need] {
        &[Need::PostTraining, Need::IntegerActivations]
    }

    fn fallback_step(&self) -> Option<FallbackStep> {
        Some(FallbackStep::Clipping)
    }

    /// Otherwise the peaks of the channels serve.
    fn needs_histograms(&self, settings: &Settings) -> bool {
        settings.is_high_effort() || settings.percentile.is_some()
    }

    fn edit_ranges(
        &self,
        candidate: &Candidate,
        statistics: &Statistics,
        plan: &mut Plan,
    ) -> Option<String> {
        let mut clipped = 0;
        for id in candidate.module.graph_ids() {
            let plan = &mut plan[id];
            for value in clippable_values(candidate.module.graph(id), plan) {
                let observed = statistics.get(id, value);
                let full = plan[value].range;
                let Some(distribution) = observed.and_then(|it| Distribution::of(it, full)) else {
                    continue;
                };
                plan[value].range = match candidate.settings.percentile {
                    Some(percentile) => distribution.percentile_range(percentile),
                    None => distribution.least_error_range(),
                };
                clipped += usize::from(plan[value].range != distribution.full);
            }
        }
        count_note("ranges clipped", clipped)
    }
}

fn clippable_values(graph: &Graph, plan: &GraphPlan) -> Vec<ValueId> {
    let is_score = score_values(graph);
    let mut values = Vec::new();
    for node in graph.nodes() {
        // These results share their range with an operand or with a state.
        if node.op.only_selects() || matches!(node.op, Op::Lstm(_)) {
            continue;
        }
        for value in real_results(graph, node) {
            let entry = &plan[value];
            let is_free = !entry.pinned && !entry.extrapolated && entry.range.is_bounded();
            if is_free && !is_score[value.index()] && is_only_8_bit(graph, plan, node, value) {
                values.push(value);
            }
        }
    }
    values
}

/// A 16-bit user would share the clipped range, and gain nothing from it.
fn is_only_8_bit(graph: &Graph, plan: &GraphPlan, producer: &Node, value: ValueId) -> bool {
    let users = graph.uses(value).iter().map(|usage| usage.node);
    let types: Vec<IntType> = users
        .chain([producer.id])
        .filter_map(|node| plan[node].scheme.int())
        .collect();
    !types.is_empty() && !types.contains(&IntType::Int16)
}

/// For each value, whether its greatest elements are the ones that count: it reaches an output, a
/// softmax or a ranking without passing through a weighted layer.
fn score_values(graph: &Graph) -> Vec<bool> {
    let mut is_score = vec![false; graph.value_slots()];
    for port in graph.outputs() {
        is_score[port.value.index()] = true;
    }
    for id in graph.schedule().into_iter().rev() {
        let node = graph.node(id);
        let gives_scores = node.outputs.iter().any(|value| is_score[value.index()]);
        let ranks = matches!(
            node.op,
            Op::Softmax { .. } | Op::LogSoftmax | Op::ArgMax(_) | Op::TopK
        );
        if ranks || (gives_scores && !is_weighted(&node.op)) {
            for (_, value) in real_operands(graph, node) {
                is_score[value.index()] = true;
            }
        }
    }
    is_score
}

/// A value's histogram, within its unclipped range.
struct Distribution {
    /// In rising order, if they come from a histogram.
    bins: Vec<Bin>,
    full: Range,
    /// How many values are rounded. Zeros, of which a ReLU gives many, are represented exactly.
    nonzero: f64,
    /// The bins leave out values within this range, so it must not be clipped.
    unknown: Range,
}

struct Bin {
    middle: f32,
    count: f64,
}

/// A place to clip one end of a range, and the error that clipping there causes.
struct Threshold {
    value: f32,
    error: f64,
}

impl Distribution {
    fn of(observed: &Observed, full: Range) -> Option<Self> {
        match &observed.histogram {
            Some(histogram) => Some(Self::new(histogram, full)),
            None => Self::of_tails(observed.channels.as_ref()?, full),
        }
    }

    /// Only the two ends, from the peaks of the channels.
    fn of_tails(channels: &Channels, full: Range) -> Option<Self> {
        if !channels.describes(channels.count()) || channels.samples() < MIN_SAMPLES_FOR_TAILS {
            return None;
        }
        let Channels { troughs, peaks, .. } = channels;
        let unknown = Range::new(-troughs.complete_above(), peaks.complete_above());
        let lows = troughs.all().iter().map(|trough| -trough);
        let ends = lows.chain(peaks.all().iter().copied());
        let beyond = ends.filter(|&value| value < unknown.min || value > unknown.max);
        let bins = beyond.map(|value| Bin {
            middle: full.clamp(value),
            count: 1.0,
        });
        Some(Self {
            bins: bins.collect(),
            full,
            nonzero: channels.nonzero_elements(),
            unknown,
        })
    }

    fn new(histogram: &Histogram, full: Range) -> Self {
        let mut bins = Vec::new();
        for (bin, count) in histogram.bins() {
            bins.push(Bin {
                middle: full.clamp(bin.min / 2.0 + bin.max / 2.0),
                count: count as f64,
            });
        }
        let least = full.span() * 1e-6;
        let nonzero_bins = bins.iter().filter(|bin| bin.middle.abs() > least);
        Self {
            nonzero: nonzero_bins.map(|bin| bin.count).sum(),
            bins,
            full,
            unknown: Range::ZERO,
        }
    }

    fn total(&self) -> f64 {
        self.bins.iter().map(|bin| bin.count).sum()
    }

    fn percentile_range(&self, percentile: f64) -> Range {
        let tail = self.total() * (1.0 - percentile / 100.0);
        if tail > 0.0
            && let Some(min) = end_of_tail(self.bins.iter(), tail)
            && let Some(max) = end_of_tail(self.bins.iter().rev(), tail)
            && Range::new(min, max).span() > 0.0
        {
            return Range::new(min, max);
        }
        self.full
    }

    fn least_error_range(&self) -> Range {
        let full = self.full.hull(Range::ZERO);
        let highs = self.thresholds(full.max);
        let mut best = None;
        let mut least_error = f64::INFINITY;
        for low in self.thresholds(full.min) {
            for high in &highs {
                let scale = f64::from(high.value - low.value) / 255.0;
                let error = self.nonzero * scale * scale / 12.0 + low.error + high.error;
                if error < least_error {
                    best = Some(Range::new(low.value, high.value));
                    least_error = error;
                }
            }
        }
        best.map_or(self.full, |range| self.full.clamped_to(range))
    }

    /// The thresholds to try between one end of the range and zero.
    fn thresholds(&self, end: f32) -> Vec<Threshold> {
        let count = if end == 0.0 { 1 } else { THRESHOLDS };
        let total = self.total();
        let mut thresholds = Vec::new();
        for index in 0..count {
            let value = end * THRESHOLD_RATIO.powi(index);
            if index > 0 && value > self.unknown.min && value < self.unknown.max {
                break;
            }
            thresholds.push(Threshold {
                value,
                error: self.clipping_error(value, total),
            });
        }
        thresholds
    }

    /// The error of clipping at a threshold, on its side of zero.
    fn clipping_error(&self, threshold: f32, total: f64) -> f64 {
        if threshold == 0.0 {
            return 0.0;
        }
        // The histogram may rest on fewer samples than the range, whose end was seen at least once.
        let extreme = Bin {
            middle: if threshold > 0.0 {
                self.full.max
            } else {
                self.full.min
            },
            count: total.min(1.0),
        };
        let mut error = 0.0;
        for bin in self.bins.iter().chain([&extreme]) {
            let excess = f64::from((bin.middle - threshold) * threshold.signum()).max(0.0);
            error += bin.count * excess.powi(2);
        }
        CLIPPING_PENALTY * error
    }
}

/// The middle of the first bin at which the running count exceeds `tail`.
fn end_of_tail<'a>(bins: impl Iterator<Item = &'a Bin>, tail: f64) -> Option<f32> {
    let mut count = 0.0;
    for bin in bins {
        count += bin.count;
        if count > tail {
            return Some(bin.middle);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn distribution(values: &[f32]) -> Distribution {
        Distribution::new(&Histogram::of(values), Range::of(values))
    }

    #[test]
    fn a_thin_tail_is_clipped_and_a_flat_distribution_is_not() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut values: Vec<f32> = (0..2_000_000).map(|_| random.f32()).collect();
        assert_eq!(
            distribution(&values).least_error_range(),
            Range::of(&values)
        );
        values.push(3.0);
        // Rounding costs 2.56 max², and clipping 8 (3 - max)², as the extreme counts twice. The
        // least sum is at 2.27.
        assert!((2.2..2.4).contains(&distribution(&values).least_error_range().max));
    }

    #[test]
    fn a_percentile_cuts_that_share_off_each_end() {
        let values: Vec<f32> = (-1000..=1000).map(|x| x as f32).collect();
        let range = distribution(&values).percentile_range(90.0);
        assert!((range.max - 800.0).abs() < 16.0, "{range}");
        assert!((range.min + 800.0).abs() < 16.0, "{range}");
        assert_eq!(
            distribution(&values).percentile_range(100.0),
            Range::of(&values)
        );
    }
}

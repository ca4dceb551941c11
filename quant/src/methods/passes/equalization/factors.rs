//! Chooses the factor and the shift for each channel of a group.
//!
//! Stretching a narrow channel rounds it more finely, but shrinks the weights that read it, which
//! are then rounded more coarsely. SmoothQuant's formula trades the two:
//!
//! ```text
//! factor = (magnitude of the weights that read the channel)^β / (size of the channel)^α
//! ```
//!
//! Eighteen choices of the exponents are tried, and the [`NoiseModel`] picks the best.

use tflc_ir::Graph;

use super::channel_map::ChannelMap;
use super::group::{Group, Member, is_relu6};
use super::likely_range;
use super::noise_model::NoiseModel;
use crate::plan::GraphPlan;
use crate::statistics::Channels;
use crate::{Range, Result};

/// No channel is stretched further than this against the widest.
const MAX_STRETCH: f32 = 128.0;
/// The share of the noise that has to go for a change to be worth making.
const MIN_GAIN: f32 = 0.1;
const RELU6_LIMIT: f32 = 6.0;

/// The map with the least noise in some groups that are tied to one map. Returns `None` if that
/// gains too little, or if a value of theirs has no usable statistics.
pub fn choose(members: &[Member]) -> Result<Option<ChannelMap>> {
    let channels = members[0].group.channels;
    let observed: Option<Vec<Vec<&Channels>>> =
        members.iter().map(|it| observed(it, channels)).collect();
    let Some(observed) = observed else {
        return Ok(None);
    };
    let centres = centres(members, &observed);
    let mut extents = Extents {
        all: vec![0.0; channels],
        at_relu6: None,
    };
    let mut models = Vec::new();
    for (member, observed) in members.iter().zip(&observed) {
        let Member {
            graph,
            plan,
            statistics,
            group,
        } = *member;
        let Some(model) = NoiseModel::new(graph, plan, group, statistics, &centres)? else {
            return Ok(None);
        };
        models.push(model);
        extents.include(graph, plan, group, observed, &centres);
    }

    let no_shifts = vec![0.0; channels];
    let trials = candidates(&models[0], &extents)
        .into_iter()
        .map(|factors| (total_noise(&models, &factors, &no_shifts), factors));
    let Some((noise, factors)) = trials.min_by(|(a, _), (b, _)| a.total_cmp(b)) else {
        return Ok(None);
    };
    // The model's ranges are centred, so the unchanged channels have their centres added back.
    let noise_before = total_noise(&models, &vec![1.0; channels], &centres);
    let is_worthwhile = noise < (1.0 - MIN_GAIN) * noise_before;
    let is_usable = factors.iter().all(|factor| factor.is_normal());
    Ok((is_worthwhile && is_usable).then_some(ChannelMap { centres, factors }))
}

/// The statistics of each value of a group, if all have this many channels.
fn observed<'a>(member: &Member<'a>, channels: usize) -> Option<Vec<&'a Channels>> {
    let values = member.group.values.iter();
    values
        .map(|&value| member.statistics.with_count(value, channels))
        .collect()
}

fn total_noise(models: &[NoiseModel], factors: &[f32], offsets: &[f32]) -> f32 {
    models.iter().map(|it| it.noise(factors, offsets)).sum()
}

/// The value that is subtracted from each channel.
fn centres(members: &[Member], observed: &[Vec<&Channels>]) -> Vec<f32> {
    let channels = members[0].group.channels;
    if !members.iter().all(|member| member.group.may_shift) {
        return vec![0.0; channels];
    }
    let mut hulls = vec![Range::EMPTY; channels];
    for (Member { plan, group, .. }, observed) in members.iter().zip(observed) {
        let ranges = likely_range::of_channels(observed[0], plan[group.values[0]].range, group);
        for (hull, range) in hulls.iter_mut().zip(ranges) {
            *hull = hull.hull(range);
        }
    }
    hulls
        .iter()
        .map(|range| range.min / 2.0 + range.max / 2.0)
        .collect()
}

/// How far from its centre each channel may get on other samples.
struct Extents {
    all: Vec<f32>,
    /// The same for the results of ReLU6 alone, if the group has any.
    at_relu6: Option<Vec<f32>>,
}

impl Extents {
    fn include(
        &mut self,
        graph: &Graph,
        plan: &GraphPlan,
        group: &Group,
        observed: &[&Channels],
        centres: &[f32],
    ) {
        let Self { all, at_relu6 } = self;
        for (&value, observed) in group.values.iter().zip(observed) {
            let planned = plan[value].range;
            let mut extents = Vec::new();
            for (range, centre) in likely_range::of_channels(observed, planned, group)
                .iter()
                .zip(centres)
            {
                extents.push(Range::new(range.min - centre, range.max - centre).magnitude());
            }
            for (greatest, &extent) in all.iter_mut().zip(&extents) {
                *greatest = greatest.max(extent);
            }
            if !graph.producer(value).is_some_and(is_relu6) {
                continue;
            }
            // If a channel's likely range reaches the tensor's maximum, assume that it can hit
            // ReLU6's clamp. Scaling such a channel would move the clamp and change the model.
            let tensor_max = observed.hull().clamped_to(planned).max;
            let at_relu6 = at_relu6.get_or_insert_with(|| vec![0.0f32; group.channels]);
            for (greatest, &extent) in at_relu6.iter_mut().zip(&extents) {
                *greatest = greatest.max(if extent < tensor_max {
                    extent
                } else {
                    RELU6_LIMIT
                });
            }
        }
    }

    /// Scales all factors so that the widest channel stays as wide as it was, and keeps them from
    /// moving any channel across ReLU6's clamp.
    fn constrain(&self, mut factors: Vec<f32>) -> Vec<f32> {
        let mut widest = 0.0f32;
        for (factor, extent) in factors.iter().zip(&self.all) {
            widest = widest.max(factor * extent);
        }
        let normalization = Range::of(&self.all).max / widest;
        for factor in &mut factors {
            *factor *= normalization;
        }
        for (factor, &extent) in factors.iter_mut().zip(self.at_relu6.iter().flatten()) {
            *factor = if extent < RELU6_LIMIT {
                factor.min(RELU6_LIMIT / extent)
            } else {
                1.0
            };
        }
        factors
    }
}

struct Exponents {
    alpha: f32,
    beta: f32,
}

/// The sets of factors to try.
fn candidates(model: &NoiseModel, extents: &Extents) -> Vec<Vec<f32>> {
    let weights = relative(&model.consumer_magnitudes());
    let mut candidates = Vec::new();
    let sizes = relative(&extents.all);
    for alpha in [0.0, 0.25, 0.5, 0.75, 1.0] {
        for beta in [0.0, 0.25, 0.5] {
            candidates.push(formula(&sizes, &weights, Exponents { alpha, beta }));
        }
    }
    // Cross-layer equalization proper takes a channel's size from the weights that compute it.
    let sizes = model.producer_magnitudes().map_or(sizes, relative);
    for alpha in [0.5, 0.75, 1.0] {
        candidates.push(formula(
            &sizes,
            &weights,
            Exponents {
                alpha,
                beta: 1.0 - alpha,
            },
        ));
    }
    candidates
        .into_iter()
        .map(|factors| extents.constrain(factors))
        .collect()
}

fn formula(sizes: &[f32], weights: &[f32], exponents: Exponents) -> Vec<f32> {
    // An optimizer that sees an exponent of 0.5 takes a square root, which can round differently
    // from `powf`. The output's bytes would then depend on how tflc was compiled.
    let exponents = std::hint::black_box(exponents);
    let channels = sizes.iter().zip(weights);
    channels
        .map(|(size, weight)| weight.powf(exponents.beta) / size.powf(exponents.alpha))
        .collect()
}

/// Each magnitude over the greatest, but no less than the limit on stretching allows.
fn relative(magnitudes: &[f32]) -> Vec<f32> {
    let greatest = Range::of(magnitudes).max;
    if greatest > 0.0 {
        magnitudes
            .iter()
            .map(|magnitude| (magnitude / greatest).max(1.0 / MAX_STRETCH))
            .collect()
    } else {
        vec![1.0; magnitudes.len()]
    }
}

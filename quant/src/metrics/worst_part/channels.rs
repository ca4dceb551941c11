//! Finds the parts of an output that its SQNR would hide, and measures each: offsets, small
//! channels and dead ones.
//!
//! The thresholds keep harmless losses from counting. Any 8-bit model rounds the probability of an
//! unlikely class to zero, and so too a feature that hardly ever fires.

use super::sums::{Sums, TensorSums};
use super::{OutputKind, Part, WorstPart};
use crate::metrics::Noise;

/// Fewer values than this tell no mean, and no typical size.
const MIN_VALUES: usize = 4;
/// The mean of a part is an offset if it is this many standard deviations from zero.
/// A smaller mean is common and harmless: the logits of a ResNet-50 can have one of 7.
const OFFSET_OF_PART: f64 = 16.0;
/// The same for one channel among others, whose differing means are often the very signal.
const OFFSET_OF_CHANNEL: f64 = 32.0;
/// Values that vary by less than this share of their size differ only by float32's rounding.
const FLOAT_ROUNDING: f64 = 1e-5;
/// A variation this large matters however large the other channels are, because scores and shares
/// lie from 0 to 1.
const NOTABLE_SPREAD: f64 = 1.0 / 32.0;
/// An axis with at most this many channels holds separate quantities, as a regression's does.
const FEW_CHANNELS: usize = 16;
/// On such an axis, a variation also matters down to this share of the output's peak.
const MIN_RELATIVE_SPREAD: f64 = 1e-4;
/// In the order of size, a channel starts a new group if the one before it is this many times
/// larger.
const GAP: f64 = 8.0;
/// Without a gap, a new group starts at channels that fit within one 8-bit level of the group's
/// largest.
const LEVELS: f64 = 256.0;
/// Such a tail has to hold this share of the channels.
const MIN_TAIL: f64 = 1.0 / 8.0;
/// A dead channel has lost at least this share of the signal of an average channel.
const DEAD_SHARE_OF_SIGNAL: f64 = 1.0 / 32.0;
/// Its error is also this many times that of the other channels, so it is not the model's ordinary
/// noise.
const DEAD_TIMES_ERROR: f64 = 8.0;
/// A class is dead only if its probability varies by this much in the reference.
const DEAD_PROBABILITY: f64 = 0.5;
/// A reference of all zeros has no scale. Its error is held against a signal of this size.
const SIZE_OF_ZERO: f64 = 1e-3;

pub fn worst_part(sums: &TensorSums, kind: OutputKind) -> WorstPart {
    let last_axis = sums.axes.iter().rfind(|channels| !channels.is_empty());
    let mut worst = whole_output(&sums.whole, last_axis.map_or(&[], Vec::as_slice), kind);
    for (axis, channels) in sums.axes.iter().enumerate() {
        // All probabilities share the range from 0 to 1, in which the small ones matter little.
        let groups = if is_within_unit_range(&sums.whole) {
            vec![all_of(channels)]
        } else {
            groups_by_size(channels)
        };
        for (rank, indices) in groups.iter().enumerate() {
            let group = Group::new(axis, indices, channels);
            // The largest channels were measured with the whole output.
            if rank > 0 {
                if !matters(&group.total, &sums.whole, channels.len()) {
                    continue;
                }
                worst = worst.min(group.as_small_channels());
            }
            worst = worst.min(group.worst_dead_channel(channels));
        }
    }
    worst
}

/// Channels of one axis that have about the same size.
struct Group<'a> {
    axis: usize,
    indices: &'a [usize],
    total: Sums,
    signal: f64,
}

impl<'a> Group<'a> {
    fn new(axis: usize, indices: &'a [usize], channels: &[Sums]) -> Self {
        let members: Vec<Sums> = indices.iter().map(|&index| channels[index]).collect();
        let total = total_of(&members);
        Self {
            axis,
            indices,
            total,
            signal: signal_energy(&total, &members),
        }
    }

    fn as_small_channels(&self) -> WorstPart {
        let mut indices = self.indices.to_vec();
        indices.sort_unstable();
        let part = Part::SmallChannels {
            axis: self.axis,
            indices,
        };
        measured(self.signal, self.total.error, part)
    }

    fn worst_dead_channel(&self, channels: &[Sums]) -> WorstPart {
        let mut worst = WorstPart::EXACT;
        for &index in self.indices {
            let channel = &channels[index];
            if is_dead(channel, &self.total, self.signal, self.indices.len()) {
                let part = Part::DeadChannel {
                    axis: self.axis,
                    index,
                };
                worst = worst.min(measured(channel.variation_energy(), channel.error, part));
            }
        }
        worst
    }
}

fn measured(signal: f64, error: f64, part: Part) -> WorstPart {
    WorstPart {
        sqnr_db: Noise { signal, error }.db(),
        part,
    }
}

fn whole_output(whole: &Sums, channels: &[Sums], kind: OutputKind) -> WorstPart {
    let count = whole.count as f64;
    // A classifier that sees none of its classes answers with zeros, and need not say how small
    // they are.
    if kind.is_probabilities() && whole.expected.peak() < NOTABLE_SPREAD {
        return measured(count * NOTABLE_SPREAD.powi(2), whole.error, Part::Whole);
    }
    if whole.energy == 0.0 {
        return measured(count * SIZE_OF_ZERO.powi(2), whole.error, Part::Whole);
    }
    let signal = signal_energy(whole, channels);
    let part = if signal < whole.energy {
        Part::WithoutOffset
    } else {
        Part::Whole
    };
    measured(signal, whole.error, part)
}

/// The energy of some channels, less any large offset that they share or that one of them has.
fn signal_energy(total: &Sums, channels: &[Sums]) -> f64 {
    if is_within_unit_range(total) {
        return total.energy;
    }
    let mut by_channel = total.energy;
    for channel in channels {
        if has_offset(channel, OFFSET_OF_CHANNEL) && channel.expected.spread() >= NOTABLE_SPREAD {
            by_channel -= channel.offset_energy();
        }
    }
    let together = if has_offset(total, OFFSET_OF_PART) {
        total.variation_energy()
    } else {
        total.energy
    };
    together.min(by_channel)
}

/// Whether the reference varies, and its mean is at least this many standard deviations from zero.
fn has_offset(sums: &Sums, deviations: f64) -> bool {
    let varies = sums.variation_energy() > FLOAT_ROUNDING.powi(2) * sums.energy;
    sums.count >= MIN_VALUES
        && varies
        && sums.offset_energy() >= deviations.powi(2) * sums.variation_energy()
}

/// Values from 0 to 1 are taken for probabilities or shares, whose zero is no arbitrary origin.
fn is_within_unit_range(sums: &Sums) -> bool {
    sums.expected.min >= 0.0 && sums.expected.max <= 1.0
}

fn all_of(channels: &[Sums]) -> Vec<usize> {
    (0..channels.len()).collect()
}

fn total_of(channels: &[Sums]) -> Sums {
    let mut total = Sums::default();
    for channel in channels {
        total.merge(channel);
    }
    total
}

/// The indices of the channels, in groups of like size, the largest group first.
fn groups_by_size(channels: &[Sums]) -> Vec<Vec<usize>> {
    let peaks: Vec<f64> = channels
        .iter()
        .map(|channel| channel.expected.peak())
        .collect();
    let mut order = all_of(channels);
    order.retain(|&index| peaks[index] > 0.0);
    order.sort_by(|&a, &b| peaks[b].total_cmp(&peaks[a]));

    let mut groups: Vec<Vec<usize>> = Vec::new();
    for (place, &index) in order.iter().enumerate() {
        let Some(group) = groups.last_mut() else {
            groups.push(vec![index]);
            continue;
        };
        let follows_gap = peaks[order[place - 1]] > GAP * peaks[index];
        let share_left = (order.len() - place) as f64 / channels.len() as f64;
        let starts_tail = peaks[group[0]] > LEVELS * peaks[index] && share_left >= MIN_TAIL;
        if follows_gap || starts_tail {
            groups.push(vec![index]);
        } else {
            group.push(index);
        }
    }
    groups
}

/// Whether a group of small channels varies enough that somebody may read it.
fn matters(group: &Sums, whole: &Sums, channel_count: usize) -> bool {
    // Each channel needs several values, or else it is small by chance.
    if whole.count < MIN_VALUES * channel_count {
        return false;
    }
    let spread = group.expected.spread();
    let is_own_quantity = channel_count <= FEW_CHANNELS && group.zeros == 0;
    spread >= NOTABLE_SPREAD
        || (is_own_quantity && spread >= MIN_RELATIVE_SPREAD * whole.expected.peak())
}

/// Whether a channel is stuck, and has lost a signal that is worth having among the channels of its
/// group.
fn is_dead(channel: &Sums, group: &Sums, group_signal: f64, group_size: usize) -> bool {
    if channel.count < MIN_VALUES
        || channel.actual.spread() > 0.0
        || channel.expected.spread() == 0.0
    {
        return false;
    }
    if is_within_unit_range(group) && channel.expected.spread() < DEAD_PROBABILITY {
        return false;
    }
    // A feature that seldom fires may miss its one firing by chance.
    let is_sparse = 2 * channel.zeros > channel.count;
    let mean_signal = group_signal / group_size as f64;
    let others_error = (group.error - channel.error) / (group_size - 1).max(1) as f64;
    !is_sparse
        && channel.error >= DEAD_SHARE_OF_SIGNAL * mean_signal
        && channel.error >= DEAD_TIMES_ERROR * others_error
}

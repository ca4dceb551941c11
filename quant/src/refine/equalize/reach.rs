//! How far each channel may get on samples that calibration has not seen.
//!
//! Stretching a channel to the very ends of its range would clip it on the next sample, which costs
//! far more than the finer step gains.

use crate::Range;
use crate::statistics::Channels;

/// A channel fires seldom if the usual sample takes it less than this share of its greatest way.
const RARE: f32 = 0.3;
/// The least room for any channel, against a strong one.
const LEAST_ROOM: f32 = 1.0 / 64.0;

/// Each within what is `visible` of all channels. They extend from the channel's mean if `centred`, or else from zero.
pub fn reaches(seen: &Channels, count: usize, visible: Range, centred: bool) -> Vec<Range> {
    let all = seen.hull().clamped_to(visible);
    let origin = |channel| if centred { all.clamp(seen.mean(channel)) } else { 0.0 };
    let ways = |channel, range: Range| {
        let range = range.clamped_to(all);
        [(origin(channel) - range.min).max(0.0), (range.max - origin(channel)).max(0.0)]
    };
    let mut sizes: Vec<f32> =
        (0..count).map(|channel| ways(channel, seen.range(channel))).map(|[down, up]| down.max(up)).collect();
    sizes.sort_by(f32::total_cmp);
    // Not the widest channel, which may be an outlier that no other resembles.
    let strong = 2.0 * sizes[count * 19 / 20];
    let reach = |channel| {
        let (most, usual) = (ways(channel, seen.range(channel)), ways(channel, seen.usual_range(channel)));
        let [down, up] =
            [0, 1].map(|side| extend(most[side], usual[side], strong.min(sizes[count - 1]), seen.samples()));
        Range::new(origin(channel) - down, origin(channel) + up).clamped_to(all)
    };
    (0..count).map(reach).collect()
}

/// The further the `most` that a channel has gone lies beyond the `usual`, the longer is its tail.
/// One that seldom fires may yet fire as a `strong` one does.
fn extend(most: f32, usual: f32, strong: f32, samples: usize) -> f32 {
    let steadiness = if most > 0.0 { (usual / most).clamp(0.01, 1.0) } else { 0.01 };
    let (doubt, rarity) = (0.3 + 8.0 / samples as f32, (1.0 - steadiness / RARE).max(0.0));
    let tail = most * doubt * (1.0 / steadiness - 1.0);
    most + tail.min(most.max(strong)) + strong * (rarity * rarity + LEAST_ROOM)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_channel_that_seldom_fires_gets_the_room_of_a_strong_one() {
        assert!(extend(0.1, 0.09, 8.0, 100) < 0.3);
        assert!(extend(0.1, 0.002, 8.0, 100) > 7.0);
        assert!(extend(0.0, 0.0, 8.0, 100) > 7.0);
    }
}

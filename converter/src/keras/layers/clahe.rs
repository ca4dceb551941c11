//! Contrast-limited adaptive histogram equalization (CLAHE).
//!
//! Each tile of each channel gets a tone curve from its histogram. A pixel's result is interpolated
//! between the curves of the four nearest tiles.

use tflc_ir::op::Reduce;

use super::images::{OTHER_DATA, channels_last};
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::movement::{MirrorMode, mirror_pad};
use crate::builder::ops::reduction::{ScanSpec, cumsum};
use crate::builder::ops::segment::segment_sizes;
use crate::keras::call::Call;
use crate::keras::lowering::{Lowering, one};

pub const TABLE: &[Lowering] = &[one("ContrastLimitedAdaptiveHistogramEqualization", |call| {
    Ok(channels_last(call, equalize)?.cast(call.input().dtype()))
})
.ignores(OTHER_DATA)];

const LEVELS: i32 = 256;
const WHITE: f32 = 255.0;

/// How one axis of an image is cut into tiles.
#[derive(Clone, Copy)]
struct Tiling {
    axis: usize,
    image_size: usize,
    count: usize,
    tile_size: usize,
}

/// For each pixel along an axis, the tiles whose centres lie before and after it.
struct Neighbours<'a> {
    tiles: [Val<'a>; 2],
    weights: [Val<'a>; 2],
}

impl Tiling {
    fn new(x: Val, axis: usize, count: usize) -> Result<Self> {
        let image_size = x.static_size(axis as i64, "input")?;
        Ok(Self {
            axis,
            image_size,
            count,
            tile_size: image_size.div_ceil(count),
        })
    }

    fn padding(self) -> usize {
        self.count * self.tile_size - self.image_size
    }

    fn neighbours(self, x: Val) -> Result<Neighbours> {
        let place = x.indices_along(self.axis)?.to_f32() / self.tile_size - 0.5;
        let before = place.floor();
        let fraction = place - before;
        Ok(Neighbours {
            tiles: [before, before + 1].map(|tile| tile.clamp(0, self.count - 1).to_i32()),
            weights: [1.0 - fraction, fraction],
        })
    }
}

fn equalize<'a>(call: Call<'a>, mut x: Val<'a>) -> Result<Val<'a>> {
    let [low, high] = call.get("value_range", vec![0.0, WHITE])[..] else {
        return Err(call.unsupported_value("value_range"));
    };
    let is_rescaled = low != 0.0 || high != WHITE;
    if is_rescaled {
        x = (x - low) / (high - low) * WHITE;
    }
    let grid = call.spatial("tile_grid_size", 2)?;
    let tilings = [Tiling::new(x, 1, grid[0])?, Tiling::new(x, 2, grid[1])?];
    let levels = x.clamp(0.0, WHITE).to_i32();
    let curves = tone_curves(call, levels, tilings)?.flatten();

    let rows = tilings[0].neighbours(x)?;
    let columns = tilings[1].neighbours(x)?;
    let mut y = call.cx.float(0.0);
    for (row, row_weight) in rows.tiles.into_iter().zip(rows.weights) {
        for (column, column_weight) in columns.tiles.into_iter().zip(columns.weights) {
            let bins = bins(levels, tilings, [row, column])?;
            y = y + curves.gather(bins, 0) * (row_weight * column_weight);
        }
    }
    if is_rescaled {
        y = y / WHITE * (high - low) + low;
    }
    Ok(y)
}

/// Each pixel's index into a flattened `[batch, tile row, tile column, channel, level]`.
fn bins<'a>(levels: Val<'a>, tilings: [Tiling; 2], tiles: [Val<'a>; 2]) -> Result<Val<'a>> {
    let row = levels.indices_along(0)? * tilings[0].count + tiles[0];
    let tile = row * tilings[1].count + tiles[1];
    let curve = tile * levels.size(3) + levels.indices_along(3)?;
    Ok(curve * LEVELS + levels)
}

/// One row for each tile and channel. The image is mirrored at its end to fill the last tiles.
fn histograms(levels: Val, tilings: [Tiling; 2]) -> Result<Val> {
    let cx = levels.cx;
    let [rows, columns] = tilings;
    let paddings = cx.sizes(&[0, 0, 0, rows.padding(), 0, columns.padding(), 0, 0]);
    let padded = mirror_pad(levels, paddings.reshape(&[4, 2]), MirrorMode::Symmetric);
    let row = padded.indices_along(1)?.floor_div(rows.tile_size);
    let column = padded.indices_along(2)?.floor_div(columns.tile_size);
    let curve_count = levels.size(0) * rows.count * columns.count * levels.size(3);
    let bins = bins(padded, tilings, [row, column])?.flatten();
    let counts = segment_sizes(bins, curve_count * LEVELS);
    Ok(counts.to_f32().reshape(&[-1, LEVELS]))
}

/// What exceeds the limit in a histogram is spread evenly over all levels.
fn tone_curves<'a>(call: Call<'a>, levels: Val<'a>, tilings: [Tiling; 2]) -> Result<Val<'a>> {
    let area = tilings[0].tile_size as f32 * tilings[1].tile_size as f32;
    let mut counts = histograms(levels, tilings)?;
    let limit = call.get("clip_limit", 4.0f32) * area / LEVELS as f32;
    if limit > 0.0 {
        let clipped = counts.min(limit);
        counts = clipped + (counts - clipped).reduce_with(Reduce::Mean, &[1], true);
    }
    let sums = cumsum(counts, call.cx.int(1), ScanSpec::default());
    let black = sums.narrow(1, 0, 1)?;
    let others = -black + area;
    let curves = (sums - black) * WHITE / others.when(others.not_equal(0), 1);
    Ok(curves.clamp(0.0, WHITE))
}

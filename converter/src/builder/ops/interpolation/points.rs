//! Samples channels-last tensors at positions that are computed at run time.
//!
//! Along each axis, a position has a few taps. A result is the sum, over every combination of one
//! tap for each axis, of the gathered element times the taps' weights.

use tflc_ir::ensure;
use tflc_ir::op::Reduce;

use super::{Filter, filter_weight};
use crate::builder::Result;
use crate::builder::expr::Val;

/// What a tap outside the input reads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outside {
    Zeros,
    Edge,
    /// The input is mirrored at the places where the grid's coordinates are -1 and 1.
    Reflection,
}

#[derive(Clone, Copy, Debug)]
pub struct GridSpec {
    /// The nearest neighbour's ties go to the even one, whatever its rounding says.
    pub filter: Filter,
    pub outside: Outside,
    /// Whether -1 and 1 are the centres of the outermost elements, rather than their outer edges.
    pub align_corners: bool,
}

/// The indices along one axis, as int32, with their weights.
#[derive(Clone, Copy)]
struct Tap<'a> {
    index: Val<'a>,
    weight: Val<'a>,
}

/// The last axis of `grid` holds coordinates from -1 to 1, the innermost spatial axis first.
pub fn grid_sample<'a>(x: Val<'a>, grid: Val<'a>, spec: GridSpec) -> Result<Val<'a>> {
    const MAX_SPATIAL_RANK: usize = 3;
    let rank = x.rank()?.saturating_sub(2);
    ensure!(
        (1..=MAX_SPATIAL_RANK).contains(&rank) && grid.rank()? == rank + 2,
        "it needs 1 to {MAX_SPATIAL_RANK} spatial axes in its input and its grid"
    );
    let coordinates = grid.unstack(-1, rank)?;
    let mut axes = Vec::new();
    for (axis, &coordinate) in (1..).zip(coordinates.iter().rev()) {
        axes.push(grid_taps(coordinate, x.size(axis).to_f32(), spec));
    }
    let terms = weighted_terms(x, coordinates[0].indices_along(0)?, &axes);
    Ok(terms[1..].iter().fold(terms[0], |sum, &term| sum + term))
}

fn grid_taps<'a>(coordinate: Val<'a>, size: Val<'a>, spec: GridSpec) -> Vec<Tap<'a>> {
    let last = size - 1.0;
    let extent = if spec.align_corners { last } else { size };
    let mut position = coordinate * (extent * 0.5) + last * 0.5;
    if matches!(spec.filter, Filter::Nearest(_)) {
        position = bring_inside(position, size, spec).round();
    }
    let offsets = match spec.filter {
        Filter::Nearest(_) => 0..=0,
        Filter::Linear => 0..=1,
        Filter::Cubic { .. } => -1..=2,
    };
    let mut taps = Vec::new();
    for offset in offsets {
        let place = position.floor() + offset;
        let index = bring_inside(place, size, spec).clamp(0.0, last);
        let mut weight = filter_weight((place - position).abs(), spec.filter);
        if spec.outside == Outside::Zeros {
            weight = weight.when(index.equal(place), 0.0);
        }
        let index = index.to_i32();
        taps.push(Tap { index, weight });
    }
    taps
}

fn bring_inside<'a>(position: Val<'a>, size: Val<'a>, spec: GridSpec) -> Val<'a> {
    match spec.outside {
        Outside::Zeros => position,
        Outside::Edge => position.clamp(0.0, size - 1.0),
        Outside::Reflection => {
            let margin = if spec.align_corners { 0.0 } else { 0.5 };
            let extent = (size - (1.0 - 2.0 * margin)).max(1.0);
            let phase = (position + margin).floor_mod(extent * 2.0);
            (extent - (phase - extent).abs() - margin).clamp(0.0, size - 1.0)
        }
    }
}

/// One term for each combination of taps. `images` says which of the batch each position lies in.
fn weighted_terms<'a>(x: Val<'a>, images: Val<'a>, axes: &[Vec<Tap<'a>>]) -> Vec<Val<'a>> {
    let mut combined = vec![Tap {
        index: images,
        weight: x.cx.float(1.0),
    }];
    for (axis, taps) in (1..).zip(axes) {
        for outer in std::mem::take(&mut combined) {
            let start = outer.index * x.size(axis);
            combined.extend(taps.iter().map(|tap| Tap {
                index: start + tap.index,
                weight: outer.weight * tap.weight,
            }));
        }
    }
    let elements = x.reshape_to(&[x.cx.int(-1), x.size(-1)]);
    let terms = combined.iter();
    terms
        .map(|tap| elements.gather(tap.index, 0) * tap.weight.expand_dims(-1))
        .collect()
}

/// RoIAlign (He et al., 2017).
#[derive(Clone, Copy)]
pub struct RoiAlignSpec<'a> {
    /// A row `[left, top, right, bottom]` for each region, in pixels.
    pub regions: Val<'a>,
    /// For each region, the image of the batch that it lies in, as int32.
    pub image_indices: Val<'a>,
    /// The height and width of each result.
    pub size: [usize; 2],
    /// The samples in each bin along each axis. With 0, a bin has one for each pixel that it covers.
    pub sampling_ratio: usize,
    /// Whether pixels have their centres at halves. Otherwise a region is at least a pixel wide.
    pub half_pixel: bool,
    /// Whether a bin is the greatest weighted pixel of its samples, rather than their mean.
    pub takes_maximum: bool,
}

/// Gives `[regions, height, width, channels]`.
pub fn roi_align<'a>(images: Val<'a>, spec: &RoiAlignSpec<'a>) -> Result<Val<'a>> {
    let cx = images.cx;
    let sides = spec.regions.split(1, 4)?;
    let rows = Bins::new([sides[1], sides[3]], spec.size[0], spec);
    let columns = Bins::new([sides[0], sides[2]], spec.size[1], spec);
    let axes = [
        rows.taps(images.size(1).to_f32(), 2, spec)?,
        columns.taps(images.size(2).to_f32(), 1, spec)?,
    ];
    let terms = weighted_terms(images, spec.image_indices.along_axis(0, 3), &axes);
    let kind = if spec.takes_maximum {
        Reduce::Max
    } else {
        Reduce::Sum
    };
    let samples = terms[1..].iter().fold(terms[0], |all, &term| match kind {
        Reduce::Max => all.max(term),
        _ => all + term,
    });

    let count = spec.regions.size(0);
    let channels = images.size(3);
    let [height, width] = spec.size.map(|size| cx.size(size));
    let row_length = width * columns.most_samples * channels;
    let by_row = samples.reshape_to(&[count * height, rows.most_samples, row_length]);
    let by_column = by_row.reduce(kind, &[1]);
    let by_column = by_column.reshape_to(&[count * height * width, columns.most_samples, channels]);
    let pooled = by_column.reduce(kind, &[1]);
    Ok(pooled.reshape_to(&[count, height, width, channels]))
}

/// The bins of all regions along one axis. Each tensor has a row for each region.
struct Bins<'a> {
    count: usize,
    start: Val<'a>,
    length: Val<'a>,
    /// How many samples each of a region's bins takes, as a float.
    samples: Val<'a>,
    /// Every bin has room for this many samples, an int32 scalar.
    most_samples: Val<'a>,
}

impl<'a> Bins<'a> {
    fn new([first, last]: [Val<'a>; 2], count: usize, spec: &RoiAlignSpec<'a>) -> Self {
        let (start, extent) = if spec.half_pixel {
            (first - 0.5, last - first)
        } else {
            (first, (last - first).max(1.0))
        };
        let length = extent / count;
        let samples = match spec.sampling_ratio {
            0 => length.ceil(),
            ratio => length.scalar(ratio as f64),
        };
        Self {
            count,
            start,
            length,
            samples,
            most_samples: samples.reduce_all(Reduce::Max).max(1.0).to_i32(),
        }
    }

    /// The two taps of every sample of every bin, with an axis of size 1 at `other_axis`.
    fn taps(
        &self,
        size: Val<'a>,
        other_axis: i32,
        spec: &RoiAlignSpec<'a>,
    ) -> Result<Vec<Tap<'a>>> {
        let places = (self.most_samples * self.count).iota();
        let bin = (places / self.most_samples).to_f32();
        let sample = places.floor_mod(self.most_samples).to_f32();
        let divisor = self.samples.max(1.0);
        // A region with fewer samples repeats its last one, which a mean must not count.
        let offset = (sample.min(divisor - 1.0) + 0.5) * self.length / divisor;
        let position = self.start + bin * self.length + offset;
        let share = if spec.takes_maximum {
            self.samples.greater(0.0).to_f32()
        } else {
            sample.less(self.samples).to_f32() / divisor
        };
        let is_inside = position.greater_equal(-1.0) & position.less_equal(size);
        let share = share * is_inside.to_f32();

        let position = position.clamp(0.0, size - 1.0);
        let low = position.floor();
        let high = (low + 1.0).min(size - 1.0);
        let fraction = position - low;
        ensure!(position.rank()? == 2, "its regions must be a matrix");
        let taps = [(low, 1.0 - fraction), (high, fraction)].map(|(index, weight)| Tap {
            index: index.to_i32().expand_dims(other_axis),
            weight: (weight * share).expand_dims(other_axis),
        });
        Ok(taps.to_vec())
    }
}

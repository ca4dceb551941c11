//! The functions that sample an image between its pixels.

use tflc_ir::ensure;

use super::images::{float_images, float_operand};
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::linalg;
use crate::builder::ops::resample::{self, AxisMap, Kernel, ResampleSpec};
use crate::keras::call::Call;
use crate::keras::lowering::{Lowering, one};

pub const TABLE: &[Lowering] = &[
    one("ops.AffineTransform", |call| {
        warp(call, call.tensor("transform").to_f32())
    })
    .takes("x transform"),
    one("ops.PerspectiveTransform", |call| {
        warp(call, homography(call)?)
    })
    .takes("x start_points end_points"),
    one("ops.MapCoordinates", map_coordinates).takes("x coordinates"),
    one("ops.ScaleAndTranslate", scale_and_translate).takes("x output_shape scale translation"),
];

/// An int32 index, and the weight of the element there.
#[derive(Clone, Copy)]
struct Tap<'a> {
    index: Val<'a>,
    weight: Val<'a>,
    /// Where this is false, the fill value takes the place of the element.
    is_inside: Option<Val<'a>>,
}

/// The two neighbours of each position, or the position itself if it has been rounded.
fn taps(position: Val, is_linear: bool) -> Vec<Tap> {
    // The bound keeps the cast from overflowing.
    const FAR: f32 = 1e9;
    let lower = position.floor();
    let index = lower.clamp(-FAR, FAR).to_i32();
    if !is_linear {
        return vec![Tap::new(index, position.scalar(1.0))];
    }
    let fraction = position - lower;
    vec![
        Tap::new(index, 1.0 - fraction),
        Tap::new(index + 1, fraction),
    ]
}

impl<'a> Tap<'a> {
    fn new(index: Val<'a>, weight: Val<'a>) -> Self {
        Self {
            index,
            weight,
            is_inside: None,
        }
    }

    /// Brings the index into an axis of this size, as `map_coordinates` does.
    fn bounded(mut self, size: Val<'a>, fill_mode: &str) -> Self {
        let index = match fill_mode {
            "wrap" => self.index.floor_mod(size),
            "reflect" => reflected(self.index, size),
            "mirror" => {
                let period = (size * 2 - 2).max(1);
                let phase = self.index.floor_mod(period);
                phase.min(period - phase)
            }
            _ => self.index.clamp(0, size - 1),
        };
        if fill_mode == "constant" {
            self.is_inside = Some(index.equal(self.index));
        }
        Self { index, ..self }
    }

    /// The tap of two axes that have been flattened into one.
    fn then(self, inner: Self, inner_size: Val<'a>) -> Self {
        let conditions = self.is_inside.into_iter().chain(inner.is_inside);
        Self {
            index: self.index * inner_size + inner.index,
            weight: self.weight * inner.weight,
            is_inside: conditions.reduce(|outer, inner| outer & inner),
        }
    }
}

/// Mirrors at the outer edges of the first and the last element.
fn reflected<'a>(position: Val<'a>, size: Val<'a>) -> Val<'a> {
    let phase = position.floor_mod(size * 2);
    phase.min(size * 2 - 1 - phase)
}

/// `axes` has the taps of each axis of `x` but the last, which holds the channels.
fn interpolate<'a>(call: Call<'a>, x: Val<'a>, axes: &[Vec<Tap<'a>>]) -> Val<'a> {
    let mut combined = axes[0].clone();
    for (axis, taps) in (1..).zip(&axes[1..]) {
        for outer in std::mem::take(&mut combined) {
            combined.extend(taps.iter().map(|&tap| outer.then(tap, x.size(axis))));
        }
    }
    let pixels = x.reshape_to(&[call.cx.int(-1), x.size(-1)]);
    let fill = call.get("fill_value", 0.0f32);
    let mut terms = Vec::new();
    for tap in combined {
        let mut values = pixels.gather(tap.index, 0);
        if let Some(is_inside) = tap.is_inside {
            values = values.when(is_inside.expand_dims(-1), fill);
        }
        terms.push(values * tap.weight.expand_dims(-1));
    }
    terms[1..].iter().fold(terms[0], |sum, &term| sum + term)
}

/// With a transform `[a, b, c, d, e, f, g, h]`, the pixel `(x, y)` comes from
/// `(a x + b y + c, d x + e y + f) / (g x + h y + 1)`.
fn warp<'a>(call: Call<'a>, transforms: Val<'a>) -> Result<Val<'a>> {
    let images = float_images(call, "x")?;
    let is_linear = call.choice("interpolation", &["bilinear", "nearest"])? == "bilinear";
    let fill_mode = call.choice("fill_mode", &["constant", "nearest", "wrap", "reflect"])?;
    let numbers = transforms.reshape(&[-1, 1, 8]).split(2, 8)?;
    let x = images.size(2).iota().to_f32().along_axis(2, 3);
    let y = images.size(1).iota().to_f32().along_axis(1, 3);
    let depth = numbers[6] * x + numbers[7] * y + 1.0;
    let is_finite = depth.not_equal(0.0);
    let divisor = depth.when(is_finite, 1.0);

    let image = Tap {
        index: images.size(0).iota().along_axis(0, 3),
        weight: call.cx.float(1.0),
        is_inside: Some(is_finite),
    };
    let mut axes = vec![vec![image]];
    for (axis, row) in [(1, &numbers[3..6]), (2, &numbers[..3])] {
        let size = images.size(axis);
        let source = (row[0] * x + row[1] * y + row[2]) / divisor;
        let mut position = bring_inside(source, size.to_f32(), fill_mode);
        if !is_linear {
            position = position.round_half_away();
        }
        let taps = taps(position, is_linear).into_iter();
        axes.push(taps.map(|tap| tap.bounded(size, "constant")).collect());
    }
    Ok(call.layout().restore(interpolate(call, images, &axes), 4))
}

/// A warp moves the position, where `map_coordinates` moves each of its neighbours.
fn bring_inside<'a>(position: Val<'a>, size: Val<'a>, fill_mode: &str) -> Val<'a> {
    let last = size - 1.0;
    let moved = match fill_mode {
        "constant" => return position,
        "reflect" => reflected(position, size),
        "wrap" => {
            // TensorFlow counts the turns in lengths of `size - 1`, but moves by `size` for each.
            let turns = (position.abs() / last.max(1.0)).floor();
            let from_above = (position - size * turns).when(position.greater(last), position);
            (position + size * (turns + 1.0)).when(position.less(0.0), from_above)
        }
        _ => position,
    };
    moved.clamp(0.0, last)
}

/// The transform that takes each of four end points to its start point.
fn homography(call: Call) -> Result<Val> {
    let cx = call.cx;
    let [start, end] =
        ["start_points", "end_points"].map(|key| call.tensor(key).to_f32().reshape(&[-1, 4, 2]));
    let ends = end.pad_axis(2, cx.int(0), cx.int(1), 1.0)?;
    let zeros = cx.float(0.0).fill_like(ends);
    let starts = start.split(2, 2)?;
    let equations = [
        cx.concat(&[ends, zeros, -starts[0] * end], 2),
        cx.concat(&[zeros, ends, -starts[1] * end], 2),
    ];
    let matrix = cx.concat(&equations, 2).reshape(&[-1, 8, 8]);
    linalg::solve(matrix, start.reshape(&[-1, 8, 1]))
}

fn map_coordinates(call: Call) -> Result<Val> {
    // Each axis doubles the number of taps.
    const MAX_RANK: usize = 5;
    let x = float_operand(call, "x")?;
    let rank = x.rank()?;
    ensure!(
        (1..=MAX_RANK).contains(&rank),
        "it cannot take a tensor of rank {rank}"
    );
    let modes = ["constant", "nearest", "wrap", "reflect", "mirror"];
    let fill_mode = call.choice("fill_mode", &modes)?;
    match fill_mode {
        "constant" => call.ensure_since(11, "fills with a constant")?,
        "reflect" | "mirror" => call.ensure_since(16, "mirrors its input")?,
        _ => {}
    }
    let is_linear = match call.required::<usize>("order")? {
        0 => false,
        1 => true,
        _ => return Err(call.unsupported_value("order")),
    };
    let coordinates = call.tensor("coordinates").to_f32();
    let mut axes = Vec::new();
    for (axis, mut position) in (0..).zip(coordinates.unstack(0, rank)?) {
        position = position.flatten();
        if !is_linear {
            position = position.round();
        }
        let taps = taps(position, is_linear).into_iter();
        axes.push(
            taps.map(|tap| tap.bounded(x.size(axis), fill_mode))
                .collect(),
        );
    }
    let samples = interpolate(call, x.expand_dims(-1), &axes);
    Ok(samples.reshape_to(&coordinates.sizes()?[1..]))
}

fn scale_and_translate(call: Call) -> Result<Val> {
    let x = float_operand(call, "x")?;
    let kernel = match call.required::<&str>("method")? {
        "linear" | "bilinear" | "trilinear" => Kernel::Triangle,
        "cubic" | "bicubic" | "tricubic" => Kernel::KeysCubic,
        "lanczos3" => Kernel::Lanczos { radius: 3.0 },
        "lanczos5" => Kernel::Lanczos { radius: 5.0 },
        _ => return Err(call.unsupported_value("method")),
    };
    let antialias = call.get("antialias", true);
    let [first, second] = call.required::<Vec<i64>>("spatial_dims")?[..] else {
        return Err(call.unsupported_value("spatial_dims"));
    };
    let first = x.axis(first)?;
    if x.axis(second)? != first + 1 {
        return Err(call.unsupported_value("spatial_dims"));
    }
    let new_sizes = call.json("output_shape");
    let maps = [0, 1].map(|index| AxisMap {
        new_size: call.tensor_of(&new_sizes[first + index]).to_i32(),
        scale: call.tensor("scale").to_f32().element(index as i32),
        translation: call.tensor("translation").to_f32().element(index as i32),
    });
    let mut sizes = x.sizes()?;
    let images = x.reshape_to(&[&[call.cx.product(&sizes[..first])], &sizes[first..]].concat());
    let y = resample::scale_and_translate(images, maps, ResampleSpec { kernel, antialias })?;
    sizes[first] = maps[0].new_size;
    sizes[first + 1] = maps[1].new_size;
    Ok(y.reshape_to(&sizes))
}

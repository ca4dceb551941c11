//! `reduce_window`, which stands for pools and for cumulative sums, products and maximums.

use tflc_ir::limits::MAX_UNROLLED_STEPS;
use tflc_ir::op::{Padding, Reduce, SliceMasks};
use tflc_ir::{DType, ensure};

use super::Lower::Many;
use super::body::Body;
use super::padding::{AxisPadding, pad, pad_or_crop};
use super::reduction::Reduced;
use super::{Lowering, Node, pooling, row};
use crate::builder::Result;
use crate::builder::expr::{Cx, Margin, Val};
use crate::builder::ops::reduction::{ScanSpec, cumsum, empty_result};
use crate::builder::ops::slice::{SliceSpec, strided_slice};

pub const TABLE: &[Lowering] = &[
    row("reduce_window", Many(static_windows)),
    row("@stablehlo.dynamic_reduce_window", Many(computed_windows)),
];

/// How a window slides along one axis, in a pool or in a convolution.
#[derive(Clone, Copy)]
pub struct Slide<'a> {
    pub size: usize,
    pub stride: usize,
    /// The distance between the window's taps.
    pub dilation: usize,
    /// What is added to the input first.
    pub padding: AxisPadding<'a>,
}

impl<'a> Slide<'a> {
    /// A window that leaves its axis as it is.
    pub fn identity(cx: Cx<'a>) -> Self {
        let edges = Margin {
            before: cx.int(0),
            after: cx.int(0),
        };
        Self {
            size: 1,
            stride: 1,
            dilation: 1,
            padding: AxisPadding { edges, interior: 0 },
        }
    }

    pub fn span(&self) -> usize {
        Padding::span(self.size, self.dilation)
    }

    /// The padding before and after the input, if it is constant.
    pub fn edges(&self) -> Option<[i64; 2]> {
        let Margin { before, after } = self.padding.edges;
        Some([before.uniform()? as i64, after.uniform()? as i64])
    }

    pub fn is_identity(&self) -> bool {
        self.size == 1 && self.is_dense() && self.edges() == Some([0, 0])
    }

    fn is_dense(&self) -> bool {
        self.stride == 1 && self.dilation == 1 && self.padding.interior == 0
    }

    /// Whether the padding is what a TFLite kernel adds by itself to an axis of this size.
    pub fn pads_as(&self, padding: Padding, size: Option<usize>) -> bool {
        let is_any_size = padding == Padding::Valid || self.stride == 1;
        let Some(size) = size.or(is_any_size.then_some(1)) else {
            return false;
        };
        let amounts = padding.amounts(size, self.span(), self.stride);
        self.padding.interior == 0 && self.edges() == Some(amounts.map(|amount| amount as i64))
    }
}

/// Splits a flat list of pairs.
pub fn margins<'a>(amounts: &[Val<'a>]) -> Vec<Margin<Val<'a>>> {
    let pairs = amounts.as_chunks::<2>().0.iter();
    pairs
        .map(|&[before, after]| Margin { before, after })
        .collect()
}

/// The lists have one element for each axis.
pub fn slides<'a>(
    sizes: &[usize],
    strides: &[usize],
    dilations: &[usize],
    input_dilations: &[usize],
    margins: &[Margin<Val<'a>>],
) -> Vec<Slide<'a>> {
    let slides = (0..sizes.len()).map(|axis| Slide {
        size: sizes[axis],
        stride: strides[axis],
        dilation: dilations[axis],
        padding: AxisPadding {
            edges: margins[axis],
            interior: input_dilations[axis] - 1,
        },
    });
    slides.collect()
}

fn static_windows<'a>(node: &Node<'a>) -> Result<Vec<Val<'a>>> {
    let reduced = Reduced::of(node, node.operands.len())?;
    let rank = reduced.inputs[0].rank()?;
    let slides = slides(
        &node.factors("window_dimensions", rank)?,
        &node.factors("window_strides", rank)?,
        &node.factors("window_dilations", rank)?,
        &node.factors("base_dilations", rank)?,
        &margins(&node.list("padding", 2 * rank)?),
    );
    reduce_windows(&reduced, &slides, &Body::of(node)?)
}

/// The last five operands hold the window's sizes, strides, two dilations and padding.
fn computed_windows<'a>(node: &Node<'a>) -> Result<Vec<Val<'a>>> {
    let first = node.operands.len().saturating_sub(5);
    let reduced = Reduced::of(node, first)?;
    let body = Body::of(node)?;
    let rank = reduced.inputs[0].rank()?;
    let sizes = node.input_list(first, rank)?;
    let strides = constant_factors(&node.input_list(first + 1, rank)?)?;
    let input_dilations = constant_factors(&node.input_list(first + 2, rank)?)?;
    let dilations = constant_factors(&node.input_list(first + 3, rank)?)?;
    let margins = margins(&node.input_list(first + 4, 2 * rank)?);

    let is_dense = [&strides, &input_dilations, &dilations]
        .iter()
        .all(|list| **list == vec![1; rank]);
    let has_dynamic_size = sizes.iter().any(|size| size.constant().is_none());
    if has_dynamic_size && is_dense && reduced.kind(&body) == Some(Reduce::Sum) {
        let sums = sum_dynamic_windows(reduced.inputs[0], &sizes, &margins)?;
        return reduced.with_initial(sums, Reduce::Sum, &body);
    }
    let sizes = constant_factors(&sizes)?;
    let slides = slides(&sizes, &strides, &dilations, &input_dilations, &margins);
    reduce_windows(&reduced, &slides, &body)
}

fn constant_factors(list: &[Val]) -> Result<Vec<usize>> {
    let mut factors = Vec::new();
    for element in list {
        let factor = element.int("window")?;
        ensure!(
            factor > 0,
            "its window has a size, stride or dilation of {factor}"
        );
        factors.push(factor as usize);
    }
    Ok(factors)
}

/// Takes each window's sum as the difference of two cumulative sums. For a cumulative sum along a
/// dynamic axis, which is what such windows are, the one that is subtracted is zero.
fn sum_dynamic_windows<'a>(
    x: Val<'a>,
    sizes: &[Val<'a>],
    margins: &[Margin<Val<'a>>],
) -> Result<Val<'a>> {
    let cx = x.cx;
    let mut y = pad_or_crop(x, 0, margins, x.scalar(0.0))?;
    for (axis, &size) in sizes.iter().enumerate() {
        if size.uniform() == Some(1.0) {
            continue;
        }
        let count = y.size(axis as i32) - size + 1;
        let sums = cumsum(y, cx.size(axis), ScanSpec::default());
        let sums = sums.pad_axis(axis, cx.int(1), cx.int(0), 0)?;
        y = sums.narrow(axis, size, count)? - sums.narrow(axis, 0, count)?;
    }
    Ok(y)
}

fn reduce_windows<'a>(
    reduced: &Reduced<'a>,
    slides: &[Slide<'a>],
    body: &Body<'a>,
) -> Result<Vec<Val<'a>>> {
    let x = reduced.inputs[0];
    let scan = Scan::of(x, slides);
    let Some(kind) = reduced.kind(body) else {
        return match scan {
            Some(scan) => scan.apply(reduced.inputs.clone(), body),
            None => combine_taps(&reduced.inputs, &reduced.initial, slides, body),
        };
    };
    let y = match scan {
        Some(scan) if kind == Reduce::Sum => cumsum(x, x.cx.size(scan.axis), scan.spec),
        Some(scan) => scan.apply(vec![x], body)?[0],
        None if x.dtype() == DType::F32 && pooling::has_kernel(x, kind, slides) => {
            pooling::pool(x, kind, slides)?
        }
        None => combine_taps(
            &[x],
            &[x.scalar(empty_result(kind, x.dtype()))],
            slides,
            body,
        )?[0],
    };
    reduced.with_initial(y, kind, body)
}

/// Windows that each reach from one end of an axis to an element.
#[derive(Clone, Copy)]
struct Scan {
    axis: usize,
    size: usize,
    spec: ScanSpec,
}

impl Scan {
    fn of(x: Val, slides: &[Slide]) -> Option<Self> {
        let mut moving = slides
            .iter()
            .enumerate()
            .filter(|(_, slide)| !slide.is_identity());
        let (axis, slide) = moving.next()?;
        let size = x.shape().size(axis as i64)?;
        if moving.next().is_some() || !slide.is_dense() || slide.size != size {
            return None;
        }
        let reach = size as i64 - 1;
        let reverse = slide.edges()? == [0, reach];
        let spec = ScanSpec {
            exclusive: false,
            reverse,
        };
        (reverse || slide.edges()? == [reach, 0]).then_some(Self { axis, size, spec })
    }

    /// The scan of Hillis and Steele (1986): step `i` combines elements that are `2^i` apart.
    fn apply<'a>(self, mut values: Vec<Val<'a>>, body: &Body<'a>) -> Result<Vec<Val<'a>>> {
        let Self { axis, size, spec } = self;
        for step in 0..size.next_power_of_two().ilog2() {
            let distance = 1_usize << step;
            let mut earlier = Vec::new();
            let mut later = Vec::new();
            for x in &values {
                earlier.push(x.narrow(axis, 0, size - distance)?);
                later.push(x.narrow(axis, distance, size - distance)?);
            }
            for (x, combined) in values.iter_mut().zip(body.combine(&earlier, &later)?) {
                let parts = if spec.reverse {
                    [combined, x.narrow(axis, size - distance, distance)?]
                } else {
                    [x.narrow(axis, 0, distance)?, combined]
                };
                *x = x.cx.concat(&parts, axis as i32);
            }
        }
        Ok(values)
    }
}

/// Takes a strided slice for each tap of the window and combines them, one axis after another.
fn combine_taps<'a>(
    inputs: &[Val<'a>],
    fills: &[Val<'a>],
    slides: &[Slide<'a>],
    body: &Body<'a>,
) -> Result<Vec<Val<'a>>> {
    let tap_count: usize = slides.iter().map(|slide| slide.size).sum();
    ensure!(
        tap_count <= MAX_UNROLLED_STEPS,
        "its window passes the limit of {MAX_UNROLLED_STEPS} taps"
    );
    let paddings: Vec<_> = slides.iter().map(|slide| slide.padding).collect();
    let mut values = Vec::new();
    for (&x, &fill) in inputs.iter().zip(fills) {
        values.push(pad(x, 0, &paddings, fill)?);
    }
    // The last axis goes first, so that the elements are combined in row-major order.
    for (axis, slide) in slides.iter().enumerate().rev() {
        if slide.size == 1 && slide.stride == 1 {
            continue;
        }
        let mut combined = taps(&values, axis, slide, 0)?;
        for tap in 1..slide.size {
            combined = body.combine(&combined, &taps(&values, axis, slide, tap)?)?;
        }
        values = combined;
    }
    Ok(values)
}

/// The element of each window at position `tap` along an axis, for each of the padded tensors.
fn taps<'a>(values: &[Val<'a>], axis: usize, slide: &Slide, tap: usize) -> Result<Vec<Val<'a>>> {
    let cx = values[0].cx;
    let start = tap * slide.dilation;
    let end = (values[0].size(axis as i32) - cx.size(slide.span() - 1 - start)).max(0);
    let mut begins = vec![cx.int(0); axis + 1];
    let mut ends = begins.clone();
    let mut strides = vec![1; axis + 1];
    begins[axis] = cx.size(start);
    ends[axis] = end;
    strides[axis] = slide.stride;
    let spec = SliceSpec {
        begin: cx.vector(&begins),
        end: cx.vector(&ends),
        strides: cx.sizes(&strides),
        masks: SliceMasks {
            end: (1 << axis) - 1,
            ..SliceMasks::default()
        },
    };
    values.iter().map(|&x| strided_slice(x, &spec)).collect()
}

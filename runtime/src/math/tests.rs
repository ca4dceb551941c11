//! The tuned loops against their definitions, on seeded shapes that reach every edge case of the tiling.

use fastrand::Rng;

use super::conv::convolve;
use super::depthwise::Depthwise;
use super::gemm::{Layout, Output, Packed};
use super::simd::Isa;
use super::transpose::transpose;
use super::window::{Axis, Window};
use super::winograd::Winograd;
use super::{Clamp, strides};

/// Small integers, so that float sums are exact in any order.
fn integers(rng: &mut Rng, len: usize) -> Vec<f32> {
    (0..len).map(|_| f32::from(rng.i8(-9..10))).collect()
}

fn axis(rng: &mut Rng, size: usize, stride: usize, dilation: usize) -> Axis {
    let reach = (size - 1) * dilation + 1;
    let input = rng.usize(1..14);
    let output = if input >= reach && rng.bool() { (input - reach) / stride + 1 } else { input.div_ceil(stride) };
    Axis { input, output, size, stride, dilation }
}

fn any_window(rng: &mut Rng, channels: usize) -> Window {
    let mut any_axis = || {
        let (size, stride, dilation) = (rng.usize(1..5), rng.usize(1..4), rng.usize(1..3));
        axis(rng, size, stride, dilation)
    };
    Window { axes: [Axis::UNIT, any_axis(), any_axis()], batch: rng.usize(1..3), channels }
}

/// `weight` takes the output channel, the tap and the channel within the group.
fn convolve_by_definition(
    window: &Window,
    input: &[f32],
    bias: &[f32],
    groups: usize,
    weight: impl Fn(usize, usize, usize) -> f32,
) -> Vec<f32> {
    let ([_, height, width], depth) = (window.axes, window.channels / groups);
    let mut out = Vec::new();
    for pixel in 0..window.output_pixels() {
        let (batch, y, x) =
            (pixel / width.output / height.output, pixel / width.output % height.output, pixel % width.output);
        for (column, &bias) in
            bias.iter().enumerate().map(|(column, value)| ((column, column * groups / bias.len()), value))
        {
            let mut sum = bias;
            for tap in 0..window.taps() {
                let y = (y * height.stride + tap / width.size * height.dilation).wrapping_sub(height.before());
                let x = (x * width.stride + tap % width.size * width.dilation).wrapping_sub(width.before());
                if y < height.input && x < width.input {
                    let cell = ((batch * height.input + y) * width.input + x) * window.channels + column.1 * depth;
                    sum +=
                        (0..depth).map(|channel| input[cell + channel] * weight(column.0, tap, channel)).sum::<f32>();
                }
            }
            out.push(CLAMP.apply(sum));
        }
    }
    out
}

const CLAMP: Clamp<f32> = Clamp { min: -200.0, max: 300.0 };

#[test]
fn convolution_equals_its_definition() {
    let rng = &mut Rng::with_seed(1);
    for isa in [Isa::Portable, Isa::best()].repeat(60) {
        let (groups, depth, columns) = (rng.usize(1..3), rng.usize(1..6), rng.usize(1..80));
        let window = any_window(rng, groups * depth);
        let input = integers(rng, window.input_pixels() * window.channels);
        let (filter, bias) = (integers(rng, groups * columns * window.taps() * depth), integers(rng, groups * columns));
        let expected = convolve_by_definition(&window, &input, &bias, groups, |column, tap, channel| {
            filter[(column * window.taps() + tap) * depth + channel]
        });
        let packed = Packed::from_words(
            isa,
            bytemuck::cast_slice(&filter),
            Layout::by_column(columns, window.taps() * depth),
            groups,
        );
        let mut actual = vec![f32::NAN; expected.len()];
        let out = Output { data: &mut actual, stride: bias.len(), bias: &bias, clamp: CLAMP };
        convolve(&window, &input, &packed, out, &mut vec![f32::NAN; 999]);
        assert_eq!(actual, expected, "{isa:?} {window:?}");
    }
}

#[test]
fn depthwise_equals_its_definition() {
    let rng = &mut Rng::with_seed(2);
    for isa in [Isa::Portable, Isa::best()].repeat(60) {
        let channels = rng.usize(1..90);
        let window = any_window(rng, channels);
        let input = integers(rng, window.input_pixels() * channels);
        let (weights, bias) = (integers(rng, window.taps() * channels), integers(rng, channels));
        let expected =
            convolve_by_definition(&window, &input, &bias, channels, |column, tap, _| weights[tap * channels + column]);
        let mut actual = vec![f32::NAN; expected.len()];
        Depthwise { window: &window, weights: &weights, bias: &bias, clamp: CLAMP }.lines_with(
            isa,
            &input,
            0,
            &mut actual,
        );
        assert_eq!(actual, expected, "{isa:?} {window:?}");
    }
}

#[test]
fn winograd_is_close_to_the_definition() {
    let rng = &mut Rng::with_seed(3);
    for edge in [2, 4].repeat(12) {
        let (channels, columns) = (8 * rng.usize(1..4), 8 * rng.usize(1..6));
        let window =
            Window { batch: rng.usize(1..3), axes: [Axis::UNIT, axis(rng, 3, 1, 1), axis(rng, 3, 1, 1)], channels };
        let input = integers(rng, window.input_pixels() * channels);
        let (filter, bias) = (integers(rng, columns * 9 * channels), integers(rng, columns));
        let expected = convolve_by_definition(&window, &input, &bias, 1, |column, tap, channel| {
            filter[(column * 9 + tap) * channels + channel]
        });
        let mut actual = vec![f32::NAN; expected.len()];
        let out = Output { data: &mut actual, stride: columns, bias: &bias, clamp: CLAMP };
        Winograd::new(&filter, columns, channels, edge).convolve(&window, &input, out, &mut Vec::new());
        assert!(actual.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 0.02), "{edge} {window:?}");
    }
}

#[test]
fn integer_products_are_exact_at_the_extremes() {
    let rng = &mut Rng::with_seed(4);
    for isa in [Isa::Portable, Isa::best()].repeat(30) {
        let (rows, depth, columns) = (rng.usize(1..20), 2 * rng.usize(1..40), rng.usize(1..80));
        let mut extremes = |len| (0..len).map(|_| [-255i16, 255, 1][rng.usize(..3)]).collect::<Vec<_>>();
        let (left, right) = (extremes(rows * depth), extremes(columns * depth));
        let words = bytemuck::pod_collect_to_vec(&right);
        let mut actual = vec![0; rows * columns];
        Packed::<i16>::from_words(isa, &words, Layout::by_column(columns, depth / 2), 1).multiply_dense(
            0,
            &left,
            [rows, depth],
            Output::plain(&mut actual, columns),
        );
        let dot = |a: &[i16], b: &[i16]| a.iter().zip(b).map(|(&a, &b)| i32::from(a) * i32::from(b)).sum::<i32>();
        let expected: Vec<i32> =
            left.chunks(depth).flat_map(|row| right.chunks(depth).map(move |column| dot(row, column))).collect();
        assert_eq!(actual, expected, "{isa:?}");
    }
}

#[test]
fn transpose_moves_each_element_to_its_place() {
    let rng = &mut Rng::with_seed(5);
    let mut shapes: Vec<Vec<usize>> =
        (0..200).map(|_| (0..rng.usize(..5)).map(|_| [1, 2, 3, 17, 33][rng.usize(..5)]).collect()).collect();
    shapes.extend(std::iter::repeat_n(vec![3, 700, 1030], 6));
    for shape in shapes {
        let (width, len) = ([1, 2, 4, 8][rng.usize(..4)], shape.iter().product::<usize>());
        let mut order: Vec<usize> = (0..shape.len()).collect();
        rng.shuffle(&mut order);
        let mut source = vec![0; len * width];
        rng.fill(&mut source);
        let mut actual = vec![0; source.len()];
        transpose(&source, width, &shape, &order, &mut actual);
        let from = strides(&shape);
        for (position, element) in actual.chunks(width).enumerate() {
            let (_, origin) = order.iter().rev().fold((position, 0), |(rest, origin), &axis| {
                (rest / shape[axis], origin + rest % shape[axis] * from[axis])
            });
            assert_eq!(element, &source[origin * width..][..width], "{shape:?} {order:?}");
        }
    }
}

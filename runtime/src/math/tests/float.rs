//! The float convolutions.

use fastrand::Rng;

use super::{
    axis_with_random_padding, dirty_memory, instruction_sets, pick, random_window,
    reference_convolution,
};
use crate::math::Clamp;
use crate::math::conv::convolve;
use crate::math::depthwise::Depthwise;
use crate::math::gemm::{Layout, Output, Packed};
use crate::math::vector::all_finite;
use crate::math::window::{Axis, Window};
use crate::math::winograd::Winograd;

const CLAMP: Clamp<f32> = Clamp {
    min: -200.0,
    max: 300.0,
};

/// Sums of small integers are exact in any order.
fn small_integers(rng: &mut Rng, len: usize) -> Vec<f32> {
    (0..len).map(|_| f32::from(rng.i8(-9..10))).collect()
}

fn clamped(values: Vec<f32>) -> Vec<f32> {
    values.into_iter().map(|value| CLAMP.apply(value)).collect()
}

fn clamping_output<'a>(data: &'a mut [f32], bias: &'a [f32]) -> Output<'a, f32> {
    Output {
        data,
        stride: bias.len(),
        bias,
        clamp: CLAMP,
    }
}

#[test]
fn convolution_equals_its_definition() {
    let rng = &mut Rng::with_seed(1);
    for isa in instruction_sets().repeat(60) {
        let groups = rng.usize(1..3);
        let depth = rng.usize(1..6);
        let columns = rng.usize(1..80);
        let window = random_window(rng, groups * depth);
        let input = small_integers(rng, window.input_pixels() * window.channels);
        let filter = small_integers(rng, groups * columns * window.taps() * depth);
        let bias = small_integers(rng, groups * columns);
        let expected = reference_convolution(&window, &input, &filter, &bias, groups);

        let layout = Layout::by_column(columns, window.taps() * depth);
        let packed = Packed::from_words(isa, bytemuck::cast_slice(&filter), layout, groups);
        let mut actual = vec![f32::NAN; expected.len()];
        let out = clamping_output(&mut actual, &bias);
        convolve(&window, &input, &packed, out, &dirty_memory());
        assert_eq!(actual, clamped(expected), "{isa:?} {window:?}");
    }
}

/// The bit patterns of a convolution's results, which can be compared even if they are NaN.
fn result_bits(window: &Window, input: &[f32], weights: &Packed<f32>) -> Vec<u32> {
    let mut sums = vec![f32::NAN; window.output_pixels() * weights.columns()];
    let out = Output::plain(&mut sums, weights.columns());
    convolve(window, input, weights, out, &dirty_memory());
    bytemuck::cast_vec(sums)
}

#[test]
fn skipping_zeros_changes_no_sum() {
    let rng = &mut Rng::with_seed(7);
    for (trial, isa) in instruction_sets().repeat(12).into_iter().enumerate() {
        let depth = rng.usize(64..70);
        let columns = rng.usize(64..90);
        let window = random_window(rng, depth);
        let mut input = small_integers(rng, window.input_pixels() * depth);
        for value in &mut input {
            if rng.u8(..10) > 0 {
                *value = 0.0;
            }
        }
        let mut filter = small_integers(rng, columns * window.taps() * depth);
        // Zero times infinity is NaN, and has to stay so.
        filter[0] = if trial < 6 { f32::INFINITY } else { 1.0 };

        let layout = Layout::by_column(columns, window.taps() * depth);
        let packed = Packed::<f32>::from_words(isa, bytemuck::cast_slice(&filter), layout, 1);
        let expected = result_bits(&window, &input, &packed);
        let actual = result_bits(&window, &input, &packed.skipping_zeros());
        assert_eq!(actual, expected, "{isa:?} {window:?}");
    }
}

#[test]
fn depthwise_equals_its_definition() {
    let rng = &mut Rng::with_seed(2);
    for isa in instruction_sets().repeat(60) {
        let channels = rng.usize(1..90);
        let mut window = random_window(rng, channels);
        if rng.bool() {
            // These are the sizes and strides of the sliding kernel.
            let (size, stride) = pick(rng, &[(3, 1), (3, 2), (5, 1), (5, 2), (7, 1)]);
            let width = rng.usize(7..30);
            window.axes[2] = axis_with_random_padding(rng, width, size, stride, 1);
        }
        let input = small_integers(rng, window.input_pixels() * channels);
        let weights = small_integers(rng, window.taps() * channels);
        let bias = small_integers(rng, channels);
        // The reference takes it as a convolution with one group for each channel.
        let mut filter = Vec::new();
        for channel in 0..channels {
            filter.extend(weights[channel..].iter().step_by(channels));
        }
        let expected = reference_convolution(&window, &input, &filter, &bias, channels);

        let mut actual = vec![f32::NAN; expected.len()];
        Depthwise::new(&window, &weights, bias, CLAMP).lines_with(isa, &input, 0, &mut actual);
        assert_eq!(actual, clamped(expected), "{isa:?} {window:?}");
    }
}

fn random_winograd_axis(rng: &mut Rng) -> Axis {
    let input = rng.usize(1..14);
    axis_with_random_padding(rng, input, 3, 1, 1)
}

#[test]
fn winograd_is_close_to_the_definition() {
    let rng = &mut Rng::with_seed(3);
    for _ in 0..24 {
        let channels = 8 * rng.usize(1..4);
        let columns = 8 * rng.usize(1..6);
        let window = Window {
            batch: rng.usize(1..3),
            axes: [
                Axis::UNIT,
                random_winograd_axis(rng),
                random_winograd_axis(rng),
            ],
            channels,
        };
        let input = small_integers(rng, window.input_pixels() * channels);
        let filter = small_integers(rng, columns * 9 * channels);
        let bias = small_integers(rng, columns);
        let expected = reference_convolution(&window, &input, &filter, &bias, 1);

        let mut actual = vec![f32::NAN; expected.len()];
        let out = clamping_output(&mut actual, &bias);
        Winograd::new(&filter, columns, channels).convolve(&window, &input, out, &dirty_memory());
        for (actual, expected) in actual.iter().zip(clamped(expected)) {
            assert!((actual - expected).abs() < 0.02, "{window:?}");
        }
    }
}

#[test]
fn one_infinity_or_nan_anywhere_is_found() {
    let finite = [f32::MAX, f32::MIN, -0.0, f32::MIN_POSITIVE / 2.0].repeat(19);
    assert!(all_finite(&finite));
    for bad in [f32::INFINITY, f32::NEG_INFINITY, f32::NAN, -f32::NAN] {
        for position in 0..finite.len() {
            let mut values = finite.clone();
            values[position] = bad;
            assert!(!all_finite(&values), "{bad} at {position}");
        }
    }
}

//! Snapshots of the IR that each family of operations emits, before any fusion.
//!
//! They also show how a front end calls the builder. Whether the results are right is tested
//! against recorded outputs, in `converter/tests/operators`.

use insta::assert_snapshot;
use tflc_ir::op::{Padding, Reduce, SliceMasks};
use tflc_ir::{DType, Dim, Graph, Shape, Tensor, Type};

use super::convolution::{ConvSpec, TransposedInputs};
use super::fake_quant::{AffineSpec, MinMax};
use super::gather::OutOfBounds;
use super::matmul::MatMulSpec;
use super::nms::NmsSpec;
use super::normalization::{BatchNormSpec, BatchNormWeights};
use super::pooling::{PoolKind, PoolSpec};
use super::quantized::{Mapping, Quantized};
use super::recurrent::{GateOrder, GateWeights, LstmSpec, LstmState};
use super::reduction::ScanSpec;
use super::resize::{Coordinates, Interpolation, ResizeSpec};
use super::scatter::{ScatterKind, ScatterSpec};
use super::slice::SliceSpec;
use super::window::{Layout, Window};
use super::*;
use crate::builder::expr::{Context, Cx, Margin, Val};
use crate::builder::{Builder, Result};

/// The text of a graph whose output is what `formula` builds.
fn ir(formula: fn(Cx) -> Result<Val>) -> String {
    let mut builder = Builder::new(Graph::new("main"));
    let cx = Context::new(&mut builder);
    let results = cx.finish(formula(&cx).map(|y| vec![y])).unwrap();
    builder.graph.add_output("y", results[0]);
    builder.graph.prune();
    builder.graph.to_string()
}

/// Adds an input, in whose sizes -1 is a dynamic dimension.
fn typed_input<'a>(cx: Cx<'a>, name: &str, dtype: DType, sizes: &[i32]) -> Val<'a> {
    let dims = sizes.iter();
    let shape: Shape = dims
        .map(|&size| usize::try_from(size).map_or(Dim::DYNAMIC, Dim::Known))
        .collect();
    cx.build(|builder| Ok(builder.graph.add_input(name, Type::new(dtype, shape))))
}

fn input<'a>(cx: Cx<'a>, name: &str, sizes: &[i32]) -> Val<'a> {
    typed_input(cx, name, DType::F32, sizes)
}

/// A constant that holds 1, 2, 3 and so on.
fn weights<'a>(cx: Cx<'a>, shape: &[usize]) -> Val<'a> {
    let count: usize = shape.iter().product();
    let numbers = (1..=count).map(|number| number as f32).collect();
    cx.constant(Tensor::from_vec(shape, numbers).unwrap())
}

fn window<const N: usize>(padding: Padding, stride: usize) -> Window<N> {
    Window {
        strides: [stride; N],
        dilations: [1; N],
        explicit_padding: [Margin::default(); N],
        padding,
    }
}

#[test]
fn channels_first_convolution_with_explicit_padding() {
    assert_snapshot!(ir(|cx| {
        let mut spec = ConvSpec {
            layout: Layout::ChannelsFirst,
            window: window(Padding::Valid, 2),
        };
        spec.window.explicit_padding = [Margin {
            before: 1,
            after: 2,
        }; 2];
        let x = input(cx, "x", &[-1, 3, 8, 8]);
        convolution::conv_2d(x, weights(cx, &[3, 3, 3, 4]), &spec)
    }));
}

#[test]
fn dilated_transposed_convolution() {
    assert_snapshot!(ir(|cx| {
        let mut spec = ConvSpec {
            layout: Layout::ChannelsLast,
            window: window(Padding::Same, 1),
        };
        spec.window.dilations = [2, 2];
        let inputs = TransposedInputs {
            x: input(cx, "x", &[1, 8, 8, 4]),
            filter: weights(cx, &[2, 2, 3, 4]),
            output_shape: cx.ints(&[8, 8]),
        };
        convolution::transposed_conv_2d(inputs, &spec)
    }));
}

#[test]
fn average_pool_in_three_dimensions() {
    assert_snapshot!(ir(|cx| {
        let spec = PoolSpec {
            layout: Layout::ChannelsLast,
            kernel: [2, 2, 2],
            window: window(Padding::Valid, 2),
        };
        let x = input(cx, "x", &[1, 4, 6, 6, 3]);
        pooling::pool_3d(x, PoolKind::Average, &spec)
    }));
}

#[test]
fn overlapping_patches() {
    assert_snapshot!(ir(|cx| {
        let x = input(cx, "x", &[1, 4, 4, 2]);
        patches::extract_patches(x, &window(Padding::Same, 2), [3, 3])
    }));
}

#[test]
fn matmul_with_weights_on_the_left() {
    assert_snapshot!(ir(|cx| {
        let x = input(cx, "x", &[3, 5]);
        matmul::matmul(weights(cx, &[2, 3]), x, MatMulSpec::default())
    }));
}

#[test]
fn einsum_of_attention_scores() {
    assert_snapshot!(ir(|cx| {
        let query = input(cx, "query", &[1, 6, 2, 4]);
        let key = input(cx, "key", &[1, 5, 2, 4]);
        einsum::einsum("bqhd,bkhd->bhqk", &[query, key])
    }));
}

#[test]
fn batch_norm_folds_its_statistics() {
    assert_snapshot!(ir(|cx| {
        let x = input(cx, "x", &[1, 2, 4, 4]);
        let vector = weights(cx, &[2]);
        let statistics = BatchNormWeights {
            gamma: vector,
            beta: vector,
            mean: vector,
            variance: vector,
        };
        let spec = BatchNormSpec {
            layout: Layout::ChannelsFirst,
            epsilon: 1e-3,
        };
        normalization::batch_norm(x, statistics, spec)
    }));
}

#[test]
fn lstm_cell() {
    assert_snapshot!(ir(|cx| {
        let x = input(cx, "x", &[1, 3]);
        let state = LstmState {
            cell: input(cx, "cell", &[1, 2]),
            hidden: input(cx, "hidden", &[1, 2]),
        };
        let spec = LstmSpec {
            gates: GateWeights {
                weights: weights(cx, &[5, 8]),
                bias: weights(cx, &[8]),
            },
            gate_order: GateOrder::Ifco,
            peepholes: None,
            forget_bias: 1.0,
            cell_clip: 0.0,
        };
        Ok(recurrent::lstm_cell(x, state, &spec)?.hidden)
    }));
}

#[test]
fn softplus() {
    assert_snapshot!(ir(|cx| Ok(activation::softplus(input(cx, "x", &[4])))));
}

#[test]
fn log1p() {
    assert_snapshot!(ir(|cx| Ok(elementary::log1p(input(cx, "x", &[4])))));
}

#[test]
fn power_with_a_common_exponent() {
    assert_snapshot!(ir(|cx| {
        let x = input(cx, "x", &[4]);
        Ok(arithmetic::pow(x, cx.float(-0.5)))
    }));
}

#[test]
fn select_the_finite_elements() {
    assert_snapshot!(ir(|cx| {
        let x = input(cx, "x", &[4]);
        Ok(logic::select(logic::is_finite(x), x, cx.float(0.0)))
    }));
}

#[test]
fn cumulative_product() {
    assert_snapshot!(ir(|cx| {
        let x = input(cx, "x", &[2, 4]);
        reduction::cumprod(x, -1, ScanSpec::default())
    }));
}

#[test]
fn segment_mean() {
    assert_snapshot!(ir(|cx| {
        let x = input(cx, "x", &[4, 3]);
        segment::sorted_segment_reduce(Reduce::Mean, x, cx.ints(&[0, 0, 0, 2]))
    }));
}

#[test]
fn float_range_of_dynamic_length() {
    assert_snapshot!(ir(|cx| {
        let limit = input(cx, "limit", &[]);
        let precision = range::Precision::Float32;
        range::range(cx.float(1.0), limit, cx.float(0.25), precision)
    }));
}

#[test]
fn slice_with_an_ellipsis_and_a_new_axis() {
    assert_snapshot!(ir(|cx| {
        // This is `x[..., None, 1:3]`.
        let x = input(cx, "x", &[2, 3, 4]);
        let spec = SliceSpec {
            begin: cx.ints(&[0, 0, 1]),
            end: cx.ints(&[0, 0, 3]),
            strides: cx.ints(&[1, 1, 1]),
            masks: SliceMasks {
                ellipsis: 0b001,
                new_axis: 0b010,
                ..SliceMasks::default()
            },
        };
        slice::strided_slice(x, &spec)
    }));
}

#[test]
fn roll_by_a_constant() {
    assert_snapshot!(ir(|cx| {
        let x = input(cx, "x", &[2, 5]);
        movement::roll(x, cx.int(2), cx.int(-1))
    }));
}

#[test]
fn gather_that_ignores_bad_indices() {
    assert_snapshot!(ir(|cx| {
        let x = input(cx, "x", &[5, 3]);
        let indices = typed_input(cx, "indices", DType::I32, &[2, 1]);
        gather::gather_nd(x, indices, OutOfBounds::Ignore)
    }));
}

#[test]
fn scatter_that_replaces() {
    assert_snapshot!(ir(|cx| {
        let x = input(cx, "x", &[5, 3]);
        let indices = typed_input(cx, "indices", DType::I32, &[2, 1]);
        let updates = input(cx, "updates", &[2, 3]);
        let spec = ScatterSpec {
            kind: ScatterKind::Replace,
            out_of_bounds: OutOfBounds::Error,
        };
        scatter::scatter(x, indices, updates, spec)
    }));
}

#[test]
fn first_superdiagonal() {
    assert_snapshot!(ir(|cx| {
        let x = input(cx, "x", &[4, 4]);
        diagonals::take_diagonals(x, &diagonals::Band::new(1, 1)?, None)
    }));
}

#[test]
fn bicubic_resize() {
    assert_snapshot!(ir(|cx| {
        let x = input(cx, "x", &[1, 4, 4, 3]);
        let spec = ResizeSpec {
            interpolation: Interpolation::Bicubic,
            coordinates: Coordinates::HalfPixel,
        };
        resize::resize(x, cx.ints(&[8, 6]), spec)
    }));
}

#[test]
fn non_max_suppression() {
    assert_snapshot!(ir(|cx| {
        let boxes = input(cx, "boxes", &[10, 4]);
        let scores = input(cx, "scores", &[10]);
        let spec = NmsSpec {
            max_output_size: cx.int(3),
            iou_threshold: cx.float(0.5),
            score_threshold: cx.float(0.25),
            soft_nms_sigma: None,
            pad_to_max_output_size: true,
            with_scores: false,
        };
        Ok(nms::non_max_suppression(boxes, scores, &spec)?.indices)
    }));
}

#[test]
fn real_fft_without_a_kernel() {
    assert_snapshot!(ir(|cx| fourier::rfft(input(cx, "x", &[2, 10]), 12)));
}

#[test]
fn spectrogram() {
    assert_snapshot!(ir(|cx| {
        let spec = audio::SpectrogramSpec {
            window_size: 16,
            stride: 8,
            squared: true,
        };
        audio::spectrogram(input(cx, "samples", &[64, 1]), spec)
    }));
}

#[test]
fn fake_quant_with_a_constant_range() {
    assert_snapshot!(ir(|cx| {
        let x = input(cx, "x", &[4]);
        let range = MinMax {
            min: cx.float(-1.0),
            max: cx.float(3.0),
        };
        let spec = AffineSpec {
            bits: 8,
            narrow_range: false,
            axis: None,
        };
        fake_quant::fake_quant_affine(x, range, spec)
    }));
}

#[test]
fn dequantize_with_a_computed_range() {
    assert_snapshot!(ir(|cx| {
        let values = typed_input(cx, "values", DType::U8, &[4]);
        let range = MinMax {
            min: input(cx, "min", &[]),
            max: input(cx, "max", &[]),
        };
        quantized::dequantize(Quantized { values, range }, Mapping::ExactEnds, None)
    }));
}

#[test]
fn numbers_become_constant_strings() {
    let numbers = Tensor::vector(vec![-1.5f32, 1e6]);
    let spec = strings::FormatSpec {
        notation: strings::Notation::Shortest,
        precision: 6,
        width: 6,
        flag: Some('0'),
    };
    let words = strings::format_elements(&numbers, &spec).unwrap();
    assert_eq!(words.strings().unwrap(), ["-001.5", "01e+06"]);
}

#[test]
fn inverse_with_one_pivot() {
    assert_snapshot!(ir(|cx| linalg::inverse(input(cx, "a", &[2, 2]))));
}

#[test]
fn gradient_of_a_slice_is_a_pad() {
    assert_snapshot!(ir(|cx| {
        let spec = SliceSpec {
            begin: cx.ints(&[1, 2]),
            end: cx.ints(&[2, 5]),
            strides: cx.ints(&[1, 1]),
            masks: SliceMasks::default(),
        };
        gradients::sliced(input(cx, "dy", &[1, 3]), cx.ints(&[4, 6]), &spec)
    }));
}

#[test]
fn ragged_rows_are_padded_by_one_gather() {
    assert_snapshot!(ir(|cx| {
        let x = ragged::Ragged {
            splits: vec![typed_input(cx, "splits", DType::I32, &[4])],
            values: input(cx, "values", &[6, 2]),
        };
        ragged::to_dense(&x, &[cx.int(-1), cx.int(4)], cx.float(0.0))
    }));
}

#[test]
fn antialiased_resize_is_two_dense_layers() {
    assert_snapshot!(ir(|cx| {
        let halving = resample::AxisMap {
            new_size: cx.int(2),
            scale: cx.float(0.5),
            translation: cx.float(0.0),
        };
        let spec = resample::ResampleSpec {
            kernel: resample::Kernel::Triangle,
            antialias: true,
        };
        resample::scale_and_translate(input(cx, "x", &[-1, 4, 4, 3]), [halving; 2], spec)
    }));
}

//! MediaPipe's layers. Except for the batch norm, their options are the bytes of one of LiteRT's C
//! structs, whose fields are little-endian int32.

use tflc_ir::limits::MAX_DIM;
use tflc_ir::op::{Conv, Padding};
use tflc_ir::tflite::FlexMap;
use tflc_ir::{DType, Node, Op, ensure};

use super::{options, with_ranks};
use crate::builder::Result;
use crate::builder::expr::Val;
use crate::builder::ops::normalization::{BatchNormSpec, BatchNormWeights, batch_norm_training};
use crate::builder::ops::patches::padded_patches;
use crate::builder::ops::pooling::{PoolKind, PoolSpec, pool_2d};
use crate::builder::ops::reduction::arg_max;
use crate::builder::ops::window::{Layout, Window};
use crate::refusal::Refusal;

/// The pool stores its indices as floats, and adds this so that truncating them is safe.
const INDEX_OFFSET: f32 = 0.1;

/// Reads a struct that has the padding, then `N` sizes, and then perhaps an activation.
fn read_struct<const N: usize>(node: &Node) -> Result<(Padding, [usize; N])> {
    let (words, _) = options(node).as_chunks();
    let fields: Vec<_> = words.iter().map(|&word| u32::from_le_bytes(word)).collect();
    ensure!(fields.len() > N, "its options are too short");
    let padding = match fields[0] {
        1 => Padding::Same,
        2 => Padding::Valid,
        other => return Err(Refusal::Invalid(format!("its padding is {other}"))),
    };
    let sizes = std::array::from_fn(|index| fields[1 + index] as usize);
    ensure!(
        sizes.iter().all(|size| (1..=MAX_DIM).contains(size)),
        "its strides and sizes must be positive"
    );
    ensure!(
        matches!(fields.get(1 + N), None | Some(0)),
        "it has a fused activation"
    );
    Ok((padding, sizes))
}

/// The options are a `TfLiteTransposeConvParams`.
pub fn transposed_convolution<'a>(node: &Node, operands: &[Val<'a>]) -> Result<Vec<Val<'a>>> {
    let [x, weights, bias] = with_ranks(operands, [4, 4, 1])?;
    let cx = x.cx;
    let (padding, [stride_width, stride_height]) = read_struct(node)?;
    let strides = [stride_height, stride_width];
    let stored_shape = cx.value(node.outputs[0]).shape();
    let mut sizes = vec![x.size(0)];
    for (axis, stride) in (1..).zip(strides) {
        // The delegates go by the stored size, and MediaPipe's own kernel by this formula.
        let last = x.size(axis) - 1;
        let mut overhang = weights.size(axis);
        if padding == Padding::Same {
            overhang = overhang.min(last.floor_mod(stride) + 1);
        }
        sizes.push(match stored_shape.size(axis.into()) {
            Some(size) => cx.size(size),
            None => last * stride + overhang,
        });
    }
    sizes.push(weights.size(0));
    let op = Op::TransposeConv(Conv::new(padding, strides));
    Ok(vec![cx.op(op, &[cx.vector(&sizes), weights, x, bias])])
}

/// The options are a `TfLitePoolParams`.
fn read_pool_spec(node: &Node) -> Result<PoolSpec<2>> {
    let (padding, [stride_width, stride_height, width, height]) = read_struct(node)?;
    Ok(PoolSpec {
        layout: Layout::ChannelsLast,
        kernel: [height, width],
        window: Window {
            strides: [stride_height, stride_width],
            dilations: [1, 1],
            explicit_padding: Default::default(),
            padding,
        },
    })
}

/// The second result is the position of the first maximum within its window.
pub fn pool_with_argmax<'a>(node: &Node, operands: &[Val<'a>]) -> Result<Vec<Val<'a>>> {
    let [x] = with_ranks(operands, [4])?;
    let spec = read_pool_spec(node)?;
    let maxima = pool_2d(x, PoolKind::Max, &spec)?;
    let windows = padded_patches(x, &spec.window, spec.kernel, f32::MIN.into())?;
    let windows = windows.reshape_to(&[x.cx.int(-1), tap_count(x, &spec), x.size(3)]);
    let indices = arg_max(windows, x.cx.int(1), DType::I32).reshape_like(maxima);
    Ok(vec![maxima, indices.to_f32() + INDEX_OFFSET])
}

fn tap_count<'a>(x: Val<'a>, spec: &PoolSpec<2>) -> Val<'a> {
    x.cx.size(spec.kernel[0]) * spec.kernel[1]
}

/// Turns each pixel into a window of zeros, with the pixel's value at its index.
pub fn unpool<'a>(node: &Node, operands: &[Val<'a>]) -> Result<Vec<Val<'a>>> {
    let [x, indices] = with_ranks(operands, [4, 4])?;
    let cx = x.cx;
    let spec = read_pool_spec(node)?;
    ensure!(
        spec.kernel == spec.window.strides,
        "its strides differ from its window"
    );
    let [height, width] = spec.kernel.map(|size| cx.size(size));
    let channels = x.size(3);
    let pixels = [cx.int(-1), cx.int(1), channels];
    let taps = tap_count(x, &spec).iota().expand_dims(1);
    let is_chosen = integer_indices(indices).reshape_to(&pixels).equal(taps);
    let windows = x.reshape_to(&pixels).when(is_chosen, 0);

    // The rows of neighbouring windows are interleaved.
    let rows = windows.reshape_to(&[cx.int(-1), x.size(2), height, width * channels]);
    let sizes = [x.size(0), x.size(1) * height, x.size(2) * width, channels];
    Ok(vec![rows.transpose(&[0, 2, 1, 3]).reshape_to(&sizes)])
}

/// Indices that come straight from a pool never become floats, which quantization would round.
fn integer_indices(indices: Val) -> Val {
    if let Some(sum) = indices.producer()
        && sum.op == Op::ADD
        && sum.inputs[1].uniform() == Some(INDEX_OFFSET.into())
        && let Some(cast) = sum.inputs[0].producer()
        && cast.op == Op::Cast(DType::F32)
        && cast.inputs[0].dtype() == DType::I32
    {
        return cast.inputs[0];
    }
    indices.to_i32()
}

/// The options are TensorFlow's attributes. MediaPipe's kernel ignores them, and always normalizes
/// with the statistics of the batch. The node is replaced only where the two agree.
pub fn batch_norm<'a>(node: &Node, operands: &[Val<'a>]) -> Result<Vec<Val<'a>>> {
    const EPSILON: f32 = 0.001;
    let [x, gamma, beta, mean, variance] = with_ranks(operands, [4, 1, 1, 1, 1])?;
    let agrees = FlexMap::root(options(node)).is_some_and(|map| {
        map.number("is_training") == Some(1.0)
            && map.number("epsilon").map(|epsilon| epsilon as f32) == Some(EPSILON)
            && map.text("data_format") == Some(b"NHWC")
    });
    ensure!(agrees, "its attributes are not those of MediaPipe's kernel");
    let weights = BatchNormWeights {
        gamma,
        beta,
        mean,
        variance,
    };
    let spec = BatchNormSpec {
        layout: Layout::ChannelsLast,
        epsilon: EPSILON,
    };
    Ok(vec![batch_norm_training(x, weights, spec, 1.0)?.y])
}

//! The operators of the IR, which are those of TFLite.
//!
//! A variant of [`Op`] holds an operator's options. Where the operands are not just one input, the
//! variant's comment lists them in the order that a file has them.
//!
//! A new variant does not compile until it has its row in `facts/table`, its rule in `infer`, and
//! its entry in `tflite/options`.

mod elementwise;
mod facts;
mod fake_quant;
mod layers;
mod opaque;
mod properties;
mod slice;

use std::sync::Arc;

use bytes::Bytes;
pub use elementwise::{Activation, Binary, Compare, Reduce, Unary};
pub use facts::{DataFlow, Facts, Operands, Scales};
pub(crate) use facts::{Feature, Kernels, When, types};
pub use fake_quant::{FakeQuantParams, Purpose, Ties};
pub use layers::{Conv, Conv3d, Dense, Lrn, Lstm, Padding, Pool, Resize};
pub use opaque::{Opaque, OpaqueField};
pub use slice::{SliceAxis, SliceMasks};

use crate::{DType, GraphId};

#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    // Element by element.
    Unary(Unary),
    /// Two operands, broadcast. Only Add, Sub, Mul and Div take an activation.
    Binary(Binary, Activation),
    Compare(Compare),
    LeakyRelu {
        alpha: f32,
    },
    /// Two or more operands of one shape.
    AddN,
    /// condition, then, else, of one shape; or a scalar condition; or a vector that picks rows.
    Select,
    /// condition, then, else, broadcast.
    SelectV2,
    Cast(DType),
    Bitcast(DType),

    // Layers. Images are NHWC.
    /// input, weights `[out, h, w, in / groups]`, bias.
    Conv2d(Conv),
    /// input, weights `[1, h, w, out]`, bias.
    DepthwiseConv2d(Conv),
    /// output shape, weights `[out, h, w, in]`, input, optional bias. The dilation is 1.
    TransposeConv(Conv),
    /// input, weights `[d, h, w, in, out]`, optional bias.
    Conv3d(Conv3d),
    /// output shape, weights `[d, h, w, out, in]`, input, optional bias.
    Conv3dTranspose(Conv3d),
    /// input, weights `[out, in]`, optional bias.
    FullyConnected(Dense),
    BatchMatMul {
        adj_x: bool,
        adj_y: bool,
        asymmetric_inputs: bool,
    },
    MaxPool(Pool),
    AveragePool(Pool),
    L2Pool(Pool),
    /// Works along the last axis, as the next three do.
    Softmax {
        beta: f32,
    },
    LogSoftmax,
    L2Normalization,
    Lrn(Lrn),
    /// UNIDIRECTIONAL_SEQUENCE_LSTM, with 20 or 24 operands.
    Lstm(Arc<Lstm>),

    // Reductions.
    /// input, axes.
    Reduce {
        kind: Reduce,
        keep_dims: bool,
    },
    /// input, axis. Holds the type of the result.
    ArgMax(DType),
    ArgMin(DType),
    /// input, axis.
    Cumsum {
        exclusive: bool,
        reverse: bool,
    },
    /// input, k. Gives the values, and int32 indices.
    TopK,
    /// A vector. Gives the distinct values, and indices of this type.
    Unique(DType),
    /// data, sorted segment ids.
    SegmentSum,
    /// data, segment ids, number of segments. For Sum, Prod, Max and Min.
    UnsortedSegment(Reduce),
    Bucketize {
        boundaries: Arc<[f32]>,
    },
    /// Gives the int64 coordinates of the true elements.
    Where,

    // Shapes.
    Shape(DType),
    Rank,
    /// input, shape.
    Reshape,
    /// An empty list of axes stands for every axis of size 1.
    Squeeze {
        axes: Vec<i32>,
    },
    /// input, axis.
    ExpandDims,
    /// start, limit, delta.
    Range,
    /// shape, value.
    Fill,
    /// input, shape.
    BroadcastTo,
    BroadcastArgs,
    /// indices, depth, on, off.
    OneHot {
        axis: i32,
    },

    // Data movement.
    /// input, permutation.
    Transpose,
    Concat {
        axis: i32,
    },
    Pack {
        axis: i32,
    },
    Unpack {
        axis: i32,
        count: usize,
    },
    /// axis, input.
    Split {
        count: usize,
    },
    /// input, sizes, axis.
    SplitV {
        count: usize,
    },
    /// input, begin, size.
    Slice,
    /// input, begin, end, strides.
    StridedSlice(SliceMasks),
    /// params, indices.
    Gather {
        axis: i32,
        batch_dims: i32,
    },
    /// params, indices.
    GatherNd,
    /// ids (a vector), table. A quantized table may give float results.
    EmbeddingLookup,
    /// indices, updates, shape.
    ScatterNd,
    /// input, update, start indices.
    DynamicUpdateSlice,
    /// indices, shape, values, default.
    SparseToDense,
    /// input, multiples.
    Tile,
    /// input, paddings `[rank, 2]`.
    Pad,
    /// input, paddings, value.
    PadV2,
    /// input, paddings. `symmetric` repeats the edge; otherwise it reflects around it.
    MirrorPad {
        symmetric: bool,
    },
    /// input, axes.
    Reverse,
    /// input, lengths.
    ReverseSequence {
        seq_axis: i32,
        batch_axis: i32,
    },
    /// input, block shape, paddings.
    SpaceToBatch,
    /// input, block shape, crops.
    BatchToSpace,
    SpaceToDepth {
        block: usize,
    },
    DepthToSpace {
        block: usize,
    },
    MatrixDiag,
    /// input, diagonal.
    MatrixSetDiag,

    // Images and signals.
    /// input, `[height, width]`.
    ResizeBilinear(Resize),
    ResizeNearest(Resize),
    /// boxes, scores, maximum number of boxes, IoU threshold, score threshold. Gives indices, which
    /// are padded to the maximum, and their count.
    NonMaxSuppressionV4,
    /// As V4, then sigma. Gives indices, scores and their count.
    NonMaxSuppressionV5,
    /// input, the two lengths, which are powers of two.
    Rfft2d,

    // Random numbers.
    /// shape.
    RandomUniform {
        seeds: [i64; 2],
    },
    RandomStandardNormal {
        seeds: [i64; 2],
    },
    /// logits, number of samples.
    Multinomial {
        seeds: [i64; 2],
        dtype: DType,
    },

    // Quantization.
    /// From float, or from another scale, to these integers. The result's type has the scale.
    Quantize(DType),
    /// From integers or float16 to float32.
    Dequantize,
    /// A range from quantization-aware training (QAT). It becomes a scale or is expanded into
    /// arithmetic, and never reaches a file.
    FakeQuant(Arc<FakeQuantParams>),

    // Control flow and state. `effects` says that a nested graph has operators with effects.
    /// condition, then the operands of both branches.
    If {
        then: GraphId,
        otherwise: GraphId,
        effects: bool,
    },
    While {
        condition: GraphId,
        body: GraphId,
        effects: bool,
    },
    CallOnce {
        init: GraphId,
    },
    VarHandle {
        container: Arc<str>,
        name: Arc<str>,
    },
    /// handle.
    ReadVariable,
    /// handle, value.
    AssignVariable,
    HashTable {
        id: i32,
        key: DType,
        value: DType,
    },
    /// table, keys, default.
    HashTableFind,
    /// table, keys, values.
    HashTableImport,
    /// table.
    HashTableSize,

    /// An operator that the user's runtime supplies. Flex operators are among them.
    Custom {
        code: Arc<str>,
        options: Bytes,
    },
    /// A rare builtin that was read from a file, such as SVDF. It can be written, but not run or
    /// quantized.
    Opaque(Arc<Opaque>),
}

impl Op {
    pub const ADD: Self = Self::binary(Binary::Add);
    pub const SUB: Self = Self::binary(Binary::Sub);
    pub const MUL: Self = Self::binary(Binary::Mul);
    pub const DIV: Self = Self::binary(Binary::Div);

    /// A binary operator without an activation.
    pub const fn binary(kind: Binary) -> Self {
        Self::Binary(kind, Activation::None)
    }
}

impl From<Unary> for Op {
    fn from(kind: Unary) -> Self {
        Self::Unary(kind)
    }
}

impl From<Binary> for Op {
    fn from(kind: Binary) -> Self {
        Self::binary(kind)
    }
}

impl From<Compare> for Op {
    fn from(kind: Compare) -> Self {
        Self::Compare(kind)
    }
}

//! One row of facts for each operator.

use tflc_schema::tflite::BuiltinOperator as Builtin;

use super::{Binary, Compare, Op, Reduce, Unary};

#[derive(Clone, Copy, Debug)]
pub struct Facts {
    /// `None` for the operators that never reach a file.
    pub builtin: Option<Builtin>,
    /// How many operands there are at least. These cannot be absent, except in an LSTM.
    pub min_inputs: usize,
    pub max_inputs: usize,
    pub scales: Scales,
}

/// How the scales of a quantized operator's operands and results are tied.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scales {
    /// Each real operand and result has a scale of its own, or there is no quantized form.
    Free,
    /// These operands and the results of their type share one scale and zero point.
    SameAsInput(Operands),
    /// The result's range is set by the kernel.
    FixedRange { min: f32, max: f32 },
    /// Weights may have a scale for each index along `channel_axis`. The bias has the data's scale times theirs.
    Weighted { data: usize, weights: usize, channel_axis: usize, bias: usize },
}

/// A set of operand positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operands {
    All,
    Only(&'static [usize]),
}

impl Operands {
    pub fn contains(self, operand: usize) -> bool {
        match self {
            Self::All => true,
            Self::Only(operands) => operands.contains(&operand),
        }
    }
}

const MANY: usize = usize::MAX;
const FREE: Scales = Scales::Free;
const SAME: Scales = same(&[0]);
const ALL_SAME: Scales = Scales::SameAsInput(Operands::All);

const fn same(operands: &'static [usize]) -> Scales {
    Scales::SameAsInput(Operands::Only(operands))
}

const fn fixed(min: f32, max: f32) -> Scales {
    Scales::FixedRange { min, max }
}

const fn weighted(data: usize, channel_axis: usize, bias: usize) -> Scales {
    Scales::Weighted { data, weights: 1, channel_axis, bias }
}

fn row(builtin: Builtin, inputs: usize, scales: Scales) -> Facts {
    Facts { builtin: Some(builtin), min_inputs: inputs, max_inputs: inputs, scales }
}

const IR_ONLY: Facts = Facts { builtin: None, min_inputs: 1, max_inputs: 1, scales: FREE };

impl Facts {
    fn up_to(self, max_inputs: usize) -> Self {
        Self { max_inputs, ..self }
    }
}

impl Op {
    pub fn facts(&self) -> Facts {
        match self {
            Self::Unary(kind) => unary(*kind),
            Self::Binary(kind, _) => binary(*kind),
            Self::Compare(kind) => compare(*kind),
            Self::LeakyRelu { .. } => row(Builtin::LEAKY_RELU, 1, FREE),
            Self::AddN => row(Builtin::ADD_N, 2, FREE).up_to(MANY),
            Self::Select => row(Builtin::SELECT, 3, same(&[1, 2])),
            Self::SelectV2 => row(Builtin::SELECT_V2, 3, same(&[1, 2])),
            Self::Cast(_) => row(Builtin::CAST, 1, FREE),
            Self::Bitcast(_) => row(Builtin::BITCAST, 1, FREE),

            Self::Conv2d(_) => row(Builtin::CONV_2D, 2, weighted(0, 0, 2)).up_to(3),
            Self::DepthwiseConv2d(_) => row(Builtin::DEPTHWISE_CONV_2D, 2, weighted(0, 3, 2)).up_to(3),
            Self::TransposeConv(_) => row(Builtin::TRANSPOSE_CONV, 3, weighted(2, 0, 3)).up_to(4),
            Self::Conv3d(_) => row(Builtin::CONV_3D, 2, weighted(0, 4, 2)).up_to(3),
            Self::Conv3dTranspose(_) => row(Builtin::CONV_3D_TRANSPOSE, 3, weighted(2, 3, 3)).up_to(4),
            Self::FullyConnected(_) => row(Builtin::FULLY_CONNECTED, 2, weighted(0, 0, 2)).up_to(3),
            Self::BatchMatMul { .. } => row(Builtin::BATCH_MATMUL, 2, FREE),
            Self::MaxPool(_) => row(Builtin::MAX_POOL_2D, 1, SAME),
            Self::AveragePool(_) => row(Builtin::AVERAGE_POOL_2D, 1, SAME),
            Self::L2Pool(_) => row(Builtin::L2_POOL_2D, 1, FREE),
            Self::Softmax { .. } => row(Builtin::SOFTMAX, 1, fixed(0.0, 1.0)),
            Self::LogSoftmax => row(Builtin::LOG_SOFTMAX, 1, fixed(-16.0, 0.0)),
            Self::L2Normalization => row(Builtin::L2_NORMALIZATION, 1, fixed(-1.0, 1.0)),
            Self::Lrn(_) => row(Builtin::LOCAL_RESPONSE_NORMALIZATION, 1, FREE),
            Self::Lstm(_) => row(Builtin::UNIDIRECTIONAL_SEQUENCE_LSTM, 20, FREE).up_to(24),

            Self::Reduce { kind, .. } => reduce(*kind),
            Self::ArgMax(_) => row(Builtin::ARG_MAX, 2, FREE),
            Self::ArgMin(_) => row(Builtin::ARG_MIN, 2, FREE),
            Self::Cumsum { .. } => row(Builtin::CUMSUM, 2, FREE),
            Self::TopK => row(Builtin::TOPK_V2, 2, SAME),
            Self::Unique(_) => row(Builtin::UNIQUE, 1, SAME),
            Self::SegmentSum => row(Builtin::SEGMENT_SUM, 2, FREE),
            Self::UnsortedSegment(Reduce::Sum) => row(Builtin::UNSORTED_SEGMENT_SUM, 3, FREE),
            Self::UnsortedSegment(Reduce::Prod) => row(Builtin::UNSORTED_SEGMENT_PROD, 3, FREE),
            Self::UnsortedSegment(Reduce::Max) => row(Builtin::UNSORTED_SEGMENT_MAX, 3, FREE),
            Self::UnsortedSegment(Reduce::Min) => row(Builtin::UNSORTED_SEGMENT_MIN, 3, FREE),
            Self::UnsortedSegment(_) => IR_ONLY,
            Self::Bucketize { .. } => row(Builtin::BUCKETIZE, 1, FREE),
            Self::Where => row(Builtin::WHERE, 1, FREE),

            Self::Shape(_) => row(Builtin::SHAPE, 1, FREE),
            Self::Rank => row(Builtin::RANK, 1, FREE),
            Self::Reshape => row(Builtin::RESHAPE, 2, SAME),
            Self::Squeeze { .. } => row(Builtin::SQUEEZE, 1, SAME),
            Self::ExpandDims => row(Builtin::EXPAND_DIMS, 2, SAME),
            Self::Range => row(Builtin::RANGE, 3, FREE),
            Self::Fill => row(Builtin::FILL, 2, same(&[1])),
            Self::BroadcastTo => row(Builtin::BROADCAST_TO, 2, SAME),
            Self::BroadcastArgs => row(Builtin::BROADCAST_ARGS, 2, FREE),
            Self::OneHot { .. } => row(Builtin::ONE_HOT, 4, same(&[2, 3])),

            Self::Transpose => row(Builtin::TRANSPOSE, 2, SAME),
            Self::Concat { .. } => row(Builtin::CONCATENATION, 1, ALL_SAME).up_to(MANY),
            Self::Pack { .. } => row(Builtin::PACK, 1, ALL_SAME).up_to(MANY),
            Self::Unpack { .. } => row(Builtin::UNPACK, 1, SAME),
            Self::Split { .. } => row(Builtin::SPLIT, 2, same(&[1])),
            Self::SplitV { .. } => row(Builtin::SPLIT_V, 3, SAME),
            Self::Slice => row(Builtin::SLICE, 3, SAME),
            Self::StridedSlice(_) => row(Builtin::STRIDED_SLICE, 4, SAME),
            Self::Gather { .. } => row(Builtin::GATHER, 2, SAME),
            Self::GatherNd => row(Builtin::GATHER_ND, 2, SAME),
            Self::EmbeddingLookup => row(Builtin::EMBEDDING_LOOKUP, 2, same(&[1])),
            Self::ScatterNd => row(Builtin::SCATTER_ND, 3, FREE),
            Self::DynamicUpdateSlice => row(Builtin::DYNAMIC_UPDATE_SLICE, 3, same(&[0, 1])),
            Self::SparseToDense => row(Builtin::SPARSE_TO_DENSE, 4, same(&[2, 3])),
            Self::Tile => row(Builtin::TILE, 2, SAME),
            Self::Pad => row(Builtin::PAD, 2, SAME),
            Self::PadV2 => row(Builtin::PADV2, 3, same(&[0, 2])),
            Self::MirrorPad { .. } => row(Builtin::MIRROR_PAD, 2, SAME),
            Self::Reverse => row(Builtin::REVERSE_V2, 2, SAME),
            Self::ReverseSequence { .. } => row(Builtin::REVERSE_SEQUENCE, 2, SAME),
            Self::SpaceToBatch => row(Builtin::SPACE_TO_BATCH_ND, 3, SAME),
            Self::BatchToSpace => row(Builtin::BATCH_TO_SPACE_ND, 3, SAME),
            Self::SpaceToDepth { .. } => row(Builtin::SPACE_TO_DEPTH, 1, SAME),
            Self::DepthToSpace { .. } => row(Builtin::DEPTH_TO_SPACE, 1, SAME),
            Self::MatrixDiag => row(Builtin::MATRIX_DIAG, 1, FREE),
            Self::MatrixSetDiag => row(Builtin::MATRIX_SET_DIAG, 2, ALL_SAME),

            Self::ResizeBilinear(_) => row(Builtin::RESIZE_BILINEAR, 2, SAME),
            Self::ResizeNearest(_) => row(Builtin::RESIZE_NEAREST_NEIGHBOR, 2, SAME),
            Self::NonMaxSuppressionV4 => row(Builtin::NON_MAX_SUPPRESSION_V4, 5, FREE),
            Self::NonMaxSuppressionV5 => row(Builtin::NON_MAX_SUPPRESSION_V5, 6, FREE),
            Self::Rfft2d => row(Builtin::RFFT2D, 2, FREE),

            Self::RandomUniform { .. } => row(Builtin::RANDOM_UNIFORM, 1, FREE),
            Self::RandomStandardNormal { .. } => row(Builtin::RANDOM_STANDARD_NORMAL, 1, FREE),
            Self::Multinomial { .. } => row(Builtin::MULTINOMIAL, 2, FREE),

            Self::Quantize(_) => row(Builtin::QUANTIZE, 1, FREE),
            Self::Dequantize => row(Builtin::DEQUANTIZE, 1, FREE),
            Self::FakeQuant(_) => IR_ONLY,

            Self::If { .. } => row(Builtin::IF, 1, FREE).up_to(MANY),
            Self::While { .. } => row(Builtin::WHILE, 0, FREE).up_to(MANY),
            Self::CallOnce { .. } => row(Builtin::CALL_ONCE, 0, FREE),
            Self::VarHandle { .. } => row(Builtin::VAR_HANDLE, 0, FREE),
            Self::ReadVariable => row(Builtin::READ_VARIABLE, 1, FREE),
            Self::AssignVariable => row(Builtin::ASSIGN_VARIABLE, 2, FREE),
            Self::HashTable { .. } => row(Builtin::HASHTABLE, 0, FREE),
            Self::HashTableFind => row(Builtin::HASHTABLE_FIND, 3, FREE),
            Self::HashTableImport => row(Builtin::HASHTABLE_IMPORT, 3, FREE),
            Self::HashTableSize => row(Builtin::HASHTABLE_SIZE, 1, FREE),

            Self::Custom { .. } => row(Builtin::CUSTOM, 0, FREE).up_to(MANY),
        }
    }
}

fn unary(kind: Unary) -> Facts {
    match kind {
        Unary::Abs => row(Builtin::ABS, 1, FREE),
        Unary::Neg => row(Builtin::NEG, 1, SAME),
        Unary::Sign => row(Builtin::SIGN, 1, FREE),
        Unary::Square => row(Builtin::SQUARE, 1, FREE),
        Unary::Sqrt => row(Builtin::SQRT, 1, FREE),
        Unary::Rsqrt => row(Builtin::RSQRT, 1, FREE),
        Unary::Exp => row(Builtin::EXP, 1, FREE),
        Unary::Log => row(Builtin::LOG, 1, FREE),
        Unary::Sin => row(Builtin::SIN, 1, FREE),
        Unary::Cos => row(Builtin::COS, 1, FREE),
        Unary::Floor => row(Builtin::FLOOR, 1, FREE),
        Unary::Ceil => row(Builtin::CEIL, 1, FREE),
        Unary::Round => row(Builtin::ROUND, 1, FREE),
        Unary::Relu => row(Builtin::RELU, 1, FREE),
        Unary::Relu6 => row(Builtin::RELU6, 1, SAME),
        Unary::ReluN1To1 => row(Builtin::RELU_N1_TO_1, 1, FREE),
        Unary::Relu0To1 => row(Builtin::RELU_0_TO_1, 1, FREE),
        Unary::Elu => row(Builtin::ELU, 1, FREE),
        Unary::Logistic => row(Builtin::LOGISTIC, 1, fixed(0.0, 1.0)),
        Unary::Tanh => row(Builtin::TANH, 1, fixed(-1.0, 1.0)),
        Unary::HardSwish => row(Builtin::HARD_SWISH, 1, FREE),
        Unary::Gelu | Unary::GeluTanh => row(Builtin::GELU, 1, FREE),
        Unary::LogicalNot => row(Builtin::LOGICAL_NOT, 1, FREE),
        Unary::ZerosLike => row(Builtin::ZEROS_LIKE, 1, FREE),
        Unary::Real => row(Builtin::REAL, 1, FREE),
        Unary::Imag => row(Builtin::IMAG, 1, FREE),
        Unary::ComplexAbs => row(Builtin::COMPLEX_ABS, 1, FREE),
        Unary::Erf | Unary::Erfc => IR_ONLY,
    }
}

fn binary(kind: Binary) -> Facts {
    match kind {
        Binary::Add => row(Builtin::ADD, 2, FREE),
        Binary::Sub => row(Builtin::SUB, 2, FREE),
        Binary::Mul => row(Builtin::MUL, 2, FREE),
        Binary::Div => row(Builtin::DIV, 2, FREE),
        Binary::FloorDiv => row(Builtin::FLOOR_DIV, 2, FREE),
        Binary::FloorMod => row(Builtin::FLOOR_MOD, 2, FREE),
        Binary::Pow => row(Builtin::POW, 2, FREE),
        Binary::Maximum => row(Builtin::MAXIMUM, 2, ALL_SAME),
        Binary::Minimum => row(Builtin::MINIMUM, 2, ALL_SAME),
        Binary::SquaredDifference => row(Builtin::SQUARED_DIFFERENCE, 2, FREE),
        Binary::Atan2 => row(Builtin::ATAN2, 2, FREE),
        Binary::Prelu => row(Builtin::PRELU, 2, FREE),
        Binary::LogicalAnd => row(Builtin::LOGICAL_AND, 2, FREE),
        Binary::LogicalOr => row(Builtin::LOGICAL_OR, 2, FREE),
        Binary::BitwiseXor => row(Builtin::BITWISE_XOR, 2, FREE),
        Binary::RightShift => row(Builtin::RIGHT_SHIFT, 2, FREE),
    }
}

fn compare(kind: Compare) -> Facts {
    match kind {
        Compare::Equal => row(Builtin::EQUAL, 2, FREE),
        Compare::NotEqual => row(Builtin::NOT_EQUAL, 2, FREE),
        Compare::Less => row(Builtin::LESS, 2, FREE),
        Compare::LessEqual => row(Builtin::LESS_EQUAL, 2, FREE),
        Compare::Greater => row(Builtin::GREATER, 2, FREE),
        Compare::GreaterEqual => row(Builtin::GREATER_EQUAL, 2, FREE),
    }
}

fn reduce(kind: Reduce) -> Facts {
    match kind {
        Reduce::Sum => row(Builtin::SUM, 2, FREE),
        Reduce::Mean => row(Builtin::MEAN, 2, FREE),
        Reduce::Prod => row(Builtin::REDUCE_PROD, 2, FREE),
        Reduce::Max => row(Builtin::REDUCE_MAX, 2, SAME),
        Reduce::Min => row(Builtin::REDUCE_MIN, 2, SAME),
        Reduce::Any => row(Builtin::REDUCE_ANY, 2, FREE),
        Reduce::All => row(Builtin::REDUCE_ALL, 2, FREE),
    }
}

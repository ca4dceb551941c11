//! What each reference kernel of TFLite Micro allocates, whatever its operands are.
//!
//! The sizes are those of the structs in `kernels/` and in `builtin_op_data.h`. Only the wheel is
//! built with support for compressed weights, which adds fields to a few of them.
//! `testdata/arenas.bin` holds every row to the real runtime.

use tflc_schema::tflite::BuiltinOperator as Builtin;

use super::build::Record;

/// The custom operator that Micro has a kernel for.
pub const DETECTION: &str = "TFLite_Detection_PostProcess";

#[derive(Clone, Copy)]
pub struct Row {
    pub options: Option<Record>,
    pub options_alignment: Record,
    pub op_data: Option<Record>,
    pub opens: Opens,
}

/// The tensors that a kernel's `Prepare` opens. One that it opens twice takes memory twice.
#[derive(Clone, Copy)]
pub enum Opens {
    /// Each input, and the output.
    All,
    Inputs(&'static [usize]),
    InputsAndOutput(&'static [usize]),
    /// All of them, and then these inputs and the output again.
    AllAndAgain(&'static [usize]),
}

const NOTHING: Opens = Opens::Inputs(&[]);
const POINTER: Record = Record::with_pointers(4, 8);

const fn opens(opens: Opens) -> Row {
    Row {
        options: None,
        options_alignment: Record::plain(4),
        op_data: None,
        opens,
    }
}

impl Row {
    fn options(mut self, bytes: u64) -> Self {
        self.options = Some(Record::plain(bytes));
        self
    }

    /// Options that are only booleans, and so need no alignment.
    fn flags(mut self, count: u64) -> Self {
        self.options_alignment = Record::plain(1);
        self.options(count)
    }

    fn options_with_pointers(mut self, with_32_bits: u64, with_64_bits: u64) -> Self {
        self.options = Some(Record::with_pointers(with_32_bits, with_64_bits));
        self.options_alignment = POINTER;
        self
    }

    fn op_data(self, bytes: u64) -> Self {
        self.op_data_with_pointers(bytes, bytes)
    }

    fn op_data_with_pointers(mut self, with_32_bits: u64, with_64_bits: u64) -> Self {
        self.op_data = Some(Record::with_pointers(with_32_bits, with_64_bits));
        self
    }
}

/// `name` tells custom operators apart. `None` means that Micro has no kernel.
pub fn row(builtin: Builtin, name: &str) -> Option<Row> {
    if builtin == Builtin::CUSTOM && name == DETECTION {
        return Some(opens(Opens::Inputs(&[0, 1, 2])).op_data(112));
    }
    elementwise(builtin)
        .or_else(|| layer(builtin))
        .or_else(|| movement(builtin))
        .or_else(|| control_flow(builtin))
}

fn elementwise(builtin: Builtin) -> Option<Row> {
    let all = opens(Opens::All);
    Some(match builtin {
        Builtin::NEG | Builtin::FLOOR | Builtin::MAXIMUM | Builtin::MINIMUM => opens(NOTHING),
        Builtin::LOGICAL_AND | Builtin::LOGICAL_OR => opens(NOTHING),
        Builtin::SQRT | Builtin::SQUARE | Builtin::EXP | Builtin::LOG => all,
        Builtin::SIN | Builtin::COS | Builtin::CEIL | Builtin::ROUND => all,
        Builtin::LOGICAL_NOT | Builtin::FLOOR_DIV | Builtin::FLOOR_MOD | Builtin::ADD_N => all,
        Builtin::ABS | Builtin::RSQRT | Builtin::RELU | Builtin::PRELU => all.op_data(28),
        Builtin::RELU6 => opens(Opens::Inputs(&[0])).op_data(8),
        Builtin::LOGISTIC => all.op_data(16),
        Builtin::TANH => opens(Opens::InputsAndOutput(&[0, 0])).op_data(16),
        Builtin::ELU => all.op_data(256),
        Builtin::HARD_SWISH => all.op_data(20),
        Builtin::LEAKY_RELU => all.options(4).op_data(24),
        Builtin::ADD => all.options(8).op_data(60),
        Builtin::SUB => all.options(8).op_data(52),
        Builtin::MUL => all.options(4).op_data(36),
        Builtin::DIV => all.options(4).op_data(28),
        Builtin::SQUARED_DIFFERENCE => all.op_data(112),
        Builtin::EQUAL
        | Builtin::NOT_EQUAL
        | Builtin::LESS
        | Builtin::LESS_EQUAL
        | Builtin::GREATER
        | Builtin::GREATER_EQUAL => opens(Opens::Inputs(&[0, 1])).op_data(32),
        Builtin::SELECT_V2 => all.op_data(1),
        Builtin::CAST => all.options(8),
        Builtin::QUANTIZE | Builtin::DEQUANTIZE => all.op_data(32),
        _ => return None,
    })
}

fn layer(builtin: Builtin) -> Option<Row> {
    let all = opens(Opens::All);
    Some(match builtin {
        Builtin::CONV_2D | Builtin::DEPTHWISE_CONV_2D => opens(Opens::AllAndAgain(&[0, 1]))
            .options(28)
            .op_data_with_pointers(56, 80),
        Builtin::TRANSPOSE_CONV => opens(Opens::InputsAndOutput(&[1, 2]))
            .options(20)
            .op_data_with_pointers(72, 88),
        // Releases before the autumn of 2026 have 16 bytes of options, without a pointer and a size.
        Builtin::FULLY_CONNECTED => all
            .options_with_pointers(24, 32)
            .op_data_with_pointers(48, 72),
        Builtin::BATCH_MATMUL => all.flags(3).op_data_with_pointers(16, 32),
        Builtin::SVDF => all.options(12).op_data(36),
        Builtin::UNIDIRECTIONAL_SEQUENCE_LSTM => all.options(16).op_data(688),
        Builtin::AVERAGE_POOL_2D | Builtin::MAX_POOL_2D => all.options(40).op_data(32),
        Builtin::L2_POOL_2D => all.options(40),
        Builtin::SOFTMAX => all.options(4).op_data_with_pointers(56, 80),
        Builtin::LOG_SOFTMAX => all,
        Builtin::L2_NORMALIZATION => all.options(4).op_data(4),
        Builtin::SUM
        | Builtin::MEAN
        | Builtin::REDUCE_MAX
        | Builtin::REDUCE_MIN
        | Builtin::REDUCE_ALL => opens(Opens::InputsAndOutput(&[0, 1, 0, 1]))
            .flags(1)
            .op_data(44),
        Builtin::ARG_MAX | Builtin::ARG_MIN => opens(NOTHING).options(4),
        Builtin::CUMSUM | Builtin::RESIZE_BILINEAR | Builtin::RESIZE_NEAREST_NEIGHBOR => {
            all.flags(2)
        }
        _ => return None,
    })
}

fn movement(builtin: Builtin) -> Option<Row> {
    let all = opens(Opens::All);
    let data_and_output = opens(Opens::InputsAndOutput(&[0]));
    Some(match builtin {
        Builtin::FILL | Builtin::ZEROS_LIKE | Builtin::BROADCAST_TO | Builtin::BROADCAST_ARGS => {
            all
        }
        Builtin::EXPAND_DIMS | Builtin::TRANSPOSE | Builtin::SLICE | Builtin::REVERSE_V2 => all,
        Builtin::GATHER_ND | Builtin::EMBEDDING_LOOKUP | Builtin::DYNAMIC_UPDATE_SLICE => all,
        Builtin::SHAPE => opens(NOTHING).options(4),
        Builtin::RESHAPE | Builtin::SQUEEZE => data_and_output.options(36),
        Builtin::CONCATENATION => all.options(8).op_data_with_pointers(24, 80),
        Builtin::PACK | Builtin::UNPACK => opens(NOTHING).options(8),
        Builtin::SPLIT => opens(Opens::Inputs(&[0])).options(4),
        Builtin::SPLIT_V => opens(Opens::Inputs(&[2])).options(4),
        Builtin::STRIDED_SLICE => all.options(24).op_data(84),
        Builtin::GATHER => all.options(8),
        Builtin::PAD | Builtin::PADV2 => all.op_data(56),
        Builtin::MIRROR_PAD => all.options(4).op_data(20),
        Builtin::SPACE_TO_DEPTH | Builtin::DEPTH_TO_SPACE => all.options(4),
        Builtin::SPACE_TO_BATCH_ND => data_and_output.op_data(4),
        Builtin::BATCH_TO_SPACE_ND => data_and_output,
        _ => return None,
    })
}

fn control_flow(builtin: Builtin) -> Option<Row> {
    Some(match builtin {
        Builtin::IF => opens(Opens::Inputs(&[0])).options(8).op_data(8),
        Builtin::WHILE => opens(NOTHING).options(8).op_data(8),
        Builtin::CALL_ONCE => opens(NOTHING).options(4).op_data(8),
        Builtin::VAR_HANDLE => opens(NOTHING).options_with_pointers(8, 16).op_data(4),
        Builtin::READ_VARIABLE => opens(Opens::Inputs(&[0])),
        Builtin::ASSIGN_VARIABLE => opens(Opens::Inputs(&[1])).op_data_with_pointers(0, 4),
        _ => return None,
    })
}

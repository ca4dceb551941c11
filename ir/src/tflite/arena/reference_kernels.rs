//! What the reference kernels in `kernels/` allocate, for the shapes and types of their operands.

use tflc_schema::tflite::{BuiltinOperator as Builtin, TensorType};

use super::build::{EVAL_TENSOR, Record, WORD, int_array_bytes};
use super::kernel_table::{self, Opens};
use super::kernels::{Kernel, Needs, Options, product};
use super::stored::StoredTensor;
use crate::op::Lstm;
use crate::tflite::FlexMap;

/// The int16 softmax has two tables of 513 entries.
const SOFTMAX_TABLE_BYTES: u64 = 2 * 513;
// These kernels allocate their struct in `Prepare`, and all but the last only for integers.
const ADD_N_DATA: u64 = 40;
const CUMSUM_DATA: u64 = 36;
const LOG_SOFTMAX_DATA: Record = Record::with_pointers(28, 40);
const BATCH_MATMUL_QUANTIZATION: u64 = 28;
const EMBEDDING_LOOKUP_DATA: Record = Record::with_pointers(8, 16);

/// `None` if Micro has no kernel for the operator.
pub fn needs(kernel: Kernel<'_>) -> Option<Needs<'_>> {
    let row = kernel_table::row(kernel.operator.builtin, &kernel.operator.name)?;
    let mut needs = Needs {
        options: row.options.map(|record| Options {
            bytes: kernel.size_of(record),
            alignment: kernel.size_of(row.options_alignment),
        }),
        op_data: row.op_data.map(|record| kernel.size_of(record)),
        opened: opened(kernel, row.opens),
        ..Needs::default()
    };
    add_buffers(kernel, &mut needs);
    Some(needs)
}

fn opened(kernel: Kernel<'_>, opens: Opens) -> Vec<&StoredTensor> {
    let output = vec![kernel.output()];
    match opens {
        Opens::All => [kernel.all_inputs(), output].concat(),
        Opens::Inputs(positions) => kernel.inputs(positions.iter().copied()),
        Opens::InputsAndOutput(positions) => {
            [opened(kernel, Opens::Inputs(positions)), output].concat()
        }
        Opens::AllAndAgain(positions) => {
            let again = opened(kernel, Opens::InputsAndOutput(positions));
            [opened(kernel, Opens::All), again].concat()
        }
    }
}

fn add_buffers<'m>(kernel: Kernel<'m>, needs: &mut Needs<'m>) {
    let input = kernel.input(0);
    let is_int8 = input.is(TensorType::INT8);
    let output_shape_copy = int_array_bytes(kernel.output().shape.len());
    match kernel.operator.builtin {
        Builtin::CONV_2D => weighted_layer(kernel, kernel.input(1).size(0), needs),
        Builtin::DEPTHWISE_CONV_2D => weighted_layer(kernel, kernel.input(1).size(3), needs),
        Builtin::FULLY_CONNECTED => fully_connected(kernel, needs),
        Builtin::TRANSPOSE_CONV => transpose_conv(kernel, needs),
        Builtin::BATCH_MATMUL => {
            batch_matmul(kernel, needs);
            needs.persistent.push(output_shape_copy);
        }
        Builtin::SVDF => svdf(kernel, needs),
        Builtin::UNIDIRECTIONAL_SEQUENCE_LSTM => {
            needs.scratch = vec![kernel.input(Lstm::CELL_STATE).bytes(); 4];
        }
        Builtin::SUM | Builtin::MEAN if input.is_int8_or_int16() => {
            needs.scratch.push(WORD * kernel.output().elements());
            reduction(kernel, needs);
        }
        Builtin::SUM
        | Builtin::MEAN
        | Builtin::REDUCE_MAX
        | Builtin::REDUCE_MIN
        | Builtin::REDUCE_ALL => reduction(kernel, needs),
        Builtin::SOFTMAX if input.is(TensorType::INT16) => {
            needs.persistent = vec![SOFTMAX_TABLE_BYTES; 2];
        }
        Builtin::LOG_SOFTMAX if is_int8 => needs.persistent.push(kernel.size_of(LOG_SOFTMAX_DATA)),
        Builtin::CUMSUM if is_int8 => needs.persistent.push(CUMSUM_DATA),
        Builtin::ADD_N => {
            let operands = kernel.operator.inputs.len() as u64;
            needs.scratch.push(operands * kernel.build.pointer_bytes());
            needs.persistent.extend(is_int8.then_some(ADD_N_DATA));
        }
        Builtin::CONCATENATION => needs.opened.push(input),
        Builtin::MIRROR_PAD => needs.scratch = vec![WORD * input.shape.len() as u64; 2],
        Builtin::GATHER
        | Builtin::GATHER_ND
        | Builtin::SPACE_TO_DEPTH
        | Builtin::DEPTH_TO_SPACE
        | Builtin::L2_POOL_2D => needs.persistent.push(output_shape_copy),
        Builtin::EMBEDDING_LOOKUP => {
            needs.persistent = vec![output_shape_copy, kernel.size_of(EMBEDDING_LOOKUP_DATA)];
        }
        Builtin::CUSTOM => detection(kernel, needs),
        _ => {}
    }
}

/// A layer keeps a multiplier and a shift for each channel, and unpacks int4 weights at each run.
fn weighted_layer(kernel: Kernel, channels: u64, needs: &mut Needs) {
    if channels > 0 {
        needs.persistent = vec![WORD * channels; 2];
    }
    let weights = kernel.input(1);
    if weights.is(TensorType::INT4) {
        needs.scratch.push(weights.elements());
    }
}

fn fully_connected(kernel: Kernel, needs: &mut Needs) {
    let scales = kernel.input(1).scales as u64;
    let is_per_channel = scales > 1 && !kernel.input(0).is(TensorType::FLOAT32);
    let channels = if is_per_channel { scales } else { 0 };
    weighted_layer(kernel, channels, needs);
}

/// The integer kernels accumulate the whole output before they requantize it.
fn transpose_conv<'m>(kernel: Kernel<'m>, needs: &mut Needs<'m>) {
    needs.persistent = vec![WORD * kernel.input(1).size(0); 2];
    let data = kernel.input(2);
    let bias = kernel.input(3);
    let output = kernel.output();
    if data.is(TensorType::INT8) {
        needs.scratch.push(WORD * output.elements());
    } else if data.is(TensorType::INT16) {
        needs.scratch.push(2 * WORD * output.elements());
        if bias.is(TensorType::INT16) {
            needs.scratch.push(2 * WORD * bias.elements());
        }
    }
    if !data.is(TensorType::FLOAT32) {
        needs.opened.extend(kernel.inputs(1..4));
        needs.opened.push(output);
    }
}

/// The kernel multiplies rows by rows, and keeps a transposed copy of any other operand for good.
fn batch_matmul(kernel: Kernel, needs: &mut Needs) {
    if kernel.input(0).is_int8_or_int16() {
        needs.persistent.push(BATCH_MATMUL_QUANTIZATION);
    }
    let options = kernel
        .operator
        .table
        .builtin_options_as_batch_mat_mul_options();
    let copies_left = options.is_some_and(|options| options.adj_x());
    let copies_right = !options.is_some_and(|options| options.adj_y());
    for (position, is_copied) in [copies_left, copies_right].into_iter().enumerate() {
        if is_copied {
            let operand = kernel.input(position);
            needs.persistent.push(kernel.size_of(EVAL_TENSOR));
            needs.persistent.push(int_array_bytes(operand.shape.len()));
            needs.persistent.push(operand.bytes());
        }
    }
}

fn svdf(kernel: Kernel, needs: &mut Needs) {
    let input = kernel.input(0);
    let filters = kernel.input(1).size(0);
    needs.scratch.push(product(&[WORD, input.size(0), filters]));
    if input.is(TensorType::INT8) {
        needs.scratch.push(WORD * kernel.output().elements());
    }
}

/// A reduction has an index into its input, and a copy of its axes.
fn reduction<'m>(kernel: Kernel<'m>, needs: &mut Needs<'m>) {
    let input = kernel.input(0);
    needs.scratch.push(WORD * input.shape.len() as u64);
    needs.scratch.push(WORD * kernel.input(1).elements());
    if input.is(TensorType::INT8) {
        needs.opened.push(kernel.output());
    }
}

/// The buffers of `detection_postprocess.cc`, in its order.
fn detection(kernel: Kernel, needs: &mut Needs) {
    let boxes = kernel.input(0).size(1);
    let classes = custom_option(kernel, "num_classes");
    let detections = custom_option(kernel, "max_detections");
    let one_word_per_box = WORD * boxes;
    let per_detection = product(&[detections, one_word_per_box]);
    needs.scratch = vec![
        boxes,
        4 * one_word_per_box,
        WORD * kernel.input(1).size(1) * kernel.input(1).size(2),
        one_word_per_box,
        one_word_per_box,
        per_detection,
        per_detection,
        one_word_per_box,
        per_detection,
        product(&[classes.max(detections), one_word_per_box]),
        product(&[boxes.min(detections), one_word_per_box]),
    ];
}

fn custom_option(kernel: Kernel, key: &str) -> u64 {
    let options = kernel.operator.table.custom_options().unwrap_or_default();
    let number = FlexMap::root(options.bytes()).and_then(|map| map.number(key));
    number.unwrap_or_default() as u64
}

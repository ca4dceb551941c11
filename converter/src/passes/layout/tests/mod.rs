//! Snapshots of the IR before and after layout assignment, and of the choice of `--layout nhwc`.

mod random;

use insta::assert_snapshot;
use tflc_ir::op::Padding::Same;
use tflc_ir::op::{Reduce, SliceMasks, Ties, Unary};
use tflc_ir::{DType, GraphId, Module, Op, ValueId};

use super::{ABSORB_TRANSPOSES, ASSIGN, MovedPorts, move_channels_last};
use crate::passes::testing::{
    DYNAMIC, Net, gather, matmul, module, operators, rewritten, run_pass,
};

const TO_NCHW: &[usize] = &[0, 3, 1, 2];
const TO_NHWC: &[usize] = &[0, 2, 3, 1];

impl Net {
    /// A channels-first convolution, as a front end writes it.
    fn nchw_conv(&mut self, x: ValueId, channels: usize) -> ValueId {
        let nhwc = self.transpose(x, TO_NHWC);
        let convolved = self.conv(nhwc, [1, 1], channels, Same, 1);
        self.transpose(convolved, TO_NCHW)
    }

    fn conv_1d(&mut self, x: ValueId, channels: usize) -> ValueId {
        let [_, depth, length] = self.shape(x).sizes().unwrap()[..] else {
            panic!("a sequence has rank 3");
        };
        let nlc = self.transpose(x, &[0, 2, 1]);
        let image = self.reshape(nlc, &[1, 1, length as i32, depth as i32]);
        let convolved = self.conv(image, [1, 3], channels, Same, 1);
        let nlc = self.reshape(convolved, &[1, length as i32, channels as i32]);
        self.transpose(nlc, &[0, 2, 1])
    }
}

/// Layout assignment on `build`, between the transposes of two channels-first layers.
fn between_layers(sizes: &[usize], build: impl FnOnce(&mut Net, ValueId) -> ValueId) -> String {
    let module = module(sizes, |net, x| {
        let nchw = net.transpose(x, TO_NCHW);
        let y = build(net, nchw);
        net.transpose(y, TO_NHWC)
    });
    rewritten(ASSIGN, module)
}

#[test]
fn elementwise() {
    assert_snapshot!(between_layers(&[1, 4, 5, 3], |net, x| {
        let biased = net.with_weights(Op::ADD, x, &[3, 1, 1]);
        net.op(Unary::Tanh, &[biased])
    }));
}

#[test]
fn operand_of_lower_rank() {
    assert_snapshot!(between_layers(&[1, 4, 5, 3], |net, x| {
        let mask = net.input(&[4, 5]);
        net.op(Op::MUL, &[x, mask])
    }));
}

#[test]
fn split_and_concatenation() {
    assert_snapshot!(between_layers(&[1, 4, 5, 6], |net, x| {
        let axis = net.builder.int(1);
        let halves = net
            .builder
            .emit(Op::Split { count: 2 }, &[axis, x])
            .unwrap();
        net.op(Op::Concat { axis: -1 }, &halves)
    }));
}

#[test]
fn pad_and_slice() {
    assert_snapshot!(between_layers(&[1, 4, 5, 3], |net, x| {
        let padded = net.pad(x, &[0, 0, 0, 0, 1, 1, 2, 2]);
        let masks = SliceMasks {
            end: 0b1101,
            ..SliceMasks::default()
        };
        let lists: [&[i32]; 3] = [&[0, 0, 1, 0], &[0, 2, 0, 0], &[1, 1, 1, 2]];
        net.with_ints(Op::StridedSlice(masks), padded, &lists)
    }));
}

#[test]
fn squeeze_and_excite() {
    assert_snapshot!(between_layers(&[1, 4, 5, 3], |net, x| {
        let means = net.reduce(Reduce::Mean, x, &[2, 3]);
        let scores = net.dense(means, 3);
        let gate = net.reshape(scores, &[1, 3, 1, 1]);
        net.op(Op::MUL, &[x, gate])
    }));
}

#[test]
fn channel_shuffle() {
    assert_snapshot!(between_layers(&[1, 4, 5, 6], |net, x| {
        let groups = net.reshape(x, &[1, 2, 3, 4, 5]);
        let swapped = net.transpose(groups, &[0, 2, 1, 3, 4]);
        net.reshape(swapped, &[1, 6, 4, 5])
    }));
}

#[test]
fn dynamic_image_to_sequence() {
    let module = module(&[1, DYNAMIC, DYNAMIC, 2], |net, x| {
        let nchw = net.transpose(x, TO_NCHW);
        let flat = net.reshape(nchw, &[1, 2, -1]);
        net.transpose(flat, &[0, 2, 1])
    });
    assert_snapshot!(rewritten(ASSIGN, module));
}

#[test]
fn shape_needs_no_transpose() {
    assert_snapshot!(between_layers(&[1, DYNAMIC, DYNAMIC, 2], |net, x| {
        let shape = net.op(Op::Shape(DType::I32), &[x]);
        let one = net.builder.float(1.0);
        let ones = net.op(Op::Fill, &[shape, one]);
        net.builder.graph.add_output("ones", ones);
        net.op(Unary::Abs, &[x])
    }));
}

#[test]
fn sequence() {
    let module = module(&[1, 7, 2], |net, x| {
        let ncl = net.transpose(x, &[0, 2, 1]);
        let first = net.conv_1d(ncl, 2);
        let sum = net.op(Op::ADD, &[first, ncl]);
        let second = net.conv_1d(sum, 3);
        net.reduce(Reduce::Max, second, &[2])
    });
    assert_snapshot!(rewritten(ASSIGN, module));
}

#[test]
fn right_matrix() {
    let module = module(&[1, 4, 3], |net, x| {
        let transposed = net.transpose(x, &[0, 2, 1]);
        let scaled = net.with_scalar(Op::MUL, transposed, 0.5);
        net.op(matmul(false, false), &[x, scaled])
    });
    assert_snapshot!(rewritten(ASSIGN, module));
}

/// Moving transposes only towards the outputs would leave one before each of the layers.
#[test]
fn one_transpose_serves_all_branches() {
    let module = module(&[1, 3, 4, 5], |net, x| {
        let branches = [Unary::Abs, Unary::Neg, Unary::Tanh].map(|op| {
            let y = net.op(op, &[x]);
            net.nchw_conv(y, 2)
        });
        net.op(Op::Concat { axis: 1 }, &branches)
    });
    assert_snapshot!(rewritten(ASSIGN, module));
}

#[test]
fn a_transpose_stays_where_the_tensor_is_smallest() {
    let module = module(&[4, 5], |net, x| {
        let transposed = net.transpose(x, &[1, 0]);
        net.pad(transposed, &[0, 9, 0, 9])
    });
    let after = run_pass(ASSIGN, &module, Default::default());
    assert_eq!(operators(&after), "TRANSPOSE PAD");
}

#[test]
fn flatten_into_qat_weights() {
    let module = module(&[1, 2, 2, 3], |net, x| {
        let nchw = net.transpose(x, TO_NCHW);
        let flat = net.reshape(nchw, &[1, 12]);
        let weights = net.weights(&[2, 12]);
        let weights = net.fake_quant(weights, 0, Ties::Even);
        net.op(Op::FullyConnected(Default::default()), &[flat, weights])
    });
    assert_snapshot!(rewritten(ABSORB_TRANSPOSES, module));
}

#[test]
fn pixel_shuffle() {
    let module = module(&[1, 3, 5, 2], |net, x| {
        let convolved = net.conv(x, [1, 1], 12, Same, 1);
        let activated = net.op(Unary::Tanh, &[convolved]);
        let blocks = net.reshape(activated, &[1, 3, 5, 3, 2, 2]);
        let shuffled = net.transpose(blocks, &[0, 1, 4, 2, 5, 3]);
        net.reshape(shuffled, &[1, 6, 10, 3])
    });
    assert_snapshot!(rewritten(ABSORB_TRANSPOSES, module));
}

#[test]
fn gather_of_channels() {
    let module = module(&[1, 3, 5, 1], |net, x| {
        let convolved = net.conv(x, [1, 1], 4, Same, 1);
        net.with_ints(gather(3), convolved, &[&[0, 2, 1, 3]])
    });
    assert_snapshot!(rewritten(ABSORB_TRANSPOSES, module));
}

#[test]
fn focus() {
    let masks = SliceMasks {
        end: 0b1111,
        ..SliceMasks::default()
    };
    let module = module(&[1, 4, 6, 3], |net, x| {
        let parts = [[0, 0], [1, 0], [0, 1], [1, 1]].map(|[row, column]| {
            let of_rows: [&[i32]; 3] = [&[0, row, 0, 0], &[0; 4], &[1, 2, 1, 1]];
            let of_columns: [&[i32]; 3] = [&[0, 0, column, 0], &[0; 4], &[1, 1, 2, 1]];
            let rows = net.with_ints(Op::StridedSlice(masks), x, &of_rows);
            net.with_ints(Op::StridedSlice(masks), rows, &of_columns)
        });
        let deep = net.op(Op::Concat { axis: 3 }, &parts);
        net.conv(deep, [1, 1], 2, Same, 1)
    });
    assert_snapshot!(rewritten(ABSORB_TRANSPOSES, module));
}

#[test]
fn pixel_unshuffle() {
    let module = module(&[1, 6, 10, 3], |net, x| {
        let blocks = net.reshape(x, &[1, 3, 2, 5, 2, 3]);
        let shuffled = net.transpose(blocks, &[0, 1, 3, 5, 2, 4]);
        let deep = net.reshape(shuffled, &[1, 3, 5, 12]);
        net.conv(deep, [1, 1], 2, Same, 1)
    });
    assert_snapshot!(rewritten(ABSORB_TRANSPOSES, module));
}

/// The shapes of the inputs and outputs after `--layout nhwc`.
fn interface(mut module: Module) -> String {
    move_channels_last(&mut module);
    tflc_ir::verify::module(&module).unwrap();
    let graph = module.graph(GraphId::MAIN);
    let ports = graph.inputs().iter().chain(graph.outputs());
    let shapes: Vec<_> = ports
        .map(|port| graph.shape(port.value).to_string())
        .collect();
    shapes.join(" ")
}

#[test]
fn images_and_sequences_get_their_channels_last() {
    let images = module(&[1, 5, 6, 7], |net, x| net.nchw_conv(x, 2));
    assert_eq!(interface(images), "1x6x7x5 1x6x7x2");
    let sequences = module(&[1, 5, 7], |net, x| net.conv_1d(x, 2));
    assert_eq!(interface(sequences), "1x7x5 1x7x2");
}

#[test]
fn what_is_no_channels_first_image_keeps_its_layout() {
    let channels_last = module(&[1, 3, 6, 7], |net, x| net.conv(x, [1, 1], 8, Same, 1));
    assert_eq!(interface(channels_last), "1x3x6x7 1x3x6x8");
    let attention = module(&[1, 3, 6, 7], |net, x| net.op(matmul(false, true), &[x, x]));
    assert_eq!(interface(attention), "1x3x6x7 1x3x6x6");
    let boxes = module(&[1, 3, 6, 7], |net, x| {
        let scores = net.nchw_conv(x, 4);
        net.reshape(scores, &[1, 4, 42])
    });
    assert_eq!(interface(boxes), "1x6x7x3 1x4x42");
}

#[test]
fn state_keeps_one_layout_on_its_way_out_and_in() {
    let stacked = module(&[2, 1, 6, 4, 5], |net, x| {
        let axis = net.builder.int(0);
        let first = net.op(gather(0), &[x, axis]);
        let image = net.nchw_conv(first, 6);
        net.op(Op::Pack { axis: 0 }, &[image, image])
    });
    assert_eq!(interface(stacked), "2x1x6x4x5 2x1x6x4x5");
    let mixed = module(&[1, 4, 5, 6], |net, x| {
        let image = net.conv(x, [1, 1], 6, Same, 1);
        let flat = net.reshape(image, &[1, 5, 6, 4]);
        let deep = net.conv(flat, [1, 1], 4, Same, 1);
        net.transpose(deep, TO_NCHW)
    });
    assert_eq!(interface(mixed), "1x4x5x6 1x4x5x6");
}

#[test]
fn the_metadata_lists_the_ports_that_moved() {
    let mut module = module(&[1, 3, 6, 7], |net, x| {
        let features = net.nchw_conv(x, 4);
        net.reduce(Reduce::Mean, features, &[2, 3])
    });
    assert_eq!(MovedPorts::of(&module, GraphId::MAIN), None);
    move_channels_last(&mut module);
    let moved = MovedPorts::of(&module, GraphId::MAIN).unwrap();
    assert_eq!(moved.inputs, ["x0"]);
    assert!(moved.outputs.is_empty());
}

//! Properties of layout assignment on seeded random graphs.

use tflc_ir::op::{Binary, Compare, Dense, Reduce, SliceMasks, Unary};
use tflc_ir::{DType, Module, Op, ValueId};

use super::{TO_NCHW, TO_NHWC};
use crate::passes::layout::ASSIGN;
use crate::passes::testing::{Net, assert_same_results, gather, matmul, run_pass};

const GRAPHS: u64 = 600;
const STEPS_PER_GRAPH: usize = 14;

/// The kinds of steps up to this one keep the rank at 4, and suit any layout.
const LAST_IMAGE_STEP: u8 = 9;
const LAST_STEP: u8 = 23;

#[test]
fn channels_first_layers_leave_no_transpose() {
    for seed in 0..GRAPHS {
        let after = assigned(&random_module(seed, LAST_IMAGE_STEP));
        assert_eq!(transpose_cost(&after), 0, "seed {seed}:\n{after}");
    }
}

#[test]
fn no_graph_gets_other_results_or_moves_more_data() {
    let mut improved = 0;
    for seed in 0..GRAPHS {
        let before = random_module(seed, LAST_STEP);
        let after = assigned(&before);
        let saving = transpose_cost(&before) - transpose_cost(&after);
        // The search may move 128 more elements wherever that seems to save a RESHAPE.
        let nodes = before.graphs[0].nodes();
        let slack = 128 * nodes.filter(|node| node.op == Op::Transpose).count() as i64;
        assert!(saving >= -slack, "seed {seed}:\n{before}\nbecame\n{after}");
        improved += u64::from(saving > 0);
    }
    assert!(improved > GRAPHS / 2, "only {improved} graphs got better");
}

fn assigned(before: &Module) -> Module {
    let after = run_pass(ASSIGN, before, Default::default());
    assert_same_results(before, &after);
    after
}

/// The elements that transposes move, and 1024 for each transpose.
fn transpose_cost(module: &Module) -> i64 {
    let graph = &module.graphs[0];
    let mut cost = 0;
    for node in graph.nodes().filter(|node| node.op == Op::Transpose) {
        cost += 1024 + graph.shape(node.outputs[0]).elements().unwrap() as i64;
    }
    cost
}

/// A channels-first network whose input and outputs are channels-last.
fn random_module(seed: u64, last_step: u8) -> Module {
    let mut net = Net::new(seed);
    let sizes = [1, 2, 1, 1].map(|least| net.rng.usize(least..5));
    let input = net.input(&sizes);
    let mut values = vec![net.transpose(input, TO_NCHW)];
    for _ in 0..STEPS_PER_GRAPH {
        let other = values[net.rng.usize(..values.len())];
        let x = values[values.len().saturating_sub(net.rng.usize(1..3))];
        let kind = net.rng.u8(..=last_step);
        if let Some(y) = net.layout_step(kind, x, other)
            && net
                .shape(y)
                .elements()
                .is_some_and(|count| (1..600).contains(&count))
            && net
                .shape(y)
                .rank()
                .is_some_and(|rank| (1..7).contains(&rank))
        {
            values.push(y);
        }
    }
    let second_output = values[net.rng.usize(..values.len())];
    let outputs = [values[values.len() - 1], second_output].map(|y| match net.shape(y).rank() {
        Some(4) => net.transpose(y, TO_NHWC),
        _ => y,
    });
    net.finish(&outputs)
}

impl Net {
    fn try_op(&mut self, op: impl Into<Op>, inputs: &[ValueId]) -> Option<ValueId> {
        self.builder.emit(op, inputs).ok()?.pop()
    }

    fn random_list(&mut self, length: usize, range: std::ops::Range<i32>) -> ValueId {
        let list: Vec<i32> = (0..length).map(|_| self.rng.i32(range.clone())).collect();
        self.ints(&list)
    }

    /// An operator on `x`, and perhaps on `other`, unless their shapes do not suit it.
    fn layout_step(&mut self, kind: u8, x: ValueId, other: ValueId) -> Option<ValueId> {
        let sizes = self.shape(x).sizes()?;
        let rank = sizes.len();
        let axis = self.rng.i32(-(rank as i32)..rank as i32);
        let scalar_axis = self.builder.int(axis);
        let axes = self.ints(&[axis]);
        match kind {
            0 | 1 if rank == 4 => {
                let channels = self.rng.usize(1..5);
                Some(self.nchw_conv(x, channels))
            }
            2 => self.try_op(Op::ADD, &[x, other]),
            3 => {
                let mut shape = sizes[self.rng.usize(..rank)..].to_vec();
                let unit_axis = self.rng.usize(..shape.len());
                shape[unit_axis] = 1;
                Some(self.with_weights(Binary::Maximum, x, &shape))
            }
            4 => self.try_op(Op::Concat { axis }, &[x, other]),
            5 => self.try_op(Op::Split { count: 2 }, &[scalar_axis, x]),
            6 => {
                let amounts = self.random_list(2 * rank, 0..2);
                let paddings = self.reshape(amounts, &[-1, 2]);
                self.try_op(Op::Pad, &[x, paddings])
            }
            7 => Some(self.reduce_keeping_dims(Reduce::Sum, x, &[axis])),
            8 => self.random_strided_slice(x, rank, 0),
            9 => self.try_op(Op::Reverse, &[x, axes]),
            10 | 11 => {
                let mut order: Vec<usize> = (0..rank).collect();
                self.rng.shuffle(&mut order);
                Some(self.transpose(x, &order))
            }
            12..=14 => Some(self.random_regrouping(x, &sizes)),
            15 => Some(self.reduce(Reduce::Max, x, &[axis])),
            16 => {
                let shrink = 1 << self.rng.usize(..rank);
                self.random_strided_slice(x, rank, shrink)
            }
            17 => self.try_op(Op::Pack { axis }, &[x, other]),
            18 => {
                let count = self.shape(x).size(axis.into())?;
                self.try_op(Op::Unpack { axis, count }, &[x])
            }
            19 => {
                let size = self.shape(x).size(axis.into())? as i32;
                let indices = self.random_list(4, 0..size);
                let shape: &[i32] = if self.rng.bool() { &[4] } else { &[2, 2] };
                let indices = self.reshape(indices, shape);
                self.try_op(gather(axis), &[x, indices])
            }
            20 => self.try_op(matmul(false, false), &[other, x]),
            21 => self.try_op(Op::ExpandDims, &[x, scalar_axis]),
            22 | 23 => self.rare_step(x, other, scalar_axis),
            _ => None,
        }
    }

    fn rare_step(&mut self, x: ValueId, other: ValueId, axis: ValueId) -> Option<ValueId> {
        let rank = self.shape(x).rank()?;
        match self.rng.u8(..6) {
            0 => self.try_op(Op::Softmax { beta: 1.0 }, &[x]),
            1 => {
                let dense = Dense {
                    keep_dims: true,
                    ..Dense::default()
                };
                let depth = self.shape(x).size(-1)?;
                let weights = self.weights(&[2, depth]);
                self.try_op(Op::FullyConnected(dense), &[x, weights])
            }
            2 => {
                let multiples = self.random_list(rank, 1..3);
                self.try_op(Op::Tile, &[x, multiples])
            }
            3 => {
                let scan = Op::Cumsum {
                    exclusive: false,
                    reverse: true,
                };
                self.try_op(scan, &[x, axis])
            }
            4 => {
                let positions = self.try_op(Op::ArgMax(DType::I32), &[x, axis])?;
                Some(self.cast(positions, DType::F32))
            }
            _ => {
                let is_less = self.try_op(Compare::Less, &[x, other])?;
                let negated = self.op(Unary::Neg, &[x]);
                self.try_op(Op::SelectV2, &[is_less, negated, other])
            }
        }
    }

    fn random_strided_slice(&mut self, x: ValueId, rank: usize, shrink: u32) -> Option<ValueId> {
        let masks = SliceMasks {
            begin: self.rng.u32(..1 << rank) & !shrink,
            end: self.rng.u32(..1 << rank) & !shrink,
            shrink,
            ..SliceMasks::default()
        };
        let begin = self.random_list(rank, 0..2);
        let end = self.random_list(rank, 2..5);
        let strides = self.random_list(rank, 1..if shrink == 0 { 3 } else { 2 });
        self.try_op(Op::StridedSlice(masks), &[x, begin, end, strides])
    }

    /// Merges two neighbouring axes, or splits one.
    fn random_regrouping(&mut self, x: ValueId, sizes: &[usize]) -> ValueId {
        let mut sizes: Vec<i32> = sizes.iter().map(|&size| size as i32).collect();
        let axis = self.rng.usize(..sizes.len());
        if axis > 0 && self.rng.bool() {
            sizes[axis - 1] *= sizes.remove(axis);
        } else {
            let factor = if sizes[axis] % 2 == 0 { 2 } else { 1 };
            sizes[axis] /= factor;
            sizes.insert(axis, factor);
        }
        self.reshape(x, &sizes)
    }
}

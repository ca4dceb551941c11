//! What the tests of the passes share: a short way to write graphs, and checks on the results.

use tflc_ir::contract::Platform;
use tflc_ir::op::{Activation, Conv, Dense, FakeQuantParams, Padding, Pool, Purpose, Reduce, Ties};
use tflc_ir::{DType, Dim, Graph, GraphId, Module, Op, Shape, Tensor, Type, ValueId, verify};
use tflc_runtime::{Kernels, Program};

use super::{Context, Pass};
use crate::builder::Builder;

/// Stands for a dynamic dimension in the sizes of an input.
pub const DYNAMIC: usize = usize::MAX;

/// Writes a graph. Its methods panic if an operator is invalid.
pub struct Net {
    pub builder: Builder,
    pub rng: fastrand::Rng,
}

impl Net {
    pub fn new(seed: u64) -> Self {
        Self {
            builder: Builder::new(Graph::new("main")),
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn finish(mut self, outputs: &[ValueId]) -> Module {
        for (index, &output) in outputs.iter().enumerate() {
            self.builder.graph.add_output(format!("y{index}"), output);
        }
        self.builder.graph.prune();
        Module::single(self.builder.graph)
    }

    /// A float32 input.
    pub fn input(&mut self, sizes: &[usize]) -> ValueId {
        let dims = sizes.iter().map(|&size| {
            if size == DYNAMIC {
                Dim::DYNAMIC
            } else {
                size.into()
            }
        });
        let ty = Type::new(DType::F32, dims.collect::<Shape>());
        let name = format!("x{}", self.builder.graph.inputs().len());
        self.builder.graph.add_input(name, ty)
    }

    pub fn shape(&self, value: ValueId) -> &Shape {
        self.builder.graph.shape(value)
    }

    /// A constant of random floats between -1 and 1.
    pub fn weights(&mut self, sizes: &[usize]) -> ValueId {
        let tensor = noise(&mut self.rng, sizes, 1.0);
        self.builder.constant(tensor)
    }

    /// A float32 constant whose elements are all `number`.
    pub fn splat(&mut self, sizes: &[usize], number: f64) -> ValueId {
        self.builder
            .constant(Tensor::full(DType::F32, sizes, number).unwrap())
    }

    pub fn ints(&mut self, values: &[i32]) -> ValueId {
        self.builder.constant(Tensor::vector(values.to_vec()))
    }

    /// An int32 matrix with two columns, such as the paddings of PAD.
    pub fn pairs(&mut self, values: &[i32]) -> ValueId {
        let tensor = Tensor::from_vec(&[values.len() / 2, 2], values.to_vec()).unwrap();
        self.builder.constant(tensor)
    }

    pub fn op(&mut self, op: impl Into<Op>, inputs: &[ValueId]) -> ValueId {
        self.builder.op(op, inputs).unwrap()
    }

    /// `op(x, number)`.
    pub fn with_scalar(&mut self, op: impl Into<Op>, x: ValueId, number: f64) -> ValueId {
        self.builder.with_scalar(op, x, number).unwrap()
    }

    /// `op(x, random constant)`.
    pub fn with_weights(&mut self, op: impl Into<Op>, x: ValueId, sizes: &[usize]) -> ValueId {
        let constant = self.weights(sizes);
        self.op(op, &[x, constant])
    }

    /// `op(x, lists...)`, where each list is an int32 vector.
    pub fn with_ints(&mut self, op: impl Into<Op>, x: ValueId, lists: &[&[i32]]) -> ValueId {
        let mut inputs = vec![x];
        for list in lists {
            inputs.push(self.ints(list));
        }
        self.op(op, &inputs)
    }

    pub fn cast(&mut self, x: ValueId, dtype: DType) -> ValueId {
        self.op(Op::Cast(dtype), &[x])
    }

    pub fn reshape(&mut self, x: ValueId, sizes: &[i32]) -> ValueId {
        self.with_ints(Op::Reshape, x, &[sizes])
    }

    pub fn transpose(&mut self, x: ValueId, order: &[usize]) -> ValueId {
        self.builder.transpose(x, order).unwrap()
    }

    pub fn pad(&mut self, x: ValueId, amounts: &[i32]) -> ValueId {
        let paddings = self.pairs(amounts);
        self.op(Op::Pad, &[x, paddings])
    }

    /// A reduction that drops its axes.
    pub fn reduce(&mut self, kind: Reduce, x: ValueId, axes: &[i32]) -> ValueId {
        let keep_dims = false;
        self.with_ints(Op::Reduce { kind, keep_dims }, x, &[axes])
    }

    pub fn reduce_keeping_dims(&mut self, kind: Reduce, x: ValueId, axes: &[i32]) -> ValueId {
        let keep_dims = true;
        self.with_ints(Op::Reduce { kind, keep_dims }, x, &[axes])
    }

    /// A convolution with random weights and a random bias.
    pub fn conv(
        &mut self,
        x: ValueId,
        kernel: [usize; 2],
        channels: usize,
        padding: Padding,
        stride: usize,
    ) -> ValueId {
        let depth = self.shape(x).size(-1).unwrap();
        let weights = self.weights(&[channels, kernel[0], kernel[1], depth]);
        let bias = self.weights(&[channels]);
        self.op(
            Op::Conv2d(Conv::new(padding, [stride; 2])),
            &[x, weights, bias],
        )
    }

    /// A dense layer with random weights and no bias.
    pub fn dense(&mut self, x: ValueId, channels: usize) -> ValueId {
        let depth = self.shape(x).size(-1).unwrap();
        self.with_weights(Op::FullyConnected(Dense::default()), x, &[channels, depth])
    }

    /// A FakeQuant to 4 bits, with two channels along `axis`.
    pub fn fake_quant(&mut self, x: ValueId, axis: usize, ties: Ties) -> ValueId {
        let params = FakeQuantParams {
            scales: vec![0.5, 0.125],
            zero_points: vec![5, 9],
            axis: Some(axis),
            quant_min: 0,
            quant_max: 15,
            ties,
            block_size: None,
            purpose: Purpose::Training,
        };
        self.op(Op::FakeQuant(params.into()), &[x])
    }
}

pub fn matmul(adj_x: bool, adj_y: bool) -> Op {
    Op::BatchMatMul {
        adj_x,
        adj_y,
        asymmetric_inputs: false,
    }
}

pub fn gather(axis: i32) -> Op {
    Op::Gather {
        axis,
        batch_dims: 0,
    }
}

pub fn pool(padding: Padding, window: [usize; 2], stride: usize) -> Pool {
    Pool {
        padding,
        window,
        stride: [stride; 2],
        activation: Activation::None,
    }
}

/// A module with one float32 input of these sizes, and the one output that `build` makes of it.
pub fn module(sizes: &[usize], build: impl FnOnce(&mut Net, ValueId) -> ValueId) -> Module {
    let mut net = Net::new(7);
    let x = net.input(sizes);
    let y = build(&mut net, x);
    net.finish(&[y])
}

fn noise(rng: &mut fastrand::Rng, sizes: &[usize], amplitude: f32) -> Tensor {
    let count = sizes.iter().product();
    let values = (0..count).map(|_| (rng.f32() * 2.0 - 1.0) * amplitude);
    Tensor::from_vec(sizes, values.collect()).unwrap()
}

/// Runs a pass on a copy of the module, and verifies the IR before and after it.
#[track_caller]
pub fn run_pass(pass: Pass, before: &Module, platform: Platform) -> Module {
    verify::module(before).unwrap();
    let mut after = before.clone();
    let mut context = Context {
        platform,
        ..Context::default()
    };
    (pass.run)(&mut after, &mut context).unwrap();
    verify::module(&after).unwrap();
    after
}

/// Checks that a pass changes a module but not its results, and returns the text for a snapshot.
#[track_caller]
pub fn rewritten(pass: Pass, before: Module) -> String {
    let after = run_pass(pass, &before, Platform::default());
    assert_same_results(&before, &after);
    before_and_after(&before, &after)
}

/// The graphs of two modules as text. The two have to differ.
#[track_caller]
pub fn before_and_after(before: &Module, after: &Module) -> String {
    let before = graphs_as_text(before);
    let after = graphs_as_text(after);
    assert_ne!(before, after, "nothing was rewritten");
    format!("// Before\n{before}\n// After\n{after}")
}

fn graphs_as_text(module: &Module) -> String {
    module.graphs.iter().map(Graph::to_string).collect()
}

/// Runs both modules on the same random inputs, in the input shapes of `after`.
#[track_caller]
pub fn assert_same_results(before: &Module, after: &Module) {
    const DYNAMIC_SIZE: usize = 3;
    let mut rng = fastrand::Rng::with_seed(5);
    let graph = after.graph(GraphId::MAIN);
    let mut inputs = Vec::new();
    for port in graph.inputs() {
        let dims = graph.shape(port.value).dims().unwrap();
        let sizes: Vec<_> = dims
            .iter()
            .map(|dim| dim.known().unwrap_or(DYNAMIC_SIZE))
            .collect();
        inputs.push(noise(&mut rng, &sizes, 6.0));
    }
    assert_same_results_on(before, after, &inputs);
}

#[track_caller]
pub fn assert_same_results_on(before: &Module, after: &Module, inputs: &[Tensor]) {
    for (expected, actual) in run(before, inputs).iter().zip(run(after, inputs)) {
        assert_eq!(
            expected.shape(),
            actual.shape(),
            "{before}\nbecame\n{after}"
        );
        let expected = expected.to_f64s().unwrap();
        let actual = actual.to_f64s().unwrap();
        let magnitude = expected.iter().fold(0.1, |most: f64, x| most.max(x.abs()));
        for (a, b) in expected.iter().zip(&actual) {
            let is_close = (a - b).abs() <= 1e-4 * magnitude;
            assert!(
                is_close,
                "{before}\nbecame\n{after}\n{expected:?}\n{actual:?}"
            );
        }
    }
}

fn run(module: &Module, inputs: &[Tensor]) -> Vec<Tensor> {
    let program = Program::new(module, Kernels::Litert).unwrap();
    program
        .session()
        .run(GraphId::MAIN, inputs.to_vec())
        .unwrap()
}

/// The operators of the main graph in the order in which they run, as in `"CONV_2D<Same> MUL"`.
pub fn operators(module: &Module) -> String {
    let graph = module.graph(GraphId::MAIN);
    let schedule = graph.schedule();
    let names: Vec<_> = schedule
        .iter()
        .map(|&id| graph.node(id).op.to_string())
        .collect();
    names.join(" ")
}

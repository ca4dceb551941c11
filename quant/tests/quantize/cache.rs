//! Key and value caches that a decoder does not return whole. Those that it does are tested on
//! recorded decoders, in the `tflc` package.

use tflc_ir::{DType, GraphId, Module, Op, Port, Shape, Signature, Tensor, Type};
use tflc_quant::{Affine, Calibration, IoType, Mode};
use tflc_runtime::{BoxError, Samples};

use crate::model::{Model, WIDTH, recipe, unwatched};

const SCORES: Op = Op::BatchMatMul {
    adj_x: false,
    adj_y: true,
    asymmetric_inputs: false,
};

/// A model with a second input `keys`, whose samples are several times as large as those of `x`.
fn model_with_keys() -> Model {
    let mut model = Model::new(1, 1.0);
    let shape = [8, WIDTH];
    let ty = Type::new(DType::F32, Shape::fixed(&shape));
    model.graph.add_input("keys", ty);
    for index in 0..model.samples.len() {
        let keys = model.noise(&shape, 9.0);
        model.samples[index].push(keys);
    }
    model
}

fn with_integer_ports(module: Module, samples: &dyn Samples) -> Module {
    let mut recipe = recipe(Mode::Int8);
    recipe.input_type = IoType::Int8;
    recipe.output_type = IoType::Int8;
    let quantized = tflc_quant::quantize(module, &recipe, Calibration::Data(samples), &unwatched);
    quantized.unwrap().0
}

fn params(module: &Module, graph: usize, port: &Port) -> Affine {
    Affine::of(module.graphs[graph].ty(port.value)).unwrap()
}

#[test]
fn new_entries_leave_with_the_scale_of_the_cache_that_the_caller_writes_them_into() {
    let mut model = model_with_keys();
    let past = model.graph.inputs()[1].value;
    let entries = model.dense("key", model.x);
    let keys = model.op(Op::Concat { axis: 0 }, &[past, entries]);
    let scores = model.op(SCORES, &[model.x, keys]);
    model.output(entries);
    model.output(scores);

    let quantized = with_integer_ports(model.module(), &model.samples);

    let graph = &quantized.graphs[0];
    let cache = params(&quantized, 0, &graph.inputs()[1]);
    assert_eq!(params(&quantized, 0, &graph.outputs()[0]), cache);
    assert_eq!(cache.zero_point, 0);
}

/// The samples of a decoder, and then those of an encoder.
struct TwoSignatures(Vec<Vec<Tensor>>);

impl Samples for TwoSignatures {
    fn len(&self) -> usize {
        self.0.len()
    }

    fn sample(&self, index: usize) -> Result<Vec<Tensor>, BoxError> {
        self.0.sample(index)
    }

    fn signature(&self, index: usize) -> Option<&str> {
        Some(["decode", "encode"][2 * index / self.len()])
    }
}

#[test]
fn the_keys_of_cross_attention_have_one_scale_in_the_encoder_and_the_decoder() {
    let mut decoder = model_with_keys();
    let keys = decoder.graph.inputs()[1].value;
    let scores = decoder.op(SCORES, &[decoder.x, keys]);
    decoder.output(scores);
    let mut encoder = Model::new(2, 1.0);
    let keys = encoder.dense("key", encoder.x);
    encoder.graph.add_output("keys", keys);
    let module = Module {
        graphs: vec![decoder.graph, encoder.graph],
        signatures: vec![
            Signature::new("decode", GraphId(0)),
            Signature::new("encode", GraphId(1)),
        ],
        metadata: Vec::new(),
    };
    let samples = TwoSignatures([decoder.samples, encoder.samples].concat());

    let quantized = with_integer_ports(module, &samples);

    let read = params(&quantized, 0, &quantized.graphs[0].inputs()[1]);
    let written = params(&quantized, 1, &quantized.graphs[1].outputs()[0]);
    assert_eq!(read, written);
}

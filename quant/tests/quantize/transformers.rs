//! Tests of the methods for transformers and language models.

use crate::holdout::{at, convert, correlated, quantized, random_values, unseen_db};
use crate::model::{Model, WIDTH, bytes, recipe};
use tflc_ir::contract::Target;
use tflc_ir::op::{Binary, Dense, Reduce, Unary};
use tflc_ir::{DType, Op, Shape, Tensor, Type, ValueId};
use tflc_quant::{Affine, Effort, Methods, Mode};

const MEAN: Op = Op::Reduce {
    kind: Reduce::Mean,
    keep_dims: true,
};

/// A layer norm by the mean of the squares, in which large values cancel, and with a division.
fn layer_norm(model: &mut Model, x: ValueId) -> ValueId {
    let axis = model.ints(&[-1]);
    let epsilon = model.graph.add_constant(Tensor::scalar(1e-5f32));
    let mean = model.op(MEAN, &[x, axis]);
    let squares = model.op(Unary::Square, &[x]);
    let mean_of_squares = model.op(MEAN, &[squares, axis]);
    let square_of_mean = model.op(Unary::Square, &[mean]);
    let variance = model.op(Op::SUB, &[mean_of_squares, square_of_mean]);
    let variance = model.op(Op::ADD, &[variance, epsilon]);
    let centred = model.op(Op::SUB, &[x, mean]);
    let deviation = model.op(Unary::Sqrt, &[variance]);
    let normalized = model.op(Op::DIV, &[centred, deviation]);
    let width = model.graph.shape(x).size(-1).unwrap();
    let scales = model.constant(&[width], 2.0);
    let scaled = model.op(Op::MUL, &[normalized, scales]);
    let offsets = model.constant(&[width], 0.3);
    model.op(Op::ADD, &[scaled, offsets])
}

fn product(adj_y: bool) -> Op {
    Op::BatchMatMul {
        adj_x: false,
        adj_y,
        asymmetric_inputs: false,
    }
}

/// A constant vector that has another value in channel 5.
fn with_odd_channel(model: &mut Model, usual: f32, odd: f32) -> ValueId {
    let mut values = vec![usual; WIDTH];
    values[5] = odd;
    model.graph.add_constant(Tensor::vector(values))
}

/// One block with two heads, whose residual stream has a channel that is far off the others.
pub fn transformer() -> Model {
    let mut model = correlated(4);
    let input = model.x;
    let x = layer_norm(&mut model, input);
    let heads = model.ints(&[4, 2, 16]);
    let order = model.ints(&[1, 0, 2]);
    let flat = model.ints(&[4, 32]);
    let [q, k, v] = ["query", "key", "value"].map(|name| {
        let projected = model.dense(name, x);
        let split = model.op(Op::Reshape, &[projected, heads]);
        model.op(Op::Transpose, &[split, order])
    });
    let scores = model.op(product(true), &[q, k]);
    let weights = model.op(Op::Softmax { beta: 0.25 }, &[scores]);
    let mixed = model.op(product(false), &[weights, v]);
    let mixed = model.op(Op::Transpose, &[mixed, order]);
    let mixed = model.op(Op::Reshape, &[mixed, flat]);
    let projection = model.constant(&[WIDTH, WIDTH], 0.3);
    let outlier = with_odd_channel(&mut model, 0.0, 300.0);
    let projected = model.op(
        Op::FullyConnected(Dense::default()),
        &[mixed, projection, outlier],
    );
    let stream = model.op(Op::ADD, &[x, projected]);
    let normalized = layer_norm(&mut model, stream);
    let sum = model.op(Op::ADD, &[normalized, stream]);
    // The outlier would dominate the output's SQNR, so it is masked out.
    let mask = with_odd_channel(&mut model, 1.0, 0.0);
    let y = model.op(Op::binary(Binary::Mul), &[sum, mask]);
    model.output(y);
    model
}

#[test]
fn a_transformer_keeps_its_layers_in_int8_and_its_accuracy() {
    let model = transformer();
    for integer_only in [false, true] {
        let mut recipe = at(Mode::Int8, Effort::Normal);
        recipe.integer_only = integer_only;
        let (quantized, summary) = convert(&model, &recipe).unwrap();
        let graph = &quantized.graphs[0];
        let db = unseen_db(&model, &quantized);
        let mut layers = graph
            .nodes()
            .filter(|node| tflc_quant::roles::is_weighted(&node.op));
        assert!(layers.all(|layer| graph.dtype(layer.inputs[0]) == DType::I8));
        assert!(
            summary.notes.contains(&"layer norms rebuilt: 2".into()),
            "{summary}"
        );
        assert!(db > 20.0, "{integer_only}: {db}");
    }
    assert!(unseen_db(&model, &convert(&model, &recipe(Mode::Int8)).unwrap().0) < 18.0);
}

#[test]
fn the_second_factor_of_a_matrix_product_has_no_zero_point() {
    let module = quantized(&transformer(), &recipe(Mode::Int8));
    let graph = &module.graphs[0];
    let products = graph
        .nodes()
        .filter(|node| matches!(node.op, Op::BatchMatMul { .. }));
    let zero_points: Vec<_> = products
        .map(|node| Affine::of(graph.ty(node.inputs[1])).unwrap().zero_point)
        .collect();
    assert_eq!(zero_points, [0, 0]);
}

/// What a method adds to all others of the default effort.
fn ablation_db(model: &Model, mode: Mode, switch_off: impl FnOnce(&mut Methods)) -> f64 {
    let mut recipe = at(mode, Effort::Normal);
    recipe.methods.fallback = Some(false);
    recipe.min_sqnr = Some(tflc_quant::NO_FLOOR);
    let with_db = unseen_db(model, &quantized(model, &recipe));
    switch_off(&mut recipe.methods);
    with_db - unseen_db(model, &quantized(model, &recipe))
}

fn linear(model: &mut Model, x: ValueId, outputs: usize) -> ValueId {
    let inputs = model.graph.shape(x).size(-1).unwrap();
    let weights = model.constant(&[outputs, inputs], 0.3);
    model.op(Op::FullyConnected(Dense::default()), &[x, weights])
}

/// A feed-forward block, in which the first token's neurons are 30 times as strong as the others'.
fn feed_forward(is_gated: bool) -> Model {
    let mut model = correlated(5);
    let input = model.x;
    let x = layer_norm(&mut model, input);
    let strengths = Tensor::from_vec(&[4, 1], vec![30.0f32, 1.0, 1.0, 1.0]).unwrap();
    let strengths = model.graph.add_constant(strengths);
    let sums = linear(&mut model, x, 64);
    let sums = model.op(Op::MUL, &[sums, strengths]);
    let mut neurons = model.op(Unary::Gelu, &[sums]);
    if is_gated {
        let values = linear(&mut model, x, 64);
        neurons = model.op(Op::MUL, &[neurons, values]);
    }
    let result = linear(&mut model, neurons, WIDTH);
    let y = layer_norm(&mut model, result);
    model.output(y);
    model
}

#[test]
fn a_strong_token_does_not_take_the_range_of_the_others() {
    for is_gated in [false, true] {
        let gain = ablation_db(&feed_forward(is_gated), Mode::Int8, |methods| {
            methods.token_scaling = Some(false)
        });
        assert!(gain > 6.0, "{is_gated}: {gain}");
    }
}

const WORDS: usize = 4096;
const FEATURES: usize = 128;

/// A lookup, a normalization with one huge scale, and a last layer with the lookup's table. The
/// table's rows have a part in common.
fn tied_decoder(tokens: Shape) -> Model {
    let mut model = correlated(6);
    let ids = model.graph.add_input("ids", Type::new(DType::I32, tokens));
    for index in 0..model.samples.len() {
        let words = (0..4).map(|_| model.random.i32(0..WORDS as i32));
        let words = Tensor::vector(words.collect());
        model.samples[index].push(words);
    }
    let mut values = random_values(&mut model, &[WORDS, FEATURES], 0.3);
    for row in values.chunks_mut(FEATURES) {
        row[7] += 4.0;
    }
    let table = Tensor::from_vec(&[WORDS, FEATURES], values).unwrap();
    let table = model.graph.add_constant(table);
    let gather = Op::Gather {
        axis: 0,
        batch_dims: 0,
    };
    let rows = model.op(gather, &[table, ids]);
    let hidden = linear(&mut model, rows, FEATURES);
    let hidden = layer_norm(&mut model, hidden);
    let mut scales = vec![1.0f32; FEATURES];
    scales[7] = 30.0;
    let scales = model.graph.add_constant(Tensor::vector(scales));
    let hidden = model.op(Op::MUL, &[hidden, scales]);
    let logits = model.op(Op::FullyConnected(Dense::default()), &[hidden, table]);
    model.output(logits);
    model
}

#[test]
fn a_tied_table_is_stored_once() {
    let model = tied_decoder(Shape::fixed(&[4]));
    for mode in [Mode::Int8, Mode::Dynamic, Mode::DynamicInt4] {
        for effort in [Effort::Low, Effort::Normal] {
            let size = bytes(&quantized(&model, &at(mode, effort))).len();
            assert!(size < WORDS * FEATURES * 3 / 2, "{mode} {effort:?}: {size}");
        }
    }
}

#[test]
fn logits_lose_no_range_to_their_common_part() {
    let gain = ablation_db(&tied_decoder(Shape::fixed(&[4])), Mode::Int8, |methods| {
        methods.vocabulary = Some(false)
    });
    assert!(gain > 3.0, "{gain}");
}

#[test]
fn rotation_spreads_an_outlier_at_any_length() {
    for tokens in [Shape::fixed(&[4]), Shape::dynamic(1)] {
        let gain = ablation_db(&tied_decoder(tokens), Mode::Dynamic, |methods| {
            methods.rotation = Some(false)
        });
        assert!(gain > 3.0, "{gain}");
    }
}

#[test]
fn a_target_that_computes_in_float_gets_no_rotation() {
    let mut recipe = at(Mode::Dynamic, Effort::Normal);
    recipe.target = Target::Gpu;
    let (_, summary) = convert(&tied_decoder(Shape::fixed(&[4])), &recipe).unwrap();
    assert!(!summary.to_string().contains("rotated"), "{summary}");
}

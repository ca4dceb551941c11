//! Tests of the accuracy methods and of mixed precision.

use crate::holdout::{at, convert, correlated, gain, quantized, random_values, unseen_db};
use crate::model::{Model, WIDTH, bytes, named, recipe, unwatched};
use crate::transformers::transformer;
use tflc_ir::op::{Activation, Compare, Conv, Dense, Padding, Reduce, Unary};
use tflc_ir::{DType, GraphId, Module, Op, Origin, Shape, Tensor, Type, ValueId};
use tflc_quant::metrics::Noise;
use tflc_quant::{Calibration, Effort, IoType, Mode, QuantError, Recipe};

/// Weights in which each run of `stride` elements is scaled by the next of four powers of `ratio`.
fn uneven(model: &mut Model, shape: &[usize], stride: usize, ratio: f32) -> ValueId {
    let mut values = random_values(model, shape, 0.3);
    for (index, value) in values.iter_mut().enumerate() {
        *value *= ratio.powi((index / stride) as i32 % 4);
    }
    model
        .graph
        .add_constant(Tensor::from_vec(shape, values).unwrap())
}

fn layers(seed: u64, count: usize) -> Model {
    let mut model = correlated(seed);
    let mut y = model.x;
    for layer in 0..count {
        y = model.dense(&format!("layer{layer}"), y);
    }
    model.output(y);
    model
}

/// A convolution with uneven channels, a depthwise one that evens them out, and a grouped one.
fn convolutions(activation: Activation) -> Model {
    let mut model = correlated(3);
    let shape = model.ints(&[1, 4, 8, 4]);
    let image = model.op(Op::Reshape, &[model.x, shape]);
    let conv = Conv::new(Padding::Same, [1, 1]);
    let bias = model.constant(&[8], 0.001);
    let weights = uneven(&mut model, &[8, 3, 3, 4], 3 * 3 * 4, 0.25);
    let hidden = model.op(
        Op::Conv2d(Conv { activation, ..conv }),
        &[image, weights, bias],
    );
    let weights = uneven(&mut model, &[1, 3, 3, 8], 1, 4.0);
    let hidden = model.op(
        Op::DepthwiseConv2d(Conv {
            dilation: [1, 2],
            ..conv
        }),
        &[hidden, weights, bias],
    );
    let weights = model.constant(&[8, 2, 3, 4], 0.3);
    let y = model.op(
        Op::Conv2d(Conv::new(Padding::Same, [2, 2])),
        &[hidden, weights, bias],
    );
    model.output(y);
    model
}

#[test]
fn gptq_gains_on_correlated_inputs() {
    let gain = gain(&layers(1, 2), Mode::Int4, |methods| {
        methods.rounding = Some(true)
    });
    assert!(gain > 2.0, "{gain}");
}

#[test]
fn equalizing_rescues_narrow_channels() {
    for activation in [Activation::None, Activation::Relu, Activation::Relu6] {
        let gain = gain(&convolutions(activation), Mode::Int8, |methods| {
            methods.equalization = Some(true)
        });
        assert!(gain > 6.0, "{activation:?}: {gain}");
    }
}

#[test]
fn bias_correction_removes_what_rounding_does_to_an_offset() {
    let mut model = correlated(2);
    let offset = model.constant(&[WIDTH], 4.0);
    let shifted = model.op(Op::ADD, &[model.x, offset]);
    let y = model.dense("layer", shifted);
    model.output(y);
    let gain = gain(&model, Mode::Int4, |methods| {
        methods.bias_correction = Some(true);
    });
    assert!(gain > 10.0, "{gain}");
}

/// A mean over many rows, and a wide layer on it.
fn classifier() -> Model {
    let mut model = correlated(12);
    let features = model.dense("features", model.x);
    let axis = model.ints(&[0]);
    let mean = Op::Reduce {
        kind: Reduce::Mean,
        keep_dims: true,
    };
    let pooled = model.node("pool", mean, &[features, axis]);
    let weights = model.constant(&[512, WIDTH], 0.3);
    let head = Op::FullyConnected(Dense::default());
    let y = model.node("head", head, &[pooled, weights]);
    model.output(y);
    model
}

#[test]
fn a_dithered_head_has_less_noise() {
    let gain = gain(&classifier(), Mode::Int8, |methods| {
        methods.head_dithering = Some(true)
    });
    assert!(gain > 1.0, "{gain}");
}

#[test]
fn a_head_is_not_dithered_where_float_is_not_wanted() {
    let mut recipes = vec![at(Mode::Int8, Effort::Normal); 3];
    recipes[0].integer_only = true;
    recipes[1].target = tflc_ir::contract::Target::Micro;
    recipes[2].output_type = IoType::Int8;
    for recipe in recipes {
        let module = quantized(&classifier(), &recipe);
        let pooled = named(&module, "pool").outputs[0];
        assert_eq!(module.graphs[0].dtype(pooled), DType::I8);
    }
}

/// Large models take this way. Its patches must suit the weights that equalization has rescaled.
#[test]
fn weights_are_optimized_on_patches_from_all_samples() {
    let mut model = correlated(13);
    let multiples = model.ints(&[192, 1]);
    let rows = model.op(Op::Tile, &[model.x, multiples]);
    let weights = uneven(&mut model, &[512, WIDTH], WIDTH, 0.25);
    let hidden = model.op(Op::FullyConnected(Dense::default()), &[rows, weights]);
    let weights = uneven(&mut model, &[512, 512], 1, 4.0);
    let y = model.op(Op::FullyConnected(Dense::default()), &[hidden, weights]);
    model.output(y);

    let mut recipe = at(Mode::Int16x8, Effort::Normal);
    let (optimized, summary) = convert(&model, &recipe).unwrap();
    let note = "layers optimized on 24 samples: 2".into();
    assert!(summary.notes.contains(&note), "{summary}");
    recipe.methods.rounding = Some(false);
    let gain = unseen_db(&model, &optimized) - unseen_db(&model, &quantized(&model, &recipe));
    assert!(gain > 2.0, "{gain}");
}

/// A loop that adds up `steps` small results of a dense layer. In 8 bits, each is lost against the
/// scale of the sum.
fn recurrent(steps: i32) -> (Model, Module) {
    let counter = Type::new(DType::I32, Shape::fixed(&[]));

    let mut condition = Model::new(9, 1.0);
    let step = condition.graph.add_input("step", counter.clone());
    let limit = condition.graph.add_constant(Tensor::scalar(steps));
    let goes_on = condition.op(Op::Compare(Compare::Less), &[step, limit]);
    condition.output(goes_on);

    let mut body = Model::new(10, 1.0);
    let weights = body.constant(&[WIDTH, WIDTH], 0.002);
    let increment = body.op(Op::FullyConnected(Dense::default()), &[body.x, weights]);
    let state = body.op(Op::ADD, &[body.x, increment]);
    let step = body.graph.add_input("step", counter.clone());
    let one = body.graph.add_constant(Tensor::scalar(1));
    let next_step = body.op(Op::ADD, &[step, one]);
    body.output(state);
    body.output(next_step);

    let mut main = correlated(8);
    let inputs = [main.x, main.graph.add_constant(Tensor::scalar(0))];
    let types = vec![main.graph.ty(main.x).clone(), counter];
    let op = Op::While {
        condition: GraphId(1),
        body: GraphId(2),
        effects: false,
    };
    let node = main.graph.add_node(op, &inputs, types, Origin::new("loop"));
    main.output(main.graph.node(node).outputs[0]);
    let mut module = main.module();
    module.graphs.extend([condition.graph, body.graph]);
    (main, module)
}

struct QuantizedLoop {
    state_type: DType,
    layer_type: DType,
    sqnr_db: f64,
}

fn quantize_loop(steps: i32, effort: Effort) -> QuantizedLoop {
    let (model, float) = recurrent(steps);
    let data = Calibration::Data(&model.samples);
    let recipe = at(Mode::Int8, effort);
    let (quantized, _) = tflc_quant::quantize(float.clone(), &recipe, data, &unwatched).unwrap();
    let body = &quantized.graphs[2];
    let mut layers = body
        .nodes()
        .filter(|node| matches!(node.op, Op::FullyConnected(_)));
    QuantizedLoop {
        state_type: body.dtype(body.inputs()[0].value),
        layer_type: body.dtype(layers.next().unwrap().inputs[0]),
        sqnr_db: Noise::between(&model.run(&quantized), &model.run(&float)).db(),
    }
}

#[test]
fn a_loop_gets_sixteen_bits_only_where_its_errors_build_up() {
    let low = quantize_loop(60, Effort::Low);
    let normal = quantize_loop(60, Effort::Normal);
    assert_eq!(low.state_type, DType::I8);
    assert_eq!(normal.state_type, DType::F32);
    assert_eq!(normal.layer_type, DType::I16);
    let gain = normal.sqnr_db - low.sqnr_db;
    assert!(gain > 15.0, "{gain}");
    assert_eq!(quantize_loop(1, Effort::Normal).state_type, DType::I8);
}

fn bytes_on_threads(model: &Model, mode: Mode, threads: usize) -> Vec<u8> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads);
    let recipe = at(mode, Effort::High);
    bytes(&pool.build().unwrap().install(|| quantized(model, &recipe)))
}

#[test]
fn the_bytes_do_not_depend_on_the_threads() {
    for (model, mode) in [
        (transformer(), Mode::Int8),
        (convolutions(Activation::Relu), Mode::Int4),
    ] {
        assert!(
            bytes_on_threads(&model, mode, 1) == bytes_on_threads(&model, mode, 3),
            "{mode}"
        );
    }
}

#[test]
fn a_harmful_method_is_dropped() {
    let model = layers(5, 3);
    let mut recipe = at(Mode::Int8, Effort::Normal);
    recipe.methods.percentile = Some(80.0);
    let (quantized, summary) = convert(&model, &recipe).unwrap();
    assert!(
        summary
            .to_string()
            .contains("clipping activations did worse"),
        "{summary}"
    );
    recipe.methods.fallback = Some(false);
    recipe.min_sqnr = Some(tflc_quant::NO_FLOOR);
    assert!(
        unseen_db(&model, &quantized)
            > unseen_db(&model, &convert(&model, &recipe).unwrap().0) + 10.0
    );
}

#[test]
fn the_top_of_an_output_is_never_clipped() {
    let model = layers(6, 1);
    let plain = recipe(Mode::Int8);
    let mut clipping = plain.clone();
    clipping.methods.percentile = Some(80.0);
    assert!(bytes(&quantized(&model, &clipping)) == bytes(&quantized(&model, &plain)));
}

fn mixed(min_sqnr: Option<f64>, max_size: Option<u64>) -> Recipe {
    let mut recipe = at(Mode::Mixed, Effort::Normal);
    recipe.min_sqnr = min_sqnr;
    recipe.max_size = max_size;
    recipe
}

#[test]
fn mixed_spends_more_for_a_higher_goal_and_its_recipe_gives_the_same_file() {
    let model = layers(7, 4);
    let mut sizes = Vec::new();
    for goal in [10.0, 42.0, 80.0] {
        let (quantized, summary) = convert(&model, &mixed(Some(goal), None)).unwrap();
        assert!(unseen_db(&model, &quantized) > goal - 2.0, "{summary}");
        let recipe = Recipe::parse(&summary.recipe.unwrap().to_toml()).unwrap();
        assert!(bytes(&convert(&model, &recipe).unwrap().0) == bytes(&quantized));
        sizes.push(bytes(&quantized).len());
    }
    assert!(sizes[0] < sizes[1] && sizes[1] < sizes[2], "{sizes:?}");
}

#[test]
fn mixed_fills_a_size_or_says_how_near_it_came() {
    let model = layers(7, 4);
    let smallest = convert(&model, &mixed(Some(0.0), None)).unwrap().0;
    let size = bytes(&smallest).len() as u64;
    let larger = convert(&model, &mixed(None, Some(size + 1200))).unwrap().0;
    assert!(bytes(&larger).len() as u64 <= size + 1200);
    assert!(unseen_db(&model, &larger) > unseen_db(&model, &smallest) + 1.0);
    let message = convert(&model, &mixed(None, Some(size - 1)))
        .unwrap_err()
        .to_string();
    assert!(message.contains(&format!("in {size} bytes")), "{message}");
    assert!(matches!(
        convert(&model, &mixed(Some(60.0), Some(size + 1200))),
        Err(QuantError::GoalMissed(_))
    ));
    assert!(matches!(
        convert(&model, &mixed(None, None)),
        Err(QuantError::MixedNeedsGoal)
    ));
}

/// A detector's score map with no object in it looks like this.
#[test]
fn a_sigmoid_with_small_results_keeps_its_tail() {
    let mut model = Model::new(1, 1.0);
    let offset = model.graph.add_constant(Tensor::scalar(-7.0f32));
    let logits = model.op(Op::ADD, &[model.x, offset]);
    let scores = model.op(Unary::Logistic, &[logits]);
    model.output(scores);
    let (quantized, _) = model.quantize(&recipe(Mode::Int8)).unwrap();
    assert!(model.sqnr_db(&quantized) > 25.0);
}

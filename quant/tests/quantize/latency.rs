//! Which operators become float for the sake of LiteRT's speed, and which must not.

use crate::model::{Model, WIDTH, named, recipe};
use tflc_ir::contract::Target;
use tflc_ir::op::{Activation, Binary, Reduce, Unary};
use tflc_ir::{DType, Module, Op, ValueId};
use tflc_quant::{Mode, Recipe, Rule};

/// Two dense layers on so many copies of the input, and `build`'s operators between them.
fn between_layers(copies: i32, build: impl FnOnce(&mut Model, ValueId) -> ValueId) -> Model {
    let mut model = Model::new(3, 1.0);
    let multiples = model.ints(&[copies, 1]);
    let rows = model.op(Op::Tile, &[model.x, multiples]);
    let hidden = model.dense("first", rows);
    let hidden = build(&mut model, hidden);
    let y = model.dense("second", hidden);
    model.output(y);
    model
}

fn hard_swish(copies: i32) -> Model {
    between_layers(copies, |model, x| {
        model.node("middle", Unary::HardSwish, &[x])
    })
}

fn result_type(module: &Module, name: &str) -> DType {
    module.graphs[0].dtype(named(module, name).outputs[0])
}

fn type_of_middle(model: &Model, recipe: &Recipe) -> DType {
    result_type(&model.quantize(recipe).unwrap().0, "middle")
}

#[test]
fn an_operator_that_xnnpack_lacks_in_int8_becomes_float() {
    let model = hard_swish(64);
    let (module, summary) = model.quantize(&recipe(Mode::Int8)).unwrap();
    assert_eq!(result_type(&module, "middle"), DType::F32);
    assert_eq!(result_type(&module, "first"), DType::I8);
    assert_eq!(result_type(&module, "second"), DType::I8);
    assert!(summary.to_string().contains("LiteRT runs it faster so"));
    assert!(model.sqnr_db(&module) > 30.0);
}

#[test]
fn a_small_gain_changes_nothing() {
    assert_eq!(
        type_of_middle(&hard_swish(1), &recipe(Mode::Int8)),
        DType::I8
    );
}

#[test]
fn other_targets_integer_only_and_rules_keep_their_integers() {
    let mut recipes = vec![recipe(Mode::Int8); 4];
    recipes[0].target = Target::Micro;
    recipes[1].target = Target::Gpu;
    recipes[2].integer_only = true;
    let mut rule = Rule::for_name("middle");
    rule.mode = Some(Mode::Int8);
    recipes[3].rules.push(rule);
    for recipe in recipes {
        assert_eq!(type_of_middle(&hard_swish(64), &recipe), DType::I8);
    }
}

#[test]
fn conversions_that_cost_more_than_float_gains_are_not_added() {
    let model = between_layers(1024, |model, x| model.node("middle", Op::MUL, &[x, x]));
    assert_eq!(type_of_middle(&model, &recipe(Mode::Int8)), DType::I8);
}

#[test]
fn an_operator_between_two_float_ones_joins_them() {
    let model = between_layers(64, |model, x| {
        let slopes = model.constant(&[WIDTH], 0.5);
        let before = model.op(Binary::Prelu, &[x, slopes]);
        let middle = model.node("middle", Op::ADD, &[before, slopes]);
        model.op(Binary::Prelu, &[middle, slopes])
    });
    assert_eq!(type_of_middle(&model, &recipe(Mode::Int8)), DType::F32);
}

#[test]
fn a_variance_that_is_a_small_difference_is_computed_in_float() {
    let mut model = Model::new(5, 1.0);
    let hidden = model.dense("first", model.x);
    let offset = model.graph.add_constant(tflc_ir::Tensor::scalar(12.0_f32));
    let shifted = model.op(Op::ADD, &[hidden, offset]);
    let axes = model.ints(&[1]);
    let mean = Op::Reduce {
        kind: Reduce::Mean,
        keep_dims: true,
    };
    let centre = model.op(mean.clone(), &[shifted, axes]);
    let squares = model.op(Op::MUL, &[shifted, shifted]);
    let terms = [
        model.op(mean, &[squares, axes]),
        model.op(Op::MUL, &[centre, centre]),
    ];
    let variance = model.node(
        "variance",
        Op::Binary(Binary::Sub, Activation::Relu),
        &terms,
    );
    let y = model.op(Unary::Rsqrt, &[variance]);
    model.output(y);

    let mut recipe = recipe(Mode::Int8);
    recipe.min_sqnr = Some(tflc_quant::NO_FLOOR);
    let (module, _) = model.quantize(&recipe).unwrap();
    assert_eq!(result_type(&module, "variance"), DType::F32);
    assert!(model.sqnr_db(&module) > 30.0);
}

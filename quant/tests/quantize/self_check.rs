//! A conversion measures its own result, raises precision under the floor, and refuses what stays
//! ruined.

use tflc_ir::op::Dense;
use tflc_ir::{DType, Module, Op, Tensor};
use tflc_quant::metrics::OutputKind;
use tflc_quant::{Calibration, Effort, IoType, Mode, NO_FLOOR, QuantError, Recipe, Summary};

use crate::model::{Model, WIDTH, bytes, named, recipe, two_layers, unwatched};

fn with_floor(mode: Mode, floor_db: f64) -> Recipe {
    let mut recipe = recipe(mode);
    recipe.min_sqnr = Some(floor_db);
    recipe
}

fn data_type(module: &Module, layer: &str) -> DType {
    module.graphs[0].dtype(named(module, layer).inputs[0])
}

/// One dense layer that gives a price of about 10,000 and a share of about 0.5.
fn price_and_share() -> Model {
    let mut model = Model::new(3, 1.0);
    let mut weights = model
        .noise(&[2, WIDTH], 0.2)
        .values::<f32>()
        .unwrap()
        .into_owned();
    for weight in &mut weights[..WIDTH] {
        *weight *= 2e4;
    }
    let weights = model
        .graph
        .add_constant(Tensor::from_vec(&[2, WIDTH], weights).unwrap());
    let y = model.node(
        "head",
        Op::FullyConnected(Dense::default()),
        &[model.x, weights],
    );
    model.output(y);
    model
}

#[test]
fn every_quantized_mode_reports_the_accuracy_that_it_has() {
    let model = two_layers(1);
    for mode in [
        Mode::Fp16,
        Mode::WeightOnly,
        Mode::Dynamic,
        Mode::DynamicInt4,
        Mode::Int8,
        Mode::Uint8,
        Mode::Int4,
    ] {
        let (quantized, summary) = model.quantize(&recipe(mode)).unwrap();
        let reported = summary.accuracy.unwrap().db();
        assert!(
            (reported - model.sqnr_db(&quantized)).abs() < 0.01,
            "{mode}: {reported}"
        );
    }
}

#[test]
fn a_floor_raises_only_what_it_needs() {
    let model = two_layers(1);
    let plain = model.quantize(&recipe(Mode::Int4)).unwrap().0;
    assert!(bytes(&model.quantize(&with_floor(Mode::Int4, 12.0)).unwrap().0) == bytes(&plain));

    let eight_bit = model.quantize(&with_floor(Mode::Int4, 30.0)).unwrap().0;
    assert!(model.sqnr_db(&plain) < 30.0 && model.sqnr_db(&eight_bit) >= 30.0);
    assert_eq!(
        [
            data_type(&eight_bit, "first"),
            data_type(&eight_bit, "second")
        ],
        [DType::I8; 2]
    );

    let (sixteen_bit, summary) = model.quantize(&with_floor(Mode::Int8, 44.0)).unwrap();
    assert!(model.sqnr_db(&sixteen_bit) >= 44.0);
    assert_eq!(data_type(&sixteen_bit, "first"), DType::I16);
    assert!(
        summary.to_string().contains("precision was raised"),
        "{summary}"
    );
}

#[test]
fn a_floor_that_the_mode_cannot_reach_names_a_mode_that_can() {
    let Err(QuantError::Ruined(message)) = two_layers(1).quantize(&with_floor(Mode::Int8, 60.0))
    else {
        panic!("8-bit weights cannot give 60 dB");
    };
    assert!(
        message.contains("help: with --quantize fp16, it can reach"),
        "{message}"
    );
    two_layers(1)
        .quantize(&with_floor(Mode::Fp16, 60.0))
        .unwrap();
}

#[test]
fn an_output_type_that_erases_a_channel_is_refused() {
    let model = price_and_share();
    let mut recipe = recipe(Mode::Int8);
    recipe.output_type = IoType::Int8;
    let message = model.quantize(&recipe).unwrap_err().to_string();
    assert!(
        message.contains("in channel 1 of axis 1") && message.contains("help: with --"),
        "{message}"
    );

    recipe.min_sqnr = Some(NO_FLOOR);
    let (quantized, summary) = model.quantize(&recipe).unwrap();
    let output = &summary.accuracy.unwrap().outputs[0];
    assert!(
        output.sqnr_db > 30.0 && output.worst_part.sqnr_db < 1.0,
        "{output:?}"
    );
    assert_eq!(data_type(&quantized, "head"), DType::I8);
}

#[test]
fn a_layer_whose_input_is_nearly_constant_gets_a_corrected_bias() {
    let mut model = Model::new(5, 0.004);
    let offset = model.graph.add_constant(Tensor::scalar(-1f32));
    let shifted = model.op(Op::ADD, &[model.x, offset]);
    // The bias undoes the offset, as a folded batch norm does.
    let weights = model.noise(&[WIDTH, WIDTH], 100.0);
    let sums = weights
        .values::<f32>()
        .unwrap()
        .chunks(WIDTH)
        .map(|row| row.iter().sum::<f32>())
        .collect();
    let inputs = [
        shifted,
        model.graph.add_constant(weights),
        model.graph.add_constant(Tensor::vector(sums)),
    ];
    let y = model.node("layer", Op::FullyConnected(Dense::default()), &inputs);
    model.output(y);

    let (quantized, summary) = model.quantize(&recipe(Mode::Int8)).unwrap();
    assert!(model.sqnr_db(&quantized) > 20.0, "{summary}");
}

fn quantize_without_samples(recipe: &Recipe) -> Result<Summary, QuantError> {
    let module = two_layers(1).module();
    let (_, summary) = tflc_quant::quantize(module, recipe, Calibration::None, &unwatched)?;
    Ok(summary)
}

#[test]
fn a_floor_needs_samples() {
    let outcome = quantize_without_samples(&with_floor(Mode::Dynamic, 20.0));
    assert!(matches!(outcome, Err(QuantError::FloorNeedsSamples)));
    let summary = quantize_without_samples(&with_floor(Mode::Dynamic, NO_FLOOR)).unwrap();
    assert!(summary.accuracy.is_none());
}

#[test]
fn a_method_that_cannot_run_is_an_error_if_asked_for_and_is_named_otherwise() {
    let mut recipe = recipe(Mode::DynamicInt4);
    recipe.effort = Effort::Normal;
    let summary = quantize_without_samples(&recipe).unwrap().to_string();
    assert!(
        summary.contains("not run, because there are no samples from --calibration: rounding"),
        "{summary}"
    );
    assert!(!summary.contains("did no better"), "{summary}");

    recipe.methods.rounding = Some(true);
    assert!(matches!(
        quantize_without_samples(&recipe),
        Err(QuantError::MethodCannotRun {
            method: "rounding",
            ..
        })
    ));
}

/// The kind of an output that a table gives at the ARG_MAX of each of `rows` rows.
fn kind_of_lookup_at_arg_max(rows: i32) -> OutputKind {
    let mut model = Model::new(1, 1.0);
    let shape = model.ints(&[rows, -1]);
    let scores = model.op(Op::Reshape, &[model.x, shape]);
    let axis = model.ints(&[1]);
    let best = model.op(Op::ArgMax(DType::I32), &[scores, axis]);
    let table = model.constant(&[1024], 1.0);
    let gather = Op::Gather {
        axis: 0,
        batch_dims: 0,
    };
    let found = model.op(gather, &[table, best]);
    model.output(found);
    let module = model.module();
    OutputKind::of_outputs(&module, tflc_quant::entry(&module))[0]
}

#[test]
fn rows_with_an_arg_max_each_are_compared_in_their_order() {
    assert_eq!(kind_of_lookup_at_arg_max(2), OutputKind::Values);
    assert_eq!(kind_of_lookup_at_arg_max(1), OutputKind::Selection);
}

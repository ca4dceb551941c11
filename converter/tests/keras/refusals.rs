//! What cannot be converted is named, with the way out.

use serde_json::{Value as Json, json};
use tflc_converter::import::ImportOptions;
use zip::CompressionMethod;

use crate::fixtures::{convert, read, tests, unzip, with_config, zip};

tests![
    a_lambda_is_named_with_the_lines_that_export_it,
    a_custom_layer_is_refused_even_under_a_known_name,
    an_unknown_setting_or_activation_blocks,
    weights_that_do_not_fit_the_config_block,
    monte_carlo_dropout_blocks,
    float8_and_the_splitting_of_text_block,
    weights_or_an_architecture_alone_are_named_as_such,
    a_misspelt_layer_gets_a_suggestion,
    a_deeply_nested_architecture_is_refused,
    nested_calls_that_multiply_are_refused,
];

const SEQUENTIAL: &str = "sequential_3_16/model.keras";

fn assert_refused(bytes: Vec<u8>, words: &[&str]) {
    assert_refused_with(bytes, &ImportOptions::default(), words);
}

fn assert_refused_with(bytes: Vec<u8>, options: &ImportOptions, words: &[&str]) {
    let message = convert(bytes, options).err().unwrap().to_string();
    for word in words {
        assert!(message.contains(word), "`{word}` is not in: {message}");
    }
}

fn with_last_layer(edit: impl FnOnce(&mut Json)) -> Vec<u8> {
    with_config(SEQUENTIAL, |model| edit(&mut model["config"]["layers"][5]))
}

fn a_lambda_is_named_with_the_lines_that_export_it() {
    for file in ["2_22/model.h5", "3_16/model.keras"] {
        let words = ["`double` (Lambda)", "\n    model.export(\"saved_model\")"];
        assert_refused(read(&format!("lambda_in_the_middle_{file}")), &words);
    }
}

fn a_custom_layer_is_refused_even_under_a_known_name() {
    let file = with_last_layer(|layer| layer["module"] = Json::Null);
    assert_refused(file, &["`logits` (Dense) is a custom layer", "export("]);
}

fn an_unknown_setting_or_activation_blocks() {
    let file = with_last_layer(|layer| layer["config"]["temperature"] = json!(2));
    assert_refused(file, &["`logits`", "unknown setting `temperature`"]);
    let file = with_last_layer(|layer| layer["config"]["activation"] = json!("snake"));
    assert_refused(file, &["`logits`", "custom activation `snake`"]);
}

fn weights_that_do_not_fit_the_config_block() {
    let file = with_last_layer(|layer| layer["config"]["use_bias"] = json!(false));
    assert_refused(file, &["`logits`", "2 arrays"]);
    let file = with_last_layer(|layer| layer["config"]["units"] = json!(4));
    assert_refused(file, &["`logits`", "`units` is 4"]);
}

fn monte_carlo_dropout_blocks() {
    let file = with_config("lambda_in_the_middle_2_22/model.keras", |model| {
        let layer = &mut model["config"]["layers"][2];
        layer["class_name"] = json!("Dropout");
        layer["config"] = json!({ "name": "double", "rate": 0.5 });
        layer["inbound_nodes"][0][0][3] = json!({ "training": true });
    });
    assert_refused(file, &["`double` (Dropout)", "training=True"]);
}

fn float8_and_the_splitting_of_text_block() {
    let file = read("refused_float8_3_16/model.keras");
    assert_refused(file, &["model.quantize()", "save the float model"]);
    let file = with_config("split_text_3_16/model.keras", |model| {
        model["config"]["layers"][1]["config"]["split"] = json!("whitespace");
    });
    assert_refused(file, &["(TextVectorization)", "no builtin", "--input-node"]);
}

fn weights_or_an_architecture_alone_are_named_as_such() {
    let mut members = unzip(&read(SEQUENTIAL));
    assert_refused(
        members["model.weights.h5"].clone(),
        &["weights only", "load_weights"],
    );
    assert_refused(read("refused_weights_2_22/model.h5"), &["weights only"]);
    assert_refused(members["config.json"].clone(), &["architecture only"]);
    members.remove("model.weights.h5");
    assert_refused(
        zip(&members, CompressionMethod::Stored),
        &["no `model.weights.h5`"],
    );
}

fn a_misspelt_layer_gets_a_suggestion() {
    let options = ImportOptions {
        outputs: vec!["hiden".into()],
        ..ImportOptions::default()
    };
    assert_refused_with(read(SEQUENTIAL), &options, &["did you mean `hidden`"]);
}

fn a_deeply_nested_architecture_is_refused() {
    let mut members = unzip(&read(SEQUENTIAL));
    members.insert("config.json".into(), b"[".repeat(100_000));
    assert_refused(zip(&members, CompressionMethod::Stored), &["nests deeper"]);
}

/// Each of 20 models calls the one within it four times.
fn nested_calls_that_multiply_are_refused() {
    let mut inner = json!({ "class_name": "Identity", "config": {} });
    for _ in 0..20 {
        inner["name"] = json!("inner");
        inner["inbound_nodes"] = vec![json!([["x", 0, 0]]); 4].into();
        let input = json!({ "class_name": "InputLayer", "config": { "name": "x" } });
        let config = json!({
            "layers": [input, inner],
            "input_layers": [["x", 0, 0]],
            "output_layers": [["inner", 0, 0]],
        });
        inner = json!({ "class_name": "Functional", "config": config });
    }
    let file = with_config("sequential_2_22/model.keras", |model| *model = inner);
    assert_refused(file, &["nested models inlined", "limit"]);
}

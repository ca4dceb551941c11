//! Writing metadata, and keeping it true. `testdata/oracle/test_mediapipe.py` gives it to MediaPipe.

use serde_json::{Value, json};

use crate::graphs::{ECHO, FLOAT, attribute, constant, with_tiny_graphs};
use crate::sandbox::{Sandbox, assert_says, floats, items, number};

const COLOURS: &str = "colours.pbtxt --input-node x=1x4x4x3";
const INT8: &str = "--quantize int8 --effort low --calibration photos";
const CAFFE: &str = "--mean 104,117,124 --std 50,60,70 --channel-order bgr";

/// A model that scores each of three classes by the mean of one channel, and some photos.
fn with_colour_model() -> Sandbox {
    let sandbox = with_tiny_graphs();
    let windows = [
        attribute("ksize", "list { i: [1, 4, 4, 1] }"),
        attribute("strides", "list { i: [1, 4, 4, 1] }"),
        attribute("padding", "s: 'VALID'"),
    ]
    .concat();
    let gains = constant("gains", &[3], &[1.0, 1.5, 2.0]);
    let graph = format!(
        r#"{ECHO} {gains}
        node {{ name: "mean" op: "AvgPool" input: "y" {FLOAT} {windows} }}
        node {{ name: "scores" op: "Mul" input: "mean" input: "gains" {FLOAT} }}"#
    );
    sandbox.write("colours.pbtxt", graph);
    sandbox.write("names.txt", "red\ngreen\nblue\n");
    sandbox.copy("images/pictures", "photos");
    sandbox
}

#[track_caller]
fn metadata_of(sandbox: &Sandbox, conversion: &str) -> Value {
    sandbox.convert(conversion);
    sandbox.json("inspect out.tflite")["metadata"].clone()
}

#[test]
fn flags_give_the_normalization_and_the_class_names() {
    let sandbox = with_colour_model();
    let flags = "--pixel-max 1 --mean 0.5,0.5,0.5 --std 0.5 --class-names names.txt";
    let metadata = metadata_of(&sandbox, &format!("{COLOURS} {flags}"));
    let input = &metadata["inputs"][0];
    let normalization = json!({"mean": [127.5], "std": [127.5]});
    assert_eq!(input["normalization"], normalization);
    assert_eq!(input["range"], json!([-1.0, 1.0]));
    let names = &metadata["outputs"][0]["class_names"];
    assert_eq!(*names, json!(["red", "green", "blue"]));
    assert_eq!(metadata["obstacles"], json!([]));
}

#[test]
fn a_recipe_says_the_rest_and_a_flag_wins() {
    let sandbox = with_colour_model();
    sandbox.write("meta/card.md", "A model of colours.");
    let recipe = "[metadata]\nname = 'Colours'\nlicense = 'MIT'\nmean = 0\nstd = [255]\n\
                  files = ['card.md']\n\
                  [metadata.outputs.scores]\nclass-names = '../names.txt'\nmin-score = 0.25";
    sandbox.write("meta/recipe.toml", recipe);
    let conversion = format!("{COLOURS} --recipe meta/recipe.toml");
    let metadata = metadata_of(&sandbox, &conversion);
    assert_eq!(metadata["license"], "MIT");
    assert_eq!(metadata["inputs"][0]["range"], json!([0.0, 1.0]));
    assert_eq!(
        metadata["outputs"][0]["processing"][0],
        "minimum score 0.25"
    );
    assert_eq!(items(&metadata["files"]).len(), 2);

    let metadata = metadata_of(&sandbox, &format!("{conversion} --std 2"));
    assert_eq!(metadata["inputs"][0]["range"], json!([0.0, 127.5]));
    sandbox.expect_error(&format!("convert {conversion} -o names.txt"), "names.txt");
}

#[test]
fn class_folders_name_the_classes() {
    let sandbox = with_colour_model();
    for folder in ["b", "a", "c"] {
        sandbox.copy("images/pictures", &format!("set/{folder}"));
    }
    sandbox.write("recipe.toml", "metadata = true");
    let flags = "--recipe recipe.toml --std 255 --quantize int8 --effort low --calibration set";
    let metadata = metadata_of(&sandbox, &format!("{COLOURS} {flags}"));
    assert_eq!(
        metadata["outputs"][0]["class_names"],
        json!(["a", "b", "c"])
    );
}

#[test]
fn a_single_score_gets_the_name_of_class_one() {
    let sandbox = with_tiny_graphs();
    sandbox.write("names.txt", "cat\ndog\n");
    let conversion = "echo.pbtxt --input-node x=1x1 --class-names names.txt";
    let metadata = metadata_of(&sandbox, conversion);
    assert_eq!(metadata["outputs"][0]["class_names"], json!(["dog"]));
}

#[test]
fn a_uint8_input_takes_plain_pixels_whatever_the_samples_span() {
    let sandbox = with_colour_model();
    let flags = "--mean 100 --std 50 --class-names names.txt";
    sandbox.write(
        "float.tflite",
        sandbox.convert(&format!("{COLOURS} {flags}")),
    );
    let values: Vec<f32> = (0..960).map(|index| (index % 97) as f32 / 97.0).collect();
    sandbox.write("dim.npy", floats(&[20, 4, 4, 3], &values));

    sandbox.convert("float.tflite --quantize int8 --calibration dim.npy --io-type uint8");
    let report = sandbox.json("inspect out.tflite");
    let input = &report["signatures"][0]["inputs"][0];
    assert!((number(&input["scale"]) - 0.02).abs() < 1e-7, "{input}");
    assert_eq!(input["zero_point"], 100);
    let metadata = &report["metadata"];
    assert_eq!(metadata["inputs"][0]["range"], json!([0.0, 255.0]));
    assert_eq!(metadata["outputs"][0]["class_names"][2], "blue");
}

#[test]
fn a_folded_model_gives_the_sources_answers_from_plain_pixels() {
    let sandbox = with_colour_model();
    let expected = sandbox.run(&format!("{COLOURS} --data photos {CAFFE}"), "scores");
    sandbox.convert(&format!("{COLOURS} {CAFFE} --fold-normalization"));
    // Whether the conversion's flags are repeated makes no difference.
    for flags in ["", CAFFE] {
        let found = sandbox.run(&format!("out.tflite --data photos {flags}"), "scores");
        assert_eq!(found.len(), expected.len());
        for (found, expected) in found.iter().zip(&expected) {
            assert!((found - expected).abs() < 1e-4, "{found} for {expected}");
        }
    }
    let flags = "--fold-normalization --io-type uint8";
    sandbox.convert(&format!("{COLOURS} {CAFFE} {INT8} {flags}"));
    let check = "check out.tflite --reference colours.pbtxt --data";
    sandbox.expect(0, &format!("{check} photos --min-sqnr 25"));
    let values: Vec<f32> = (0..48).map(|index| index as f32 / 24.0 - 1.0).collect();
    sandbox.write("normalized.npy", floats(&[1, 4, 4, 3], &values));
    sandbox.expect_error(&format!("{check} normalized.npy"), "plain RGB pixels");
}

#[test]
fn a_check_takes_the_normalization_from_the_candidate() {
    let sandbox = with_colour_model();
    sandbox.convert(&format!("{COLOURS} --metadata --mean 100 --std 50 {INT8}"));
    let check = "check out.tflite --reference colours.pbtxt --data photos --min-sqnr 25";
    assert_says(&sandbox.expect(0, check).stderr, "--mean 100 --std 50");
}

#[test]
fn metadata_that_would_be_untrue_is_refused() {
    let sandbox = with_colour_model();
    sandbox.write("two.txt", "cat\ndog\n");
    sandbox.write("typo.toml", "[metadata]\nname = 'x'\nlabels = 'names.txt'");
    sandbox.write("other.toml", "[metadata.outputs.logits]\nname = 'x'");
    sandbox.write("range.toml", "[[rule]]\nname = 'x'\nrange = [0, 3]");
    let uint8 = format!("{INT8} --io-type uint8");
    for (flags, cause) in [
        ("", "give --mean and --std"),
        (CAFFE, "cannot say that a model takes BGR"),
        ("--std 2 --class-names two.txt", "it has 2 class names"),
        ("--std 2 --vocabulary two.txt", "no integer input"),
        ("--recipe typo.toml", "line 3: unknown key `labels`"),
        ("--std 2 --recipe other.toml", "names the output `logits`"),
        (&format!("--std 2,3,4 {uint8}"), "add --fold-normalization"),
        (
            &format!("--std 255 {uint8} --recipe range.toml"),
            "another range than its normalization",
        ),
    ] {
        let conversion = format!("convert {COLOURS} -o out.tflite --metadata {flags}");
        sandbox.expect_error(&conversion, cause);
    }
}

#[test]
fn what_mediapipe_would_refuse_is_a_warning() {
    let sandbox = with_colour_model();
    for (flags, warning) in [
        ("--std 2,3,4", "one mean and std for all channels"),
        (
            &format!("--std 2 {INT8} --io-type int8"),
            "a float32 or uint8 input",
        ),
    ] {
        let conversion = format!("convert {COLOURS} -o out.tflite --metadata {flags}");
        assert_says(&sandbox.expect(0, &conversion).stderr, warning);
        assert_says(&sandbox.expect(0, "inspect out.tflite").stdout, warning);
    }
}

#[test]
fn new_names_replace_the_old_and_diff_shows_them() {
    let sandbox = with_colour_model();
    let first = format!("{COLOURS} --std 255 --class-names names.txt");
    sandbox.write("first.tflite", sandbox.convert(&first));
    assert_eq!(sandbox.convert(&first), sandbox.read("first.tflite"));
    sandbox.write("names.txt", "rot\ngrün\nblau\n");
    let metadata = metadata_of(&sandbox, "first.tflite --class-names names.txt");
    assert_eq!(items(&metadata["files"]).len(), 1);

    let printed = sandbox.expect(1, "diff first.tflite out.tflite --json");
    let changes = &printed.json()["metadata_changes"];
    assert_says(changes["output scores"][0].as_str().unwrap(), "`green`");
    assert_says(changes["output scores"][1].as_str().unwrap(), "`grün`");
    assert!(changes["input x"].is_null());
}

#[test]
fn metadata_goes_with_the_signature_that_it_describes() {
    let sandbox = with_colour_model();
    let file = sandbox.convert(&format!("{COLOURS} --std 255 --class-names names.txt"));
    let mut module = tflc_ir::tflite::read(file.into()).unwrap();
    let other = module.add_graph(module.graphs[0].clone());
    module
        .signatures
        .push(tflc_ir::Signature::new("other", other));
    let mut file = Vec::new();
    tflc_ir::tflite::write(&module, &mut file).unwrap();
    sandbox.write("both.tflite", file);

    let kept = metadata_of(&sandbox, "both.tflite --signature serving_default");
    assert_eq!(kept["outputs"][0]["class_names"][0], "red");
    assert!(metadata_of(&sandbox, "both.tflite --signature other").is_null());
}

#[test]
fn damaged_metadata_is_named_and_never_panics() {
    let sandbox = with_colour_model();
    let file = sandbox.convert(&format!("{COLOURS} --std 255 --class-names names.txt"));
    let mut module = tflc_ir::tflite::read(file.into()).unwrap();
    let sound = module.metadata_entry("TFLITE_METADATA").unwrap().to_vec();
    let mut damaged_count = 0;
    for position in 0..sound.len() {
        let mut bytes = sound.clone();
        bytes[position] ^= 0x55;
        module.set_metadata_entry("TFLITE_METADATA", bytes);
        let mut file = Vec::new();
        tflc_ir::tflite::write(&module, &mut file).unwrap();
        let model = tflc::Model::from_bytes(file, &Default::default()).unwrap();
        let report = tflc::inspect(&model, &Default::default(), &()).unwrap();
        damaged_count += usize::from(report.to_string().contains("metadata is damaged"));
        tflc::convert(&model, None, &Default::default(), &()).unwrap();
    }
    assert!(damaged_count > 0);
}

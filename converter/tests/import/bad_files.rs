//! The errors for damaged and malformed files, and the variations of a file that do not matter.

use std::fs;
use std::path::{Path, PathBuf};

use tflc_converter::import::{ImportOptions, open};

use crate::support::{convert, has_operator, programs_folder, read_tflite};
use crate::text_graph::{
    assert_error_mentions, assert_refused, function, input_x, node, times_constant, try_convert,
    try_convert_with,
};

const INDEX: &str = "variables/variables.index";
const DATA: &str = "variables/variables.data-00000-of-00001";

#[test]
fn other_formats_are_named_with_what_to_do() {
    assert_refused("", &["empty"]);
    let lfs_pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:0\n";
    assert_refused(lfs_pointer, &["Git LFS", "git lfs pull"]);
    assert_refused(*b"\x89HDF\r\n\x1a\n\0\0", &["damaged or truncated"]);
    assert_refused(*b"PK\x03\x04\0\0metadata.json", &[".keras", "truncated"]);
    assert_refused(
        *b"PK\x03\x04\0\0archive/data.pkl",
        &["PyTorch", "torch.onnx.export(model.eval()"],
    );
    assert_refused("<!DOCTYPE html>", &["HTML"]);
}

#[test]
fn a_file_cut_anywhere_is_refused() {
    let whole = fs::read(programs_folder().join("cond_two_results/model.pb")).unwrap();
    let options = ImportOptions {
        outputs: vec!["y0".into(), "y1".into()],
        ..ImportOptions::default()
    };
    // The last bytes hold only version numbers, which a graph can do without.
    for length in (1..whole.len() - 16).step_by(7) {
        assert!(
            try_convert_with(&whole[..length], &options).is_err(),
            "{length} bytes"
        );
    }
    assert_refused(&whole[..whole.len() - 20], &["truncated"]);
    assert_refused(&input_x()[..40], &["truncated"]);
}

#[test]
fn a_malformed_graph_has_its_nodes_named() {
    let cycle = node("a", "AddV2", &["x", "b"]) + &node("b", "Relu", &["a"]);
    assert_refused(input_x() + &cycle, &["cycle", "`a`", "`b`"]);

    assert_refused(input_x() + &input_x(), &["two nodes", "`x`"]);

    let misspelt = node("y", "Relu", &["xx"]);
    assert_refused(
        input_x() + &misspelt,
        &["`y` reads `xx`", "did you mean `x`"],
    );

    let missing_outputs = node("y", "Relu", &["x:3"]) + &node("z", "Relu", &["y:1"]);
    assert_refused(input_x() + &missing_outputs, &["`y`", "no output 1"]);

    let recursion = node("y", "f", &["x"])
        + &function("f", &node("y", "g", &["x"]))
        + &function("g", &node("y", "f", &["x"]));
    assert_refused(input_x() + &recursion, &["recursive", "`f`, `g`"]);
}

#[test]
fn a_constant_has_to_match_its_shape() {
    assert_refused(
        times_constant(&[4], "tensor_content: 'abcdefgh'"),
        &["`c`", "16 bytes", "8"],
    );
    assert_refused(
        times_constant(&[1], "float_val: [1, 2]"),
        &["`c`", "1 elements", "2"],
    );
    assert_refused(
        times_constant(&[-1], "float_val: 1"),
        &["`c`", "dynamic shape"],
    );
}

#[test]
fn a_function_is_read_by_the_names_of_its_results() {
    let relu_and_tanh = node("y", "Relu", &["x"]) + &node("z", "Tanh", &["x"]);
    // This gives the function `pair` a second result, named `z`.
    let pair = function("pair", &relu_and_tanh).replace(
        "name: 'y' } }",
        "name: 'y' } output_arg { name: 'z' } } ret { key: 'z' value: 'z:y:0' }",
    );
    let take_z = node("both", "pair", &["x"]) + &node("y", "Identity", &["both:z:0"]);
    let graph = input_x() + &node("y", "second", &["x"]) + &pair + &function("second", &take_z);
    let module = read_tflite(try_convert(graph).unwrap());
    assert!(has_operator(&module, "TANH"));
    assert!(!has_operator(&module, "RELU"));
}

/// Encodes `text` as UTF-16, where `to_bytes` decides the byte order.
fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}

#[test]
fn a_text_graph_means_the_same_however_it_was_saved() {
    let text = times_constant(&[4], "float_val: [1, 2.5, -3, 4e-1]");
    let with_byte_order_mark = format!("\u{feff}{text}");
    let with_unknown_fields = format!(
        "# by hand\nnovelty {{ a: [1, 2] b < c: 'd' > }}\n{}",
        text.replace("op:", "age: 3 op:")
    );
    let with_nodes_reversed: String = text.split_inclusive('\n').rev().collect();
    let variations = [
        utf16(&with_byte_order_mark, u16::to_le_bytes),
        utf16(&with_byte_order_mark, u16::to_be_bytes),
        with_byte_order_mark.into_bytes(),
        text.replace('\n', "\r\n").into_bytes(),
        with_unknown_fields.into_bytes(),
        with_nodes_reversed.into_bytes(),
    ];
    let expected = try_convert(text).unwrap();
    for variation in variations {
        assert_eq!(try_convert(variation).unwrap(), expected);
    }
}

#[test]
fn text_that_is_not_valid_is_refused() {
    let latin1 = [b"# caf\xe9\n", input_x().as_bytes()].concat();
    assert_refused(latin1, &["not valid UTF-8", "save it as UTF-8"]);
    assert_refused(
        utf16(&input_x(), u16::to_le_bytes),
        &["UTF-16", "byte-order mark"],
    );
}

fn saved_model() -> PathBuf {
    programs_folder().join("saved_model_v1/saved_model")
}

fn convert_path(path: &Path) -> Result<Vec<u8>, String> {
    let model = open(path).map_err(|error| error.to_string())?;
    convert(&model, &ImportOptions::default()).map_err(|error| error.to_string())
}

#[test]
fn a_saved_model_may_be_named_by_its_file() {
    let folder = saved_model();
    let by_file = convert_path(&folder.join("saved_model.pb")).unwrap();
    assert_eq!(by_file, convert_path(&folder).unwrap());

    let by_parent = convert_path(folder.parent().unwrap());
    assert_error_mentions(by_parent, &["no saved_model.pb", "did you mean"]);
}

/// Converts a copy of a SavedModel in which one file is damaged.
fn convert_damaged(damaged_file: &str, damage: fn(&mut Vec<u8>)) -> Result<Vec<u8>, String> {
    let copy = tempfile::tempdir().unwrap();
    fs::create_dir(copy.path().join("variables")).unwrap();
    for name in ["saved_model.pb", INDEX, DATA] {
        let mut bytes = fs::read(saved_model().join(name)).unwrap();
        if name == damaged_file {
            damage(&mut bytes);
        }
        fs::write(copy.path().join(name), bytes).unwrap();
    }
    convert_path(copy.path())
}

#[test]
fn a_damaged_checkpoint_is_refused() {
    let flipped_data = convert_damaged(DATA, |bytes| bytes[5] ^= 1);
    assert_error_mentions(flipped_data, &["corrupt", "`w`", "checksum"]);
    let short_data = convert_damaged(DATA, |bytes| bytes.truncate(9));
    assert_error_mentions(short_data, &["corrupt", "truncated"]);
    let flipped_index = convert_damaged(INDEX, |bytes| bytes[5] ^= 1);
    assert_error_mentions(flipped_index, &["corrupt", "checksum"]);
    let short_index = convert_damaged(INDEX, |bytes| bytes.truncate(30));
    assert_error_mentions(short_index, &["corrupt", "truncated"]);
}

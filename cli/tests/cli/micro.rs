//! The arena of TFLite Micro, and the C form of a model.

use crate::sandbox::{Sandbox, assert_says, number};

const FOR_MICRO: &str = "model.pb --target micro";

#[test]
fn every_command_and_the_header_give_the_same_arena() {
    let sandbox = Sandbox::new();
    for bits in [32, 64] {
        let flags = format!("--target micro --pointer-bits {bits}");
        let converted = sandbox.json(&format!("convert model.pb -o m.tflite -o m.cc {flags}"));
        let bytes = number(&converted["arena_bytes"]);
        for command in ["check m.tflite", "check m.cc", "inspect m.tflite"] {
            let report = sandbox.json(&format!("{command} {flags}"));
            assert_eq!(report["arena_bytes"], converted["arena_bytes"], "{command}");
            assert_eq!(report["arena"], converted["arena"], "{command}");
        }
        let definition = format!("#define M_TFLITE_ARENA_BYTES {bytes}\n");
        assert_says(&sandbox.read_text("m.h"), &definition);

        sandbox.expect(0, &format!("check m.cc {flags} --max-arena {bytes}"));
        let too_small = bytes - 1.0;
        sandbox.expect(1, &format!("check m.cc {flags} --max-arena {too_small}"));
    }
}

#[test]
fn the_budget_is_for_the_kernels_that_are_named() {
    let sandbox = Sandbox::new();
    let int8 = "--quantize int8 --effort low --calibration calibration.npz";
    let converted = sandbox.json(&format!("convert {FOR_MICRO} -o m.tflite {int8}"));
    let report = sandbox.json("check m.tflite --target micro --micro-kernels cmsis-nn-mve");
    assert_eq!(
        report["arena_bytes"],
        converted["arena"]["cmsis_nn_mve"]["bytes"]
    );
    assert!(number(&report["arena_bytes"]) > number(&converted["arena_bytes"]));
    sandbox.expect_error("check m.tflite --pointer-bits 64", "add --target micro");
}

#[test]
fn a_source_file_comes_with_a_header_that_only_declares_the_array() {
    let sandbox = Sandbox::new();
    for outputs in ["-o m.cc", "-o m.h -o m.cc"] {
        let report = sandbox.json(&format!("convert {FOR_MICRO} {outputs}"));
        assert_eq!(report["files"].as_array().unwrap().len(), 2);
        let header = sandbox.read_text("m.h");
        assert_says(&header, "extern const unsigned char m_tflite[];");
        assert!(!header.contains("0x"));
    }
    sandbox.expect_error("check m.h", "give the source file");
    sandbox.expect_error(
        &format!("convert {FOR_MICRO} -o m.cc -o m.cc"),
        "is also another output",
    );
}

#[test]
fn a_header_that_tflc_did_not_write_is_replaced_only_if_it_is_named() {
    let sandbox = Sandbox::new();
    sandbox.write("m.h", "// Mine.\n");
    let printed = sandbox.expect(0, &format!("convert {FOR_MICRO} -o m.cc"));
    assert_says(&printed.stderr, "m.h stays as it is");
    assert_eq!(sandbox.read_text("m.h"), "// Mine.\n");

    sandbox.expect(0, &format!("convert {FOR_MICRO} -o m.cc -o m.h"));
    assert_says(&sandbox.read_text("m.h"), "M_TFLITE_ARENA_BYTES");
}

#[test]
fn the_c_form_is_read_however_it_was_saved() {
    let sandbox = Sandbox::new();
    sandbox.expect(0, &format!("convert {FOR_MICRO} -o m.tflite -o m.h"));
    let source = sandbox.read_text("m.h");
    let utf16 = format!("\u{feff}{source}");
    let variants = [
        source.replace('\n', "\r\n").into_bytes(),
        format!("\n\n/* © */\n{}", source.to_uppercase()).into_bytes(),
        utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    for variant in variants {
        sandbox.write("saved.c", variant);
        sandbox.expect(0, "diff m.tflite saved.c");
    }
    sandbox.write("cut.c", &source[..source.len() / 2]);
    sandbox.expect_error("check cut.c", "truncated");
}

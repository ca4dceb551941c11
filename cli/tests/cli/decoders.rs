//! Decoders whose key and value cache is fed back by the caller. `testdata/oracle/test_decoders.py`
//! generates with the same models in LiteRT.

use crate::sandbox::{Sandbox, items};

/// All ports of the keys have one symmetric scale, and so have those of the values.
fn cache_keeps_one_scale(name: &str) {
    let sandbox = Sandbox::new();
    sandbox.copy(&format!("decoders/{name}"), "");
    let flags = "--quantize int8 --io-type int8 --calibration calibration";
    let summary = sandbox.json(&format!("convert saved_model -o out.tflite {flags}"));

    for names in [
        ["past_k", "present_k", "keys"],
        ["past_v", "present_v", "values"],
    ] {
        let mut ports = Vec::new();
        for signature in items(&summary["signatures"]) {
            ports.extend(items(&signature["inputs"]));
            ports.extend(items(&signature["outputs"]));
        }
        ports.retain(|port| names.iter().any(|&name| port["name"] == name));
        assert!(ports.len() >= 2);
        for port in &ports {
            assert_eq!(port["scale"], ports[0]["scale"]);
            assert_eq!(port["zero_point"], 0);
        }
    }
    let data = "--reference saved_model --data calibration --signature decode";
    sandbox.expect(0, &format!("check out.tflite {data} --min-sqnr 24"));
}

#[test]
fn a_cache_that_grows_from_empty() {
    cache_keeps_one_scale("concatenate");
}

#[test]
fn a_cache_with_dynamic_update_slice() {
    cache_keeps_one_scale("update_slice");
}

#[test]
fn a_cache_with_scatter() {
    cache_keeps_one_scale("scatter");
}

#[test]
fn a_cache_with_select() {
    cache_keeps_one_scale("select");
}

#[test]
fn a_cache_that_is_blended_by_a_mask() {
    cache_keeps_one_scale("blend");
}

#[test]
fn a_cache_from_a_prefill_signature() {
    cache_keeps_one_scale("prefill");
}

#[test]
fn a_cache_from_a_prefill_signature_with_other_names() {
    cache_keeps_one_scale("prefill_with_other_names");
}

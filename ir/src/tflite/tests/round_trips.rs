//! Writes modules and reads them again, whole or after damaging the file.

use tflc_schema::tflite as fb;

use super::{bytes_of, varied};
use crate::contract::{ALIGNMENT, Target, arena_bytes, sites};
use crate::tflite::write::write_within;
use crate::tflite::{CArray, CFile, file_violations, read, read_c, write};
use crate::{Graph, GraphId, Key, Module, Op, Origin, Signature};

fn ops(module: &Module) -> Vec<&Op> {
    sites(module).map(|site| site.op()).collect()
}

/// The data of the buffers that lie inside the flatbuffer.
fn inner_buffers(file: &[u8]) -> Vec<&[u8]> {
    let buffers = fb::root_as_model(file).unwrap().buffers().unwrap();
    let vectors = buffers.iter().filter_map(|buffer| buffer.data());
    vectors.map(|data| data.bytes()).collect()
}

#[test]
fn a_module_survives_its_file() {
    let module = varied();
    let bytes = bytes_of(&module);
    let again = read(bytes.clone()).unwrap();
    assert_eq!(ops(&again), ops(&module));
    assert_eq!(again.signatures, module.signatures);
    assert_eq!(again.metadata, module.metadata);
    assert_eq!(bytes_of(&again), bytes);
}

#[test]
fn buffers_are_aligned_and_stored_once() {
    let bytes = bytes_of(&varied());
    let mut buffers = inner_buffers(&bytes);
    for data in &buffers {
        let start = data.as_ptr().addr() - bytes.as_ptr().addr();
        assert!(start.is_multiple_of(ALIGNMENT));
    }
    buffers.sort();
    assert!(buffers.windows(2).all(|pair| pair[0] != pair[1]));
}

#[test]
fn buffers_out_of_reach_follow_the_flatbuffer() {
    let mut bytes = Vec::new();
    write_within(&varied(), &mut bytes, 0).unwrap();
    assert!(inner_buffers(&bytes).is_empty());

    let again = read(bytes.clone().into()).unwrap();
    assert_eq!(bytes_of(&again), bytes_of(&varied()));

    let on_micro = file_violations(bytes.into(), Target::Micro.into()).unwrap();
    let mut causes = on_micro.iter().map(|violation| &violation.cause);
    assert!(causes.any(|cause| cause.contains("follow the flatbuffer")));
}

/// A zip archive of one file, as it is when it starts at `start`.
fn archive(start: usize, comment: &[u8]) -> Vec<u8> {
    let start = start as u32;
    let mut bytes = b"PK\x03\x04labels".to_vec();
    let directory_position = start + bytes.len() as u32;
    // The directory's one entry has 46 bytes, and ends with the position of its file.
    bytes.extend(b"PK\x01\x02");
    bytes.extend([0; 38]);
    bytes.extend(start.to_le_bytes());
    // The end record ends with the directory's size and position, and the comment.
    bytes.extend(b"PK\x05\x06");
    bytes.extend([0; 8]);
    bytes.extend(46u32.to_le_bytes());
    bytes.extend(directory_position.to_le_bytes());
    bytes.extend((comment.len() as u16).to_le_bytes());
    bytes.extend(comment);
    bytes
}

#[test]
fn an_appended_archive_moves_with_the_model() {
    let like_an_end_record = [&b"PK\x05\x06"[..], &[0; 30]].concat();
    let longest = [b' '; 65_535];
    let comments: [&[u8]; 4] = [b"", b"labels, version 3", &like_an_end_record, &longest];
    for comment in comments {
        let model = bytes_of(&varied());
        let expected = [&model[..], &archive(model.len(), comment)].concat();
        // The writer drops this padding, so the archive has to move forward.
        let mut padded = model.to_vec();
        padded.extend([0; 100]);
        padded.extend(archive(padded.len(), comment));
        assert_eq!(bytes_of(&read(padded.into()).unwrap()), expected);
    }
}

#[test]
fn a_second_signature_on_one_graph_keeps_its_keys() {
    let mut module = varied();
    let mut keys = module.signatures[0].keys(module.graph(GraphId::MAIN));
    keys.inputs[0].name = "pixels".into();
    keys.outputs = vec![Key {
        name: "scores".into(),
        port: 0,
    }];
    let mut classify = Signature::new("classify", GraphId::MAIN);
    classify.own_keys = Some(keys);
    module.signatures.insert(0, classify);

    let mut again = read(bytes_of(&module)).unwrap();
    assert_eq!(again.signatures, module.signatures);

    again.signatures.truncate(1);
    again.name_ports_after_keys(GraphId::MAIN);
    assert_eq!(again.graph(GraphId::MAIN).inputs()[0].name, "pixels");
    assert_eq!(again.graph(GraphId::MAIN).outputs()[0].name, "scores");
}

#[test]
fn no_damage_causes_a_panic() {
    let bytes = bytes_of(&varied());
    let targets = [Target::Litert, Target::Micro, Target::EthosU];
    let mut rng = fastrand::Rng::with_seed(0);
    let mut survivors = 0;
    for round in 0..6000 {
        let mut damaged = bytes.to_vec();
        for _ in 0..rng.usize(1..4) {
            let choices = [0, 1, 2, 127, 255, rng.u8(..)];
            let byte = choices[rng.usize(..choices.len())];
            damaged[rng.usize(..bytes.len())] = byte;
        }
        if round % 10 == 0 {
            damaged.truncate(rng.usize(..bytes.len()));
        }
        // Any result will do, as long as there is one.
        let _ = file_violations(damaged.clone().into(), targets[round % 3].into());
        if let Ok(module) = read(damaged.into()) {
            arena_bytes(&module);
            if write(&module, std::io::sink()).is_ok() {
                survivors += 1;
            }
        }
    }
    // The test says little if nearly all files, or nearly none, get past the reader.
    assert!((100..5000).contains(&survivors), "{survivors}");
}

#[test]
fn graphs_that_call_themselves_are_refused() {
    let mut module = varied();
    let endless = module.add_graph(Graph::new("endless"));
    for caller in [GraphId(1), endless] {
        let call = Op::CallOnce { init: endless };
        let graph = module.graph_mut(caller);
        graph.add_node(call, &[], Vec::new(), Origin::default());
    }
    let error = read(bytes_of(&module)).unwrap_err().to_string();
    assert!(error.contains("calling themselves"), "{error}");
}

#[test]
fn a_c_array_holds_the_file_and_lists_its_operators() {
    let bytes = bytes_of(&varied());
    let mut text = Vec::new();
    let array = CArray {
        module: &varied(),
        name: "8-bit net",
        arena: None,
    };
    let size = array.write(CFile::Header, &mut text).unwrap();
    assert_eq!(size, bytes.len() as u64);

    let text = String::from_utf8(text).unwrap();
    let mut listed = Vec::new();
    for element in text.split(" 0x").skip(1) {
        listed.push(u8::from_str_radix(&element[..2], 16).unwrap());
    }
    assert_eq!(listed, bytes);
    assert_eq!(read_c(&text), Ok(Some(listed)));

    let parts = [
        "alignas(16) static const unsigned char model_8_bit_net_tflite[]",
        ".AddConv2D();",
        ".AddMaxPool2D();",
        ".AddStridedSlice();",
        "no kernel for \"GELU\"",
        "OPERATOR_COUNT 11",
    ];
    for part in parts {
        assert!(text.contains(part), "{part}");
    }
}

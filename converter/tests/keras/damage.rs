//! Damaged files give errors, and never a panic. Set `TFLC_ROUNDS` to damage each more often.

use std::panic::catch_unwind;

use fastrand::Rng;
use serde_json::{Value as Json, json};
use tflc_converter::import::{self, ImportOptions, ModelFile};

use crate::fixtures::{model_paths, read, tests, with_config};

tests![
    a_file_cut_anywhere_is_refused,
    damaged_bytes_cause_no_panic,
    damaged_settings_cause_no_panic,
];

fn rounds() -> u64 {
    std::env::var("TFLC_ROUNDS").map_or(3, |rounds| rounds.parse().unwrap())
}

/// Whether the file is translated without a blocker.
fn is_accepted(bytes: Vec<u8>) -> bool {
    let Ok(ModelFile::Source(model)) = import::parse(bytes.into()) else {
        return false;
    };
    import::import(&*model, &ImportOptions::default()).is_ok()
}

fn assert_no_panic(paths: &[String], rounds: u64, damage: fn(&str, &mut Rng) -> Vec<u8>) {
    let mut panicked = Vec::new();
    let mut refused_count = 0;
    for (index, path) in (0..).zip(paths) {
        for round in 0..rounds {
            let bytes = damage(path, &mut Rng::with_seed(round << 32 | index));
            match catch_unwind(|| is_accepted(bytes)) {
                Ok(is_accepted) => refused_count += usize::from(!is_accepted),
                Err(_) => panicked.push(format!("{path} in round {round}")),
            }
        }
    }
    assert!(panicked.is_empty(), "these caused a panic: {panicked:?}");
    assert!(refused_count > 0);
}

fn a_file_cut_anywhere_is_refused() {
    for path in ["sequential_2_22/model.h5", "sequential_3_16/model.keras"] {
        let whole = read(path);
        for length in (64..whole.len()).step_by(97) {
            let error = import::parse(whole[..length].to_vec().into())
                .err()
                .unwrap();
            assert!(error.to_string().contains("truncated"), "{length}: {error}");
        }
    }
}

/// Most of a small HDF5 file is zeros, so the damage goes next to the bytes that are not.
fn damaged_bytes_cause_no_panic() {
    let paths = [
        "sequential_2_22/model.h5".into(),
        "nested_3_16/model.h5".into(),
    ];
    assert_no_panic(&paths, 100 * rounds(), |path, rng| {
        let mut bytes = read(path);
        let used: Vec<usize> = (8..bytes.len() - 16).filter(|&at| bytes[at] != 0).collect();
        for _ in 0..rng.usize(1..4) {
            let at = used[rng.usize(..used.len())];
            let other = used[rng.usize(..used.len())] & !7;
            match rng.u8(..4) {
                0 => bytes[at + rng.usize(..8)] = rng.u8(..),
                1 => bytes[at..at + rng.usize(1..=8)].fill(0xFF),
                2 => bytes.copy_within(other..other + 8, at & !7),
                _ => bytes[at] = 0,
            }
        }
        bytes
    });
}

fn damaged_settings_cause_no_panic() {
    let mut paths = model_paths();
    paths.retain(|path| path.ends_with("_16/model.keras") || path.ends_with("_22/model.keras"));
    assert_no_panic(&paths, rounds(), |path, rng| {
        with_config(path, |model| {
            for layer in model["config"]["layers"].as_array_mut().unwrap() {
                if rng.u8(..3) == 0 && layer["class_name"] != "InputLayer" {
                    damage_value(&mut layer["config"], rng);
                }
            }
        })
    });
}

fn damage_value(json: &mut Json, rng: &mut Rng) {
    let children: Vec<&mut Json> = match json {
        Json::Array(items) if rng.bool() => items.iter_mut().collect(),
        Json::Object(fields) => {
            let settings = fields.iter_mut().filter(|(key, _)| is_setting(key));
            settings.map(|(_, value)| value).collect()
        }
        _ => {
            let values = json!([
                0,
                1,
                -1,
                3,
                2_147_483_647,
                -2_147_483_647,
                1e30,
                null,
                true,
                "",
                [],
                [0],
                [1, 1, 1],
                [[2_147_483_647, 1], []],
                "channels_first"
            ]);
            *json = rng.choice(values.as_array().unwrap()).unwrap().clone();
            return;
        }
    };
    if let Some(child) = rng.choice(children) {
        damage_value(child, rng);
    }
}

fn is_setting(key: &str) -> bool {
    !["name", "dtype", "trainable"].contains(&key) && !key.contains("izer")
}

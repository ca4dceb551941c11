//! Compares the computed arena with the smallest one in which TFLite Micro allocates each model.
//!
//! `testdata/oracle/arena_cases.py` recorded the cases in `testdata/arenas.bin`. Each is a test
//! with a name such as `conv_2d_q8`.

use bytes::{Buf, Bytes};
use libtest_mimic::{Arguments, Failed, Trial};
use tflc_ir::tflite::{Allocation, MicroArena, PointerBits};

const RECORDING: &[u8] = include_bytes!("../../testdata/arenas.bin");

/// The 32-bit builds are of an older release, whose FULLY_CONNECTED has smaller options.
const DENSE_OPTIONS_GROWTH: u64 = 16;

/// These kernels allocate persistent buffers while their temporary tensors are in use. In an arena
/// that is slightly too small, the former overwrite the latter, and Micro does not notice.
const OVERWRITING_KERNELS: [&str; 10] = [
    "batch_matmul",
    "cumsum",
    "depth_to_space",
    "embedding_lookup",
    "fully_connected",
    "gather",
    "log_softmax",
    "lstm:int8",
    "softmax:int16",
    "space_to_depth",
];

/// Micro ignores a failed `Init`, and the float ELU never reads the table that it asked for there.
const ELU_TABLE: u64 = 256;

fn main() {
    let mut recording = Bytes::from_static(RECORDING);
    let mut trials = Vec::new();
    while !recording.is_empty() {
        let [label, model, sizes] = [(); 3].map(|()| {
            let length = recording.get_u32_le();
            recording.split_to(length as usize)
        });
        let label = String::from_utf8_lossy(&label).to_lowercase();
        let name = label.replace([' ', ':', '/'], "_");
        trials.push(Trial::test(name, move || compare(&label, &model, sizes)));
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

fn compare(label: &str, model: &Bytes, mut sizes: Bytes) -> Result<(), Failed> {
    let wheel = MicroArena::of(model, PointerBits::Bits64)?;
    let device = MicroArena::of(model, PointerBits::Bits32)?;
    let builds = [
        ("the wheel", wheel.reference),
        ("the reference kernels", device.reference),
        ("CMSIS-NN for DSP", device.cmsis_nn_dsp),
        ("CMSIS-NN for MVE", device.cmsis_nn_mve),
    ];
    for (build, computed) in builds {
        let measured = u64::from(sizes.get_u32_le());
        let is_refused = measured == 0;
        let mut most = measured + unnoticed_shortage(label, computed);
        if build != "the wheel" && label.contains("fully_connected") {
            most += DENSE_OPTIONS_GROWTH;
        }
        if !is_refused && !(measured..=most).contains(&computed.bytes) {
            return Err(format!("{build}: {measured} bytes, not {computed:?}").into());
        }
    }
    Ok(())
}

/// By how much an arena can be too small without Micro failing to allocate.
fn unnoticed_shortage(label: &str, computed: Allocation) -> u64 {
    if label == "elu f32" {
        ELU_TABLE
    } else if OVERWRITING_KERNELS.iter().any(|name| label.contains(name)) {
        computed.startup_bytes
    } else {
        0
    }
}

//! A scratch folder with the example in it, and the binary run there.

use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tflc::Array;

pub struct Sandbox(tempfile::TempDir);

/// What a command has printed.
pub struct Printed {
    pub stdout: String,
    pub stderr: String,
}

impl Printed {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

pub fn testdata(path: &str) -> PathBuf {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    package.join("../testdata").join(path)
}

impl Sandbox {
    /// Holds `model.pb`, `calibration.npz`, `samples.npz` and `expected.npz`.
    pub fn new() -> Self {
        let sandbox = Self(tempfile::tempdir().unwrap());
        sandbox.copy("example", "");
        sandbox
    }

    /// Copies the content of a folder under `testdata` into a folder of the sandbox.
    pub fn copy(&self, from_testdata: &str, to: &str) {
        for file in fs::read_dir(testdata(from_testdata)).unwrap() {
            let file = file.unwrap();
            let name = file.file_name().into_string().unwrap();
            let copy = Path::new(to).join(&name);
            if file.path().is_dir() {
                self.copy(&format!("{from_testdata}/{name}"), copy.to_str().unwrap());
            } else {
                self.write(copy, fs::read(file.path()).unwrap());
            }
        }
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn read_text(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Writes a compressed archive of these keys and `.npy` files.
    pub fn write_npz(&self, name: &str, arrays: &[(&str, &[u8])]) {
        let mut archive = zip::ZipWriter::new(fs::File::create(self.path(name)).unwrap());
        for (key, npy) in arrays {
            let options = zip::write::SimpleFileOptions::DEFAULT;
            archive.start_file(format!("{key}.npy"), options).unwrap();
            archive.write_all(npy).unwrap();
        }
        archive.finish().unwrap();
    }

    pub fn array(&self, npz: impl AsRef<Path>, key: &str) -> Array {
        let mut archive = zip::ZipArchive::new(fs::File::open(self.path(npz)).unwrap()).unwrap();
        let mut entry = archive.by_name(&format!("{key}.npy")).unwrap();
        let mut npy = Vec::new();
        entry.read_to_end(&mut npy).unwrap();
        Array::from_npy(npy).unwrap()
    }

    /// The arguments are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tflc"));
        command.args(arguments.split_whitespace());
        command.current_dir(self.0.path());
        command
    }

    /// Runs a command that has to end with `status`.
    #[track_caller]
    pub fn expect(&self, status: i32, arguments: &str) -> Printed {
        let output = self.command(arguments).output().unwrap();
        let stdout = String::from_utf8(output.stdout).unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        let found = output.status.code();
        assert_eq!(found, Some(status), "tflc {arguments}\n{stdout}{stderr}");
        Printed { stdout, stderr }
    }

    /// Runs a command that has to end with status 2, and with `cause` in its message.
    #[track_caller]
    pub fn expect_error(&self, arguments: &str, cause: &str) {
        assert_says(&self.expect(2, arguments).stderr, cause);
    }

    /// The JSON report of a command that succeeds.
    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        self.expect(0, &format!("{arguments} --json")).json()
    }

    /// The file that `convert` writes with these arguments, which stays as `out.tflite`.
    #[track_caller]
    pub fn convert(&self, arguments: &str) -> Vec<u8> {
        self.expect(0, &format!("convert -o out.tflite {arguments}"));
        self.read("out.tflite")
    }

    /// One output of `run`, whose file stays as `out.npz`.
    #[track_caller]
    pub fn run(&self, arguments: &str, output: &str) -> Vec<f32> {
        self.expect(0, &format!("run -o out.npz {arguments}"));
        self.array("out.npz", output).to_f32().unwrap()
    }

    /// A model's SQNR in dB against the outputs that TensorFlow gave for the example.
    ///
    /// It is computed here, so that it can be used to test tflc's own figure.
    #[track_caller]
    pub fn sqnr(&self, model: &str) -> f32 {
        let found = self.run(&format!("{model} --data samples.npz"), "logits");
        let expected = self.array("expected.npz", "logits").to_f32().unwrap();
        assert_eq!(found.len(), expected.len());
        let mut signal = 0.0;
        let mut noise = 0.0;
        for (found, expected) in found.iter().zip(&expected) {
            signal += expected.powi(2);
            noise += (found - expected).powi(2);
        }
        10.0 * (signal / noise).log10()
    }
}

/// An `.npy` file as NumPy writes it, with the elements at byte 128.
pub fn npy(descr: &str, fortran_order: bool, shape: &[usize], bytes: &[u8]) -> Vec<u8> {
    let order = if fortran_order { "True" } else { "False" };
    let sizes: String = shape.iter().map(|size| format!("{size}, ")).collect();
    let dictionary =
        format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': ({sizes}), }}");
    let header = format!("{dictionary:<117}\n");
    [b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes(), bytes].concat()
}

/// An `.npy` file of float32 values.
pub fn floats(shape: &[usize], values: &[f32]) -> Vec<u8> {
    Array::from_f32(shape, values).unwrap().to_npy()
}

/// The items of a list in a JSON report.
#[track_caller]
pub fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

/// A number in a JSON report.
#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[track_caller]
pub fn assert_says(text: &str, phrase: &str) {
    assert!(text.contains(phrase), "{phrase:?} is not in:\n{text}");
}

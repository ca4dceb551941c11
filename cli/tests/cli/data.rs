//! The forms that samples come in, seen through graphs that hand their inputs back.

use crate::sandbox::{Sandbox, assert_says, floats, npy, testdata};

const ECHO: &str = r#"
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "y" op: "Identity" input: "x" attr { key: "T" value { type: DT_FLOAT } } }
"#;
const SECOND_INPUT: &str = r#"
node { name: "w" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "z" op: "Sub" input: "y" input: "w" attr { key: "T" value { type: DT_FLOAT } } }
"#;
const VALUES: [f32; 6] = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("echo.pbtxt", ECHO);
    sandbox
}

#[test]
fn every_form_of_arrays_gives_the_same_samples() {
    let sandbox = sandbox();
    sandbox.write("plain.npy", floats(&[3, 2], &VALUES));
    sandbox.write("batched.data", floats(&[3, 1, 2], &VALUES));
    sandbox.write("double.npy", npy(">f8", false, &[3, 2], VALUES.map(|v| f64::from(v).to_be_bytes()).as_flattened()));
    let columns = npy("|u1", true, &[3, 2], &[1, 3, 5, 2, 4, 6]);
    sandbox.write("fortran.npy", &columns);
    sandbox.write_npz("compressed.npz", &[("labels", npy("|O", false, &[3], b"")), ("x", columns)]);
    sandbox.write("folder/a.NPY", floats(&[1, 2], &VALUES[..2]));
    sandbox.write("folder/b/more.npy", floats(&[2, 2], &VALUES[2..]));
    sandbox.write("folder/README", "stray");
    for data in ["plain.npy", "batched.data", "double.npy", "fortran.npy", "compressed.npz", "folder"] {
        let arguments = format!("echo.pbtxt --input-node x=1x2 --data {data}");
        assert_eq!(sandbox.run(&arguments, "y"), VALUES, "{data}");
        assert_eq!(sandbox.array("out.npz", "y").shape(), [3, 1, 2], "{data}");
        assert_eq!(sandbox.run(&format!("{arguments} --max-samples 2"), "y"), VALUES[..4], "{data}");
    }
}

#[test]
fn arrays_feed_the_inputs_of_their_names() {
    let sandbox = sandbox();
    sandbox.write("two.pbtxt", [ECHO, SECOND_INPUT].concat());
    sandbox.write_npz("data.npz", &[("w", floats(&[2], &[1.0, 2.0])), ("x", floats(&[2], &[10.0, 20.0]))]);
    assert_eq!(sandbox.run("two.pbtxt --input-node x=1 --input-node w=1 --data data.npz", "z"), [9.0, 18.0]);
}

#[test]
fn images_are_read_as_pillow_reads_them() {
    let sandbox = sandbox();
    sandbox.copy("images/pictures", "photos");
    sandbox.write("photos/Thumbs.db", "stray");
    sandbox.write("photos/._plain.JPG", "stray");
    for resize in ["stretch", "crop"] {
        let expected = sandbox.array(testdata("images/expected.npz"), resize).to_f32().unwrap();
        let found = sandbox.run(&format!("echo.pbtxt --input-node x=1x12x12x3 --data photos --resize {resize}"), "y");
        assert_eq!(found.len(), expected.len());
        let worst = found.iter().zip(&expected).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
        assert!(worst <= 4.0, "{resize}: off by {worst} of 255");
    }
}

#[test]
fn images_are_reordered_and_then_normalized() {
    let sandbox = sandbox();
    sandbox.copy("images/pictures", "photos");
    let arguments = "echo.pbtxt --input-node x=1x1x1x3 --data photos/plain.JPG";
    let [red, green, blue] = sandbox.run(arguments, "y")[..] else { panic!() };
    let normalized = sandbox.run(&format!("{arguments} --channel-order bgr --mean 1,2,3 --std 4"), "y");
    assert_eq!(normalized, [(blue - 1.0) / 4.0, (green - 2.0) / 4.0, (red - 3.0) / 4.0]);
}

#[test]
fn bad_samples_are_named() {
    let sandbox = sandbox();
    sandbox.write("nan.npy", floats(&[3, 2], &[1.0, 2.0, 3.0, 4.0, f32::NAN, 6.0]));
    sandbox.write("infinite/a.npy", floats(&[3, 2], &VALUES));
    sandbox.write("infinite/b.npy", floats(&[2, 2], &[1.0, 2.0, f32::INFINITY, 4.0]));
    sandbox.write("shape.npy", floats(&[2, 3], &VALUES));
    sandbox.write("none.npy", floats(&[0, 2], &[]));
    sandbox.write("nothing/notes.txt", "");
    sandbox.write("objects.npy", npy("|O", false, &[3], b"\x80\x04"));
    sandbox.write("data.pkl", b"\x80\x04\x95");
    sandbox.write("short.npy", &floats(&[3, 2], &VALUES)[..70]);
    sandbox.write("short.npz", &sandbox.read("samples.npz")[..9000]);
    sandbox.write_npz("names.npz", &[("a", floats(&[3, 2], &VALUES)), ("b", floats(&[3, 2], &VALUES))]);
    for (data, cause) in [
        ("nan.npy", "nan.npy: sample 2 of `x`: it holds NaN"),
        ("infinite", "b.npy: sample 1 of `x`: it holds infinity"),
        ("shape.npy", "shape 2x3 does not hold samples for the input `x` (1x2)"),
        ("none.npy", "no samples"),
        ("nothing", "no samples"),
        ("objects.npy", "pickled"),
        ("data.pkl", "pickle"),
        ("short.npy", "truncated"),
        ("short.npz", "truncated"),
        ("names.npz", "no array for the input `x`, only `a`, `b`"),
        ("absent.npz", "cannot read absent.npz"),
    ] {
        let arguments =
            format!("convert echo.pbtxt --input-node x=1x2 -o out.tflite --quantize int8 --calibration {data}");
        assert_says(&sandbox.expect(2, &arguments).1, cause);
    }
    assert!(!sandbox.path("out.tflite").exists());
}

#[test]
fn a_truncated_image_is_named() {
    let sandbox = sandbox();
    sandbox.copy("images/pictures", "photos");
    for name in ["plain.JPG", "palette.PNG"] {
        let whole = sandbox.read(&format!("photos/{name}"));
        sandbox.write("photos/cut.jpg", &whole[..whole.len() - 60]);
        let (_, message) = sandbox.expect(2, "run echo.pbtxt --input-node x=1x8x8x3 --data photos -o out.npz");
        assert_says(&message, "cut.jpg: the image is truncated");
    }
}

#[test]
fn poor_calibration_data_gets_a_warning() {
    let sandbox = sandbox();
    sandbox.write("few.npy", floats(&[3, 2], &VALUES));
    sandbox.write("constant.npy", floats(&[50, 2], &[0.0; 100]));
    for (data, warning) in
        [("few.npy", "warning: only 3"), ("constant.npy", "warning: the calibration data is constant")]
    {
        let arguments =
            format!("convert echo.pbtxt --input-node x=1x2 -o out.tflite --quantize int8 --calibration {data}");
        assert_says(&sandbox.expect(0, &arguments).1, warning);
    }
}

//! The `tflc` binary.

fn main() -> std::process::ExitCode {
    tflc::command_line(std::env::args_os()).into()
}

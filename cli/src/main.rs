//! The `tflc` binary.

fn main() -> std::process::ExitCode {
    if let Ok(program) = std::env::current_exe() {
        tflc::set_worker_command(program, Vec::new());
    }
    tflc::command_line(std::env::args_os()).into()
}

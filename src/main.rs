use std::process::ExitCode;

/// Embedded here and not in the library, so that the trainer does not need its own output to compile.
static BUILT_IN_MODEL: &[u8] = include_bytes!("../models/road/detector.onnx");

fn main() -> ExitCode {
    hiproto_edge::logging::init();
    // SAFETY: no thread has been started.
    hiproto_edge::logging::exit_code(unsafe { hiproto_edge::cli::run(BUILT_IN_MODEL) })
}

use std::process::ExitCode;

use hiproto_edge::{
    cli::{self, BuiltIn},
    logging,
};

/// Embedded here and not in the library, so that the trainer does not need its own output to compile.
const BUILT_IN: BuiltIn = BuiltIn {
    detector: include_bytes!("../models/road/detector.onnx"),
    enhanced: include_bytes!("../models/road/enhanced.onnx"),
};

fn main() -> ExitCode {
    logging::init();
    // SAFETY: no thread has been started.
    logging::exit_code(unsafe { cli::run(BUILT_IN) })
}

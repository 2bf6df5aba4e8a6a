//! How both programs talk on stderr.

use std::{io::Write, process::ExitCode};

use log::Level;

/// Plain lines; `RUST_LOG=debug` gives more of them.
pub fn init() {
    env_logger::Builder::from_env(env_logger::Env::default().default_filter_or("info"))
        .format(|out, record| match record.level() {
            Level::Error => writeln!(out, "error: {}", record.args()),
            Level::Warn => writeln!(out, "warning: {}", record.args()),
            _ => writeln!(out, "{}", record.args()),
        })
        .init();
}

/// Reports a failure as one message with its causes, whatever the log level.
pub fn exit_code(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    let _ = writeln!(std::io::stderr(), "error: {}", format!("{error:#}").trim_end());
    ExitCode::FAILURE
}

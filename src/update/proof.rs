//! Proves a model in a process of its own, so that one that crashes or hangs cannot blind the vehicle.

use std::{
    io::{Read, Seek},
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

use crate::infer::runtime;

const TIME_LIMIT: Duration = Duration::from_secs(300);

/// Runs `model check`, which calls [`crate::detector::prove`]. Returns the reason if the model fails;
/// an error means that it could not be tried.
pub fn objection(folder: &Path) -> Result<Option<String>> {
    let mut said = tempfile::tempfile_in(folder)?;
    // This path holds even after a package upgrade has replaced the program.
    let mut check = Command::new("/proc/self/exe");
    check.arg0("hiproto-edge").args(["model", "check"]).arg(std::path::absolute(folder)?);
    check.env("ORT_DYLIB_PATH", runtime::library().context("ONNX Runtime is not loaded")?).env("RUST_LOG", "off");
    // Its own group, so that Ctrl-C at the daemon's terminal is not taken for a crash.
    check.process_group(0).stdin(Stdio::null()).stdout(said.try_clone()?).stderr(Stdio::null());
    let mut child = check.spawn().context("cannot start the check of the model")?;
    // SAFETY: it takes no pointers. Detection comes first.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, child.id(), 5) };
    let started = Instant::now();
    let status = loop {
        match child.try_wait()? {
            Some(status) => break status,
            None if started.elapsed() < TIME_LIMIT => thread::sleep(Duration::from_millis(20)),
            None => {
                child.kill()?;
                child.wait()?;
                return Ok(Some(format!("it did not finish its known picture in {} s", TIME_LIMIT.as_secs())));
            }
        }
    };
    let mut verdict = String::new();
    said.rewind().and_then(|()| said.read_to_string(&mut verdict))?;
    match (status.code(), std::os::unix::process::ExitStatusExt::signal(&status)) {
        (Some(0), _) => Ok(None),
        (Some(_), _) if !verdict.is_empty() => Ok(Some(verdict.trim().into())),
        (_, Some(libc::SIGSEGV | libc::SIGBUS | libc::SIGABRT | libc::SIGILL | libc::SIGFPE)) => {
            Ok(Some(format!("it crashed on its known picture ({status})")))
        }
        _ => anyhow::bail!("the check of the model was cut short ({status})"),
    }
}

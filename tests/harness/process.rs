//! Runs an external program with a deadline.

use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use super::CommandOutput;

/// The timeout is long because a browser's first start on a busy machine is slow.
const TIMEOUT: Duration = Duration::from_secs(120);

#[track_caller]
pub fn run_to_completion(command: &mut Command) -> CommandOutput {
    run_within(TIMEOUT, command)
}

/// Runs `command` until it exits. After `timeout`, kills the process and fails the test.
#[track_caller]
pub fn run_within(timeout: Duration, command: &mut Command) -> CommandOutput {
    let files = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
    let [stdout, stderr] =
        files.each_ref().map(|file| File::options().append(true).open(file).unwrap());
    let mut child = command.stdin(Stdio::null()).stdout(stdout).stderr(stderr).spawn().unwrap();
    let deadline = Instant::now() + timeout;
    while child.try_wait().unwrap().is_none() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(10));
    }
    let _ = child.kill();
    let [stdout, stderr] = files.map(|file| fs::read(file).unwrap());
    let run =
        CommandOutput::from(std::process::Output { status: child.wait().unwrap(), stdout, stderr });
    assert!(Instant::now() < deadline, "{command:?} did not end: {run:#?}");
    run
}

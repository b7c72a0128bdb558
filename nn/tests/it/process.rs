//! Tests that need a process of their own.

use std::env;
use std::process::Command;

const ARGUMENT: &str = "ABACA_TEST_ARGUMENT";

/// The command that runs the current test again, alone, with an [`argument`].
pub fn rerun(argument: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(env::current_exe().expect("the test has a path"));
    let name = std::thread::current().name().expect("a test's thread has its name").to_owned();
    command.args([&name, "--exact"]).env(ARGUMENT, argument);
    command
}

/// What [`rerun`] was given, in the process that it started.
pub fn argument() -> Option<std::ffi::OsString> {
    env::var_os(ARGUMENT)
}

/// Runs a test where no other shares the pool's statistics.
pub fn alone(test: impl FnOnce() -> abaca_autograd::Result<()>) {
    if argument().is_some() {
        return test().unwrap();
    }
    let output = rerun("alone").output().expect("the test can start");
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("1 passed"), "{report}");
}

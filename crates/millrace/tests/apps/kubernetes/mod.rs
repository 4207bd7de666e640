//! What is in `deploy/`, and the fleet's Kubernetes driver. `tests/kubernetes` has the stand-ins.

mod chart;
mod cluster;
mod image;
mod instances;
mod traffic;

use std::path::{Path, PathBuf};
use std::process::Command;

const BINARY: &str = env!("CARGO_BIN_EXE_millrace");

fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// Runs the arguments that follow as a container would, with Millrace on its `PATH`.
fn contained(scratch: &Path, directory: &str, mounts: &[(PathBuf, &str)]) -> Command {
    let mut command = Command::new(source("tests/kubernetes/contain"));
    command.env_clear().arg(scratch.join("root")).args(["localhost", directory]);
    command.args(mounts.iter().map(|(from, to)| format!("{}:{to}", from.display())));
    command.arg(format!("{BINARY}:/usr/local/bin/millrace")).arg("--");
    command
}

/// All that it printed, as an error if it failed.
fn outcome(command: &mut Command) -> Result<String, String> {
    let output = command.output().expect("a program");
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() { Ok(text) } else { Err(text) }
}

#[test]
fn systemd_finds_nothing_wrong_with_the_unit() {
    let scratch = tempfile::tempdir().unwrap();
    let unit = (source("deploy/systemd/millrace.service"), "/work/millrace.service");
    let mut verify = contained(scratch.path(), "/work", &[unit]);
    verify.args(["systemd-analyze", "verify", "/work/millrace.service"]);
    assert_eq!(outcome(&mut verify), Ok(String::new()));
}

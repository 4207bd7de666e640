//! A child process that cannot outlive its owner.

use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::wait_for_some;

/// Waits for the end of a pipe that only the owner holds, then cleans up in the owner's place.
const WATCHDOG: &str =
    r#"trap '' HUP INT TERM; read -r _; kill -9 "$1"; [ -z "$2" ] || { sleep 1; rm -rf "$2"; }"#;

/// A child that is killed when this is dropped, and also when the owner ends without dropping it:
/// by an abort, by a signal, or because it was kept in a `static`.
#[derive(Debug)]
pub struct Process {
    child: Child,
    watchdog: Child,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_in(command, Path::new(""))
    }

    /// Like `spawn`; `scratch` is removed too if the owner ends without dropping this.
    pub(crate) fn spawn_in(command: &mut Command, scratch: &Path) -> Self {
        let child = command
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
        let watchdog = Command::new("sh")
            .args(["-c", WATCHDOG, "watchdog", &child.id().to_string()])
            .arg(scratch)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .expect("a shell to watch the child");
        Self { child, watchdog }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// How the child ended, or `None` while it runs.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().expect("the child's status")?;
        // The id may now go to a stranger, whom the watchdog must not kill.
        end(&mut self.watchdog);
        Some(status)
    }

    /// Waits until the child ends by itself.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for_some(|| self.exit_status())
    }

    /// Sends SIGTERM and waits until the child ends.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait()
    }

    pub(crate) fn signal(&mut self, signal: Signal) {
        if self.exit_status().is_none() {
            kill_process(Pid::from_child(&self.child), signal).expect("the child takes signals");
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        end(&mut self.watchdog);
        end(&mut self.child);
    }
}

/// Kills and reaps `child`. Both fail only when it is gone already.
fn end(child: &mut Child) {
    let _ = child.kill();
    let _ = child.wait();
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    #[test]
    fn the_child_dies_when_its_owner_vanishes() {
        let mut process = Process::spawn(Command::new("sleep").arg("600"));
        drop(process.watchdog.stdin.take());
        assert_eq!(process.wait().signal(), Some(Signal::KILL.as_raw()));
    }
}

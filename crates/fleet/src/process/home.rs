//! One broker's directory, and the process that runs in it.
//!
//! A broker gets a locked file as its standard input, so the lock is held exactly as long as the
//! broker lives, whatever becomes of the fleet. Only then is the `pid` file believed. An id that has
//! since gone to a stranger, as after a reboot, is therefore never signalled.

use std::env;
use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process_group};

use super::{create_directory, if_present, put};
use crate::driver::{DriverError, Presence, Workload};

const LOCK: &str = "lock";
const PID: &str = "pid";
const REVISION: &str = "revision";
/// Its age is that of the first SIGTERM.
const STOPPING: &str = "stopping";
const SETTINGS: &str = "server.properties";
const LOG: &str = "log";

/// The broker writes its own id, so a fleet that dies while it starts one does not lose track of it.
const LAUNCHER: &str = r#"echo $$ > pid.new && mv pid.new pid && exec "$@""#;
const STOP_GRACE: Duration = Duration::from_secs(30);
/// A longer log is set aside at the next start.
const LOG_BYTES: u64 = 16 << 20;
const LAST_WORDS_BYTES: u64 = 400;

pub(super) struct Home(pub PathBuf);

impl Home {
    pub fn presence(&self) -> io::Result<Presence> {
        Ok(match (self.is_alive()?, self.0.join(STOPPING).exists()) {
            (true, true) => Presence::Stopping,
            (true, false) => {
                Presence::Running { revision: fs::read_to_string(self.0.join(REVISION))? }
            }
            (false, true) => Presence::Stopped { failure: None },
            (false, false) => Presence::Stopped { failure: if_present(self.last_words())? },
        })
    }

    pub fn start(&self, program: &Path, workload: &Workload) -> Result<Child, DriverError> {
        create_directory(&self.0)?;
        let lock = File::options().read(true).append(true).create(true).open(self.0.join(LOCK))?;
        lock.try_lock().map_err(io::Error::from)?;
        if_present(fs::remove_file(self.0.join(PID)))?;
        put(&self.0, SETTINGS, 0o600, &workload.properties()?)?;
        put(&self.0, REVISION, 0o600, workload.revision().as_bytes())?;
        let log = self.0.join(LOG);
        if fs::metadata(&log).is_ok_and(|it| it.len() > LOG_BYTES) {
            fs::rename(&log, log.with_extension("old"))?;
        }
        let log = File::options().create(true).append(true).open(log)?;
        // Last, since without it a broker that does not run counts as one that failed.
        if_present(fs::remove_file(self.0.join(STOPPING)))?;
        let child = Command::new("/bin/sh")
            .args(["-c", LAUNCHER, "sh"])
            .arg(program)
            .arg("serve")
            .arg(self.0.join(SETTINGS))
            .arg("--override=log.dirs=data")
            .current_dir(&self.0)
            // The fleet's variables may hold its credentials.
            .env_clear()
            .envs(env::var_os("PATH").map(|path| ("PATH", path)))
            .stdin(lock)
            .stdout(log.try_clone()?)
            .stderr(log)
            // Ctrl-C then reaches only the fleet.
            .process_group(0)
            .spawn();
        Ok(child?)
    }

    pub fn stop(&self) -> io::Result<()> {
        let mark = self.0.join(STOPPING);
        let told = match if_present(fs::metadata(&mark))? {
            Some(mark) => mark,
            None => File::create(&mark)?.metadata()?,
        };
        let is_overdue = told.modified()?.elapsed().is_ok_and(|waited| waited > STOP_GRACE);
        let id = if_present(fs::read_to_string(self.0.join(PID)))?;
        // The group 1 would mean every process.
        let id = id.and_then(|text| text.trim().parse::<i32>().ok()).filter(|id| *id > 1);
        let (Some(group), true) = (id.and_then(Pid::from_raw), self.is_alive()?) else {
            return Ok(());
        };
        match kill_process_group(group, if is_overdue { Signal::KILL } else { Signal::TERM }) {
            Ok(()) | Err(Errno::SRCH) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    fn is_alive(&self) -> io::Result<bool> {
        let Some(lock) = if_present(File::open(self.0.join(LOCK)))? else { return Ok(false) };
        match lock.try_lock() {
            Ok(()) => lock.unlock().map(|()| false),
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn last_words(&self) -> io::Result<String> {
        let (mut log, mut tail) = (File::open(self.0.join(LOG))?, Vec::new());
        log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(LAST_WORDS_BYTES)))?;
        log.take(LAST_WORDS_BYTES).read_to_end(&mut tail)?;
        let tail = String::from_utf8_lossy(&tail);
        Ok(format!("it ended, and its log ends with {:?}", tail.lines().last().unwrap_or_default()))
    }
}

#[test]
fn a_process_that_has_a_dead_brokers_id_is_not_signalled() -> io::Result<()> {
    use std::os::unix::process::ExitStatusExt;

    let directory = tempfile::tempdir()?;
    let home = Home(directory.path().to_owned());
    let mut stranger = Command::new("sleep").arg("60").process_group(0).spawn()?;
    fs::write(home.0.join(PID), stranger.id().to_string())?;
    fs::write(home.0.join(LOCK), "")?;
    let stopped = home.stop();
    stranger.kill()?;
    assert_eq!(stranger.wait()?.signal(), Some(Signal::KILL.as_raw()));
    assert_eq!(home.presence()?, Presence::Stopped { failure: None });
    stopped
}

//! A node with `--fleet`, whose instances end with the test.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::{Host, Node};

/// Brokers are made to outlive their fleet. So this waits for the end of a pipe that only the test
/// holds, and for the fleet's own end, and then kills each broker that still holds its lock.
const WATCHDOG: &str = r#"trap '' HUP INT TERM; read -r _
flock -w 10 "$1/instances/_lock" true
for home in "$1"/instances/*/broker-*; do
  for attempt in 1 2 3 4 5; do
    flock -w 0.2 "$home/lock" true && break
    kill -9 "-$(cat "$home/pid")"
  done
done
rm -rf "$1""#;

pub struct Fleet {
    pub node: Node,
    binary: PathBuf,
    watchdog: Child,
    dir: TempDir,
}

impl Fleet {
    /// The script of a version that stands for a release with a lower feature level.
    pub const LEVEL_2: &str = r#"exec "$millrace" "$@" --override cluster.feature.level.max=2"#;

    #[track_caller]
    pub fn start(binary: impl AsRef<Path>, settings: &[(&str, &str)]) -> Self {
        let dir = TempDir::with_prefix("fleet-").expect("a temporary directory");
        let mut watchdog = Command::new("sh");
        watchdog.args(["-c", WATCHDOG, "watchdog"]).arg(dir.path());
        watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let mut node = Node::new(&Host::loopback(), binary.as_ref());
        for (key, name) in
            [("fleet.directory", "instances"), ("fleet.versions.directory", "versions")]
        {
            fs::create_dir(dir.path().join(name)).expect("a directory");
            node.set(key, &dir.path().join(name).to_string_lossy());
        }
        node.add_argument("--fleet");
        node.set_all(settings);
        let watchdog = watchdog.spawn().expect("a shell to watch the brokers");
        let mut fleet = Self { node, binary: binary.as_ref().to_owned(), watchdog, dir };
        fleet.node.restart();
        fleet
    }

    /// Adds a version that is a shell script, in which `$millrace` is the real binary.
    pub fn add_version(&self, name: &str, script: &str) {
        let path = self.dir.path().join("versions").join(name);
        let text = format!("#!/bin/sh\nmillrace='{}'\n{script}\n", self.binary.display());
        fs::write(&path, text).expect("a script");
        fs::set_permissions(&path, Permissions::from_mode(0o755)).expect("an executable");
    }

    /// Adds a version that is another build of Millrace.
    pub fn add_build(&self, name: &str, binary: &Path) {
        symlink(binary, self.dir.path().join("versions").join(name)).expect("a link");
    }

    /// The directories of an instance's brokers, in order.
    pub fn homes(&self, instance: &str) -> Vec<PathBuf> {
        let named = |path: &PathBuf, start: &str| {
            path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(start))
        };
        let inside = |path: PathBuf| fs::read_dir(path).into_iter().flatten().flatten();
        let instances = inside(self.dir.path().join("instances")).map(|entry| entry.path());
        let homes = instances.filter(|path| named(path, instance)).flat_map(inside);
        let mut homes = Vec::from_iter(homes.map(|it| it.path()).filter(|it| named(it, "broker-")));
        homes.sort();
        homes
    }

    /// The process id that each broker last had, or 0 while it is being started.
    pub fn pids(&self, instance: &str) -> Vec<i32> {
        let pid = |home: PathBuf| fs::read_to_string(home.join("pid")).ok()?.trim().parse().ok();
        self.homes(instance).into_iter().map(|home| pid(home).unwrap_or(0)).collect()
    }

    /// The executable that each broker was started from.
    pub fn programs(&self, instance: &str) -> Vec<PathBuf> {
        let program = |pid: i32| {
            let listing =
                Command::new("ps").args(["-ww", "-o", "args=", "-p", &pid.to_string()]).output();
            let line = String::from_utf8(listing.expect("ps").stdout).expect("text");
            PathBuf::from(line.split_once(" serve ").expect("a running broker").0)
        };
        self.pids(instance).into_iter().map(program).collect()
    }

    /// `kill -9` of a broker that runs.
    #[track_caller]
    pub fn kill_broker(&self, instance: &str, broker: usize) {
        let pid = Pid::from_raw(self.pids(instance)[broker - 1]).expect("a running broker");
        kill_process(pid, Signal::KILL).expect("a running broker");
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        self.node.kill();
        for home in self.homes("").iter().filter(|_| thread::panicking()) {
            let log = fs::read_to_string(home.join("log")).unwrap_or_default();
            let lines = Vec::from_iter(log.lines());
            let tail = lines[lines.len().saturating_sub(15)..].join("\n");
            eprintln!("---- log of {} ----\n{tail}", home.display());
        }
        // Waiting closes the pipe.
        let _ = self.watchdog.wait();
    }
}

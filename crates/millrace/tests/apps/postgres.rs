//! A PostgreSQL server of the test's own, on loopback, with logical decoding.

use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use millrace_harness::{Port, Process, wait_for};
use tempfile::TempDir;

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    _server: Process,
    port: Port,
    dir: TempDir,
}

impl Postgres {
    pub fn start() -> Self {
        let (port, dir) = (Port::reserve(), TempDir::new().expect("a temporary directory"));
        if is_root() {
            chown(&dir, Some(NOBODY), Some(NOBODY)).expect("a new owner");
        }
        let options = ["--auth=trust", "--username=postgres", "--encoding=UTF8", "--no-locale"];
        run(program("initdb", dir.path()).args(options).args(["--no-sync", "data"]));

        let mut server = program("postgres", dir.path());
        server.args(["-D", "data", "-h", "127.0.0.1", "-p", &port.address().port().to_string()]);
        server.args(["--wal_level=logical", "--unix_socket_directories="]).stderr(Stdio::null());
        // In the data directory, so that nothing outlives a kill.
        server.arg("--dynamic_shared_memory_type=mmap");
        let postgres = Self { _server: Process::spawn(&mut server), port, dir };
        wait_for(|| postgres.psql("select").output().expect("psql").status.success());
        postgres
    }

    pub fn port(&self) -> u16 {
        self.port.address().port()
    }

    /// Runs the statements as one transaction, and gives the rows, with `|` between columns.
    #[track_caller]
    pub fn execute(&self, sql: &str) -> String {
        run(&mut self.psql(sql))
    }

    fn psql(&self, sql: &str) -> Command {
        let mut psql = program("psql", self.dir.path());
        psql.args(["-XAtq", "-U", "postgres", "-h", "127.0.0.1", "-p", &self.port().to_string()]);
        psql.args(["-c", sql]);
        psql
    }
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// From the `PATH`, or from where Debian keeps the server.
fn program(name: &str, directory: &Path) -> Command {
    let debian = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let path = env::var_os("PATH").unwrap_or_default();
    let mut places = env::split_paths(&path).chain(debian.map(|it| it.path().join("bin")));
    let place = places.find(|place| place.join(name).exists());
    let mut command =
        Command::new(place.expect("PostgreSQL: run scripts/test debezium").join(name));
    command.env_clear().current_dir(directory);
    if is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

#[track_caller]
fn run(command: &mut Command) -> String {
    let output = command.output().expect("a program of PostgreSQL");
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

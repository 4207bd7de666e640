//! A PostgreSQL server of the test's own, on loopback, with logical decoding.

use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use millrace_harness::{Credential, Port, Process, wait_for};
use tempfile::TempDir;

/// PostgreSQL refuses to run as root.
pub const NOBODY: u32 = 65534;

pub struct Postgres {
    server: Process,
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

        let mut postgres = Self { server: serve(&port, &dir), port, dir };
        postgres.recover();
        postgres
    }

    /// Ends it without a checkpoint or a word to its clients.
    pub fn crash(&mut self) {
        run(program("pg_ctl", self.dir.path()).args(["stop", "-D", "data", "-m", "immediate"]));
        self.server.wait();
    }

    /// Starts it unless it runs, and waits until it answers.
    pub fn recover(&mut self) {
        if self.server.exit_status().is_some() {
            self.server = serve(&self.port, &self.dir);
        }
        wait_for(|| self.psql("select").output().expect("psql").status.success());
    }

    /// From now on `user` needs TLS and its password.
    pub fn guard(&self, user: &str, own: &Credential) {
        let data = self.dir.path().join("data");
        for (name, source) in [("server.crt", &own.certificate_file), ("server.key", &own.key_file)]
        {
            let file = data.join(name);
            fs::copy(source, &file).expect("a copy");
            fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).expect("a private file");
            if is_root() {
                chown(&file, Some(NOBODY), Some(NOBODY)).expect("a new owner");
            }
        }
        let rules = format!(
            "host all postgres 127.0.0.1/32 trust\nhostssl all {user} 127.0.0.1/32 scram-sha-256\n"
        );
        fs::write(data.join("pg_hba.conf"), rules).expect("new rules");
        self.execute("alter system set ssl = on");
        self.execute("select pg_reload_conf()");
        wait_for(|| self.execute("show ssl") == "on\n");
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

fn serve(port: &Port, dir: &TempDir) -> Process {
    let mut server = program("postgres", dir.path());
    server.args(["-D", "data", "-h", "127.0.0.1", "-p", &port.address().port().to_string()]);
    server.args(["--wal_level=logical", "--unix_socket_directories="]).stderr(Stdio::null());
    // In the data directory, so that nothing outlives a kill.
    Process::spawn(server.arg("--dynamic_shared_memory_type=mmap"))
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// From the `PATH`, or from where Debian keeps the server.
fn program(name: &str, directory: &Path) -> Command {
    let debian = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let path = env::var_os("PATH").unwrap_or_default();
    let mut places = env::split_paths(&path).chain(debian.map(|it| it.path().join("bin")));
    let place = places.find(|place| place.join(name).exists());
    let mut command =
        Command::new(place.expect("PostgreSQL: run scripts/install-peers postgres").join(name));
    unprivileged(&mut command, directory);
    command
}

pub fn unprivileged<'a>(command: &'a mut Command, directory: &Path) -> &'a mut Command {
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

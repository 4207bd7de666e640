//! An S3 server of the test's own: SeaweedFS, on loopback, with one bucket and one key.

use std::fs;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use serde_json::json;
use tempfile::TempDir;

use crate::{Port, Process, installed, wait_for};

/// Each has a port for HTTP and one for gRPC.
const SERVICES: [&str; 4] = ["s3", "filer", "master", "volume"];

pub struct Seaweed {
    process: Option<Process>,
    command: Command,
    ports: [[Port; 2]; 4],
    dir: TempDir,
}

impl Seaweed {
    pub const BUCKET: &str = "bucket";
    pub const ACCESS_KEY: &str = "test-access-key";
    pub const SECRET_KEY: &str = "test-secret-key";

    #[track_caller]
    pub fn start() -> Self {
        let dir = TempDir::new().expect("a temporary directory");
        let keys = json!({"accessKey": Self::ACCESS_KEY, "secretKey": Self::SECRET_KEY});
        let user = json!({"name": "test", "credentials": [keys], "actions": ["Admin"]});
        fs::write(dir.path().join("s3.json"), json!({"identities": [user]}).to_string())
            .expect("a file");

        let mut weed = Command::new(installed("seaweedfs").join("env/bin/weed"));
        weed.env_clear().current_dir(&dir).stdout(Stdio::null()).stderr(Stdio::null());
        weed.args(["-logtostderr", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]);
        weed.args([
            "-master.telemetry=false",
            "-master.peers=none",
            "-master.volumeSizeLimitMB=1024",
        ]);
        weed.args([
            "-volume.max=32",
            "-volume.minFreeSpace=100MiB",
            "-filer",
            "-filer.localSocket=filer.sock",
        ]);
        weed.args(["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-s3.localSocket=s3.sock"]);
        let ports = SERVICES.map(|service| {
            ["port", "port.grpc"].map(|option| {
                let port = Port::reserve();
                weed.arg(format!("-{service}.{option}={}", port.address().port()));
                port
            })
        });
        let mut server = Self { process: None, command: weed, ports, dir };
        server.restart();
        let [_, [filer, _], ..] = &server.ports;
        wait_for(|| create_bucket(filer).is_ok_and(|answer| answer.contains(" 201 ")));
        server
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Starts it on the same data and ports. It may refuse requests for a while yet.
    #[track_caller]
    pub fn restart(&mut self) {
        self.kill();
        self.process = Some(Process::spawn_in(&mut self.command, self.dir.path()));
        wait_for(|| TcpStream::connect(self.ports[0][0].address()).is_ok());
    }

    pub fn endpoint(&self) -> String {
        format!("http://{}", self.ports[0][0].address())
    }

    /// The `cloud.*` settings of a node that keeps its objects under `prefix`.
    pub fn node_settings(&self, prefix: &str) -> Vec<(&'static str, String)> {
        vec![
            ("cloud.url", format!("s3://{}/{prefix}", Self::BUCKET)),
            ("cloud.endpoint", self.endpoint()),
            ("cloud.access.key", Self::ACCESS_KEY.to_owned()),
            ("cloud.secret.key", Self::SECRET_KEY.to_owned()),
        ]
    }
}

impl Drop for Seaweed {
    /// No option moves these sockets.
    fn drop(&mut self) {
        for (service, [_, grpc]) in SERVICES.iter().zip(&self.ports) {
            let _ = fs::remove_file(format!(
                "/tmp/seaweedfs-{service}-grpc-{}.sock",
                grpc.address().port()
            ));
        }
    }
}

fn create_bucket(filer: &Port) -> io::Result<String> {
    let (mut stream, mut answer) = (TcpStream::connect(filer.address())?, String::new());
    write!(stream, "POST /buckets/{}/ HTTP/1.0\r\nContent-Length: 0\r\n\r\n", Seaweed::BUCKET)?;
    stream.read_to_string(&mut answer).map(|_| answer)
}

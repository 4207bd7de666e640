//! A broker with its threads, listeners and real disks.

use std::net::SocketAddr;
use std::sync::Arc;
use std::thread;

use millrace_disk::{Disk, FileDisk};
use millrace_log::Clock;
use millrace_metadata::Endpoint;
use millrace_peer::Tcp;
use millrace_settings::Settings;
use rustix::process::{Resource, getrlimit};
use tokio::runtime::{Builder, Handle};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::net::{Bound, Doorway, accept, warn_if_unreachable};
use crate::{Broker, Platform, StartError};

pub struct Node {
    broker: Arc<Broker>,
    listeners: Vec<(Arc<str>, SocketAddr)>,
    connections: TaskTracker,
    closing: CancellationToken,
    /// Ends the threads.
    _threads: DropGuard,
}

impl Node {
    /// Listens, recovers and serves. The present runtime gets the quorum and the timers.
    pub async fn start(settings: Settings) -> Result<Self, StartError> {
        let mut disks = Vec::new();
        for directory in &settings.log_dirs {
            let disk = FileDisk::open(directory)?;
            let size = disk.file_system_bytes()?;
            disks.push((Arc::new(disk) as Arc<dyn Disk>, size));
        }
        let (mut bound, mut endpoints) = (Vec::new(), Vec::new());
        for listener in &settings.listeners {
            let socket = Bound::new(listener, &settings)?;
            let advertised = listener.advertised(socket.address.port());
            let (name, tls) = (Arc::clone(&socket.name), socket.certificates.clone());
            tokio::spawn(warn_if_unreachable(name, socket.address, advertised.clone(), tls));
            endpoints.push(Endpoint {
                listener: listener.name.clone(),
                host: advertised.host,
                port: advertised.port,
            });
            bound.push(socket);
        }

        let ending = CancellationToken::new();
        let threads = ending.clone().drop_guard();
        let network = (0..settings.network_threads)
            .map(|number| spawn_runtime(format!("network-{number}"), &ending));
        let network = network.collect::<Result<Vec<_>, _>>()?;
        let platform = Platform {
            disks,
            network: Arc::new(Tcp),
            clock: Clock::system(),
            random: rand::make_rng(),
            commit_runtimes: network.clone(),
            upkeep_runtime: spawn_runtime("upkeep".into(), &ending)?,
            urgent_runtime: spawn_runtime("quorum".into(), &ending)?,
            cloud_runtime: spawn_runtime("cloud".into(), &ending)?,
            download_runtime: give_way(spawn_runtime("download".into(), &ending)?),
            open_store: crate::open_stores(&settings),
        };
        // The other descriptors are for the logs and the quorum.
        let descriptors =
            getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
        let doorway = Doorway::new(descriptors / 5 * 3);
        let broker = Broker::start(settings, endpoints, platform).await?;

        let listeners =
            bound.iter().map(|bound| (Arc::clone(&bound.name), bound.address)).collect();
        let (connections, closing) = (TaskTracker::new(), CancellationToken::new());
        for bound in bound {
            bound.certificates.iter().for_each(|it| broker.watch_certificates(it));
            let (broker, doorway) = (Arc::clone(&broker), Arc::clone(&doorway));
            connections.spawn(accept(
                bound,
                broker,
                network.clone(),
                doorway,
                connections.clone(),
                closing.clone(),
            ));
        }
        Ok(Self { broker, listeners, connections, closing, _threads: threads })
    }

    pub fn broker(&self) -> &Arc<Broker> {
        &self.broker
    }

    /// Each Kafka listener's name and the address that it is bound to.
    pub fn listeners(&self) -> &[(Arc<str>, SocketAddr)] {
        &self.listeners
    }

    /// Hands over, answers the writes under way, closes the connections and stores everything. Says whether
    /// all went well; the log has the rest.
    pub async fn stop(self) -> bool {
        self.broker.hand_over().await;
        self.closing.cancel();
        self.connections.close();
        // A client that takes no answers is not waited for.
        let _ =
            tokio::time::timeout(std::time::Duration::from_secs(5), self.connections.wait()).await;
        self.broker.stop().await
    }
}

/// Starts a thread that runs whatever is spawned on it, until `ending`.
fn spawn_runtime(name: String, ending: &CancellationToken) -> Result<Handle, StartError> {
    let runtime = Builder::new_current_thread()
        .enable_all()
        .thread_name("disk")
        .build()
        .map_err(StartError::Thread)?;
    let (handle, ending) = (runtime.handle().clone(), ending.clone());
    thread::Builder::new()
        .name(name)
        .spawn(move || runtime.block_on(ending.cancelled()))
        .map_err(StartError::Thread)?;
    Ok(handle)
}

/// Lowers the priority of the runtime's thread, so that on busy cores it waits for live traffic.
/// Only Linux has one for each thread. Where it is refused, the thread keeps the one it has.
fn give_way(runtime: Handle) -> Handle {
    #[cfg(target_os = "linux")]
    runtime.spawn(async { rustix::process::nice(10) });
    runtime
}

//! One machine: a disk, and at times a process that runs a broker.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use millrace_broker::{Broker, Clock, Platform};
use millrace_disk::{Disk, Op, Submitted};
use millrace_settings::Settings;
use millrace_sim::{Host, SimDisk, SimNetwork};
use millrace_wire::{NodeId, Timestamp};
use parking_lot::Mutex;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::runtime::{Handle, Runtime};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{Instant, advance, sleep};

/// The log sizes its journal and its checkpoints by the disk, so a small one makes them frequent.
pub const CLAIMED_DISK_BYTES: u64 = 4 << 20;

/// A broker that takes requests, and the runtime on which they must run.
pub type Door = Arc<Mutex<Option<(Arc<Broker>, Handle)>>>;

pub struct Machine {
    pub id: NodeId,
    pub disk: SimDisk,
    /// Faults and verdicts leave it out.
    pub second_disk: Option<SimDisk>,
    pub door: Door,
    pub is_paused: bool,
    pub settings: Settings,
    /// The object store that all machines share.
    open_store: millrace_broker::OpenStore,
    process: Option<Process>,
}

struct Process {
    runtime: Runtime,
    /// Says why it ended, unless it was asked to.
    life: JoinHandle<Result<(), String>>,
    stop: Option<oneshot::Sender<()>>,
    /// How long it has been paused.
    missed: Duration,
}

/// A disk that is mounted beside the first.
struct Second(Arc<dyn Disk>);

impl Disk for Second {
    fn submit(&self, ops: Vec<Op>) -> Submitted {
        self.0.submit(ops)
    }

    fn root(&self) -> &Path {
        Path::new("/second")
    }
}

pub fn host(node: NodeId) -> Host {
    9000 + node.0 as Host
}

impl Machine {
    pub fn new(
        id: NodeId,
        settings: Settings,
        open_store: millrace_broker::OpenStore,
        seed: u64,
    ) -> Self {
        let (disk, door) = (SimDisk::new(seed), Door::default());
        Self {
            id,
            disk,
            second_disk: None,
            open_store,
            door,
            is_paused: false,
            settings,
            process: None,
        }
    }

    pub fn broker(&self) -> Option<Arc<Broker>> {
        self.door.lock().as_ref().map(|(broker, _)| Arc::clone(broker))
    }

    pub fn start(&mut self, network: &SimNetwork, time_of_day: Timestamp, seed: u64) {
        if self.process.is_some() {
            return;
        }
        let runtime = crate::runner::runtime();
        let birth = runtime.block_on(async { Instant::now() });
        let second =
            self.second_disk.iter().map(|it| Arc::new(Second(it.handle())) as Arc<dyn Disk>);
        let disks = [self.disk.handle()].into_iter().chain(second);
        let platform = Platform {
            disks: disks.map(|disk| (disk, CLAIMED_DISK_BYTES)).collect(),
            clock: Clock::new(move || time_of_day.plus_ms(birth.elapsed().as_millis() as i64)),
            random: StdRng::seed_from_u64(seed),
            commit_runtimes: vec![runtime.handle().clone()],
            upkeep_runtime: runtime.handle().clone(),
            urgent_runtime: runtime.handle().clone(),
            cloud_runtime: runtime.handle().clone(),
            download_runtime: runtime.handle().clone(),
            open_store: Arc::clone(&self.open_store),
            network: network.attach(host(self.id)),
        };
        let (stop, stopped) = oneshot::channel();
        let life = live(self.settings.clone(), platform, Arc::clone(&self.door), stopped);
        let life = runtime.spawn(life);
        self.process = Some(Process { runtime, life, stop: Some(stop), missed: Duration::ZERO });
    }

    /// Asks the process to stop, as SIGTERM does.
    pub fn stop(&mut self) {
        if let Some(process) = &mut self.process {
            process.stop = None;
        }
    }

    /// Ends the process at once. What it had asked of the disk and not yet got is never done.
    pub fn kill(&mut self) {
        if let Some(process) = self.process.take() {
            let _within = process.runtime.enter();
            self.door.lock().take();
        }
        self.is_paused = false;
    }

    /// Runs the process for a while. If it has ended, says how.
    pub fn run(&mut self, time: Duration) -> Option<Result<(), String>> {
        let Process { runtime, life, missed, .. } = self.process.as_mut()?;
        if self.is_paused {
            *missed += time;
            return None;
        }
        if !missed.is_zero() {
            runtime.block_on(advance(std::mem::take(missed)));
        }
        runtime.block_on(async { sleep(time).await });
        let end = life.is_finished().then(|| runtime.block_on(life))?;
        self.kill();
        Some(end.unwrap_or_else(|panic| Err(panic.to_string())))
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.kill();
    }
}

async fn live(
    settings: Settings,
    platform: Platform,
    door: Door,
    mut stopped: oneshot::Receiver<()>,
) -> Result<(), String> {
    let broker = tokio::select! {
        biased;
        _ = &mut stopped => return Ok(()),
        broker = Broker::start(settings, Vec::new(), platform) => broker,
    };
    let broker = broker.map_err(|error| error.to_string())?;
    *door.lock() = Some((Arc::clone(&broker), Handle::current()));
    let end = tokio::select! {
        biased;
        _ = stopped => Ok(()),
        reason = broker.expelled() => Err(reason.to_string()),
    };
    broker.stop().await;
    end
}

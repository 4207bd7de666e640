//! The driver whose brokers are processes on the fleet's own machine.
//!
//! In `fleet.directory`, `INSTANCE/ports` holds an instance's ports, `INSTANCE/broker-N` all of one
//! broker, and `_versions` a copy of each build that the fleet itself has run. The driver keeps
//! nothing else, so a fleet that restarts goes on where the last one was.

mod home;
mod ports;
mod versions;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::Child;
use std::sync::Arc;

use millrace_settings::{Address, FleetSettings};
use parking_lot::Mutex;

use self::home::Home;
use self::versions::Versions;
use crate::driver::{
    BrokerId, Driven, Driver, DriverError, Exposure, InstanceId, Port, Presence, Site, Workload,
};

const LOOPBACK: &str = "127.0.0.1";
const BROKER_PREFIX: &str = "broker-";

pub(crate) struct Processes(Arc<Machine>);

struct Machine {
    settings: FleetSettings,
    root: PathBuf,
    versions: Versions,
    /// Those that this process started, until they are reaped. It is held over each look at a
    /// broker's lock, which a start would otherwise find taken.
    children: Mutex<Vec<Child>>,
    /// Held while ports are chosen.
    choosing: Mutex<()>,
    /// Keeps any other fleet out of the directory.
    _lock: File,
}

impl Processes {
    pub async fn open(settings: FleetSettings) -> Result<Self, DriverError> {
        let place = settings.directory.display().to_string();
        let machine = blocking(move || Ok(Machine::open(settings)?)).await;
        let machine = machine.map_err(|why| DriverError(format!("cannot use {place}: {why}")))?;
        Ok(Self(Arc::new(machine)))
    }

    fn with<T: Send + 'static>(
        &self,
        instance: &InstanceId,
        work: impl FnOnce(&Machine, &Path) -> Result<T, DriverError> + Send + 'static,
    ) -> Driven<'static, T> {
        let (machine, directory) = (Arc::clone(&self.0), self.0.root.join(instance.as_str()));
        Box::pin(blocking(move || work(&machine, &directory)))
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, DriverError> + Send + 'static,
) -> Result<T, DriverError> {
    tokio::task::spawn_blocking(work).await.map_err(|why| DriverError(why.to_string()))?
}

impl Machine {
    fn open(settings: FleetSettings) -> io::Result<Self> {
        create_directory(&settings.directory)?;
        let root = settings.directory.canonicalize()?;
        let lock = File::create(root.join("_lock"))?;
        lock.try_lock().map_err(|_| io::Error::other("another fleet is using it"))?;
        let versions = Versions::open(root.join("_versions"), settings.versions_directory.clone())?;
        let (children, choosing) = (Mutex::default(), Mutex::default());
        Ok(Self { settings, root, versions, children, choosing, _lock: lock })
    }

    fn site(&self, numbers: ports::Numbers, exposure: &Exposure) -> Result<Site, DriverError> {
        let ([vpc, internet, peer, http], settings) = (numbers, &self.settings);
        let port = |host: &str, port| {
            let address = Address { host: host.to_owned(), port };
            Port { listen: address.clone(), reach: address }
        };
        let mut internet = exposure.public.then(|| port(&settings.public_host, internet));
        if let Some(Port { reach, .. }) = &mut internet {
            reach.host = exposure.domain.clone().unwrap_or_else(|| settings.public_host.clone());
            if reach.is_every_interface() {
                return Err(DriverError(
                    "On this fleet, an internet endpoint needs a domain.".into(),
                ));
            }
        }
        let vpc =
            port(if exposure.private.is_some() { &settings.private_host } else { LOOPBACK }, vpc);
        Ok(Site { vpc, internet, peer: port(LOOPBACK, peer), http: port(LOOPBACK, http) })
    }
}

impl Driver for Processes {
    fn is_local(&self) -> bool {
        true
    }

    fn check(&self, exposure: &Exposure) -> Result<(), DriverError> {
        self.0.site(ports::Numbers::default(), exposure).map(drop)
    }

    fn versions(&self) -> Driven<'_, Vec<String>> {
        let machine = Arc::clone(&self.0);
        Box::pin(blocking(move || Ok(machine.versions.names()?)))
    }

    fn sites<'a>(
        &'a self,
        instance: &'a InstanceId,
        brokers: &'a BTreeSet<BrokerId>,
        exposure: &'a Exposure,
    ) -> Driven<'a, BTreeMap<BrokerId, Site>> {
        let (brokers, exposure) = (brokers.clone(), exposure.clone());
        self.with(instance, move |machine, directory| {
            let _choosing = machine.choosing.lock();
            let ports = ports::assign(&machine.root, directory, &brokers, &machine.settings.ports)?;
            let wanted = ports.into_iter().filter(|(id, _)| brokers.contains(id));
            wanted.map(|(id, numbers)| Ok((id, machine.site(numbers, &exposure)?))).collect()
        })
    }

    fn observe<'a>(&'a self, instance: &'a InstanceId) -> Driven<'a, BTreeMap<BrokerId, Presence>> {
        self.with(instance, |machine, directory| {
            let mut children = machine.children.lock();
            children.retain_mut(|child| matches!(child.try_wait(), Ok(None)));
            let names = names_in(directory)?;
            let ids = names.iter().filter_map(|it| it.strip_prefix(BROKER_PREFIX)?.parse().ok());
            ids.map(|id| Ok((id, home(directory, id).presence()?))).collect()
        })
    }

    fn start<'a>(&'a self, instance: &'a InstanceId, workload: &'a Workload) -> Driven<'a, ()> {
        let workload = workload.clone();
        self.with(instance, move |machine, directory| {
            let (program, mut children) =
                (machine.versions.find(&workload.version)?, machine.children.lock());
            children.push(home(directory, workload.broker).start(&program, &workload)?);
            Ok(())
        })
    }

    fn stop<'a>(&'a self, instance: &'a InstanceId, broker: BrokerId) -> Driven<'a, ()> {
        self.with(instance, move |machine, directory| {
            let _children = machine.children.lock();
            Ok(home(directory, broker).stop()?)
        })
    }

    fn remove<'a>(&'a self, instance: &'a InstanceId, broker: BrokerId) -> Driven<'a, ()> {
        self.with(instance, move |_, directory| Ok(delete(&home(directory, broker).0)?))
    }

    fn destroy<'a>(&'a self, instance: &'a InstanceId) -> Driven<'a, ()> {
        self.with(instance, |_, directory| Ok(delete(directory)?))
    }
}

fn home(instance: &Path, broker: BrokerId) -> Home {
    Home(instance.join(format!("{BROKER_PREFIX}{broker}")))
}

fn create_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// `None` for a file that is not there.
fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn delete(directory: &Path) -> io::Result<()> {
    if_present(fs::remove_dir_all(directory)).map(drop)
}

fn names_in(directory: &Path) -> io::Result<BTreeSet<String>> {
    let entries = if_present(fs::read_dir(directory))?.into_iter().flatten();
    entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}

/// Replaces a file, whole or not at all, with one that only its owner can use.
fn put(directory: &Path, name: &str, mode: u32, content: &[u8]) -> io::Result<()> {
    create_directory(directory)?;
    let draft = directory.join(".draft");
    if_present(fs::remove_file(&draft))?;
    let mut file = File::options().write(true).create_new(true).mode(mode).open(&draft)?;
    file.write_all(content)?;
    file.sync_all()?;
    fs::rename(draft, directory.join(name))?;
    File::open(directory)?.sync_all()
}

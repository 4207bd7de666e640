//! The bucket or directory that a connector names, and the calls that it makes there.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use millrace_cloud::{Access, Keys, Location};
use millrace_settings::Settings;
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::{Error, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt};
use reqwest::Url;
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use walkdir::WalkDir;

use super::guard;
use crate::{Config, Failure};

/// A file that has changed since may still be being written.
const SETTLING: Duration = Duration::from_secs(2);
/// How many writers of one file may have died at once.
const MAX_DRAFTS: u32 = 8;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Credentials {
    #[serde(alias = "access_key_id")]
    access_key: String,
    #[serde(alias = "secret_access_key")]
    secret_key: String,
    session_token: Option<String>,
}

/// The keys that say where the objects are.
pub(super) struct Address {
    pub url: String,
    pub endpoint: Option<String>,
    pub region: Option<String>,
    pub credentials: Option<Credentials>,
}

pub(super) struct Place {
    pub location: Location,
    /// For a directory it spans the file system, and is only written to.
    store: Arc<dyn ObjectStore>,
}

/// An object, as it was when it was listed.
#[derive(Clone)]
pub(super) struct Entry {
    /// Below the URL.
    pub key: String,
    pub size: u64,
    /// Changes with the content.
    pub version: String,
    pub is_settled: bool,
}

impl Place {
    pub fn new(config: &Config, address: Address) -> Result<Self, String> {
        let Address { url, endpoint, region, credentials } = address;
        let location = Location::parse(&url).map_err(|why| format!("url: {why}"))?;
        let Location::Bucket { name, prefix } = location.clone() else {
            if endpoint.is_some() || region.is_some() || credentials.is_some() || config.has_tls {
                return Err("a directory takes no endpoint, region, credentials or tls".to_owned());
            }
            return Ok(Self { location, store: Arc::new(LocalFileSystem::new().with_fsync(true)) });
        };
        if let Some(url) = endpoint.as_deref().and_then(|it| Url::parse(it).ok()) {
            // The server would take a path for the bucket, whatever `url` says.
            if url.has_host() && url.path() != "/" {
                return Err("endpoint must have no path: the bucket belongs in url".to_owned());
            } else if config.has_tls && url.scheme() != "https" {
                return Err("tls needs an endpoint that starts with https://".to_owned());
            }
        }
        let Credentials { access_key, secret_key, session_token } = credentials.ok_or(
            "a bucket needs credentials with access_key and secret_key. The node's own are never used",
        )?;
        let keys = Some(Keys { access: access_key, secret: secret_key, session_token });
        let access = Access { endpoint, region, ca_file: None, keys };
        let tls = millrace_tls::Connector::new(&config.tls).map_err(|why| why.to_string())?;
        let store = millrace_cloud::open_bucket(name, prefix, &access, tls.for_https());
        Ok(Self { location, store: store.map_err(|why| why.to_string())? })
    }

    /// Asked before each use, since every node has its own settings and links.
    pub fn admit(&self, settings: &Settings) -> Result<(), String> {
        guard::check(&self.location, settings)
    }

    /// [`Self::admit`], and for a folder that is written to.
    pub fn admit_folder(&self, folder: &str, settings: &Settings) -> Result<(), String> {
        self.admit(settings)?;
        let path = self.directory().map(|root| Location::Directory(root.join(folder)));
        path.map_or(Ok(()), |path| guard::check(&path, settings))
    }

    pub fn directory(&self) -> Option<&Path> {
        match &self.location {
            Location::Directory(root) => Some(root),
            Location::Bucket { .. } => None,
        }
    }

    pub fn url_of(&self, key: &str) -> String {
        format!("{}/{key}", self.location.to_string().trim_end_matches('/'))
    }

    /// The object appears whole or not at all, and is durable when this succeeds.
    pub async fn put(&self, key: &str, parts: Vec<Bytes>) -> Result<(), Failure> {
        let stored = self.store.put(&self.path(key)?, parts.into_iter().collect()).await;
        stored.map(drop).map_err(|why| failure("an object cannot be stored", &why))
    }

    /// Credentials that may only write are told nothing, which counts as no.
    pub async fn has(&self, key: &str) -> Result<bool, Failure> {
        match self.store.head(&self.path(key)?).await {
            Ok(_) => Ok(true),
            Err(Error::NotFound { .. } | Error::PermissionDenied { .. }) => Ok(false),
            Err(why) => Err(failure("an object cannot be looked up", &why)),
        }
    }

    /// Removes what writers of a stored file left when they died. The library writes to `KEY#N` first.
    pub async fn sweep(&self, key: &str) {
        let Some(root) = self.directory() else { return };
        let drafts = Vec::from_iter((1..=MAX_DRAFTS).map(|n| root.join(format!("{key}#{n}"))));
        _ = spawn_blocking(move || drafts.iter().for_each(|it| _ = fs::remove_file(it))).await;
    }

    /// In no order. Links are not followed.
    pub fn list(&self) -> BoxStream<'static, Result<Entry, Failure>> {
        const WHAT: &str = "the objects cannot be listed";
        let Some(root) = self.directory().map(Path::to_owned) else {
            let entry = |it: Result<_, Error>| it.map(Entry::of).map_err(|why| failure(WHAT, &why));
            return self.store.list(None).map(entry).boxed();
        };
        let (sender, mut receiver) = mpsc::channel(256);
        spawn_blocking(move || {
            let failed = |why: io::Error| Failure::retry(format!("{WHAT}: {why}"));
            _ = walk(root).try_for_each(|it| sender.blocking_send(it.map_err(failed)).ok());
        });
        stream::poll_fn(move |context| receiver.poll_recv(context)).boxed()
    }

    pub async fn find(&self, key: &str) -> Result<Option<Entry>, Failure> {
        const WHAT: &str = "an object cannot be looked up";
        if let Some(path) = self.directory().map(|root| root.join(key)) {
            return match blocking(move || path.symlink_metadata()).await {
                Ok(file) => Ok(file.is_file().then(|| Entry::of_file(key.to_owned(), &file))),
                Err(why) if why.kind() == ErrorKind::NotFound => Ok(None),
                Err(why) => Err(Failure::retry(format!("{WHAT}: {key}: {why}"))),
            };
        }
        match self.store.head(&self.path(key)?).await {
            Ok(object) => Ok(Some(Entry::of(object))),
            Err(Error::NotFound { .. }) => Ok(None),
            Err(why) => Err(failure(WHAT, &why)),
        }
    }

    /// It fails if the object is no longer the one that was listed.
    pub async fn get(&self, entry: &Entry, range: Range<u64>) -> Result<Bytes, Failure> {
        const WHAT: &str = "an object cannot be read";
        let (key, length) = (&entry.key, (range.end - range.start) as usize);
        let (bytes, now) = if let Some(path) = self.directory().map(|root| root.join(key)) {
            let read = blocking(move || {
                let (file, mut bytes) = (File::open(path)?, vec![0; length]);
                file.read_exact_at(&mut bytes, range.start)?;
                Ok((Bytes::from(bytes), Entry::of_file(String::new(), &file.metadata()?)))
            });
            read.await.map_err(|why| Failure::retry(format!("{WHAT}: {key}: {why}")))?
        } else {
            let options = GetOptions { range: Some(range.into()), ..GetOptions::default() };
            let answer = self.store.get_opts(&self.path(key)?, options).await;
            let answer = answer.map_err(|why| failure(WHAT, &why))?;
            let now = Entry::of(answer.meta.clone());
            (answer.bytes().await.map_err(|why| failure(WHAT, &why))?, now)
        };
        if now.version != entry.version || bytes.len() != length {
            return Err(Failure::retry(format!("an object changed while it was read: {key}")));
        }
        Ok(bytes)
    }

    fn path(&self, key: &str) -> Result<Key, Failure> {
        let path = match self.directory() {
            Some(root) => Key::from_absolute_path(root.join(key)),
            None => Key::parse(key),
        };
        path.map_err(|why| Failure::fatal(format!("an object cannot be named: {why}")))
    }
}

impl Entry {
    fn of(object: ObjectMeta) -> Self {
        // Some servers quote the tag in a header, and not in a listing.
        let tag = object.e_tag.as_deref().map(|it| it.trim_matches('"').to_owned());
        let tag = tag.unwrap_or_else(|| object.last_modified.timestamp().to_string());
        let (key, size) = (object.location.to_string(), object.size);
        Self { key, size, version: format!("{size} {tag}"), is_settled: true }
    }

    fn of_file(key: String, file: &Metadata) -> Self {
        let age = file.modified().ok().and_then(|time| time.elapsed().ok());
        Self {
            key,
            size: file.len(),
            version: format!(
                "{} {} {} {}",
                file.len(),
                file.ino(),
                file.mtime(),
                file.mtime_nsec()
            ),
            is_settled: age.is_none_or(|age| age >= SETTLING),
        }
    }
}

/// As Hadoop, Spark and pyarrow have it: markers, checksums and unfinished work.
pub(super) fn is_hidden(name: &str) -> bool {
    name.starts_with(['.', '_'])
}

fn walk(root: PathBuf) -> impl Iterator<Item = io::Result<Entry>> {
    let shown = WalkDir::new(&root)
        .into_iter()
        .filter_entry(|it| it.depth() == 0 || !is_hidden(&it.file_name().to_string_lossy()));
    shown.filter_map(move |found| match found.and_then(|it| Ok((it.metadata()?, it))) {
        Ok((file, it)) if it.depth() == 0 => {
            file.is_file().then(|| Err(ErrorKind::NotADirectory.into()))
        }
        Ok((file, it)) => {
            let key = it.path().strip_prefix(&root).ok()?.to_str()?.to_owned();
            file.is_file().then(|| Ok(Entry::of_file(key, &file)))
        }
        Err(why) => {
            let is_gone = why.io_error().is_some_and(|it| it.kind() == ErrorKind::NotFound);
            (!is_gone || why.depth() == 0).then(|| Err(why.into()))
        }
    })
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    spawn_blocking(work).await?
}

fn failure(what: &str, error: &Error) -> Failure {
    let why = format!("{what}: {error}");
    match error {
        Error::PermissionDenied { .. } | Error::Unauthenticated { .. } => Failure::Fatal(why),
        _ => Failure::Retry(why),
    }
}

//! A directory as the store.
//!
//! The library writes an object to `KEY#1` and then renames it. It neither lists nor deletes such a file, so
//! one that a crash left would stay for ever, with its messages. Here it has a key like any other.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use walkdir::WalkDir;

use crate::{CloudError, Pending, Store};

pub(crate) struct Directory {
    root: PathBuf,
    objects: Arc<dyn ObjectStore>,
}

/// The key that an unfinished file was to have. `None` for any other file.
pub(crate) fn unfinished(key: &str) -> Option<&str> {
    key.rsplit_once('#').filter(|(_, attempt)| attempt.parse::<u64>().is_ok()).map(|(key, _)| key)
}

impl Directory {
    pub fn open(root: PathBuf) -> object_store::Result<Self> {
        let objects = Arc::new(LocalFileSystem::new_with_prefix(&root)?.with_fsync(true));
        Ok(Self { root, objects })
    }

    fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Pending<'_, T> {
        Box::pin(async move {
            let root = self.root.clone();
            let outcome = tokio::task::spawn_blocking(move || work(&root)).await;
            outcome.unwrap_or_else(|error| Err(error.into())).map_err(|error| {
                CloudError::Unavailable(format!("{}: {error}", self.root.display()))
            })
        })
    }
}

impl Store for Directory {
    fn put(&self, key: String, parts: Vec<Bytes>) -> Pending<'_, ()> {
        Store::put(&self.objects, key, parts)
    }

    fn get(&self, key: String, from: u64, to: Option<u64>) -> Pending<'_, Bytes> {
        Store::get(&self.objects, key, from, to)
    }

    fn list(&self, folder: String) -> Pending<'_, Vec<String>> {
        self.run(move |root| list(root, &folder))
    }

    fn delete(&self, keys: Vec<String>) -> Pending<'_, ()> {
        self.run(move |root| keys.iter().try_for_each(|key| delete(root, key)))
    }
}

fn list(root: &Path, folder: &str) -> io::Result<Vec<String>> {
    let mut keys = Vec::new();
    for entry in WalkDir::new(root.join(folder)).min_depth(1).follow_links(true) {
        match entry {
            Ok(entry) if entry.file_type().is_file() => {
                let key = entry.path().strip_prefix(root).ok().and_then(Path::to_str);
                keys.extend(key.map(str::to_owned));
            }
            Err(error) if error.io_error().is_none_or(|it| it.kind() != ErrorKind::NotFound) => {
                return Err(error.into());
            }
            _ => {}
        }
    }
    Ok(keys)
}

/// The folders that it leaves empty go too.
fn delete(root: &Path, key: &str) -> io::Result<()> {
    let path = root.join(key);
    if let Err(error) = fs::remove_file(&path)
        && error.kind() != ErrorKind::NotFound
    {
        return Err(error);
    }
    let mut folders = path.ancestors().skip(1).take_while(|folder| *folder != root);
    let _ = folders.try_for_each(fs::remove_dir);
    Ok(())
}

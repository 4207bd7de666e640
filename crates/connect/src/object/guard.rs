//! Keeping a connector out of the node's own directories and its cloud store.

use std::path::{Path, PathBuf};

use millrace_cloud::Location;
use millrace_settings::Settings;

/// What marks the data of any node on this machine, and of a fleet's instances.
const LOCKS: [&str; 2] = [".lock", "_lock"];

pub(super) fn check(location: &Location, settings: &Settings) -> Result<(), String> {
    let own = settings.cloud.url.as_deref().and_then(|url| Location::parse(url).ok());
    match (location, own) {
        // Whatever the endpoint is, since one server has many names.
        (
            Location::Bucket { name, prefix },
            Some(Location::Bucket { name: ours, prefix: used }),
        ) if name.eq_ignore_ascii_case(&ours)
            && (prefix.prefix_matches(&used) || used.prefix_matches(prefix)) =>
        {
            Err("url must lie neither in nor around the cluster's own cloud.url".to_owned())
        }
        (Location::Bucket { .. }, _) => Ok(()),
        (Location::Directory(path), own) => {
            let mut private = settings.log_dirs.clone();
            private.push(settings.fleet.directory.clone());
            private.extend(settings.fleet.versions_directory.clone());
            if let Some(Location::Directory(cloud)) = own {
                private.push(cloud);
            }
            check_directory(path, &private)
        }
    }
}

fn check_directory(path: &Path, private: &[PathBuf]) -> Result<(), String> {
    let path = resolved(path).ok_or("url must name a directory without '..' or broken links")?;
    let mut private = private.iter().filter_map(|it| resolved(it));
    let is_locked = |folder: &Path| LOCKS.iter().any(|lock| folder.join(lock).is_file());
    if private.any(|it| it.starts_with(&path) || path.starts_with(&it))
        || path.ancestors().any(is_locked)
    {
        return Err("url must lie neither in nor around a node's own directories".to_owned());
    }
    Ok(())
}

/// Without links, as far as it exists.
fn resolved(path: &Path) -> Option<PathBuf> {
    let path = std::path::absolute(path).ok()?;
    if path.symlink_metadata().is_ok() {
        return path.canonicalize().ok();
    }
    Some(resolved(path.parent()?)?.join(path.file_name()?))
}

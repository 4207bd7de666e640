//! The builds that brokers can run: the fleet's own, its earlier ones, and an administrator's.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{self, PathBuf};
use std::{env, fs, io};

use sha2::{Digest, Sha256};

use super::{names_in, put};

const MAX_NAME_BYTES: usize = 64;

pub(super) struct Versions {
    own: String,
    directories: Vec<PathBuf>,
}

impl Versions {
    /// Keeps a copy of this build in `kept`, so that replacing the fleet's binary updates no instance.
    pub fn open(kept: PathBuf, given: Option<PathBuf>) -> io::Result<Self> {
        let build = fs::read(env::current_exe()?)?;
        let digest = crate::hex(&Sha256::digest(&build)[..4]);
        let own = format!("{}-{digest}", env!("CARGO_PKG_VERSION"));
        if !kept.join(&own).exists() {
            put(&kept, &own, 0o700, &build)?;
        }
        let given = given.map(path::absolute).transpose()?;
        Ok(Self { own, directories: given.into_iter().chain([kept]).collect() })
    }

    pub fn names(&self) -> io::Result<Vec<String>> {
        let others = self.all()?.into_keys().filter(|name| *name != self.own);
        Ok([self.own.clone()].into_iter().chain(others).collect())
    }

    /// `name` is only compared with those of the files, and never made into a path.
    pub fn find(&self, name: &str) -> io::Result<PathBuf> {
        let missing = || io::Error::other(format!("The fleet no longer has version {name}."));
        self.all()?.remove(name).ok_or_else(missing)
    }

    fn all(&self) -> io::Result<BTreeMap<String, PathBuf>> {
        let mut all = BTreeMap::new();
        for directory in &self.directories {
            for name in names_in(directory)?.into_iter().filter(|name| is_version(name)) {
                let path = directory.join(&name);
                let runs = |it: fs::Metadata| it.is_file() && it.permissions().mode() & 0o111 != 0;
                if fs::metadata(&path).is_ok_and(runs) {
                    all.insert(name, path);
                }
            }
        }
        Ok(all)
    }
}

fn is_version(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._+-".contains(&byte);
    name.len() <= MAX_NAME_BYTES && !name.starts_with('.') && name.bytes().all(is_allowed)
}

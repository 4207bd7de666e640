//! Directories and names. A copy of a tree shares its nodes until they change.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use millrace_disk::BLOCK;

use crate::file::File;
use crate::wreck::Wreck;

type Inode = usize;
type Names = BTreeMap<String, Inode>;

/// Names that are set or removed together: a crash keeps all of a change, or none.
type Change = Vec<(String, Option<Inode>)>;

const ROOT: Inode = 0;

#[derive(Clone)]
enum Node {
    File(File),
    Directory(Directory),
}

#[derive(Clone, Default)]
struct Directory {
    names: Names,
    synced: Names,
    unsynced: Vec<Change>,
}

impl Directory {
    fn change(&mut self, change: Change) {
        apply(&mut self.names, &change);
        self.unsynced.push(change);
    }
}

fn apply(names: &mut Names, change: &Change) {
    for (name, inode) in change {
        match inode {
            Some(inode) => names.insert(name.clone(), *inode),
            None => names.remove(name),
        };
    }
}

/// Nodes that have lost their name stay, because a power cut may give it back.
#[derive(Clone)]
pub(crate) struct Tree(Vec<Arc<Node>>);

impl Tree {
    pub(crate) fn new() -> Self {
        Self(vec![Arc::new(Node::Directory(Directory::default()))])
    }

    pub(crate) fn file(&self, path: &Path) -> io::Result<&File> {
        match &*self.0[self.find(path)?] {
            Node::File(file) => Ok(file),
            Node::Directory(_) => Err(ErrorKind::IsADirectory.into()),
        }
    }

    pub(crate) fn file_mut(&mut self, path: &Path) -> io::Result<&mut File> {
        let inode = self.find(path)?;
        match Arc::make_mut(&mut self.0[inode]) {
            Node::File(file) => Ok(file),
            Node::Directory(_) => Err(ErrorKind::IsADirectory.into()),
        }
    }

    pub(crate) fn create_file(&mut self, path: &Path) -> io::Result<&mut File> {
        self.create(path, || Node::File(File::new()))?;
        self.file_mut(path)
    }

    pub(crate) fn create_directory(&mut self, path: &Path) -> io::Result<()> {
        self.create(path, || Node::Directory(Directory::default()))
    }

    pub(crate) fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        match self.find(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            inode => Ok(self.directory(inode?)?.names.keys().cloned().collect()),
        }
    }

    pub(crate) fn remove(&mut self, path: &Path) -> io::Result<()> {
        let Ok(inode) = self.find(path) else { return Ok(()) };
        if !self.directory(inode).is_ok_and(|directory| !directory.names.is_empty()) {
            let (parent, name) = split(path)?;
            self.directory_mut(parent)?.change(vec![(name, None)]);
        }
        Ok(())
    }

    pub(crate) fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let inode = self.find(from)?;
        let ((source, old), (target, new)) = (split(from)?, split(to)?);
        let (unlink, link) = ((old, None), (new, Some(inode)));
        if source == target {
            self.directory_mut(source)?.change(vec![unlink, link]);
        } else {
            self.directory_mut(target)?.change(vec![link]);
            self.directory_mut(source)?.change(vec![unlink]);
        }
        Ok(())
    }

    pub(crate) fn sync_directory(&mut self, path: &Path) -> io::Result<()> {
        let directory = self.directory_mut(path)?;
        for change in directory.unsynced.drain(..) {
            apply(&mut directory.synced, &change);
        }
        Ok(())
    }

    /// Every file that has a name, with its length.
    pub(crate) fn files(&self) -> BTreeMap<PathBuf, u64> {
        let mut files = BTreeMap::new();
        let mut unvisited = vec![(PathBuf::new(), ROOT)];
        while let Some((path, inode)) = unvisited.pop() {
            match &*self.0[inode] {
                Node::File(file) => drop(files.insert(path, file.len())),
                Node::Directory(directory) => unvisited
                    .extend(directory.names.iter().map(|(name, inode)| (path.join(name), *inode))),
            }
        }
        files
    }

    pub(crate) fn used_bytes(&self) -> u64 {
        self.used_by(ROOT)
    }

    fn used_by(&self, inode: Inode) -> u64 {
        match &*self.0[inode] {
            Node::File(file) => file.len().next_multiple_of(BLOCK as u64),
            Node::Directory(directory) => {
                directory.names.values().map(|inode| self.used_by(*inode)).sum()
            }
        }
    }

    pub(crate) fn after_power_cut(&self, wreck: &mut Wreck) -> Self {
        let mut survivor = Self::new();
        survivor.0[ROOT] = self.salvage(ROOT, wreck, &mut survivor.0);
        survivor
    }

    /// What is left of a node. All that is left below it goes into `nodes`.
    fn salvage(&self, inode: Inode, wreck: &mut Wreck, nodes: &mut Vec<Arc<Node>>) -> Arc<Node> {
        let directory = match &*self.0[inode] {
            Node::File(file) => return Arc::new(Node::File(file.after_power_cut(wreck))),
            Node::Directory(directory) => directory,
        };
        let mut names = directory.synced.clone();
        for change in directory.unsynced.iter().filter(|_| wreck.keeps()) {
            apply(&mut names, change);
        }
        for inode in names.values_mut() {
            let node = self.salvage(*inode, wreck, nodes);
            *inode = nodes.len();
            nodes.push(node);
        }
        Arc::new(Node::Directory(Directory { synced: names.clone(), names, unsynced: Vec::new() }))
    }

    fn create(&mut self, path: &Path, node: impl FnOnce() -> Node) -> io::Result<()> {
        if self.find(path).is_err() {
            let ((parent, name), inode) = (split(path)?, self.0.len());
            self.directory_mut(parent)?.change(vec![(name, Some(inode))]);
            self.0.push(Arc::new(node()));
        }
        Ok(())
    }

    fn find(&self, path: &Path) -> io::Result<Inode> {
        path.iter().try_fold(ROOT, |inode, name| {
            let inode = self.directory(inode)?.names.get(&*name.to_string_lossy());
            inode.copied().ok_or_else(|| ErrorKind::NotFound.into())
        })
    }

    fn directory(&self, inode: Inode) -> io::Result<&Directory> {
        match &*self.0[inode] {
            Node::Directory(directory) => Ok(directory),
            Node::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }

    fn directory_mut(&mut self, path: &Path) -> io::Result<&mut Directory> {
        let inode = self.find(path)?;
        match Arc::make_mut(&mut self.0[inode]) {
            Node::Directory(directory) => Ok(directory),
            Node::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }
}

fn split(path: &Path) -> io::Result<(&Path, String)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
    Ok((parent, name.to_string_lossy().into_owned()))
}

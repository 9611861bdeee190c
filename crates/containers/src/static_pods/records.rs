//! A copy of each static pod's manifest, as `ROOT/static-pods/UID.json`.
//!
//! It tells a restarted agent which content an adopted UID stands for, what to keep running if the file is broken, and how
//! to stop the pod if the file has gone.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::manifest::Manifest;
use crate::garbage::names_in;

pub struct Records {
    pub directory: PathBuf,
}

impl Records {
    pub fn new(root: &Path) -> Self {
        Self { directory: root.join("static-pods") }
    }

    pub fn load(&self, uid: &str) -> Option<Manifest> {
        let manifest: Manifest = serde_json::from_slice(&fs::read(self.directory.join(name_of(uid))).ok()?).ok()?;
        (manifest.uid == uid && manifest.to_pod().is_some()).then_some(manifest)
    }

    /// Removes all others.
    pub fn keep(&self, manifests: &[Manifest]) -> io::Result<()> {
        for manifest in manifests {
            let (path, bytes) = (self.directory.join(name_of(&manifest.uid)), serde_json::to_vec(manifest)?);
            if fs::read(&path).is_ok_and(|stored| stored == bytes) {
                continue;
            }
            // A manifest may hold a password.
            DirBuilder::new().recursive(true).mode(0o700).create(&self.directory)?;
            let draft = path.with_extension("new");
            fs::write(&draft, bytes)?;
            fs::rename(draft, path)?;
        }
        for name in names_in(&self.directory)? {
            if !manifests.iter().any(|manifest| name_of(&manifest.uid) == name) {
                fs::remove_file(self.directory.join(name))?;
            }
        }
        Ok(())
    }
}

fn name_of(uid: &str) -> String {
    format!("{uid}.json")
}

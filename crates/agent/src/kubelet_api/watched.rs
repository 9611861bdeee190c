//! A value from files that may be replaced. They are looked at when it is needed, so an idle port sets no timer.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use crate::apiserver::credentials::{Fingerprint, fingerprint};
use crate::apiserver::{ThrottledErrorLog, kubeconfig};

/// The least time between two looks, and the longest that a request waits for one.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

type Read<T> = fn(&[PathBuf]) -> Result<T, String>;

pub struct Watched<T> {
    value: Arc<Mutex<Arc<T>>>,
    /// Locked during a look, so that a hung mount takes one thread and no more.
    files: Arc<tokio::sync::Mutex<Files<T>>>,
}

struct Files<T> {
    setting: &'static str,
    paths: Vec<PathBuf>,
    read: Read<T>,
    fingerprints: Vec<Fingerprint>,
    checked: Instant,
    errors: ThrottledErrorLog,
}

impl<T: Send + Sync + 'static> Watched<T> {
    /// Blocks.
    pub fn read(setting: &'static str, paths: Vec<PathBuf>, read: Read<T>) -> Result<Self, String> {
        let fingerprints = fingerprints(&paths);
        let value = read(&paths).map_err(|error| format!("{setting}: {error}"))?;
        let errors = ThrottledErrorLog::new("use the kubelet API's changed certificates");
        let files = Files { setting, paths, read, fingerprints, checked: Instant::now(), errors };
        Ok(Self { value: Arc::new(Mutex::new(Arc::new(value))), files: Arc::new(files.into()) })
    }

    /// While the files are unusable, as when only one of a pair has been replaced, the last good value stays.
    pub async fn get(&self) -> Arc<T> {
        if let Ok(mut files) = self.files.clone().try_lock_owned()
            && files.checked.elapsed() >= CHECK_INTERVAL
        {
            let value = self.value.clone();
            let look = tokio::task::spawn_blocking(move || {
                if let Some(new) = files.read_if_changed() {
                    *value.lock().unwrap_or_else(PoisonError::into_inner) = Arc::new(new);
                }
            });
            let _ = tokio::time::timeout(CHECK_INTERVAL, look).await;
        }
        self.value.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl<T> Files<T> {
    fn read_if_changed(&mut self) -> Option<T> {
        let latest = fingerprints(&self.paths);
        self.checked = Instant::now();
        if latest == self.fingerprints {
            return None;
        }
        let value = (self.read)(&self.paths);
        let value = value.inspect_err(|error| self.errors.failed(&format!("{}: {error}", self.setting))).ok()?;
        tracing::info!("read {} again, since it has changed", self.paths[0].display());
        self.fingerprints = latest;
        Some(value)
    }
}

fn fingerprints(paths: &[PathBuf]) -> Vec<Fingerprint> {
    paths.iter().map(|path| fingerprint(path)).collect()
}

pub fn read_pem(path: &Path) -> Result<Vec<u8>, String> {
    let bytes = kubeconfig::read_bytes(path, &mut |path| std::fs::File::open(path));
    let bytes = bytes.map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

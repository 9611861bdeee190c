//! The size of an NFS share, whose server may never answer.
//!
//! A thread of its own asks, and at most one for each mount. So a lost server takes no thread from the pools, and its pod's
//! other files are still measured.

use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::files::filesystem::Filesystem;

const PATIENCE: Duration = Duration::from_millis(250);
/// While another question is open. Pods are measured in turn, and many may use the server that is lost.
const SHORT_PATIENCE: Duration = Duration::from_millis(20);
/// A late answer serves the next caller. The kubelet's figures can be as old.
const MAX_AGE: Duration = Duration::from_secs(120);

static SHARES: Mutex<Vec<Share>> = Mutex::new(Vec::new());
static ANSWERED: Condvar = Condvar::new();

struct Share {
    path: PathBuf,
    is_asking: bool,
    answer: Option<(Instant, Filesystem)>,
}

impl Share {
    fn recent_answer(&self) -> Option<Filesystem> {
        self.answer.filter(|(time, _)| time.elapsed() < MAX_AGE).map(|(_, filesystem)| filesystem)
    }
}

/// `None` if nothing is mounted there, or the server has been silent for long. It blocks only briefly.
pub fn filesystem(path: &Path) -> Option<Filesystem> {
    ask(path, |path| crate::files::mount_point::is_mount_point(path).ok()?.then(|| Filesystem::holding(path))?)
}

fn ask(path: &Path, question: fn(&Path) -> Option<Filesystem>) -> Option<Filesystem> {
    let is_open = |shares: &mut Vec<Share>| shares.iter().any(|share| share.path == path && share.is_asking);
    let mut shares = SHARES.lock().unwrap_or_else(PoisonError::into_inner);
    shares.retain(|share| share.is_asking || share.recent_answer().is_some());
    if !is_open(&mut shares) {
        let patience = if shares.iter().any(|share| share.is_asking) { SHORT_PATIENCE } else { PATIENCE };
        let asked = path.to_owned();
        std::thread::Builder::new().name("nfs-statfs".to_owned()).spawn(move || note(&asked, question(&asked))).ok()?;
        match shares.iter_mut().find(|share| share.path == path) {
            Some(share) => share.is_asking = true,
            None => shares.push(Share { path: path.to_owned(), is_asking: true, answer: None }),
        }
        shares = ANSWERED.wait_timeout_while(shares, patience, is_open).unwrap_or_else(PoisonError::into_inner).0;
    }
    shares.iter().find(|share| share.path == path)?.recent_answer()
}

fn note(path: &Path, answer: Option<Filesystem>) {
    let mut shares = SHARES.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(share) = shares.iter_mut().find(|share| share.path == path) {
        (share.is_asking, share.answer) = (false, answer.map(|filesystem| (Instant::now(), filesystem)));
    }
    ANSWERED.notify_all();
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn a_silent_server_is_asked_once_and_its_late_answer_is_used() {
        static SERVER: Barrier = Barrier::new(2);
        let path = Path::new("/share");
        let late = |_: &Path| {
            SERVER.wait();
            Some(Filesystem::default())
        };
        // A second thread would meet the first at the barrier, and both would answer.
        assert_eq!([ask(path, late), ask(path, late)], [None, None]);
        SERVER.wait();
        drop(ANSWERED.wait_while(SHARES.lock().unwrap(), |shares| shares.iter().any(|share| share.is_asking)));
        assert_eq!(ask(path, late), Some(Filesystem::default()));
        SERVER.wait();
    }
}

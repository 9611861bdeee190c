//! Keeps the ledger, and with it the Node's counts and the checkpoint.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::FutureExt;
use nodeling_model::node::RuntimeStatus;
use tokio::net::UnixStream;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::AbortHandle;

use super::checkpoint;
use super::ledger::Ledger;
use super::plugin::Client;
use crate::pod::WholePod;
use crate::{checkpoints, files};

pub const SOCKET_NAME: &str = "kubelet.sock";

pub struct DeviceManager {
    pub(super) directory: PathBuf,
    /// Another agent serves the directory, so nothing there is ours to touch.
    pub(super) is_foreign: bool,
    pub(super) ledger: watch::Sender<Ledger>,
    /// By resource.
    endpoints: Mutex<BTreeMap<String, Endpoint>>,
    status: watch::Sender<RuntimeStatus>,
    /// The checkpoint as it was last written.
    saved: tokio::sync::Mutex<String>,
    tasks: Handle,
}

#[derive(Default)]
pub struct Endpoint {
    /// Its latest plugin, even one that has gone.
    pub client: Option<Client>,
    /// Where that listens.
    pub socket: PathBuf,
    /// Follows the plugin, and then counts its grace period.
    pub task: Option<AbortHandle>,
    /// Held while devices are chosen and until they are granted, so that no two containers get the same.
    pub turn: Arc<tokio::sync::Mutex<()>>,
}

impl DeviceManager {
    /// Blocks, and changes nothing.
    pub async fn read(directory: &Path, status: watch::Sender<RuntimeStatus>) -> Arc<Self> {
        let is_foreign = UnixStream::connect(directory.join(SOCKET_NAME)).await.is_ok();
        let path = directory.join(checkpoint::FILE_NAME);
        let ledger = match fs::read(&path).and_then(|bytes| checkpoint::decode(&bytes)) {
            Ok(ledger) if !is_foreign => ledger,
            Err(error) if !is_foreign && error.kind() != ErrorKind::NotFound => {
                tracing::warn!(
                    "cannot read {}: {error}; running pods keep their devices, but no more of a kind are handed out \
                     until the pods that have that kind are deleted",
                    path.display()
                );
                Ledger { is_in_doubt: true, ..Ledger::default() }
            }
            _ => Ledger::default(),
        };
        status.send_modify(|status| status.devices = ledger.counts());
        Arc::new(Self {
            directory: directory.to_owned(),
            is_foreign,
            ledger: watch::Sender::new(ledger),
            endpoints: Mutex::default(),
            status,
            saved: Default::default(),
            tasks: Handle::current(),
        })
    }

    pub fn ledger(&self) -> watch::Ref<'_, Ledger> {
        self.ledger.borrow()
    }

    /// Takes in a pod that is new to this process. `is_running` tells of its containers, by index.
    pub fn adopt(&self, pod: &WholePod, is_running: &dyn Fn(usize) -> bool) {
        self.ledger.send_modify(|ledger| ledger.adopt(pod, is_running));
    }

    /// Frees the devices of pods that went while the agent was down. An orphan's are freed once it has been stopped.
    pub fn pods_listed(self: &Arc<Self>, is_listed: &dyn Fn(&str) -> bool, is_orphan: &dyn Fn(&str) -> bool) {
        let uids: Vec<_> = self.ledger().grants.iter().map(|grant| grant.uid.clone()).collect();
        for uid in uids.iter().filter(|uid| !is_listed(uid)) {
            if is_orphan(uid) { self.expect_release(uid) } else { self.release(uid) }
        }
        self.ledger.send_modify(|ledger| ledger.pods_listed = true);
    }

    /// A pod that lacks devices is to wait for this one's, and not be rejected.
    pub fn expect_release(&self, uid: &str) {
        self.ledger.send_if_modified(|ledger| ledger.holds_any(uid) && ledger.leaving.insert(uid.to_owned()));
    }

    pub fn release(self: &Arc<Self>, uid: &str) {
        if self.ledger().holds_any(uid) {
            self.change(Box::new(|ledger| ledger.release(uid)));
        }
    }

    /// The Node and the checkpoint follow.
    pub(super) fn change(self: &Arc<Self>, change: Box<dyn FnOnce(&mut Ledger) + '_>) {
        self.ledger.send_modify(|ledger| {
            change(ledger);
            let counts = ledger.counts();
            self.status.send_if_modified(|status| std::mem::replace(&mut status.devices, counts) != status.devices);
        });
        let manager = self.clone();
        self.spawn(async move { manager.save().await });
    }

    /// Returns once every change so far is on disk. A full disk holds up no pod: at worst its devices go unrecorded.
    pub(super) async fn save(&self) {
        let mut saved = self.saved.lock().await;
        let (path, text) = (self.directory.join(checkpoint::FILE_NAME), checkpoint::encode(&self.ledger()));
        // A node that has never had a plugin has no checkpoint.
        if text == *saved || (self.ledger().resources.is_empty() && !self.ledger().is_in_doubt) {
            return;
        }
        match files::blocking(move || checkpoints::replace(&path, &text).map(|()| text)).await {
            Ok(text) => *saved = text,
            Err(error) => {
                tracing::warn!("cannot write {} in {}: {error}", checkpoint::FILE_NAME, self.directory.display());
            }
        }
    }

    pub(super) fn endpoints(&self) -> MutexGuard<'_, BTreeMap<String, Endpoint>> {
        self.endpoints.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) -> AbortHandle {
        self.tasks.spawn(work.boxed()).abort_handle()
    }
}

//! The certificate directory. Every file is 0600 and appears by one rename, so a crash leaves the old or the new.
//! What cannot be written stays in memory, in use, until it can.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use kube::config::Cluster;
use serde_json::json;

use crate::cluster::Complaint;

/// Not the kubelet's names, since one may share the directory.
const CERTIFICATE: &str = "nodeling-client-current.pem";
const PENDING_KEY: &str = "nodeling-client-pending.key";
const KUBECONFIG: &str = "nodeling.kubeconfig";

pub struct Store {
    dir: PathBuf,
    unsaved: BTreeMap<PathBuf, String>,
    saving: Complaint,
}

impl Store {
    pub fn new(dir: &Path) -> Self {
        let dir = std::path::absolute(dir).unwrap_or_else(|_| dir.to_owned());
        Self { dir, unsaved: BTreeMap::new(), saving: Complaint::new("save the node's credentials") }
    }

    pub fn certificate_path(&self) -> PathBuf {
        self.dir.join(CERTIFICATE)
    }

    pub fn kubeconfig_path(&self) -> PathBuf {
        self.dir.join(KUBECONFIG)
    }

    /// The last certificate that was issued, with its key.
    pub fn certificate(&self) -> Option<Vec<u8>> {
        self.read(CERTIFICATE).map(String::into_bytes)
    }

    /// The key of a request that has had no answer, so that a restart does not make a second one.
    pub fn pending_key(&self) -> Option<String> {
        self.read(PENDING_KEY)
    }

    pub async fn keep_pending_key(&mut self, pem: String) {
        if self.pending_key().as_ref() != Some(&pem) {
            self.unsaved.insert(self.dir.join(PENDING_KEY), pem);
            self.flush().await;
        }
    }

    pub async fn forget_pending_key(&mut self) {
        let path = self.dir.join(PENDING_KEY);
        self.unsaved.remove(&path);
        let _ = aside(move || fs::remove_file(path)).await;
    }

    /// After a bootstrap, `joined` is the cluster. Like the kubelet, we then also write the file that `--kubeconfig`
    /// names, but only if it is missing, and we can do without it.
    pub async fn keep(&mut self, pem: String, joined: Option<&Cluster>, kubeconfig: Option<&Path>) {
        self.forget_pending_key().await;
        self.unsaved.insert(self.certificate_path(), pem);
        let text = joined.map(|cluster| self.kubeconfig_for(cluster));
        self.unsaved.extend(text.clone().map(|text| (self.kubeconfig_path(), text)));
        self.flush().await;
        if let (Some(text), Some(path)) = (text, kubeconfig.filter(|path| !path.exists()).map(Path::to_owned))
            && let Err(error) = aside(move || write(&path, &text)).await
        {
            tracing::debug!("leaving --kubeconfig unwritten: {error}");
        }
    }

    pub async fn flush(&mut self) {
        while let Some((path, text)) = self.unsaved.first_key_value().map(|(path, text)| (path.clone(), text.clone())) {
            let shown = path.display().to_string();
            if let Err(error) = aside(move || write(&path, &text)).await {
                return self.saving.failed(&format!("{shown}: {error}"));
            }
            self.unsaved.pop_first();
            self.saving.succeeded();
        }
    }

    fn read(&self, name: &str) -> Option<String> {
        let path = self.dir.join(name);
        self.unsaved.get(&path).cloned().or_else(|| fs::read_to_string(path).ok())
    }

    fn kubeconfig_for(&self, cluster: &Cluster) -> String {
        let pem = self.certificate_path().to_string_lossy().into_owned();
        let file = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "nodeling",
            "contexts": [{"name": "nodeling", "context": {"cluster": "nodeling", "user": "nodeling"}}],
            "clusters": [{"name": "nodeling", "cluster": cluster}],
            "users": [{"name": "nodeling", "user": {"client-certificate": pem, "client-key": pem}}],
        });
        format!("{file:#}\n")
    }
}

/// Waiting for a disk must not hold up the heartbeat. With no thread to be had, this fails and is tried again later.
async fn aside(work: impl FnOnce() -> io::Result<()> + Send + 'static) -> io::Result<()> {
    let (done, outcome) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().spawn(move || done.send(work()))?;
    outcome.await.map_err(io::Error::other)?
}

fn write(path: &Path, text: &str) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let dir = path.parent().unwrap_or(&path);
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    // A fixed name, so that crashes leave one stray file at most.
    let partial = path.with_added_extension("partial");
    let _ = fs::remove_file(&partial);
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&partial)?;
    let outcome =
        file.write_all(text.as_bytes()).and_then(|()| file.sync_all()).and_then(|()| fs::rename(&partial, &path));
    if outcome.is_err() {
        let _ = fs::remove_file(&partial);
    }
    outcome.and_then(|()| File::open(dir)?.sync_all())
}

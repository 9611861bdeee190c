//! The certificate directory. Every file is 0600 and appears by one rename, so a crash never leaves half of one.
//! A file that cannot be written is used from memory, and the write is retried.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use kube::config::Cluster;
use serde_json::json;

use super::file_thread::FileThread;
use super::watched_files::WatchedFiles;
use crate::apiserver::{ThrottledErrorLog, kubeconfig};

/// Not the kubelet's name, since one may share the directory.
const CERTIFICATE: &str = "nodeling-client-current.pem";
/// A link to the newest certificate. The kubelet would not replace a plain file of this name.
const KUBELET_CERTIFICATE: &str = "kubelet-client-current.pem";
pub const KUBELET_SERVER_CERTIFICATE: &str = "kubelet-server-current.pem";
const PENDING_KEY: &str = "nodeling-client-pending.key";
const CONTEXT: &str = "nodeling-bootstrapped";

pub struct CertificateStore {
    dir: PathBuf,
    certificate: &'static str,
    files: FileThread,
    unsaved: BTreeMap<PathBuf, String>,
    saving: ThrottledErrorLog,
}

impl CertificateStore {
    pub fn new(dir: &Path, in_place_of_kubelet: bool, files: FileThread) -> Self {
        let dir = std::path::absolute(dir).unwrap_or_else(|_| dir.to_owned());
        let certificate = if in_place_of_kubelet { KUBELET_CERTIFICATE } else { CERTIFICATE };
        let saving = ThrottledErrorLog::new("save the node's credentials");
        Self { dir, certificate, files, unsaved: BTreeMap::new(), saving }
    }

    pub fn certificate_path(&self) -> PathBuf {
        self.dir.join(self.certificate)
    }

    /// The last certificate that was issued, with its key. Its file is watched.
    pub async fn certificate(&self) -> Option<Vec<u8>> {
        self.read(self.certificate, WatchedFiles::open).await.map(String::into_bytes)
    }

    /// The key of a request that has had no response, so that a restart does not make a second one.
    pub async fn pending_key(&self) -> Option<String> {
        self.read(PENDING_KEY, |files, path| files.open_unwatched(path)).await
    }

    pub async fn save_pending_key(&mut self, pem: String) {
        if self.pending_key().await.as_ref() != Some(&pem) {
            self.unsaved.insert(self.dir.join(PENDING_KEY), pem);
            self.flush().await;
        }
    }

    pub async fn remove_pending_key(&mut self) {
        let path = self.dir.join(PENDING_KEY);
        self.unsaved.remove(&path);
        let _ = self.files.run_on(&path, |path| fs::remove_file(path)).await;
    }

    /// After a bootstrap, `joined` is the cluster. Like the kubelet, we then write the file that `--kubeconfig` names,
    /// but never over someone else's.
    pub async fn save_certificate(&mut self, pem: String, joined: Option<&Cluster>, kubeconfig: Option<&Path>) {
        self.remove_pending_key().await;
        self.unsaved.insert(self.certificate_path(), pem);
        if let (Some(cluster), Some(path)) = (joined, kubeconfig)
            && self.may_write(path.to_owned()).await
        {
            self.unsaved.insert(path.to_owned(), self.kubeconfig_for(cluster));
        }
        self.flush().await;
    }

    /// Does nothing if there is a certificate already.
    pub async fn save_first_certificate(&mut self, pem: String) {
        if self.certificate().await.is_none() {
            self.unsaved.insert(self.certificate_path(), pem);
            self.flush().await;
        }
    }

    pub fn is_saved(&self) -> bool {
        self.unsaved.is_empty()
    }

    pub async fn flush(&mut self) {
        for (path, text) in std::mem::take(&mut self.unsaved) {
            let copy = text.clone();
            let Err(error) = self.files.run_on(&path, move |path| write(path, &copy)).await else {
                if self.unsaved.is_empty() {
                    self.saving.succeeded();
                }
                continue;
            };
            let forbidden = matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem);
            if forbidden && !path.starts_with(&self.dir) {
                tracing::warn!("cannot write {}: {error}; keep the bootstrap kubeconfig in place", path.display());
            } else {
                self.saving.failed(&format!("{}: {error}", path.display()));
                self.unsaved.insert(path, text);
            }
        }
    }

    async fn may_write(&self, kubeconfig: PathBuf) -> bool {
        self.files.run(move |files| is_ours(&kubeconfig, files) || !kubeconfig.exists()).await
    }

    async fn read(&self, name: &str, open: fn(&mut WatchedFiles, &Path) -> io::Result<File>) -> Option<String> {
        let path = self.dir.join(name);
        let unsaved = self.unsaved.get(&path).cloned();
        let saved = self.files.run(move |files| kubeconfig::read_bytes(&path, &mut |path| open(files, path))).await;
        unsaved.or_else(|| String::from_utf8(saved.ok()?).ok())
    }

    fn kubeconfig_for(&self, cluster: &Cluster) -> String {
        let pem = self.certificate_path().to_string_lossy().into_owned();
        let file = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": CONTEXT,
            "contexts": [{"name": CONTEXT, "context": {"cluster": CONTEXT, "user": CONTEXT}}],
            "clusters": [{"name": CONTEXT, "cluster": cluster}],
            "users": [{"name": CONTEXT, "user": {"client-certificate": pem, "client-key": pem}}],
        });
        format!("{file:#}\n")
    }
}

/// Whether this kubeconfig is one that [`CertificateStore::save_certificate`] wrote.
pub fn is_ours(path: &Path, files: &WatchedFiles) -> bool {
    files.announce(path);
    // Looking into a pipe would use it up.
    path.is_file()
        && kubeconfig::read(path)
            .is_ok_and(|file| file.clusters.len() == 1 && file.current_context.as_deref() == Some(CONTEXT))
}

pub fn write(path: &Path, text: &str) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let dir = path.parent().unwrap_or(&path);
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    // A fixed name, so that crashes leave one stray file at most.
    let partial = path.with_added_extension("partial");
    let _ = fs::remove_file(&partial);
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&partial)?;
    let outcome = file.write_all(text.as_bytes()).and_then(|()| file.sync_all()).and_then(|()| {
        if let Some(link) = [KUBELET_CERTIFICATE, KUBELET_SERVER_CERTIFICATE].iter().find(|link| path.ends_with(link)) {
            let now = jiff::Timestamp::now().strftime("%Y-%m-%d-%H-%M-%S").to_string();
            let dated = dir.join(link.replace("current", &now));
            fs::rename(&partial, &dated)?;
            symlink(dated, &partial)?;
        }
        fs::rename(&partial, &path)
    });
    if outcome.is_err() {
        let _ = fs::remove_file(&partial);
    }
    outcome.and_then(|()| File::open(dir)?.sync_all())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kubelet_s_certificate_is_a_link_to_a_private_dated_file() {
        use std::os::unix::fs::PermissionsExt;
        let dir = tempfile::tempdir().unwrap();
        let link = dir.path().join(KUBELET_CERTIFICATE);
        for text in ["first", "second"] {
            write(&link, text).unwrap();
            assert_eq!(fs::read_to_string(&link).unwrap(), text);
        }
        let target = link.read_link().unwrap();
        assert!(target.to_str().unwrap().starts_with(dir.path().join("kubelet-client-2").to_str().unwrap()));
        assert_eq!(target.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}

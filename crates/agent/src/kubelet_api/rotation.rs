//! `serverTLSBootstrap`: asking the cluster for a serving certificate, and for the next before that expires.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use nodeling_model::names::NodeName;
use tokio::sync::watch;

use super::serving_certificate::ServingCertificate;
use super::watched::read_pem;
use crate::apiserver::credentials::{CSR_BACKOFF, Csr, CsrProgress, KUBELET_SERVER_CERTIFICATE, write_private};
use crate::apiserver::{Api, ThrottledErrorLog};

/// The deadline is by the wall clock, which may jump.
const LONGEST_SLEEP: Duration = Duration::from_secs(600);

pub struct Rotation {
    pub node: NodeName,
    pub dir: PathBuf,
    pub api: watch::Receiver<Option<Api>>,
    /// The Node's addresses. Empty until it has an IP address.
    pub names: watch::Receiver<BTreeSet<String>>,
    pub current: watch::Sender<Option<Arc<ServingCertificate>>>,
}

/// The last that was issued, to nodeling or to a kubelet. Blocks.
pub fn stored(dir: &Path) -> Option<ServingCertificate> {
    let pem = read_pem(&dir.join(KUBELET_SERVER_CERTIFICATE)).ok()?;
    ServingCertificate::parse(&pem, &pem).ok()
}

impl Rotation {
    pub async fn run(mut self) -> Infallible {
        let mut rotate_at = self.current.borrow().as_ref().map_or(Timestamp::MIN, |current| {
            let certificate = &current.certificate;
            let is_ours = certificate.node() == Some(self.node.as_str());
            if is_ours { certificate.rotation_time(certificate.not_before) } else { Timestamp::MIN }
        });
        loop {
            let names = self.names.borrow_and_update().clone();
            let is_valid_for_all = self.current.borrow().as_ref().is_some_and(|it| names.is_subset(&it.names));
            let left = Duration::try_from(rotate_at.duration_since(Timestamp::now())).unwrap_or_default();
            let api = self.api.borrow_and_update().clone();
            let is_due = !is_valid_for_all || left.is_zero();
            let mut changes = self.names.clone();
            let step = async {
                match api {
                    // Boxed, so that this large future takes no memory in between.
                    Some(api) if is_due && !names.is_empty() => return Box::pin(self.renew(&api, &names)).await,
                    _ if is_due => changed(&mut self.api).await,
                    _ => tokio::time::sleep(left.min(LONGEST_SLEEP)).await,
                }
                None
            };
            tokio::select! {
                next = step => rotate_at = next.unwrap_or(rotate_at),
                () = changed(&mut changes) => {}
            }
        }
    }

    /// Returns when to renew again.
    async fn renew(&self, api: &Api, names: &BTreeSet<String>) -> Option<Timestamp> {
        let issued = self.request(api, names).await.and_then(|pem| {
            let new = ServingCertificate::parse(pem.as_bytes(), pem.as_bytes())?;
            if new.certificate.not_after <= Timestamp::now() || !names.is_subset(&new.names) {
                return Err("it has expired or lacks an address; check this host's clock and the signer".to_owned());
            }
            Ok((new, pem))
        });
        let (new, pem) = match issued {
            Ok(issued) => issued,
            Err(why) => {
                tracing::error!("no serving certificate was obtained: {why}; the next request is in five minutes");
                tokio::time::sleep(CSR_BACKOFF).await;
                return None;
            }
        };
        tracing::info!("serving with a new certificate, which expires at {}", new.certificate.not_after);
        // Signers backdate certificates by minutes, so a short-lived one would be due at once. Count from now instead.
        let rotate_at = new.certificate.rotation_time(Timestamp::now());
        self.current.send_replace(Some(Arc::new(new)));
        let path = self.dir.join(KUBELET_SERVER_CERTIFICATE);
        tokio::task::spawn_blocking(move || {
            if let Err(error) = write_private(&path, &pem) {
                tracing::warn!("cannot write {}: {error}; the next start will ask for another", path.display());
            }
        });
        Some(rotate_at)
    }

    /// The certificate and its key. Approval may take a person.
    async fn request(&self, api: &Api, names: &BTreeSet<String>) -> Result<String, String> {
        let mut request = Csr::serving(&self.node, names).map_err(|error| error.to_string())?;
        let errors = ThrottledErrorLog::new("get a serving certificate");
        loop {
            match request.advance(api).await {
                Ok(CsrProgress::Issued(pem)) => return Ok(pem),
                Ok(CsrProgress::Refused(why)) => return Err(why),
                Ok(CsrProgress::Waiting) => errors.succeeded(),
                Err(error) => errors.failed(&error),
            }
            tokio::time::sleep(request.next_poll()).await;
        }
    }
}

/// Never returns once the sender has gone.
async fn changed<T>(value: &mut watch::Receiver<T>) {
    if value.changed().await.is_err() {
        std::future::pending().await
    }
}

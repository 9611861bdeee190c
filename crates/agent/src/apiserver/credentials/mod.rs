//! A node's credentials: finding them, asking the cluster for a certificate, and keeping them fresh.

mod certificate;
mod commands;
mod config;
mod csr;
mod exec_plugin;
mod file_thread;
mod identity;
mod loader;
mod store;
#[cfg(test)]
mod tests;
mod wake;
mod watched_files;

use std::convert::Infallible;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::watch;

pub(crate) use self::certificate::Certificate;
pub use self::config::CredentialConfig;
pub use self::csr::new_key;
pub(crate) use self::csr::{Csr, CsrProgress};
use self::file_thread::{FileThread, POLL_INTERVAL};
use self::identity::{Identity, REQUEST_TIMEOUT};
use self::loader::{Bootstrap, LoadedCredentials};
use self::store::CertificateStore;
pub(crate) use self::store::{KUBELET_SERVER_CERTIFICATE, write as write_private};
use self::wake::{IDLE_INTERVAL, Wake};
use self::watched_files::WatchedFiles;
pub(crate) use self::watched_files::{Fingerprint, fingerprint};
use super::{Api, ThrottledErrorLog, kubeconfig};
use crate::error::{Error, Result};

/// After a denial, or a certificate that did not help, an immediate retry would only pile up CSRs.
pub(crate) const CSR_BACKOFF: Duration = Duration::from_secs(300);

/// When the current client certificate expires.
#[derive(Clone)]
pub struct Expiry(watch::Receiver<Option<Timestamp>>);

impl Expiry {
    pub fn get(&self) -> Option<Timestamp> {
        *self.0.borrow()
    }
}

pub struct Credentials {
    access: CredentialConfig,
    store: CertificateStore,
    files: FileThread,
    /// Until there is a `current` identity, this client uses the bootstrap credentials and is not handed out.
    api: Api,
    current: Option<Identity>,
    bootstrap: Option<Bootstrap>,
    /// The node has no identity that the server accepts.
    refused: bool,
    /// The files must be read again, even if they have not changed.
    stale: bool,
    request: Option<Csr>,
    /// When a CSR was last denied, or produced an unusable certificate.
    last_csr_failure: Option<Instant>,
    rotate_at: Option<Timestamp>,
    expiry: watch::Sender<Option<Timestamp>>,
    reload_errors: ThrottledErrorLog,
    csr_errors: ThrottledErrorLog,
}

impl Credentials {
    /// Reads and validates the credentials, without a request or a write. `None` if no kubeconfig is configured and
    /// the agent is not in a pod.
    pub async fn check(access: CredentialConfig) -> Result<Option<Self>> {
        if access.kubeconfig.is_none() && access.bootstrap_kubeconfig.is_none() && kubeconfig::service_host().is_none()
        {
            return Ok(None);
        }
        let files = FileThread::start()?;
        let store = CertificateStore::new(&access.cert_dir, access.in_place_of_kubelet, files.clone());
        let Some(LoadedCredentials { identities, bootstrap, errors }) =
            LoadedCredentials::read(&access, &store, &files).await?
        else {
            return Ok(None);
        };
        errors.iter().for_each(|error| tracing::warn!("{error}"));
        let first = identities.into_iter().next();
        let Some(any) = first.as_ref().or(bootstrap.as_ref().map(|bootstrap| &bootstrap.identity)) else {
            return Ok(None);
        };
        let mut credentials = Self {
            api: any.connect(&files).await?,
            current: None,
            refused: first.is_none(),
            stale: false,
            request: None,
            last_csr_failure: None,
            rotate_at: None,
            expiry: watch::Sender::new(None),
            reload_errors: ThrottledErrorLog::new("use the credentials on disk"),
            csr_errors: ThrottledErrorLog::new("get a client certificate"),
            access,
            store,
            files,
            bootstrap,
        };
        if let Some(identity) = first {
            credentials.set_current(identity);
        }
        Ok(Some(credentials))
    }

    /// Whose credentials these are, and where they are from.
    pub fn describe(&self) -> String {
        match (&self.current, &self.bootstrap) {
            (Some(identity), _) => identity.to_string(),
            (None, Some(bootstrap)) => format!("a certificate yet to be requested with {}", bootstrap.identity),
            (None, None) => "no credentials".to_owned(),
        }
    }

    pub fn expiry(&self) -> Expiry {
        Expiry(self.expiry.subscribe())
    }

    /// `None` while a certificate has yet to be requested.
    pub fn joined(&self) -> Option<Api> {
        if self.current.is_some() { Some(self.api.clone()) } else { None }
    }

    /// Waits until the node has an identity of its own, which may take an administrator's approval.
    pub async fn connect(&mut self) -> Result<Api> {
        while self.current.is_none() {
            self.reconcile().await;
            if self.current.is_none() {
                tokio::time::sleep(self.next_poll()).await;
            }
        }
        self.seed_store().await;
        Ok(self.api.clone())
    }

    /// A kubelet that rotates copies its kubeconfig's certificate into its directory. Only if `kubeadm init` finds it there
    /// does it point the kubeconfig at that file, in place of a certificate that will expire.
    async fn seed_store(&mut self) {
        if self.access.in_place_of_kubelet
            && self.rotate_at.is_some()
            && let Some(pem) = self.current.as_ref().and_then(Identity::pem)
        {
            self.store.save_first_certificate(pem).await;
        }
    }

    /// Keeps `api` supplied with valid credentials.
    pub async fn maintain(mut self, api: &Api) -> Infallible {
        self.api = api.clone();
        loop {
            if Wake::next(api, &self.files, self.next_poll()).await == Wake::Rejected {
                self.stale = true;
            }
            // Boxed, so that this large future takes no memory while the agent is idle.
            Box::pin(self.reconcile()).await;
        }
    }

    fn next_poll(&self) -> Duration {
        let now = Timestamp::now();
        let deadlines = [self.rotate_at, self.current.as_ref().and_then(|identity| identity.refresh_at)];
        let is_overdue = deadlines.into_iter().flatten().any(|at| at <= now);
        let has_work = is_overdue || self.stale || self.refused || !self.store.is_saved();
        let longest = if has_work { POLL_INTERVAL } else { IDLE_INTERVAL };
        let ahead = deadlines.into_iter().flatten().filter_map(|at| at.duration_since(now).try_into().ok());
        ahead.chain(self.request.as_ref().map(Csr::next_poll)).fold(longest, Duration::min)
    }

    /// Saves unsaved files, reloads changed credentials, and takes the next step of a bootstrap or a rotation.
    async fn reconcile(&mut self) {
        let is_past = |deadline: Option<Timestamp>| deadline.is_some_and(|at| at <= Timestamp::now());
        self.store.flush().await;
        let plugin_is_due = is_past(self.current.as_ref().and_then(|identity| identity.refresh_at));
        if self.stale || plugin_is_due || self.files.run(|files| files.changed()).await {
            match self.reload().await {
                Ok(()) => self.reload_errors.succeeded(),
                Err(error) => self.reload_errors.failed(&error),
            }
        }
        let backing_off = self.last_csr_failure.is_some_and(|at| at.elapsed() <= CSR_BACKOFF);
        let requester = match &self.bootstrap {
            _ if backing_off => None,
            Some(bootstrap) if self.refused => Some(bootstrap.api.clone()),
            _ if !self.refused && is_past(self.rotate_at) => Some(self.api.clone()),
            _ => None,
        };
        match requester {
            Some(api) => self.advance_csr(&api.within(REQUEST_TIMEOUT)).await,
            None => self.request = None,
        }
    }

    /// Takes the best identity that the server does not refuse. After any failure, the one in use stays.
    async fn reload(&mut self) -> Result<()> {
        self.stale = true;
        self.files.run(WatchedFiles::begin_reload).await;
        let sources = LoadedCredentials::read(&self.access, &self.store, &self.files).await?;
        let LoadedCredentials { identities, bootstrap, errors } = sources.ok_or_else(|| {
            Error::runtime("the credentials are gone; put them back, or restart to run without a cluster")
        })?;
        self.bootstrap = bootstrap;
        let mut refusal = None;
        for identity in identities {
            if identity.is_unauthorized(&self.files).await? {
                refusal.get_or_insert_with(|| format!("the API server refuses {identity}"));
                continue;
            }
            if self.current.as_ref().is_none_or(|current| !current.is_same(&identity)) {
                identity.install(&self.api, &self.files).await?;
            }
            self.set_current(identity);
            (self.stale, self.refused) = (false, false);
            return Ok(());
        }
        self.refused = match &self.current {
            Some(current) => current.is_unauthorized(&self.files).await?,
            None => true,
        };
        match refusal.or_else(|| errors.first().map(ToString::to_string)) {
            Some(why) if !self.refused || self.bootstrap.is_none() => Err(Error::runtime(why)),
            _ => Ok(()),
        }
    }

    fn set_current(&mut self, identity: Identity) {
        let certificate = identity.certificate.as_ref();
        if certificate != self.current.as_ref().and_then(|current| current.certificate.as_ref()) {
            self.expiry.send_replace(certificate.map(|certificate| certificate.not_after));
            // A plugin renews its own certificate, and only this node's certificate may request its successor.
            let ours = certificate.filter(|it| it.node() == Some(self.access.name.as_str()) && !identity.from_plugin);
            self.rotate_at = match ours {
                Some(ours) if self.access.rotate => Some(ours.rotation_time(ours.not_before)),
                _ => None,
            };
        }
        self.current = Some(identity);
    }

    async fn advance_csr(&mut self, api: &Api) {
        let request = match self.request.take() {
            Some(request) => Ok(request),
            None => Csr::new(&self.access.name, self.store.pending_key().await),
        };
        let mut request = match request {
            Ok(request) => request,
            Err(error) => return self.csr_errors.failed(&error),
        };
        self.store.save_pending_key(request.key_pem()).await;
        match request.advance(api).await {
            Ok(CsrProgress::Waiting) => self.request = Some(request),
            Ok(CsrProgress::Issued(pem)) => self.install_certificate(pem).await,
            Ok(CsrProgress::Refused(why)) => {
                tracing::error!("{why}; a new request will be made in five minutes, or at the next start");
                self.store.remove_pending_key().await;
                self.last_csr_failure = Some(Instant::now());
            }
            Err(error) => {
                self.csr_errors.failed(&csr::with_advice(&error));
                self.request = Some(request);
            }
        }
    }

    async fn install_certificate(&mut self, pem: String) {
        self.csr_errors.succeeded();
        let cluster = match &self.bootstrap {
            Some(bootstrap) if self.refused => Some(&bootstrap.cluster),
            _ => None,
        };
        self.store.save_certificate(pem, cluster, self.access.kubeconfig.as_deref()).await;
        let before = self.expiry.borrow().to_owned();
        if let Err(error) = self.reload().await {
            self.reload_errors.failed(&error);
        }
        // Signers backdate certificates by minutes, so a short-lived one would be due at once. Count from now instead.
        let now = Timestamp::now();
        match self.current.as_ref().and_then(|identity| identity.certificate.as_ref()) {
            Some(new) if !self.refused && Some(new.not_after) != before && new.not_after > now => {
                self.rotate_at = self.rotate_at.map(|_| new.rotation_time(now));
            }
            _ => {
                tracing::error!(
                    "the new certificate is of no use, as it is expired, unchanged or refused; check this host's \
                     clock and the cluster's signer"
                );
                self.last_csr_failure = Some(Instant::now());
            }
        }
    }
}

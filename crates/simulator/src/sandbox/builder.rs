//! What kind of sandbox to start.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use nodeling_agent::error::{Error, Result};

use super::install::Version;
use super::{Component, Sandbox};

const VERSION_VARIABLE: &str = "NODELING_KUBERNETES_VERSION";

/// The settings of a [`Sandbox`].
#[derive(Debug, Clone)]
#[must_use]
pub struct Builder {
    version: Option<String>,
    pub(super) controllers: bool,
    pub(super) arguments: BTreeMap<Component, Vec<String>>,
    /// Those that the nodes need. Unlike the user's, they are not blamed when a component stops.
    pub(super) own_arguments: BTreeMap<Component, Vec<String>>,
    /// By name, for the sandbox's directory.
    pub(super) own_files: Vec<(&'static str, String)>,
    /// The file that the scheduler's configuration came from.
    pub(super) scheduler_config: Option<PathBuf>,
    pub(super) is_for_loading: bool,
    pub(super) log_dir: Option<PathBuf>,
    pub(super) timeout: Duration,
    pub(super) announce: bool,
    pub(super) stop: Arc<AtomicBool>,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            version: None,
            controllers: true,
            arguments: BTreeMap::new(),
            own_arguments: BTreeMap::new(),
            own_files: Vec::new(),
            scheduler_config: None,
            is_for_loading: false,
            log_dir: None,
            timeout: Duration::from_secs(300),
            announce: false,
            stop: Arc::default(),
        }
    }
}

impl Builder {
    /// The version of Kubernetes, as `1.33` or `1.33.4`. The default is `NODELING_KUBERNETES_VERSION`, else that of
    /// the kube-apiserver in `KUBEBUILDER_ASSETS` or on `PATH`, else the newest that nodeling is tested with.
    pub fn version(mut self, version: impl Into<String>) -> Self {
        self.version = Some(version.into());
        self
    }

    /// Whether to run the controller manager and the scheduler, as is the default. Without them, pods need no
    /// ServiceAccount.
    pub fn controllers(mut self, run: bool) -> Self {
        self.controllers = run;
        self
    }

    /// Adds an argument after the component's own. Paths in it must be absolute.
    pub fn arg(mut self, component: Component, argument: impl Into<String>) -> Self {
        self.arguments.entry(component).or_default().push(argument.into());
        self
    }

    /// Writes the components' logs to this directory, where they outlast the sandbox.
    pub fn log_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.log_dir = Some(dir.into());
        self
    }

    /// How long starting may take, downloads aside. The default is five minutes.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    pub(super) fn own_args(mut self, component: Component, arguments: impl IntoIterator<Item = String>) -> Self {
        self.own_arguments.entry(component).or_default().extend(arguments);
        self
    }

    pub(super) fn own_file(mut self, name: &'static str, text: String) -> Self {
        self.own_files.push((name, text));
        self
    }

    /// Starts only an API server, which stores objects as they are given. The owner then restarts it, and starts the
    /// controllers.
    pub(super) fn for_loading(mut self) -> Self {
        self.is_for_loading = true;
        self
    }

    /// Says on standard error when the wait for the control plane begins.
    pub(crate) fn announced(mut self) -> Self {
        self.announce = true;
        self
    }

    /// Gives up on any wait once the flag is set.
    pub(crate) fn stop_on(mut self, flag: Arc<AtomicBool>) -> Self {
        self.stop = flag;
        self
    }

    /// Starts the control plane and waits until it is ready. Programs that are missing are first installed in the
    /// user's cache directory, with progress on standard error.
    pub fn start(self) -> Result<Sandbox> {
        if let Some(dir) = &self.log_dir {
            std::fs::create_dir_all(dir).map_err(|error| {
                Error::input(format!("cannot make the log directory {}: {error}; choose another", dir.display()))
            })?;
        }
        Sandbox::start(self)
    }

    pub(super) fn wanted_version(&self) -> Result<Option<Version>> {
        let (origin, text) = match (&self.version, std::env::var(VERSION_VARIABLE)) {
            (Some(text), _) => ("Kubernetes version", text.clone()),
            (None, Ok(text)) if !text.is_empty() => (VERSION_VARIABLE, text),
            _ => return Ok(None),
        };
        text.parse().map(Some).map_err(|why| Error::input(format!("{origin}: {why}")))
    }

    pub(super) fn components(&self) -> &'static [Component] {
        if self.controllers { &Component::ALL } else { &[Component::Etcd, Component::ApiServer] }
    }
}

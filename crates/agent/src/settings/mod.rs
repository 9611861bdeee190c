//! Settings come in layers: flags override drop-ins, which override the main file and the defaults. Each value keeps
//! its origin.
//!
//! Resolving never fails. It returns usable settings and a list of diagnostics, which `run` treats as errors and
//! warnings, and `audit` as findings.

mod api;
mod api_parser;
mod configz;
mod container_layers;
mod container_parser;
mod containers;
mod diagnostic;
mod enforcement_parser;
mod files;
mod flags;
mod host_parser;
mod key;
mod kubelet_file;
mod kubelet_names;
mod kubelet_only;
mod layer;
mod merge;
mod not_built;
mod parser;
mod releases;
mod toml;
mod values;

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use nodeling_model::machine::Hardware;
use nodeling_model::names::NodeName;
use nodeling_model::policy::NodePolicy;
use nodeling_model::profile::{Instance, Profile};
use nodeling_model::release::KubernetesVersion;

pub use self::api::ApiSettings;
pub use self::containers::{
    CgroupDriver, ContainerSettings, CredentialProviderPaths, EnforcementSettings, ImageGcSettings, ShutdownGracePeriod,
};
pub use self::diagnostic::{Diagnostic, DiagnosticKind, Origin};
pub use self::files::{drop_ins, is_toml, layers};
pub use self::flags::{known_flags, split_flag};
pub use self::key::{Group, Key, KeyDefinition, ValueType};
pub use self::kubelet_file::wanted_instead;
pub use self::kubelet_only::KubeletOnly;
pub use self::layer::{Item, Layer, LayerKind, Setting, Written, WrittenValue};
use self::merge::Merged;
use self::parser::SettingsParser;
pub use self::values::{boolean, number};
use crate::error::{Error, Result};

/// In the state directory: the kubeconfig that bootstrapping writes, unless another path is given.
const ISSUED_KUBECONFIG: &str = "kubeconfig";
const MAX_ERRORS_SHOWN: usize = 20;

/// Whether to follow nodeling or the kubelet where the two differ.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Defaults {
    Nodeling,
    Kubelet,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Settings {
    pub policy: NodePolicy,
    /// `None` for the host's own name.
    pub name: Option<NodeName>,
    pub node_ips: Vec<IpAddr>,
    pub external_ips: Vec<IpAddr>,
    pub provider_id: Option<String>,
    /// With a bootstrap kubeconfig there always is one, and it need not exist yet.
    pub kubeconfig: Option<PathBuf>,
    pub bootstrap_kubeconfig: Option<PathBuf>,
    pub kubeconfig_dir: Option<PathBuf>,
    pub cert_dir: PathBuf,
    pub rotate_certificates: bool,
    pub state_dir: PathBuf,
    /// The release that was asked for. In a cluster, the API server's is followed instead.
    pub version: Option<KubernetesVersion>,
    pub root_dir: PathBuf,
    pub imagefs_dir: Option<PathBuf>,
    pub host_root: PathBuf,
    pub host_capture: Option<PathBuf>,
    pub health: Option<SocketAddr>,
    pub verbosity: u8,
    pub profile: Option<Profile>,
    pub instance: Instance,
    pub kubelet: KubeletOnly,
    /// Only with `--runtime cri`.
    pub containers: Option<ContainerSettings>,
}

impl Settings {
    /// Where no credentials were named, takes those in `kubeconfig_dir`, or those that an earlier bootstrap left.
    pub fn discover_credentials(&mut self) {
        let (Some(directory), None) = (&self.kubeconfig_dir, &self.kubeconfig) else { return };
        // An unreadable file counts as present, so that it causes an error instead of being silently skipped.
        let present =
            |path: &Path| !path.symlink_metadata().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound);
        let (given, issued) = (directory.join("kubeconfig"), self.state_dir.join(ISSUED_KUBECONFIG));
        if present(&given) {
            self.kubeconfig = Some(given);
            return;
        }
        self.bootstrap_kubeconfig = Some(directory.join("bootstrap-kubeconfig")).filter(|path| present(path));
        self.kubeconfig = Some(issued).filter(|path| self.bootstrap_kubeconfig.is_some() || path.exists());
    }
}

#[derive(Debug, Clone)]
pub struct ResolvedSettings {
    pub settings: Settings,
    pub diagnostics: Vec<Diagnostic>,
    /// What a profile had to infer from the hardware.
    pub assumptions: Vec<String>,
    merged: Merged,
    defaults: Defaults,
}

/// Takes the layers weakest first.
pub fn resolve(layers: &[Layer], defaults: Defaults) -> ResolvedSettings {
    let mut layers = releases::apply(layers, defaults);
    let mut merged = Merged::new(&layers, defaults);
    if merged.runs_containers() {
        layers.iter_mut().for_each(Layer::read_container_settings);
        merged = Merged::new(&layers, defaults);
    }
    ResolvedSettings::new(merged, defaults)
}

impl ResolvedSettings {
    fn new(mut merged: Merged, defaults: Defaults) -> Self {
        if merged.runs_containers() {
            merged.use_kubelet_defaults();
        }
        let mut parser = SettingsParser::new(&merged, defaults);
        let mut settings = parser.settings();
        if merged.runs_containers() {
            settings.containers = Some(parser.containers(&settings));
            parser.diagnostics.extend(not_built::diagnostics(&merged.written));
        }
        let mut diagnostics = [merged.diagnostics.clone(), parser.diagnostics].concat();
        // If a value is invalid anyway, do not also report that the kubelet would refuse its type.
        let invalid: std::collections::BTreeSet<String> =
            diagnostics.iter().filter(|each| each.kind == DiagnosticKind::Invalid).map(Diagnostic::subject).collect();
        diagnostics.retain(|each| each.kind != DiagnosticKind::KubeletRefuses || !invalid.contains(&each.subject()));
        diagnostics.extend(merged.defaults_dropped());
        Self { settings, diagnostics, assumptions: Vec::new(), merged, defaults }
    }

    /// Uses a provider's formula for every setting that was not given explicitly.
    pub fn with_profile(mut self, profile: Profile, instance: &Instance, hardware: &Hardware) -> Self {
        let max_pods = self.setting(Key::MaxPods).map(|_| self.settings.policy.sizing.max_pods);
        let reservation = profile.reserve_on(self.settings.version.unwrap_or_default(), instance, hardware, max_pods);
        self.merged.apply_profile(profile, &reservation);
        Self { assumptions: reservation.assumptions, ..Self::new(self.merged, self.defaults) }
    }

    /// Fails with every diagnostic that stops nodeling.
    pub fn checked(self) -> Result<Self> {
        let mut errors: Vec<String> =
            self.diagnostics.iter().filter(|each| each.stops_nodeling()).map(ToString::to_string).collect();
        let count = errors.len();
        errors.truncate(MAX_ERRORS_SHOWN);
        match count {
            0 => Ok(self),
            1 => Err(Error::input(errors.concat())),
            _ => Err(Error::input(format!("{count} settings are wrong:\n  {}", errors.join("\n  ")))),
        }
    }

    /// The kubelet's settings that `--runtime cri` refuses or ignores.
    pub fn unheeded(&self) -> Vec<Diagnostic> {
        if self.settings.containers.is_none() {
            return Vec::new();
        }
        let mut unheeded = not_built::diagnostics(self.written());
        let is_ignored = |it: &&Diagnostic| matches!(it.kind, DiagnosticKind::NoEffect | DiagnosticKind::IgnoredFlags);
        unheeded.retain(Diagnostic::stops_nodeling);
        unheeded.extend(self.diagnostics.iter().filter(is_ignored).cloned());
        unheeded
    }

    /// Like [`Self::checked`], but lets what is not built pass.
    pub fn checked_but_for_unheeded(mut self) -> Result<Self> {
        let unheeded = self.unheeded();
        self.diagnostics.retain(|each| !each.stops_nodeling() || !unheeded.contains(each));
        self.checked()
    }

    /// The winning text, where any source gave one.
    pub fn setting(&self, key: Key) -> Option<&Setting> {
        self.merged.settings.get(&key)
    }

    /// Every flag and KubeletConfiguration field that the release reads, weakest first.
    pub fn written(&self) -> &[Written] {
        &self.merged.written
    }

    pub fn origin(&self, key: Key) -> Origin {
        let Key::Other(_) = key else {
            return self.setting(key).map_or(Origin::Default, |setting| setting.origin.clone());
        };
        match self.written().iter().rfind(|written| written.is_for(key)) {
            Some(Written { origin: Origin::Flags, .. }) => Origin::Flag(key),
            Some(field) => field.origin.clone(),
            None => Origin::Default,
        }
    }

    /// The origin of one entry of a map.
    pub fn origin_of(&self, key: Key, name: &str) -> Origin {
        self.setting(key).and_then(|setting| setting.item(name)).map_or(Origin::Default, |item| item.origin.clone())
    }
}

#[cfg(test)]
mod container_tests;
#[cfg(test)]
mod fuzz;
#[cfg(test)]
mod tests;

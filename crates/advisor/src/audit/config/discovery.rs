//! Finds the configuration of the node agent on a host: a running kubelet, a stopped one, or else nodeling.

use std::path::{Path, PathBuf};

use nodeling_agent::error::{Error, Result};
use nodeling_agent::host::kubelet::{self, Kubelet, Packaging};
use nodeling_agent::settings::Key;
use nodeling_model::text::{counted, listed};

use super::load::{LoadedConfig, Locate, OWN_FLAGS, under};
use super::{command, kubelet_version, units};
use crate::audit::finding::{Problem, Rule};
use crate::audit::syntax::{FixTarget, Syntax};
use crate::importers::flag_file::{self, FlagFile};
use crate::importers::rancher::Distribution;
use crate::importers::{arguments, k0s};

const OWN_CONFIG: &str = "etc/nodeling/config.toml";
const OWN_FLAG_FILE: &str = "etc/default/nodeling";
const MICROK8S_FLAGS: &str = "/var/snap/microk8s/current/args/kubelet";
const MICROK8S: &str = "snap.microk8s.daemon-kubelite";
const K3S: [&str; 2] = ["k3s", "k3s-agent"];
const RKE2: [&str; 2] = ["rke2-server", "rke2-agent"];
const K0S: [&str; 2] = ["k0sworker", "k0scontroller"];

/// The running kubelet with this process ID, or else the first. Also returns a note if there are others. A nodeling that
/// runs containers counts as one where there is no other, or where it is asked for.
pub fn find_kubelet(host_root: &Path, pid: Option<u32>) -> Result<(Option<Kubelet>, Option<String>)> {
    let mut running = kubelet::running(host_root);
    if running.iter().all(|kubelet| pid.is_some_and(|pid| pid != kubelet.pid)) {
        running.extend(kubelet::running_nodelings(host_root).into_iter().filter(runs_containers));
    }
    let pids = running.iter().map(|kubelet| kubelet.pid.to_string()).collect::<Vec<_>>().join(", ");
    let chosen = running.iter().find(|kubelet| pid.is_none_or(|pid| pid == kubelet.pid)).cloned();
    if let (None, Some(pid)) = (&chosen, pid) {
        let others = if running.is_empty() { "none is running".to_owned() } else { format!("use one of {pids}") };
        return Err(Error::input(format!("--kubelet-pid: process {pid} is not a kubelet; {others}")));
    }
    if running.len() < 2 || pid.is_some() {
        return Ok((chosen, None));
    }
    let count = counted(running.len(), "kubelet");
    Ok((
        chosen,
        Some(format!("{count} are running ({pids}). The first was audited; choose another with --kubelet-pid.")),
    ))
}

fn runs_containers(nodeling: &Kubelet) -> bool {
    let mut flags_alone = LoadedConfig::default();
    flags_alone.layers.add_flags(Syntax::Flags, "", nodeling.arguments.clone());
    LoadedConfig::from_kubelet(nodeling).unwrap_or(flags_alone).layers.resolve().settings.containers.is_some()
}

/// Those of these services that are installed, with the enabled ones first.
fn installed<'a>(services: &[&'a str], locate: Locate) -> Vec<&'a str> {
    let mut found: Vec<&str> = services.iter().copied().filter(|name| units::find(name, locate).is_some()).collect();
    found.sort_by_key(|name| !units::is_enabled(name, locate));
    found
}

impl LoadedConfig {
    pub fn from_kubelet(kubelet: &Kubelet) -> Result<Self> {
        let mut loaded = Self::default();
        let locate = |path: &Path| kubelet.locate(path);
        let program = match kubelet.packaging {
            Packaging::Plain => "the running kubelet",
            Packaging::Rke2 => "the running kubelet of RKE2",
            Packaging::K0s => "the running kubelet of k0s",
            Packaging::K3s => "the running k3s",
            Packaging::MicroK8s => "the running MicroK8s",
            Packaging::Nodeling => "the running nodeling",
        };
        loaded.sources.push(format!("{program} (process {})", kubelet.pid));
        loaded.layers.is_running = true;
        match kubelet.packaging {
            Packaging::Plain => loaded.add_running_process(kubelet, "kubelet", "in the kubelet's flags", &locate)?,
            Packaging::Nodeling => {
                loaded.layers.is_nodeling = true;
                loaded.add_running_process(kubelet, "nodeling", "in nodeling's flags", &locate)?;
            }
            Packaging::Rke2 => loaded.add_running_rke2(kubelet, &locate)?,
            Packaging::K0s => loaded.add_running_k0s(kubelet, &locate)?,
            Packaging::K3s => loaded.add_running_k3s(kubelet, &locate)?,
            Packaging::MicroK8s => {
                let path = arguments::values(&kubelet.arguments, &["--kubelet-args-file"]).last();
                loaded.layers.service = Some(MICROK8S.to_owned());
                loaded.add_microk8s(Path::new(path.unwrap_or(MICROK8S_FLAGS)), &locate)?;
            }
        }
        loaded.check_ages(kubelet);
        Ok(loaded)
    }

    fn add_running_process(&mut self, kubelet: &Kubelet, service: &str, place: &str, locate: Locate) -> Result<()> {
        match self.peek_at_service(&[service], locate) {
            // The unit shows which file each flag comes from.
            Some(unit) if !unit.flags.is_empty() && unit.words() == kubelet.arguments => self.add_flags_of(unit),
            _ => self.layers.add_flags(Syntax::Flags, place, kubelet.arguments.clone()),
        }
        self.add_named_files(locate)
    }

    fn add_running_rke2(&mut self, kubelet: &Kubelet, locate: Locate) -> Result<()> {
        self.layers.add_flags(Syntax::Flags, "in the kubelet's flags", kubelet.arguments.clone());
        self.add_named_files(locate)?;
        self.forget_generated_drop_ins();
        let unit = self.peek_at_service(&RKE2, locate).unwrap_or_default();
        let (config, mut unlisted) = (Distribution::Rke2.config(&unit.words()), Self::default());
        let mut settings = unlisted.read_rancher_files(&config, locate).unwrap_or_default();
        self.files.extend(unlisted.files);
        settings.read_command_line(&unit.words());
        // The last list overrides the others.
        let in_unit = if settings.on_command_line.is_empty() { None } else { command::kubelet_arg_target(&unit) };
        let in_file = settings.in_files.pop().map(|(target, _)| target.into());
        self.layers.forced_target = Some(in_unit.or(in_file).unwrap_or_else(|| command::rancher_target(&config)));
        Ok(())
    }

    fn add_running_k0s(&mut self, kubelet: &Kubelet, locate: Locate) -> Result<()> {
        let unit = self.peek_at_service(&K0S, locate).unwrap_or_default();
        let target = command::k0s_flags_target(&unit)
            .unwrap_or(FixTarget { syntax: Syntax::Variable, place: "inside k0s's --kubelet-extra-args".to_owned() });
        self.layers.add_flags_at(target, kubelet.arguments.clone());
        self.add_named_files(locate)?;
        self.layers.set_generated(k0s::profile_target().into());
        let command = k0s::Command::new(&unit.words());
        if command.is_controller {
            self.files.push(locate(Path::new(&command.config)));
        }
        Ok(())
    }

    fn add_running_k3s(&mut self, process: &Kubelet, locate: Locate) -> Result<()> {
        let service = if process.arguments.first().is_some_and(|role| role == "agent") { "k3s-agent" } else { "k3s" };
        // k3s blanks its command line once it has started, and leaves its unit as the only record.
        let unit = match process.arguments.as_slice() {
            [_] => self.read_service(service, locate)?,
            _ => self.peek_at_service(&[service], locate).filter(|unit| unit.words() == process.arguments),
        };
        if unit.is_some() {
            self.layers.service = Some(service.to_owned());
        } else if process.arguments.len() == 1 {
            self.notes.push(format!("{service}.service was not read, so any --kubelet-arg flags are not counted."));
        }
        let words = unit.as_ref().map_or_else(|| process.arguments.clone(), FlagFile::words);
        self.add_rancher(Distribution::K3s, &words, unit.as_ref().and_then(command::kubelet_arg_target), locate)
    }

    /// Reads the unit of a running process. Its settings are known without it, so a failure is not reported.
    fn peek_at_service(&mut self, services: &[&str], locate: Locate) -> Option<FlagFile> {
        let (service, mut unlisted) = (*installed(services, locate).first()?, Self::default());
        let unit = unlisted.read_service(service, locate).ok()??;
        self.files.extend(unlisted.files);
        self.layers.service = Some(service.to_owned());
        Some(unit)
    }

    fn check_ages(&mut self, kubelet: &Kubelet) {
        let newer: Vec<&PathBuf> = self.files.iter().filter(|path| kubelet.is_older_than(path)).collect();
        if newer.is_empty() {
            return;
        }
        let newer = listed(newer.iter().map(|path| path.display()));
        // It may have reloaded them, which leaves no trace.
        if kubelet.packaging == Packaging::Nodeling {
            return self.notes.push(format!(
                "{newer} changed after nodeling started, so these figures may differ from the Node's until it is \
                 reloaded or restarted."
            ));
        }
        let message =
            format!("{newer} changed after the kubelet started, and its next restart will apply any new settings.");
        let problem = Problem::new(Rule::RestartPending, message);
        self.layers.problems.push(problem.advise("drain the node and restart the kubelet, or undo the change"));
        let note = "A file was written after the kubelet started, so these figures may differ from the Node's.";
        self.notes.push(note.to_owned());
    }

    /// With no kubelet running, the settings that one would start with, or else nodeling's own. `host_root` is `None`
    /// for a capture.
    pub fn from_files(host_root: Option<&Path>, has_version: bool) -> Result<Self> {
        let Some(root) = host_root.filter(|root| !kubelet::has_nodeling(root)) else {
            return Self::from_nodeling(host_root);
        };
        let locate = under(root);
        let services = installed(&[&["kubelet"][..], &K3S, &RKE2, &K0S, &[MICROK8S]].concat(), &locate);
        for service in &services {
            // A container may have only the host's proc, sys and etc mounted.
            let mut loaded = Self { needs_files: root.join("var").is_dir(), ..Self::default() };
            if !loaded.add_service(service, has_version, &locate)? {
                continue;
            }
            loaded.layers.service = Some((*service).to_owned());
            loaded.sources.insert(0, format!("{service}.service, which is not running"));
            loaded.notes.push(format!(
                "No kubelet is running, so these are the settings that it would start with. For why it stopped, see \
                 journalctl -u {service}."
            ));
            let others: Vec<&&str> = services.iter().filter(|other| *other != service).collect();
            if !others.is_empty() {
                loaded.notes.push(format!("Also installed, and not audited: {}.", listed(others)));
            }
            return Ok(loaded);
        }
        Self::from_nodeling(host_root)
    }

    /// Returns whether the service has a kubelet.
    fn add_service(&mut self, service: &str, has_version: bool, locate: Locate) -> Result<bool> {
        if service == MICROK8S {
            return self.add_microk8s(Path::new(MICROK8S_FLAGS), locate).map(|()| true);
        }
        let Some(unit) = self.read_service(service, locate)? else {
            return self.layers.assume_file().map(|()| true);
        };
        let words = unit.words();
        let lacks_kubelet = match command::distribution(&unit) {
            Some(distribution) => {
                let mut settings = Self::default().read_rancher_files(&distribution.config(&words), locate)?;
                settings.read_command_line(&words);
                settings.lacks_kubelet
            }
            None => unit.program_name() == Some("k0s") && !k0s::Command::new(&words).has_kubelet,
        };
        if lacks_kubelet {
            return Ok(false);
        }
        let release = unit.program.as_ref().and_then(|path| kubelet_version::of_program(Path::new(path), locate));
        self.add_command(unit, &format!("{service}.service"), locate)?;
        if !has_version && let Some((version, evidence)) = release {
            self.layers.version = Some(version);
            self.sources.push(format!("release {version}, from {evidence}"));
        }
        Ok(true)
    }

    fn from_nodeling(host_root: Option<&Path>) -> Result<Self> {
        let mut loaded = Self::default();
        loaded.layers.is_nodeling = true;
        if let Some(root) = host_root {
            if let Some(file) = loaded.read_optional(&root.join(OWN_CONFIG))? {
                loaded.layers.add_file(&file)?;
            }
            if let Some(file) = loaded.read_optional(&root.join(OWN_FLAG_FILE))? {
                loaded.add_flags_of(flag_file::read(&file)?);
            }
            if let Some(directory) = loaded.layers.command_line().text(Key::ConfigDir) {
                loaded.add_directory(&root.join(directory.trim_start_matches('/')))?;
            }
        }
        let what = if loaded.sources.is_empty() { "defaults" } else { "settings" };
        let why = if host_root.is_some() { "no kubelet is running" } else { "no settings were given" };
        loaded.sources.insert(0, format!("nodeling's own {what}, since {why}"));
        Ok(loaded)
    }

    /// Adds `audit`'s own flags, such as `--host-root`, which override what was found.
    pub fn with_flags(mut self, words: &[String]) -> Self {
        self.layers.add_flags(Syntax::Flags, OWN_FLAGS, words.to_vec());
        self
    }
}

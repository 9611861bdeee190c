//! From settings to this host's node: its hardware, name, addresses and allocatable.

use std::collections::BTreeSet;

use nodeling_model::allocatable::{Allocation, AllocationError, eviction_signal};
use nodeling_model::machine::{Hardware, Machine};
use nodeling_model::signal::{Pressure, Sample, Signal};

use crate::capture;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::settings::{Defaults, DiagnosticKind, Key, Layer, Origin, ResolvedSettings, Settings, layers, resolve};

/// A node that can be run.
pub struct HostNode {
    pub settings: Settings,
    /// The origins of the settings.
    pub resolved: ResolvedSettings,
    pub host: Host,
    pub machine: Machine,
    pub allocation: Allocation,
    pub sample: Sample,
    pub warnings: Vec<String>,
}

/// Reads the files and the host afresh, and writes nothing.
pub fn load(flags: Layer) -> Result<HostNode> {
    load_with(flags, ResolvedSettings::checked)
}

/// For `--check`, which lists the settings that are not built together with the pods that could not be carried.
pub fn load_despite_unheeded(flags: Layer) -> Result<HostNode> {
    load_with(flags, ResolvedSettings::checked_but_for_unheeded)
}

fn load_with(flags: Layer, checked: fn(ResolvedSettings) -> Result<ResolvedSettings>) -> Result<HostNode> {
    let mut resolved = checked(resolve(&layers(flags)?, Defaults::Nodeling))?;
    let host = host(&resolved)?;
    let (hardware, sample) = host.survey()?;
    if let Some(profile) = resolved.settings.profile {
        let instance = resolved.settings.instance.clone();
        resolved = checked(resolved.with_profile(profile, &instance, &hardware))?;
    }
    resolved.settings.discover_credentials();
    fit_to_cgroup_version(&mut resolved)?;
    let policy = &resolved.settings.policy;
    let version = resolved.settings.version.unwrap_or_default();
    let allocation = Allocation::compute(&hardware, &policy.sizing, &policy.eviction.hard, version)
        .map_err(|impossible| error_with_origins(&impossible, &resolved))?;
    let machine = machine(&resolved, &host, hardware)?;
    let mut warnings = warnings(&resolved);
    warnings.extend(missing_addresses(&resolved, &host, &machine));
    Ok(HostNode { settings: resolved.settings.clone(), resolved, host, machine, allocation, sample, warnings })
}

/// The live or captured host that the settings name.
pub fn host(resolved: &ResolvedSettings) -> Result<Host> {
    let settings = &resolved.settings;
    if let Some(path) = &settings.host_capture {
        return Ok(Host::replay(capture::load(path)?));
    }
    if !settings.host_root.join("proc").is_dir() {
        let (origin, root) = (resolved.origin(Key::HostRoot), settings.host_root.display());
        return Err(Error::input(format!(
            "{origin}: {root} has no proc directory; name the directory that holds the host's proc, sys and etc"
        )));
    }
    Ok(Host::live(&settings.host_root, &settings.root_dir, settings.imagefs_dir.as_deref()))
}

/// cgroup v1 cannot kill all of a container's processes together.
fn fit_to_cgroup_version(resolved: &mut ResolvedSettings) -> Result<()> {
    let origin = resolved.origin(Key::SingleProcessOomKill);
    let settings = &mut resolved.settings;
    let Some(containers) = &mut settings.containers else { return Ok(()) };
    if settings.host_capture.is_some() || settings.host_root.join("sys/fs/cgroup/cgroup.controllers").exists() {
        return Ok(());
    }
    if !containers.single_process_oom_kill && origin != Origin::Default {
        return Err(Error::input(format!("{origin}: singleProcessOOMKill cannot be false on cgroup v1; remove it")));
    }
    containers.single_process_oom_kill = true;
    Ok(())
}

fn machine(resolved: &ResolvedSettings, host: &Host, hardware: Hardware) -> Result<Machine> {
    let settings = &resolved.settings;
    let name = match &settings.name {
        Some(name) => name.clone(),
        None => host.hostname()?.parse().map_err(|invalid| {
            Error::input(format!("the host's name {invalid}; choose another name with --hostname-override"))
        })?,
    };
    let mut addresses =
        host.addresses(&name, &settings.node_ips, settings.policy.external_cloud).map_err(|invalid| match resolved
            .origin(Key::NodeIp)
        {
            Origin::Default => Error::input(invalid),
            origin => Error::input(format!("{origin}: {invalid}")),
        })?;
    addresses.external.clone_from(&settings.external_ips);
    Ok(Machine { name, hardware, system: host.system(), addresses, provider_id: settings.provider_id.clone() })
}

/// A network may come up after the agent, so these are no errors.
fn missing_addresses(resolved: &ResolvedSettings, host: &Host, machine: &Machine) -> Vec<String> {
    let mut warnings = Vec::new();
    if let Some(why) = machine.addresses.missing() {
        warnings.push(if machine.addresses.configured {
            format!("{}: {why}; the agent waits for it, so correct it if it is wrong", resolved.origin(Key::NodeIp))
        } else {
            format!("{why}; the agent waits for one, unless you pass --node-ip=127.0.0.1")
        });
    }
    if let Some(ip) = resolved.settings.health.map(|address| address.ip().to_canonical())
        && !ip.is_unspecified()
        && !host.has_address(ip)
    {
        let origin = resolved.origin(Key::HealthzBindAddress);
        warnings.push(format!("{origin}: {ip} is not an address of this host; health and metrics wait for it"));
    }
    warnings
}

fn error_with_origins(impossible: &AllocationError, resolved: &ResolvedSettings) -> Error {
    let origins = match impossible {
        AllocationError::OfflineCpu(_) => vec![resolved.origin(Key::ReservedCpus)],
        AllocationError::AboveCapacity { resource, .. } => vec![
            resolved.origin_of(Key::SystemReserved, resource),
            resolved.origin_of(Key::KubeReserved, resource),
            resolved.origin_of(Key::EvictionHard, eviction_signal(resource).map_or("", Signal::name)),
        ],
    };
    let stated: BTreeSet<String> =
        origins.iter().filter(|origin| **origin != Origin::Default).map(ToString::to_string).collect();
    let sources = if stated.is_empty() { "the defaults".to_owned() } else { Vec::from_iter(stated).join(", ") };
    Error::input(format!("{sources}: {impossible}"))
}

fn warnings(resolved: &ResolvedSettings) -> Vec<String> {
    // Dropped defaults matter only where they leave a whole condition unguarded, which is said below.
    let notable =
        resolved.diagnostics.iter().filter(|each| !matches!(each.kind, DiagnosticKind::DefaultsDropped { .. }));
    let mut warnings: Vec<String> = notable.map(ToString::to_string).collect();
    warnings.extend(resolved.settings.version.and_then(|version| version.caveat()));
    if resolved.settings.profile.is_none() && resolved.setting(Key::Instance).is_some() {
        warnings.push(format!(
            "{}: an instance has no effect without a profile; add --profile",
            resolved.origin(Key::Instance)
        ));
    }
    // A kubelet's own defaults leave PIDs unguarded. In its place, that is nobody's mistake, and `audit` tells of it.
    if resolved.settings.containers.is_some() && resolved.origin(Key::EvictionHard) == Origin::Default {
        return warnings;
    }
    for pressure in resolved.settings.policy.eviction.unguarded() {
        let example = match pressure {
            Pressure::Memory => "memory.available<100Mi",
            Pressure::Disk => "nodefs.available<10%",
            Pressure::Pid => "pid.available<10%",
        };
        let condition = pressure.condition();
        warnings.push(format!(
            "{condition} can never fire, because it has no threshold; add one such as {example} to eviction-hard"
        ));
    }
    warnings
}

//! Builds a pool from a fleet file or from flags, validating each value as it is set.

use ipnet::IpNet;
use nodeling_model::allocatable::Allocation;
use nodeling_model::machine::{Hardware, SystemInfo};
use nodeling_model::names::{INSTANCE_TYPE_LABEL, Labels, NodeName, ZONE_LABEL, check_key, check_value};
use nodeling_model::node::{APPLIED_ANNOTATION, KubernetesVersion};
use nodeling_model::policy::RuntimeKind;
use nodeling_model::profile::{Instance, Profile};
use nodeling_model::resources::{CPU, HUGE_PAGES_PREFIX, MEMORY, PODS, STORAGE, is_extended};
use nodeling_model::signal::Sample;
use nodeling_model::taint::{Taint, check_distinct};
use nodeling_model::text::{quoted, suggest};
use nodeling_model::{Invalid, duration};

use super::{Devices, MOST_NODES, POOL_LABEL, Pool, Upgrade};
use crate::capture::{self, idle_sample};
use crate::error::{Error, Result};
use crate::settings::{Defaults, Key, Layer, Settings, resolve};

const DEFAULT_CPUS: u32 = 4;
const DEFAULT_MEMORY: u64 = 16 << 30;
const DEFAULT_STORAGE: u64 = 100 << 30;
/// The API server allows 256 KiB in all, and `APPLIED_ANNOTATION` holds a second copy of the annotations.
const MAX_ANNOTATION_BYTES: usize = 64 << 10;

#[derive(Debug, Clone, Default)]
pub struct PoolBuilder {
    pub(super) prefix: Option<String>,
    pub(super) count: Option<usize>,
    capacity: Option<Instance>,
    labels: Labels,
    annotations: Labels,
    taints: Vec<Taint>,
    zones: Vec<String>,
    architecture: Option<String>,
    release: Option<KubernetesVersion>,
    upgrade: Upgrade,
    pub(super) devices: Vec<Devices>,
    provider_id: Option<String>,
    address_range: Option<IpNet>,
}

impl PoolBuilder {
    pub fn set_prefix(&mut self, text: &str) -> Result<(), Invalid> {
        self.prefix = Some(text.parse::<NodeName>()?.to_string());
        Ok(())
    }

    pub fn set_count(&mut self, text: &str) -> Result<(), Invalid> {
        let count = text.parse().ok().filter(|count| *count <= MOST_NODES);
        let fix =
            || Invalid(format!("{} is not a count of nodes; use a whole number up to {MOST_NODES}", quoted(text)));
        self.count = Some(count.ok_or_else(fix)?);
        Ok(())
    }

    pub fn add_capacity(&mut self, name: &str, amount: &str) -> Result<(), Invalid> {
        let known = [CPU, MEMORY, STORAGE, PODS, "gpu", "hugepages-2Mi"];
        if !known.contains(&name) && !is_extended(name) && !name.starts_with(HUGE_PAGES_PREFIX) {
            let fix = suggest(name, &known);
            return Err(Invalid(format!("{} is not a resource such as example.com/gpu; {fix}", quoted(name))));
        }
        self.capacity.get_or_insert_default().set(name, amount)
    }

    pub fn add_label(&mut self, key: &str, value: &str) -> Result<(), Invalid> {
        check_unreserved_key(key).and_then(|()| check_value(value))?;
        self.labels.insert(key.to_owned(), value.to_owned());
        Ok(())
    }

    pub fn add_annotation(&mut self, key: &str, value: &str) -> Result<(), Invalid> {
        check_unreserved_key(key)?;
        self.annotations.insert(key.to_owned(), value.to_owned());
        if self.annotations.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() > MAX_ANNOTATION_BYTES {
            return Err(Invalid(format!("{} takes the annotations over 64 KiB; shorten them", quoted(key))));
        }
        Ok(())
    }

    pub fn add_taint(&mut self, text: &str) -> Result<(), Invalid> {
        self.taints.push(text.parse()?);
        check_distinct(&self.taints)
    }

    pub fn add_zone(&mut self, text: &str) -> Result<(), Invalid> {
        check_value(text).map(|()| self.zones.push(text.to_owned()))
    }

    pub(super) fn set_architecture(&mut self, text: &str) -> Result<(), Invalid> {
        let known = ["amd64", "arm64", "arm", "ppc64le", "riscv64", "s390x"];
        if !known.contains(&text) {
            return Err(Invalid(format!(
                "{} is not Go's name for an architecture; use one of {}",
                quoted(text),
                known.join(", ")
            )));
        }
        self.architecture = Some(text.to_owned());
        Ok(())
    }

    pub(super) fn set_release(&mut self, text: &str) -> Result<(), Invalid> {
        text.parse().map(|release| self.release = Some(release))
    }

    pub(super) fn set_upgrade_batch(&mut self, text: &str) -> Result<(), Invalid> {
        let fix = || Invalid(format!("{} is not a count of nodes; use a whole number above zero", quoted(text)));
        self.upgrade.batch = text.parse().ok().filter(|batch| *batch > 0).ok_or_else(fix)?;
        Ok(())
    }

    pub(super) fn set_upgrade_interval(&mut self, text: &str) -> Result<(), Invalid> {
        duration::parse(text).map(|interval| self.upgrade.interval = interval)
    }

    pub(super) fn set_provider_id(&mut self, text: &str) -> Result<(), Invalid> {
        let rest = text.replace("{name}", "").replace("{index}", "");
        if rest.len() == text.len() || rest.replace("{zone}", "").contains(['{', '}']) {
            let fix = "use {name} or {index}, and {zone} if you like, such as sim://{zone}/{name}";
            return Err(Invalid(format!("{} does not give each node its own ID; {fix}", quoted(text))));
        }
        self.provider_id = Some(text.to_owned());
        Ok(())
    }

    pub fn set_address_range(&mut self, text: &str) -> Result<(), Invalid> {
        let fix = |_| Invalid(format!("{} is not a range of addresses; write one such as 192.0.2.0/24", quoted(text)));
        text.parse::<IpNet>().map(|range| self.address_range = Some(range.trunc())).map_err(fix)
    }

    /// Overrides a pool's labels and taints with those from flags.
    pub(super) fn apply_overrides(&mut self, flags: &Self) {
        self.labels.extend(flags.labels.clone());
        self.taints.retain(|own| !flags.taints.iter().any(|taint| taint.collides_with(own)));
        self.taints.extend(flags.taints.clone());
    }

    /// Takes the layers of settings weakest first. `origin` names the pool in errors.
    pub fn finish(self, layers: &[Layer], origin: &str) -> Result<Pool> {
        let refuse = |why: &dyn std::fmt::Display| Error::input(format!("{origin}: {why}"));
        let (prefix, count) = (self.prefix.clone().unwrap_or_else(|| "sim".to_owned()), self.count.unwrap_or(1));
        format!("{prefix}-{}", count.saturating_sub(1)).parse::<NodeName>().map_err(|invalid| refuse(&invalid))?;
        let mut resolved = resolve(layers, Defaults::Nodeling).checked()?;
        let instance = self.instance(&resolved.settings).map_err(|invalid| refuse(&invalid))?;
        let profile = resolved.settings.profile.or(instance.profile);
        let (hardware, mut system, sample) = match &resolved.settings.host_capture {
            Some(path) => capture::load(path).map(|host| (host.hardware, host.system, host.sample))?,
            None => synthetic_host(profile, &instance).map_err(|invalid| refuse(&invalid))?,
        };
        if let Some(profile) = profile {
            resolved = resolved.with_profile(profile, &instance, &hardware).checked()?;
        }
        let stated_pods = layers.iter().any(|layer| layer.has(Key::MaxPods));
        let mut policy = resolved.settings.policy;
        if !stated_pods && let Some(pods) = instance.pods {
            policy.sizing.max_pods = pods;
        }
        policy.sizing.extended = instance.extended.into_iter().chain(policy.sizing.extended).collect();
        let kind = instance.name.filter(|name| check_value(name).is_ok());
        policy.labels =
            kind.map(|name| (INSTANCE_TYPE_LABEL.to_owned(), name)).into_iter().chain(self.labels).collect();
        policy.labels.insert(POOL_LABEL.to_owned(), prefix.clone());
        (policy.annotations, policy.taints) = (self.annotations, self.taints);
        // The pool label proves that a Node is this fleet's, so a Lease left by an earlier run can be taken over.
        (policy.runtime, policy.take_over) = (RuntimeKind::Simulated, true);
        if !self.zones.is_empty() && policy.labels.contains_key(ZONE_LABEL) {
            return Err(refuse(&format!("zones and the label {ZONE_LABEL} are both given; keep one of them")));
        }
        system.architecture = self.architecture.or(instance.architecture).unwrap_or(system.architecture);
        let allocation =
            Allocation::compute(&hardware, &policy.sizing, &policy.eviction.hard, self.release.unwrap_or_default())
                .map_err(|why| refuse(&why))?;
        if let Some(caveat) = self.release.and_then(KubernetesVersion::caveat) {
            tracing::warn!("{origin}: {caveat}");
        }
        let Self { zones, release, upgrade, devices, provider_id, address_range, .. } = self;
        Ok(Pool {
            prefix,
            count,
            hardware,
            system,
            sample,
            policy,
            allocation,
            zones,
            release,
            upgrade,
            devices,
            provider_id,
            address_range,
        })
    }

    fn instance(&self, settings: &Settings) -> Result<Instance, Invalid> {
        let named = settings.instance != Instance::default();
        match &self.capacity {
            Some(_) if named || settings.host_capture.is_some() => Err(Invalid(
                "capacity describes the hardware, and so does an instance or a host capture; keep one of them"
                    .to_owned(),
            )),
            None if named || settings.host_capture.is_some() => Ok(settings.instance.clone()),
            capacity => {
                let capacity = capacity.clone().unwrap_or_default();
                Ok(Instance {
                    cpu: capacity.cpu.or(Some(DEFAULT_CPUS)),
                    mem_total: capacity.memory.or(Some(DEFAULT_MEMORY)),
                    storage: capacity.storage.or(Some(DEFAULT_STORAGE)),
                    ..capacity
                })
            }
        }
    }
}

fn synthetic_host(profile: Option<Profile>, instance: &Instance) -> Result<(Hardware, SystemInfo, Sample), Invalid> {
    // With no provider, use the profile that takes the stated sizes as they are.
    let hardware = profile.unwrap_or(Profile::Tiered).hardware(instance)?;
    let system = SystemInfo {
        kernel_version: "6.12.0-simulated".to_owned(),
        os_image: "Simulated Linux".to_owned(),
        architecture: "amd64".to_owned(),
        ..SystemInfo::default()
    };
    let sample = idle_sample(&hardware);
    Ok((hardware, system, sample))
}

fn check_unreserved_key(key: &str) -> Result<(), Invalid> {
    if key == POOL_LABEL || key == APPLIED_ANNOTATION {
        return Err(Invalid(format!("{key} is how a fleet knows its own nodes, so it cannot be set; use another key")));
    }
    check_key(key)
}

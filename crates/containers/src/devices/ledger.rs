//! The devices and who holds them, and every decision about them. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use nodeling_model::node::DeviceCount;
use nodeling_model::resources::is_extended;

use super::messages::{Choice, Device};
use crate::pod::WholePod;

/// Stands for the NUMA node of a device that names none.
pub const NO_NUMA_NODE: i64 = -1;

#[derive(Default)]
pub struct Ledger {
    pub resources: BTreeMap<String, Resource>,
    pub grants: Vec<Grant>,
    /// The UIDs of pods that are gone from their source, and hold devices until they have stopped.
    pub leaving: BTreeSet<String>,
    /// Containers that were found running with no grant. If a plugin has their resource, any of its devices may be theirs.
    pub unrecorded: Vec<Unrecorded>,
    /// The checkpoint was damaged, so for a while any extended resource may turn out to be a plugin's.
    pub is_in_doubt: bool,
    pub pods_listed: bool,
}

pub enum Resource {
    /// The checkpoint names it, and its plugin has not listed its devices since the start.
    Expected,
    Listed(BTreeMap<String, Offer>),
    /// Its plugin has been away for longer than the grace period.
    Removed,
}

pub struct Offer {
    pub is_healthy: bool,
    /// Never empty.
    pub numa_nodes: Vec<i64>,
}

/// One container's devices of one resource.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Grant {
    pub uid: String,
    pub container: String,
    pub resource: String,
    /// By NUMA node.
    pub devices: BTreeMap<i64, Vec<String>>,
    /// The plugin's `ContainerAllocateResponse`, encoded.
    pub response: Vec<u8>,
    /// It is from the checkpoint, and the host may have been rebooted with other devices since.
    pub is_unconfirmed: bool,
}

pub struct Unrecorded {
    pub uid: String,
    pub container: String,
    pub resource: String,
    /// `NAMESPACE/NAME`.
    pub pod: String,
}

/// What to do about one container's limit on one resource.
#[derive(Debug, PartialEq)]
pub enum Plan {
    /// The Node only counts this resource.
    NoPlugin,
    Granted,
    /// With what for.
    Wait(String),
    /// With the kubelet's words.
    Refuse(String),
    Allocate(Choice),
}

/// A container's limits on extended resources.
pub fn demands(pod: &WholePod, index: usize) -> Vec<(&str, usize)> {
    let limits = pod.resources(index).into_iter().flat_map(|resources| &resources.limits);
    let extended = limits.filter(|(name, amount)| is_extended(name) && !amount.is_zero());
    extended.map(|(name, amount)| (name.as_str(), usize::try_from(amount.whole()).unwrap_or(usize::MAX))).collect()
}

impl Grant {
    fn id_set(&self) -> BTreeSet<&String> {
        self.devices.values().flatten().collect()
    }

    pub fn ids(&self) -> Vec<String> {
        self.id_set().into_iter().cloned().collect()
    }

    pub fn is_for(&self, uid: &str, container: &str, resource: &str) -> bool {
        self.uid == uid && self.container == container && self.resource == resource
    }
}

impl Choice {
    /// The devices that must be included, then those that the plugin prefers, and then any.
    pub fn pick(&self, preferred: &[String]) -> Vec<String> {
        let mut left: BTreeSet<_> = self.available.iter().collect();
        let in_order = self.must_include.iter().chain(preferred).chain(&self.available);
        in_order.filter(|id| left.remove(id)).take(self.size as usize).cloned().collect()
    }
}

impl Ledger {
    pub fn set_devices(&mut self, resource: &str, devices: Vec<Device>) {
        let mut offers = BTreeMap::new();
        for Device { id, health, topology } in devices {
            let mut numa_nodes: Vec<_> = topology.unwrap_or_default().nodes.iter().map(|node| node.id).collect();
            if numa_nodes.is_empty() {
                numa_nodes.push(NO_NUMA_NODE);
            }
            offers.insert(id, Offer { is_healthy: health == "Healthy", numa_nodes });
        }
        self.resources.insert(resource.to_owned(), Resource::Listed(offers));
    }

    pub fn mark_unhealthy(&mut self, resource: &str) {
        if let Some(Resource::Listed(offers)) = self.resources.get_mut(resource) {
            offers.values_mut().for_each(|offer| offer.is_healthy = false);
        }
    }

    pub fn counts(&self) -> BTreeMap<String, Option<DeviceCount>> {
        let mut counts = BTreeMap::new();
        for (name, resource) in &self.resources {
            let count =
                DeviceCount { all: resource.offers().count() as u32, healthy: resource.healthy().count() as u32 };
            counts.insert(name.clone(), (!matches!(resource, Resource::Removed)).then_some(count));
        }
        counts
    }

    pub fn grant(&self, uid: &str, container: &str, resource: &str) -> Option<&Grant> {
        self.grants.iter().find(|grant| grant.is_for(uid, container, resource))
    }

    pub fn by_numa_node(&self, resource: &str, ids: &[String]) -> BTreeMap<i64, Vec<String>> {
        let mut devices = BTreeMap::<_, Vec<_>>::new();
        for id in ids {
            let offer = match self.resources.get(resource) {
                Some(Resource::Listed(offers)) => offers.get(id),
                _ => None,
            };
            for node in offer.map_or(&[NO_NUMA_NODE][..], |offer| &offer.numa_nodes) {
                devices.entry(*node).or_default().push(id.clone());
            }
        }
        devices
    }

    pub fn adopt(&mut self, pod: &WholePod, is_running: &dyn Fn(usize) -> bool) {
        let metadata = pod.metadata();
        for (index, container) in pod.containers().enumerate().filter(|(index, _)| is_running(*index)) {
            // So there has been no reboot.
            self.grants.iter_mut().filter(|it| it.uid == metadata.uid).for_each(|grant| grant.is_unconfirmed = false);
            for (resource, _) in demands(pod, index) {
                if self.grant(&metadata.uid, &container.name, resource).is_none() {
                    self.unrecorded.push(Unrecorded {
                        uid: metadata.uid.clone(),
                        container: container.name.clone(),
                        resource: resource.to_owned(),
                        pod: format!("{}/{}", metadata.namespace, metadata.name),
                    });
                }
            }
        }
    }

    pub fn holds_any(&self, uid: &str) -> bool {
        self.grants.iter().any(|grant| grant.uid == uid) || self.unrecorded.iter().any(|holder| holder.uid == uid)
    }

    pub fn release(&mut self, uid: &str) {
        self.grants.retain(|grant| grant.uid != uid);
        self.unrecorded.retain(|holder| holder.uid != uid);
        self.leaving.remove(uid);
    }

    pub fn plan(&self, pod: &WholePod, index: usize, name: &str, needed: usize) -> Plan {
        let uid = &pod.metadata().uid;
        let grants = || self.grants.iter().filter(|grant| grant.resource == name);
        let resource = match self.resources.get(name) {
            Some(resource @ Resource::Listed(_)) => resource,
            Some(Resource::Expected) => return Plan::Wait(format!("the device plugin for {name} to register again")),
            _ if grants().next().is_some() => {
                return Plan::Refuse(format!("cannot allocate unregistered device {name}"));
            }
            _ if self.is_in_doubt => return Plan::Wait(format!("a device plugin for {name}, if it has one")),
            _ => return Plan::NoPlugin,
        };
        if self.leaving.contains(uid) {
            return Plan::Wait("this pod's earlier containers to stop".to_owned());
        }
        let mut free: BTreeSet<&String> = resource.healthy().map(|(id, _)| id).collect();
        let unhealthy = |why| Plan::Refuse(format!("{why}; cannot allocate unhealthy devices {name}"));
        match self.grant(uid, &pod.container(index).name, name) {
            Some(grant) if grant.is_unconfirmed && !grant.id_set().is_subset(&free) => {
                return unhealthy("previously allocated devices are no longer healthy");
            }
            Some(_) => return Plan::Granted,
            None if free.is_empty() => return unhealthy("no healthy devices present"),
            None => {}
        }
        if let Some(Unrecorded { pod, .. }) = self.unrecorded.iter().find(|holder| holder.resource == name) {
            return Plan::Wait(format!("the pod {pod} to end, since there is no record of which {name} it has"));
        }
        if self.is_in_doubt && !self.pods_listed {
            return Plan::Wait(format!("the list of this node's pods, since any of them may have {name}"));
        }
        let must_include: Vec<String> = self.reusable(pod, index, name).into_iter().take(needed).cloned().collect();
        for id in grants().flat_map(Grant::id_set) {
            free.remove(id);
        }
        let (missing, count) = (needed - must_include.len(), free.len());
        if count < missing && grants().any(|grant| self.leaving.contains(&grant.uid)) {
            return Plan::Wait(format!("a deleted pod to stop using {name}"));
        } else if count < missing {
            return Plan::Refuse(format!(
                "requested number of devices unavailable for {name}. Requested: {missing}, Available: {count}"
            ));
        }
        let available = must_include.iter().chain(free).cloned().collect();
        Plan::Allocate(Choice { available, must_include, size: needed as i32 })
    }

    /// What earlier init containers had, and no sidecar or regular container has taken over.
    fn reusable(&self, pod: &WholePod, index: usize, resource: &str) -> BTreeSet<&String> {
        let (mut of_init, mut taken) = (BTreeSet::new(), BTreeSet::new());
        for (other, container) in pod.containers().enumerate() {
            for id in self.grant(&pod.metadata().uid, &container.name, resource).into_iter().flat_map(Grant::id_set) {
                if pod.is_lasting(other) {
                    taken.insert(id);
                } else if other < index {
                    of_init.insert(id);
                }
            }
        }
        of_init.retain(|id| !taken.contains(id));
        of_init
    }
}

impl Resource {
    fn offers(&self) -> impl Iterator<Item = (&String, &Offer)> {
        let offers = if let Self::Listed(offers) = self { Some(offers) } else { None };
        offers.into_iter().flatten()
    }

    pub fn healthy(&self) -> impl Iterator<Item = (&String, &Offer)> {
        self.offers().filter(|(_, offer)| offer.is_healthy)
    }
}

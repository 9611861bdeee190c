//! `kubepods`, the QoS classes' cgroups in it, and the pods' in those.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use nodeling_agent::apiserver::ThrottledErrorLog;
use nodeling_model::pod::{Pod, QosClass};
use nodeling_model::quantity::Quantity;
use nodeling_model::resources::{CPU, amount_of};
use tokio::sync::{OnceCell, watch};

use super::driver::Driver;
use super::limits::{Limits, requests, shares};
use super::name::CgroupName;
use crate::dependencies::Dependencies;
use crate::retry::Retry;

const CLASSES: [QosClass; 3] = [QosClass::Guaranteed, QosClass::Burstable, QosClass::BestEffort];
/// The kubelet's stand-in for no limit. Only pods' own cgroups limit huge pages.
const ANY_HUGE_PAGES: u64 = 1 << 62;

/// Without `cgroupsPerQOS` there is no tree, and its methods change nothing.
pub struct Cgroups {
    pub(super) dependencies: Arc<Dependencies>,
    pub(super) driver: Driver,
    classes_made: OnceCell<()>,
    pods: watch::Sender<Pods>,
}

#[derive(Default)]
struct Pods {
    /// Those that have a cgroup, by UID, with the CPU that each adds to the Burstable class.
    burstable_cpu: BTreeMap<String, Quantity>,
    /// False while pods from before the start may yet be counted.
    are_all_known: bool,
}

impl Cgroups {
    /// Changes nothing yet.
    pub fn new(dependencies: Arc<Dependencies>) -> Self {
        let driver = Driver::new(dependencies.settings.cgroup_driver, &dependencies.host);
        Self { dependencies, driver, classes_made: OnceCell::new(), pods: Default::default() }
    }

    pub async fn create_pod(&self, pod: &Pod) -> io::Result<()> {
        let settings = &self.dependencies.settings;
        if !settings.cgroups_per_qos {
            return Ok(());
        }
        self.adopt_pod(pod);
        self.create_classes().await?;
        self.driver.create(&CgroupName::of_pod(&settings.cgroup_root, pod), Limits::of_pod(settings, pod)).await
    }

    /// For a pod that was found running, whose cgroup stays as it is.
    pub fn adopt_pod(&self, pod: &Pod) {
        self.pods.send_modify(|pods| {
            pods.burstable_cpu.insert(pod.metadata.uid.clone(), burstable_cpu(pod));
        });
    }

    /// Every pod that was found running has been adopted, or never will be.
    pub fn all_pods_adopted(&self) {
        self.pods.send_modify(|pods| pods.are_all_known = true);
    }

    /// Changes a pod's existing cgroup.
    pub async fn set_pod(&self, pod: &Pod, mut limits: Limits) -> io::Result<()> {
        let settings = &self.dependencies.settings;
        if !settings.cgroups_per_qos {
            return Ok(());
        }
        if limits.cpu_quota.is_some() {
            limits.cpu_period.get_or_insert(settings.cpu_cfs_quota_period.as_micros() as u64);
        }
        self.driver.set(&CgroupName::of_pod(&settings.cgroup_root, pod), limits).await
    }

    /// Lets the Burstable class's shares follow a pod that has been resized.
    pub fn count_requests(&self, pod: &Pod) {
        self.pods.send_modify(|pods| {
            if let Some(cpu) = pods.burstable_cpu.get_mut(&pod.metadata.uid) {
                *cpu = burstable_cpu(pod);
            }
        });
    }

    /// Kills what still runs in the pod's cgroup. It looks in each class, since an orphan's is not known.
    pub async fn remove_pod(&self, uid: &str) -> io::Result<()> {
        let settings = &self.dependencies.settings;
        self.pods.send_if_modified(|pods| pods.burstable_cpu.remove(uid).is_some());
        // An orphan's UID may come from the name of a log directory, and must not stand for a live pod's slice.
        let is_another_s = self.pods.borrow().burstable_cpu.keys().any(|other| as_in_slice(other) == as_in_slice(uid));
        if settings.cgroups_per_qos && !is_another_s && !uid.contains(['/', '\0']) {
            for class in CLASSES {
                self.driver.remove(&CgroupName::of_uid(&settings.cgroup_root, class, uid)).await?;
            }
        }
        Ok(())
    }

    /// The UIDs of the pods that have a cgroup which was neither made nor adopted here.
    pub async fn unknown_pods(&self) -> io::Result<BTreeSet<String>> {
        if !self.dependencies.settings.cgroups_per_qos {
            return Ok(BTreeSet::new());
        }
        let found = self.driver.children(&self.classes()).await?;
        let known: BTreeSet<_> = self.pods.borrow().burstable_cpu.keys().map(|uid| as_in_slice(uid)).collect();
        let uids = found.iter().filter_map(CgroupName::pod_uid);
        Ok(uids.filter(|uid| !known.contains(&as_in_slice(uid))).map(str::to_owned).collect())
    }

    /// `kubepods` comes first, which is the Guaranteed class's.
    pub(super) fn classes(&self) -> [CgroupName; 3] {
        CLASSES.map(|class| CgroupName::of_class(&self.dependencies.settings.cgroup_root, class))
    }

    pub(super) async fn create_classes(&self) -> io::Result<()> {
        let create = async {
            let sizes = &self.dependencies.host.huge_page_sizes;
            for (class, name) in CLASSES.into_iter().zip(self.classes()) {
                let limits = Limits {
                    cpu_shares: (class == QosClass::BestEffort).then(|| shares(Quantity::ZERO)),
                    huge_pages: Some(sizes.iter().map(|size| (*size, ANY_HUGE_PAGES)).collect()),
                    ..Limits::default()
                };
                self.driver.create(&name, limits).await?;
            }
            Ok(())
        };
        self.classes_made.get_or_try_init(|| create).await.copied()
    }

    /// Keeps the Burstable class's shares at the sum of its pods' requests.
    pub async fn weigh_burstable(self: Arc<Self>) {
        if !self.dependencies.settings.cgroups_per_qos {
            return;
        }
        let name = CgroupName::of_class(&self.dependencies.settings.cgroup_root, QosClass::Burstable);
        let errors = ThrottledErrorLog::new("set the CPU shares of the Burstable pods");
        let (mut pods, mut retry, mut applied) = (self.pods.subscribe(), Retry::default(), None);
        loop {
            let is_due = |pods: &Pods| pods.are_all_known && Some(pods.burstable_shares()) != applied;
            let Ok(wanted) = pods.wait_for(is_due).await.map(|pods| pods.burstable_shares()) else { return };
            let set = async {
                self.create_classes().await?;
                self.driver.set(&name, Limits { cpu_shares: Some(wanted), ..Limits::default() }).await
            };
            match set.await {
                Ok(()) => {
                    errors.succeeded();
                    (applied, retry) = (Some(wanted), Retry::default());
                }
                Err(error) => {
                    errors.failed(&error);
                    retry.pause().await;
                }
            }
        }
    }
}

impl Pods {
    fn burstable_shares(&self) -> u64 {
        shares(self.burstable_cpu.values().copied().sum())
    }
}

/// A slice's name does not tell `_` from `-`.
fn as_in_slice(uid: &str) -> String {
    uid.replace('-', "_")
}

fn burstable_cpu(pod: &Pod) -> Quantity {
    if pod.spec.qos() == QosClass::Burstable { amount_of(&requests(pod), CPU) } else { Quantity::ZERO }
}

//! The names of the kubelet's cgroups, under either driver.

use nodeling_agent::settings::{CgroupDriver, ContainerSettings};
use nodeling_model::pod::{Pod, QosClass};

/// The steps from the root, such as `kubepods`, `burstable` and `podUID`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CgroupName(Vec<String>);

impl CgroupName {
    /// The cgroup that holds every pod.
    pub fn kubepods(cgroup_root: &str) -> Self {
        Self::parse(cgroup_root, CgroupDriver::Cgroupfs).child("kubepods")
    }

    /// Under systemd, only the last step of a path counts, and it need not end in `.slice`.
    pub(super) fn parse(path: &str, driver: CgroupDriver) -> Self {
        let mut steps = path.split('/').filter(|step| !step.is_empty());
        Self(match driver {
            CgroupDriver::Cgroupfs => steps.map(str::to_owned).collect(),
            CgroupDriver::Systemd => {
                let slice = steps.next_back().unwrap_or_default().trim_end_matches(".slice");
                slice.split('-').filter(|step| !step.is_empty()).map(|step| step.replace('_', "-")).collect()
            }
        })
    }

    pub fn of_class(cgroup_root: &str, class: QosClass) -> Self {
        let kubepods = Self::kubepods(cgroup_root);
        match class {
            QosClass::Guaranteed => kubepods,
            QosClass::Burstable => kubepods.child("burstable"),
            QosClass::BestEffort => kubepods.child("besteffort"),
        }
    }

    pub fn of_pod(cgroup_root: &str, pod: &Pod) -> Self {
        Self::of_uid(cgroup_root, pod.spec.qos(), &pod.metadata.uid)
    }

    pub fn of_uid(cgroup_root: &str, class: QosClass, uid: &str) -> Self {
        Self::of_class(cgroup_root, class).child(&format!("pod{uid}"))
    }

    fn child(mut self, step: &str) -> Self {
        self.0.push(step.to_owned());
        self
    }

    /// The cgroup that has this directory in ours.
    pub(super) fn child_at(&self, directory: &str, driver: CgroupDriver) -> Option<Self> {
        Some(self.clone().child(Self::parse(directory, driver).0.last()?))
    }

    pub(super) fn pod_uid(&self) -> Option<&str> {
        self.0.last()?.strip_prefix("pod").filter(|uid| !uid.is_empty())
    }

    /// Such as `["kubepods" "burstable"]`.
    pub(super) fn as_go_quotes_it(&self) -> String {
        format!("[\"{}\"]", self.0.join("\" \""))
    }

    /// Its path in the cgroup filesystem.
    pub fn path(&self, driver: CgroupDriver) -> String {
        match driver {
            CgroupDriver::Cgroupfs => format!("/{}", self.0.join("/")),
            // A slice's name repeats those of the slices above it, with `-` between them.
            CgroupDriver::Systemd => {
                let steps: Vec<String> = self.0.iter().map(|step| step.replace('-', "_")).collect();
                (1..=steps.len()).flat_map(|depth| ["/".to_owned(), steps[..depth].join("-") + ".slice"]).collect()
            }
        }
    }
}

/// Empty without `cgroupsPerQOS`, which leaves the choice to the runtime.
pub fn cgroup_parent(settings: &ContainerSettings, pod: &Pod) -> String {
    if settings.cgroups_per_qos {
        CgroupName::of_pod(&settings.cgroup_root, pod).path(settings.cgroup_driver)
    } else {
        String::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slice_is_known_by_its_last_step() {
        let path = |written| CgroupName::parse(written, CgroupDriver::Systemd).path(CgroupDriver::Systemd);
        assert_eq!(["/system.slice", "system.slice", "/system/"].map(path), ["/system.slice"; 3]);
        assert_eq!(path("/a.slice/a-b_c.slice"), "/a.slice/a-b_c.slice");
        let pod = CgroupName::kubepods("/").child_at("kubepods-poda_b.slice", CgroupDriver::Systemd).unwrap();
        assert_eq!(pod.pod_uid(), Some("a-b"));
    }

    #[test]
    fn a_pods_parent_follows_its_class_the_root_and_the_driver() {
        use CgroupDriver::{Cgroupfs, Systemd};
        let guaranteed = "{requests: {cpu: 1, memory: 1Gi}, limits: {cpu: 1, memory: 1Gi}}";
        for (resources, cgroup_driver, root, parent) in [
            ("{}", Cgroupfs, "/", "/kubepods/besteffort/poda-b"),
            (guaranteed, Cgroupfs, "/my-root/x/", "/my-root/x/kubepods/poda-b"),
            (
                "{requests: {cpu: 1}}",
                Systemd,
                "",
                "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-poda_b.slice",
            ),
            (guaranteed, Systemd, "/my-root", "/my_root.slice/my_root-kubepods.slice/my_root-kubepods-poda_b.slice"),
        ] {
            let pod = Pod::from_yaml(&format!(
                "{{metadata: {{uid: a-b}}, spec: {{containers: [{{resources: {resources}}}]}}}}"
            ));
            let settings = ContainerSettings { cgroup_driver, cgroup_root: root.to_owned(), ..Default::default() };
            assert_eq!(cgroup_parent(&settings, &pod), parent);
            assert_eq!(cgroup_parent(&ContainerSettings { cgroups_per_qos: false, ..settings }, &pod), "");
        }
    }
}

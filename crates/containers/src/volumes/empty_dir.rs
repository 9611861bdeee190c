//! emptyDir: a directory on disk, in memory or in huge pages.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use k8s_openapi::api::core::v1::EmptyDirVolumeSource;
use nodeling_model::quantity::Quantity;
use nodeling_model::resources::{HUGE_PAGES_PREFIX, MEMORY, Resources, amount_of};
use rustix::io::Errno;
use rustix::mount::{MountFlags, mount};

use super::layout::{PRIVATE, Plugin, PodDirectory, create_directories, create_parents, failed};
use super::ownership::{Access, FsGroup};
use crate::files::mount_point::is_mount_point;
use crate::pod::WholePod;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Medium {
    Disk,
    Memory { bytes: Option<u64> },
    HugePages { page_bytes: u64 },
}

impl Medium {
    pub fn of(source: &EmptyDirVolumeSource, pod: &WholePod, allocatable: &Resources) -> Result<Self, String> {
        match source.medium.as_deref().unwrap_or_default() {
            "" => Ok(Self::Disk),
            "Memory" => Ok(Self::memory(source.size_limit.as_ref().and_then(|it| it.0.parse().ok()), pod, allocatable)),
            medium if medium == "HugePages" || medium.starts_with("HugePages-") => Self::huge_pages(medium, pod),
            medium => Err(format!("unknown storage medium {medium:?}")),
        }
    }

    /// No larger than the node, the pod or the volume allows.
    pub fn memory(size_limit: Option<Quantity>, pod: &WholePod, allocatable: &Resources) -> Self {
        let limits = [Some(amount_of(allocatable, MEMORY)), pod.trimmed.spec.cgroup_limit(MEMORY), size_limit];
        let least = limits.into_iter().flatten().filter(|limit| *limit > Quantity::ZERO).min();
        Self::Memory { bytes: least.map(Quantity::whole) }
    }

    fn huge_pages(medium: &str, pod: &WholePod) -> Result<Self, String> {
        let bytes = |size: &str| size.parse().ok().map(Quantity::whole);
        let spec = &pod.trimmed.spec;
        let of_containers = spec.containers.iter().chain(&spec.init_containers).map(|container| &container.resources);
        let requested = of_containers.chain([&spec.resources]).flat_map(|resources| resources.requests.keys());
        let mut sizes: BTreeSet<u64> =
            requested.filter_map(|name| bytes(name.strip_prefix(HUGE_PAGES_PREFIX)?)).collect();
        if let Some(wanted) = medium.strip_prefix("HugePages-") {
            sizes.retain(|size| Some(*size) == bytes(wanted));
        }
        match (sizes.pop_first(), sizes.is_empty()) {
            (Some(page_bytes), true) => Ok(Self::HugePages { page_bytes }),
            (Some(_), false) => {
                Err(format!("medium: {medium} can't be used if container requests multiple huge page sizes"))
            }
            (None, _) => Err(format!(
                "medium {medium}: hugePages storage requested, but there is no resource request for huge pages"
            )),
        }
    }
}

#[derive(Debug, Clone)]
pub struct EmptyDir {
    pub path: PathBuf,
    ready_file: PathBuf,
    medium: Medium,
    pub group: Option<FsGroup>,
}

impl EmptyDir {
    pub fn new(pod: &PodDirectory, plugin: Plugin, name: &str, medium: Medium, group: Option<FsGroup>) -> Self {
        Self { path: pod.volume(plugin, name), ready_file: pod.ready_file(plugin, name), medium, group }
    }

    /// The ready file outlasts a reboot, and a mount does not.
    pub fn is_set_up(&self) -> io::Result<bool> {
        Ok(self.ready_file.exists() && self.is_present()?)
    }

    fn is_present(&self) -> io::Result<bool> {
        if self.medium == Medium::Disk { Ok(self.path.is_dir()) } else { is_mount_point(&self.path) }
    }

    /// Leaves a volume that is set up as it is.
    pub fn set_up(&self) -> io::Result<()> {
        if self.is_set_up()? {
            return Ok(());
        }
        // A ready file from before a reboot must not vouch for work that is cut short.
        let _ = fs::remove_file(&self.ready_file);
        if !is_mount_point(&self.path)? {
            create_directories(&self.path, PRIVATE)?;
            fs::set_permissions(&self.path, Permissions::from_mode(0o777))?;
            self.mount()?;
        }
        if let Some(group) = self.group {
            group.apply(&self.path, Access::ReadWrite)?;
        }
        create_parents(&self.ready_file, PRIVATE)?;
        fs::write(&self.ready_file, "").map_err(|error| failed("open", &self.ready_file, error))
    }

    fn mount(&self) -> io::Result<()> {
        let mount_as = |source: &str, kind: &str, options: String| {
            let options = CString::new(options).map_err(|_| Errno::INVAL)?;
            mount(source, &self.path, kind, MountFlags::empty(), options.as_c_str())
        };
        let outcome = match self.medium {
            Medium::Disk => Ok(()),
            Medium::Memory { bytes } => {
                let size = bytes.map(|bytes| format!("size={bytes},")).unwrap_or_default();
                // `noswap` keeps Secrets off the disk. Kernels before 6.4 refuse it.
                match mount_as("tmpfs", "tmpfs", format!("{size}noswap")) {
                    Err(Errno::INVAL) => mount_as("tmpfs", "tmpfs", size),
                    outcome => outcome,
                }
            }
            Medium::HugePages { page_bytes } => mount_as("nodev", "hugetlbfs", format!("pagesize={page_bytes}")),
        };
        outcome.map_err(|error| failed("mount", &self.path, error))
    }
}

#[cfg(test)]
mod tests {
    use nodeling_model::resources::{GI, MI};

    use super::*;
    use crate::volumes::layout::mode_of;

    fn medium(source: &str, spec: &str) -> Result<Medium, String> {
        let pod = WholePod::from_yaml(&format!("spec: {{volumes: [{{name: v, emptyDir: {{{source}}}}}], {spec}}}"));
        let source = pod.spec.volumes.as_ref().unwrap()[0].empty_dir.as_ref().unwrap();
        Medium::of(source, &pod, &[(MEMORY.to_owned(), Quantity::bytes(GI))].into())
    }

    #[test]
    fn memory_is_the_least_that_the_node_the_pod_and_the_volume_allow() {
        let limited = "{name: a, resources: {limits: {memory: 100Mi}}}";
        let cases = [
            ("", "containers: [{name: a}]".to_owned(), 1024),
            ("sizeLimit: 5Mi", format!("containers: [{limited}]"), 5),
            ("sizeLimit: '0'", format!("containers: [{limited}, {limited}]"), 200),
            ("sizeLimit: 2Gi", format!("containers: [{limited}], overhead: {{memory: 1Mi}}"), 101),
            ("", format!("containers: [{limited}], initContainers: [{{name: b}}]"), 1024),
            ("", "containers: [{name: a}], resources: {limits: {memory: 64Mi}}".to_owned(), 64),
        ];
        for (limit, spec, mebibytes) in cases {
            let expected = Medium::Memory { bytes: Some(mebibytes * MI) };
            assert_eq!(medium(&format!("medium: Memory, {limit}"), &spec), Ok(expected), "{spec}");
        }
    }

    #[test]
    fn the_page_size_is_one_that_the_pod_requests() {
        let spec = |requests| format!("containers: [{{name: a, resources: {{requests: {{{requests}}}}}}}]");
        let (one, two) = (spec("hugepages-2Mi: 4Mi"), spec("hugepages-2Mi: 4Mi, hugepages-1Gi: 1Gi"));
        assert_eq!(medium("medium: HugePages", &one), Ok(Medium::HugePages { page_bytes: 2 * MI }));
        assert_eq!(medium("medium: HugePages-1Gi", &two), Ok(Medium::HugePages { page_bytes: GI }));
        assert!(medium("medium: HugePages", &two).unwrap_err().ends_with("multiple huge page sizes"));
        assert!(medium("medium: HugePages-1Gi", &one).unwrap_err().ends_with("no resource request for huge pages"));
        assert_eq!(medium("medium: Tape", &one).unwrap_err(), "unknown storage medium \"Tape\"");
    }

    #[test]
    fn a_directory_that_is_set_up_keeps_what_the_pod_made_of_it() {
        let pod = tempfile::tempdir().unwrap();
        let volume = EmptyDir::new(&PodDirectory(pod.path().to_owned()), Plugin::EmptyDir, "v", Medium::Disk, None);
        volume.set_up().unwrap();
        assert_eq!(mode_of(pod.path().join("volumes/kubernetes.io~empty-dir/v")), 0o777);
        assert!(pod.path().join("plugins/kubernetes.io~empty-dir/v/ready").is_file());
        fs::set_permissions(&volume.path, Permissions::from_mode(0o700)).unwrap();
        volume.set_up().unwrap();
        assert_eq!(mode_of(&volume.path), 0o700);
        // As after a reboot, when the directory is there and its tmpfs is not.
        assert!(!EmptyDir { medium: Medium::Memory { bytes: None }, ..volume }.is_set_up().unwrap());
    }
}

//! What follows from a volume's source for the calls to its driver.

use super::client::Capabilities;
use super::messages::{AccessMode, Capability, Empty, Mode, MountVolume, VolumeCapability};
use super::objects::DriverSpec;
use crate::pod::WholePod;
use crate::volumes::csi_source::{CsiSource, Map};

impl CsiSource {
    /// Only the first access mode counts.
    fn mode(&self, driver: &Capabilities) -> Mode {
        let counts_writers = driver.has(Capability::SingleNodeMultiWriter);
        match self.access_modes.first().map_or("ReadWriteOnce", String::as_str) {
            "ReadWriteOnce" if counts_writers => Mode::SingleNodeMultiWriter,
            "ReadWriteOncePod" if counts_writers => Mode::SingleNodeSingleWriter,
            "ReadWriteOnce" | "ReadWriteOncePod" => Mode::SingleNodeWriter,
            "ReadOnlyMany" => Mode::MultiNodeReaderOnly,
            "ReadWriteMany" => Mode::MultiNodeMultiWriter,
            _ => Mode::Unknown,
        }
    }

    /// `label` is the SELinux label to mount it with.
    pub fn capability(&self, driver: &Capabilities, fs_group: Option<u32>, label: Option<&str>) -> VolumeCapability {
        let group = fs_group.filter(|_| driver.has(Capability::VolumeMountGroup));
        let context = label.map(|label| format!("context={label:?}"));
        let mount = MountVolume {
            fs_type: self.fs_type.clone(),
            mount_flags: self.mount_options.iter().cloned().chain(context).collect(),
            volume_mount_group: group.map(|group| group.to_string()).unwrap_or_default(),
        };
        VolumeCapability {
            block: self.block.then_some(Empty {}),
            mount: (!self.block).then_some(mount),
            access_mode: Some(AccessMode { mode: self.mode(driver) as i32 }),
        }
    }

    /// Whether the agent gives the files of a writable volume to the pod's `fsGroup`.
    pub fn takes_fs_group(&self, driver: &DriverSpec, capabilities: &Capabilities) -> bool {
        let is_on_one_node = self.inline || self.access_modes.iter().any(|mode| mode.starts_with("ReadWriteOnce"));
        match driver.fs_group_policy.as_str() {
            _ if capabilities.has(Capability::VolumeMountGroup) => false,
            "None" => false,
            "File" => true,
            _ => !self.fs_type.is_empty() && is_on_one_node,
        }
    }

    /// The volume context of NodePublishVolume, but for the tokens.
    pub fn context_for(&self, pod: &WholePod, driver: &DriverSpec) -> Map {
        let mut context = self.volume_attributes.clone();
        if driver.pod_info_on_mount {
            let metadata = pod.metadata();
            for (key, value) in [
                ("pod.name", metadata.name.as_str()),
                ("pod.namespace", &metadata.namespace),
                ("pod.uid", &metadata.uid),
                ("serviceAccount.name", pod.spec.service_account_name.as_deref().unwrap_or_default()),
                ("ephemeral", if self.inline { "true" } else { "false" }),
            ] {
                context.insert(format!("csi.storage.k8s.io/{key}"), value.to_owned());
            }
        }
        context
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn source(modes: &[&str], fs_type: &str) -> CsiSource {
        let access_modes = modes.iter().map(|mode| mode.to_string()).collect();
        CsiSource { access_modes, fs_type: fs_type.to_owned(), ..CsiSource::default() }
    }

    #[test]
    fn the_access_mode_is_as_exact_as_the_driver_can_take() {
        let modes = |driver: &[i32]| {
            ["ReadWriteOnce", "ReadWriteOncePod", "ReadOnlyMany", "ReadWriteMany"]
                .map(|mode| source(&[mode, "ReadWriteMany"], "").mode(&Capabilities(driver.to_vec())) as i32)
        };
        assert_eq!((modes(&[1]), modes(&[1, 5])), ([1, 1, 3, 5], [7, 6, 3, 5]));
    }

    #[test]
    fn the_fs_group_follows_the_drivers_policy() {
        let cases = [
            ("", "ReadWriteOnce", "ext4", 1, true),
            ("", "ReadWriteOncePod", "ext4", 1, true),
            ("", "ReadWriteOnce", "", 1, false),
            ("", "ReadWriteMany", "ext4", 1, false),
            ("File", "ReadWriteMany", "", 1, true),
            ("File", "ReadWriteOnce", "ext4", Capability::VolumeMountGroup as i32, false),
            ("None", "ReadWriteOnce", "ext4", 1, false),
        ];
        for (policy, mode, fs_type, capability, expected) in cases {
            let driver = DriverSpec { fs_group_policy: policy.to_owned(), ..DriverSpec::default() };
            let taken = source(&[mode], fs_type).takes_fs_group(&driver, &Capabilities(vec![capability]));
            assert_eq!(taken, expected, "{policy} {mode} {fs_type}");
        }
    }

    #[test]
    fn a_label_becomes_a_quoted_mount_option() {
        let capability = source(&[], "").capability(&Capabilities::default(), Some(7), Some("u:r:t:s0:c1,c2"));
        let mount = capability.mount.unwrap();
        assert_eq!((&mount.mount_flags[0][..], &mount.volume_mount_group[..]), ("context=\"u:r:t:s0:c1,c2\"", ""));
    }
}

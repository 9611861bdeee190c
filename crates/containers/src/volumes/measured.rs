//! Which of a pod's volumes have statistics, and where they are.

use std::path::{Path, PathBuf};

use super::claim::{Binding, PersistentSource};
use super::layout::{Plugin, PodDirectory};
use super::source::Source;
use crate::pod::WholePod;

#[derive(Debug, PartialEq, Eq)]
pub struct MeasuredVolume {
    pub name: String,
    /// It does not exist unless the volume is set up.
    pub path: PathBuf,
    pub claim: Option<String>,
    /// Whether it counts as the pod's ephemeral storage.
    pub is_ephemeral: bool,
    /// Whether it is on a file server.
    pub is_share: bool,
}

/// As under the kubelet, a hostPath has no statistics. A CSI volume's come from its driver. It blocks.
pub fn measured_volumes(pod: &WholePod, directory: &Path) -> Vec<MeasuredVolume> {
    let directory = PodDirectory(directory.to_owned());
    let volumes = pod.spec.volumes.iter().flatten().enumerate().filter_map(|(place, volume)| {
        let name = &volume.name;
        let (path, claim, is_ephemeral) = match Source::of(pod, place, volume).ok()? {
            Source::HostPath(_) | Source::Csi(_) => return None,
            Source::Nfs { .. } => (directory.volume(Plugin::Nfs, name), None, false),
            Source::EmptyDir(source) => {
                (directory.volume(Plugin::EmptyDir, name), None, source.medium.unwrap_or_default().is_empty())
            }
            Source::Projected(source) => {
                (directory.volume(source.plugin, name), None, source.plugin == Plugin::ConfigMap)
            }
            Source::Claim(claim) => match Binding::load(&directory.bindings().join(name))? {
                Binding {
                    source:
                        PersistentSource::HostPath(_) | PersistentSource::LocalDevice { .. } | PersistentSource::Csi(_),
                    ..
                } => return None,
                Binding { source: PersistentSource::Nfs(_), volume_name, .. } => {
                    (directory.volume(Plugin::Nfs, &volume_name), Some(claim.name), false)
                }
                Binding { volume_name, .. } => (directory.volume(Plugin::Local, &volume_name), Some(claim.name), false),
            },
        };
        let is_share = path.parent().is_some_and(|plugin| plugin.ends_with(Plugin::Nfs.directory_name()));
        Some(MeasuredVolume { name: name.clone(), path, claim, is_ephemeral, is_share })
    });
    volumes.collect()
}

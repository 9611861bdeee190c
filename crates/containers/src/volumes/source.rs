//! What each of a pod's volumes is made from. Another volume plugin starts as a variant of [`Source`].

use k8s_openapi::api::core::v1::{
    DownwardAPIVolumeFile, EmptyDirVolumeSource, KeyToPath, ServiceAccountTokenProjection, Volume, VolumeProjection,
};

use super::claim::Claim;
use super::csi_source::CsiSource;
use super::host_path::HostPath;
use super::layout::Plugin;
use super::nfs::Share;
use crate::pod::WholePod;

const ADVICE: &str = "remove that, or run the pod on a node with a kubelet";
const DEFAULT_MODE: i32 = 0o644;

pub enum Source {
    EmptyDir(EmptyDirVolumeSource),
    HostPath(HostPath),
    Nfs { share: Share, read_only: bool },
    Projected(Projected),
    Claim(Claim),
    Csi(Box<CsiSource>),
}

/// Files that the agent writes. A ConfigMap, Secret or downward API volume is one with a single projection.
pub struct Projected {
    pub plugin: Plugin,
    pub default_mode: i32,
    pub projections: Vec<Projection>,
}

pub enum Projection {
    ConfigMap(Keys),
    Secret(Keys),
    DownwardApi(Vec<DownwardAPIVolumeFile>),
    Token(ServiceAccountTokenProjection),
}

pub struct Keys {
    pub object: String,
    /// Empty for every key.
    pub items: Vec<KeyToPath>,
    pub optional: bool,
}

impl Keys {
    fn new(object: &str, items: &Option<Vec<KeyToPath>>, optional: Option<bool>) -> Self {
        Self { object: object.to_owned(), items: items.clone().unwrap_or_default(), optional: optional == Some(true) }
    }
}

impl Source {
    /// An error names the field that asks for what is not built.
    pub fn of(pod: &WholePod, place: usize, volume: &Volume) -> Result<Self, String> {
        let not_built = |field: &str| format!("nodeling does not support spec.volumes[{place}]{field}; {ADVICE}");
        let projected = |plugin, mode: Option<i32>, projections| {
            Self::Projected(Projected { plugin, default_mode: mode.unwrap_or(DEFAULT_MODE), projections })
        };
        Ok(match volume {
            Volume { empty_dir: Some(source), .. } => Self::EmptyDir(source.clone()),
            Volume { host_path: Some(source), .. } => {
                Self::HostPath(HostPath { path: source.path.clone(), kind: source.type_.clone().unwrap_or_default() })
            }
            Volume { nfs: Some(source), .. } => Self::Nfs {
                share: Share { server: source.server.clone(), path: source.path.clone(), options: Vec::new() },
                read_only: source.read_only == Some(true),
            },
            Volume { config_map: Some(source), .. } => {
                let keys = Keys::new(&source.name, &source.items, source.optional);
                projected(Plugin::ConfigMap, source.default_mode, vec![Projection::ConfigMap(keys)])
            }
            Volume { secret: Some(source), .. } => {
                let keys = Keys::new(source.secret_name.as_deref().unwrap_or_default(), &source.items, source.optional);
                projected(Plugin::Secret, source.default_mode, vec![Projection::Secret(keys)])
            }
            Volume { downward_api: Some(source), .. } => {
                let items = source.items.clone().unwrap_or_default();
                projected(Plugin::DownwardApi, source.default_mode, vec![Projection::DownwardApi(items)])
            }
            Volume { projected: Some(source), .. } => {
                let mut projections = Vec::new();
                for (index, source) in source.sources.iter().flatten().enumerate() {
                    let named = |field| not_built(&format!(".projected.sources[{index}].{field}"));
                    projections.extend(Projection::of(source).map_err(named)?);
                }
                projected(Plugin::Projected, source.default_mode, projections)
            }
            Volume { persistent_volume_claim: Some(source), .. } => Self::Claim(Claim {
                name: source.claim_name.clone(),
                read_only: source.read_only == Some(true),
                ephemeral: false,
                block: is_device(pod, &volume.name),
            }),
            Volume { ephemeral: Some(_), name, .. } => Self::Claim(Claim {
                name: format!("{}-{name}", pod.metadata().name),
                read_only: false,
                ephemeral: true,
                block: is_device(pod, name),
            }),
            Volume { csi: Some(source), name, .. } => Self::Csi(CsiSource::inline(source, pod.metadata(), name).into()),
            _ => return Err(not_built(unsupported_field(volume))),
        })
    }
}

impl Projection {
    fn of(source: &VolumeProjection) -> Result<Option<Self>, &'static str> {
        Ok(Some(match source {
            VolumeProjection { config_map: Some(it), .. } => {
                Self::ConfigMap(Keys::new(&it.name, &it.items, it.optional))
            }
            VolumeProjection { secret: Some(it), .. } => Self::Secret(Keys::new(&it.name, &it.items, it.optional)),
            VolumeProjection { downward_api: Some(it), .. } => Self::DownwardApi(it.items.clone().unwrap_or_default()),
            VolumeProjection { service_account_token: Some(it), .. } => Self::Token(it.clone()),
            VolumeProjection { cluster_trust_bundle: Some(_), .. } => return Err("clusterTrustBundle"),
            VolumeProjection { pod_certificate: Some(_), .. } => return Err("podCertificate"),
            _ => return Ok(None),
        }))
    }
}

/// Empty for a type that is newer than this release.
fn unsupported_field(volume: &Volume) -> &'static str {
    let fields = [
        (".awsElasticBlockStore", volume.aws_elastic_block_store.is_some()),
        (".azureDisk", volume.azure_disk.is_some()),
        (".azureFile", volume.azure_file.is_some()),
        (".cephfs", volume.cephfs.is_some()),
        (".cinder", volume.cinder.is_some()),
        (".fc", volume.fc.is_some()),
        (".flexVolume", volume.flex_volume.is_some()),
        (".flocker", volume.flocker.is_some()),
        (".gcePersistentDisk", volume.gce_persistent_disk.is_some()),
        (".gitRepo", volume.git_repo.is_some()),
        (".glusterfs", volume.glusterfs.is_some()),
        (".image", volume.image.is_some()),
        (".iscsi", volume.iscsi.is_some()),
        (".photonPersistentDisk", volume.photon_persistent_disk.is_some()),
        (".portworxVolume", volume.portworx_volume.is_some()),
        (".quobyte", volume.quobyte.is_some()),
        (".rbd", volume.rbd.is_some()),
        (".scaleIO", volume.scale_io.is_some()),
        (".storageos", volume.storageos.is_some()),
        (".vsphereVolume", volume.vsphere_volume.is_some()),
    ];
    fields.into_iter().find(|(_, is_set)| *is_set).map_or("", |(field, _)| field)
}

/// As under the kubelet, a volume that no container mounts is not set up.
pub fn is_used(pod: &WholePod, volume: &str) -> bool {
    pod.containers().flat_map(|container| container.volume_mounts.iter().flatten()).any(|mount| mount.name == volume)
        || is_device(pod, volume)
}

fn is_device(pod: &WholePod, volume: &str) -> bool {
    pod.containers().flat_map(|container| container.volume_devices.iter().flatten()).any(|it| it.name == volume)
}

/// Names the first field that asks for a kind of volume that is not built, such as `spec.volumes[0].iscsi`.
pub fn unsupported(pod: &WholePod) -> Option<String> {
    let mut used = pod.spec.volumes.iter().flatten().enumerate().filter(|(_, volume)| is_used(pod, &volume.name));
    used.find_map(|(place, volume)| Source::of(pod, place, volume).err())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_not_built_is_named_if_a_container_uses_it() {
        let mounted = "volumeMounts: [{name: v, mountPath: /v}]";
        let cases = [
            ("emptyDir: {}", mounted, None),
            ("projected: {sources: [{}, {serviceAccountToken: {path: t}}]}", mounted, None),
            ("gitRepo: {repository: r}", "args: []", None),
            ("gitRepo: {repository: r}", mounted, Some("spec.volumes[1].gitRepo")),
            ("csi: {driver: d}", mounted, None),
            ("cinder: {volumeID: i}", mounted, Some("spec.volumes[1].cinder")),
            ("newerKind: {}", mounted, Some("spec.volumes[1]")),
            (
                "projected: {sources: [{secret: {name: s}}, {clusterTrustBundle: {path: p}}]}",
                mounted,
                Some("spec.volumes[1].projected.sources[1].clusterTrustBundle"),
            ),
        ];
        for (volume, container, expected) in cases {
            let pod = WholePod::from_yaml(&format!(
                "spec: {{containers: [{{name: main, {container}}}], volumes: [{{name: a}}, {{name: v, {volume}}}]}}"
            ));
            assert_eq!(
                unsupported(&pod),
                expected.map(|field| format!("nodeling does not support {field}; {ADVICE}")),
                "{volume}"
            );
        }
    }
}

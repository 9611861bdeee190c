//! Finding the PersistentVolume that a claim is bound to. A node may get these objects, but not watch them.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use nodeling_agent::apiserver::{Api, path};
use nodeling_model::names::Labels;
use nodeling_model::pod::{NodeTerms, PodMeta};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::csi_source::CsiSource;
use super::failure::{Cause, Failure, api_message};
use super::host_path::HostPath;
use super::layout::{PRIVATE, create_parents, is_file_name};
use super::nfs::Share;

const PROTECTION_FINALIZER: &str = "kubernetes.io/pvc-protection";
const GROUP_ANNOTATION: &str = "pv.beta.kubernetes.io/gid";
const MOUNT_OPTIONS_ANNOTATION: &str = "volume.beta.kubernetes.io/mount-options";

pub struct Claim {
    pub name: String,
    pub read_only: bool,
    /// A generic ephemeral volume's claim must belong to the pod.
    pub ephemeral: bool,
    /// Whether a container names it in `volumeDevices`.
    pub block: bool,
}

/// What a claim is bound to. It cannot change while a pod uses it, so it is kept on disk for outages.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Binding {
    pub volume_name: String,
    pub source: PersistentSource,
    /// A group that the volume asks the pod's containers to be in.
    pub group: Option<i64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PersistentSource {
    HostPath(HostPath),
    Local { path: String, options: Vec<String> },
    LocalDevice { path: String },
    Csi(Box<CsiSource>),
    Nfs(Share),
}

impl Binding {
    pub fn load(file: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(file).ok()?).ok()
    }

    /// A file that is cut short does not load, and the API server is asked again.
    pub fn save(&self, file: &Path) -> io::Result<()> {
        create_parents(file, PRIVATE)?;
        fs::write(file, serde_json::to_vec(self)?)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    uid: String,
    labels: Labels,
    annotations: Labels,
    deletion_timestamp: Option<IgnoredAny>,
    finalizers: Vec<String>,
    owner_references: Vec<Reference>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reference {
    uid: String,
    controller: bool,
}

/// The parts that we read of a claim, a PersistentVolume or a Node.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Object {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    volume_name: String,
    volume_mode: Option<String>,
    claim_ref: Option<Reference>,
    node_affinity: NodeAffinity,
    mount_options: Vec<String>,
    host_path: Option<HostPath>,
    local: Option<Local>,
    csi: Option<CsiSource>,
    access_modes: Vec<String>,
    nfs: Option<Share>,
    #[serde(flatten)]
    others: BTreeMap<String, serde_json::Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeAffinity {
    required: Option<NodeTerms>,
}

#[derive(Deserialize)]
struct Local {
    path: String,
}

async fn get(api: &Api, path: String) -> Result<Object, String> {
    api.get(&path).await.map_err(api_message)
}

impl Claim {
    /// The PersistentVolume for the pod's volume `volume`. An error is in the kubelet's words.
    pub async fn persistent_volume(&self, api: &Api, pod: &PodMeta, volume: &str) -> Result<Object, String> {
        let (namespace, name) = (&pod.namespace, &self.name);
        let processing = |why: String| format!("error processing PVC {namespace}/{name}: {why}");
        let url =
            format!("{}/{}/persistentvolumeclaims/{}", path::NAMESPACES, path::escape(namespace), path::escape(name));
        let claim =
            get(api, url).await.map_err(|why| processing(format!("failed to fetch PVC from API server: {why}")))?;
        claim.check_bound().map_err(|why| processing(why.to_owned()))?;
        if self.ephemeral && !claim.metadata.owner_references.iter().any(|it| it.controller && it.uid == pod.uid) {
            let pod = &pod.name;
            return Err(format!("PVC {namespace}/{name} was not created for pod {namespace}/{pod} (pod is not owner)"));
        }
        let bound = &claim.spec.volume_name;
        let found = get(api, format!("/api/v1/persistentvolumes/{}", path::escape(bound)))
            .await
            .map_err(|why| processing(format!("failed to fetch PV {bound} from API server: {why}")))?;
        found.check_claimed_by(&claim.metadata.uid).map_err(processing)?;
        match (found.spec.volume_mode.as_deref().unwrap_or("Filesystem"), self.block) {
            ("Filesystem", false) | ("Block", true) => Ok(found),
            (mode, block) => {
                let field = if block { "volumeDevices" } else { "volumeMounts" };
                Err(format!("volume {volume} has volumeMode {mode}, but is specified in {field}"))
            }
        }
    }
}

impl Object {
    fn check_bound(&self) -> Result<(), &'static str> {
        let is_protected = self.metadata.finalizers.iter().any(|finalizer| finalizer == PROTECTION_FINALIZER);
        if self.metadata.deletion_timestamp.is_some() && !is_protected {
            Err("PVC is being deleted")
        } else if self.status.phase != "Bound" {
            Err("PVC is not bound")
        } else if self.spec.volume_name.is_empty() {
            Err("PVC has empty pvc.Spec.VolumeName")
        } else {
            Ok(())
        }
    }

    fn check_claimed_by(&self, claim_uid: &str) -> Result<(), String> {
        let name = &self.metadata.name;
        match &self.spec.claim_ref {
            Some(Reference { uid, .. }) if uid == claim_uid => Ok(()),
            Some(Reference { uid, .. }) => Err(format!(
                "found PV object {name} but its pv.Spec.ClaimRef.UID {uid} does not point to claim.UID {claim_uid}"
            )),
            None => Err(format!(
                "found PV object {name} but it has a nil pv.Spec.ClaimRef indicating it is not yet bound to the claim"
            )),
        }
    }

    /// Checks that this node can mount this PersistentVolume.
    pub async fn binding(self, api: &Api, node_name: &str) -> Result<Binding, Failure> {
        let Self { metadata: Metadata { name, annotations, .. }, spec, .. } = self;
        let failure = |step, why: &str| Cause::ApiServer.failure(why).in_step(step, &name);
        if !is_file_name(&name) {
            return Err(failure("SetUp", "the name is not a plain file name"));
        }
        let options = match annotations.get(MOUNT_OPTIONS_ANNOTATION) {
            Some(list) => list.split(',').filter(|option| !option.is_empty()).map(str::to_owned).collect(),
            None => spec.mount_options.clone(),
        };
        let block = spec.volume_mode.as_deref() == Some("Block");
        // As under the kubelet, a CSI volume takes no options from the annotation.
        let csi = spec.csi.map(|csi| CsiSource {
            access_modes: spec.access_modes,
            mount_options: spec.mount_options,
            block,
            ..csi
        });
        let source = match (spec.host_path, spec.local) {
            (Some(_), _) if !options.is_empty() => {
                return Err(failure(
                    "MountOptionSupport check",
                    "mount options are not supported for this volume type",
                ));
            }
            (_, Some(Local { path })) if block => PersistentSource::LocalDevice { path },
            _ if let Some(csi) = csi => PersistentSource::Csi(csi.into()),
            (Some(_), _) if block => return Err(failure("SetUp", "a hostPath volume cannot have volumeMode Block")),
            (Some(host_path), _) => PersistentSource::HostPath(host_path),
            (_, Some(Local { path })) => PersistentSource::Local { path, options },
            _ if let Some(share) = spec.nfs => PersistentSource::Nfs(Share { options, ..share }),
            _ => {
                let kind = spec.others.iter().find(|(field, value)| value.is_object() && *field != "capacity");
                let field = kind.map_or("", |(field, _)| field);
                return Err(failure(
                    "SetUp",
                    &format!("nodeling does not support the PersistentVolume's spec.{field}"),
                ));
            }
        };
        if let Some(required) = spec.node_affinity.required {
            let node = get(api, path::node(node_name)).await.map_err(|why| failure("NodeAffinity check", &why))?;
            if !required.node_selector_terms.iter().any(|term| term.matches_labels(&node.metadata.labels)) {
                return Err(failure("NodeAffinity check", "no matching NodeSelectorTerms"));
            }
        }
        let group = annotations.get(GROUP_ANNOTATION).and_then(|group| group.parse().ok());
        Ok(Binding { volume_name: name, source, group })
    }
}

#[cfg(test)]
mod tests {
    use nodeling_agent::apiserver::scripted::{Reply, ScriptedServer};
    use serde_json::{Value, json};

    use super::*;

    /// `claim` and `volume` are YAML for what differs from a claim that is bound.
    async fn resolve(claim: &str, volume: &str, ephemeral: bool) -> Result<Binding, String> {
        let parse = |fields| serde_saphyr::from_str::<Value>(&format!("{{{fields}}}")).unwrap();
        let mut bound = json!({"metadata": {"uid": "c1"}, "spec": {"volumeName": "pv"}, "status": {"phase": "Bound"}});
        bound.as_object_mut().unwrap().extend(parse(claim).as_object().unwrap().clone());
        let mut spec = json!({"claimRef": {"uid": "c1"}, "capacity": {"storage": "1Gi"}});
        spec.as_object_mut().unwrap().extend(parse(volume).as_object().unwrap().clone());
        let volume = json!({"metadata": {"name": "pv", "annotations": {GROUP_ANNOTATION: "77"}}, "spec": spec});
        let node = json!({"metadata": {"labels": {"zone": "a"}}});
        let api = ScriptedServer::replying([bound, volume, node].map(Reply::Json)).api;
        let pod = PodMeta { name: "p".into(), namespace: "ns".into(), uid: "p1".into(), ..PodMeta::default() };
        let claim = Claim { name: "c".to_owned(), read_only: false, ephemeral, block: false };
        claim.persistent_volume(&api, &pod, "v").await?.binding(&api, "n").await.map_err(|failure| failure.message)
    }

    fn local_in(zone: &str) -> String {
        format!(
            "local: {{path: /d}}, mountOptions: [noexec], nodeAffinity: {{required: {{nodeSelectorTerms: \
             [{{matchExpressions: [{{key: zone, operator: In, values: [{zone}]}}]}}]}}}}"
        )
    }

    #[tokio::test]
    async fn a_binding_is_found_and_read_back_from_disk() {
        let owned = "metadata: {uid: c1, ownerReferences: [{uid: p1, controller: true}]}";
        let binding = resolve(owned, &local_in("a"), true).await.unwrap();
        let source = PersistentSource::Local { path: "/d".to_owned(), options: vec!["noexec".to_owned()] };
        assert_eq!(binding, Binding { volume_name: "pv".to_owned(), source, group: Some(77) });
        let pod = tempfile::tempdir().unwrap();
        let file = pod.path().join("claims/v");
        assert_eq!(Binding::load(&file), None);
        binding.save(&file).unwrap();
        assert_eq!(Binding::load(&file), Some(binding));
    }

    #[tokio::test]
    async fn a_volume_that_is_not_this_pods_or_this_nodes_is_refused() {
        let host = "hostPath: {path: /d}";
        let cases = [
            ("status: {phase: Pending}", host, false, "error processing PVC ns/c: PVC is not bound"),
            ("metadata: {deletionTimestamp: now}", host, false, "PVC is being deleted"),
            ("metadata: {uid: c2}", host, false, "pv.Spec.ClaimRef.UID c1 does not point to claim.UID c2"),
            ("", host, true, "PVC ns/c was not created for pod ns/p (pod is not owner)"),
            ("", "volumeMode: Block", false, "volume v has volumeMode Block, but is specified in volumeMounts"),
            ("", "hostPath: {path: /d}, mountOptions: [ro]", false, "not supported for this volume type"),
            ("", "cinder: {volumeID: i}", false, "nodeling does not support the PersistentVolume's spec.cinder"),
            ("", &local_in("b"), false, "NodeAffinity check failed for volume \"pv\" : no matching NodeSelectorTerms"),
        ];
        for (claim, volume, ephemeral, expected) in cases {
            let message = resolve(claim, volume, ephemeral).await.unwrap_err();
            assert!(message.ends_with(expected), "{message}");
        }
    }
}

//! The node's pods as the API server lists them, set against what the runtime holds.

use nodeling_agent::agent::HOST_REQUEST_TIMEOUT;
use nodeling_agent::apiserver::credentials::Credentials;
use nodeling_agent::apiserver::{Api, Selector, path};
use nodeling_model::node::Node;
use nodeling_model::pod::MIRROR_ANNOTATION;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Survey, pod};
use crate::dependencies::Dependencies;
use crate::inventory::Inventory;
use crate::pod::WholePod;
use crate::{volumes, worker};

pub struct BoundPods {
    api: Api,
    pods: Vec<Box<RawValue>>,
}

impl BoundPods {
    pub async fn list(credentials: &Credentials, node: &str) -> Result<Self, String> {
        let api =
            credentials.joined().ok_or("the node has no certificate yet; give --cert-dir as the kubelet has it")?;
        let (api, mut pods) = (api.within(HOST_REQUEST_TIMEOUT), Vec::new());
        let own = Selector::fields(format!("spec.nodeName={node}"));
        match api.list(path::PODS, &own, |pod| pods.push(pod)).await {
            Ok(_) => Ok(Self { api, pods }),
            Err(error) => {
                Err(format!("{} did not list the node's pods: {error}; try again when it does", api.server()))
            }
        }
    }

    pub async fn judge(self, dependencies: &Dependencies, inventory: &mut Inventory, node: &str, survey: &mut Survey) {
        let mut bound = Vec::new();
        for text in self.pods.iter().map(|pod| pod.get()) {
            let object: Value = serde_json::from_str(text).unwrap_or_default();
            let metadata = &object["metadata"];
            if let Some(uid) = metadata["annotations"][MIRROR_ANNOTATION].as_str() {
                if let Some(found) = inventory.get_mut(uid) {
                    found.mirror_spec = Some(object["spec"].clone());
                }
                continue;
            }
            let [namespace, name, uid] =
                ["namespace", "name", "uid"].map(|key| metadata[key].as_str().unwrap_or_default());
            bound.push(uid.to_owned());
            let found = inventory.get(uid).filter(|found| found.is_running());
            let problems = match (serde_json::from_str::<WholePod>(text), found) {
                (Err(error), _) => vec![format!("nodeling cannot read it: {error}; run it on a node with a kubelet")],
                (Ok(pod), _) if pod.trimmed.is_finished() => continue,
                (Ok(pod), None) => Vec::from_iter(worker::unsupported(&pod).map(|waiting| waiting.message)),
                (Ok(pod), Some(found)) => {
                    let mut problems = pod::problems(&pod, found);
                    problems.extend(pod::other_cgroup(dependencies, &pod, found).await);
                    problems.extend(volumes::unusable_claims(&self.api, &pod, node).await);
                    problems
                }
            };
            let (lines, state) = match found {
                Some(_) => (&mut survey.obstacles, ""),
                None => (&mut survey.notes, " is not running, and would not start"),
            };
            lines.extend(problems.iter().map(|why| format!("the pod {namespace}/{name}{state}: {why}")));
        }
        let orphans =
            inventory.iter().filter(|(uid, pod)| pod.is_running() && !pod.is_static() && !bound.contains(uid));
        let orphans: Vec<_> = orphans.map(|(_, pod)| format!("the pod {} would be removed", pod.describe())).collect();
        if orphans.is_empty() {
            return;
        }
        // A kubelet would remove a deleted pod too. But under a wrong name, every pod looks deleted.
        if self.api.get::<Node>(&path::node(node)).await.is_err_and(|error| error.is_not_found()) {
            let why = format!("as there is no Node {node}; give --hostname-override as the kubelet has it");
            survey.obstacles.extend(orphans.iter().map(|orphan| format!("{orphan}, {why}")));
        } else {
            survey.notes.extend(orphans.iter().map(|orphan| format!("{orphan}, as it is not bound to {node}")));
        }
    }
}

//! Why one running pod could not be carried on.

use serde_json::Value;

use crate::cgroups::name::cgroup_parent;
use crate::config::labels::container_hash;
use crate::dependencies::Dependencies;
use crate::inventory::FoundPod;
use crate::pod::WholePod;
use crate::{files, worker};

/// What its worker would refuse to start again, or would restart at once.
pub fn problems(pod: &WholePod, found: &FoundPod) -> Vec<String> {
    let mut problems = Vec::from_iter(worker::unsupported(pod).map(|waiting| waiting.message));
    for (_, container) in pod.containers().enumerate().filter(|(index, _)| pod.is_lasting(*index)) {
        let (name, ours) = (&container.name, container_hash(container));
        let run = found.runs.get(name).and_then(|runs| runs.first());
        if let Some(run) = run.filter(|run| run.exit.is_none() && run.hash != ours) {
            problems.push(format!(
                "the container {name} would be restarted, as its hash is {} and not {ours}; a kubelet before 1.31 \
                 started it, or its image has just been changed; let a kubelet of 1.31 or later run it first, or drain \
                 the node",
                run.hash
            ));
        }
    }
    problems
}

/// A runtime that does not tell a sandbox's cgroup is given the benefit of the doubt.
pub async fn other_cgroup(dependencies: &Dependencies, pod: &WholePod, found: &FoundPod) -> Option<String> {
    let status = dependencies.cri.pod_sandbox_status(&found.sandbox.id, true).await.ok()?;
    let info: Value = serde_json::from_str(status.info.get("info")?).ok()?;
    let theirs = info["config"]["linux"]["cgroup_parent"].as_str()?;
    let ours = cgroup_parent(&dependencies.settings, &pod.trimmed);
    (theirs != ours).then(|| {
        format!(
            "its cgroup is {theirs:?} and not {ours:?}; give cgroupDriver, cgroupRoot and cgroupsPerQOS as the kubelet \
             has them"
        )
    })
}

/// Under another root directory, its volumes would be neither kept current nor unmounted.
pub async fn misplaced(dependencies: &Dependencies, uid: &str, found: &FoundPod) -> Option<String> {
    found.runs.values().flatten().find(|run| run.exit.is_none())?;
    let directory = dependencies.paths.pod(uid);
    let advice = format!("its files are not in {}; give --root-dir as the kubelet has it", directory.display());
    files::blocking(move || directory.metadata()).await.is_err().then_some(advice)
}

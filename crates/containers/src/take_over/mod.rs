//! Taking a kubelet's place: which of the pods that it left running could be carried on as they are.

mod bound_pods;
mod from_files;
mod managers;
mod pod;
#[cfg(test)]
mod tests;

use nodeling_agent::apiserver::credentials::Credentials;
use nodeling_model::text::{counted, some_of};

use self::bound_pods::BoundPods;
pub use self::managers::{kubelet_has_run, remove_manager_states};
use crate::dependencies::Dependencies;
use crate::files;
use crate::inventory::Inventory;

/// Each line names its pod, the cause and the fix.
#[derive(Debug, Default)]
pub struct Survey {
    /// How many pods are running.
    pub running: usize,
    /// What would be restarted, removed, or left unable to restart.
    pub obstacles: Vec<String>,
    /// What is no reason to refuse.
    pub notes: Vec<String>,
    /// Which running pods could not be looked at, and why.
    pub unchecked: Option<String>,
}

impl Survey {
    pub fn is_clear(&self) -> bool {
        self.obstacles.is_empty() && self.unchecked.is_none()
    }
}

/// Changes nothing, but gives each static pod in the inventory its mirror.
pub async fn survey(
    dependencies: &Dependencies,
    inventory: &mut Inventory,
    node: &str,
    credentials: Option<&Credentials>,
) -> Survey {
    let mut survey = Survey { running: inventory.values().filter(|pod| pod.is_running()).count(), ..Survey::default() };
    if survey.running == 0 {
        return survey;
    }
    let from_api = inventory.values().filter(|pod| pod.is_running() && !pod.is_static());
    let mut from_api: Vec<String> = from_api.map(|pod| pod.describe()).collect();
    from_api.sort();
    let named = format!("{} ({})", counted(from_api.len(), "running pod"), some_of(&from_api, 3));
    match credentials {
        Some(credentials) => match BoundPods::list(credentials, node).await {
            Ok(bound) => bound.judge(dependencies, inventory, node, &mut survey).await,
            // The API server may be one of the static pods, so it is not needed for them alone.
            Err(why) if from_api.is_empty() => survey.notes.push(format!("no mirror pod was read, as {why}")),
            Err(why) => survey.unchecked = Some(format!("{named}, as {why}")),
        },
        None if from_api.is_empty() => {}
        None => survey.obstacles.push(format!("{named} would be removed, as no cluster is named; pass --kubeconfig")),
    }
    for (uid, found) in inventory.iter().filter(|(_, pod)| pod.is_running()) {
        if let Some(why) = pod::misplaced(dependencies, uid, found).await {
            survey.obstacles.push(format!("the pod {}: {why}", found.describe()));
        }
    }
    let (root, of_static_pods) =
        (dependencies.paths.root.clone(), from_files::survey(&dependencies.settings, node, inventory));
    let read_files = files::blocking(move || {
        of_static_pods(&mut survey);
        survey.obstacles.extend(managers::pinned(&root));
        survey.obstacles.sort();
        survey.notes.sort();
        Ok(survey)
    });
    let failed = |error| Survey { unchecked: Some(format!("the pods' files: {error}")), ..Survey::default() };
    read_files.await.unwrap_or_else(failed)
}

//! The slow round that catches what no event told of: a missed exit, an orphaned pod, a dangling log link.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use nodeling_agent::apiserver::ThrottledErrorLog;
use nodeling_model::text::printable;

use crate::config::labels;
use crate::files::Paths;
use crate::retry::Retry;
use crate::shared::Shared;
use crate::{cri, files, garbage};

const PERIOD: Duration = Duration::from_secs(60);

/// Start it only once every source has listed its pods. Until then, nothing can be told to be an orphan.
pub async fn run(shared: Arc<Shared>) -> Infallible {
    let errors = ThrottledErrorLog::new("look for orphaned pods");
    let mut retry = Retry::default();
    loop {
        match round(&shared).await {
            Ok(()) => {
                errors.succeeded();
                retry = Retry::default();
                tokio::time::sleep(PERIOD).await;
            }
            Err(error) => {
                errors.failed(&error);
                retry.pause().await;
            }
        }
    }
}

/// The part that static pods need while the API server has never answered.
pub async fn only_relist(shared: Arc<Shared>) -> Infallible {
    loop {
        tokio::time::sleep(PERIOD).await;
        // The Node's conditions tell of a runtime that does not answer.
        let _ = relist(&shared).await;
    }
}

/// Announces what runs, and returns the UIDs of the pods that the runtime holds.
async fn relist(shared: &Shared) -> Result<Vec<String>, cri::Error> {
    let (client, mut uids) = (&shared.dependencies.cri, Vec::new());
    let mut live = std::collections::HashSet::new();
    for mut sandbox in client.list_pod_sandboxes(None).await? {
        uids.extend(sandbox.labels.remove(labels::POD_UID));
        if sandbox.state() == cri::PodSandboxState::Ready {
            live.insert(sandbox.id);
        }
    }
    let containers = client.list_containers(None).await?.into_iter();
    live.extend(containers.filter(|it| it.state() == cri::ContainerState::Running).map(|it| it.id));
    shared.relists.send_replace(live);
    Ok(uids)
}

async fn round(shared: &Arc<Shared>) -> Result<(), garbage::Error> {
    let paths = shared.dependencies.paths.clone();
    let mut uids = files::blocking(move || tidy_and_list(&paths)).await?;
    uids.extend(shared.cgroups.unknown_pods().await?);
    uids.extend(relist(shared).await?);
    for uid in uids {
        let Some(claim) = shared.owners.claim_orphan(&uid) else { continue };
        let Ok(removing) = claim.try_lock_owned() else { continue };
        let shared = shared.clone();
        tokio::spawn(async move {
            remove_orphan(&shared, &uid).await;
            drop(removing);
        });
    }
    Ok(())
}

async fn remove_orphan(shared: &Shared, uid: &str) {
    let (dependencies, mut retry) = (&shared.dependencies, Retry::default());
    let attempt = || async {
        garbage::stop_orphan(&dependencies.cri, uid).await?;
        shared.devices.release(uid);
        shared.cgroups.remove_pod(uid).await?;
        garbage::remove_pod(dependencies, uid).await
    };
    while let Err(error) = attempt().await {
        if !retry.pause_unless_spent().await {
            return tracing::warn!("{}", printable(&format!("cannot yet remove the orphaned pod {uid}: {error}")));
        }
    }
    tracing::debug!("removed what was left of the pod {}", printable(uid));
}

/// Removes the links to logs whose directory has gone, and returns the UIDs of the pods that have files.
fn tidy_and_list(paths: &Paths) -> io::Result<BTreeSet<String>> {
    for name in garbage::names_in(&paths.container_logs)? {
        let link = paths.container_logs.join(name);
        // The log itself is missing for a moment whenever it is rotated.
        if let Ok(log) = link.read_link()
            && log.starts_with(&paths.pod_logs)
            && log.parent().is_some_and(|it| it.metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound))
        {
            files::remove_tree(&link)?;
        }
    }
    let logs = garbage::names_in(&paths.pod_logs)?;
    let with_logs = logs.iter().filter_map(|name| name.splitn(3, '_').nth(2)).map(str::to_owned);
    let mut with_directory = garbage::names_in(&paths.pods())?;
    with_directory.retain(|name| name != "lost+found" && paths.pod(name).is_dir());
    Ok(with_logs.chain(with_directory).collect())
}

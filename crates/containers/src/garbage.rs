//! Removing dead containers and sandboxes, and all that is left of a pod that has gone.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::try_join_all;
use nodeling_model::pod::PodMeta;
use rustix::io::Errno;

use crate::config::labels;
use crate::dependencies::Dependencies;
use crate::files::mount_point::descriptor_path;
use crate::log_files::LogDirectory;
use crate::{cri, files, runs, volumes};

/// The least that the kubelet gives a container to stop.
pub const MINIMUM_GRACE_SECONDS: i64 = 2;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Runtime(#[from] cri::Error),
    #[error(transparent)]
    Files(#[from] io::Error),
}

/// Stops every sandbox of the pod, which frees its addresses and kills whatever still runs in it.
pub async fn stop_sandboxes(client: &cri::Client, uid: &str) -> Result<(), cri::Error> {
    for sandbox in client.list_pod_sandboxes(Some(uid)).await? {
        unless_gone(client.stop_pod_sandbox(&sandbox.id).await)?;
    }
    Ok(())
}

/// For a pod whose spec is not known, so that no hook can be run.
pub async fn stop_orphan(client: &cri::Client, uid: &str) -> Result<(), cri::Error> {
    let containers = client.list_containers(Some(uid)).await?;
    let running = containers.iter().filter(|container| container.state() == cri::ContainerState::Running);
    try_join_all(running.map(async |it| unless_gone(client.stop_container(&it.id, MINIMUM_GRACE_SECONDS).await)))
        .await?;
    stop_sandboxes(client, uid).await
}

/// Removes a pod that has stopped: its containers, sandboxes, volumes, directory and logs.
pub async fn remove_pod(dependencies: &Arc<Dependencies>, uid: &str) -> Result<(), Error> {
    let client = &dependencies.cri;
    let containers = client.list_containers(Some(uid)).await?;
    let mut doomed: Vec<PathBuf> =
        containers.iter().filter_map(|it| log_link(dependencies, &it.labels, &it.id)).collect();
    for container in containers {
        unless_gone(client.remove_container(&container.id).await)?;
    }
    for sandbox in client.list_pod_sandboxes(Some(uid)).await? {
        unless_gone(client.remove_pod_sandbox(&sandbox.id).await)?;
    }
    if !volumes::is_file_name(uid) {
        return Ok(());
    }
    volumes::tear_down(dependencies, uid).await?;
    let (logs, directory, suffix) =
        (dependencies.paths.pod_logs.clone(), dependencies.paths.pod(uid), format!("_{uid}"));
    Ok(files::blocking(move || {
        doomed.extend(names_in(&logs)?.iter().filter(|name| name.ends_with(&suffix)).map(|name| logs.join(name)));
        doomed.iter().chain([&directory]).try_for_each(|path| files::remove_tree(path))
    })
    .await?)
}

/// Removes a pod's exited containers and dead sandboxes, but for those that `keep` names.
pub async fn prune(dependencies: &Dependencies, uid: &str, keep: impl Fn(&str) -> bool) -> Result<(), Error> {
    let client = &dependencies.cri;
    let mut in_use = Vec::new();
    for container in client.list_containers(Some(uid)).await? {
        if keep(&container.id) || container.state() == cri::ContainerState::Running {
            in_use.push(container.pod_sandbox_id);
        } else if let Some(status) = client.container_status(&container.id, false).await?.status {
            remove_run(dependencies, &status).await?;
        }
    }
    for sandbox in client.list_pod_sandboxes(Some(uid)).await? {
        if !keep(&sandbox.id) && !in_use.contains(&sandbox.id) {
            unless_gone(client.stop_pod_sandbox(&sandbox.id).await)?;
            unless_gone(client.remove_pod_sandbox(&sandbox.id).await)?;
        }
    }
    Ok(())
}

/// With its logs, which go first, since nothing would lead to them afterwards.
pub async fn remove_run(dependencies: &Dependencies, status: &cri::ContainerStatus) -> Result<(), Error> {
    let (log, paths) = (PathBuf::from(&status.log_path), dependencies.paths.clone());
    let mut doomed = Vec::from_iter(log_link(dependencies, &status.labels, &status.id));
    let own_files =
        paths.container(label(&status.labels, labels::POD_UID), label(&status.labels, labels::CONTAINER_NAME));
    doomed.extend(runs::termination_log(status).filter(|file| file.parent() == Some(&own_files)));
    files::blocking(move || {
        remove_log(&log)?;
        doomed.iter().try_for_each(|path| files::remove_tree(path))
    })
    .await?;
    Ok(unless_gone(dependencies.cri.remove_container(&status.id).await)?)
}

/// With its rotated files. A pod may have put a link in place of their directory, and what that leads to is not ours.
fn remove_log(log: &Path) -> io::Result<()> {
    let directory = match LogDirectory::of(log) {
        Ok(directory) => directory,
        // The runtime gave no path.
        Err(error) if error.kind() == ErrorKind::InvalidInput => return Ok(()),
        Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP)) => {
            return Ok(());
        }
        Err(error) => return Err(error),
    };
    let (rotated, opened) = (directory.rotated()?, descriptor_path(&directory));
    rotated.iter().chain([&directory.name]).try_for_each(|name| files::remove_tree(&opened.join(name)))
}

fn label<'a>(labels: &'a BTreeMap<String, String>, key: &str) -> &'a str {
    labels.get(key).map_or("", String::as_str)
}

fn log_link(dependencies: &Dependencies, labels: &BTreeMap<String, String>, id: &str) -> Option<PathBuf> {
    let (name, namespace) =
        (label(labels, labels::POD_NAME).to_owned(), label(labels, labels::POD_NAMESPACE).to_owned());
    let pod = PodMeta { name, namespace, ..PodMeta::default() };
    let link = dependencies.paths.log_link(&pod, label(labels, labels::CONTAINER_NAME), id);
    if link.parent() == Some(&dependencies.paths.container_logs) { Some(link) } else { None }
}

/// Empty if there is no such directory.
pub fn names_in(directory: &Path) -> io::Result<Vec<String>> {
    match std::fs::read_dir(directory) {
        Ok(entries) => Ok(entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect()),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

pub fn unless_gone(outcome: Result<(), cri::Error>) -> Result<(), cri::Error> {
    match outcome {
        Err(error) if error.is_not_found() => Ok(()),
        outcome => outcome,
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_run_s_logs_go_and_nothing_behind_a_link_does() {
        let root = tempfile::tempdir().unwrap();
        let path = |name: &str| root.path().join(name);
        std::fs::create_dir_all(path("pod/main")).unwrap();
        for name in ["1.log", "1.log.20260102-030405.gz", "10.log"] {
            std::fs::write(path("pod/main").join(name), "").unwrap();
        }
        symlink("pod", path("linked")).unwrap();
        symlink("main", path("pod/linked")).unwrap();
        for log in [path("linked/main/1.log"), path("pod/linked/1.log"), path("pod/absent/1.log"), PathBuf::new()] {
            remove_log(&log).unwrap();
            assert_eq!(names_in(&path("pod/main")).unwrap().len(), 3, "{log:?}");
        }
        remove_log(&path("pod/main/1.log")).unwrap();
        assert_eq!(names_in(&path("pod/main")).unwrap(), ["10.log"]);
    }
}

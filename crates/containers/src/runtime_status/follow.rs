//! Three loops, so that a call that hangs in one holds up neither of the others.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use nodeling_model::node::RuntimeStatus;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::report;
use crate::cri;
use crate::dependencies::Dependencies;

/// The runtime announces no change of its conditions, so they are asked for as often as the kubelet asks.
const CONDITIONS_PERIOD: Duration = Duration::from_secs(5);
/// A runtime may restart or hang for this long without the Node showing it.
const TOLERANCE: Duration = Duration::from_secs(30);
/// For images that others add or remove. Our own pulls show at once.
const IMAGES_PERIOD: Duration = Duration::from_secs(30);
/// Makes one reading of a burst of pulls.
const IMAGES_PAUSE: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(1);
const DOWN: &str = "container runtime is down";

/// Keeps `status` current, marking it only when it differs, and passes the pod CIDR on.
pub async fn follow(dependencies: &Dependencies, status: &watch::Sender<RuntimeStatus>) -> Infallible {
    tokio::select! {
        never = follow_conditions(&dependencies.cri, status) => never,
        never = follow_images(dependencies, status) => never,
        never = pass_on_pod_cidr(dependencies) => never,
    }
}

async fn follow_conditions(cri: &cri::Client, status: &watch::Sender<RuntimeStatus>) -> Infallible {
    let mut disconnections = cri.disconnections();
    let mut down_at = Instant::now() + TOLERANCE;
    let mut retry = FIRST_RETRY;
    let mut may_be_upgraded = false;
    let mut not_ready = None;
    loop {
        let mut reading = pin!(async move {
            let version = if may_be_upgraded { Some(cri.version().await?) } else { None };
            Ok::<_, cri::Error>((version, cri.status().await?))
        });
        let reading = match timeout_at(down_at, &mut reading).await {
            Ok(reading) => reading,
            Err(_) => {
                update(status, |status| status.runtime_error = Some(down(not_ready.as_deref())));
                reading.await
            }
        };
        may_be_upgraded = reading.is_err();
        let mut is_ready = false;
        update(status, |status| {
            if let Ok((version, response)) = reading {
                if let Some(version) = version {
                    (status.name, status.version) = (version.runtime_name, version.runtime_version);
                }
                report::apply_conditions(status, &response);
                not_ready.clone_from(&status.runtime_error);
                if not_ready.is_none() {
                    down_at = Instant::now() + TOLERANCE;
                    is_ready = status.network_error.is_none();
                }
            }
            if Instant::now() >= down_at {
                status.runtime_error = Some(down(not_ready.as_deref()));
            }
        });
        if is_ready {
            retry = FIRST_RETRY;
            let _ = timeout(CONDITIONS_PERIOD, disconnections.clone().changed()).await;
        } else {
            sleep(retry).await;
            retry = LONGEST_RETRY.min(retry * 2);
        }
        may_be_upgraded |= disconnections.borrow_and_update().has_changed();
    }
}

fn down(not_ready: Option<&str>) -> String {
    not_ready.map_or(DOWN.to_owned(), |not_ready| format!("[{DOWN}, {not_ready}]"))
}

async fn follow_images(dependencies: &Dependencies, status: &watch::Sender<RuntimeStatus>) -> Infallible {
    let mut changes = dependencies.cri.image_changes();
    loop {
        let _ = timeout(IMAGES_PERIOD, changes.changed()).await;
        if let Ok(images) = dependencies.cri.list_images().await {
            let images = report::node_images(images, dependencies.settings.node_status_max_images);
            update(status, |status| status.images = images);
        }
        sleep(IMAGES_PAUSE).await;
    }
}

async fn pass_on_pod_cidr(dependencies: &Dependencies) -> Infallible {
    let mut node = dependencies.node.subscribe();
    let mut disconnections = dependencies.cri.disconnections();
    let mut passed_on = String::new();
    let mut retry = FIRST_RETRY;
    let mut last_error = None;
    loop {
        let cidrs = node.borrow_and_update().pod_cidrs.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
        if !cidrs.is_empty() && cidrs != passed_on {
            if let Err(error) = dependencies.cri.update_runtime_config(cidrs.clone()).await {
                if !error.is_unavailable() && last_error.as_ref() != Some(&error) {
                    tracing::warn!("Cannot pass the pod CIDR {cidrs} to the container runtime: {error}");
                }
                last_error = Some(error);
                sleep(retry).await;
                retry = CONDITIONS_PERIOD.min(retry * 2);
                continue;
            }
            (passed_on, retry, last_error) = (cidrs, FIRST_RETRY, None);
        }
        tokio::select! {
            _ = node.changed() => {}
            // A runtime that restarts may have forgotten.
            _ = disconnections.changed() => passed_on.clear(),
        }
    }
}

fn update(status: &watch::Sender<RuntimeStatus>, change: impl FnOnce(&mut RuntimeStatus)) {
    status.send_if_modified(|status| {
        let before = status.clone();
        change(status);
        *status != before
    });
}

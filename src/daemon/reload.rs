//! Taking in new settings on SIGHUP.

use std::convert::Infallible;
use std::sync::Arc;

use nodeling_agent::error::{Error, Result};
use nodeling_agent::settings::{Key, Settings};
use tokio::signal::unix::Signal;

use super::blocking::{LOAD_TIMEOUT, spawn_blocking};
use super::{Daemon, DaemonConfig, Load, drop_imagefs, systemd};
use crate::logging;

/// Each keeps a thread and a descriptor until its read returns, which may be never.
const MAX_HUNG_RELOADS: usize = 8;

impl Daemon {
    pub(super) async fn reload_when_asked(&self, mut hangup: Signal, load: &Load) -> Infallible {
        while hangup.recv().await.is_some() {
            systemd::reloading().await;
            let outcome = load_in_time(load).await.map(|loaded| self.apply(loaded));
            self.last_reload_successful.set(outcome.is_ok());
            match outcome {
                Ok(()) => tracing::info!("reloaded the settings"),
                Err(error) => tracing::error!("not reloaded, so the running settings stay: {error}"),
            }
            systemd::ready().await;
        }
        std::future::pending().await
    }

    fn apply(&self, loaded: DaemonConfig) {
        let DaemonConfig { settings, mut configz, machine, mut sample, .. } = loaded;
        logging::set_verbosity(settings.verbosity);
        let mut fixed = needing_restart(&self.settings, &settings);
        let of_containers = changed_container_settings(&self.configz.borrow(), &configz);
        let switches_containers = self.settings.containers.is_some() != settings.containers.is_some();
        if switches_containers {
            // These come and go with the runtime, which has its own warning.
            for key in of_containers.into_iter().chain([Key::GuardTaint]) {
                keep_running_value(&mut configz, &self.configz.borrow(), key);
            }
        } else {
            fixed.extend(of_containers);
        }
        for key in fixed {
            tracing::warn!("{} has changed, which takes a restart", key.name());
            keep_running_value(&mut configz, &self.configz.borrow(), key);
        }
        // A new threshold must not judge an old reading: a condition that it raised would last the transition period.
        if measures_same_live_host(&self.settings, &settings) {
            sample.retain(|_, reading| reading.is_ok());
            if self.containers.is_some() {
                drop_imagefs(&mut sample, &self.host);
            }
            self.agent.set_readings(&[], sample);
        }
        self.agent.reconfigure(|config| {
            let mut policy = settings.policy;
            policy.runtime = config.policy.runtime;
            if switches_containers {
                policy.guard = config.policy.guard;
            }
            policy.external_cloud = config.policy.external_cloud;
            config.policy = Arc::new(policy);
            config.machine.addresses.external = machine.addresses.external;
            config.set_version(if self.in_cluster { config.version } else { settings.version.unwrap_or_default() });
        });
        self.configz.replace(configz);
        self.sampler.reload(settings.node_ips);
    }
}

/// A read that hangs is left behind, and whatever it returns later is ignored.
async fn load_in_time(load: &Load) -> Result<DaemonConfig> {
    // Every other reference is held by a read that has not returned.
    if Arc::strong_count(load) > MAX_HUNG_RELOADS {
        return Err(Error::runtime(format!(
            "{MAX_HUNG_RELOADS} earlier reloads still hang; mend the mount that they read from, or restart nodeling"
        )));
    }
    let load = load.clone();
    tokio::time::timeout(LOAD_TIMEOUT, spawn_blocking(move || load())).await.unwrap_or_else(|_| {
        Err(Error::runtime(
            "reading the config files or the host's files hangs; look for a hung mount, and reload again",
        ))
    })
}

fn measures_same_live_host(running: &Settings, new: &Settings) -> bool {
    running.host_capture.is_none()
        && new.host_capture.is_none()
        && (&running.host_root, &running.root_dir, &running.imagefs_dir)
            == (&new.host_root, &new.root_dir, &new.imagefs_dir)
}

/// `/configz` goes on showing what is in force.
fn keep_running_value(new: &mut serde_json::Value, running: &serde_json::Value, key: Key) {
    // The fields inside one, such as `authentication`, all take a restart.
    let fields = [key.field(), key.field().and_then(|path| path.split('.').next())];
    let is_key =
        |name: &String| fields.contains(&Some(name)) || name.eq_ignore_ascii_case(&key.name().replace('-', ""));
    for (section, entries) in new.as_object_mut().into_iter().flatten() {
        if let Some((new, running)) = entries.as_object_mut().zip(running[section].as_object()) {
            new.retain(|name, _| !is_key(name));
            new.extend(running.clone().into_iter().filter(|(name, _)| is_key(name)));
        }
    }
}

fn changed_container_settings(running: &serde_json::Value, new: &serde_json::Value) -> Vec<Key> {
    let differs = |field: &str| {
        let path = format!("/kubeletconfig/{}", field.replace('.', "/"));
        running.pointer(&path) != new.pointer(&path)
    };
    Key::WITH_CONTAINERS
        .iter()
        .copied()
        .filter(|key| key.is_for_containers() && key.field().is_some_and(differs))
        .collect()
}

fn needing_restart(running: &Settings, new: &Settings) -> Vec<Key> {
    let changes = [
        (Key::HostnameOverride, running.name != new.name),
        (Key::ProviderId, running.provider_id != new.provider_id),
        (Key::CloudProvider, running.policy.external_cloud != new.policy.external_cloud),
        (Key::Runtime, running.policy.runtime != new.policy.runtime),
        (Key::Kubeconfig, running.kubeconfig != new.kubeconfig),
        (Key::BootstrapKubeconfig, running.bootstrap_kubeconfig != new.bootstrap_kubeconfig),
        (Key::CertDir, running.cert_dir != new.cert_dir),
        (Key::RotateCertificates, running.rotate_certificates != new.rotate_certificates),
        (Key::StateDir, running.state_dir != new.state_dir),
        (Key::RootDir, running.root_dir != new.root_dir),
        (Key::ImagefsDir, running.imagefs_dir != new.imagefs_dir),
        (Key::HostRoot, running.host_root != new.host_root),
        (Key::HostCapture, running.host_capture != new.host_capture),
        (Key::HealthzBindAddress, running.health.zip(new.health).is_some_and(|(old, new)| old.ip() != new.ip())),
        (Key::HealthzPort, running.health.map(|old| old.port()) != new.health.map(|new| new.port())),
    ];
    changes.into_iter().filter(|(_, changed)| *changed).map(|(key, _)| key).collect()
}

//! What plugins' answers add to a container's configuration.

use prost::{DecodeError, Message};

use super::messages::ContainerAllocateResponse;
use crate::cri;

/// Where two answers name the same thing, the first counts. Not `Debug`, since variables may be secret.
#[derive(Default)]
pub struct RunOptions(ContainerAllocateResponse);

impl RunOptions {
    pub(super) fn add(&mut self, response: &[u8]) -> Result<(), DecodeError> {
        let (all, more) = (&mut self.0, ContainerAllocateResponse::decode(response)?);
        for (known, more) in [(&mut all.envs, more.envs), (&mut all.annotations, more.annotations)] {
            for (key, value) in more {
                known.entry(key).or_insert(value);
            }
        }
        add_new(&mut all.mounts, more.mounts, |mount| &mount.container_path);
        add_new(&mut all.devices, more.devices, |device| &device.container_path);
        add_new(&mut all.cdi_devices, more.cdi_devices, |device| &device.name);
        Ok(())
    }

    /// They go first, so that the pod's own variables and mounts win, as do our annotations.
    pub fn add_to(self, config: &mut cri::ContainerConfig) {
        let ContainerAllocateResponse { envs, mounts, devices, annotations, cdi_devices } = self.0;
        prepend(&mut config.envs, envs.into_iter().map(|(key, value)| cri::KeyValue { key, value }).collect());
        let mounts = mounts.into_iter().map(|mount| cri::Mount {
            container_path: mount.container_path,
            host_path: mount.host_path,
            readonly: mount.read_only,
            ..Default::default()
        });
        prepend(&mut config.mounts, mounts.collect());
        prepend(&mut config.devices, devices);
        for (key, value) in annotations {
            config.annotations.entry(key).or_insert(value);
        }
        config.cdi_devices = cdi_devices;
    }
}

fn add_new<T>(known: &mut Vec<T>, more: Vec<T>, name: fn(&T) -> &String) {
    for item in more {
        if known.iter().all(|other| name(other) != name(&item)) {
            known.push(item);
        }
    }
}

fn prepend<T>(list: &mut Vec<T>, mut first: Vec<T>) {
    first.append(list);
    *list = first;
}

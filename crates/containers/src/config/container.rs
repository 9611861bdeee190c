//! The configuration of one run of a container.

use std::net::IpAddr;
use std::path::Path;

use nodeling_model::resources::{MEMORY, amount_of};

use super::directories::{self, READABLE};
use super::environment::{self, Environment, Objects};
use super::hosts_file::{self, HostsFile};
use super::security::{self, ImageUser};
use super::{labels, unsupported};
use crate::cgroups::resources::Calculator;
use crate::cluster::PodObjects;
use crate::dependencies::Dependencies;
use crate::pod::WholePod;
use crate::volumes::PodVolumes;
use crate::{cri, files};

/// One run of one container.
pub struct ContainerRequest<'a> {
    pub pod: &'a WholePod,
    pub index: usize,
    pub restart_count: u32,
    /// As [`crate::images`] gave it.
    pub image_ref: &'a str,
    /// The host's addresses for a pod on the host's network.
    pub pod_ips: &'a [IpAddr],
    /// The ID of the container that an ephemeral container targets.
    pub target_id: Option<&'a str>,
    pub objects: &'a PodObjects,
    pub volumes: &'a PodVolumes,
}

/// Also makes its log directory, its termination message file and the pod's hosts file. An error is the message of
/// `CreateContainerConfigError`.
pub async fn container(
    dependencies: &Dependencies,
    request: &ContainerRequest<'_>,
) -> Result<cri::ContainerConfig, String> {
    let &ContainerRequest { pod, index, restart_count, image_ref, pod_ips, target_id, .. } = request;
    // An ephemeral container comes after the pod has passed these checks.
    directories::check_names(pod)?;
    if let Some(message) = unsupported::of_container(pod, index) {
        return Err(message);
    }
    let Dependencies { settings, host, .. } = dependencies;
    let (container, node) = (pod.container(index), dependencies.node());

    let of_services = dependencies.cluster.service_variables(pod).await.map_err(|error| error.to_string())?;
    let objects = Objects::read(container, request.objects).await;
    let sources = environment::Sources { pod, index, pod_ips, node: &node, objects: &objects };
    let mut environment = Environment::new(&sources, of_services)?;
    let command = environment.expand_words(container.command.as_deref())?;
    let args = environment.expand_words(container.args.as_deref())?;
    let variables = environment.into_variables();

    let mut mounts = request.volumes.mounts(pod, index, &variables).await?;
    let devices = request.volumes.devices(container)?;
    let image = dependencies.cri.image_status(image_ref).await.map_err(|error| error.message().to_owned())?;
    let image_user = ImageUser::of(image);
    let mut security_context =
        security::of_container(security::Sources { pod, index, image_user, target_id, settings, host })?;
    security_context.supplemental_groups.extend(request.volumes.supplemental_groups(pod));
    // Last, so that a container that waits for something leaves no file behind at each attempt.
    mounts.extend(make_files(dependencies, request).await?);
    for mount in &mut mounts {
        mount.selinux_relabel &= host.selinux;
    }

    let resources = Calculator { settings, host }.container(&pod.trimmed, index, amount_of(&node.capacity, MEMORY));
    Ok(cri::ContainerConfig {
        metadata: Some(cri::ContainerMetadata { name: container.name.clone(), attempt: restart_count }),
        image: Some(cri::ImageSpec {
            image: image_ref.to_owned(),
            user_specified_image: container.image.clone().unwrap_or_default(),
            ..Default::default()
        }),
        command,
        args,
        working_dir: container.working_dir.clone().unwrap_or_default(),
        envs: variables.into_iter().map(|(key, value)| cri::KeyValue { key, value }).collect(),
        mounts,
        devices,
        labels: labels::of_container(pod, container),
        annotations: labels::container_annotations(pod, container, restart_count),
        cdi_devices: Vec::new(),
        log_path: format!("{}/{restart_count}.log", container.name),
        stdin: container.stdin == Some(true),
        stdin_once: container.stdin_once == Some(true),
        tty: container.tty == Some(true),
        linux: Some(cri::LinuxContainerConfig { resources: Some(resources), security_context: Some(security_context) }),
    })
}

/// Returns the mounts of the hosts file and the termination message file.
async fn make_files(dependencies: &Dependencies, request: &ContainerRequest<'_>) -> Result<Vec<cri::Mount>, String> {
    let Dependencies { paths, settings, .. } = dependencies;
    let (metadata, container) = (request.pod.metadata(), request.pod.container(request.index));
    let logs = paths.logs_of(metadata).join(&container.name);
    let hosts_file = HostsFile::of(request.pod, container, request.pod_ips, &settings.cluster_domain);
    let hosts_path = paths.pod(&metadata.uid).join("etc-hosts");
    let directory = paths.container(&metadata.uid, &container.name);
    let message_path = container.termination_message_path.clone().unwrap_or_default();

    let mount = |host_path: &Path, container_path: &str| cri::Mount {
        host_path: host_path.to_string_lossy().into_owned(),
        container_path: Path::new("/").join(container_path).to_string_lossy().into_owned(),
        selinux_relabel: true,
        ..Default::default()
    };
    let mounts = files::blocking(move || {
        directories::make(&logs, READABLE)?;
        let mut mounts = Vec::new();
        if let Some(hosts_file) = hosts_file {
            hosts_file.write(&hosts_path, Path::new(hosts_file::PATH))?;
            mounts.push(mount(&hosts_path, hosts_file::PATH));
        }
        if !message_path.is_empty() {
            mounts.push(mount(&directories::make_termination_log(&directory)?, &message_path));
        }
        Ok(mounts)
    });
    mounts.await.map_err(|error| error.to_string())
}

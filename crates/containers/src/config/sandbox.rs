//! The configuration of a pod's sandbox.

use std::fs;

use k8s_openapi::api::core::v1::{Container, ContainerPort};

use super::directories::{self, PRIVATE, READABLE};
use super::hostname::Hostname;
use super::{dns, labels, security, sysctls};
use crate::cgroups::name::cgroup_parent;
use crate::cgroups::resources::Calculator;
use crate::dependencies::Dependencies;
use crate::pod::WholePod;
use crate::{cri, files};

/// Also makes the pod's directories and its log directory. An error follows `Failed to create pod sandbox: `.
pub async fn sandbox(
    dependencies: &Dependencies,
    pod: &WholePod,
    attempt: u32,
) -> Result<cri::PodSandboxConfig, String> {
    directories::check_names(pod)?;
    let Dependencies { settings, paths, host, .. } = dependencies;
    let metadata = pod.metadata();
    let (directory, logs) = (paths.pod(&metadata.uid), paths.logs_of(metadata));
    let log_directory = logs.to_string_lossy().into_owned();
    let resolv_conf = settings.resolv_conf.clone();
    let resolv_conf = files::blocking(move || {
        directories::make(&directory.join("volumes"), PRIVATE)?;
        directories::make(&directory.join("plugins"), PRIVATE)?;
        directories::make(&logs, READABLE)?;
        resolv_conf.map(|path| fs::read(&path).map_err(|error| directories::failed("open", &path, &error))).transpose()
    });
    let resolv_conf = resolv_conf.await.map_err(|error| error.to_string())?;

    let of_host = resolv_conf.map(|bytes| dns::parse(&String::from_utf8_lossy(&bytes))).transpose()?;
    let (dns_config, events) = dns::config(pod, settings, of_host, &dependencies.node().host_ips);
    for event in events {
        dependencies.recorder.record(event);
    }
    let hostname = match pod.spec.host_network {
        Some(true) => String::new(),
        _ => Hostname::of(pod, &settings.cluster_domain).in_kernel(pod.spec.set_hostname_as_fqdn == Some(true))?,
    };
    let calculator = Calculator { settings, host };
    Ok(cri::PodSandboxConfig {
        metadata: Some(cri::PodSandboxMetadata {
            name: metadata.name.clone(),
            uid: metadata.uid.clone(),
            namespace: metadata.namespace.clone(),
            attempt,
        }),
        hostname,
        log_directory,
        dns_config: Some(dns_config),
        port_mappings: pod.spec.containers.iter().flat_map(port_mappings).collect(),
        labels: labels::of_sandbox(pod),
        annotations: pod.annotations.clone(),
        linux: Some(cri::LinuxPodSandboxConfig {
            cgroup_parent: cgroup_parent(settings, &pod.trimmed),
            security_context: Some(security::of_sandbox(pod)?),
            sysctls: sysctls::of(&pod.spec).collect(),
            overhead: Some(calculator.overhead(&pod.trimmed)),
            resources: Some(calculator.sandbox(&pod.trimmed)),
        }),
    })
}

/// Each port once. The runtime publishes those that have a host port.
fn port_mappings(container: &Container) -> Vec<cri::PortMapping> {
    let mut ports: Vec<&ContainerPort> = Vec::new();
    for port in container.ports.iter().flatten() {
        if !ports.contains(&port) {
            ports.push(port);
        }
    }
    let mapping = |port: &ContainerPort| cri::PortMapping {
        protocol: match port.protocol.as_deref() {
            Some("UDP") => cri::Protocol::Udp.into(),
            Some("SCTP") => cri::Protocol::Sctp.into(),
            _ => cri::Protocol::Tcp.into(),
        },
        container_port: port.container_port,
        host_port: port.host_port.unwrap_or(0),
        host_ip: port.host_ip.clone().unwrap_or_default(),
    };
    ports.into_iter().map(mapping).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_port_is_mapped_once() {
        let pod = WholePod::from_yaml(
            "spec: {containers: [{name: a, ports: [{containerPort: 53}, {containerPort: 53}, \
             {containerPort: 53, hostPort: 5353, hostIP: 192.0.2.7, protocol: UDP}]}]}",
        );
        let mappings = port_mappings(pod.container(0));
        let found: Vec<_> =
            mappings.iter().map(|port| (port.protocol(), port.host_ip.as_str(), port.host_port)).collect();
        assert_eq!(found, [(cri::Protocol::Tcp, "", 0), (cri::Protocol::Udp, "192.0.2.7", 5353)]);
    }
}

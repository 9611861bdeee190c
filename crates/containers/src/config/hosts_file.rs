//! A pod's `/etc/hosts`.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use k8s_openapi::api::core::v1::Container;

use super::directories::failed;
use super::hostname::Hostname;
use crate::pod::WholePod;

pub const PATH: &str = "/etc/hosts";

const START: &str = "# Kubernetes-managed hosts file.\n\
    127.0.0.1\tlocalhost\n\
    ::1\tlocalhost ip6-localhost ip6-loopback\n\
    fe00::0\tip6-localnet\n\
    fe00::0\tip6-mcastprefix\n\
    fe00::1\tip6-allnodes\n\
    fe00::2\tip6-allrouters\n";
const START_ON_HOST_NETWORK: &str = "# Kubernetes-managed hosts file (host network).\n";

pub struct HostsFile {
    /// `None` on the host's network, where the host's own file takes their place.
    own_entries: Option<String>,
    aliases: String,
}

impl HostsFile {
    /// `None` if the container mounts a file of its own there, or the pod has no address.
    pub fn of(pod: &WholePod, container: &Container, pod_ips: &[IpAddr], cluster_domain: &str) -> Option<Self> {
        let host_network = pod.spec.host_network == Some(true);
        let has_own = container.volume_mounts.iter().flatten().any(|mount| mount.mount_path == PATH);
        if has_own || (pod_ips.is_empty() && !host_network) {
            return None;
        }
        let Hostname { short, qualified } = Hostname::of(pod, cluster_domain);
        let names = qualified.into_iter().chain([short]).collect::<Vec<_>>().join("\t");
        let own_entries = pod_ips.iter().map(|ip| format!("{ip}\t{names}\n")).collect::<Vec<_>>().concat();
        let mut aliases = String::new();
        for alias in pod.spec.host_aliases.iter().flatten() {
            if aliases.is_empty() {
                aliases += "\n# Entries added by HostAliases.\n";
            }
            aliases += &format!("{}\t{}\n", alias.ip, alias.hostnames.as_deref().unwrap_or_default().join("\t"));
        }
        Some(Self { own_entries: if host_network { None } else { Some(own_entries) }, aliases })
    }

    /// Running containers have `path` mounted, so it is neither replaced nor emptied on the way.
    pub fn write(&self, path: &Path, hosts_own: &Path) -> io::Result<()> {
        let mut content = match &self.own_entries {
            Some(entries) => [START, entries].concat().into_bytes(),
            None => {
                let entries = fs::read(hosts_own).map_err(|error| failed("open", hosts_own, &error))?;
                [START_ON_HOST_NETWORK.as_bytes(), &entries].concat()
            }
        };
        content.extend(self.aliases.bytes());
        let write = || {
            let mut file = File::options().write(true).create(true).truncate(false).open(path)?;
            file.write_all(&content)?;
            file.set_len(content.len() as u64)?;
            file.set_permissions(Permissions::from_mode(0o644))
        };
        write().map_err(|error| failed("write", path, &error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(spec: &str, pod_ips: &[&str]) -> Option<String> {
        let pod = WholePod::from_yaml(&format!("{{metadata: {{name: a, namespace: ns}}, spec: {{{spec}}}}}"));
        let pod_ips: Vec<IpAddr> = pod_ips.iter().map(|ip| ip.parse().unwrap()).collect();
        let directory = tempfile::tempdir().unwrap();
        let [path, hosts_own] = ["pod", "host"].map(|name| directory.path().join(name));
        fs::write(&path, "left by a container\n".repeat(50)).unwrap();
        fs::write(&hosts_own, "192.0.2.1 host\n").unwrap();
        HostsFile::of(&pod, pod.container(0), &pod_ips, "k8s")?.write(&path, &hosts_own).unwrap();
        Some(fs::read_to_string(path).unwrap())
    }

    #[test]
    fn each_address_has_the_pods_names() {
        assert_eq!(written("containers: [{name: c}]", &["10.0.0.1"]).unwrap(), format!("{START}10.0.0.1\ta\n"));
        assert_eq!(
            written("containers: [{name: c}], subdomain: b", &["10.0.0.1", "fd00::1"]).unwrap(),
            format!("{START}10.0.0.1\ta.b.ns.svc.k8s\ta\nfd00::1\ta.b.ns.svc.k8s\ta\n")
        );
    }

    #[test]
    fn aliases_follow_the_hosts_own_entries_on_its_network() {
        let spec = "containers: [{name: c}], hostNetwork: true, hostAliases: [{ip: 192.0.2.2, hostnames: [b, c]}]";
        assert_eq!(
            written(spec, &[]).unwrap(),
            format!("{START_ON_HOST_NETWORK}192.0.2.1 host\n\n# Entries added by HostAliases.\n192.0.2.2\tb\tc\n")
        );
    }

    #[test]
    fn there_is_none_without_an_address_or_beside_the_containers_own() {
        assert_eq!(written("containers: [{name: c}]", &[]), None);
        let own = "containers: [{name: c, volumeMounts: [{name: v, mountPath: /etc/hosts}]}]";
        assert_eq!(written(own, &["10.0.0.1"]), None);
    }
}

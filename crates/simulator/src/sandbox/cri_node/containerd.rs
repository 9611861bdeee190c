//! containerd's configuration and that of its pod network. Paths are as the node sees them.

use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::network::POD_CIDR;
use super::pause;

pub const SOCKET: &str = "/run/containerd/containerd.sock";
pub const CONFIG: &str = "/run/nodeling/containerd.toml";
/// Where the CRI keeps its images.
pub const NAMESPACE: &str = "k8s.io";
const CNI_CONFIG_DIR: &str = "/run/nodeling/cni";
const CNI_CONFIG: &str = "/run/nodeling/cni/10-sandbox.conflist";

/// Major and minor.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(u32, u32);

impl Version {
    pub const OLDEST: Self = Self(1, 6);

    /// From the output of `containerd --version`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split_whitespace().nth(2)?.trim_start_matches('v').split('.');
        Some(Self(numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
    }
}

/// Each file's path and text.
pub fn files(version: Version, cni_dir: &Path) -> [(&'static str, String); 2] {
    let ipam = json!({"type": "host-local", "subnet": POD_CIDR, "routes": [{"dst": "0.0.0.0/0"}]});
    let plugins = json!([
        {"type": "bridge", "bridge": "cni0", "isGateway": true, "hairpinMode": true, "ipam": ipam},
        {"type": "portmap", "capabilities": {"portMappings": true}},
    ]);
    let network = json!({"cniVersion": "0.4.0", "name": "sandbox", "plugins": plugins});
    [(CONFIG, config(version, cni_dir)), (CNI_CONFIG, network.to_string())]
}

fn config(version: Version, cni_dir: &Path) -> String {
    let (image, cni_dir) = (pause::IMAGE, json!(cni_dir.to_string_lossy()));
    let (format, runtime, pause) = if version < Version(2, 0) {
        (2, "io.containerd.grpc.v1.cri", r#""io.containerd.grpc.v1.cri".sandbox_image"#)
    } else {
        (3, "io.containerd.cri.v1.runtime", r#""io.containerd.cri.v1.images".pinned_images.sandbox"#)
    };
    let bin_dir =
        if version < Version(2, 1) { format!("bin_dir = {cni_dir}") } else { format!("bin_dirs = [{cni_dir}]") };
    // The transfer service, which pulls from 2.1 on, does not fall back to plain HTTP for a registry on loopback.
    let pulls =
        if version < Version(2, 1) { "" } else { r#""io.containerd.cri.v1.images".use_local_image_pull = true"# };
    // The other snapshotters probe the host, and NRI would start the host's plugins. An AppArmor profile would stay in
    // the kernel. With its OOM score restricted, no pod outlasts the host's own processes when memory runs out.
    format!(
        r#"version = {format}
imports = []
disabled_plugins = [
  "io.containerd.internal.v1.opt",
  "io.containerd.snapshotter.v1.aufs",
  "io.containerd.snapshotter.v1.btrfs",
  "io.containerd.snapshotter.v1.devmapper",
  "io.containerd.snapshotter.v1.zfs",
]

[plugins]
{pause} = "{image}"
{pulls}
"{runtime}".disable_apparmor = true
"{runtime}".restrict_oom_score_adj = true
"{runtime}".cni = {{ {bin_dir}, conf_dir = "{CNI_CONFIG_DIR}" }}
"io.containerd.nri.v1.nri".disable = true
"#
    )
}

/// containerd's whole environment.
pub fn environment(search_path: &[PathBuf], proxy: SocketAddr) -> Vec<(String, String)> {
    let path = std::env::join_paths(search_path).unwrap_or_default().to_string_lossy().into_owned();
    let own = [("PATH", path), ("TMPDIR", "/run".to_owned()), ("HTTPS_PROXY", format!("http://{proxy}"))];
    let trust =
        ["SSL_CERT_FILE", "SSL_CERT_DIR"].into_iter().filter_map(|name| Some((name, std::env::var(name).ok()?)));
    own.into_iter().chain(trust).map(|(name, value)| (name.to_owned(), value)).collect()
}

pub fn is_listening(socket: &Path) -> bool {
    UnixStream::connect(socket).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_read_as_each_distribution_prints_them() {
        for (text, version) in [
            ("containerd github.com/containerd/containerd 1.6.20~ds1 1.6.20~ds1-1+deb12u3\n", Some(Version(1, 6))),
            ("containerd containerd.io 1.7.27 05044ec0\n", Some(Version(1, 7))),
            ("containerd github.com/containerd/containerd/v2 v2.10.0-rc.1 75cb2b71\n", Some(Version(2, 10))),
            ("containerd github.com/containerd/containerd unknown", None),
            ("", None),
        ] {
            assert_eq!(Version::parse(text), version, "{text}");
        }
    }

    #[test]
    fn each_version_finds_the_pause_image_and_the_network_under_its_own_keys() {
        let read = |version| config(version, Path::new("/a \"b\"")).parse::<toml::Table>().unwrap();
        for old in [read(Version(1, 6)), read(Version(1, 7))] {
            let cri = &old["plugins"]["io.containerd.grpc.v1.cri"];
            assert_eq!(old["version"], 2.into());
            assert_eq!((&cri["sandbox_image"], &cri["cni"]["bin_dir"]), (&pause::IMAGE.into(), &"/a \"b\"".into()));
        }
        for (new, key) in [(read(Version(2, 0)), "bin_dir"), (read(Version(2, 1)), "bin_dirs")] {
            let plugins = &new["plugins"];
            assert_eq!(new["version"], 3.into());
            assert_eq!(plugins["io.containerd.cri.v1.images"]["pinned_images"]["sandbox"], pause::IMAGE.into());
            assert!(plugins["io.containerd.cri.v1.runtime"]["cni"].get(key).is_some());
            assert_eq!(plugins["io.containerd.nri.v1.nri"]["disable"], true.into());
        }
        assert_eq!(read(Version(2, 1))["plugins"]["io.containerd.cri.v1.images"]["use_local_image_pull"], true.into());
    }
}

//! Finds a running kubelet, or nodeling with `--runtime cri`, that uses what this node would.
//!
//! Paths are compared by the files that they lead to in each process's own mount namespace. So two names for one directory
//! collide, and one name in two namespaces need not.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use nodeling_agent::host::kubelet;
use nodeling_agent::settings::{ContainerSettings, Defaults, Key, Layer, LayerKind, drop_ins, resolve};
use nodeling_model::text::listed;

/// With any of these, the process runs no pods.
const IDLE_FLAGS: [&str; 6] = ["--check", "--help", "-h", "--version", "-V", "--disable-agent"];

/// The cause and the fix, if there is a rival. `root` holds `proc`.
pub fn find(root: &Path, own: &ContainerSettings) -> Option<String> {
    let own_places = places(root, own);
    let kubelets = kubelet::running(root).into_iter().map(|kubelet| (true, kubelet.pid, kubelet.arguments));
    let nodelings = kubelet::nodelings(root).into_iter().map(|(pid, flags)| (false, pid, flags));
    for (is_kubelet, pid, flags) in kubelets.chain(nodelings) {
        if pid == std::process::id() || flags.iter().any(|flag| IDLE_FLAGS.contains(&flag.as_str())) {
            continue;
        }
        let process = root.join(format!("proc/{pid}"));
        let Some(settings) = settings_of(&process, &flags, is_kubelet) else { continue };
        let its_places = places(&process.join("root"), &settings);
        let shared = own_places.iter().zip(its_places).filter(|(own, its)| own.file.is_some() && own.file == its.file);
        let shared: Vec<String> = shared.map(|(own, _)| format!("{} ({})", own.name, own.path.display())).collect();
        if !shared.is_empty() {
            let rival = if is_kubelet { "a kubelet" } else { "another nodeling with --runtime cri" };
            return Some(format!(
                "{rival} (PID {pid}) is running with the same {}, and each would remove the other's pods; stop it \
                 first, or give this node its own",
                listed(shared)
            ));
        }
    }
    None
}

/// `None` for a nodeling that runs no containers. A file that cannot be read leaves the defaults in force.
fn settings_of(process: &Path, flags: &[String], is_kubelet: bool) -> Option<ContainerSettings> {
    let cwd = process.join("cwd").read_link().unwrap_or_default();
    let locate = |path: &str| {
        let path = cwd.join(path);
        process.join("root").join(path.strip_prefix("/").unwrap_or(&path))
    };
    let flags = Layer::from_words(flags);
    // Reading a pipe would hang, or use it up.
    let main = flags.text(Key::Config).map(locate).filter(|path| path.is_file());
    let mut layers = Vec::from_iter(main.and_then(|path| Layer::from_file(&path, LayerKind::Main).ok()));
    layers.extend(flags.text(Key::ConfigDir).and_then(|path| drop_ins(&locate(path)).ok()).unwrap_or_default());
    layers.push(flags);
    if is_kubelet {
        layers.push(Layer::from_words(&["--runtime=cri".to_owned()]));
    }
    let settings = resolve(&layers, Defaults::Nodeling).settings;
    // In our TOML, a relative root directory has started at the file as we reach it.
    let root_dir = settings.root_dir.strip_prefix(process.join("root")).map(|path| Path::new("/").join(path));
    Some(ContainerSettings {
        root_dir: root_dir.unwrap_or_else(|_| cwd.join(&settings.root_dir)),
        ..settings.containers?
    })
}

struct Place {
    name: &'static str,
    path: PathBuf,
    file: Option<FileId>,
}

/// The device and inode of the nearest ancestor that exists, and the path from there.
type FileId = (u64, u64, PathBuf);

fn places(root: &Path, settings: &ContainerSettings) -> [Place; 4] {
    let place = |name, path: &Path| Place { name, path: path.to_owned(), file: file_id(root, path) };
    let is_v1 = root.join("sys/fs/cgroup/memory/tasks").exists();
    let hierarchy = if is_v1 { "/sys/fs/cgroup/memory" } else { "/sys/fs/cgroup" };
    let cgroup = Path::new(hierarchy).join(settings.cgroup_root.trim_start_matches('/'));
    // Without QoS cgroups, an agent makes and removes nothing under its cgroup root.
    let cgroup = if settings.cgroups_per_qos { file_id(root, &cgroup) } else { None };
    [
        place("root directory", &settings.root_dir),
        place("runtime socket", &settings.runtime_socket),
        Place { name: "cgroup root", path: settings.cgroup_root.as_str().into(), file: cgroup },
        place("pod log directory", &settings.pod_logs_dir),
    ]
}

fn file_id(root: &Path, path: &Path) -> Option<FileId> {
    let root_dir = File::open(root).ok()?;
    // Otherwise a link such as /var/run would lead back into our own namespace.
    let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_IN_ROOT);
    path.ancestors().find_map(|ancestor| {
        let metadata = match openat2(&root_dir, ancestor, how) {
            Ok(file) => File::from(file).metadata().ok()?,
            Err(Errno::ENOENT | Errno::ENOTDIR) => return None,
            // Linux before 5.6 lacks the call, and a mount elsewhere can make it fail.
            Err(_) => root.join(ancestor.strip_prefix("/").ok()?).metadata().ok()?,
        };
        Some((metadata.dev(), metadata.ino(), path.strip_prefix(ancestor).ok()?.to_owned()))
    })
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    /// Two mount namespaces, `host` and `other`, and on `host` a process that lives in one of them.
    fn rival(namespace: &str, command: &str, own: &ContainerSettings) -> Option<String> {
        let dir = tempfile::tempdir().unwrap();
        for root in ["host", "other"].map(|name| dir.path().join(name)) {
            for path in ["proc/7", "run/containerd", "var/lib/kubelet", "var/log", "sys/fs/cgroup", "etc"] {
                fs::create_dir_all(root.join(path)).unwrap();
            }
            symlink("/run", root.join("var/run")).unwrap();
            let header = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration";
            fs::write(root.join("etc/k.yaml"), format!("{header}\npodLogsDir: /logs\ncgroupRoot: /pods")).unwrap();
            fs::write(root.join("etc/n.toml"), "runtime = 'cri'\nroot-dir = 'data'").unwrap();
        }
        let process = dir.path().join("host/proc/7");
        fs::write(process.join("cmdline"), command.replace(' ', "\0") + "\0").unwrap();
        symlink(dir.path().join(namespace), process.join("root")).unwrap();
        symlink("/etc", process.join("cwd")).unwrap();
        find(&dir.path().join("host"), own)
    }

    fn apart() -> ContainerSettings {
        let [root_dir, runtime_socket, pod_logs_dir] = ["/a", "/b", "/c"].map(PathBuf::from);
        ContainerSettings { root_dir, runtime_socket, pod_logs_dir, cgroup_root: "/d".into(), ..Default::default() }
    }

    #[test]
    fn the_same_paths_collide_only_in_the_same_namespace() {
        let own = ContainerSettings::default();
        assert_eq!(
            rival("host", "/usr/bin/kubelet", &own).unwrap(),
            "a kubelet (PID 7) is running with the same root directory (/var/lib/kubelet), runtime socket \
             (/run/containerd/containerd.sock), cgroup root (/) and pod log directory (/var/log/pods), and each would \
             remove the other's pods; stop it first, or give this node its own"
        );
        assert_eq!(rival("other", "/usr/bin/kubelet", &own), None);
        assert_eq!(
            rival("other", "kubelet --container-runtime-endpoint=/var/run/containerd/containerd.sock", &own),
            None
        );
        assert_eq!(rival("host", "/usr/bin/kubelet", &apart()), None);
    }

    #[test]
    fn any_one_shared_place_is_a_conflict() {
        let socket = ContainerSettings { runtime_socket: "/var/run/containerd/containerd.sock".into(), ..apart() };
        for (command, own, expected) in [
            ("kubelet --root-dir /a/", apart(), "same root directory (/a), and"),
            ("kubelet", socket, "same runtime socket (/var/run/containerd/containerd.sock), and"),
            (
                "kubelet --config=k.yaml",
                ContainerSettings { cgroup_root: "/pods".into(), ..apart() },
                "same cgroup root",
            ),
            (
                "kubelet --config /etc/k.yaml",
                ContainerSettings { pod_logs_dir: "/logs".into(), ..apart() },
                "same pod log",
            ),
            ("nodeling run --runtime cri --root-dir=/a", apart(), "another nodeling with --runtime cri (PID 7)"),
            (
                "nodelingd --config n.toml",
                ContainerSettings { root_dir: "/etc/data".into(), ..apart() },
                "same root dir",
            ),
        ] {
            let found = rival("host", command, &own).unwrap_or_default();
            assert!(found.contains(expected), "{command}: {found}");
        }
    }

    #[test]
    fn a_process_that_runs_no_pods_is_no_rival() {
        for command in
            ["nodelingd", "nodelingd --runtime=cri --check", "nodeling show --runtime=cri", "kubelet --version"]
        {
            assert_eq!(rival("host", command, &ContainerSettings::default()), None, "{command}");
        }
    }
}

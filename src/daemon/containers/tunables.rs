//! The kernel's settings that a kubelet insists on. They hold for the whole machine.

use std::fs;
use std::path::{Path, PathBuf};

use nodeling_agent::error::{Error, Result};

const WANTED: [(&str, &str); 6] = [
    // Memory is promised freely, and running out of it kills a process and not the machine.
    ("vm.overcommit_memory", "1"),
    ("vm.panic_on_oom", "0"),
    // A damaged kernel reboots, after 10 s.
    ("kernel.panic", "10"),
    ("kernel.panic_on_oops", "1"),
    // Each container has a keyring, which counts against root.
    ("kernel.keys.root_maxkeys", "1000000"),
    ("kernel.keys.root_maxbytes", "25000000"),
];
/// The kernel gives its first PID namespace this number on every machine.
const HOST_PID_NAMESPACE: &str = "pid:[4026531836]";

/// For `protectKernelDefaults`, under which they must be right already.
pub fn require(root: &Path) -> Result<()> {
    match listed(&differing(root)) {
        list if list.is_empty() => Ok(()),
        list => Err(Error::input(format!(
            "protectKernelDefaults is true, and the kernel needs {list}; set that in /etc/sysctl.d, or set \
             protectKernelDefaults to false"
        ))),
    }
}

/// What [`apply`] would do, as a sentence for `--check`.
pub fn describe(root: &Path) -> String {
    match listed(&differing(root)) {
        list if list.is_empty() => list,
        list if is_in_container(root) => format!(" It is in a container, and so would not set {list}."),
        list => format!(" It would set {list}."),
    }
}

/// Pods run correctly without them, so a failure is only a warning.
pub fn apply(root: &Path) {
    let differing = differing(root);
    if !differing.is_empty() && is_in_container(root) {
        return tracing::info!("nodeling is in a container, and so does not set {}", listed(&differing));
    }
    for (name, wanted, found) in differing {
        match fs::write(path(root, name), wanted) {
            Ok(()) => tracing::info!("changed {name} from {found} to {wanted}"),
            Err(error) => tracing::warn!("cannot change {name} from {found} to {wanted}: {error}; use /etc/sysctl.d"),
        }
    }
}

/// Each name, with the value that it should have and the one that it has. A kernel may be built without some.
fn differing(root: &Path) -> Vec<(&'static str, &'static str, String)> {
    let read = |(name, wanted)| Some((name, wanted, fs::read_to_string(path(root, name)).ok()?.trim().to_owned()));
    WANTED.into_iter().filter_map(read).filter(|(_, wanted, found)| found != wanted).collect()
}

fn listed(differing: &[(&str, &str, String)]) -> String {
    let each = differing.iter().map(|(name, wanted, found)| format!("{name}={wanted} (now {found})"));
    each.collect::<Vec<_>>().join(", ")
}

fn path(root: &Path, name: &str) -> PathBuf {
    root.join("proc/sys").join(name.replace('.', "/"))
}

/// The machine is then someone else's, such as a laptop that should not begin to reboot at a driver's fault.
fn is_in_container(root: &Path) -> bool {
    !root.join("proc/self/ns/pid").read_link().is_ok_and(|namespace| namespace == Path::new(HOST_PID_NAMESPACE))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine(pid_namespace: &str) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (name, value) in [("vm.overcommit_memory", "0\n"), ("vm.panic_on_oom", "0\n"), ("kernel.panic", "-1\n")] {
            fs::create_dir_all(path(root.path(), name).parent().unwrap()).unwrap();
            fs::write(path(root.path(), name), value).unwrap();
        }
        fs::create_dir_all(root.path().join("proc/self/ns")).unwrap();
        std::os::unix::fs::symlink(pid_namespace, root.path().join("proc/self/ns/pid")).unwrap();
        root
    }

    const LIST: &str = "vm.overcommit_memory=1 (now 0), kernel.panic=10 (now -1)";

    #[test]
    fn a_check_names_what_differs_and_a_start_sets_it() {
        let root = machine(HOST_PID_NAMESPACE);
        assert!(require(root.path()).unwrap_err().to_string().contains(LIST));
        assert_eq!(describe(root.path()), format!(" It would set {LIST}."));
        apply(root.path());
        assert_eq!(fs::read_to_string(root.path().join("proc/sys/kernel/panic")).unwrap(), "10");
        assert_eq!((describe(root.path()), require(root.path()).is_ok()), (String::new(), true));
    }

    #[test]
    fn a_container_leaves_its_machine_alone() {
        let root = machine("pid:[4026532301]");
        apply(root.path());
        assert_eq!(describe(root.path()), format!(" It is in a container, and so would not set {LIST}."));
    }
}

//! The files of the kubelet's CPU and memory managers.
//!
//! Every kubelet writes them when it starts, if they are missing, and nodeling never does. So once they have been removed,
//! they tell that a kubelet has been back.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use serde_json::Value;

const CPU: &str = "cpu_manager_state";
const MEMORY: &str = "memory_manager_state";

pub fn kubelet_has_run(root_dir: &Path) -> bool {
    root_dir.join(CPU).exists()
}

/// What they assign would be out of date by the time that a kubelet returned, and it would then refuse to start.
pub fn remove_manager_states(root_dir: &Path) -> io::Result<()> {
    [MEMORY, CPU].into_iter().try_for_each(|name| match fs::remove_file(root_dir.join(name)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    })
}

/// The setting may have been removed for nodeling's sake, while the containers are still where the policy put them.
pub fn pinned(root_dir: &Path) -> Vec<String> {
    let of = |(name, setting): (&str, &str)| {
        let path = root_dir.join(name);
        let state: Value = serde_json::from_slice(&fs::read(&path).ok()?).ok()?;
        let policy = state["policyName"].as_str().filter(|policy| !policy.eq_ignore_ascii_case("none"))?;
        Some(format!(
            "the running pods were placed under {setting}: {policy}, which nodeling lacks; drain the node, stop the \
             kubelet and remove {}",
            path.display()
        ))
    };
    [(CPU, "cpuManagerPolicy"), (MEMORY, "memoryManagerPolicy")].into_iter().filter_map(of).collect()
}

//! The kubelet's directory layout, which log shippers, CSI drivers and a returning kubelet rely on.
//!
//! Names are joined as they are, so a pod's must have passed `config::check_names` first.

use std::path::PathBuf;

use nodeling_agent::settings::ContainerSettings;
use nodeling_model::pod::PodMeta;

const LONGEST_FILE_NAME: usize = 255;

#[derive(Debug, Clone)]
pub struct Paths {
    pub root: PathBuf,
    pub pod_logs: PathBuf,
    pub container_logs: PathBuf,
}

impl Paths {
    pub fn new(settings: &ContainerSettings) -> Self {
        Self {
            root: settings.root_dir.clone(),
            pod_logs: settings.pod_logs_dir.clone(),
            container_logs: settings.container_logs_dir.clone(),
        }
    }

    pub fn pods(&self) -> PathBuf {
        self.root.join("pods")
    }

    pub fn pod(&self, uid: &str) -> PathBuf {
        self.pods().join(uid)
    }

    /// Holds the termination message file of each of the container's runs.
    pub fn container(&self, uid: &str, container: &str) -> PathBuf {
        self.pod(uid).join("containers").join(container)
    }

    pub fn logs_of(&self, pod: &PodMeta) -> PathBuf {
        self.pod_logs.join(format!("{}_{}_{}", pod.namespace, pod.name, pod.uid))
    }

    /// The link to one run's log. `id` is the container's, without the runtime's prefix.
    pub fn log_link(&self, pod: &PodMeta, container: &str, id: &str) -> PathBuf {
        let stem = format!("{}_{}_{container}-{id}", pod.name, pod.namespace);
        self.container_logs.join(format!("{}.log", stem.get(..LONGEST_FILE_NAME - ".log".len()).unwrap_or(&stem)))
    }
}

//! A user's KubeSchedulerConfiguration, pointed at the sandbox.

use std::path::Path;

use nodeling_agent::document::{Document, Tree};
use nodeling_agent::error::{Error, Result};
use nodeling_model::resources::MI;
use serde_json::{Map, Value, json};

use super::component::{CLIENT_BURST, CLIENT_QPS};
use super::{ADMIN_KUBECONFIG, Builder, Component};

const KIND: &str = "KubeSchedulerConfiguration";
const FILE: &str = "scheduler.json";

/// Given a file, the scheduler ignores its flags for the connection, and the file may name a real cluster's.
pub fn configure(mut builder: Builder, path: &Path) -> Result<Builder> {
    let document = Document::read(path, 4 * MI)?;
    let trees = document.trees()?;
    let is_it = |tree: &&Tree| tree.get("kind").and_then(Tree::text) == Some(KIND);
    let [tree] = trees.iter().filter(is_it).collect::<Vec<_>>()[..] else {
        return Err(Error::input(format!(
            "--scheduler-config: {} must hold one object of the kind {KIND}",
            document.name()
        )));
    };
    let mut connection = json!({"qps": CLIENT_QPS, "burst": CLIENT_BURST});
    for (key, value) in tree.get("clientConnection").map(Tree::parse::<Map<_, _>>).transpose()?.unwrap_or_default() {
        connection[key] = value;
    }
    connection["kubeconfig"] = ADMIN_KUBECONFIG.into();
    let mut config: Value = tree.parse()?;
    config["clientConnection"] = connection;
    builder.scheduler_config = Some(path.to_owned());
    Ok(builder.own_file(FILE, config.to_string()).own_args(Component::Scheduler, [format!("--config={FILE}")]))
}

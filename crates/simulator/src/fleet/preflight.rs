//! What must hold before the first Node is made.

use futures_util::future::try_join_all;
use nodeling_agent::apiserver::{Api, ApiError};
use nodeling_agent::error::{Error, Result};
use nodeling_model::text::some_of;
use serde_json::{Value, json};

use super::inventory::NodeInventory;

const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
const NAMES_SHOWN: usize = 3;

#[derive(Clone, Copy)]
pub enum Purpose {
    Run,
    /// A run with no pool.
    Adopt,
    Delete,
}

impl Purpose {
    /// Resources and their verbs. `deploy/fleet.yaml` grants those for a run, and no more.
    fn rights(self) -> &'static [(&'static str, &'static [&'static str])] {
        match self {
            Self::Run => &[
                ("nodes", &["list", "watch", "create", "patch", "delete"]),
                ("nodes/status", &["patch"]),
                ("leases", &["get", "create", "update", "delete"]),
                ("pods", &["list", "watch", "delete"]),
                ("pods/status", &["patch"]),
                ("events", &["create"]),
            ],
            Self::Adopt => &[
                ("nodes", &["list", "watch"]),
                ("nodes/status", &["patch"]),
                ("leases", &["get", "create", "update"]),
                ("pods", &["list", "watch", "delete"]),
                ("pods/status", &["patch"]),
                ("events", &["create"]),
            ],
            Self::Delete => &[("nodes", &["list", "delete"]), ("leases", &["delete"])],
        }
    }
}

pub fn cannot_connect(error: ApiError) -> Error {
    match error.is_unauthorized() {
        true => Error::input(format!("the API server refuses the credentials: {error}; correct the kubeconfig")),
        false => Error::runtime(error),
    }
}

pub fn cannot_list(error: ApiError) -> Error {
    Error::runtime(format!("cannot list the Nodes: {error}"))
}

pub async fn check_rights(api: &Api, purpose: Purpose) -> Result<()> {
    let review = async |right: &str, verb: &str| {
        let (resource, subresource) = right.split_once('/').unwrap_or((right, ""));
        let (group, namespace) =
            if resource == "leases" { ("coordination.k8s.io", "kube-node-lease") } else { ("", "") };
        let asked = json!({"verb": verb, "group": group, "resource": resource, "subresource": subresource, "namespace": namespace});
        let answer: Value = api.create(REVIEWS, &json!({"spec": {"resourceAttributes": asked}})).await?;
        Ok((answer["status"]["allowed"] != true).then(|| format!("{verb} {right}")))
    };
    let reviews = purpose.rights().iter().flat_map(|(right, verbs)| verbs.iter().map(|verb| review(right, verb)));
    let missing: Vec<String> = try_join_all(reviews).await.map_err(cannot_connect)?.into_iter().flatten().collect();
    if missing.is_empty() {
        return Ok(());
    }
    Err(Error::input(format!(
        "these credentials may not {}; use an administrator's, or grant the roles in deploy/fleet.yaml",
        missing.join(", ")
    )))
}

pub fn check_cluster(inventory: &NodeInventory, allow_real_cluster: bool) -> Result<()> {
    if !inventory.kubelets.is_empty() && !allow_real_cluster {
        return Err(Error::input(format!(
            "this cluster has real kubelets ({}), and simulated nodes run no containers; use a test cluster such as \
             nodeling sandbox, or pass --allow-real-cluster",
            some_of(&inventory.kubelets, NAMES_SHOWN)
        )));
    }
    if !inventory.conflicting.is_empty() {
        return Err(Error::input(format!(
            "the cluster has Nodes under this fleet's names that no fleet made ({}); use another name prefix",
            some_of(&inventory.conflicting, NAMES_SHOWN)
        )));
    }
    Ok(())
}

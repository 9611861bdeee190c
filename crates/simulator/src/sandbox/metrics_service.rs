//! Registers the simulated nodes' port as the cluster's metrics API.

use nodeling_agent::error::{Error, Result};
use serde_json::{Value, json};

use super::pki::{KUBELET_CLIENT_CERT, KUBELET_CLIENT_KEY};
use super::{Builder, Component, Sandbox};
use crate::kubelet_api::{METRICS_GROUP, METRICS_VERSION};

const CERTIFICATE_FLAG: &str = "--proxy-client-cert-file";
const SERVICE: &str = "nodeling-metrics";

/// False if the user gives the API server another certificate for aggregated APIs, which our port would refuse.
pub fn is_possible(builder: &Builder) -> bool {
    !builder.arguments.get(&Component::ApiServer).into_iter().flatten().any(|it| it.starts_with(CERTIFICATE_FLAG))
}

pub fn configure(builder: Builder) -> Builder {
    let arguments =
        [format!("{CERTIFICATE_FLAG}={KUBELET_CLIENT_CERT}"), format!("--proxy-client-key-file={KUBELET_CLIENT_KEY}")];
    builder.own_args(Component::ApiServer, arguments)
}

pub fn register(sandbox: &Sandbox, port: u16) -> Result<()> {
    let apply = |collection: &str, object: Value| {
        let path = format!(
            "{collection}/{}?fieldManager=nodeling&force=true",
            object["metadata"]["name"].as_str().unwrap_or_default()
        );
        match sandbox.request("PATCH", &path, "application/apply-patch+yaml", &object.to_string())? {
            response if response.status < 300 => Ok(()),
            response => Err(Error::runtime(format!("cannot register the metrics API: {}", response.body))),
        }
    };
    let spec = json!({"type": "ExternalName", "externalName": "localhost"});
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": SERVICE}, "spec": spec});
    apply("/api/v1/namespaces/kube-system/services", service)?;
    let api_service = json!({
        "apiVersion": "apiregistration.k8s.io/v1",
        "kind": "APIService",
        "metadata": {"name": format!("{METRICS_VERSION}.{METRICS_GROUP}")},
        "spec": {
            "group": METRICS_GROUP, "version": METRICS_VERSION, "groupPriorityMinimum": 100, "versionPriority": 100,
            "insecureSkipTLSVerify": true, "service": {"namespace": "kube-system", "name": SERVICE, "port": port},
        },
    });
    apply("/apis/apiregistration.k8s.io/v1/apiservices", api_service)?;
    let path = format!("/apis/{METRICS_GROUP}/{METRICS_VERSION}");
    sandbox.wait_for("the metrics API", &sandbox.deadline(), || Ok(sandbox.exists(&path)))
}

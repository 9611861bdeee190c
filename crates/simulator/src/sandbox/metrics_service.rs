//! Registers the simulated nodes' port as the cluster's metrics API.

use nodeling_agent::error::{Error, Result};
use serde_json::{Value, json};

use super::pki::{FRONT_PROXY_CA, FRONT_PROXY_CERT, FRONT_PROXY_KEY};
use super::{Builder, Component, Sandbox};
use crate::kubelet_api::{METRICS_GROUP, METRICS_VERSION};

const SERVICE: &str = "nodeling-metrics";

/// False if the user sets up aggregated APIs with certificates of their own, which our port would refuse.
pub fn is_possible(builder: &Builder) -> bool {
    let mut arguments = builder.arguments.get(&Component::ApiServer).into_iter().flatten();
    !arguments.any(|argument| argument.starts_with("--proxy-client-") || argument.starts_with("--requestheader-"))
}

pub fn configure(builder: Builder) -> Builder {
    let arguments = format!(
        "--proxy-client-cert-file={FRONT_PROXY_CERT} --proxy-client-key-file={FRONT_PROXY_KEY}
         --requestheader-client-ca-file={FRONT_PROXY_CA} --requestheader-username-headers=X-Remote-User
         --requestheader-group-headers=X-Remote-Group --requestheader-extra-headers-prefix=X-Remote-Extra-"
    );
    builder.own_args(Component::ApiServer, arguments.split_whitespace().map(str::to_owned))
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

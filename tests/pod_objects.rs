//! The objects that pods name, read from a real API server with a node's rights.

use nodeling::sandbox::{Component, Sandbox};
use nodeling_agent::apiserver::{Api, config_from_kubeconfig, kubeconfig};
use nodeling_containers::cluster::PodObjects;
use nodeling_containers::pod::WholePod;
use serde_json::{Value, json};

use crate::support::PATIENCE;
use crate::support::cluster::Cluster;

/// More than two connections can carry.
const OBJECTS: usize = 210;

async fn wait_for_value(objects: &PodObjects, name: &str, value: &str) {
    let mut changes = objects.changes();
    let read = async || objects.config_map(name).await.ok().and_then(|found| found.data.as_ref()?.get("k").cloned());
    while read().await.as_deref() != Some(value) {
        tokio::time::timeout(PATIENCE, changes.changed()).await.expect(name).unwrap();
    }
}

#[tokio::test]
async fn hundreds_of_watches_get_past_the_limit_on_streams_and_follow_new_credentials() {
    let limit = "--http2-max-streams-per-connection=100";
    let cluster = Cluster::start(Sandbox::builder().controllers(false).arg(Component::ApiServer, limit));
    let namespace = format!("/api/v1/namespaces/{}", cluster.namespace());
    let names: Vec<String> = (0..OBJECTS).map(|number| format!("c{number}")).collect();
    let sources: Vec<Value> = names.iter().map(|name| json!({"configMapRef": {"name": name}})).collect();
    let container = json!({"name": "c", "image": "i", "envFrom": sources});
    let spec = json!({"nodeName": "n", "containers": [container], "imagePullSecrets": [{"name": "s"}]});
    let pod = cluster.create(&format!("{namespace}/pods"), json!({"metadata": {"name": "p"}, "spec": spec}));
    let pod: WholePod = serde_json::from_str(&pod.to_string()).unwrap();
    cluster.create(&format!("{namespace}/secrets"), json!({"metadata": {"name": "s"}, "data": {"k": "/wA="}}));

    let api = Api::for_writer(Some(&cluster.node_kubeconfig("other").unwrap()), None).await.unwrap();
    let node = nodeling_containers::cluster::Cluster::default();
    node.connect(api.clone());
    let objects = node.objects_of(&pod);
    assert!(objects.secret("s").await.unwrap_err().to_string().starts_with("failed to sync"), "not that node's pod");

    let own = cluster.node_kubeconfig("n").unwrap();
    api.replace(config_from_kubeconfig(kubeconfig::read(&own).unwrap()).unwrap()).unwrap();
    for name in &names {
        let mut changes = objects.changes();
        while objects.config_map(name).await.unwrap_err().to_string() != format!("configmap \"{name}\" not found") {
            tokio::time::timeout(PATIENCE, changes.changed()).await.unwrap().unwrap();
        }
    }
    // Only a watch that is open can bring an edit, since a list that brought the object has ended by then.
    for name in &names {
        cluster.create(&format!("{namespace}/configmaps"), json!({"metadata": {"name": name}, "data": {"k": "1"}}));
        wait_for_value(&objects, name, "1").await;
        cluster.patch(&format!("{namespace}/configmaps/{name}"), json!({"data": {"k": "2"}}));
        wait_for_value(&objects, name, "2").await;
    }

    // Neither the heartbeat's connection nor that for single requests is full.
    for api in [api, node.api().unwrap()] {
        assert_eq!(api.get::<Value>(&format!("{namespace}/pods/p")).await.unwrap()["metadata"]["name"], "p");
    }
    assert_eq!(objects.secret("s").await.unwrap().data.as_ref().unwrap()["k"].0, [0xff, 0]);
    let variables = node.service_variables(&pod).await.unwrap();
    assert!(variables.contains(&("KUBERNETES_SERVICE_PORT_HTTPS".to_owned(), "443".to_owned())), "{variables:?}");
}

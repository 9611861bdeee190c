//! Pods that fail and change as real ones do, by annotation and by rule.

use nix::sys::signal::Signal;
use serde_json::json;

use super::*;
use crate::support::cluster::condition;
use crate::support::{text, unique};

/// One node with these rules, and a namespace for its pods.
struct Yard {
    cluster: &'static Cluster,
    node: String,
    namespace: String,
    process: Process,
}

impl Yard {
    fn new(more: &str) -> Self {
        let (cluster, prefix, file) = (Cluster::shared(), unique("ruled"), tempfile::NamedTempFile::new().unwrap());
        std::fs::write(&file, format!("[[pool]]\nname-prefix = '{prefix}'\ncount = 1\n{more}")).unwrap();
        let process = start(fleet(cluster, &["--file", &text(file.path())]));
        Self { cluster, node: format!("{prefix}-0"), namespace: cluster.namespace(), process }
    }

    fn path(&self, rest: &str) -> String {
        format!("/api/v1/namespaces/{}/{rest}", self.namespace)
    }

    fn create(&self, metadata: Value, mut spec: Value) {
        (spec["nodeName"], spec["automountServiceAccountToken"]) = (json!(self.node), json!(false));
        self.cluster.create(&self.path("pods"), json!({"metadata": metadata, "spec": spec}));
    }

    fn patch(&self, name: &str, patch: Value) {
        let reply =
            self.cluster.request("PATCH", &self.path(&format!("pods/{name}")), STRATEGIC, &patch.to_string()).unwrap();
        assert_eq!(reply.status, 200, "{}", reply.body);
    }

    /// Returns the pod once its status has this value there.
    #[track_caller]
    fn wait(&self, name: &str, pointer: &str, value: impl Into<Value>) -> Value {
        let (path, value) = (self.path(&format!("pods/{name}")), value.into());
        let is_so = |pod: &Value| pod["status"].pointer(pointer) == Some(&value);
        eventually(&format!("{pointer} of {name} to be {value}"), || Some(self.cluster.get(&path)).filter(is_so))
    }

    #[track_caller]
    fn wait_for_event(&self, message: &str) {
        eventually(message, || {
            texts(&self.cluster.list(&self.path("events")), "/message").iter().any(|it| it == message)
        });
    }

    fn has_release(&self, minor: u32) -> bool {
        self.cluster.version().split('.').nth(1).unwrap().parse::<u32>().unwrap() >= minor
    }
}

impl Drop for Yard {
    fn drop(&mut self) {
        self.process.stop(Signal::SIGINT);
    }
}

const STRATEGIC: &str = "application/strategic-merge-patch+json";
const WAITING: &str = "/containerStatuses/0/state/waiting/reason";

fn containers(names: &[&str]) -> Value {
    names.iter().map(|name| json!({"name": name, "image": format!("{name}:1")})).collect()
}

#[test]
fn pods_fail_as_their_rules_and_annotations_say() {
    let yard = Yard::new(
        "[[rule]]\nimage = '*:broken'\npull-error = true\n[[rule]]\nselector = 'migration=bad'\ninit-exit-code = 3\n\
         [[rule]]\nimage = 'crashing:*'\nexit-code = 1\nrun-time = '0s'",
    );
    yard.create(json!({"name": "web"}), json!({"containers": containers(&["app"])}));
    yard.create(json!({"name": "pair"}), json!({"containers": containers(&["app", "crashing"])}));
    let spec = json!({"containers": containers(&["app"]), "initContainers": containers(&["migrate"]), "restartPolicy": "Never"});
    yard.create(json!({"name": "migrating", "labels": {"migration": "bad"}}), spec.clone());
    yard.create(json!({"name": "hook", "annotations": {"helm.sh/hook": "test"}}), spec);

    let pair = yard.wait("pair", "/containerStatuses/1/state/waiting/reason", "CrashLoopBackOff");
    assert_eq!(pair["status"]["containerStatuses"][0]["ready"], true);
    let failed = yard.wait("migrating", "/phase", "Failed");
    assert_eq!(failed["status"]["initContainerStatuses"][0]["state"]["terminated"]["exitCode"], 3);
    yard.wait("hook", "/phase", "Succeeded");

    yard.patch("web", json!({"spec": {"containers": [{"name": "app", "image": "app:broken"}]}}));
    let pulling = yard.wait("web", WAITING, "ImagePullBackOff");
    assert_eq!(pulling["status"]["containerStatuses"][0]["lastState"]["terminated"]["exitCode"], 0);
    yard.wait_for_event("Error: ErrImagePull");
    yard.patch("web", json!({"spec": {"containers": [{"name": "app", "image": "app:2"}]}}));
    let changed = yard.wait("web", "/containerStatuses/0/restartCount", 1);
    assert_eq!(condition(&changed, "Ready")["status"], "True");

    yard.patch("web/ephemeralcontainers", json!({"spec": {"ephemeralContainers": containers(&["debug"])}}));
    yard.wait("web", "/ephemeralContainerStatuses/0/name", "debug");
    yard.patch("web", json!({"metadata": {"annotations": {"nodeling/ready": "false"}}}));
    let unready = yard.wait("web", "/containerStatuses/0/ready", false);
    assert_eq!(
        (&condition(&unready, "Ready")["status"], &unready["status"]["phase"]),
        (&json!("False"), &json!("Running"))
    );
    assert!(unready["status"]["ephemeralContainerStatuses"][0]["state"]["running"].is_object());
}

#[test]
fn a_missing_secret_or_key_holds_a_pod_only_if_asked_and_until_it_comes() {
    let yard = Yard::new("[[rule]]\nselector = 'checked'\ncheck-references = true");
    let env = json!([{"name": "A", "valueFrom": {"secretKeyRef": {"name": "password", "key": "a"}}}]);
    let app =
        json!({"name": "app", "image": "none", "env": env, "volumeMounts": [{"name": "own", "mountPath": "/own"}]});
    let spec = json!({"containers": [app], "volumes": [{"name": "own", "configMap": {"name": "settings"}}]});
    yard.create(json!({"name": "unchecked"}), spec.clone());
    yard.create(json!({"name": "checked", "labels": {"checked": ""}}), spec);
    yard.wait("unchecked", "/phase", "Running");
    yard.wait_for_event(r#"MountVolume.SetUp failed for volume "own" : configmap "settings" not found"#);
    yard.wait("checked", WAITING, "ContainerCreating");

    let message = "/containerStatuses/0/state/waiting/message";
    yard.cluster.create(&yard.path("configmaps"), json!({"metadata": {"name": "settings"}}));
    yard.wait("checked", message, r#"secret "password" not found"#);
    yard.cluster.create(&yard.path("secrets"), json!({"metadata": {"name": "password"}}));
    yard.wait("checked", message, format!("couldn't find key a in Secret {}/password", yard.namespace));
    yard.wait("checked", WAITING, "CreateContainerConfigError");
    yard.cluster.patch(&yard.path("secrets/password"), json!({"stringData": {"a": "b"}}));
    yard.wait("checked", "/phase", "Running");
}

#[test]
fn a_pod_is_resized_where_the_release_allows_it_and_the_node_has_room() {
    let yard = Yard::new("");
    let sized =
        |cpu: &str, memory: &str| json!({"name": "app", "resources": {"requests": {"cpu": cpu, "memory": memory}}});
    let mut app = sized("1", "1Gi");
    (app["image"], app["resizePolicy"]) =
        (json!("none"), json!([{"resourceName": "memory", "restartPolicy": "RestartContainer"}]));
    yard.create(json!({"name": "web"}), json!({"containers": [app]}));
    yard.wait("web", "/phase", "Running");
    if !yard.has_release(33) {
        return assert_eq!(yard.cluster.call("PATCH", &yard.path("pods/web/resize"), Some(&json!({}))).0, 404);
    }
    let resize = |cpu, memory| yard.patch("web/resize", json!({"spec": {"containers": [sized(cpu, memory)]}}));
    let resized =
        |pod: &Value| condition(pod, "PodResizeInProgress").is_null() && condition(pod, "PodResizePending").is_null();
    resize("2", "1Gi");
    assert_eq!(
        yard.wait("web", "/containerStatuses/0/resources/requests/cpu", "2")["status"]["containerStatuses"][0]["restartCount"],
        0
    );
    resize("9", "1Gi");
    let pod = || yard.cluster.get(&yard.path("pods/web"));
    eventually("the refusal", || condition(&pod(), "PodResizePending")["reason"] == "Infeasible");
    assert_eq!(pod()["status"]["containerStatuses"][0]["allocatedResources"]["cpu"], "2");
    resize("2", "2Gi");
    yard.wait("web", "/containerStatuses/0/restartCount", 1);
    eventually("the resize to end", || resized(&pod()));
}

#[test]
fn a_pools_devices_are_allocated_to_claims_where_the_release_has_them() {
    let devices = "[[pool.devices]]\ndriver = 'gpu.example.com'\ncount = 2\nattributes = { model = 'big', cores = 8 }\n\
                   capacity = { memory = '80Gi' }";
    let yard = Yard::new("");
    if !yard.has_release(34) {
        let file = format!("[[pool]]\nname-prefix = 'dra'\ncount = 1\n{devices}");
        return drop(
            fleet(yard.cluster, &["--file=-"]).input(file).outcome().exits(2).says("use Kubernetes 1.34 or later"),
        );
    }
    let yard = Yard::new(devices);
    let selectors = json!([{"cel": {"expression": "device.attributes['gpu.example.com'].cores == 8"}}]);
    let request =
        json!({"name": "gpu", "exactly": {"deviceClassName": "gpu.example.com", "count": 2, "selectors": selectors}});
    let claims = format!("/apis/resource.k8s.io/v1/namespaces/{}/resourceclaims", yard.namespace);
    yard.cluster.create(&claims, json!({"metadata": {"name": "both"}, "spec": {"devices": {"requests": [request]}}}));
    let spec = json!({
        "containers": containers(&["app"]), "resourceClaims": [{"name": "gpu", "resourceClaimName": "both"}],
        "tolerations": [{"key": "nodeling/no-runtime", "operator": "Exists"}],
    });
    yard.cluster.create(&yard.path("pods"), json!({"metadata": {"name": "training"}, "spec": spec}));
    assert_eq!(yard.wait("training", "/phase", "Running")["spec"]["nodeName"], yard.node);
}

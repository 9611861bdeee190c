//! Commands follow the Kubernetes release in use. The API server is real, and a relay gives it another version.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use nix::sys::signal::Signal;
use nodeling::sandbox::Sandbox;
use serde_json::{Value, json};

use crate::capture::HostTree;
use crate::support::agent::Agent;
use crate::support::cluster::{Cluster, NODES, condition};
use crate::support::process::{Outcome, Process, Run, nodeling};
use crate::support::relay::{Layer, Relay};
use crate::support::{eventually, unique};

const GI: u64 = 1 << 30;
const FRACTIONAL: &str = "--kube-reserved=cpu=82.5m";
const DEVICE_CLASSES: &str = "GET /apis/resource.k8s.io/v1/deviceclasses";

fn cluster() -> &'static Cluster {
    static CLUSTER: OnceLock<Cluster> = OnceLock::new();
    CLUSTER.get_or_init(Cluster::bare)
}

struct Server {
    relay: Relay,
    kubeconfig: PathBuf,
    _proxy: Process,
}

impl Server {
    /// kubectl adds TLS and the credentials, so that the relay sees plain requests.
    fn start(kubeconfig: &Path, version: &str) -> Self {
        let mut kubectl = Sandbox::kubectl(cluster());
        let proxy =
            cluster().tie(&mut kubectl).args(["proxy", "--port=0", "--kubeconfig"]).arg(kubeconfig).background();
        let announcement = eventually("kubectl proxy", || Some(proxy.stdout()).filter(|text| text.ends_with('\n')));
        let relay = Relay::start(Layer::Http, &announcement);
        let server = Self { kubeconfig: relay.reroute(kubeconfig), relay, _proxy: proxy };
        server.set_version(version);
        server
    }

    fn set_version(&self, version: &str) {
        self.relay.state().answers.insert(0, ("GET /version", json!({"gitVersion": version})));
    }

    fn explain(&self, spec: &str) -> Outcome {
        let manifest = format!("kind: Pod\nmetadata: {{name: a}}\nspec: {{{spec}}}");
        nodeling(["explain", "-f=-", "-o=json", "--kubeconfig"]).arg(&self.kubeconfig).input(manifest).outcome()
    }
}

/// 4 CPUs and 16Gi, of which 12Gi are huge pages and all but 50Mi of the rest is in use.
fn full_host() -> HostTree {
    let tree = HostTree::new(4, 16 * GI);
    tree.write("sys/kernel/mm/hugepages/hugepages-1048576kB/nr_hugepages", "12\n");
    tree.set_memory_used(4 * GI - (50 << 20));
    tree
}

/// The release, allocatable CPU and MemoryPressure.
fn figures(node: &Value) -> [String; 3] {
    let text = |value: &Value| value.as_str().unwrap_or_default().split('+').next().unwrap().to_owned();
    let (status, pressure) = (&node["status"], condition(node, "MemoryPressure"));
    [&status["nodeInfo"]["kubeletVersion"], &status["allocatable"]["cpu"], &pressure["status"]].map(text)
}

#[test]
fn show_follows_the_flag() {
    let tree = full_host();
    let show =
        |flags: &[&str]| nodeling(["show", &tree.flag(), "--node-ip=127.0.0.1", FRACTIONAL]).args(flags).outcome();
    let of = |version: &str| show(&["-o=json", "--kubernetes-version", version]).exits(0);
    assert_eq!(figures(&show(&["-o=json"]).json()), ["v1.34.0", "3918m", "False"]);
    assert_eq!(figures(&of("1.36").json()), ["v1.36.0", "3918m", "False"]);
    assert_eq!(figures(&of("v1.37.2").json()), ["v1.37.0", "3917m", "True"]);
    assert_eq!(figures(&of("1.99").says("1.99 is newer than any release").json()), ["v1.99.0", "3917m", "True"]);
    let table = show(&["--kubernetes-version=1.37"]).exits(0).stdout;
    assert!(table.contains("82.5m (rounded to 83m)") && table.contains("leaves out 12Gi of huge pages"), "{table}");
}

#[test]
fn a_bad_release_is_bad_input() {
    let commands: [&[&str]; 5] =
        [&["show"], &["run", "--check"], &["audit"], &["audit", "-f=-"], &["plan", "--pod=cpu=1"]];
    for command in commands {
        for (version, complaint) in [("latest", "is not a Kubernetes version"), ("1.28", "use 1.29 or later")] {
            let outcome = nodeling(command).args(["--kubernetes-version", version]).input("").outcome();
            outcome.exits(2).says("--kubernetes-version").says(complaint);
        }
    }
}

#[test]
fn plan_follows_the_flag() {
    let plan = |version: &str| {
        let flags = ["--instance=cpu=4,memory=16Gi", "--pod=cpu=3918m", "--system-reserved=cpu=0", FRACTIONAL];
        nodeling(["plan", "-o=json", "--kubernetes-version", version]).args(flags).outcome()
    };
    plan("1.36").exits(0);
    plan("1.37").exits(1);
    assert!(plan("1.99").stdout.contains("1.99 is newer than any release"));
}

#[test]
fn run_follows_the_api_server_through_a_reload() {
    let tree = full_host();
    let mut agent = Agent::new(cluster())
        .args([&tree.flag(), "--node-ip=127.0.0.1", "--kubernetes-version=1.30"])
        .config("kubeReserved: {cpu: 82.5m}");
    let server = Server::start(&agent.kubeconfig.take().unwrap(), "v1.37.1-eks-1a2b");
    agent.kubeconfig = Some(server.kubeconfig.clone());
    let process = agent.start();
    assert_eq!(figures(&cluster().node(&agent.name)), ["v1.37.1", "3917m", "True"]);

    let config = agent.dir().join("config.yaml");
    std::fs::write(&config, std::fs::read_to_string(&config).unwrap().replace("82.5m", "182.5m")).unwrap();
    process.signal(Signal::SIGHUP);
    eventually("the new reservation", || figures(&cluster().node(&agent.name)) == ["v1.37.1", "3817m", "True"]);
}

#[test]
fn a_pool_follows_the_api_server_unless_it_names_a_release() {
    let (server, prefix) = (Server::start(cluster().kubeconfig(), "v1.99.0"), unique("pool"));
    let file = tempfile::NamedTempFile::with_suffix(".toml").unwrap();
    let pool = |name| {
        format!(
            "[[pool]]\nname-prefix = '{prefix}-{name}'\ncount = 1\n\
             capacity = {{memory = '16Gi', hugepages-1Gi = '16Gi'}}\n"
        )
    };
    std::fs::write(&file, format!("{}{}kubernetes-version = '1.36'", pool("new"), pool("old"))).unwrap();
    let mut command = nodeling(["fleet", "--healthz-port=0", FRACTIONAL, "--kubeconfig"]);
    let process = cluster().tie(command.arg(&server.kubeconfig).arg("--file").arg(file.path())).background();
    process.wait_for_log("1.99 is newer than any release");
    let node =
        |name| eventually("the Node", || Some(cluster().node(&format!("{prefix}-{name}-0"))).filter(Value::is_object));
    assert_eq!(figures(&node("new")), ["v1.99.0", "3917m", "True"]);
    assert_eq!(figures(&node("old")), ["v1.36.0", "3918m", "False"]);
}

#[test]
fn explain_follows_the_api_server() {
    let (server, name) = (Server::start(cluster().kubeconfig(), "v1.34.3"), unique("plain"));
    cluster().create(NODES, json!({"metadata": {"name": name}, "status": {"capacity": {"pods": 10}}}));
    let remarks = |outcome: Outcome| outcome.json()["notChecked"].to_string();
    let requesting = |resource: &str| {
        let container = format!("{{name: a, resources: {{limits: {{{resource}: 1}}}}}}");
        server.explain(&format!("tolerations: [{{operator: Exists}}], containers: [{container}]"))
    };
    let comparing = || server.explain("containers: [{name: a}], tolerations: [{key: a, operator: Gt, value: '1'}]");
    let class = json!({"metadata": {"name": "gpu"}, "spec": {"extendedResourceName": "example.com/gpu"}});
    server.relay.state().answers.push((DEVICE_CLASSES, json!({"metadata": {}, "items": [class]})));

    comparing().exits(2).says("Kubernetes 1.34 has no operator Gt");
    assert_eq!(remarks(requesting("example.com/gpu").exits(1)), "[]");

    server.set_version("v1.36.0");
    assert!(remarks(comparing().exits(1)).contains("TaintTolerationComparisonOperators was assumed to be off"));
    assert_eq!(remarks(requesting("example.com/other").exits(1)), "[]");
    for resource in ["example.com/gpu", "deviceclass.resource.kubernetes.io/gpu"] {
        assert!(remarks(requesting(resource).exits(3)).contains(&format!("a DeviceClass supplies {resource}")));
    }

    server.relay.state().answers.clear();
    server.relay.state().refusing = Some((403, &[DEVICE_CLASSES, "GET /version"]));
    assert!(remarks(requesting("example.com/gpu").exits(1)).contains("Kubernetes 1.34 was assumed"));
    server.set_version("v1.99.0");
    let found = remarks(requesting("example.com/gpu").exits(1));
    assert!(found.contains("could not be listed") && found.contains("1.99 is newer than any release"), "{found}");
}

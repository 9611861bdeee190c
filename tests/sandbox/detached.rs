//! One detached sandbox, used as a CI job would use it.

use std::fs;

use serde_json::Value;
use tempfile::TempDir;

use super::command::{leftovers, sandbox};
use crate::support::cluster::Cluster;
use crate::support::process::{Outcome, Run};
use crate::support::{eventually, text};

pub struct Detached {
    pub scratch: TempDir,
    pub files: TempDir,
    pub printed: String,
}

impl Detached {
    /// The sandbox runs in a directory that holds these files.
    pub fn start(files: &[(&str, &str)], args: &[&str]) -> Self {
        let mut detached =
            Self { scratch: TempDir::new().unwrap(), files: TempDir::new().unwrap(), printed: String::new() };
        files.iter().for_each(|(name, text)| fs::write(detached.files.path().join(name), text).unwrap());
        detached.printed =
            detached.sandbox(&[&["--detach", "--kubeconfig-out=test.conf"], args].concat()).exits(0).stdout;
        detached
    }

    pub fn sandbox(&self, args: &[&str]) -> Outcome {
        sandbox(&self.scratch, args).current_dir(&self.files).outcome()
    }

    pub fn kubectl(&self, words: &str) -> Outcome {
        let kubeconfig = text(&self.files.path().join("test.conf"));
        let mut kubectl = nodeling::sandbox::Sandbox::kubectl(Cluster::shared());
        kubectl.current_dir(&self.files).args(["--kubeconfig", &kubeconfig]).args(words.split(' ')).outcome()
    }

    #[track_caller]
    pub fn get(&self, what: &str) -> Value {
        self.kubectl(&format!("get {what} -o json")).exits(0).json()
    }

    #[track_caller]
    pub fn wait(&self, what: &str, pointer: &str, value: impl Into<Value>) -> Value {
        let (value, get) =
            (value.into(), || serde_json::from_str::<Value>(&self.kubectl(&format!("get {what} -o json")).stdout).ok());
        eventually(&format!("{pointer} of {what} to be {value}"), || {
            get().filter(|it| it.pointer(pointer) == Some(&value))
        })
    }
}

impl Drop for Detached {
    fn drop(&mut self) {
        self.sandbox(&["--stop", "test.conf"]);
    }
}

const SCHEDULER: &str = "
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection: {kubeconfig: /etc/kubernetes/scheduler.conf}
profiles: [{schedulerName: default-scheduler}, {schedulerName: second}]
";

const WORKLOADS: &str = "
apiVersion: v1
kind: List
items:
- {apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: late}, provisioner: ebs.csi.aws.com,
   volumeBindingMode: WaitForFirstConsumer, allowVolumeExpansion: true}
- {apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: only-b}, provisioner: pd.csi.storage.gke.io,
   allowedTopologies: [{matchLabelExpressions: [{key: topology.kubernetes.io/zone, values: [b]}]}]}
- {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: in-b},
   spec: {storageClassName: only-b, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
- apiVersion: apps/v1
  kind: StatefulSet
  metadata: {name: db}
  spec:
    selector: {matchLabels: {app: db}}
    template: {metadata: {labels: {app: db}}, spec: {schedulerName: second, containers: [{name: db, image: db}]}}
    volumeClaimTemplates:
    - {metadata: {name: late}, spec: {storageClassName: late, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
    - {metadata: {name: plain}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
- apiVersion: apps/v1
  kind: Deployment
  metadata: {name: web}
  spec:
    selector: {matchLabels: {app: web}}
    template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: web, resources: {requests: {cpu: 100m}}}]}}
- {apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, metadata: {name: web},
   spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}, maxReplicas: 3, targetCPUUtilizationPercentage: 50}}
- {apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: LoadBalancer, selector: {app: web}, ports: [{port: 80}]}}
";

fn fleet(count: &str, cpu: &str) -> String {
    format!(
        "[[pool]]\nname-prefix = 'n'\ncount = {count}\nzones = ['a', 'b']\n[[rule]]\nselector = 'app=web'\ncpu-usage = '{cpu}'\n"
    )
}

#[test]
fn it_outlives_the_command_serves_metrics_volumes_and_addresses_reloads_and_stops() {
    let files = [("fleet.toml", &*fleet("2", "400m")), ("scheduler.yaml", SCHEDULER), ("workloads.yaml", WORKLOADS)];
    let quick = ["sync-period", "downscale-stabilization"]
        .map(|it| format!("--controller-manager-arg=--horizontal-pod-autoscaler-{it}=1s"));
    let cluster =
        Detached::start(&files, &["--fleet=fleet.toml", "--scheduler-config=scheduler.yaml", &quick[0], &quick[1]]);
    assert!(cluster.printed.contains("export KUBECONFIG="), "{}", cluster.printed);
    cluster.sandbox(&["--nodes=1", "--kubeconfig-out=test.conf"]).exits(2).says("it names a detached sandbox");
    cluster.kubectl("create --validate=false -f workloads.yaml").exits(0);

    let address = eventually("an address", || {
        cluster.get("service/web")["status"]["loadBalancer"]["ingress"][0]["ip"].as_str().map(str::to_owned)
    });
    assert!(address.starts_with("127."), "{address}");
    let node = cluster.wait("pod/db-0", "/status/phase", "Running")["spec"]["nodeName"].as_str().unwrap().to_owned();
    let zone = cluster.get(&format!("node/{node}"))["metadata"]["labels"]["topology.kubernetes.io/zone"].clone();
    for (claim, zone) in [("late-db-0", zone.clone()), ("plain-db-0", zone), ("in-b", "b".into())] {
        let volume = cluster.wait(&format!("pvc/{claim}"), "/status/phase", "Bound")["spec"]["volumeName"].clone();
        let place = "/spec/nodeAffinity/required/nodeSelectorTerms/0/matchExpressions/0/values/0";
        cluster.wait(&format!("pv/{}", volume.as_str().unwrap()), place, zone);
    }
    cluster.kubectl(r#"patch pvc/late-db-0 -p {"spec":{"resources":{"requests":{"storage":"5Gi"}}}}"#).exits(0);
    cluster.wait("pvc/late-db-0", "/status/capacity/storage", "5Gi");
    assert!(cluster.kubectl("logs db-0").exits(0).stdout.contains("The pod db-0 is simulated"));
    cluster.kubectl("port-forward db-0 :80").exits(1).says("The pod db-0 is simulated");
    cluster.kubectl("exec db-0 -- true").exits(1).says("The pod db-0 is simulated");
    cluster
        .kubectl("get --raw /api/v1/namespaces/default/pods/db-0:80/proxy/")
        .exits(1)
        .says("the address is simulated");

    cluster.wait("deployment/web", "/status/readyReplicas", 3);
    let top = cluster.kubectl("top pods -l app=web --no-headers").exits(0).stdout;
    assert_eq!(top.lines().map(|line| line.split_whitespace().nth(1).unwrap()).collect::<Vec<_>>(), ["400m"; 3]);
    let top = cluster.kubectl("top nodes --no-headers").exits(0).stdout;
    let millicores =
        top.lines().map(|line| line.split_whitespace().nth(1).unwrap().trim_end_matches('m').parse::<u32>().unwrap());
    assert_eq!(millicores.sum::<u32>(), 1200, "{top}");

    cluster.kubectl(&format!("drain {node}")).exits(0);
    cluster.wait("pod/db-0", "/status/conditions/0/reason", "Unschedulable");

    let reload = |text: String| {
        fs::write(cluster.files.path().join("fleet.toml"), text).unwrap();
        cluster.sandbox(&["--reload", "test.conf"])
    };
    reload(fleet("4", "lots")).exits(2).says("fleet.toml:7: cpu-usage");
    assert!(reload(fleet("4", "1m")).exits(0).stdout.starts_with("4 nodes Ready in "));
    assert!(cluster.get("node/n-3")["spec"]["taints"].is_null());
    cluster.wait("pod/db-0", "/status/phase", "Running");
    cluster.wait("deployment/web", "/spec/replicas", 1);

    assert_eq!(cluster.sandbox(&["--stop", "test.conf"]).exits(0).stdout, "Removed the sandbox.\n");
    assert!(!cluster.files.path().join("test.conf").exists());
    assert_eq!(leftovers(&cluster.scratch), [""; 0]);
}

#[test]
fn a_start_that_fails_is_reported_by_the_command_that_asked_for_it() {
    let (scratch, files) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    fs::write(files.path().join("scheduler.yaml"), SCHEDULER.replace("profiles", "profile")).unwrap();
    let run = |args: &[&str]| sandbox(&scratch, args).current_dir(&files).outcome();
    run(&["--nodes=1", "--detach", "--kubeconfig-out=test.conf", "--scheduler-arg=--config=scheduler.yaml"])
        .exits(2)
        .says("kube-scheduler refuses scheduler.yaml")
        .says("profile");
    run(&["--stop", "scheduler.yaml"]).exits(2).says("is not a sandbox's kubeconfig");
    assert_eq!((leftovers(&scratch).len(), fs::read_dir(&files).unwrap().count()), (0, 1));
}

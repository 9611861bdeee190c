//! `sandbox --replay`.

use std::collections::BTreeMap;

use serde_json::Value;

use super::detached::Detached;
use crate::support::{eventually, repo};

/// Added to the example. Each of these would change the pods, or have something dialled, if it were taken as it is.
const MORE: &str = "
- {apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: injector}}
- {apiVersion: v1, kind: Secret, metadata: {name: password, namespace: shop}, type: kubernetes.io/tls, data: {tls.key: c2VjcmV0}}
- {apiVersion: v1, kind: ResourceQuota, metadata: {name: full, namespace: monitoring}, spec: {hard: {pods: '0'}}}
- {apiVersion: v1, kind: Service, metadata: {name: web, namespace: shop},
   spec: {clusterIP: 198.51.100.9, externalIPs: [192.0.2.99], ports: [{port: 80}]}}
- {apiVersion: v1, kind: PersistentVolume, metadata: {name: disk}, status: {phase: Bound},
   spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], nfs: {server: 192.0.2.50, path: /},
          claimRef: {namespace: shop, name: data, uid: old-claim}}}
- {apiVersion: v1, kind: PersistentVolumeClaim, status: {phase: Bound, capacity: {storage: 1Gi}},
   metadata: {name: data, namespace: shop, uid: old-claim, annotations: {pv.kubernetes.io/bind-completed: 'yes'}},
   spec: {volumeName: disk, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
- {apiVersion: example.com/v1, kind: Unknown, metadata: {name: a}}
- apiVersion: apps/v1
  kind: Deployment
  metadata: {name: api, namespace: shop, uid: old}
  spec: {selector: {matchLabels: {app: api}}, template: {metadata: {labels: {app: api}}, spec: {containers: [{name: api, image: api}]}}}
- apiVersion: v1
  kind: Pod
  metadata: {name: api-7c-unready, namespace: shop, labels: {app: api, pod-template-hash: 7c},
             ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: api-7c, uid: old-api, controller: true}]}
  spec: {nodeName: node-b, nodeSelector: {label: since-removed}, containers: [{name: api, image: api}]}
  status: {phase: Running, conditions: [{type: Ready, status: 'False'}]}
- {apiVersion: v1, kind: Node, metadata: {name: node-c}, status: {conditions: [{type: Ready, status: Unknown}]}}
";

/// By name, each pod's node, phase and readiness.
fn pods(cluster: &Detached) -> BTreeMap<String, String> {
    let describe = |pod: &Value| {
        let (name, status) = (pod["metadata"]["name"].as_str().unwrap().to_owned(), &pod["status"]);
        (
            name,
            format!("{} {} {}", pod["spec"]["nodeName"], status["phase"], status["containerStatuses"][0]["ready"])
                .replace('"', ""),
        )
    };
    cluster.get("pods -A")["items"].as_array().unwrap().iter().map(describe).collect()
}

#[test]
fn the_same_pods_run_on_the_same_nodes_and_a_drain_replaces_them() {
    let dump = std::fs::read_to_string(repo("examples/dump.yaml")).unwrap() + MORE;
    let cluster = Detached::start(&[("dump.yaml", &dump)], &["--replay=dump.yaml"]);
    for said in [
        "2 of 3 simulated nodes Ready",
        "MutatingWebhookConfiguration (1), the data of a Secret (1)",
        "no such kind: Unknown (1)",
    ] {
        assert!(cluster.printed.contains(said), "{}", cluster.printed);
    }
    // Once each controller has reported, it has made whatever pods it thinks are missing.
    cluster.wait("-n shop deployment/api", "/status/updatedReplicas", 1);
    cluster.wait("-n shop replicaset/web-5d8f", "/status/readyReplicas", 2);
    cluster.wait("-n shop statefulset/db", "/status/readyReplicas", 1);
    cluster.wait("-n monitoring daemonset/logs", "/status/numberReady", 1);
    let expected = [
        ("api-7c-unready", "node-b Running false"),
        ("db-0", "node-a Running true"),
        ("logs-v6c8p", "node-a Running true"),
        ("report-h3n5z", "node-b Succeeded null"),
        ("web-5d8f-k2x7q", "node-a Running true"),
        ("web-5d8f-t9m4w", "node-b Running true"),
    ];
    assert_eq!(pods(&cluster), expected.map(|(name, state)| (name.to_owned(), state.to_owned())).into());
    assert_eq!(cluster.get("node/node-a")["status"]["allocatable"]["cpu"], "3920m");
    // The controller has seen both once the volume names the claim's new UID.
    cluster.wait("pv/disk", "/spec/claimRef/uid", cluster.get("-n shop pvc/data")["metadata"]["uid"].clone());
    let claim = cluster.wait("-n shop pvc/data", "/status/phase", "Bound");
    assert_eq!(claim["status"]["capacity"]["storage"], "1Gi");
    let everything = cluster.get("nodes,pods,pv,services,secrets,mutatingwebhookconfigurations -A").to_string();
    for real in ["192.0.2.", "198.51.100.", "c2VjcmV0", "injector", "\"Hostname\""] {
        assert!(!everything.contains(real), "{real}");
    }

    cluster.kubectl("drain -l topology.kubernetes.io/zone=zone-a --ignore-daemonsets").exits(0);
    eventually("the replacements", || {
        pods(&cluster).values().filter(|state| *state == "node-b Running true").count() == 3
    });
    assert_eq!(pods(&cluster).len(), expected.len());
}

//! Faults and timing that a real API server cannot be made to show. `tests/pod_objects.rs` has the rest.

use std::collections::BTreeSet;
use std::time::Duration;

use nodeling_agent::apiserver::scripted::{Reply, ScriptedServer};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::connections::WATCHES_PER_CONNECTION;
use super::*;

const GET: &str = "GET /api/v1/namespaces/n/configmaps/";
const LIST: &str = "GET /api/v1/namespaces/n/configmaps?";

/// One object of any kind, whose watches tell of nothing unless a test sends an event.
#[derive(Default)]
struct Stored {
    object: Option<Value>,
    services: Vec<Value>,
    /// What every request gets.
    fault: Option<fn() -> Reply>,
    watches: Vec<(String, mpsc::UnboundedSender<String>)>,
}

struct Rig {
    cluster: Cluster,
    server: ScriptedServer,
    stored: Arc<Mutex<Stored>>,
}

impl Rig {
    fn unconnected(object: Option<Value>) -> Self {
        let stored = Arc::new(Mutex::new(Stored { object, ..Stored::default() }));
        let script = stored.clone();
        let server = ScriptedServer::start(move |request| {
            let mut stored = script.lock().unwrap();
            if let Some(fault) = stored.fault {
                fault()
            } else if request.line.contains("watch=true") {
                let (sender, receiver) = mpsc::unbounded_channel();
                stored.watches.push((request.line.clone(), sender));
                Reply::Stream(receiver)
            } else if request.line.contains("/services?") {
                Reply::list("1", json!(stored.services))
            } else if request.line.contains('?') {
                Reply::list("1", json!(Vec::from_iter(&stored.object)))
            } else {
                stored.object.clone().map_or(Reply::Status(404, "configmaps \"a\" not found"), Reply::Json)
            }
        });
        Self { cluster: Cluster::default(), server, stored }
    }

    fn new(object: Option<Value>) -> Self {
        let rig = Self::unconnected(object);
        rig.cluster.connect(rig.server.api.clone());
        rig
    }

    fn stored(&self) -> std::sync::MutexGuard<'_, Stored> {
        self.stored.lock().unwrap()
    }

    fn open_watches(&self, collection: &str) -> Vec<mpsc::UnboundedSender<String>> {
        let stored = self.stored();
        let open = stored.watches.iter().filter(|(line, sender)| line.contains(collection) && !sender.is_closed());
        open.map(|(_, sender)| sender.clone()).collect()
    }

    async fn send(&self, collection: &str, kind: &str, object: Value) {
        settle().await;
        self.open_watches(collection)[0].send(format!("{}\n", json!({"type": kind, "object": object}))).unwrap();
        settle().await;
    }

    fn pod(&self) -> PodObjects {
        self.cluster.objects_of(&pod("volumes: [{name: v, configMap: {name: a}}]"))
    }
}

/// Time is paused, so it moves on only once every task waits.
async fn settle() {
    sleep(Duration::from_millis(1)).await;
}

fn pod(spec: &str) -> WholePod {
    WholePod::from_yaml(&format!("{{metadata: {{name: p, namespace: 'n', uid: u}}, spec: {{containers: [], {spec}}}}}"))
}

fn version(number: &str) -> Value {
    json!({"metadata": {"resourceVersion": number}, "data": {"k": number}})
}

async fn value(objects: &PodObjects) -> Result<String, String> {
    let config_map = objects.config_map("a").await.map_err(|error| error.to_string())?;
    Ok(config_map.data.as_ref().unwrap()["k"].clone())
}

#[tokio::test(start_paused = true)]
async fn a_right_that_arrives_late_costs_milliseconds() {
    let rig = Rig::new(Some(version("1")));
    rig.stored().fault = Some(|| Reply::Status(403, "no relationship found"));
    let (objects, began) = (rig.pod(), Instant::now());
    sleep(Duration::from_millis(20)).await;
    rig.stored().fault = None;
    assert_eq!(value(&objects).await.unwrap(), "1");
    assert!(began.elapsed() < Duration::from_millis(40) && rig.server.requests(GET).len() > 2);
}

#[tokio::test(start_paused = true)]
async fn pods_share_a_watch_which_ends_with_the_last() {
    let rig = Rig::new(None);
    let (first, second) = (rig.pod(), rig.pod());
    assert_eq!(value(&first).await.unwrap_err(), "configmap \"a\" not found");
    let changes = second.changes();
    rig.send("configmaps", "ADDED", version("2")).await;
    assert!(changes.has_changed().unwrap());
    assert_eq!((value(&second).await.unwrap(), rig.open_watches("configmaps").len()), ("2".to_owned(), 1));
    drop(first);
    rig.send("configmaps", "DELETED", version("3")).await;
    assert_eq!(value(&second).await.unwrap_err(), "configmap \"a\" not found");
    drop(second);
    settle().await;
    assert!(rig.open_watches("configmaps").is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_new_pod_sees_an_edit_that_the_watch_has_not_brought_yet() {
    let rig = Rig::new(Some(version("1")));
    let old = rig.pod();
    settle().await;
    let lists = rig.server.requests(LIST).len();
    assert_eq!(value(&rig.pod()).await.unwrap(), "1");
    assert_eq!(rig.server.requests(LIST).len(), lists, "an unchanged object keeps its watch");
    rig.stored().object = Some(version("2"));
    assert_eq!(value(&rig.pod()).await.unwrap(), "2");
    assert_eq!(value(&old).await.unwrap(), "2");
}

#[tokio::test(start_paused = true)]
async fn an_immutable_object_is_not_watched_and_a_new_pod_gets_its_successor() {
    let immutable = |number| json!({"metadata": {"resourceVersion": number}, "data": {"k": number}, "immutable": true});
    let rig = Rig::new(Some(immutable("1")));
    let old = rig.pod();
    assert_eq!(value(&old).await.unwrap(), "1");
    sleep(Duration::from_secs(3600)).await;
    assert_eq!((rig.server.requests(GET).len(), rig.server.requests(LIST).len()), (1, 0));
    rig.stored().object = Some(version("2"));
    let new = rig.pod();
    assert_eq!((value(&new).await.unwrap(), value(&old).await.unwrap()), ("2".to_owned(), "1".to_owned()));
    rig.send("configmaps", "MODIFIED", immutable("3")).await;
    assert_eq!((value(&new).await.unwrap(), rig.open_watches("configmaps").len()), ("3".to_owned(), 0));
}

#[tokio::test(start_paused = true)]
async fn no_outage_or_relist_makes_an_object_look_changed() {
    let rig = Rig::new(Some(version("1")));
    let objects = rig.pod();
    settle().await;
    let changes = objects.changes();
    let faults: [fn() -> Reply; 4] =
        [|| Reply::Disconnect, || Reply::Hang, || Reply::Status(404, "Not Found"), || Reply::Status(410, "too old")];
    for fault in faults {
        rig.stored().fault = Some(fault);
        rig.stored().watches.clear();
        sleep(Duration::from_secs(100)).await;
        assert_eq!(
            (value(&objects).await.unwrap(), value(&rig.pod()).await.unwrap()),
            ("1".to_owned(), "1".to_owned())
        );
    }
    rig.stored().fault = None;
    sleep(Duration::from_secs(100)).await;
    assert_eq!((changes.has_changed().unwrap(), rig.open_watches("configmaps").len()), (false, 1));
}

#[tokio::test(start_paused = true)]
async fn before_there_is_a_server_requests_fail_and_its_coming_is_a_change() {
    let rig = Rig::unconnected(Some(version("1")));
    let (objects, bare) = (rig.pod(), rig.cluster.objects_of(&pod("")));
    let (changes, bare_changes) = (objects.changes(), bare.changes());
    assert_eq!(
        value(&objects).await.unwrap_err(),
        "failed to sync configmap cache: timed out waiting for the condition"
    );
    assert!(rig.cluster.api().is_err() && rig.cluster.service_variables(&pod("")).await.is_err());
    rig.cluster.connect(rig.server.api.clone());
    settle().await;
    assert!(changes.has_changed().unwrap() && bare_changes.has_changed().unwrap());
    assert_eq!(
        (value(&objects).await.unwrap(), rig.cluster.service_variables(&pod("")).await),
        ("1".to_owned(), Ok(vec![]))
    );
}

#[tokio::test(start_paused = true)]
async fn a_runtime_handler_outlasts_the_server() {
    let rig = Rig::new(Some(json!({"metadata": {"resourceVersion": "1"}, "handler": "kata"})));
    let pod = pod("runtimeClassName: safe");
    let _objects = rig.cluster.objects_of(&pod);
    settle().await;
    rig.stored().fault = Some(|| Reply::Disconnect);
    assert_eq!(rig.cluster.runtime_handler(&pod).await.unwrap(), "kata");
}

#[tokio::test(start_paused = true)]
async fn watches_are_spread_over_connections_of_their_own() {
    let rig = Rig::new(Some(version("1")));
    let objects = rig.pod();
    for number in 0..2 * WATCHES_PER_CONNECTION {
        objects.config_map(&format!("a{number}")).await.unwrap();
    }
    settle().await;
    let watches = rig.server.requests("GET").into_iter().filter(|request| request.line.contains("watch=true"));
    let connections: Vec<usize> = watches.map(|request| request.connection).collect();
    let counts = [0, 1, 2, 3].map(|number| connections.iter().filter(|connection| **connection == number).count());
    assert_eq!(counts, [0, WATCHES_PER_CONNECTION, WATCHES_PER_CONNECTION, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_name_that_no_object_can_have_is_not_asked_for() {
    let rig = Rig::new(Some(version("1")));
    let objects = rig.cluster.objects_of(&pod("imagePullSecrets: [{}]"));
    for name in ["", "..", "a/b", "a,b=c"] {
        assert_eq!(
            objects.secret(name).await.unwrap_err(),
            ObjectError::NotFound { kind: "secret", name: name.into() }
        );
    }
    settle().await;
    assert!(rig.server.requests("GET /api/v1/namespaces").is_empty());
}

#[test]
fn every_reference_of_a_pod_is_found() {
    let pod = pod("runtimeClassName: r, imagePullSecrets: [{name: s1}],
        initContainers: [{name: i, envFrom: [{configMapRef: {name: c1}}, {secretRef: {name: s2}}]}],
        ephemeralContainers: [{name: e, env: [{name: A, valueFrom: {configMapKeyRef: {name: c2, key: k}}},
            {name: B, valueFrom: {secretKeyRef: {name: s3, key: k}}}]}],
        volumes: [{name: a, configMap: {name: c3}}, {name: b, secret: {secretName: s4}},
            {name: c, projected: {sources: [{configMap: {name: c4}}, {secret: {name: s5}}]}}]");
    let mut found = BTreeSet::new();
    references::visit(&pod, &mut |kind, name| {
        assert_eq!(kind.name()[..1], name[..1]);
        found.insert(name.to_owned());
    });
    assert_eq!(Vec::from_iter(found), ["c1", "c2", "c3", "c4", "r", "s1", "s2", "s3", "s4", "s5"]);
}

fn service(namespace: &str, name: &str, ip: &str) -> Value {
    let ports = json!([{"name": "dns-udp", "protocol": "UDP", "port": 53}]);
    json!({"metadata": {"namespace": namespace, "name": name}, "spec": {"clusterIP": ip, "ports": ports}})
}

#[tokio::test(start_paused = true)]
async fn service_links_follow_the_pods_namespace() {
    let rig = Rig::new(None);
    let variables = async |spec| {
        let variables = rig.cluster.service_variables(&pod(spec)).await.unwrap();
        Vec::from_iter(variables.into_iter().map(|(name, value)| format!("{name}={value}")))
    };
    let hosts = async |spec| Vec::from_iter(variables(spec).await.into_iter().filter(|line| line.contains("_HOST=")));
    rig.stored().services = vec![
        service("default", "kubernetes", "10.0.0.1"),
        service("default", "kubernetes2", "10.0.0.2"),
        service("n", "a-b", "fd00::1"),
        service("n", "headless", "None"),
        service("n", "external", ""),
        service("n2", "c", "10.0.0.3"),
    ];
    let expected = [
        "A_B_PORT=udp://[fd00::1]:53",
        "A_B_PORT_53_UDP=udp://[fd00::1]:53",
        "A_B_PORT_53_UDP_ADDR=fd00::1",
        "A_B_PORT_53_UDP_PORT=53",
        "A_B_PORT_53_UDP_PROTO=udp",
        "A_B_SERVICE_HOST=fd00::1",
        "A_B_SERVICE_PORT=53",
        "A_B_SERVICE_PORT_DNS_UDP=53",
    ];
    assert_eq!(variables("").await[..8], expected);
    assert_eq!(hosts("").await, ["A_B_SERVICE_HOST=fd00::1", "KUBERNETES_SERVICE_HOST=10.0.0.1"]);

    rig.send("services", "ADDED", service("n", "kubernetes", "10.0.0.4")).await;
    rig.send("services", "DELETED", service("n", "a-b", "fd00::1")).await;
    assert_eq!(hosts("").await, ["KUBERNETES_SERVICE_HOST=10.0.0.4"]);
    assert_eq!(hosts("enableServiceLinks: false").await, ["KUBERNETES_SERVICE_HOST=10.0.0.1"]);

    rig.stored().fault = Some(|| Reply::Status(410, "too old"));
    rig.stored().watches.clear();
    sleep(Duration::from_secs(100)).await;
    assert_eq!(hosts("").await, ["KUBERNETES_SERVICE_HOST=10.0.0.4"], "a list that fails takes nothing away");
}

//! The pod manager on the real workers, with pods from files.

use std::fs;
use std::future::poll_fn;
use std::time::{Duration, Instant};

use nodeling_agent::clock;
use nodeling_agent::pods::{MirrorWrite, NodeContext, PodManager, StaticPodSet, WriteKind, WriteOutcome};
use nodeling_model::fit::NodeInfo;
use nodeling_model::names::Labels;
use nodeling_model::policy::RuntimeKind;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::manifest;
use crate::pod::WholePod;
use crate::scripted_runtime::{PATIENCE, ScriptedRuntime, eventually};
use crate::{Containers, CriRuntime};

const STARTS: [&str; 2] = ["start a-node", "start a-node/main"];
const ENDS: [&str; 2] = ["end a-node/main", "end a-node"];

struct Agent {
    containers: Containers,
    pods: PodManager<CriRuntime>,
    sets: mpsc::Receiver<StaticPodSet<WholePod>>,
}

fn runtime() -> ScriptedRuntime {
    let mut runtime = ScriptedRuntime::start();
    runtime.state().images.insert("present:1".to_owned());
    runtime.settings.static_pod_path = Some(runtime.settings.root_dir.with_file_name("pod.yaml"));
    write(&runtime, "args: [first]");
    runtime
}

fn write(runtime: &ScriptedRuntime, container: &str) {
    fs::write(runtime.settings.static_pod_path.as_ref().unwrap(), manifest("a", "", container)).unwrap();
}

impl Agent {
    async fn start(runtime: &ScriptedRuntime) -> Self {
        let containers = Containers::connect(runtime.settings.clone()).await.unwrap();
        let sets = containers.static_pods("node").unwrap();
        let mut pods = PodManager::new(containers.start(), RuntimeKind::Cri);
        pods.expect_static_pods(false);
        Self { containers, pods, sets }
    }

    async fn kill(self) {
        let status = self.containers.status();
        drop(self);
        eventually("the containers' thread to end", || status.has_changed().is_err()).await;
    }

    async fn until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        let (labels, allocatable) = (Labels::new(), serde_json::from_str(r#"{"pods": "1"}"#).unwrap());
        let info = NodeInfo { name: "node", labels: &labels, taints: &[], allocatable: &allocatable, pressures: &[] };
        let node = NodeContext {
            info: Some(info),
            pod_cidrs: &[],
            host_ips: &[],
            thresholds_met: &[],
            max_pod_grace: Duration::ZERO,
            shutting_down: false,
        };
        let deadline = Instant::now() + PATIENCE;
        loop {
            if let Ok(set) = self.sets.try_recv() {
                self.pods.set_static_pods(set, clock::now());
            }
            self.pods.sync(&node, clock::now());
            if holds(self) {
                return;
            }
            assert!(Instant::now() < deadline, "waited in vain for {what}: {:#?}", self.pods.take_events());
            let changed = poll_fn(|context| self.pods.poll_runtime(context));
            let _ = tokio::time::timeout(Duration::from_millis(20), changed).await;
        }
    }

    async fn until_running(&mut self) {
        self.until("the pod to run", |agent| agent.pods.counts().running == 1).await;
    }

    fn mirror_write(&mut self, seconds: u64) -> Option<MirrorWrite> {
        let node = serde_json::from_value(json!({"metadata": {"name": "node", "uid": "of-node"}})).unwrap();
        self.pods.next_mirror_write(&node, Duration::from_secs(seconds))
    }

    fn watch(&mut self, mut mirror: Value, uid: &str) {
        mirror["metadata"]["uid"] = uid.into();
        self.pods.apply(&serde_json::from_str(&mirror.to_string()).unwrap(), Default::default(), clock::now());
    }
}

#[tokio::test]
async fn with_no_api_server_each_version_stops_before_the_next_starts_and_a_restart_disturbs_none() {
    let runtime = runtime();
    let history = || runtime.state().history.clone();
    let mut agent = Agent::start(&runtime).await;
    agent.until_running().await;
    write(&runtime, "args: [second]");
    agent.until("the edit", |agent| history().len() == 6 && agent.pods.counts().running == 1).await;
    agent.kill().await;

    let mut agent = Agent::start(&runtime).await;
    agent.until_running().await;
    assert_eq!(history(), [STARTS, ENDS, STARTS].concat());
    agent.kill().await;

    write(&runtime, "args: [third]");
    let mut agent = Agent::start(&runtime).await;
    agent.until("the edit", |_| history().len() == 10).await;
    assert_eq!(history(), [STARTS, ENDS, STARTS, ENDS, STARTS].concat());
    assert_eq!(agent.mirror_write(0), None);
}

#[tokio::test]
async fn a_mirror_takes_the_status_and_nothing_done_to_it_touches_the_pod() {
    let runtime = runtime();
    let mut agent = Agent::start(&runtime).await;
    agent.until_running().await;
    agent.pods.end_list(|_| false);
    assert_eq!(agent.pods.next_write(&[], clock::now()), None);
    let Some(MirrorWrite::Create { pod: mut mirror, .. }) = agent.mirror_write(0) else { panic!("no creation") };
    assert_eq!(mirror["metadata"]["ownerReferences"][0]["uid"], "of-node");
    assert!(agent.mirror_write(0).is_none() && agent.mirror_write(1).is_some(), "it is repeated after a pause");

    mirror["status"] = json!({"phase": "Failed"});
    agent.watch(mirror.clone(), "first");
    assert_eq!(agent.mirror_write(100), None);
    let Some(WriteKind::Status(patch)) = agent.pods.next_write(&[], clock::now()).map(|it| it.kind) else { panic!() };
    assert_eq!([&patch["metadata"]["uid"], &patch["status"]["phase"]], ["first", "Running"]);
    agent.pods.write_finished(&WriteOutcome::Gone);

    let is_deletion_of = |write, wanted| matches!(write, Some(MirrorWrite::Delete { uid, .. }) if uid == wanted);
    let mut terminating = mirror.clone();
    terminating["metadata"]["deletionTimestamp"] = json!(clock::now().wall);
    agent.watch(terminating, "first");
    assert!(is_deletion_of(agent.mirror_write(100), "first"));
    agent.pods.delete("first");
    mirror["metadata"]["annotations"]["kubernetes.io/config.mirror"] = "outdated".into();
    agent.watch(mirror, "second");
    assert!(is_deletion_of(agent.mirror_write(100), "second"));
    agent.pods.delete("second");
    assert!(matches!(agent.mirror_write(100), Some(MirrorWrite::Create { .. })));
    agent.until_running().await;
    assert_eq!(runtime.state().history, STARTS);
}

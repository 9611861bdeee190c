//! Resizes through faults of the runtime and of the agent.

use serde_json::{Value, json};

use super::agent::Node;
use super::{BUSY, assert_undisturbed};
use crate::scripted_runtime::Fault;

const UPDATE: &str = "UpdateContainerResources";

impl Node {
    fn ask_for(&mut self, name: &str, cpu: &str) {
        let pod = self.pods.get_mut(name).unwrap();
        pod["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": cpu}});
        let generation = pod["metadata"]["generation"].as_i64().unwrap_or(0) + 1;
        self.patch(name, &json!({"metadata": {"generation": generation}}));
    }

    async fn run_with(&mut self, name: &str, cpu: &str) {
        self.define(name, "present:1");
        self.ask_for(name, cpu);
        self.until_resized(name, cpu).await;
    }

    fn condition(&self, name: &str, kind: &str) -> &Value {
        let mut conditions = self.pods[name]["status"]["conditions"].as_array().into_iter().flatten();
        conditions.find(|condition| condition["type"] == format!("PodResize{kind}")).unwrap_or(&Value::Null)
    }

    async fn until_resized(&mut self, name: &str, cpu: &str) {
        let is_resized = |node: &Self| {
            node.container(name)["resources"]["requests"]["cpu"] == cpu
                && node.is_ready(name)
                && ["Pending", "InProgress"].iter().all(|kind| node.condition(name, kind).is_null())
        };
        self.until(&format!("{name} to have {cpu}"), is_resized).await;
    }

    async fn until_reason(&mut self, name: &str, kind: &str, reason: &str) {
        self.until(reason, |node| node.condition(name, kind)["reason"] == reason).await;
    }

    async fn restart_agent(&mut self) {
        self.kill_agent().await;
        self.start_agent().await;
        self.list_pods();
    }
}

#[tokio::test]
async fn a_failed_update_is_reported_and_tried_again() {
    let mut node = Node::start().await;
    node.run_with("web", "1").await;
    node.runtime.once(UPDATE, "", BUSY);
    node.ask_for("web", "2");
    node.until_reason("web", "InProgress", "Error").await;
    assert_eq!(node.condition("web", "InProgress")["observedGeneration"], 2);
    let container = node.container("web");
    assert_eq!([&container["allocatedResources"]["cpu"], &container["resources"]["requests"]["cpu"]], ["2", "1"]);
    node.until_resized("web", "2").await;
    assert!(node.has_event("ResizeCompleted"));
    assert_undisturbed(&node, "web", "");
}

#[tokio::test]
async fn a_new_agent_finishes_a_resize_and_repeats_none() {
    for fault in [Fault::Hang, Fault::DelayAnswer] {
        let mut node = Node::start().await;
        node.run_with("web", "1").await;
        node.runtime.once(UPDATE, "", fault);
        node.ask_for("web", "2");
        node.until(UPDATE, |node| node.runtime.faults() == 1 && !node.condition("web", "InProgress").is_null()).await;
        node.restart_agent().await;
        node.until_resized("web", "2").await;
        node.restart_agent().await;
        node.ask_for("web", "3");
        node.until_resized("web", "3").await;
        assert_eq!(node.runtime.calls(UPDATE), 3, "{fault:?}");
        assert_undisturbed(&node, "web", &format!("{fault:?}"));
    }
}

#[tokio::test]
async fn a_deferred_size_takes_no_room_even_if_the_checkpoints_are_lost() {
    let mut node = Node::start().await;
    node.run_with("web", "1").await;
    node.run_with("large", "2").await;
    node.ask_for("web", "5");
    node.until_reason("web", "Pending", "Infeasible").await;
    node.ask_for("web", "3");
    node.until_reason("web", "Pending", "Deferred").await;

    node.kill_agent().await;
    for kind in ["allocated", "actuated"] {
        std::fs::remove_file(node.runtime.settings.root_dir.join(format!("{kind}_pods_state"))).unwrap();
    }
    node.start_agent().await;
    node.list_pods();
    node.run_with("newcomer", "1").await;
    assert_eq!((node.runtime.calls(UPDATE), &node.condition("web", "Pending")["reason"]), (0, &json!("Deferred")));

    node.ask_for("large", "1m");
    node.until("the message to change", |node| {
        node.condition("web", "Pending")["message"].as_str().is_some_and(|message| message.contains("used: 1001"))
    })
    .await;
    node.delete("large");
    node.until_resized("web", "3").await;
    assert_undisturbed(&node, "web", "");
}

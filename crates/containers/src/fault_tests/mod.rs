//! Pods through faults of the runtime and of the agent. Most tests end by checking every start and end of a process.

mod agent;
mod resize;

use std::time::Duration;

use futures_util::future::join_all;
use tonic::Code;

use self::agent::Node;
use crate::scripted_runtime::{Fault, ScriptedRuntime};

const CALLS_OF_A_START: [&str; 9] = [
    "ListPodSandbox",
    "RunPodSandbox",
    "PodSandboxStatus",
    "ListContainers",
    "ImageStatus",
    "PullImage",
    "CreateContainer",
    "StartContainer",
    "ContainerStatus",
];
const CALLS_OF_A_REMOVAL: [&str; 6] =
    ["StopContainer", "ListPodSandbox", "StopPodSandbox", "ListContainers", "RemoveContainer", "RemovePodSandbox"];
const BUSY: Fault = Fault::Fail(Code::Unknown, "busy");

/// The pod's sandbox and container were each made once, started once and never stopped, and its status agrees.
#[track_caller]
fn assert_undisturbed(node: &Node, name: &str, case: &str) {
    let state = node.runtime.state();
    let history: Vec<_> = state.history.iter().filter(|line| line.contains(&format!(" {name}"))).collect();
    assert_eq!(history, [&format!("start {name}"), &format!("start {name}/main")], "{case}");
    let made = state.containers.iter().filter(|(_, container)| container.name == format!("{name}/main"));
    let ids: Vec<_> = made.map(|(id, _)| format!("scripted://{id}")).collect();
    assert_eq!(ids, [node.container(name)["containerID"].as_str().unwrap()], "{case}");
    assert_eq!(node.container(name)["restartCount"], 0, "{case}");
    assert!(node.is_ready(name) && !node.became_unready.iter().any(|other| other == name), "{case}");
}

fn each_with<const N: usize>(calls: &[&'static str], faults: [Fault; N]) -> Vec<(&'static str, Fault)> {
    calls.iter().flat_map(|call| faults.map(|fault| (*call, fault))).collect()
}

#[tokio::test]
async fn an_answer_that_is_lost_at_any_step_of_a_start_doubles_nothing() {
    join_all(CALLS_OF_A_START.map(async |call| {
        let mut node = Node::start().await;
        node.runtime.once(call, "", Fault::LoseAnswer);
        node.create("web", "absent:1");
        node.until_ready("web").await;
        assert_eq!(node.runtime.faults(), 1, "{call}");
        assert_undisturbed(&node, "web", call);
    }))
    .await;
}

#[tokio::test]
async fn a_new_agent_finishes_a_start_from_any_step() {
    for (call, fault) in each_with(&CALLS_OF_A_START, [Fault::Hang, Fault::DelayAnswer]) {
        let mut node = Node::start().await;
        node.runtime.once(call, "", fault);
        node.create("web", "absent:1");
        node.until(call, |node| node.runtime.faults() == 1).await;
        node.kill_agent().await;
        node.start_agent().await;
        node.list_pods();
        node.until_ready("web").await;
        assert_undisturbed(&node, "web", &format!("{call} {fault:?}"));
    }
}

#[tokio::test]
async fn a_start_goes_on_after_the_runtime_restarts_at_any_step() {
    // A pull that is cut off backs off like any that fails, which would only make the test slow.
    let calls: Vec<_> = CALLS_OF_A_START.into_iter().filter(|call| *call != "PullImage").collect();
    join_all(each_with(&calls, [Fault::Hang, Fault::DelayAnswer]).into_iter().map(async |(call, fault)| {
        let mut node = Node::start().await;
        node.runtime.once(call, "", fault);
        node.create("web", "present:1");
        node.until(call, |node| node.runtime.faults() == 1).await;
        node.runtime.stop().await;
        node.runtime.listen();
        node.until_ready("web").await;
        assert_undisturbed(&node, "web", &format!("{call} {fault:?}"));
    }))
    .await;
}

#[tokio::test]
async fn a_call_that_takes_effect_after_it_timed_out_doubles_nothing() {
    join_all(["RunPodSandbox", "CreateContainer", "StartContainer"].map(async |call| {
        let mut runtime = ScriptedRuntime::start();
        runtime.settings.runtime_request_timeout = Duration::from_secs(3);
        let mut node = Node::on(runtime).await;
        node.runtime.once(call, "", Fault::DelayAnswer);
        node.run("web").await;
        assert_eq!(node.runtime.faults(), 1, "{call}");
        assert_undisturbed(&node, "web", call);
    }))
    .await;
}

#[tokio::test]
async fn a_runtime_that_is_away_disturbs_no_pod_and_hides_no_crash() {
    join_all([None, Some(Fault::Hang), Some(BUSY)].map(async |fault| {
        let mut node = Node::start().await;
        node.run("healthy").await;
        node.run("crashing").await;
        match fault {
            Some(fault) => node.runtime.always("", "", fault),
            None => node.runtime.stop().await,
        }
        node.runtime.state().crash("crashing/main");
        node.create("late", "present:1");
        match fault {
            Some(_) => {
                node.until("calls for every pod", |node| node.runtime.faults() >= 5).await;
                node.runtime.mend();
            }
            None => {
                node.until("a call to fail", |node| node.has_event("FailedCreatePodSandBox")).await;
                node.runtime.listen();
            }
        }
        node.until("the restart", |node| node.container("crashing")["restartCount"] == 1).await;
        node.until_ready("late").await;
        assert_undisturbed(&node, "healthy", &format!("{fault:?}"));
        assert_undisturbed(&node, "late", &format!("{fault:?}"));
        assert_eq!(node.runtime.state().running(), ["crashing/main", "healthy/main", "late/main"]);
    }))
    .await;
}

#[tokio::test]
async fn a_pod_that_is_stuck_at_any_step_delays_no_other() {
    for (call, subject) in
        [("RunPodSandbox", "stuck"), ("PullImage", "slow:1"), ("CreateContainer", "stuck"), ("StartContainer", "stuck")]
    {
        let mut node = Node::start().await;
        node.runtime.always(call, subject, Fault::Hang);
        node.create("stuck", "slow:1");
        node.until(call, |node| node.runtime.faults() == 1).await;
        node.create("other", "absent:1");
        node.until_ready("other").await;
        node.delete("other");
        node.until("the other pod to go", |node| !node.holds("other")).await;
        assert!(!node.is_ready("stuck"), "{call}");
        node.runtime.mend();
        node.until_ready("stuck").await;
        assert_undisturbed(&node, "stuck", call);
    }
}

#[tokio::test]
async fn a_crowd_of_stuck_sandboxes_shuts_out_no_pod_and_each_gets_a_status() {
    let mut node = Node::start().await;
    let crowd = (0..5 * std::thread::available_parallelism().unwrap().get()).take(100);
    let crowd: Vec<_> = crowd.map(|number| format!("stuck-{number}")).collect();
    for name in &crowd {
        node.runtime.always("RunPodSandbox", name, Fault::Hang);
        node.create(name, "present:1");
    }
    node.run("other").await;
    let is_creating =
        |node: &Node, name: &str| node.container(name)["state"]["waiting"]["reason"] == "ContainerCreating";
    node.until("every status", |node| crowd.iter().all(|name| is_creating(node, name))).await;
    assert_undisturbed(&node, "other", "");
}

#[tokio::test]
async fn a_pod_that_is_deleted_at_any_step_of_its_start_leaves_nothing() {
    for call in CALLS_OF_A_START {
        let mut node = Node::start().await;
        node.runtime.once(call, "", Fault::DelayAnswer);
        node.create("web", "absent:1");
        node.until(call, |node| node.runtime.faults() == 1).await;
        node.delete("web");
        node.until("a sync", |_| true).await;
        // A pull is given up. Any other call is waited for.
        if call != "PullImage" {
            node.runtime.mend();
        }
        node.until(&format!("removal after {call}"), |node| node.pods.is_empty() && !node.holds("web")).await;
    }
}

#[tokio::test]
async fn nothing_is_an_orphan_until_the_pods_have_been_listed() {
    let mut node = Node::start().await;
    node.run("kept").await;
    node.run("orphan").await;
    node.kill_agent().await;
    node.pods.remove("orphan");

    // Without a network the agent asks for the status often, which shows that its tasks are running.
    node.runtime.state().lacks_network = true;
    node.start_agent().await;
    let readings = node.runtime.calls("Status");
    node.until("the agent to be at work", |node| node.runtime.calls("Status") > readings + 2).await;
    assert_eq!(node.runtime.state().running(), ["kept/main", "orphan/main"]);

    node.list_pods();
    node.until("the orphan to go", |node| !node.holds("orphan")).await;
    assert_undisturbed(&node, "kept", "");
}

#[tokio::test]
async fn a_removal_that_fails_at_any_step_is_tried_again() {
    #[derive(Debug, Clone, Copy)]
    enum Removal {
        Graceful,
        Forced,
        Orphaned,
    }
    for removal in [Removal::Graceful, Removal::Forced, Removal::Orphaned] {
        join_all(each_with(&CALLS_OF_A_REMOVAL, [BUSY, Fault::LoseAnswer]).into_iter().map(async |(call, fault)| {
            let mut node = Node::start().await;
            node.run("web").await;
            if let Removal::Orphaned = removal {
                node.kill_agent().await;
                node.pods.clear();
                node.start_agent().await;
            }
            node.runtime.once(call, "", fault);
            match removal {
                Removal::Graceful => node.delete("web"),
                Removal::Forced => node.force_delete("web"),
                Removal::Orphaned => node.list_pods(),
            }
            let case = format!("{removal:?} removal after {call} {fault:?}");
            node.until(&case, |node| node.pods.is_empty() && !node.holds("web")).await;
            assert_eq!(node.runtime.faults(), 1, "{case}");
            assert_eq!(node.runtime.state().history[2..], ["end web/main", "end web"], "{case}");
        }))
        .await;
    }
}

#[tokio::test]
async fn a_new_agent_finishes_a_removal_from_any_step() {
    for (call, fault) in each_with(&CALLS_OF_A_REMOVAL, [Fault::Hang, Fault::DelayAnswer]) {
        let mut node = Node::start().await;
        node.run("web").await;
        node.runtime.once(call, "", fault);
        node.delete("web");
        node.until(call, |node| node.runtime.faults() == 1).await;
        node.kill_agent().await;
        node.start_agent().await;
        node.list_pods();
        let case = format!("removal after {call} {fault:?}");
        node.until(&case, |node| node.pods.is_empty() && !node.holds("web")).await;
        assert_eq!(node.runtime.state().history[2..], ["end web/main", "end web"], "{case}");
    }
}

#[tokio::test]
async fn a_crashed_container_with_the_policy_always_waits_for_its_registry() {
    let mut node = Node::start().await;
    node.create("web", "app:latest");
    node.until_ready("web").await;
    node.runtime.always("PullImage", "", BUSY);
    node.runtime.state().crash("web/main");
    node.until("the pull", |node| node.container("web")["state"]["waiting"]["reason"] == "ErrImagePull").await;
    assert_eq!(node.container("web")["lastState"]["terminated"]["exitCode"], 1);
    assert_eq!(node.container("web")["restartCount"], 0);
}

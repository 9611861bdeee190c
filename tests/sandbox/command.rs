//! `nodeling sandbox`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use nix::sys::signal::{SIGINT, SIGKILL, SIGTERM};
use procfs::process::all_processes;
use tempfile::TempDir;

use crate::support::process::{Run, nodeling};
use crate::support::{eventually, repo, text};

/// Every file goes under `scratch`, and every process has it in its environment or its working directory.
pub fn sandbox(scratch: &TempDir, args: &[&str]) -> Command {
    let mut command = nodeling(["sandbox"]);
    command.args(args).env("TMPDIR", scratch.path()).env("HOME", scratch.path());
    command
}

pub fn leftovers(scratch: &TempDir) -> Vec<String> {
    let is_ours = |process: &procfs::process::Process| {
        process.cwd().is_ok_and(|dir| dir.starts_with(scratch))
            || process.environ().is_ok_and(|variables| variables.values().any(|value| value == scratch.path()))
    };
    let processes = all_processes().unwrap().flatten().filter(is_ours).map(|it| format!("{:?}", it.cmdline()));
    fs::read_dir(scratch).unwrap().map(|entry| text(&entry.unwrap().path())).chain(processes).collect()
}

const WORKLOAD: &str = r#"
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 3Gi}}}
---
apiVersion: v1
kind: Pod
metadata: {name: app, annotations: {nodeling/cpu-usage: 250m, nodeling/memory-usage: 64Mi}}
spec:
  containers: [{name: app, image: app}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
"#;

#[test]
fn a_command_gets_a_cluster_that_runs_pods_and_binds_claims_and_its_status_is_ours() {
    let (scratch, logs) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let script = "set -e
        kubectl get node captured-host -o jsonpath='{.status.allocatable.cpu} [{.spec.taints}]{\"\\n\"}'
        kubectl apply -f - >&2
        kubectl wait --for=condition=Ready pod/app --timeout=100s >&2
        kubectl get pvc data -o jsonpath='{.status.phase} {.status.capacity.storage}{\"\\n\"}'
        kubectl top pod app --no-headers | tr -s ' '
        kubectl logs app
        volume=$(kubectl get pv -o name)
        kubectl delete pod/app pvc/data --timeout=100s >&2
        kubectl wait --for=delete $volume --timeout=100s >&2
        exit 42";
    let (host, log_dir) = (repo("examples/host.toml"), text(logs.path()));
    let flags =
        ["--host-capture", &host, "--kube-reserved=cpu=250m", "--log-dir", &log_dir, "--scheduler-arg", "--v=1"];
    let mut command = sandbox(&scratch, &flags);
    command.env("KUBECONFIG", "/dev/zero").args(["--", "sh", "-c", script]);
    let outcome = command.input(WORKLOAD).outcome().exits(42).says("node captured-host Ready");
    assert_eq!(
        outcome.stdout,
        "7750m []\nBound 3Gi\napp 250m 64Mi \nThe pod app is simulated by nodeling: no container runs, so there is no log.\n"
    );
    assert!(fs::read_to_string(logs.path().join("kube-scheduler.log")).unwrap().contains("FLAG: --v=\"1\""));
    assert!(logs.path().join("nodeling.log").exists());
    assert_eq!(leftovers(&scratch), [""; 0]);
}

#[test]
fn this_host_is_served_until_ctrl_c() {
    let scratch = TempDir::new().unwrap();
    let kubeconfig = scratch.path().join("out");
    let mut process = sandbox(&scratch, &["--kubeconfig-out", &text(&kubeconfig)]).background();
    eventually("the instructions", || process.stdout().contains("export PATH="));
    assert!(process.stdout().contains(&format!("\nexport KUBECONFIG={}\n", text(&kubeconfig))));
    assert_eq!(kubeconfig.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let pasted = process.stdout() + "kubectl --cache-dir= get nodes --no-headers";
    let nodes = crate::support::process::clean("sh").args(["-ec", &pasted]).outcome().exits(0).stdout;
    assert!(nodes.lines().count() == 1 && nodes.contains(" Ready ") && nodes.contains("nodeling"), "{nodes}");
    process.stop(SIGINT).exits(0);
    assert_eq!(leftovers(&scratch), [""; 0]);
}

#[test]
fn a_fleet_is_schedulable_before_the_command_starts_and_kill_9_leaves_nothing() {
    let scratch = TempDir::new().unwrap();
    let script =
        "kubectl get nodes -o jsonpath='{range .items[*]}{.metadata.name} {.status.capacity.cpu}{.spec.taints} {end}'
        echo; exec cat /dev/stdin";
    let (input, held_open) = std::io::pipe().unwrap();
    let flags = ["--nodes=3", "--name-prefix=n", "--capacity=cpu=6,memory=8Gi", "--", "sh", "-c", script];
    let mut process = sandbox(&scratch, &flags).stdin(input).background();
    eventually("the command", || process.stdout().ends_with('\n') || !process.is_running());
    assert_eq!(process.stdout(), "n-0 6 n-1 6 n-2 6 \n");
    assert!(leftovers(&scratch).len() >= 7);
    process.stop(SIGKILL);
    drop(held_open);
    eventually("the cleaning", || leftovers(&scratch).is_empty());
}

#[test]
fn sigterm_reaches_the_command_while_its_cluster_is_still_there() {
    let scratch = TempDir::new().unwrap();
    let script = "trap 'kubectl get nodes -o name; exit 5' TERM; echo up; while sleep 0.1; do :; done";
    let fleet = tempfile::NamedTempFile::new().unwrap();
    fs::write(&fleet, "version = 1\n[[pool]]\nname-prefix = 'p'\ncount = 1\ncapacity = {cpu = 2, memory = '4Gi'}")
        .unwrap();
    let mut process = sandbox(&scratch, &["--fleet", &text(fleet.path()), "--", "sh", "-c", script]).background();
    eventually("the command", || !process.stdout().is_empty() || !process.is_running());
    assert_eq!(process.stop(SIGTERM).exits(5).stdout, "up\nnode/p-0\n");
    assert_eq!(leftovers(&scratch), [""; 0]);
}

#[test]
fn a_start_that_is_stopped_or_times_out_leaves_nothing() {
    let scratch = TempDir::new().unwrap();
    let mut process = sandbox(&scratch, &["--nodes=1", "--", "true"]).background();
    eventually("etcd", || leftovers(&scratch).iter().any(|process| process.contains("--data-dir")));
    process.stop(SIGTERM).exits(143);
    assert_eq!(leftovers(&scratch), [""; 0]);
    sandbox(&scratch, &["--nodes=1", "--timeout=1ms"]).outcome().exits(3).says("gave up waiting");
    assert_eq!(leftovers(&scratch), [""; 0]);
}

#[test]
fn all_that_real_containers_lack_is_named_at_once() {
    let scratch = TempDir::new().unwrap();
    let mut command = sandbox(&scratch, &["--runtime=cri"]);
    command.env("PATH", scratch.path()).env("TMPDIR", scratch.path().join("absent"));
    let outcome = command.outcome().exits(2).says("ctr").says("apt-get install containerd").says("set TMPDIR");
    assert_eq!(outcome.stderr.contains("needs root; run it with sudo"), !nix::unistd::geteuid().is_root());
    assert_eq!(leftovers(&scratch), [""; 0]);
}

#[test]
fn bad_input_is_refused_before_anything_starts() {
    let (scratch, own) = (TempDir::new().unwrap(), tempfile::NamedTempFile::new().unwrap());
    let precious = "clusters: [{name: production, cluster: {}}]";
    fs::write(&own, precious).unwrap();
    for (args, complaint) in [
        (&["--kube-reserved=memory=1GB"][..], "--kube-reserved"),
        (&["--runtime=docker"], "--runtime"),
        (&["--runtime=cri", "--nodes=2"], "--runtime cri runs containers on this host"),
        (&["--runtime=cri", "--node-ip=127.0.0.1"], "--node-ip: with --runtime cri"),
        (&["--runtime=cri", "--root-dir=/"], "--root-dir: with --runtime cri"),
        (&["--runtime=cri", "--host-capture", &repo("examples/host.toml")], "--host-capture"),
        (&["--runtime=cri", "--image-archive=/nonexistent.tar"], "cannot load /nonexistent.tar"),
        (&["--runtime=cri", "--image-archive=/"], "it is a directory"),
        (&["--seccomp-default"], "add --runtime cri"),
        (&["--image-archive=/dev/null"], "add --runtime cri"),
        (&["--image-archive=/dev/null", "--nodes=2"], "--image-archive"),
        (&["--kubernetes-version=1.20"], "too old"),
        (&["--timeout=soon"], "not a duration"),
        (&["--nodes=many"], "--nodes"),
        (&["--nodes=2", "--capacity=cpu=lots"], "lots"),
        (&["--nodes=2", "--hostname-override=a"], "--hostname-override"),
        (&["--fleet=/nonexistent.toml"], "/nonexistent.toml"),
        (&["--kubeconfig-out", &text(own.path())], "not a sandbox's kubeconfig"),
        (&["--kubeconfig-out=/dev/null/out"], "--kubeconfig-out"),
        (&["--log-dir=/dev/null/logs"], "log directory"),
    ] {
        let outcome = sandbox(&scratch, args).outcome().exits(2).says(complaint);
        assert!(!outcome.stderr.contains("Starting"), "{outcome:?}");
    }
    assert_eq!(fs::read_to_string(&own).unwrap(), precious);
}

//! Kubelets as systemd services: stopped ones, and running ones whose files have changed.

use std::time::UNIX_EPOCH;

use super::*;

const KUBEADM: [(&str, &str); 6] = [
    ("usr/lib/systemd/system/kubelet.service", "[Service]\nExecStart=/usr/bin/kubelet\n"),
    (
        "usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf",
        "[Service]\nEnvironmentFile=-/etc/default/kubelet\nEnvironmentFile=-/var/lib/kubelet/absent.env\n\
         Environment=CONFIG=--config=/var/lib/kubelet/config.yaml KUBELET_EXTRA_ARGS=--max-pods=1\n\
         ExecStart=\nExecStart=/usr/bin/kubelet $CONFIG $KUBELET_EXTRA_ARGS $MORE\n",
    ),
    ("usr/lib/systemd/system/kubelet.service.d/20-more.conf", "[Service]\nEnvironment=MORE=--max-pods=2\n"),
    ("etc/systemd/system/kubelet.service.d/20-more.conf", "[Service]\nEnvironment=MORE=--kube-reserved=cpu=100m\n"),
    ("etc/default/kubelet", "# ours\nKUBELET_EXTRA_ARGS=\"--max-pods=30 --eviction-hard=memory.available<1Gi\"\n"),
    ("var/lib/kubelet/config.yaml", "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"),
];
const MICROK8S: &str =
    "--root-dir=${SNAP_COMMON}/var/lib/kubelet\n--eviction-hard=\"memory.available<1Gi\"\n--max-pods=30\n";

fn host(files: &[(&str, &str)]) -> HostTree {
    let tree = Machine::new().tree;
    files.iter().for_each(|(path, text)| tree.write(path, text));
    tree
}

fn figures(report: &Value) -> [&str; 3] {
    ["cpu", "memory", "pods"].map(|resource| text(&report["nodes"][0]["allocatable"][resource]))
}

#[test]
fn a_stopped_kubelet_is_audited_as_systemd_would_start_it() {
    let tree = host(&KUBEADM);
    let report = audit([tree.flag()]);
    assert_eq!(figures(&report), ["7900m", "31Gi", "30"]);
    assert_contains(&report["sources"], "kubelet.service, which is not running");
    assert_no_finding(&report["nodes"][0], "refused-setting");
    let fix = text(&expect_finding(&report["nodes"][0], "defaults-dropped", "warning")["fix"]);
    assert!(fix.contains("etc/default/kubelet:2\n--eviction-hard=") && !fix.contains("%%"), "{fix}");

    let unit = format!("--config={}", tree.path().join(KUBEADM[0].0).display());
    assert_eq!(figures(&audit([tree.flag(), unit])), figures(&report));
}

#[test]
fn says_why_a_stopped_kubelet_does_not_start() {
    let refusal = |tree: &HostTree| {
        expect_finding(&audit([tree.flag()])["nodes"][0], "refused-setting", "error")["message"].clone()
    };
    let tree = host(&KUBEADM[..5]);
    tree.write("var/lib/dpkg/status", "Package: kubelet\nStatus: install ok installed\nVersion: 1.35.1-1.1\n");
    assert_contains(&refusal(&tree), "config.yaml is missing");
    tree.write(KUBEADM[5].0, HEADER);
    tree.write("etc/default/kubelet", "KUBELET_EXTRA_ARGS=--pod-infra-container-image=pause\n");
    assert_contains(&refusal(&tree), "removed in 1.35");
}

#[test]
fn a_masked_kubelet_or_a_running_nodeling_leaves_nodelings_own_settings() {
    for other in [("etc/systemd/system/kubelet.service", ""), ("proc/9/cmdline", "/usr/bin/nodelingd\0")] {
        let report = audit([host(&[&KUBEADM[..], &[other]].concat()).flag()]);
        assert_contains(&report["sources"], "nodeling's own defaults");
    }
}

#[test]
fn a_nodeling_that_runs_containers_is_audited_in_the_kubelet_s_place() {
    let config = ("etc/own.toml", "runtime = 'cri'\nmax-pods = 30\nenforce-node-allocatable = ['none']");
    let process = ("proc/9/cmdline", "/usr/bin/nodelingd\0--config=/etc/own.toml\0--kube-reserved=cpu=100m\0");
    let tree = host(&[&KUBEADM[..], &[config, process]].concat());
    let report = audit([tree.flag()]);
    assert_contains(&report["sources"], "the running nodeling (process 9)");
    assert_eq!(figures(&report), ["7900m", "32668Mi", "30"]);
    let fix = text(&expect_finding(&report["nodes"][0], "not-enforced", "warning")["fix"]);
    assert!(fix.ends_with("etc/own.toml\nenforce-node-allocatable = [\"pods\"]"), "{fix}");

    tree.write("proc/10/cmdline", "/usr/bin/kubelet\0");
    assert_contains(&audit([tree.flag()])["sources"], "the running kubelet (process 10)");
    assert_contains(&audit([tree.flag(), "--kubelet-pid=9".into()])["sources"], "the running nodeling");
}

#[test]
fn finds_each_stopped_distribution() {
    let flags = "kubelet-arg: [max-pods=30, eviction-hard=memory.available<1Gi]";
    let profile = "apiVersion: k0s.k0sproject.io/v1beta1\nkind: ClusterConfig\n\
        spec: {workerProfiles: [{name: edge, values: {maxPods: 30, evictionHard: {memory.available: 1Gi}}}]}";
    let written = format!("{HEADER}maxPods: 30\nevictionHard: {{memory.available: 1Gi}}");
    for (service, command, file) in [
        ("k3s-agent", "/usr/local/bin/k3s agent", ("etc/rancher/k3s/config.yaml", flags)),
        ("rke2-server", "/usr/local/bin/rke2 server", ("etc/rancher/rke2/config.yaml.d/50.yaml", flags)),
        ("k0scontroller", "/bin/k0s controller --single=true --profile=edge", ("etc/k0s/k0s.yaml", profile)),
        ("k0sworker", "/bin/k0s worker", ("run/k0s/kubelet/config.yaml", &written)),
        ("snap.microk8s.daemon-kubelite", "/usr/bin/snap run", ("var/snap/microk8s/current/args/kubelet", MICROK8S)),
    ] {
        let tree = host(&[file, KUBEADM[0]]);
        tree.write(&format!("etc/systemd/system/{service}.service"), &format!("[Service]\nExecStart={command}"));
        tree.write(&format!("etc/systemd/system/multi-user.target.wants/{service}.service"), "");
        let report = audit([tree.flag()]);
        assert_eq!(figures(&report), ["8", "31Gi", "30"], "{service}");
        assert_contains(&report["notes"], "not audited: kubelet");
        assert_contains(&report["fixes"][0]["steps"], &format!("systemctl restart {service}"));
    }
}

#[test]
fn finds_a_running_microk8s_and_fixes_its_file() {
    let path = "var/snap/microk8s/7/args/kubelet";
    let tree = host(&[("proc/41/cmdline", &format!("/snap/microk8s/7/kubelite\0--kubelet-args-file=/{path}\0"))]);
    tree.write(path, MICROK8S);
    let before = audit([tree.flag()]);
    assert_eq!(figures(&before), ["8", "31Gi", "30"]);
    let fix = text(&before["fixes"][0]["changes"][0]["text"]);
    assert_contains(&fix.into(), "\n--kube-reserved=");
    tree.write(path, &format!("{MICROK8S}{fix}\n"));
    let after = audit([tree.flag()]);
    assert_eq!(after["nodes"][0]["allocatable"], before["nodes"][0]["allocatableAfterFix"]);
    assert_eq!(after["fixes"], json!([]));
}

#[test]
fn a_running_k0s_is_fixed_in_its_profile_and_not_in_the_file_that_it_writes() {
    let command = "/var/lib/k0s/bin/kubelet\0--config=/run/k0s/kubelet/config.yaml\0--kube-reserved=cpu=2\0";
    let report = audit([host(&[("proc/41/cmdline", command), ("run/k0s/kubelet/config.yaml", HEADER)]).flag()]);
    let fix = |rule, severity| &expect_finding(&report["nodes"][0], rule, severity)["fix"];
    assert_contains(fix("cpu-withheld", "warning"), "--kubelet-extra-args\n--kube-reserved=");
    assert_contains(fix("no-pod-pid-limit", "info"), "spec.workerProfiles");
}

/// The findings about newer files, if process 41 started after every file but these was written.
fn pending(files: &[(&str, &str)], command: &str, changed: &[&str]) -> String {
    let tree = host(files);
    tree.write("proc/41/cmdline", command);
    tree.write("proc/41/stat", &format!("41 (kubelet) S{} 500 0\n", " 0".repeat(18)));
    tree.write("proc/stat", "btime 1000\n");
    for (path, _) in files.iter().filter(|(path, _)| !changed.contains(path)) {
        std::fs::File::open(tree.path().join(path)).unwrap().set_modified(UNIX_EPOCH).unwrap();
    }
    let report = audit([tree.flag()]);
    findings(&report["nodes"][0], "restart-pending").iter().map(ToString::to_string).collect()
}

#[test]
fn warns_of_each_file_that_is_newer_than_the_kubelet() {
    let files = [&KUBEADM[..], &[("etc/k.d/a.conf", HEADER)]].concat();
    let command = "/usr/bin/kubelet\0--config=/var/lib/kubelet/config.yaml\0--config-dir=/etc/k.d\0";
    // A drop-in of the same name hides this one.
    let (hidden, _) = KUBEADM[2];
    assert_eq!(pending(&files, command, &[hidden]), "");
    for (path, _) in files.iter().filter(|(path, _)| *path != hidden) {
        let finding = pending(&files, command, &[path]);
        assert!(finding.contains(&format!("{path} changed")) && finding.contains("\"warning\""), "{path}: {finding}");
    }
}

#[test]
fn the_drop_in_that_k3s_writes_as_it_starts_is_no_change() {
    let (config, own) =
        ("etc/rancher/k3s/config.yaml", "var/lib/rancher/k3s/agent/etc/kubelet.conf.d/00-k3s-defaults.conf");
    let files = [(config, "kubelet-arg: []"), (own, HEADER)];
    assert_eq!(pending(&files, "k3s server", &[own]), "");
    assert!(pending(&files, "k3s server", &[config]).contains("config.yaml changed"));
}

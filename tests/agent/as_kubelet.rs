//! What kubeadm asks of a kubelet, as far as it goes without root.

use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::support::process::{Run, clean, nodeling};
use crate::support::repo;

/// The kinds of value in kubeadm's `config.yaml`. It writes a zero for each duration that it leaves to the kubelet.
const CONFIG: &str = "\
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: false}, webhook: {cacheTTL: 0s, enabled: true}, x509: {clientCAFile: /ca.crt}}
authorization: {mode: Webhook, webhook: {cacheAuthorizedTTL: 0s, cacheUnauthorizedTTL: 0s}}
cgroupDriver: systemd
clusterDNS: [10.96.0.10]
clusterDomain: cluster.local
containerRuntimeEndpoint: unix:///var/run/containerd/containerd.sock
crashLoopBackOff: {}
healthzBindAddress: 127.0.0.1
healthzPort: 10248
logging: {flushFrequency: 0, options: {json: {infoBufferSize: '0'}, text: {infoBufferSize: '0'}}, verbosity: 0}
memorySwap: {}
resolvConf: /run/systemd/resolve/resolv.conf
rotateCertificates: true
staticPodPath: /etc/kubernetes/manifests
";
const ZERO_DURATIONS: &str = "cpuManagerReconcilePeriod evictionPressureTransitionPeriod fileCheckFrequency \
    httpCheckFrequency imageMaximumGCAge imageMinimumGCAge nodeStatusReportFrequency nodeStatusUpdateFrequency \
    runtimeRequestTimeout shutdownGracePeriod shutdownGracePeriodCriticalPods streamingConnectionIdleTimeout \
    syncFrequency volumeStatsAggPeriod";

fn started_as(name: &str) -> Command {
    let mut command = clean(env!("CARGO_BIN_EXE_nodelingd"));
    command.arg0(name);
    command
}

#[test]
fn the_name_decides_the_form_of_the_version() {
    let ours = env!("CARGO_PKG_VERSION");
    let version = |name| started_as(name).arg("--version").outcome().exits(0).stdout;
    assert_eq!(version("kubelet"), format!("Kubernetes v1.34.0+nodeling.{ours}\n"));
    assert_eq!(version("/usr/bin/nodelingd"), format!("nodelingd {ours}\n"));
}

#[test]
fn a_kubelet_runs_containers_unless_a_flag_says_otherwise() {
    let check = |name: &str, flags: &[&str]| {
        started_as(name).args(["--check", "--host-capture", &repo("examples/host.toml")]).args(flags).outcome()
    };
    check("/usr/local/bin/kubelet", &[]).exits(2).says("--runtime cri runs pods on this host");
    check("/usr/local/bin/kubelet", &["--runtime=none"]).exits(0);
    check("nodelingd", &[]).exits(0);
}

#[test]
fn what_kubeadm_writes_draws_no_warning() {
    let dir = tempfile::tempdir().unwrap();
    let config = dir.path().join("config.yaml");
    let zeros = ZERO_DURATIONS.split(' ').map(|field| format!("{field}: 0s\n"));
    std::fs::write(&config, CONFIG.to_owned() + &String::from_iter(zeros)).unwrap();
    let mut show = nodeling(["show", "--runtime=cri", "--host-capture", &repo("examples/host.toml"), "-ojson"]);
    show.arg("--config").arg(config).args([
        "--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf",
        "--kubeconfig=/etc/kubernetes/kubelet.conf",
        "--container-runtime-endpoint=unix:///var/run/containerd/containerd.sock",
        "--hostname-override=worker",
        "--pod-infra-container-image=pause:3.10.1",
        "--register-with-taints=dedicated=web:NoSchedule",
    ]);
    let shown = show.outcome().exits(0);
    assert_eq!(shown.stderr, "");
    assert_eq!(shown.json()["spec"]["taints"][0]["key"], "dedicated");
}

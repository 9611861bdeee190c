use std::time::Duration;

use super::tests::{drop_in, flags, main_file, toml};
use super::*;

fn with_cri(layers: &[Layer]) -> ResolvedSettings {
    resolve(&[layers, &[flags("--runtime=cri")]].concat(), Defaults::Nodeling)
}

fn containers(layers: &[Layer]) -> ContainerSettings {
    with_cri(layers).checked().unwrap().settings.containers.unwrap()
}

fn warnings(layers: &[Layer]) -> Vec<String> {
    with_cri(layers).checked().unwrap().diagnostics.iter().map(ToString::to_string).collect()
}

#[test]
fn the_defaults_are_those_of_a_kubelet() {
    let resolved = with_cri(&[]);
    let settings = &resolved.settings;
    assert_eq!(settings.containers, Some(ContainerSettings::default()));
    assert_eq!((settings.policy.guard, settings.health.unwrap().port()), (false, 10248));
    assert_eq!(settings.cert_dir, Path::new("/var/lib/kubelet/pki"));
    let example = with_cri(&[toml(include_str!("../../../../config.example.toml"))]);
    assert_eq!((&example.settings, example.diagnostics), (settings, Vec::new()));

    let hardware = Hardware { cpus: (0..4).collect(), memory: 16 << 30, ..Hardware::default() };
    let profiled = resolved.with_profile("gke".parse().unwrap(), &Instance::default(), &hardware).settings;
    assert_eq!((profiled.policy.guard, profiled.health.unwrap().port()), (false, 10248));
}

#[test]
fn three_formats_say_the_same() {
    let expected = ContainerSettings {
        runtime_socket: "/r.sock".into(),
        image_socket: "/i.sock".into(),
        runtime_request_timeout: Duration::from_secs(9),
        pod_logs_dir: "/logs".into(),
        cgroup_driver: CgroupDriver::Systemd,
        cgroup_root: "/a/b".into(),
        cgroups_per_qos: false,
        cpu_cfs_quota: false,
        cpu_cfs_quota_period: Duration::from_millis(5),
        single_process_oom_kill: true,
        cluster_dns: vec!["10.0.0.1".parse().unwrap(), "fd00::1".parse().unwrap()],
        cluster_domain: "c.local".into(),
        resolv_conf: None,
        allowed_unsafe_sysctls: vec!["net.*".into(), "kernel.msg*".into()],
        seccomp_default: true,
        max_parallel_image_pulls: Some(3),
        registry_pull_qps: 0,
        registry_burst: 2,
        node_status_max_images: Some(0),
        enforcement: EnforcementSettings { levels: Vec::new(), ..ContainerSettings::default().enforcement },
        ..ContainerSettings::default()
    };
    let without_flags = "podLogsDir: /logs\nsingleProcessOOMKill: true\nmaxParallelImagePulls: 3\n";
    let from_flags = flags(
        "--container-runtime-endpoint=unix:///r.sock --image-service-endpoint /i.sock --runtime-request-timeout=9s \
         --cgroup-driver=systemd --cgroup-root=a/b/ --cgroups-per-qos=false --cpu-cfs-quota=false \
         --cpu-cfs-quota-period=5ms --cluster_dns=10.0.0.1 --cluster-dns=fd00::1 --cluster-domain=c.local --resolv-conf= \
         --allowed-unsafe-sysctls=net.*,kernel.msg* --seccomp-default --registry-qps=0 --registry-burst=2 \
         --node-status-max-images=0 --enforce-node-allocatable=",
    );
    let from_yaml = main_file(&format!(
        "{without_flags}containerRuntimeEndpoint: unix:///r.sock\nimageServiceEndpoint: unix:///i.sock\n\
         runtimeRequestTimeout: 9s\ncgroupDriver: systemd\ncgroupRoot: /a/b\ncgroupsPerQOS: false\ncpuCFSQuota: false\n\
         cpuCFSQuotaPeriod: 5ms\nclusterDNS: [10.0.0.1, 'fd00::1']\nclusterDomain: c.local\nresolvConf: ''\n\
         allowedUnsafeSysctls: [net.*, kernel.msg*]\nseccompDefault: true\nregistryPullQPS: 0\nregistryBurst: 2\n\
         nodeStatusMaxImages: 0\nenforceNodeAllocatable: []"
    ));
    let from_toml = toml(
        "container-runtime-endpoint = 'unix:///r.sock'\nimage-service-endpoint = '/i.sock'\n\
         runtime-request-timeout = '9s'\npod-logs-dir = '/logs'\ncgroup-driver = 'systemd'\ncgroup-root = '/a/b'\n\
         cgroups-per-qos = false\ncpu-cfs-quota = false\ncpu-cfs-quota-period = '5ms'\nsingle-process-oom-kill = true\n\
         cluster-dns = ['10.0.0.1', 'fd00::1']\ncluster-domain = 'c.local'\nresolv-conf = ''\n\
         allowed-unsafe-sysctls = ['net.*', 'kernel.msg*']\nseccomp-default = true\nmax-parallel-image-pulls = 3\n\
         registry-qps = 0\nregistry-burst = 2\nnode-status-max-images = 0\nenforce-node-allocatable = ['none']",
    );
    for layers in [vec![main_file(without_flags), from_flags], vec![from_yaml], vec![from_toml]] {
        assert_eq!((containers(&layers), warnings(&layers)), (expected.clone(), Vec::new()));
    }
}

#[test]
fn three_formats_say_the_same_of_limits_images_logs_and_static_pods() {
    let expected = ContainerSettings {
        enforcement: EnforcementSettings {
            levels: ["pods", "system-reserved-compressible", "kube-reserved"].map(String::from).into(),
            system_reserved_cgroup: Some("/s".into()),
            kube_reserved_cgroup: Some("/k".into()),
            pod_pids_limit: Some(99),
            fail_swap_on: false,
            fail_cgroup_v1: Some(true),
            oom_score_adj: 0,
        },
        image_gc: ImageGcSettings {
            high_threshold_percent: 1,
            low_threshold_percent: 0,
            minimum_age: Duration::from_secs(1),
            maximum_age: Some(Duration::from_secs(2)),
        },
        container_log_max_size: 1024,
        container_log_max_files: 2,
        container_log_monitor_interval: Duration::from_secs(3),
        static_pod_path: Some("/m".into()),
        file_check_frequency: Duration::from_secs(4),
        ..ContainerSettings::default()
    };
    let without_flags = "imageMaximumGCAge: 2s\ncontainerLogMonitorInterval: 3s\n";
    let from_flags = flags(
        "--enforce-node-allocatable=pods,system-reserved-compressible --enforce-node-allocatable=kube-reserved \
         --system-reserved-cgroup=/s --kube-reserved-cgroup=/k --pod-max-pids=99 --fail-swap-on=false --fail-cgroupv1 \
         --oom-score-adj=0 --image-gc-high-threshold=1 --image-gc-low-threshold=0 --minimum-image-ttl-duration=1s \
         --container-log-max-size=1Ki --container-log-max-files=2 --pod-manifest-path=/m/ --file-check-frequency=4s",
    );
    let from_yaml = main_file(&format!(
        "{without_flags}enforceNodeAllocatable: [pods, system-reserved-compressible, kube-reserved]\n\
         systemReservedCgroup: /s\nkubeReservedCgroup: /k\npodPidsLimit: 99\nfailSwapOn: false\nfailCgroupV1: true\n\
         oomScoreAdj: 0\nimageGCHighThresholdPercent: 1\nimageGCLowThresholdPercent: 0\nimageMinimumGCAge: 1s\n\
         containerLogMaxSize: 1Ki\ncontainerLogMaxFiles: 2\nstaticPodPath: /m\nfileCheckFrequency: 4s"
    ));
    let from_toml = toml(
        "enforce-node-allocatable = ['pods', 'system-reserved-compressible', 'kube-reserved']\n\
         system-reserved-cgroup = '/s'\nkube-reserved-cgroup = '/k'\npod-max-pids = 99\nfail-swap-on = false\n\
         fail-cgroupv1 = true\noom-score-adj = 0\nimage-gc-high-threshold = 1\nimage-gc-low-threshold = 0\n\
         minimum-image-ttl-duration = '1s'\nimage-maximum-gc-age = '2s'\ncontainer-log-max-size = 1024\n\
         container-log-max-files = 2\ncontainer-log-monitor-interval = '3s'\npod-manifest-path = '/m'\n\
         file-check-frequency = '4s'",
    );
    for layers in [vec![main_file(without_flags), from_flags], vec![from_yaml], vec![from_toml]] {
        assert_eq!((containers(&layers), warnings(&layers)), (expected.clone(), Vec::new()));
    }
    assert_eq!(containers(&[flags("--container-log-max-size=-1")]).container_log_max_size, u64::MAX);
}

#[test]
fn three_formats_say_the_same_of_the_host() {
    let period = |priority, seconds| ShutdownGracePeriod { priority, seconds };
    let expected = ContainerSettings {
        image_credential_providers: Some(CredentialProviderPaths { config: "/c".into(), bin_dir: "/b".into() }),
        shutdown_grace_periods: vec![period(1000, 5), period(0, 30), period(-1, 0)],
        protect_kernel_defaults: true,
        make_iptables_util_chains: false,
        ..ContainerSettings::default()
    };
    let providers = "--image-credential-provider-config=/c --image-credential-provider-bin-dir /b";
    let periods = "shutdownGracePeriodByPodPriority:\n- {priority: 1000, shutdownGracePeriodSeconds: 5}\n\
                   - shutdownGracePeriodSeconds: 30\n- priority: -1\n";
    let from_flags = flags(&format!("{providers} --protect-kernel-defaults --make-iptables-util-chains=false"));
    let from_yaml = main_file(&format!("{periods}protectKernelDefaults: true\nmakeIPTablesUtilChains: false"));
    let from_toml = toml(
        "image-credential-provider-config = '/c'\nimage-credential-provider-bin-dir = '/b'\n\
         shutdown-grace-period-by-pod-priority = [{priority = 1000, shutdownGracePeriodSeconds = 5}, '0=30', '-1=0']\n\
         protect-kernel-defaults = true\nmake-iptables-util-chains = false",
    );
    for layers in [vec![main_file(periods), from_flags], vec![from_yaml, flags(providers)], vec![from_toml]] {
        assert_eq!((containers(&layers), warnings(&layers)), (expected.clone(), Vec::new()));
        let shown = &with_cri(&layers).configz()["kubeletconfig"]["shutdownGracePeriodByPodPriority"][0];
        assert_eq!(*shown, serde_json::json!({"priority": 1000, "shutdownGracePeriodSeconds": 5}));
    }
    let two = containers(&[main_file("shutdownGracePeriod: 30s\nshutdownGracePeriodCriticalPods: 10500ms")]);
    assert_eq!(two.shutdown_grace_periods, [period(0, 19), period(2_000_000_000, 10)]);
}

#[test]
fn a_path_in_the_main_file_starts_at_its_directory() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("k.yaml");
    let text = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nstaticPodPath: manifests";
    std::fs::write(&file, text).unwrap();
    let found = containers(&[Layer::from_file(&file, LayerKind::Main).unwrap()]);
    assert_eq!(found.static_pod_path, Some(directory.path().join("manifests")));
}

#[test]
fn later_layers_override_and_zeros_mean_what_they_do_to_the_kubelet() {
    let main = main_file("clusterDNS: [10.0.0.1]\nclusterDomain: a\nregistryBurst: 0\nruntimeRequestTimeout: 0s");
    let found = containers(&[main, drop_in("clusterDomain: null"), flags("--cluster-dns=10.0.0.2")]);
    assert_eq!(found, ContainerSettings { cluster_dns: vec![[10, 0, 0, 2].into()], ..Default::default() });
    assert_eq!(containers(&[flags("--serialize-image-pulls")]).max_parallel_image_pulls, Some(1));
    assert_eq!(containers(&[flags("--node-status-max-images=-1")]).node_status_max_images, None);
    assert_eq!(containers(&[flags("--container-runtime-endpoint=/r")]).image_socket, Path::new("/r"));
    assert_eq!(containers(&[flags("--root-dir=/a/./b/")]).root_dir.as_os_str(), "/a/b");
}

#[test]
fn what_cri_refuses_stops_no_other_runtime() {
    for (layer, expected) in [
        (flags("--container-runtime-endpoint=tcp://a:1"), "--container-runtime-endpoint: \"tcp://a:1\" is not a Unix"),
        (flags("--cgroup-driver=sytemd"), "--cgroup-driver: \"sytemd\" is not a cgroup driver; did you mean systemd?"),
        (flags("--cgroup-root=/a/../b"), "--cgroup-root: \"/a/../b\" is not a cgroup"),
        (flags("--cpu-cfs-quota-period=2s"), "--cpu-cfs-quota-period: \"2s\" is out of range; use 1ms to 1s"),
        (flags("--allowed-unsafe-sysctls=kernel.*"), "--allowed-unsafe-sysctls: \"kernel.*\" is not a sysctl that"),
        (flags("--registry-qps=-1"), "--registry-qps: \"-1\" is negative"),
        (flags("--node-status-max-images=-2"), "--node-status-max-images: \"-2\" is too small"),
        (main_file("podLogsDir: logs"), "k.yaml:3: podLogsDir: \"logs\" cannot hold pods' logs"),
        (main_file("clusterDNS: 10.0.0.1"), "k.yaml:3: clusterDNS: expected a list"),
        (main_file("maxParallelImagePulls: 0"), "k.yaml:3: maxParallelImagePulls: \"0\" is too small"),
        (
            main_file("maxParallelImagePulls: 2\nserializeImagePulls: true"),
            "k.yaml:3: serialize-image-pulls allows one",
        ),
        (flags("--enforce-node-allocatable=pod"), "--enforce-node-allocatable: \"pod\" cannot be enforced; did you"),
        (main_file("enforceNodeAllocatable: [pods, none]"), "k.yaml:3: enforce-node-allocatable cannot list both"),
        (main_file("enforceNodeAllocatable: [pods, pods]"), "k.yaml:3: enforce-node-allocatable cannot list both"),
        (main_file("enforceNodeAllocatable: [kube-reserved]"), "k.yaml:3: enforcing kube-reserved needs a cgroup"),
        (flags("--cgroups-per-qos=false"), "--cgroups-per-qos: without cgroups-per-qos nothing can be enforced"),
        (flags("--reserved-cpus=0 --kube-reserved-cgroup=/k"), "--kube-reserved-cgroup: kube-reserved-cgroup cannot"),
        (flags("--oom-score-adj=-1001"), "--oom-score-adj: \"-1001\" is out of range; use -1000 to 1000"),
        (flags("--image-gc-high-threshold=101"), "--image-gc-high-threshold: \"101\" is out of range"),
        (flags("--image-gc-high-threshold=80"), "--image-gc-high-threshold: image-gc-low-threshold is 80, which"),
        (main_file("imageMaximumGCAge: 2m"), "k.yaml:3: images' maximum age"),
        (flags("--container-log-max-size=1m"), "--container-log-max-size: \"1m\" is not a whole number of bytes"),
        (main_file("containerLogMaxFiles: 0"), "k.yaml:3: containerLogMaxFiles: \"0\" is too few"),
        (main_file("containerLogMonitorInterval: 2s"), "k.yaml:3: containerLogMonitorInterval: \"2s\" is too short"),
        (main_file("shutdownGracePeriod: 500ms"), "k.yaml:3: shutdownGracePeriod: \"500ms\" is too short"),
        (main_file("shutdownGracePeriodCriticalPods: 1s"), "k.yaml:3: the time for critical pods, 1s, is part of"),
        (
            main_file("shutdownGracePeriodByPodPriority: [{priority: 1}]\nshutdownGracePeriod: 1s"),
            "k.yaml:3: shutdown-grace-period-by-pod-priority cannot be combined",
        ),
        (
            main_file("shutdownGracePeriodByPodPriority: [{seconds: 1}]"),
            "k.yaml:3: shutdownGracePeriodByPodPriority: \"seconds\" cannot be read",
        ),
        (
            main_file("shutdownGracePeriodByPodPriority: [{shutdownGracePeriodSeconds: -1}]"),
            "k.yaml:3: shutdownGracePeriodByPodPriority: \"-1\" is negative",
        ),
        (
            flags("--image-credential-provider-config=/c"),
            "--image-credential-provider-config: credential providers also need image-credential-provider-bin-dir",
        ),
        (flags("--cpu-manager-policy=static"), "--cpu-manager-policy: nodeling has no CPU manager"),
        (
            flags("--feature-gates=A=true,MemoryQoS=true"),
            "--feature-gates=MemoryQoS: nodeling has no memory protection",
        ),
        (main_file("featureGates: {MemoryQoS: true}"), "k.yaml:3: featureGates.MemoryQoS: nodeling has no"),
        (main_file("memoryManagerPolicy: Static"), "k.yaml:3: memoryManagerPolicy: nodeling has no memory manager"),
        (main_file("topologyManagerPolicy: restricted"), "k.yaml:3: topologyManagerPolicy: nodeling has no"),
        (main_file("memorySwap: {swapBehavior: LimitedSwap}"), "k.yaml:3: memorySwap.swapBehavior: nodeling has no"),
        (main_file("defaultPodSysctls: {net.ipv4.ip_forward: '0'}"), "k.yaml:3: defaultPodSysctls: nodeling has no"),
    ] {
        let layers = [layer];
        let refusal = with_cri(&layers).checked().unwrap_err().to_string();
        assert!(refusal.starts_with(expected), "{refusal}");
        assert_eq!(resolve(&layers, Defaults::Nodeling).checked().unwrap().settings.containers, None);
    }
}

#[test]
fn only_the_winning_value_asks_for_a_feature() {
    let main = main_file("cpuManagerPolicy: static\nmemorySwap: {swapBehavior: LimitedSwap}\nstaticPodURL: http://m");
    let off = [main, drop_in("memorySwap: null\nstaticPodURL: ''"), flags("--cpu-manager-policy=none")];
    assert_eq!(warnings(&off), [""; 0]);
    let as_kubeadm_writes = "memorySwap: {}\nshutdownGracePeriod: 0s\ncrashLoopBackOff: {}\nfailSwapOn: false";
    assert_eq!(warnings(&[main_file(as_kubeadm_writes)]), [""; 0]);
}

#[test]
fn what_is_ignored_is_named_once() {
    let line = "--kubelet-cgroups=/k --kube-api-qps=5 --cluster-dns=dns --cgroup-driver=systemd --guard-taint";
    assert_eq!(
        warnings(&[main_file("staticPodURL: http://m\nsystemCgroups: /s\nregistryBurst: '3'"), flags(line)]),
        [
            "k.yaml:5: registryBurst: the kubelet refuses \"3\" here, and wants a number, without quotes",
            "these kubelet flags have no effect here: --kube-api-qps",
            "--guard-taint: a node that runs containers has no guard; to keep pods away, use register-with-taints",
            "--cluster-dns: \"dns\" is not an IP address; write one such as 192.0.2.7 or 2001:db8::7",
            "nodeling has no static pods from a URL, so it ignores staticPodURL",
            "nodeling has no cgroups for daemons, so it ignores --kubelet-cgroups, systemCgroups",
        ]
    );
}

#[test]
fn configz_has_them_only_where_they_are_in_force() {
    let layers = [flags("--cluster-dns=10.0.0.1 --resolv-conf= --cgroup-driver=systemd")];
    let configz = with_cri(&layers).configz();
    let shown = ["clusterDNS", "resolvConf", "cgroupDriver", "registryPullQPS", "healthzPort"];
    assert_eq!(
        serde_json::json!(shown.map(|field| &configz["kubeletconfig"][field])),
        serde_json::json!([["10.0.0.1"], "", "systemd", 5, 10248])
    );
    assert_eq!(configz["origins"]["clusterDNS"], "--cluster-dns");
    assert!(!resolve(&layers, Defaults::Nodeling).configz().to_string().contains("cgroupDriver"));
}

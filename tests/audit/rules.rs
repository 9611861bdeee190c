//! Each rule about settings fires, and is silent once its own fix is pasted.

use super::*;

fn machine(yaml: &str) -> Machine {
    Machine::new().with(yaml)
}

#[test]
fn sound_settings_have_no_findings() {
    // How full this machine's disk is, is not the test's to choose.
    assert_eq!(Machine::new().node_with(&["--ignore=signal-low"])["findings"], json!([]));
}

#[test]
fn nothing_reserved() {
    let finding = machine("{systemReserved: {}, kubeReserved: {pid: '100'}}").cure("nothing-reserved", "warning");
    holds(&finding["fix"], "kubeReserved:\n  cpu: \"90m\"\n  memory: \"1472Mi\"\n  pid: \"100\"");
}

#[test]
fn memory_margin() {
    let reserving = |memory| machine(&format!("{{systemReserved: {{}}, kubeReserved: {{memory: {memory}}}}}"));
    holds(&reserving("1538Mi").cure("memory-margin", "warning")["message"], "1.6Gi of 32Gi");
    silent(&reserving("1539Mi").node(), "memory-margin");
}

#[test]
fn memory_excess() {
    machine("systemReserved: {memory: 12Gi}").cure("memory-excess", "warning");
}

#[test]
fn cpu_withheld() {
    holds(&machine("systemReserved: {cpu: 701m}").cure("cpu-withheld", "warning")["message"], "801m of 8000m");
    silent(&machine("systemReserved: {cpu: 700m}").node(), "cpu-withheld");
    let pinned = machine("reservedSystemCPUs: 2-5");
    let fix = fired(&pinned.node(), "cpu-withheld", "warning")["fix"].clone();
    fired(&pinned.with(text(&fix)).node(), "cpu-withheld", "info");
}

#[test]
fn above_capacity() {
    for settings in [
        "systemReserved: {cpu: '9', memory: 40Gi, ephemeral-storage: 1Ei}",
        "evictionHard: {memory.available: 33Gi}",
        "reservedSystemCPUs: '7,8'",
    ] {
        machine(settings).cure("above-capacity", "error");
    }
}

#[test]
fn defaults_dropped() {
    let finding = machine("evictionHard: {memory.available: 300Mi}").cure("defaults-dropped", "warning");
    holds(&finding["message"], "nodefs.available, nodefs.inodesFree, imagefs.available and imagefs.inodesFree");
    holds(&finding["fix"], "memory.available: \"300Mi\"");
    let merged = machine("{evictionHard: {memory.available: 300Mi}, mergeDefaultEvictionSettings: true}");
    silent(&merged.node(), "defaults-dropped");
}

#[test]
fn signal_unguarded() {
    let off = |signal| machine(&format!("{{evictionHard: {{{signal}: 0%}}, mergeDefaultEvictionSettings: true}}"));
    off("memory.available").cure("signal-unguarded", "warning");
    off("nodefs.available").cure("signal-unguarded", "info");
}

#[test]
fn soft_never_fires() {
    for (hard, soft) in [("500Mi", "500Mi"), ("5%", "1Gi"), ("10%", "5%"), ("2Gi", "1%")] {
        let settings = json!({
            "evictionHard": {"memory.available": hard},
            "evictionSoft": {"memory.available": soft},
            "evictionSoftGracePeriod": {"memory.available": "1m"},
        });
        machine(&settings.to_string()).cure("soft-never-fires", "warning");
    }
}

#[test]
fn signal_low() {
    let machine = Machine::new();
    for (available, severities) in [(GI / 16, vec!["error"]), (GI, vec!["warning"]), (2 * GI, vec![])] {
        machine.tree.set_memory_used(32 * GI - available);
        let node = machine.node();
        let of_memory =
            findings(&node, "signal-low").into_iter().filter(|it| text(&it["message"]).starts_with("memory"));
        assert_eq!(of_memory.map(|it| text(&it["severity"])).collect::<Vec<_>>(), severities);
    }
}

#[test]
fn refused_setting() {
    for (settings, mended) in [
        ("kubeReserved: {cpu: 1, memory: 1Gi}", "memory: \"1Gi\""),
        ("evictionHard: {memory.available: 300mb}", "memory.available: \"300Mi\""),
        ("evictionSoft: {memory.available: 1Gi}", "evictionSoftGracePeriod:\n  memory.available: \"1m30s\""),
        ("maxPods: '50'", "maxPods: 50"),
        ("reservedSystemCPUs: 1", "reservedSystemCPUs: \"1\""),
    ] {
        let finding = machine(settings).cure("refused-setting", "error");
        holds(&finding["message"], "config.yaml:");
        holds(&finding["fix"], mended);
    }
}

#[test]
fn unknown_key() {
    holds(&fired(&machine("reservedCpus: '0'").node(), "unknown-key", "warning")["fix"], "to reservedSystemCPUs");
    holds(&fired(&machine("nodefs.available: 5%").node(), "unknown-key", "warning")["fix"], "indent");
    fired(&machine("somethingOfTheFuture: true").node(), "unknown-key", "info");
    silent(&machine("reservedSystemCPUs: '0'").node(), "unknown-key");
}

#[test]
fn no_effect() {
    fired(&machine("evictionHard: {containerfs.available: 5%}").node(), "no-effect", "info");
    silent(&machine("evictionHard: {imagefs.available: 5%}").node(), "no-effect");
}

#[test]
fn fractional_bytes() {
    holds(&machine("kubeReserved: {memory: 500m}").cure("fractional-bytes", "warning")["fix"], "\"500Mi\"");
    holds(&machine("kubeReserved: {memory: 1.1Gi}").cure("fractional-bytes", "warning")["fix"], "\"1127Mi\"");
    silent(&machine("kubeReserved: {memory: 1.5Gi}").node(), "fractional-bytes");
}

#[test]
fn flag_replaces_map() {
    let machine = Machine::new();
    let node = machine.node_with(&["--kube-reserved=cpu=300m"]);
    let flag = text(&fired(&node, "flag-replaces-map", "warning")["fix"]).lines().last().unwrap();
    assert_eq!(flag, "--kube-reserved=cpu=300m,memory=1Gi");
    silent(&machine.node_with(&[flag]), "flag-replaces-map");
}

#[test]
fn pod_cidr_too_small() {
    holds(&machine("podCIDR: 10.0.0.0/26").cure("pod-cidr-too-small", "warning")["fix"], "maxPods: 62");
    silent(&machine("podCIDR: 'fd00::/48'").node(), "pod-cidr-too-small");
}

#[test]
fn no_pod_pid_limit() {
    holds(&machine("podPidsLimit: -1").cure("no-pod-pid-limit", "info")["fix"], "podPidsLimit: 4096");
}

#[test]
fn pid_limits_overcommitted() {
    holds(&machine("podPidsLimit: 100000").cure("pid-limits-overcommitted", "warning")["fix"], "podPidsLimit: 38130");
    let small = Machine::new();
    small.tree.write("proc/sys/kernel/pid_max", "32768\n");
    holds(&fired(&small.node(), "pid-limits-overcommitted", "warning")["fix"], "kernel.pid_max=4194304");
}

#[test]
fn logs_unreserved() {
    let logging_to = |dir: &str| machine(&format!("{{systemReserved: {{memory: 2Gi}}, podLogsDir: {dir}}}"));
    logging_to("/var/lib/kubelet/logs").cure("logs-unreserved", "info");
    silent(&logging_to("/proc/logs").node(), "logs-unreserved");
}

#[test]
fn not_enforced() {
    machine("enforceNodeAllocatable: [none]").cure("not-enforced", "warning");
}

#[test]
fn a_providers_default_is_only_information() {
    let eks = |memory| {
        let hard = "{memory.available: 100Mi, nodefs.available: 10%, nodefs.inodesFree: 5%}";
        let reserved = format!("{{cpu: 90m, memory: {memory}, ephemeral-storage: 1Gi}}");
        machine(&format!("{{systemReserved: {{}}, kubeReserved: {reserved}, maxPods: 58, evictionHard: {hard}}}"))
            .node()
    };
    holds(&fired(&eks("893Mi"), "memory-margin", "info")["message"], "eks");
    fired(&eks("893Mi"), "defaults-dropped", "info");
    fired(&eks("890Mi"), "memory-margin", "warning");
}

#[test]
fn pasting_every_fix_in_any_order_leaves_no_warning_on_any_size() {
    let mut random = fastrand::Rng::with_seed(6);
    for _ in 0..25 {
        let mut pick = |choices: &[&'static str]| choices[random.usize(..choices.len())];
        let settings = json!({
            "systemReserved": {"cpu": pick(&["0", "50m", "900m"]), "memory": pick(&["0", "100m", "0.3Gi", "900Mi"])},
            "kubeReserved": {"cpu": pick(&["0", "0.1"]), "memory": pick(&["0", "20 MB"])},
            "evictionHard": {"memory.available": pick(&["0%", "100Mi", "2%"])},
        });
        let mut machine = machine(&settings.to_string());
        machine.tree.write("sys/devices/system/cpu/online", &format!("0-{}\n", (1 << random.u32(..8)) - 1));
        machine.tree.write("proc/meminfo", &format!("MemTotal: {} kB\n", 1_u64 << random.u32(21..31)));
        let fixes = |machine: &Machine| {
            let node = machine.node_with(&["--ignore=signal-low,logs-unreserved"]);
            let pressing = node["findings"].as_array().unwrap().iter().filter(|finding| finding["severity"] != "info");
            pressing.map(|finding| text(&finding["fix"]).to_owned()).collect::<Vec<_>>()
        };
        let mut pasted = fixes(&machine);
        random.shuffle(&mut pasted);
        machine = pasted.iter().fold(machine, |machine, fix| machine.with(fix));
        assert_eq!(fixes(&machine), [""; 0], "{settings} after {pasted:#?}");
    }
}

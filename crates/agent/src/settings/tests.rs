use std::time::Duration;

use nodeling_model::signal::Signal;

use super::*;
use crate::document::Document;

const HEADER: &str = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n";

pub(super) fn flags(line: &str) -> Layer {
    Layer::from_words(&line.split_whitespace().map(str::to_owned).collect::<Vec<_>>())
}

fn file(name: &str, text: &str, role: LayerKind) -> Layer {
    Layer::from_document(&Document::from_bytes(name, text).unwrap(), role).unwrap()
}

pub(super) fn main_file(body: &str) -> Layer {
    file("k.yaml", &format!("{HEADER}{body}"), LayerKind::Main)
}

pub(super) fn drop_in(body: &str) -> Layer {
    file("d.conf", &format!("{HEADER}{body}"), LayerKind::DropIn)
}

pub(super) fn toml(text: &str) -> Layer {
    file("/etc/n/c.toml", text, LayerKind::Main)
}

fn policy(layers: &[Layer]) -> NodePolicy {
    resolve(layers, Defaults::Nodeling).checked().unwrap().settings.policy
}

fn refusal(layer: Layer) -> String {
    resolve(&[layer], Defaults::Nodeling).checked().unwrap_err().to_string()
}

fn kinds(layers: &[Layer]) -> Vec<DiagnosticKind> {
    resolve(layers, Defaults::Kubelet).diagnostics.into_iter().map(|diagnostic| diagnostic.kind).collect()
}

#[test]
fn no_settings_give_the_model_s_defaults() {
    assert_eq!(policy(&[]), NodePolicy::default());
}

#[test]
fn the_example_file_has_every_key_at_its_default() {
    let example = include_str!("../../../../config.example.toml");
    let defaults = resolve(&[], Defaults::Nodeling).settings;
    assert_eq!(resolve(&[toml(example)], Defaults::Nodeling).checked().unwrap().settings, defaults);
    let with_examples = toml(&example.replace("\n#-", "\n"));
    let expected: Vec<Key> = Key::WITH_CONTAINERS.iter().copied().filter(|key| key.is_in_toml()).collect();
    assert_eq!(with_examples.keys().collect::<Vec<_>>(), expected);
    resolve(&[with_examples], Defaults::Nodeling).checked().unwrap();
}

#[test]
fn three_formats_say_the_same() {
    let from_flags = flags(
        "--max_pods 30 --system-reserved=cpu=1 --system-reserved memory=1Gi --eviction-hard=memory.available<5% \
         --register-node=false --register-with-taints=a=b:NoSchedule --node-lease-duration=8s",
    );
    let from_toml = toml(
        "max-pods = 30\nregister-node = false\nregister-with-taints = ['a=b:NoSchedule']\nnode-lease-duration = '8s'\n\
         system-reserved = { cpu = 1, memory = '1Gi' }\n[eviction-hard]\nmemory.available = '5%'",
    );
    let from_yaml = main_file(
        "maxPods: 30\nregisterNode: no\nregisterWithTaints: [{key: a, value: b, effect: NoSchedule}]\n\
         nodeLeaseDurationSeconds: 8\nsystemReserved: {cpu: '1', memory: 1Gi}\nevictionHard: {memory.available: 5%}",
    );
    let expected = policy(&[from_flags]);
    assert_eq!((expected.sizing.max_pods, expected.sizing.system_reserved.len(), expected.register), (30, 2, false));
    assert_eq!(policy(&[from_toml]), expected);
    assert_eq!(policy(&[from_yaml]), expected);
}

#[test]
fn default_thresholds_come_only_with_the_main_file() {
    let partial = "evictionHard: {pid.available: '100'}\n";
    let merging = format!("{partial}mergeDefaultEvictionSettings: true");
    for (layers, kubelet, nodeling) in [
        (vec![flags("")], 0, 5),
        (vec![drop_in("maxPods: 5")], 0, 5),
        (vec![drop_in(partial)], 1, 1),
        (vec![main_file("")], 5, 5),
        (vec![main_file("evictionHard: {}")], 0, 0),
        (vec![main_file(partial)], 1, 1),
        (vec![main_file(&merging)], 6, 6),
        (vec![main_file(partial), drop_in("mergeDefaultEvictionSettings: true")], 1, 1),
        (vec![main_file(""), drop_in(partial)], 6, 6),
        (vec![main_file(""), drop_in("evictionHard: {memory.available: null}")], 4, 4),
        (vec![main_file(&merging), flags("--eviction-hard=memory.available<1Gi")], 1, 1),
        (vec![flags("--eviction-hard=")], 0, 0),
    ] {
        let count = |defaults| resolve(&layers, defaults).settings.policy.eviction.hard.len();
        assert_eq!((count(Defaults::Kubelet), count(Defaults::Nodeling)), (kubelet, nodeling), "{layers:?}");
    }
}

#[test]
fn zero_in_a_file_means_the_default_but_not_in_a_flag() {
    let zeros = "maxPods: 0\nevictionPressureTransitionPeriod: 0s\nnodeStatusUpdateFrequency: 0s";
    assert_eq!(policy(&[main_file(zeros)]), NodePolicy::default());
    assert_eq!(policy(&[main_file("maxPods: 7"), drop_in(zeros)]), NodePolicy::default());
    assert_eq!(policy(&[flags("--max-pods=0")]).sizing.max_pods, 0);
    assert_eq!(policy(&[toml("max-pods = 0")]).sizing.max_pods, 0);
}

#[test]
fn only_a_main_kubelet_file_ties_the_report_frequency_to_the_update_frequency() {
    let report = |layer| policy(&[layer]).periods.status_report;
    assert_eq!(report(main_file("nodeStatusUpdateFrequency: 4s")), Duration::from_secs(4));
    assert_eq!(report(drop_in("nodeStatusUpdateFrequency: 4s")), Duration::from_secs(300));
    assert_eq!(report(flags("--node-status-update-frequency=4s")), Duration::from_secs(300));
}

#[test]
fn each_entry_keeps_its_origin() {
    let layers = [main_file("kubeReserved:\n  cpu: 1m\n  memory: 1Mi"), drop_in("kubeReserved:\n  cpu: 2m")];
    let resolved = resolve(&layers, Defaults::Kubelet);
    assert_eq!(resolved.origin_of(Key::KubeReserved, "memory").to_string(), "k.yaml:5");
    assert_eq!(resolved.origin_of(Key::KubeReserved, "cpu").to_string(), "d.conf:4");
}

#[test]
fn kubelet_pitfalls_have_their_own_diagnostic_kinds() {
    let lost = vec!["memory".to_owned()];
    let replaced = [main_file("kubeReserved: {cpu: 1m, memory: 1Mi}"), flags("--kube-reserved=cpu=2m")];
    assert_eq!(kinds(&replaced), [DiagnosticKind::MapReplaced { lost }]);
    let unknown = DiagnosticKind::UnknownKey { written: "reservedCpus".into(), nearest: Some("reservedSystemCPUs") };
    assert_eq!(kinds(&[main_file("reservedCpus: '0'")]), [unknown]);
    for body in ["kubeReserved: {cpu: 1}", "maxPods: '5'", "clusterDNS: 10.0.0.1"] {
        assert_eq!(kinds(&[main_file(body)]), [DiagnosticKind::KubeletRefuses], "{body}");
    }
    assert_eq!(kinds(&[main_file("maxPods: many")]), [DiagnosticKind::Invalid]);
    assert_eq!(
        kinds(&[main_file(""), flags("--network-plugin cni --port 1")]),
        [DiagnosticKind::UnknownFlag, DiagnosticKind::IgnoredFlags]
    );
    let partial = main_file("evictionHard: {memory.available: 1Mi, nodefs.available: 0%, imagefs.available: 1%}");
    assert_eq!(
        kinds(&[partial]),
        [DiagnosticKind::DefaultsDropped { signals: vec![Signal::NodeFsInodes, Signal::ImageFsInodes] }]
    );
}

#[test]
fn errors_name_the_source_the_value_and_the_fix() {
    for (layer, expected) in [
        (flags("--kube-reserved=memory=1GB"), "--kube-reserved: memory: \"1GB\" is not a quantity; did you mean 1Gi?"),
        (flags("--eviction-hard=pid.available>5"), "--eviction-hard: \"pid.available>5\" has no '<'; write SIGNAL<"),
        (flags("--eviction-soft=pid.available<5"), "--eviction-soft: pid.available: this needs a grace period"),
        (flags("--node-ip=10.0.0.1,10.0.0.2"), "--node-ip: give one address"),
        (flags("--max-pod=1"), "\"--max-pod\" is not a flag of kubelets since 1.29; did you mean --max-pods?"),
        (flags("--max-pods=-1 --runtime=runc"), "2 settings are wrong:\n  --runtime: "),
        (main_file("systemReserved:\n  mem: 1Gi"), "k.yaml:4: systemReserved.mem: this cannot be reserved"),
        (
            toml("\nreservedSystemCPUs = '0'"),
            "/etc/n/c.toml:2: unknown key \"reservedSystemCPUs\"; did you mean reserved-cpus?",
        ),
        (toml("[node-labels]\nmax-pods = 5"), "/etc/n/c.toml:2: node-labels.max-pods: this is a setting of its own"),
    ] {
        let refusal = refusal(layer);
        assert!(refusal.starts_with(expected), "{refusal}");
    }
}

#[test]
fn paths_in_toml_are_relative_to_the_file() {
    let settings = resolve(&[toml("kubeconfig = 'k'\nroot-dir = '/data'")], Defaults::Nodeling).settings;
    assert_eq!((settings.kubeconfig.unwrap(), settings.root_dir), ("/etc/n/k".into(), "/data".into()));
}

#[test]
fn stated_entries_override_a_profile_one_by_one() {
    let hardware =
        Hardware { cpus: (0..4).collect(), memory: 16 << 30, storage: Some(100 << 30), ..Hardware::default() };
    let profile: Profile = "gke".parse().unwrap();
    let resolved = resolve(&[flags("--kube-reserved=memory=1Gi")], Defaults::Nodeling);
    let resolved = resolved.with_profile(profile, &Instance::default(), &hardware);
    let reserved = &resolved.settings.policy.sizing.kube_reserved;
    assert_eq!((reserved["memory"].to_string(), reserved["cpu"].to_string()), ("1Gi".into(), "80m".into()));
    assert_eq!(resolved.origin_of(Key::KubeReserved, "cpu"), Origin::Profile(profile));
}

#[test]
fn credentials_are_discovered_in_order() {
    let scratch = tempfile::tempdir().unwrap();
    let (etc, state) = (scratch.path().join("etc"), scratch.path().join("state"));
    let line = format!("--kubeconfig-dir={} --state-dir={}", etc.display(), state.display());
    let found = || {
        let mut settings = resolve(&[flags(&line)], Defaults::Nodeling).settings;
        settings.discover_credentials();
        (settings.kubeconfig, settings.bootstrap_kubeconfig)
    };
    let create = |path: PathBuf| std::fs::create_dir_all(&path).map(|()| Some(path)).unwrap();
    assert_eq!(found(), (None, None));
    let token = create(etc.join("bootstrap-kubeconfig"));
    assert_eq!(found(), (Some(state.join("kubeconfig")), token.clone()));
    std::fs::remove_dir(token.unwrap()).unwrap();
    let issued = create(state.join("kubeconfig"));
    assert_eq!(found(), (issued, None));
    let given = create(etc.join("kubeconfig"));
    assert_eq!(found(), (given, None));
}

#[test]
fn configz_reads_back_as_the_same_settings() {
    let layer =
        flags("--kube-reserved=cpu=1 --register-with-taints=a:NoExecute --node-lease-duration=1m --max-pods=010");
    let resolved = resolve(&[layer], Defaults::Nodeling);
    let configz = resolved.configz();
    assert_eq!(configz["origins"]["maxPods"], "--max-pods");
    assert_eq!(configz["nodeling"]["guardTaint"], true);
    let trees = Document::from_bytes("configz", configz["kubeletconfig"].to_string()).unwrap().trees().unwrap();
    let again = resolve(&[Layer::from_tree(&trees[0], LayerKind::Main)], Defaults::Kubelet);
    assert_eq!((again.settings, again.diagnostics), (resolved.settings, Vec::new()));
}

#[test]
fn a_removed_flag_is_refused_from_its_release_on_and_never_stops_nodeling() {
    for (flag, removed) in nodeling_model::release::removed_flags() {
        let line = |minor: u16| [flags(&format!("--{flag}=true --kubernetes-version=1.{minor}"))];
        let is_refused = |minor| kinds(&line(minor)).contains(&DiagnosticKind::RemovedFlag);
        assert!(!is_refused(removed.minor - 1) && is_refused(removed.minor) && is_refused(99), "{flag}");
        resolve(&line(removed.minor), Defaults::Nodeling).checked().unwrap();
    }
}

#[test]
fn an_added_key_is_known_from_its_release_on() {
    for (key, added) in nodeling_model::release::added_keys() {
        let found =
            |minor: u16| kinds(&[main_file(&format!("{key}:")), flags(&format!("--kubernetes-version=1.{minor}"))]);
        assert_eq!((found(added.minor - 1), found(added.minor)), (vec![DiagnosticKind::LaterKey], vec![]), "{key}");
    }
}

#[test]
fn a_key_that_the_release_ignores_has_no_effect_and_no_wrong_value() {
    let of = |version: &str| flags(&format!("--kubernetes-version={version}"));
    let wrong = main_file("tlsCurvePreferences: 23");
    assert_eq!(kinds(&[wrong.clone(), of("1.35")]), [DiagnosticKind::LaterKey]);
    assert_eq!(kinds(&[wrong, of("1.36")]), [DiagnosticKind::KubeletRefuses]);

    let merging = main_file("mergeDefaultEvictionSettings: true\nevictionHard: {memory.available: 1Gi}");
    let count =
        |version, defaults| resolve(&[merging.clone(), of(version)], defaults).settings.policy.eviction.hard.len();
    assert_eq!(
        [count("1.32", Defaults::Kubelet), count("1.33", Defaults::Kubelet), count("1.32", Defaults::Nodeling)],
        [1, 5, 5]
    );
}

#[test]
fn a_release_may_be_an_unquoted_number() {
    let settings = resolve(&[toml("kubernetes-version = 1.30")], Defaults::Nodeling).checked().unwrap().settings;
    assert_eq!(settings.version, "1.30".parse().ok());
}

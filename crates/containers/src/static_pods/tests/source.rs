//! From a directory to the pods that are wanted.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use nodeling_agent::pods::StaticPodSet;
use serde_json::json;
use tempfile::TempDir;

use super::manifest;
use crate::pod::WholePod;
use crate::scripted_runtime::PATIENCE;
use crate::static_pods::changes::Changes;
use crate::static_pods::found::FoundStaticPod;
use crate::static_pods::source::Source;

struct Host(TempDir);

impl Host {
    fn with(files: &[(&str, &str)]) -> Self {
        let host = Self(tempfile::tempdir().unwrap());
        fs::create_dir(host.path("")).unwrap();
        files.iter().for_each(|(name, text)| host.write(name, text));
        host
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join("manifests").join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    fn source(&self, found: &[FoundStaticPod]) -> Source {
        Source::new(self.path(""), self.0.path(), "node", found.to_vec())
    }
}

/// A pod that was started from a file read this many hours from now.
fn running(uid: &str, hours: i64) -> FoundStaticPod {
    FoundStaticPod {
        namespace: "default".to_owned(),
        name: "a-node".to_owned(),
        uid: uid.to_owned(),
        is_running: true,
        seen: Some(Timestamp::now() + SignedDuration::from_hours(hours)),
        spec: json!({"containers": [{"name": "main"}]}),
        ..FoundStaticPod::default()
    }
}

fn read(source: &mut Source) -> StaticPodSet<WholePod> {
    source.read(&mut |_| false).expect("a change")
}

fn wanted(set: &StaticPodSet<WholePod>) -> Vec<&str> {
    set.wanted.iter().map(|pod| &*pod.spec.metadata().uid).collect()
}

fn left_over(set: &StaticPodSet<WholePod>) -> Vec<&str> {
    set.left_over.iter().map(|pod| &*pod.metadata().uid).collect()
}

#[test]
fn what_is_no_manifest_stops_no_other_and_is_complained_of_once() {
    let host = Host::with(&[("a", &manifest("a", "", "")), (".b", &manifest("b", "", "")), ("notes", "hello")]);
    host.write("large", &"#".repeat(2 << 20));
    fs::create_dir(host.path("backups")).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, host.path("pipe"), 0o600.into()).unwrap();
    let mut source = host.source(&[]);
    let set = read(&mut source);
    assert_eq!(set.wanted.iter().map(|pod| &pod.spec.metadata().name).collect::<Vec<_>>(), ["a-node"]);
    assert!(set.is_complete && set.wanted[0].spec.trimmed.is_critical());
    assert_eq!(source.take_warnings().len(), 3);
    assert!(source.read(&mut |_| false).is_none() && source.take_warnings().is_empty());
}

#[test]
fn the_path_may_be_one_file_or_missing() {
    let host = Host::with(&[("a", &manifest("a", "", "")), ("b", &manifest("b", "", ""))]);
    for (name, count) in [("a", 1), ("none", 0)] {
        let set = read(&mut Source::new(host.path(name), host.0.path(), "node", Vec::new()));
        assert_eq!((set.wanted.len(), set.is_complete), (count, true));
    }
}

#[test]
fn a_broken_edit_keeps_the_pod_even_through_a_restart_and_a_removal_does_not() {
    let host = Host::with(&[("a", &manifest("a", "", ""))]);
    let mut source = host.source(&[]);
    let uid = wanted(&read(&mut source))[0].to_owned();
    host.write("a", "kind: [");
    assert_eq!(wanted(&read(&mut source)), [&uid]);
    assert!(source.take_warnings()[0].starts_with("the static pod default/a-node stays as it was: "));
    assert_eq!(wanted(&read(&mut host.source(&[running(&uid, -1)]))), [&uid]);

    fs::remove_file(host.path("a")).unwrap();
    let set = read(&mut host.source(&[running(&uid, -1)]));
    assert_eq!((wanted(&set), left_over(&set)), (vec![], vec![&*uid]));
    assert_eq!(set.left_over[0].container(0).image.as_deref(), Some("present:1"), "it is stopped by its own spec");
    assert_eq!(fs::read_dir(host.0.path().join("static-pods")).unwrap().count(), 0);
}

#[test]
fn a_second_file_of_one_pod_takes_over_only_when_the_first_goes() {
    let host = Host::with(&[("m", &manifest("a", "", ""))]);
    let mut source = host.source(&[]);
    let first = read(&mut source);
    host.write("a", &manifest("a", "", "args: [old]"));
    assert_eq!(wanted(&read(&mut source)), wanted(&first));
    assert!(source.take_warnings()[0].contains("/a is ignored, as the static pod default/a-node comes from "));
    fs::remove_file(host.path("m")).unwrap();
    assert!(read(&mut source).wanted[0].spec.container(0).args.is_some());
}

#[test]
fn a_kubelets_pod_keeps_its_uid_for_as_long_as_its_file_says_the_same() {
    let host = Host::with(&[("a", &manifest("a", "", ""))]);
    let set = read(&mut host.source(&[running("kubelets", -1)]));
    assert_eq!(left_over(&set), ["kubelets"], "the file is newer than the pod");

    let found = [running("kubelets", 1)];
    let set = read(&mut host.source(&found));
    assert_eq!((wanted(&set), left_over(&set)), (vec!["kubelets"], vec![]));
    assert_eq!(set.wanted[0].spec.annotations["kubernetes.io/config.hash"], "kubelets");
    host.write("a", &manifest("a", "# A comment", ""));
    assert_eq!(wanted(&read(&mut host.source(&[running("kubelets", -1)]))), ["kubelets"]);

    host.write("a", &manifest("a", "", "args: [new]"));
    let set = read(&mut host.source(&found));
    assert!(wanted(&set) != ["kubelets"] && left_over(&set) == ["kubelets"]);
}

#[test]
fn the_pod_of_a_kubelet_that_has_been_back_outranks_ours_that_it_stopped() {
    let host = Host::with(&[("a", &manifest("a", "", ""))]);
    let ours = wanted(&read(&mut host.source(&[])))[0].to_owned();
    let stopped = FoundStaticPod { is_running: false, ..running(&ours, 1) };
    assert_eq!(wanted(&read(&mut host.source(std::slice::from_ref(&stopped)))), [&ours]);
    let set = read(&mut host.source(&[stopped, running("kubelets", 1)]));
    assert_eq!((wanted(&set), left_over(&set)), (vec!["kubelets"], vec![ours.as_str()]));
}

/// As the API server stores `manifest("a", "", "resources: {limits: {cpu: 0.5}}")`.
fn mirrored(hours: i64) -> FoundStaticPod {
    let size = json!({"cpu": "500m"});
    let main = json!({
        "name": "main", "image": "present:1", "imagePullPolicy": "IfNotPresent", "resources": {"limits": size, "requests": size},
        "terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File",
    });
    let spec = json!({
        "containers": [main], "dnsPolicy": "ClusterFirst", "enableServiceLinks": true, "nodeName": "node", "priority": 0,
        "restartPolicy": "Always", "schedulerName": "default-scheduler", "securityContext": {},
        "terminationGracePeriodSeconds": 30,
    });
    FoundStaticPod { mirror_spec: Some(spec), containers: vec!["main".to_owned()], ..running("kubelets", hours) }
}

#[test]
fn the_mirror_tells_a_touched_file_from_an_edited_one() {
    let sized = |more| format!("resources: {{limits: {{cpu: 0.5}}}}\n    {more}");
    for (text, hours, is_kept) in [
        (manifest("a", "", &sized("")), -1, true),
        (manifest("a", "hostPID: false", &sized("args: []")), -1, true),
        (manifest("a", "", "resources: {limits: {cpu: 0.6}}"), -1, false),
        (manifest("a", "", ""), -1, false),
        (manifest("a", "", &sized("securityContext: {runAsUser: 0}")), -1, false),
        (manifest("a", "enableServiceLinks: false", &sized("")), -1, false),
        // The file is older than the pod, so admission has changed the mirror.
        (manifest("a", "", ""), 1, true),
        // But these are no work of admission.
        (manifest("a", "", &sized("args: [new]")), 1, false),
        (manifest("a", "", &sized("")).replace("name: main", "name: other"), 1, false),
        (manifest("a", "", &sized("")).replace("metadata:", "metadata:\n  labels: {new: label}"), 1, false),
    ] {
        let set = read(&mut Host::with(&[("a", &text)]).source(&[mirrored(hours)]));
        assert_eq!((wanted(&set) == ["kubelets"], set.left_over.is_empty()), (is_kept, is_kept), "{hours}: {text}");
    }
}

#[test]
fn of_two_files_the_one_that_the_kubelet_ran_is_adopted_and_a_preview_writes_nothing() {
    let host =
        Host::with(&[("a", &manifest("a", "", "")), ("b", &manifest("a", "", "resources: {limits: {cpu: 0.5}}"))]);
    let preview = host.source(&[mirrored(1)]).preview();
    assert!(preview.wanted[0].uid == "kubelets" && preview.wanted[0].file.ends_with("/b"));
    assert!(!host.0.path().join("static-pods").exists());
}

#[test]
fn a_kubelets_pod_is_left_alone_while_a_file_that_may_be_its_own_is_refused() {
    let host = Host::with(&[("a", "kind: [")]);
    let mut source = host.source(&[running("kubelets", 1)]);
    let set = read(&mut source);
    assert!(set.left_over.is_empty() && !set.is_complete);
    fs::remove_file(host.path("a")).unwrap();
    let set = read(&mut source);
    assert!(left_over(&set) == ["kubelets"] && set.is_complete);
}

#[tokio::test]
async fn the_kernel_tells_of_a_new_directory_and_of_a_file_until_its_writer_has_finished() {
    let host = Host(tempfile::tempdir().unwrap());
    let mut changes = Changes::new(host.path(""));
    let settle = async |changes: &mut Changes| {
        tokio::time::timeout(PATIENCE, changes.wait(Duration::from_secs(3600))).await.expect("an event");
        changes.watch();
    };
    changes.watch();
    fs::create_dir(host.path("")).unwrap();
    settle(&mut changes).await;
    let mut file = fs::File::create(host.path("a")).unwrap();
    file.write_all(manifest("a", "", "").as_bytes()).unwrap();
    settle(&mut changes).await;
    let mut source = host.source(&[]);
    assert!(source.read(&mut |file| changes.is_being_written(file)).unwrap().wanted.is_empty());
    drop(file);
    settle(&mut changes).await;
    assert_eq!(source.read(&mut |file| changes.is_being_written(file)).unwrap().wanted.len(), 1);
}

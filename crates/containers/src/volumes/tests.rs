//! A pod's volumes while the API server is away.

use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::PodVolumes;
use super::atomic_writer::{Payload, ProjectedFile};
use super::claim::{Binding, PersistentSource};
use super::empty_dir::{EmptyDir, Medium};
use super::host_path::HostPath;
use super::layout::{Plugin, PodDirectory};
use crate::pod::WholePod;
use crate::scripted_runtime::ScriptedRuntime;

const POD: &str = "
metadata: {name: p, namespace: ns, uid: u}
spec:
  containers: [{name: main, volumeMounts: [{name: config, mountPath: /c}, {name: data, mountPath: /d}]}]
  volumes:
  - {name: config, configMap: {name: c, optional: true}}
  - {name: data, persistentVolumeClaim: {claimName: claim}}
  - {name: unused, secret: {secretName: s}}
";

fn set_up_as_an_earlier_agent(directory: &PodDirectory) {
    let config = EmptyDir::new(directory, Plugin::ConfigMap, "config", Medium::Disk, None);
    config.set_up().unwrap();
    let mut payload = Payload::default();
    payload.insert("key", ProjectedFile { data: "old".into(), mode: 0o644, owner: None }).unwrap();
    payload.write(&config.path, None).unwrap();
    let source = PersistentSource::HostPath(HostPath { path: "/data".to_owned(), kind: String::new() });
    Binding { volume_name: "pv".to_owned(), source, group: Some(77) }.save(&directory.bindings().join("data")).unwrap();
}

#[tokio::test]
async fn only_volumes_that_were_set_up_before_become_ready() {
    let runtime = ScriptedRuntime::start();
    let (dependencies, pod) = (runtime.dependencies(), Arc::new(WholePod::from_yaml(POD)));
    let pods = watch::Sender::new(pod.clone());
    let new =
        || PodVolumes::new(dependencies.clone(), Arc::new(dependencies.cluster.objects_of(&pod)), pods.subscribe());

    let (volumes, stop) = (new(), CancellationToken::new());
    let reported = async {
        std::future::poll_fn(|context| dependencies.recorder.poll_changed(context)).await;
        stop.cancel();
    };
    tokio::join!(volumes.run(&stop), reported);
    assert_eq!(dependencies.recorder.take_events()[0].reason, "FailedMount");
    assert!(volumes.ready().now_or_never().is_none());

    let directory = PodDirectory(dependencies.paths.pod("u"));
    set_up_as_an_earlier_agent(&directory);
    let (volumes, stop) = (new(), CancellationToken::new());
    tokio::join!(volumes.run(&stop), volumes.ready().map(|()| stop.cancel()));
    let mounts = volumes.mounts(&pod, 0, &[]).await.unwrap();
    assert_eq!(std::fs::read_to_string(format!("{}/key", mounts[0].host_path)).unwrap(), "old");
    assert_eq!((mounts[0].readonly, mounts[1].readonly, mounts[1].host_path.as_str()), (true, false, "/data"));
    assert_eq!(volumes.supplemental_groups(&pod), [77]);
}

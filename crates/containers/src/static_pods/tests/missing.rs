//! A directory of manifests that comes late.

use std::fs;
use std::time::Duration;

use super::manifest;
use crate::scripted_runtime::PATIENCE;
use crate::static_pods::changes::Changes;
use crate::static_pods::found::FoundStaticPod;
use crate::static_pods::missing::MissingPath;
use crate::static_pods::source::Source;

#[test]
fn running_pods_are_held_until_their_directory_has_been_seen() {
    let root = tempfile::tempdir().unwrap();
    let path = root.path().join("manifests");
    let missing = |is_running| {
        let found = FoundStaticPod { uid: "a".to_owned(), is_running, ..Default::default() };
        MissingPath::new(path.clone(), root.path(), &[found])
    };
    assert!(missing(false).hold().is_none());
    let mut missing = missing(true);
    for _ in 0..2 {
        let set = missing.hold().unwrap();
        assert!(set.wanted.is_empty() && set.left_over.is_empty() && !set.is_complete);
    }
    fs::create_dir(&path).unwrap();
    assert!(missing.hold().is_none());
    fs::remove_dir(&path).unwrap();
    assert!(missing.hold().is_none(), "now it was removed on purpose");
}

#[test]
fn a_path_that_named_one_file_holds_nothing() {
    let root = tempfile::tempdir().unwrap();
    let path = root.path().join("pod.yaml");
    fs::write(&path, manifest("a", "", "")).unwrap();
    let set = Source::new(path.clone(), root.path(), "node", Vec::new()).read(&mut |_| false).unwrap();
    let uid = set.wanted[0].spec.metadata().uid.clone();
    fs::remove_file(&path).unwrap();
    let found = FoundStaticPod { uid, is_running: true, ..Default::default() };
    assert!(MissingPath::new(path, root.path(), &[found]).hold().is_none());
}

#[tokio::test]
async fn the_kernel_tells_of_each_directory_on_the_way() {
    let root = tempfile::tempdir().unwrap();
    let mut changes = Changes::new(root.path().join("kubernetes/manifests"));
    for created in ["kubernetes", "kubernetes/manifests"] {
        changes.watch();
        fs::create_dir(root.path().join(created)).unwrap();
        tokio::time::timeout(PATIENCE, changes.wait(Duration::from_secs(3600))).await.expect(created);
    }
}

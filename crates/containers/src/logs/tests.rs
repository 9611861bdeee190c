//! Following and rotating real files, with a runtime that reopens them.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use nodeling_model::lifecycle::SandboxState;
use tokio::sync::watch;
use tokio::time::timeout;
use tonic::Code;

use super::*;
use crate::log_files::{BLOCK_BYTES, OpenLogs};
use crate::pod::WholePod;
use crate::pod_state::{ContainerRecord, PodState};
use crate::registry::PodView;
use crate::runs::{ContainerRun, Exit};
use crate::scripted_runtime::{Fault, PATIENCE, ScriptedRuntime, eventually};

/// One running container, whose log may have four files.
struct Fixture {
    runtime: ScriptedRuntime,
    shared: Arc<Shared>,
    state: watch::Sender<PodState>,
    id: String,
    log: PathBuf,
}

impl Fixture {
    async fn new() -> Self {
        let mut runtime = ScriptedRuntime::start();
        runtime.settings.container_log_max_files = 4;
        runtime.settings.container_log_max_size = 100;
        runtime.settings.container_log_monitor_interval = Duration::from_millis(5);
        let shared = runtime.shared().await;
        let run = ContainerRun::read("", runtime.run_container("pod", "image").await).await;
        let (id, log) = (run.id.clone(), run.log_path.clone());
        let pod = WholePod::from_yaml("{metadata: {namespace: ns, name: pod}, spec: {containers: [{name: main}]}}");
        let containers = vec![ContainerRecord { current: Some(Arc::new(run)), ..ContainerRecord::default() }];
        let state =
            watch::Sender::new(PodState { sandbox_state: SandboxState::Ready, containers, ..PodState::default() });
        shared.pods.add(PodView { pod: watch::channel(Arc::new(pod)).1, state: state.subscribe() });
        Self { runtime, shared, state, id, log }
    }

    fn print(&self, text: &str) {
        let line = format!("2026-01-02T03:04:05Z stdout F {text}\n");
        File::options().append(true).open(&self.log).unwrap().write_all(line.as_bytes()).unwrap();
    }

    fn exit(&self) {
        let exit = |state: &mut PodState| {
            Arc::make_mut(state.containers[0].current.as_mut().unwrap()).exit = Some(Exit::default())
        };
        self.state.send_modify(exit);
    }

    async fn open(&self, query: &str) -> mpsc::Receiver<Bytes> {
        open(&self.shared, "ns", "pod", "main", query).await.unwrap()
    }

    async fn rotate(&self, second: i64) -> bool {
        let now = Timestamp::from_second(second).unwrap();
        rotation::rotate(&self.shared.dependencies, &self.id, self.log.clone(), now).await.is_ok()
    }

    /// What follows `0.log` in each name, with `T` for all of a time but its last digit.
    fn files(&self) -> Vec<String> {
        let mut names = crate::garbage::names_in(self.log.parent().unwrap()).unwrap();
        names.sort();
        names.iter().map(|name| name.replace("0.log", "").replace("19700101-00000", "T")).collect()
    }

    fn rotated(&self, suffix: &str) -> PathBuf {
        self.log.with_file_name(format!("0.log.19700101-00000{suffix}"))
    }
}

async fn next(log: &mut mpsc::Receiver<Bytes>) -> Option<String> {
    let piece = timeout(PATIENCE, log.recv()).await.unwrap()?;
    assert!(piece.len() <= 2 * BLOCK_BYTES);
    Some(String::from_utf8(piece.into()).unwrap())
}

async fn rest(mut log: mpsc::Receiver<Bytes>) -> String {
    let mut text = String::new();
    while let Some(piece) = next(&mut log).await {
        text += &piece;
    }
    text
}

#[tokio::test]
async fn a_huge_line_comes_in_small_pieces() {
    let (fixture, huge) = (Fixture::new().await, "x".repeat(1_500_000));
    ["first", &huge, "last"].iter().for_each(|text| fixture.print(text));
    assert!(rest(fixture.open("tailLines=2").await).await == format!("{huge}\nlast\n"));
    assert_eq!(rest(fixture.open("follow=true&limitBytes=8").await).await, "first\nxx");
}

#[tokio::test]
async fn following_goes_through_a_rotation_and_ends_with_the_last_lines() {
    let fixture = Fixture::new().await;
    ["old", "one"].iter().for_each(|text| fixture.print(text));
    let mut log = fixture.open("follow=true&tailLines=1").await;
    assert_eq!(next(&mut log).await.unwrap(), "one\n");
    for (second, text) in [(1, "two"), (2, "three")] {
        assert!(fixture.rotate(second).await);
        fixture.print(text);
        assert_eq!(next(&mut log).await.unwrap(), format!("{text}\n"));
    }
    fixture.print("last");
    fixture.exit();
    assert_eq!(rest(log).await, "last\n");
    assert_eq!(rest(fixture.open("follow=true").await).await, "three\nlast\n");
}

#[tokio::test]
async fn a_client_that_reads_nothing_delays_no_other_and_misses_no_plain_file() {
    let (fixture, long) = (Fixture::new().await, "x".repeat(4 * BLOCK_BYTES));
    fixture.print(&long);
    let slow = fixture.open("follow=true").await;
    for (second, text) in [(1, "two"), (2, "three")] {
        assert!(fixture.rotate(second).await);
        fixture.print(text);
        assert_eq!(rest(fixture.open("").await).await, format!("{text}\n"));
    }
    fixture.exit();
    assert!(rest(slow).await == format!("{long}\ntwo\nthree\n"));
}

#[tokio::test]
async fn many_followers_share_one_inotify_instance_and_end_when_they_leave() {
    let fixture = Fixture::new().await;
    let mut logs = futures_util::future::join_all((0..150).map(|_| fixture.open("follow=true"))).await;
    for text in ["one", "two"] {
        fixture.print(text);
        for log in &mut logs {
            assert_eq!(next(log).await.unwrap(), format!("{text}\n"));
        }
    }
    let descriptors =
        std::fs::read_dir("/proc/self/fd").unwrap().filter_map(|entry| entry.ok()?.path().read_link().ok());
    // Tests that run beside this one have instances of their own.
    assert!((1..20).contains(&descriptors.filter(|target| target.as_os_str() == "anon_inode:inotify").count()));
    drop(logs);
    eventually("the followers to end", || fixture.state.receiver_count() == 1).await;
}

#[tokio::test]
async fn a_link_that_replaces_the_log_is_not_followed() {
    let fixture = Fixture::new().await;
    let outside = fixture.runtime.settings.root_dir.join("outside");
    std::fs::write(&outside, "2026-01-02T03:04:05Z stdout F private\n").unwrap();
    let following = fixture.open("follow=true").await;
    std::fs::remove_file(&fixture.log).unwrap();
    std::os::unix::fs::symlink(&outside, &fixture.log).unwrap();
    assert_eq!(rest(following).await, "failed to read the log file: not a regular file\n");
    let refusal = format!("unable to retrieve container logs for scripted://{}: not a regular file", fixture.id);
    assert_eq!(open(&fixture.shared, "ns", "pod", "main", "").await.unwrap_err(), (StatusCode::BAD_REQUEST, refusal));
    // Nor is its target compressed into the directory.
    assert!(fixture.rotate(1).await && fixture.rotate(2).await);
    assert_eq!(fixture.files(), ["", ".T1", ".T2"]);
}

#[tokio::test]
async fn rotation_compresses_older_files_and_removes_the_excess_and_what_a_crash_left() {
    let fixture = Fixture::new().await;
    for second in 1..=3 {
        fixture.print(&format!("before {second}"));
        assert!(fixture.rotate(second).await);
    }
    assert_eq!(fixture.files(), ["", ".T1.gz", ".T2.gz", ".T3"]);
    std::fs::write(fixture.rotated("2"), "already compressed").unwrap();
    std::fs::write(fixture.rotated("3.tmp"), "half compressed").unwrap();
    assert!(fixture.rotate(4).await);
    assert_eq!(fixture.files(), ["", ".T2.gz", ".T3.gz", ".T4"]);
    for second in [2, 3] {
        let compressed = File::open(fixture.rotated(&format!("{second}.gz"))).unwrap();
        let text = std::io::read_to_string(flate2::read::GzDecoder::new(compressed)).unwrap();
        assert_eq!(text, format!("2026-01-02T03:04:05Z stdout F before {second}\n"));
    }
}

#[tokio::test]
async fn a_reopen_that_fails_loses_no_file() {
    let fixture = Fixture::new().await;
    fixture.print("kept");
    fixture.runtime.once("ReopenContainerLog", "", Fault::Fail(Code::Unknown, "busy"));
    assert!(!fixture.rotate(1).await);
    assert_eq!((fixture.files(), rest(fixture.open("").await).await), (vec![String::new()], "kept\n".to_owned()));
    fixture.runtime.once("ReopenContainerLog", "", Fault::LoseAnswer);
    assert!(!fixture.rotate(2).await);
    assert_eq!(fixture.files(), ["", ".T2"]);
}

#[tokio::test]
async fn the_monitor_finishes_a_rotation_that_was_cut_off_and_asks_the_runtime_only_about_logs_that_are_due() {
    let fixture = Fixture::new().await;
    let quiet = fixture.runtime.run_container("quiet", "image").await;
    let logs: watch::Sender<OpenLogs> =
        watch::Sender::new([(fixture.id.clone(), fixture.log.clone()), (quiet.id, quiet.log_path.into())].into());
    fixture.print("kept");
    std::fs::rename(&fixture.log, fixture.rotated("1")).unwrap();
    assert_eq!(rest(fixture.open("").await).await, "kept\n");
    let checks = async {
        eventually("a new log", || fixture.files() == ["", ".T1"]).await;
        fixture.print(&"x".repeat(100));
        eventually("a rotation", || matches!(&fixture.files()[..], [log, old, _] if log.is_empty() && old == ".T1.gz"))
            .await;
        fixture.runtime.state().crash("pod/main");
        fixture.print(&"x".repeat(100));
        eventually("the exit to be noticed", || !logs.borrow().contains_key(&fixture.id)).await;
    };
    tokio::select! {
        never = rotation::run(&fixture.shared.dependencies, &logs) => match never {},
        () = checks => {}
    }
    assert_eq!(["ContainerStatus", "ReopenContainerLog"].map(|method| fixture.runtime.calls(method)), [3, 2]);
}

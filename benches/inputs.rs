//! How time and memory grow with the size of each kind of file.

use std::process::{Command, ExitCode, Stdio};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde_json::{Value, json};

use crate::bare;
use crate::measure::{MIB, Scores, median};
use crate::support::process::{NODELING, Run, clean, nodeling};
use crate::support::{repo, text};

/// This program's first argument when it is only to weigh another.
pub const WEIGH: &str = "--weigh";
const ROUNDS: usize = 5;
/// Ten times, and a fifth for noise.
const LINEAR: f64 = 12.0;

struct Kind<'a> {
    name: &'static str,
    /// A large real size.
    usual: usize,
    file: &'a dyn Fn(usize) -> String,
    /// The file's path goes last.
    args: &'a [&'a str],
}

pub fn run(scores: &mut Scores) {
    let capture = format!("--host-capture={}", repo("examples/host.toml"));
    let node = nodeling(["show", &capture, "--hostname-override=NAME", "-o=json"]).outcome().exits(0).stdout;
    let named = |index| {
        serde_json::from_str::<Value>(&node.replace("\"name\": \"name\"", &format!("\"name\": \"n{index}\""))).unwrap()
    };
    let list = |count, item: &dyn Fn(usize) -> Value| json!({"apiVersion": "v1", "kind": "List", "items": (0..count).map(item).collect::<Value>()});
    let saved = |index| {
        let mut pod = bare::pod(index);
        (pod["metadata"]["uid"], pod["status"]) = (json!(index.to_string()), json!({"phase": "Running"}));
        pod
    };
    let yaml = |value: Value| serde_saphyr::to_string(&value).unwrap();
    let lines = |count, line: &dyn Fn(usize) -> String| (0..count).map(line).collect::<String>();
    let (audit, plan) = (["audit", "--fail-on=never", "-o=json", "-f"], ["plan", "--instance=m5.*", "-f"]);
    let header = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nfeatureGates:\n";
    let kinds = [
        Kind { name: "nodes in JSON", usual: 5000, file: &|count| list(count, &named).to_string(), args: &audit },
        Kind { name: "nodes in YAML", usual: 1000, file: &|count| yaml(list(count, &named)), args: &audit },
        Kind { name: "pods in JSON", usual: 15_000, file: &|count| list(count, &saved).to_string(), args: &plan },
        Kind {
            name: "manifests in YAML",
            usual: 1000,
            file: &|count| lines(count, &|index| format!("---\n{}", yaml(bare::pod(index)))),
            args: &plan,
        },
        Kind {
            name: "catalogue rows",
            usual: 1000,
            file: &|count| {
                "name,cpu,memory,price\n".to_owned()
                    + &lines(count, &|n| format!("t{n},{},{}Gi,1\n", 2 + n % 64, 8 + n % 99))
            },
            args: &["plan", "--pod=cpu=1", "--replicas=100", "--catalogue"],
        },
        Kind {
            name: "labels in TOML",
            usual: 200,
            file: &|count| "[node-labels]\n".to_owned() + &lines(count, &|index| format!("key-{index} = 'value'\n")),
            args: &["show", &capture, "--config"],
        },
        Kind {
            name: "KubeletConfiguration keys",
            usual: 200,
            file: &|count| header.to_owned() + &lines(count, &|index| format!("  Gate{index}: true\n")),
            args: &["audit", &capture, "--fail-on=never", "--config"],
        },
    ];
    for kind in kinds {
        let [small, large] = [kind.usual, kind.usual * 10].map(|count| cost(&kind, count));
        scores.at_most(&format!("time for ten times the {}", kind.name), large[0] / small[0], LINEAR);
        scores.at_most(&format!("memory for ten times the {}", kind.name), large[1] / small[1], LINEAR);
    }
}

/// CPU seconds, and peak MiB.
fn cost(kind: &Kind, count: usize) -> [f64; 2] {
    let (file, content) = (tempfile::NamedTempFile::new().unwrap(), (kind.file)(count));
    std::fs::write(&file, &content).unwrap();
    let weighed = |_| {
        let mut command = clean(std::env::current_exe().unwrap());
        let figures = command.args([WEIGH, NODELING]).args(kind.args).arg(text(file.path())).outcome().exits(0).json();
        serde_json::from_value::<[f64; 2]>(figures).unwrap()
    };
    let rounds: Vec<_> = (0..ROUNDS).map(weighed).collect();
    let [seconds, memory] = [0, 1].map(|column| median(rounds.iter().map(|round| round[column]).collect()));
    println!("{count} {} ({:.2} MiB): {seconds:.3} s, {memory:.1} MiB", kind.name, content.len() as f64 / MIB);
    [seconds, memory]
}

/// The kernel keeps one peak for all of a process's children, so each command needs a parent of its own.
pub fn weigh(command: &[String]) -> ExitCode {
    assert!(Command::new(&command[0]).args(&command[1..]).stdout(Stdio::null()).status().unwrap().success());
    let used = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
    let seconds = (used.user_time() + used.system_time()).num_microseconds() as f64 / 1e6;
    println!("{}", json!([seconds, used.max_rss() as f64 / 1024.0]));
    ExitCode::SUCCESS
}

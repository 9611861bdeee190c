//! The examples in the README and the docs.
//!
//! In a `console` block, a line that starts with `$ ` is run, and must exit 0 unless it ends in `# exit N`. The lines
//! after it must be found in its output, in order; `...` stands for more. A `console cluster` block has the example
//! fleet in a sandbox. Each page has one scratch directory.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::support::cluster::Cluster;
use crate::support::process::{NODELING, Process, Run, clean, nodeling};
use crate::support::{eventually, repo};

struct Example {
    command: String,
    needs_cluster: bool,
    expected: Vec<String>,
}

fn pages() -> Vec<PathBuf> {
    let docs = std::fs::read_dir(repo("docs")).unwrap().map(|entry| entry.unwrap().path());
    docs.chain([repo("README.md").into()]).collect()
}

fn examples(page: &Path) -> Vec<Example> {
    let (mut found, mut fence) = (Vec::<Example>::new(), String::new());
    for line in std::fs::read_to_string(page).unwrap().lines() {
        match (line.strip_prefix("```"), line.strip_prefix("$ ")) {
            (Some(kind), _) => fence = kind.to_owned(),
            _ if !fence.starts_with("console") || line == "..." => {}
            (_, Some(command)) => found.push(Example {
                command: command.to_owned(),
                needs_cluster: fence.ends_with("cluster"),
                expected: Vec::new(),
            }),
            _ => found.last_mut().unwrap().expected.push(line.to_owned()),
        }
    }
    found
}

/// With the binary under test, and kubectl.
fn search_path() -> OsString {
    let (_, rest) = Cluster::shared().env().into_iter().find(|(name, _)| *name == "PATH").unwrap();
    let own = Path::new(NODELING).parent().unwrap().to_owned();
    std::env::join_paths([own].into_iter().chain(std::env::split_paths(&rest))).unwrap()
}

fn start_sandbox(kubeconfig: &Path) -> Process {
    let mut command = nodeling(["sandbox", "--fleet", &repo("examples/fleet.toml"), "--kubeconfig-out"]);
    let mut sandbox = command.arg(kubeconfig).background();
    eventually("the sandbox", || {
        assert!(sandbox.is_running());
        kubeconfig.exists()
    });
    sandbox
}

fn run_page(page: &Path) -> usize {
    let (dir, examples) = (tempfile::tempdir().unwrap(), examples(page));
    for name in ["examples", "config.example.toml"] {
        std::os::unix::fs::symlink(repo(name), dir.path().join(name)).unwrap();
    }
    let kubeconfig = dir.path().join("kubeconfig");
    let _sandbox = examples.iter().any(|example| example.needs_cluster).then(|| start_sandbox(&kubeconfig));
    for Example { command, needs_cluster, expected } in &examples {
        let mut shell = clean("bash");
        shell.args(["-o", "pipefail", "-c", command]).current_dir(&dir).env("HOME", dir.path());
        shell
            .env("PATH", search_path())
            .env("COLUMNS", "100")
            .envs(needs_cluster.then_some(("KUBECONFIG", &kubeconfig)));
        let status = command.split_once("# exit ").map_or(0, |(_, status)| status.parse().unwrap());
        let outcome = shell.outcome();
        let context = format!("{}: {command}\n{}{}", page.display(), outcome.stdout, outcome.stderr);
        assert_eq!(outcome.status, status, "{context}");
        expected.iter().fold(outcome.stdout.as_str(), |rest, line| {
            rest.split_once(line.as_str()).unwrap_or_else(|| panic!("no {line:?} in {context}")).1
        });
    }
    examples.len()
}

#[test]
fn every_example_runs_and_prints_what_is_shown() {
    assert!(pages().iter().map(|page| run_page(page)).sum::<usize>() > 25);
}

/// As forges make it from a heading.
fn anchor_of(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.chars().filter(|it| it.is_alphanumeric() || matches!(it, '-' | '_')).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    for page in pages() {
        let text = std::fs::read_to_string(&page).unwrap();
        for link in text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0)) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target =
                std::fs::read_to_string(page.with_file_name(file)).unwrap_or_else(|_| panic!("{page:?}: {link}"));
            let is_it = |line: &str| line.starts_with('#') && anchor_of(line) == anchor;
            assert!(anchor.is_empty() || target.lines().any(is_it), "{page:?}: {link}");
        }
    }
}

#[test]
fn every_command_has_examples_in_its_help() {
    for command in ["run", "show", "sandbox", "fleet", "capture", "audit", "plan", "explain"] {
        let help = nodeling([command, "--help"]).outcome().exits(0).stdout;
        assert!(help.split_once("Examples:").unwrap().1.contains(&format!("nodeling {command}")), "{help}");
    }
}

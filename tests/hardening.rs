//! Input past the stated limits, and output that nobody reads.

use std::path::Path;

use crate::support::process::{NODELING, Outcome, Run, clean, nodeling};
use crate::support::{repo, text};

const MIB: u64 = 1 << 20;
const PLAN: &str = "plan --instance=m5.large";
const FLEET: &str = "fleet --kubeconfig=/nonexistent";

/// Each way to name a file, with the limit on its size.
const YAML_READERS: [(&str, u64); 5] = [
    ("show --config", MIB),
    ("audit --config", 4 * MIB),
    ("audit -f", 1024 * MIB),
    ("plan -f", 1024 * MIB),
    ("explain --kubeconfig=/nonexistent -f", 1024 * MIB),
];
const TOML_READERS: [(&str, u64); 3] =
    [("show --config", MIB), ("show --host-capture", MIB), ("fleet --kubeconfig=/nonexistent --file", 4 * MIB)];

/// With 512 MiB of address space and 10 s of CPU.
fn capped(command: &str, file: &Path) -> Outcome {
    let script = format!("ulimit -v 524288 -t 10; exec \"$0\" {command} \"$1\"");
    clean("bash").args(["-c", &script, NODELING, &text(file)]).outcome()
}

#[track_caller]
fn refused(command: &str, name: &str, content: &str, why: &str) {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join(name), content).unwrap();
    let outcome = capped(command, &dir.path().join(name)).exits(2).says(why);
    assert!(outcome.stderr.len() < 1000, "{command}: {}", outcome.stderr);
}

#[test]
fn a_file_past_its_size_is_refused_unread() {
    let others = [("plan --catalogue", 16 * MIB), ("explain pod --kubeconfig", 16 * MIB)];
    for (command, limit) in [&YAML_READERS[..], &TOML_READERS, &others].concat() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(limit + 1).unwrap();
        capped(command, file.path()).exits(2).says("is larger than");
        capped(command, Path::new("/dev/zero")).exits(2).says("/dev/zero");
    }
}

#[test]
fn deep_nesting_is_refused() {
    let indented: String = (0..1000).map(|depth| format!("{}a:\n", " ".repeat(depth))).collect();
    let bracketed = format!("{{\"items\": {}{}}}", "[".repeat(100_000), "]".repeat(100_000));
    for (command, _) in YAML_READERS {
        refused(command, "deep.yaml", &indented, "nested more than 128");
        refused(command, "deep.json", &bracketed, "nested more than 128");
    }
    for (command, _) in TOML_READERS {
        refused(command, "deep.toml", &format!("a = {}", "[".repeat(100_000)), "deep.toml:1");
        refused(command, "deep.toml", &format!("{}a = 1", "a.".repeat(100_000)), "deep.toml:1");
    }
}

#[test]
fn aliases_that_multiply_are_refused() {
    let level = |level: usize| format!("a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(9));
    let bomb = "a0: &a0 x\n".to_owned() + &(1..30).map(level).collect::<String>();
    for (command, _) in YAML_READERS {
        refused(command, "bomb.yaml", &bomb, "aliases expand to more than");
    }
    refused("explain pod --kubeconfig", "bomb.yaml", &bomb, "bomb.yaml");
}

#[test]
fn too_many_of_anything_is_refused() {
    let pools =
        |count| format!("[[pool]]\nname-prefix = 'a'\ncount = {count}\n[[pool]]\nname-prefix = 'b'\ncount = {count}\n");
    for count in ["50001", "9223372036854775807"] {
        refused(&format!("{FLEET} --file"), "fleet.toml", &pools(count), "100000");
    }
    let rows: String = (0..10_001).map(|row| format!("t{row},2,8Gi\n")).collect();
    refused(&format!("{PLAN} --catalogue"), "types.csv", &format!("name,cpu,memory\n{rows}"), "at most 10000 types");
}

#[test]
fn a_node_of_a_misspelt_kind_is_not_silently_lost() {
    let node =
        |kind| format!("---\nkind: {kind}\nmetadata: {{name: a}}\nstatus: {{nodeInfo: {{kubeletVersion: v1.34.0}}}}\n");
    refused("audit -f", "nodes.yaml", &(node("Node") + &node("node")), "the kind of \"a\" is \"node\"; write Node");
}

#[test]
fn a_closed_pipe_changes_no_exit_status() {
    let host = format!("--host-capture={}", repo("examples/host.toml"));
    let commands: [(&[&str], i32); 8] = [
        (&["--help"], 0),
        (&["capture"], 0),
        (&["show", &host], 0),
        (&["show", &host, "-o=yaml"], 0),
        (&["audit", &host], 1),
        (&["audit", &host, "-o=html"], 1),
        (&["plan", "--list-instances"], 0),
        (&["show", "--max-pods=many"], 2),
    ];
    for (args, status) in commands {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ended = nodeling(args).stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap();
        assert_eq!(ended.code(), Some(status), "{args:?}");
    }
}

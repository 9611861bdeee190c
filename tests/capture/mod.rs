//! `nodeling capture`, and the fixture host that other tests share.

mod tree;

pub use tree::HostTree;

use crate::support::process::{Run, nodeling};

#[test]
fn a_capture_holds_the_hardware_and_nothing_that_identifies_the_host() {
    let host = HostTree::new(6, 16 << 30);
    host.set_memory_used(3 << 30);
    host.write("sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages", "8\n");
    host.write("proc/sys/kernel/hostname", "payroll-db\n");
    let outcome = nodeling(["capture", &host.flag()]).outcome().exits(0);
    let file: toml::Table = outcome.stdout.parse().unwrap();
    let expected = toml::toml! {
        cpus = "0-5"
        memory = "16Gi"
        memory-used = "3Gi"
        pids = 32768
        pids-used = 100
        huge-pages = { "2Mi" = 8 }
    };
    assert_eq!((&file["version"], &file["hardware"]), (&1.into(), &expected.into()));
    for secret in ["payroll", "0123456789abcdef", "11111111", "/var/lib"] {
        assert!(!outcome.stdout.contains(secret), "{secret}");
    }
}

#[test]
fn an_unreadable_signal_is_captured_as_such() {
    let host = HostTree::new(1, 1 << 30);
    host.remove("proc/loadavg");
    let outcome = nodeling(["capture", &host.flag()]).outcome().exits(0).says("proc/loadavg");
    assert!(outcome.stdout.contains("unreadable = [\"pid.available\"]"), "{}", outcome.stdout);
}

#[test]
fn a_root_that_is_no_host_is_bad_input() {
    nodeling(["capture", "--host-root=/nowhere"]).outcome().exits(2).says("/nowhere/proc/meminfo").says("--host-root");
}

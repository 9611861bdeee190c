use nodeling_model::resources::{CPU, MEMORY, PODS};

use super::*;
use crate::document::Document;
use crate::settings::Layer;

fn pools(text: &str, flags: &[&str]) -> Result<Vec<Pool>> {
    let flags: Vec<String> = flags.iter().map(ToString::to_string).collect();
    read(&Document::from_bytes("f.toml", text)?, &Layer::from_words(&flags), &PoolBuilder::default())
        .map(|file| file.pools)
}

fn one(lines: &str) -> Result<Pool> {
    pools(&format!("[[pool]]\nname-prefix = 'a'\ncount = 2\n{lines}"), &[]).map(|mut pools| pools.remove(0))
}

fn allocatable(pool: &Pool, resource: &str) -> String {
    pool.allocation.of(resource).allocatable().to_string()
}

/// Files of version 1 must open in every later release.
#[test]
fn every_key_of_version_1() {
    let text = r#"
        version = 1
        [[pool]]
        name-prefix = "a"
        count = 2
        capacity = { cpu = 8, memory = "8Gi", pods = 50, "nvidia.com/gpu" = 2, hugepages-2Mi = "1Gi" }
        kube-reserved = { cpu = 0.5 }
        eviction-hard = { memory.available = "1Gi" }
        labels = { example.com.tier = 1 }
        annotations = { note = "a, b" }
        taints = ["x:NoExecute"]
        zones = ["z0", "z1"]
        architecture = "arm64"
        kubernetes-version = "1.31"
        provider-id = "p://{zone}/{index}/{name}"
        address-range = "192.0.2.9/24"
    "#;
    let pool = pools(text, &[]).unwrap().remove(0);
    assert_eq!([CPU, MEMORY, PODS, "nvidia.com/gpu"].map(|name| allocatable(&pool, name)), ["7500m", "6Gi", "50", "2"]);
    assert_eq!((&*pool.policy.labels["example.com.tier"], &*pool.policy.annotations["note"]), ("1", "a, b"));
    assert_eq!(pool.policy.taints[0].to_string(), "x:NoExecute");
    assert_eq!(pool.provider_id(1).unwrap(), "p://z1/1/a-1");
    assert_eq!((&*pool.system.architecture, pool.release), ("arm64", "1.31".parse().ok()));
    assert_eq!(pool.address_range.unwrap().to_string(), "192.0.2.0/24");
}

#[test]
fn flags_override_the_file_and_explicit_settings_override_a_profile() {
    let text = "[pool]\nname-prefix = 'a'\ncount = 1\ninstance = 'm5.large'\nguard-taint = true";
    let pool = pools(text, &["--guard-taint=false", "--max-pods=7"]).unwrap().remove(0);
    assert!(!pool.policy.guard);
    assert_eq!([CPU, PODS].map(|name| allocatable(&pool, name)), ["1930m", "7"]);
}

#[test]
fn a_capture_gives_the_hardware() {
    let pool = one(concat!("host-capture = '", env!("CARGO_MANIFEST_DIR"), "/../../examples/host.toml'")).unwrap();
    assert_eq!(pool.allocation.of(MEMORY).capacity.to_string(), "32864392Ki");
}

#[test]
fn mistakes_name_their_line_and_their_fix() {
    for (lines, complaint) in [
        ("capcity = {}", "f.toml:4: unknown key \"capcity\"; did you mean capacity?"),
        ("capacity = { memory = 32 }", "f.toml:4: capacity: memory: \"32\" is not from 1Mi"),
        ("capacity = { cpu = 1 }\ninstance = 'm5.large'", "keep one of them"),
        ("taints = ['a']", "f.toml:4: taints: the taint \"a\" has no effect"),
        ("provider-id = 'same'", "each node its own ID"),
        ("architecture = 'x86_64'", "amd64"),
        ("labels = { 'nodeling/pool' = 'b' }", "use another key"),
        ("[pool.labels]\nmax-pods = 3", "f.toml:5: max-pods is a key of the pool"),
        ("kube-reserved = { cpu = 9 }", "lower the reservations"),
        ("[[pool]]\nname-prefix = 'A'\ncount = 1", "two pools would both make a-0"),
        ("[[pool]]\nname-prefix = 'b'", "f.toml:4: this pool has no count"),
        ("[[pool]]\nname-prefix = 'b'\ncount = 100000", "over the limit of 100000"),
    ] {
        let error = one(lines).unwrap_err().to_string();
        assert!(error.contains(complaint), "{lines}: {error}");
    }
    assert!(pools("version = 2", &[]).unwrap_err().to_string().contains("upgrade nodeling"));
    assert!(pools("", &[]).unwrap_err().to_string().contains("[[pool]]"));
}

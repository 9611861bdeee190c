//! Imports point one way, as docs/architecture.md says.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::read_to_string;
use std::path::{Path, PathBuf};

use crate::support::repo;

const CRATES: [(&str, &[&str]); 5] = [
    ("model", &[]),
    ("agent", &["model"]),
    ("advisor", &["agent", "model"]),
    ("simulator", &["agent", "model"]),
    ("containers", &["agent", "model"]),
];

#[test]
fn a_crate_depends_only_on_those_below_it() {
    assert_eq!(Path::new(&repo("crates")).read_dir().unwrap().count(), CRATES.len());
    for (name, allowed) in CRATES {
        let manifest = read_to_string(repo(&format!("crates/{name}/Cargo.toml"))).unwrap();
        let manifest: toml::Table = manifest.parse().unwrap();
        let dependencies = manifest["dependencies"].as_table().unwrap();
        let ours: Vec<&str> = dependencies.keys().filter_map(|key| key.strip_prefix("nodeling-")).collect();
        assert_eq!(ours, allowed, "{name}");
        assert!(name != "model" || !dependencies.contains_key("tokio"), "the model is pure");
    }
}

fn sources(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// The paths that follow `crate::` and `super::` outside a file's tests, each from the crate's root.
fn imports(module: &[String], text: &str) -> Vec<Vec<String>> {
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let code = code.lines().filter(|line| !line.trim_start().starts_with("//"));
    let words = code.flat_map(|line| line.split(|letter: char| !letter.is_alphanumeric() && !"_:".contains(letter)));
    let resolve = |word: &str| {
        let parts: Vec<String> = word.split("::").map(str::to_owned).collect();
        match parts.iter().take_while(|part| *part == "super").count() {
            0 => (parts[0] == "crate").then(|| parts[1..].to_vec()),
            up => Some([&module[..module.len().checked_sub(up)?], &parts[up..]].concat()),
        }
    };
    words.filter_map(resolve).collect()
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    let roots = CRATES.iter().map(|(name, _)| format!("crates/{name}/src")).chain(["src".to_owned()]);
    let mut circular = Vec::new();
    for root in roots {
        // From a module to a sibling of it, at any depth.
        let mut edges: BTreeMap<Vec<String>, BTreeSet<Vec<String>>> = BTreeMap::new();
        for file in sources(Path::new(&repo(&root))).iter().filter(|file| file.extension().unwrap() == "rs") {
            let relative = file.strip_prefix(repo(&root)).unwrap().with_extension("");
            let names = relative.iter().map(|name| name.to_str().unwrap().to_owned());
            let module: Vec<String> = names.filter(|name| name != "mod").collect();
            if module.iter().any(|name| name == "tests") {
                continue;
            }
            for used in imports(&module, &read_to_string(file).unwrap()) {
                if let Some(depth) = module.iter().zip(&used).position(|(own, other)| own != other) {
                    edges.entry(module[..=depth].to_vec()).or_default().insert(used[..=depth].to_vec());
                }
            }
        }
        assert!(edges.len() > 5, "the imports of {root} were not found");
        // Whatever cannot be peeled off, leaves first, is on a circle or leads to one.
        while let Some((leaf, _)) = edges.iter().find(|(_, used)| !used.iter().any(|it| edges.contains_key(it))) {
            edges.remove(&leaf.clone());
        }
        circular.extend(edges.keys().map(|module| format!("{root}/{}", module.join("/"))));
    }
    assert!(circular.is_empty(), "{circular:#?}");
}

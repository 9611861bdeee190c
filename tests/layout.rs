//! Imports point one way, as docs/architecture.md says.

use std::path::{Path, PathBuf};

use crate::support::repo;

fn sources(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

#[test]
fn no_module_uses_one_beside_or_above_it() {
    let page = std::fs::read_to_string(repo("docs/architecture.md")).unwrap();
    let table = page.split_once("## ").unwrap().0.lines().filter_map(|row| row.strip_prefix("| `")?.split_once("` |"));
    let layers: Vec<Vec<&str>> = table.map(|(names, _)| names.split("`, `").collect()).collect();
    let depth =
        |module: &str| layers.iter().position(|layer| layer.contains(&module)).unwrap_or_else(|| panic!("{module}"));
    for file in sources(Path::new(&repo("src"))) {
        let relative = file.strip_prefix(repo("src")).unwrap().with_extension("");
        let module = relative.iter().next().unwrap().to_str().unwrap();
        if ["lib", "main"].contains(&module) {
            continue;
        }
        for path in std::fs::read_to_string(&file).unwrap().split("crate::").skip(1) {
            let used = path.split(|letter: char| !letter.is_alphanumeric()).next().unwrap();
            assert!(used == module || depth(used) > depth(module), "{} uses {used}", file.display());
        }
    }
}

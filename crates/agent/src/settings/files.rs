//! Finds the files that flags name, and tells our TOML from a KubeletConfiguration.

use std::path::{Path, PathBuf};

use nodeling_model::resources::MI;
use nodeling_model::text::quoted;

use super::{DiagnosticKind, Key, Layer, LayerKind};
use crate::document::{Document, Tree};
use crate::error::{Error, Result};

const MAX_FILE_SIZE: u64 = MI;
const MAX_DROP_INS: usize = 1000;
const KIND: &str = "KubeletConfiguration";
const API_VERSION: &str = "kubelet.config.k8s.io/v1beta1";

/// The main file, the drop-ins and the flags that name them, weakest first.
pub fn layers(flags: Layer) -> Result<Vec<Layer>> {
    let mut layers = Vec::new();
    if let Some(path) = flags.text(Key::Config) {
        layers.push(Layer::from_file(Path::new(path), LayerKind::Main)?);
    }
    if let Some(directory) = flags.text(Key::ConfigDir) {
        layers.extend(drop_ins(Path::new(directory))?);
    }
    layers.push(flags);
    Ok(layers)
}

pub fn drop_ins(directory: &Path) -> Result<Vec<Layer>> {
    let mut paths = Vec::new();
    find_drop_ins(directory, &mut paths)
        .map_err(|error| Error::input(format!("--config-dir: cannot read {}: {error}", directory.display())))?;
    paths.iter().map(|path| Layer::from_file(path, LayerKind::DropIn)).collect()
}

/// In the kubelet's order: by name, with each subdirectory in its place, and no link to a directory followed.
fn find_drop_ins(directory: &Path, found: &mut Vec<PathBuf>) -> std::io::Result<()> {
    let mut entries = directory.read_dir()?.collect::<Result<Vec<_>, _>>()?;
    entries.sort_by_key(std::fs::DirEntry::file_name);
    for entry in entries {
        if entry.file_type()?.is_dir() {
            find_drop_ins(&entry.path(), found)?;
        } else if entry.file_name().as_encoded_bytes().ends_with(b".conf") {
            found.push(entry.path());
        }
        if found.len() > MAX_DROP_INS {
            return Err(std::io::Error::other(format!(
                "it holds more than {MAX_DROP_INS} drop-ins, which is the limit"
            )));
        }
    }
    Ok(())
}

impl Layer {
    pub fn from_file(path: &Path, role: LayerKind) -> Result<Self> {
        Self::from_document(&Document::read(path, MAX_FILE_SIZE)?, role)
    }

    pub fn from_document(document: &Document, role: LayerKind) -> Result<Self> {
        if is_toml(document) {
            return Ok(Self::from_toml_as(role, &document.toml_tree()?, Key::WITH_CONTAINERS, &[]));
        }
        let trees = document.trees()?;
        let Some((position, tree)) = trees.iter().enumerate().find(|(_, tree)| text_at(tree, "kind") == Some(KIND))
        else {
            let fix = match trees.first().and_then(|tree| text_at(tree, "kind")) {
                Some("Config") => "this is a kubeconfig, which goes with --kubeconfig".to_owned(),
                Some(kind) => {
                    format!(
                        "its kind is {}. If it contains one, copy that into its own file, or use nodeling audit",
                        quoted(kind)
                    )
                }
                None if trees.is_empty() => "it is empty".to_owned(),
                None => format!("it needs the lines \"apiVersion: {API_VERSION}\" and \"kind: {KIND}\""),
            };
            return Err(Error::input(format!("{} is not a {KIND}; {fix}", document.name())));
        };
        if text_at(tree, "apiVersion") != Some(API_VERSION) {
            return Err(tree
                .get("apiVersion")
                .unwrap_or(tree)
                .place()
                .error(format!("the apiVersion is missing or not supported; write apiVersion: {API_VERSION}")));
        }
        let mut layer = Self::from_tree(tree, role);
        if position > 0 {
            let message = format!("the kubelet reads only a file's first document; give the {KIND} a file of its own");
            layer.report(DiagnosticKind::KubeletRefuses, None, role.origin(tree.place()), message);
        }
        Ok(layer)
    }
}

fn text_at<'a>(tree: &'a Tree, key: &str) -> Option<&'a str> {
    tree.get(key)?.text()
}

/// Decided by the file's extension, or else by the first line that is not blank or a comment.
pub fn is_toml(document: &Document) -> bool {
    match document.name().rsplit('.').next() {
        Some("toml") => true,
        Some("yaml" | "yml" | "json") => false,
        _ => {
            let first = document.text().lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'));
            first
                .is_none_or(|line| line.starts_with('[') || line.split(':').next().is_some_and(|key| key.contains('=')))
        }
    }
}

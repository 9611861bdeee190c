//! `--replay`: a saved cluster's nodes, with the same pods on them.

mod cleaning;
mod loading;
mod object;
mod owners;
mod prerequisites;
mod selection;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use nodeling_agent::apiserver::Api;
use nodeling_agent::document::Document;
use nodeling_agent::error::{Error, Result};
use nodeling_model::names::NodeName;
use nodeling_model::node::Node;
use nodeling_model::pod::Pod;
use nodeling_model::resources::MI;
use nodeling_model::text::{counted, printable};
use serde::Deserialize;

pub use self::cleaning::REPLAYED_LABEL;
use self::cleaning::{Cleaner, is_ready_node};
use self::loading::Loader;
use self::object::{Object, text};
use super::deadline::Deadline;
use super::volumes::DEFAULT_CLASS_ANNOTATION;

const MAX_FILE_SIZE: u64 = 512 * MI;

/// A dump that has been read and checked, as far as that can be done without an API server.
pub struct Replay {
    file: String,
    objects: Vec<Object>,
    pub(super) nodes: usize,
    pub(super) ready_nodes: usize,
    pub(super) has_default_class: bool,
    /// What was left out, made up and changed.
    pub(super) notes: Vec<String>,
}

fn tally(names: impl IntoIterator<Item = String>) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    names.into_iter().for_each(|name| *counts.entry(name).or_default() += 1);
    counts
}

fn note(heading: &str, counts: &BTreeMap<String, usize>) -> Option<String> {
    let each: Vec<String> = counts.iter().map(|(what, count)| format!("{} ({count})", printable(what))).collect();
    (!each.is_empty()).then(|| format!("{heading}: {}.", each.join(", ")))
}

impl Replay {
    pub fn read(path: &Path) -> Result<Self> {
        Self::of(&Document::read(path, MAX_FILE_SIZE)?)
    }

    fn of(document: &Document) -> Result<Self> {
        let (file, mut objects, mut seen) = (document.name().to_owned(), object::read(document)?, HashSet::new());
        objects.retain(|object| seen.insert(object.key()) && !selection::is_the_clusters_own(object));
        objects.iter().try_for_each(|object| check(object).map_err(|why| object.error(&file, why)))?;
        let of_kind = |kind| objects.iter().filter(move |object| object.built_in_kind() == kind);
        let nodes: HashSet<String> = of_kind("Node").map(|node| node.name().to_owned()).collect();
        if nodes.is_empty() {
            return Err(Error::input(format!(
                "{file} holds no Node; save the dump with kubectl get nodes,pods -A -o yaml"
            )));
        }
        let ready_nodes = of_kind("Node").filter(|node| is_ready_node(node)).count();
        let has_default_class =
            of_kind("StorageClass").any(|it| it.0["metadata"]["annotations"][DEFAULT_CLASS_ANNOTATION] == "true");

        let mut left_out: Vec<String> = of_kind("Secret").map(|_| "the data of a Secret".to_owned()).collect();
        let mut cleaner = Cleaner::new(&objects);
        objects.retain(|object| selection::left_out_as(object, &nodes).map(|what| left_out.push(what)).is_none());
        let changes = objects.iter().filter_map(|object| match object.built_in_kind() {
            kind @ ("DaemonSet" | "StatefulSet") => Some(format!("{kind} to OnDelete")),
            "CronJob" => Some("CronJob to suspended".to_owned()),
            "CustomResourceDefinition" if object.0["spec"]["conversion"]["strategy"] == "Webhook" => {
                Some("CustomResourceDefinition to no conversion webhook".to_owned())
            }
            _ => None,
        });
        let (changes, claims) = (tally(changes), prerequisites::incomplete_claims(&objects));
        let mut made = owners::stand_ins(&mut objects);
        made.extend(prerequisites::missing(&objects));
        let pods = objects.iter().filter(|object| object.built_in_kind() == "Pod").count();
        let notes = [
            Some(format!("Replayed {} and {}, with new addresses.", counted(nodes.len(), "node"), counted(pods, "pod"))),
            note("Left out", &tally(left_out)),
            note("Added, since the pods need them", &tally(made.iter().map(|object| text(&object.0["kind"]).to_owned()))),
            note("Changed", &changes),
            (claims > 0).then(|| {
                let (claims, fix) = (counted(claims, "claim"), "save pvc,pv,storageclasses too");
                format!("The dump lacks {claims} or the volume behind, so a replaced pod may stay Pending or change its zone; {fix}.")
            }),
        ];
        objects.append(&mut made);
        objects.iter_mut().for_each(|object| cleaner.clean(object));
        let notes = notes.into_iter().flatten().collect();
        Ok(Self { file, objects, nodes: nodes.len(), ready_nodes, has_default_class, notes })
    }

    pub(super) async fn load(&mut self, api: &Api, deadline: &Deadline) -> Result<()> {
        let mut loader = Loader::new(api, &self.file, deadline);
        loader.load(std::mem::take(&mut self.objects)).await?;
        self.notes.extend(note("Left out, since the sandbox has no such kind", &loader.unserved));
        if loader.orphans > 0 {
            self.notes.push(format!(
                "Nothing will replace {} whose owner is not in the dump.",
                counted(loader.orphans, "pod")
            ));
        }
        Ok(())
    }
}

fn check(object: &Object) -> Result<(), String> {
    let outcome = match object.built_in_kind() {
        "Node" => {
            object.name().parse::<NodeName>().map_err(|why| why.0)?;
            Node::deserialize(&object.0).map(drop)
        }
        "Pod" => Pod::deserialize(&object.0).map(drop),
        _ => Ok(()),
    };
    outcome.map_err(|error| format!("{error}; correct it, or take it out of the dump"))
}

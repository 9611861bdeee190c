//! Creating a dump's objects: owners before what they own, claims before their volumes, and the Nodes last.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use nodeling_agent::apiserver::{Api, ApiError, Patch, path};
use nodeling_agent::error::{Error, Result};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::object::{Key, Object, items, text};
use crate::sandbox::deadline::Deadline;

const CONCURRENT_WRITES: usize = 16;
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// Not `nodeling`, which would mark each Node as one that an agent has run.
const MANAGER: &str = "fieldManager=replay";

pub struct Loader<'a> {
    api: &'a Api,
    file: &'a str,
    deadline: &'a Deadline,
    /// By API version and kind, the resource's name and whether it is namespaced.
    resources: HashMap<String, HashMap<String, (String, bool)>>,
    uids: HashMap<Key, Value>,
    /// By kind, how many objects the API server has no place for.
    pub unserved: BTreeMap<String, usize>,
    /// How many unfinished pods have lost their controller.
    pub orphans: usize,
}

fn prefix(api_version: &str) -> String {
    let segments: Vec<String> = api_version.split('/').map(path::escape).collect();
    format!("/{}/{}", if segments.len() == 1 { "api" } else { "apis" }, segments.join("/"))
}

/// An owner is in the same namespace, or in none.
fn owner_keys(reference: &Value, object: &Object) -> [Key; 2] {
    [object.namespace(), ""].map(|namespace| Key::of_owner(reference, namespace))
}

impl<'a> Loader<'a> {
    pub fn new(api: &'a Api, file: &'a str, deadline: &'a Deadline) -> Self {
        Self {
            api,
            file,
            deadline,
            resources: HashMap::new(),
            uids: HashMap::new(),
            unserved: BTreeMap::new(),
            orphans: 0,
        }
    }

    pub async fn load(&mut self, mut objects: Vec<Object>) -> Result<()> {
        let mut take =
            |kinds: &[&str]| objects.extract_if(.., |it| kinds.contains(&it.built_in_kind())).collect::<Vec<_>>();
        let (first, mut volumes, nodes) =
            (take(&["Namespace", "CustomResourceDefinition"]), take(&["PersistentVolume"]), take(&["Node"]));
        for object in first.iter().chain(&volumes).chain(&nodes).chain(&objects) {
            for api_version in object.owners().chain([&object.0]).map(|it| text(&it["apiVersion"])) {
                self.discover(api_version).await?;
            }
        }
        first.iter().for_each(|object| self.define(&object.0["spec"]));
        self.create_all(first).await?;
        while !objects.is_empty() {
            let waiting: HashSet<Key> = objects.iter().map(Object::key).collect();
            let is_due = |it: &mut Object| {
                !it.owners().flat_map(|owner| owner_keys(owner, it)).any(|key| waiting.contains(&key))
            };
            let due: Vec<_> = objects.extract_if(.., is_due).collect();
            // Objects that own each other are never due.
            self.create_all(if due.is_empty() { std::mem::take(&mut objects) } else { due }).await?;
        }
        for claim in volumes.iter_mut().filter_map(|volume| volume.0.pointer_mut("/spec/claimRef")) {
            let key = Key::core("PersistentVolumeClaim", text(&claim["namespace"]), text(&claim["name"]));
            self.uids.get(&key).into_iter().for_each(|uid| claim["uid"] = uid.clone());
        }
        self.create_all(volumes).await?;
        self.create_all(nodes).await
    }

    async fn discover(&mut self, api_version: &str) -> Result<()> {
        if self.resources.contains_key(api_version) {
            return Ok(());
        }
        let list: Value = match self.api.get(&prefix(api_version)).await {
            Err(error) if error.is_transient() => return Err(Error::runtime(error)),
            outcome => outcome.unwrap_or_default(),
        };
        let resources = items(&list["resources"]).filter(|it| !text(&it["name"]).contains('/'));
        let entry =
            |it: &Value| (text(&it["kind"]).to_owned(), (text(&it["name"]).to_owned(), it["namespaced"] == true));
        self.resources.insert(api_version.to_owned(), resources.map(entry).collect());
        Ok(())
    }

    /// Takes in the spec of a CustomResourceDefinition.
    fn define(&mut self, spec: &Value) {
        for version in items(&spec["versions"]).filter(|version| version["served"] == true) {
            let kinds =
                self.resources.entry(format!("{}/{}", text(&spec["group"]), text(&version["name"]))).or_default();
            let resource = (text(&spec["names"]["plural"]).to_owned(), spec["scope"] == "Namespaced");
            kinds.insert(text(&spec["names"]["kind"]).to_owned(), resource);
        }
    }

    fn resource(&self, typed: &Value) -> Option<&(String, bool)> {
        self.resources.get(text(&typed["apiVersion"]))?.get(text(&typed["kind"]))
    }

    /// The garbage collector deletes whatever has lost its owner, unless it cannot look the owner's kind up.
    fn link_owners(&mut self, object: &mut Object) {
        let linked = object.owners().filter(|owner| owner.is_object()).filter_map(|owner| {
            let uid = owner_keys(owner, object).iter().find_map(|key| self.uids.get(key));
            let uid = uid.or(owner.get("uid").filter(|_| self.resource(owner).is_none()))?;
            let mut owner = owner.clone();
            owner["uid"] = uid.clone();
            Some(owner)
        });
        let linked: Vec<Value> = linked.collect();
        let was_owned = object.owners().any(|owner| owner["kind"] != "Node");
        self.orphans +=
            usize::from(was_owned && linked.is_empty() && object.built_in_kind() == "Pod" && !object.is_finished_pod());
        object.0["metadata"]["ownerReferences"] = linked.into();
    }

    async fn create_all(&mut self, mut objects: Vec<Object>) -> Result<()> {
        objects.iter_mut().for_each(|object| self.link_owners(object));
        let mut served = Vec::new();
        for object in objects {
            let Some((resource, is_namespaced)) = self.resource(&object.0) else {
                *self.unserved.entry(text(&object.0["kind"]).to_owned()).or_default() += 1;
                continue;
            };
            let namespace = path::escape(if object.namespace().is_empty() { "default" } else { object.namespace() });
            let scope = if *is_namespaced { format!("/namespaces/{namespace}") } else { String::new() };
            served
                .push((format!("{}{scope}/{}", prefix(text(&object.0["apiVersion"])), path::escape(resource)), object));
        }
        let create = async |(collection, object): (String, Object)| {
            let mut attempts = 0;
            loop {
                self.deadline.check("the dump to be loaded")?;
                attempts += 1;
                match self.create(&collection, &object).await {
                    Ok(uid) => return Ok((object.key(), uid)),
                    // A kind is served a moment after it is defined.
                    Err(error) if (error.is_transient() || error.is_not_found()) && attempts < 25 => {
                        tokio::time::sleep(RETRY_PAUSE).await
                    }
                    Err(error) if error.is_transient() => return Err(Error::runtime(object.error(self.file, error))),
                    Err(error) => {
                        return Err(object.error(self.file, format!("{error}; correct it, or take it out of the dump")));
                    }
                }
            }
        };
        let uids: Vec<_> = stream::iter(served).map(create).buffer_unordered(CONCURRENT_WRITES).try_collect().await?;
        self.uids.extend(uids);
        Ok(())
    }

    /// Returns its UID. An object that every cluster has, such as a built-in role, stays as the sandbox made it.
    async fn create(&self, collection: &str, object: &Object) -> Result<Value, ApiError> {
        let own = format!("{collection}/{}", path::escape(object.name()));
        let mut stored: Value = match self.api.create(&format!("{collection}?{MANAGER}"), &object.0).await {
            Err(error) if error.is_conflict() => self.api.get(&own).await?,
            outcome => outcome?,
        };
        // Only a Node keeps the status that it is created with.
        if object.0["status"].is_object() && object.built_in_kind() != "Node" {
            let patch = json!({"status": object.0["status"]});
            self.api.patch_briefly::<IgnoredAny>(&format!("{own}/status?{MANAGER}"), Patch::Merge, &patch).await?;
        }
        Ok(stored["metadata"]["uid"].take())
    }
}

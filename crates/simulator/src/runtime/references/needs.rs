//! The Secrets, ConfigMaps and keys that a pod needs, and what a kubelet says when one is missing.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    ConfigMap,
    Secret,
}

/// An object's keys, or why it could not be read.
pub type Found = BTreeMap<(Kind, String), Result<BTreeSet<String>, String>>;

#[derive(Debug, Clone, PartialEq, Eq)]
enum User {
    Volume(String),
    Container(String),
}

pub struct Need {
    pub object: (Kind, String),
    user: User,
    keys: Vec<String>,
}

/// What keeps a pod from starting.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Missing {
    /// The messages of `FailedMount` Events. Any of them holds the whole pod.
    pub volumes: Vec<String>,
    /// By container, the message of its `CreateContainerConfigError`.
    pub containers: BTreeMap<String, String>,
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// In the order that the kubelet looks at them. Optional ones are left out, and so are volumes that nothing mounts.
pub fn needs(spec: &Value) -> Vec<Need> {
    let mut needs = Vec::new();
    let mut add = |user: &User, holder: &Value, fields: [&str; 2]| {
        for (kind, source) in [Kind::ConfigMap, Kind::Secret].into_iter().zip(fields.map(|field| &holder[field])) {
            if source.is_object() && source["optional"] != true {
                let name = text(source.get("secretName").unwrap_or(&source["name"]));
                let keys = items(&source["items"]).chain([source]).filter_map(|it| it.get("key")).map(text).collect();
                needs.push(Need { object: (kind, name), user: user.clone(), keys });
            }
        }
    };
    let containers = || items(&spec["initContainers"]).chain(items(&spec["containers"]));
    let is_mounted =
        |name: &Value| containers().flat_map(|it| items(&it["volumeMounts"])).any(|it| it["name"] == *name);
    for volume in items(&spec["volumes"]).filter(|volume| is_mounted(&volume["name"])) {
        let user = User::Volume(text(&volume["name"]));
        for source in items(&volume["projected"]["sources"]).chain([volume]) {
            add(&user, source, ["configMap", "secret"]);
        }
    }
    for container in containers() {
        let user = User::Container(text(&container["name"]));
        items(&container["envFrom"]).for_each(|source| add(&user, source, ["configMapRef", "secretRef"]));
        items(&container["env"]).for_each(|it| add(&user, &it["valueFrom"], ["configMapKeyRef", "secretKeyRef"]));
    }
    needs
}

impl Missing {
    pub fn of(needs: &[Need], found: &Found, namespace: &str) -> Self {
        let mut missing = Self::default();
        for Need { object: object @ (kind, name), user, keys } in needs {
            let why = match &found[object] {
                Err(why) => why.clone(),
                Ok(present) => match (keys.iter().find(|key| !present.contains(*key)), user, kind) {
                    (None, ..) => continue,
                    (Some(key), User::Container(_), _) => {
                        format!("couldn't find key {key} in {kind:?} {namespace}/{name}")
                    }
                    (Some(key), _, Kind::ConfigMap) => format!("configmap references non-existent config key: {key}"),
                    (Some(key), _, Kind::Secret) => format!("references non-existent secret key: {key}"),
                },
            };
            match user {
                User::Volume(volume) => {
                    missing.volumes.push(format!("MountVolume.SetUp failed for volume {volume:?} : {why}"))
                }
                User::Container(container) => drop(missing.containers.entry(container.clone()).or_insert(why)),
            }
        }
        missing
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_required_and_absent_is_missing() {
        let spec = serde_saphyr::from_str(
            "
            volumes:
            - {name: unused, secret: {secretName: gone}}
            - {name: a, secret: {secretName: gone, optional: true}}
            - {name: b, projected: {sources: [{configMap: {name: map, items: [{key: here}, {key: lost}]}}]}}
            initContainers:
            - {name: init, envFrom: [{secretRef: {name: gone}}], env: [{valueFrom: {configMapKeyRef: {name: map, key: lost}}}]}
            containers:
            - {name: keyed, env: [{value: x}, {valueFrom: {configMapKeyRef: {name: map, key: lost}}}]}
            - {name: fine, volumeMounts: [{name: a}, {name: b}], envFrom: [{configMapRef: {name: map}}]}",
        );
        let found = Found::from([
            ((Kind::ConfigMap, "map".into()), Ok(["here".into()].into())),
            ((Kind::Secret, "gone".into()), Err("no secret".into())),
        ]);
        let missing = Missing::of(&needs(&spec.unwrap()), &found, "ns");
        let mount = r#"MountVolume.SetUp failed for volume "b" : configmap references non-existent config key: lost"#;
        assert_eq!(missing.volumes, [mount]);
        let containers = [("init", "no secret"), ("keyed", "couldn't find key lost in ConfigMap ns/map")];
        assert_eq!(missing.containers, containers.map(|(name, why)| (name.into(), why.into())).into());
    }
}

//! The part of the API server's validation without which a pod could misbehave on the node or never start.

use std::fmt::Display;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use nodeling_agent::document::Tree;
use nodeling_agent::error::{Error, Result};
use nodeling_model::names::{check_key, check_value, is_dns_subdomain};
use nodeling_model::quantity::Quantity;
use nodeling_model::text::{quoted, suggest};
use serde_json::Value;

use super::defaults::{CONTAINER_LISTS, HOOKS, PROBES};
use crate::volumes::has_backstep;

/// A pod's log directory is named `NAMESPACE_NAME-NODE_UID`, and a file's name has at most 255 bytes.
const ROOM_FOR_NAMES: usize = 255 - "_-_".len() - 32;
const PORTS: RangeInclusive<i64> = 1..=65535;
const NOT_NEGATIVE: RangeInclusive<i64> = 0..=i32::MAX as i64;

/// The keys of the objects, anywhere in a spec, that name something in the API server.
const REFERENCES: &str = "azureFile clusterTrustBundle configMap configMapKeyRef configMapRef csi ephemeral glusterfs \
                          persistentVolumeClaim podCertificate secret secretKeyRef secretRef serviceAccountToken";
const REFERENCES_IN_SPEC: [&str; 4] = ["serviceAccountName", "serviceAccount", "imagePullSecrets", "resourceClaims"];

/// `pod` has its defaults, and `tree` is the file that it was read from.
pub fn check(pod: &Value, tree: &Tree, node: &str) -> Result<()> {
    let pod = Field { path: String::new(), value: pod, tree };
    metadata(&pod.at("metadata"), node)?;
    let spec = pod.at("spec");
    references(&spec)?;
    spec.at("restartPolicy").one_of("Always OnFailure Never")?;
    spec.at("dnsPolicy").one_of("ClusterFirst ClusterFirstWithHostNet Default None")?;
    if spec.at("dnsPolicy").text() == "None" {
        spec.at("dnsConfig/nameservers").required()?;
    }
    for name in ["hostname", "subdomain"].map(|key| spec.at(key)).iter().filter(|name| name.is_set()) {
        name.dns_label()?;
    }
    spec.at("activeDeadlineSeconds").within(1..=i32::MAX.into())?;
    let mut addresses = spec.at("dnsConfig/nameservers").items();
    addresses.extend(spec.at("hostAliases").items().iter().map(|alias| alias.at("ip")));
    addresses.iter().try_for_each(Field::address)?;
    let ephemeral = spec.at("ephemeralContainers");
    ephemeral.require(!ephemeral.is_set(), "a static pod cannot have them, so remove it")?;
    security_context(&spec.at("securityContext"))?;
    resources(&spec.at("resources"))?;

    let volumes = spec.at("volumes").items();
    unique_names(&volumes)?;
    volumes.iter().try_for_each(volume)?;
    spec.at("containers").required()?;
    let containers: Vec<_> = CONTAINER_LISTS.iter().flat_map(|list| spec.at(list).items()).collect();
    unique_names(&containers)?;
    containers.iter().try_for_each(|it| container(it, &volumes, spec.value["hostNetwork"] == true))
}

fn metadata(metadata: &Field<'_>, node: &str) -> Result<()> {
    let (name, namespace) = (metadata.at("name"), metadata.at("namespace"));
    name.required()?;
    name.require(is_dns_subdomain(name.text()), "use lower-case letters, digits, '-' and '.'")?;
    namespace.dns_label()?;
    let room = ROOM_FOR_NAMES.saturating_sub(namespace.text().len() + node.len());
    name.require(name.text().len() <= room, format_args!("use at most {room} characters"))?;
    for (key, label) in metadata.at("labels").entries() {
        check_key(key).and_then(|()| check_value(label.text())).map_err(|error| label.error(error))?;
    }
    for (key, annotation) in metadata.at("annotations").entries() {
        check_key(&key.to_lowercase()).map_err(|error| annotation.error(error))?;
    }
    Ok(())
}

fn references(spec: &Field<'_>) -> Result<()> {
    fn find<'a>(field: &Field<'a>) -> Option<Field<'a>> {
        let entries = field.entries().into_iter().chain(field.items().into_iter().map(|item| ("", item)));
        entries.filter(|(_, inner)| inner.value.is_object() || inner.value.is_array()).find_map(|(key, inner)| {
            if REFERENCES.split(' ').any(|reference| reference == key) { Some(inner) } else { find(&inner) }
        })
    }
    match REFERENCES_IN_SPEC.iter().map(|key| spec.at(key)).find(Field::is_set).or_else(|| find(spec)) {
        Some(field) => {
            Err(field.error("a static pod cannot refer to API objects; remove this, or use a hostPath volume"))
        }
        None => Ok(()),
    }
}

fn unique_names(items: &[Field<'_>]) -> Result<()> {
    for (index, item) in items.iter().enumerate() {
        let name = item.at("name");
        name.dns_label()?;
        name.require(
            items[..index].iter().all(|other| other.value["name"] != *name.value),
            "it is taken, so choose another",
        )?;
    }
    Ok(())
}

fn volume(volume: &Field<'_>) -> Result<()> {
    if volume.entries().len() > 2 {
        return Err(volume.error("it has several sources; keep one"));
    }
    if volume.value.get("hostPath").is_some() {
        let path = volume.at("hostPath/path");
        path.required()?;
        path.require(!has_backstep(path.text()), "write it without '..'")?;
        volume
            .at("hostPath/type")
            .one_of("Directory DirectoryOrCreate File FileOrCreate Socket CharDevice BlockDevice")?;
    }
    volume.at("emptyDir/sizeLimit").quantity()?;
    volume.at("projected/defaultMode").mode()?;
    for source in volume.at("projected/sources").items().iter().chain([volume]) {
        source.at("downwardAPI/defaultMode").mode()?;
        for item in source.at("downwardAPI/items").items() {
            let path = item.at("path");
            path.required()?;
            path.inner_path()?;
            path.require(!path.text().starts_with(".."), "begin it with something other than '..'")?;
            item.at("mode").mode()?;
            item.exactly_one_of(&["fieldRef", "resourceFieldRef"])?;
        }
    }
    Ok(())
}

fn container(container: &Field<'_>, volumes: &[Field<'_>], host_network: bool) -> Result<()> {
    let image = container.at("image");
    image.required()?;
    image.require(image.text().trim() == image.text(), "remove the spaces around it")?;
    container.at("imagePullPolicy").one_of("Always IfNotPresent Never")?;
    container.at("terminationMessagePolicy").one_of("File FallbackToLogsOnError")?;
    container.at("restartPolicy").one_of("Always OnFailure Never")?;
    resources(&container.at("resources"))?;
    security_context(&container.at("securityContext"))?;
    for port in container.at("ports").items() {
        let (own, on_host) = (port.at("containerPort"), port.at("hostPort"));
        own.required()?;
        own.within(PORTS)?;
        on_host.within(0..=*PORTS.end())?;
        on_host
            .require(!host_network || on_host.value == own.value, "with hostNetwork, make it equal containerPort")?;
        port.at("protocol").one_of("TCP UDP SCTP")?;
    }
    for variable in container.at("env").items() {
        let name = variable.at("name");
        name.required()?;
        let is_allowed = |byte: u8| (b' '..=b'~').contains(&byte) && byte != b'=';
        name.require(name.text().bytes().all(is_allowed), "use printable ASCII characters other than '='")?;
        if variable.value.get("valueFrom").is_some() {
            variable.at("value").require(!variable.at("value").is_set(), "remove either it or valueFrom")?;
            variable.at("valueFrom").exactly_one_of(&["fieldRef", "resourceFieldRef", "fileKeyRef"])?;
        }
    }
    for mount in container.at("volumeMounts").items() {
        let name = mount.at("name");
        name.require(volumes.iter().any(|it| it.value["name"] == *name.value), "name one of spec.volumes")?;
        mount.at("mountPath").required()?;
        mount.at("subPath").inner_path()?;
        mount.at("subPathExpr").inner_path()?;
        let propagation = mount.at("mountPropagation");
        propagation.one_of("None HostToContainer Bidirectional")?;
        let is_privileged = container.value["securityContext"]["privileged"] == true;
        propagation.require(is_privileged || propagation.text() != "Bidirectional", "that needs privileged: true")?;
    }
    for probe in PROBES.map(|key| container.at(key)).iter().filter(|probe| !probe.value.is_null()) {
        handler(probe, &["exec", "httpGet", "tcpSocket", "grpc"])?;
        for (_, number) in probe.entries() {
            number.within(NOT_NEGATIVE)?;
        }
    }
    for hook in HOOKS.map(|path| container.at(&path[1..])).iter().filter(|hook| !hook.value.is_null()) {
        handler(hook, &["exec", "httpGet", "tcpSocket", "sleep"])?;
    }
    Ok(())
}

fn handler(handler: &Field<'_>, kinds: &[&str]) -> Result<()> {
    handler.exactly_one_of(kinds)?;
    for (kind, action) in handler.entries() {
        match kind {
            "exec" => action.at("command").required()?,
            "sleep" => action.at("seconds").within(NOT_NEGATIVE)?,
            "httpGet" | "tcpSocket" | "grpc" => {
                action.at("port").required()?;
                action.at("port").within(PORTS)?;
                action.at("scheme").one_of("HTTP HTTPS")?;
            }
            _ => {}
        }
    }
    Ok(())
}

fn resources(resources: &Field<'_>) -> Result<()> {
    ["limits", "requests"].iter().flat_map(|key| resources.at(key).entries()).try_for_each(|(_, it)| it.quantity())
}

fn security_context(context: &Field<'_>) -> Result<()> {
    let ids = ["runAsUser", "runAsGroup", "fsGroup"].map(|key| context.at(key));
    ids.iter().chain(&context.at("supplementalGroups").items()).try_for_each(|id| id.within(NOT_NEGATIVE))?;
    for profile in ["seccompProfile", "appArmorProfile"].map(|key| context.at(key)) {
        if !profile.value.is_null() {
            profile.at("type").required()?;
            profile.at("type").one_of("RuntimeDefault Localhost Unconfined")?;
        }
        if profile.value["type"] == "Localhost" {
            profile.at("localhostProfile").required()?;
        }
    }
    context.at("seccompProfile/localhostProfile").inner_path()
}

/// A value, which is null if it is absent, with where it is in the file. Most checks let an absent value pass.
struct Field<'a> {
    path: String,
    value: &'a Value,
    /// Its own node, or that of the nearest value around it.
    tree: &'a Tree,
}

impl<'a> Field<'a> {
    fn at(&self, keys: &str) -> Self {
        match keys.split_once('/') {
            Some((first, rest)) => self.get(first).at(rest),
            None => self.get(keys),
        }
    }

    fn get(&self, key: &str) -> Self {
        let path = if self.path.is_empty() { key.to_owned() } else { format!("{}.{key}", self.path) };
        Self { path, value: &self.value[key], tree: self.tree.get(key).unwrap_or(self.tree) }
    }

    fn items(&self) -> Vec<Self> {
        let item = |(index, value): (usize, _)| {
            let tree = self.tree.items().get(index).unwrap_or(self.tree);
            Self { path: format!("{}[{index}]", self.path), value, tree }
        };
        self.value.as_array().into_iter().flatten().enumerate().map(item).collect()
    }

    fn entries(&self) -> Vec<(&'a str, Self)> {
        self.value.as_object().into_iter().flatten().map(|(key, _)| (key.as_str(), self.get(key))).collect()
    }

    fn text(&self) -> &'a str {
        self.value.as_str().unwrap_or_default()
    }

    fn is_set(&self) -> bool {
        !(self.value.is_null() || self.value == "" || self.value.as_array().is_some_and(Vec::is_empty))
    }

    fn error(&self, message: impl Display) -> Error {
        self.tree.place().error(format!("{}: {message}", self.path))
    }

    fn require(&self, holds: bool, fix: impl Display) -> Result<()> {
        if holds {
            return Ok(());
        }
        let found = match self.value {
            Value::Null => "missing".to_owned(),
            Value::String(text) => quoted(text),
            Value::Array(items) => if items.is_empty() { "empty" } else { "set" }.to_owned(),
            other => other.to_string(),
        };
        Err(self.tree.place().error(format!("{} is {found}; {fix}", self.path)))
    }

    fn required(&self) -> Result<()> {
        self.require(self.is_set(), "give it a value")
    }

    fn one_of(&self, words: &str) -> Result<()> {
        let words: Vec<_> = words.split(' ').collect();
        self.require(!self.is_set() || words.contains(&self.text()), suggest(self.text(), &words))
    }

    fn exactly_one_of(&self, keys: &[&str]) -> Result<()> {
        match keys.iter().filter(|key| self.value.get(key).is_some()).count() {
            1 => Ok(()),
            _ => Err(self.error(format!("give it exactly one of {}", keys.join(", ")))),
        }
    }

    fn within(&self, range: RangeInclusive<i64>) -> Result<()> {
        let holds = self.value.as_i64().is_none_or(|number| range.contains(&number));
        self.require(holds, format_args!("use {} to {}", range.start(), range.end()))
    }

    fn mode(&self) -> Result<()> {
        let holds = self.value.as_i64().is_none_or(|mode| (0..=0o777).contains(&mode));
        self.require(holds, "write an octal mode with its leading zero, up to 0777")
    }

    fn dns_label(&self) -> Result<()> {
        let text = self.text();
        let holds = is_dns_subdomain(text) && text.len() <= 63 && !text.contains('.');
        self.require(holds, "use up to 63 lower-case letters, digits and '-'")
    }

    fn address(&self) -> Result<()> {
        self.require(self.text().parse::<IpAddr>().is_ok(), "write an IP address")
    }

    fn inner_path(&self) -> Result<()> {
        self.require(!self.text().starts_with('/') && !has_backstep(self.text()), "write a relative path without '..'")
    }

    fn quantity(&self) -> Result<()> {
        match self.value.as_str().map(str::parse::<Quantity>) {
            Some(Err(error)) => Err(self.error(error)),
            _ => Ok(()),
        }
    }
}

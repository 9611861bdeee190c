//! A container's environment variables, and its command with them put in.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Container, EnvFromSource, EnvVarSource, Secret};

use crate::cluster::{ObjectError, PodObjects};
use crate::dependencies::NodeFacts;
use crate::downward;
use crate::expansion::{LONGEST_USABLE, expand_with};
use crate::pod::WholePod;

type Found<T> = BTreeMap<String, Result<Arc<T>, ObjectError>>;

/// The ConfigMaps and Secrets that one container's variables name. Each is read once, so all see the same version.
#[derive(Default)]
pub struct Objects {
    config_maps: Found<ConfigMap>,
    secrets: Found<Secret>,
}

impl Objects {
    pub async fn read(container: &Container, objects: &PodObjects) -> Self {
        let (mut config_maps, mut secrets) = (Vec::new(), Vec::new());
        for source in container.env_from.iter().flatten() {
            config_maps.extend(source.config_map_ref.as_ref().map(|reference| &reference.name));
            secrets.extend(source.secret_ref.as_ref().map(|reference| &reference.name));
        }
        for source in container.env.iter().flatten().filter_map(|variable| variable.value_from.as_ref()) {
            config_maps.extend(source.config_map_key_ref.as_ref().map(|reference| &reference.name));
            secrets.extend(source.secret_key_ref.as_ref().map(|reference| &reference.name));
        }
        let mut found = Self::default();
        for name in config_maps {
            if !found.config_maps.contains_key(name) {
                found.config_maps.insert(name.clone(), objects.config_map(name).await);
            }
        }
        for name in secrets {
            if !found.secrets.contains_key(name) {
                found.secrets.insert(name.clone(), objects.secret(name).await);
            }
        }
        found
    }
}

/// `None` for an optional object that is known not to exist. One that cannot be read may exist, so that is an error.
fn object<'a, T>(found: &'a Found<T>, name: &str, optional: Option<bool>) -> Result<Option<&'a T>, String> {
    match found.get(name).ok_or_else(|| format!("{name} has not been read"))? {
        Ok(object) => Ok(Some(object)),
        Err(ObjectError::NotFound { .. }) if optional == Some(true) => Ok(None),
        Err(error) => Err(error.to_string()),
    }
}

/// All that one container's variables can come from.
pub struct Sources<'a> {
    pub pod: &'a WholePod,
    pub index: usize,
    pub pod_ips: &'a [IpAddr],
    pub node: &'a NodeFacts,
    pub objects: &'a Objects,
}

/// Not `Debug`, since it holds secrets.
#[derive(Default)]
pub struct Environment {
    variables: BTreeMap<String, String>,
    /// The bytes of the variables and of the words expanded so far.
    size: usize,
}

impl Environment {
    /// `env` comes before `envFrom`, and that before the Services' variables.
    pub fn new(sources: &Sources<'_>, of_services: Vec<(String, String)>) -> Result<Self, String> {
        let container = sources.pod.container(sources.index);
        let mut environment = Self::default();
        for (name, value) in of_services {
            environment.set(name, value)?;
        }
        for source in container.env_from.iter().flatten() {
            let prefix = source.prefix.as_deref().unwrap_or_default();
            for (key, value) in sources.entries(source)? {
                environment.set(format!("{prefix}{key}"), value)?;
            }
        }
        for variable in container.env.iter().flatten() {
            let value = match (variable.value.as_deref().unwrap_or_default(), &variable.value_from) {
                ("", Some(source)) => sources.value(source)?,
                (text, _) => Some(environment.expand(text)),
            };
            if let Some(value) = value {
                environment.set(variable.name.clone(), value)?;
            }
        }
        Ok(environment)
    }

    /// For `command` and `args`.
    pub fn expand_words(&mut self, words: Option<&[String]>) -> Result<Vec<String>, String> {
        let expand = |word: &String| {
            let word = self.expand(word);
            self.grow(word.len())?;
            Ok(word)
        };
        words.unwrap_or_default().iter().map(expand).collect()
    }

    pub fn into_variables(self) -> Vec<(String, String)> {
        self.variables.into_iter().collect()
    }

    fn expand(&self, text: &str) -> String {
        expand_with(text, |name| self.variables.get(name).map(String::as_str))
    }

    fn set(&mut self, name: String, value: String) -> Result<(), String> {
        if let Some(replaced) = self.variables.get(&name) {
            self.size -= name.len() + replaced.len();
        }
        self.grow(name.len() + value.len())?;
        self.variables.insert(name, value);
        Ok(())
    }

    fn grow(&mut self, bytes: usize) -> Result<(), String> {
        self.size += bytes;
        if self.size > LONGEST_USABLE {
            let most = LONGEST_USABLE >> 20;
            return Err(format!(
                "the environment and arguments come to over {most}Mi, more than Linux gives a program"
            ));
        }
        Ok(())
    }
}

impl Sources<'_> {
    fn entries(&self, source: &EnvFromSource) -> Result<Vec<(String, String)>, String> {
        let mut entries = Vec::new();
        if let Some(reference) = &source.config_map_ref
            && let Some(config_map) = object(&self.objects.config_maps, &reference.name, reference.optional)?
        {
            entries.extend(config_map.data.iter().flatten().map(|(key, value)| (key.clone(), value.clone())));
        }
        if let Some(reference) = &source.secret_ref
            && let Some(secret) = object(&self.objects.secrets, &reference.name, reference.optional)?
        {
            for (key, value) in secret.data.iter().flatten() {
                entries.push((key.clone(), self.secret_text(&reference.name, key, &value.0)?));
            }
        }
        Ok(entries)
    }

    /// `None` leaves the variable as it was.
    fn value(&self, source: &EnvVarSource) -> Result<Option<String>, String> {
        let missing = |kind: &str, name: &str, key: &str, optional: Option<bool>| match optional {
            Some(true) => Ok(None),
            _ => Err(format!("couldn't find key {key} in {kind} {}/{name}", self.pod.metadata().namespace)),
        };
        if let Some(field) = &source.field_ref {
            self.field(&field.field_path).map(Some)
        } else if let Some(resource) = &source.resource_field_ref {
            downward::resource_value_for_env(self.pod, self.index, resource, &self.node.allocatable).map(Some)
        } else if let Some(reference) = &source.config_map_key_ref {
            let config_map = object(&self.objects.config_maps, &reference.name, reference.optional)?;
            match config_map.and_then(|config_map| config_map.data.as_ref()?.get(&reference.key)) {
                Some(value) => Ok(Some(value.clone())),
                None => missing("ConfigMap", &reference.name, &reference.key, reference.optional),
            }
        } else if let Some(reference) = &source.secret_key_ref {
            let secret = object(&self.objects.secrets, &reference.name, reference.optional)?;
            match secret.and_then(|secret| secret.data.as_ref()?.get(&reference.key)) {
                Some(value) => self.secret_text(&reference.name, &reference.key, &value.0).map(Some),
                None => missing("Secret", &reference.name, &reference.key, reference.optional),
            }
        } else {
            Ok(Some(String::new()))
        }
    }

    /// The CRI carries variables as UTF-8.
    fn secret_text(&self, name: &str, key: &str, value: &[u8]) -> Result<String, String> {
        let namespace = &self.pod.metadata().namespace;
        String::from_utf8(value.to_vec()).map_err(|_| {
            format!(
                "key {key} in Secret {namespace}/{name} is not UTF-8, so it cannot be a variable; mount it as a file"
            )
        })
    }

    fn field(&self, path: &str) -> Result<String, String> {
        let joined = |ips: &[IpAddr], most| ips.iter().take(most).map(IpAddr::to_string).collect::<Vec<_>>().join(",");
        let host_ips = &self.node.host_ips;
        // One address of each family, and the node's first family first.
        let ipv6_first = host_ips.first().is_some_and(IpAddr::is_ipv6);
        let of_family = |ipv6: bool| self.pod_ips.iter().find(|ip| ip.is_ipv6() == ipv6).copied();
        let pod_ips: Vec<IpAddr> = [ipv6_first, !ipv6_first].into_iter().filter_map(of_family).collect();
        match path {
            "spec.nodeName" | "spec.host" => Ok(self.pod.spec.node_name.clone().unwrap_or_default()),
            "spec.serviceAccountName" => Ok(self.pod.spec.service_account_name.clone().unwrap_or_default()),
            "status.hostIP" | "status.hostIPs" if host_ips.is_empty() => {
                Err("host IP unknown; known addresses: []".to_owned())
            }
            "status.hostIP" => Ok(joined(host_ips, 1)),
            "status.hostIPs" => Ok(joined(host_ips, 2)),
            "status.podIP" => Ok(joined(&pod_ips, 1)),
            "status.podIPs" => Ok(joined(&pod_ips, 2)),
            _ => downward::metadata_value(self.pod, path),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn environment(fields: &str) -> Result<Environment, String> {
        let pod = WholePod::from_yaml(&format!(
            "{{metadata: {{name: pod, namespace: ns}}, spec: {{nodeName: node, containers: [{{name: a, {fields}}}]}}}}"
        ));
        let gone = |kind| ObjectError::NotFound { kind, name: "gone".to_owned() };
        let config_map = from_value(json!({"data": {"A": "map", "B": "$(A)"}, "binaryData": {"C": "eA=="}})).unwrap();
        let secret = |value: &str| Ok(Arc::new(from_value(json!({"data": {"A": value}})).unwrap()));
        let objects = Objects {
            config_maps: Found::from([
                ("map".to_owned(), Ok(Arc::new(config_map))),
                ("gone".to_owned(), Err(gone("configmap"))),
                ("unread".to_owned(), Err(ObjectError::Unavailable("timed out".to_owned()))),
            ]),
            secrets: Found::from([
                ("secret".to_owned(), secret("c2VjcmV0")),
                ("binary".to_owned(), secret("/w==")),
                ("gone".to_owned(), Err(gone("secret"))),
            ]),
        };
        let node = NodeFacts { host_ips: vec![[192, 0, 2, 7].into()], ..Default::default() };
        let pod_ips = ["fd00::2", "10.0.0.2"].map(|ip| ip.parse().unwrap());
        let sources = Sources { pod: &pod, index: 0, pod_ips: &pod_ips, node: &node, objects: &objects };
        Environment::new(&sources, vec![("S".to_owned(), "service".to_owned())])
    }

    fn shown(fields: &str) -> String {
        let pair = |(name, value)| format!("{name}={value}");
        environment(fields).map_or_else(
            |error| error,
            |environment| environment.into_variables().into_iter().map(pair).collect::<Vec<_>>().join(" "),
        )
    }

    #[test]
    fn later_sources_win_and_only_plain_values_are_expanded() {
        for (fields, expected) in [
            ("envFrom: [{configMapRef: {name: map}}, {secretRef: {name: secret}}]", "A=secret B=$(A) S=service"),
            ("envFrom: [{prefix: P_, secretRef: {name: secret}}]", "P_A=secret S=service"),
            ("envFrom: [{secretRef: {name: secret}}], env: [{name: A, value: '$(A)!'}]", "A=secret! S=service"),
            ("env: [{name: A, value: '$(S) $(B)'}, {name: B}, {name: S, value: own}]", "A=service $(B) B= S=own"),
        ] {
            assert_eq!(shown(fields), expected, "{fields}");
        }
    }

    #[test]
    fn a_value_comes_from_its_source_or_the_error_says_what_is_missing() {
        for (source, expected) in [
            ("configMapKeyRef: {name: map, key: B}", "S=$(A)"),
            ("secretKeyRef: {name: secret, key: A}", "S=secret"),
            ("configMapKeyRef: {name: map, key: C}", "couldn't find key C in ConfigMap ns/map"),
            ("secretKeyRef: {name: secret, key: C}", "couldn't find key C in Secret ns/secret"),
            ("secretKeyRef: {name: gone, key: A}", "secret \"gone\" not found"),
            ("secretKeyRef: {name: gone, key: A, optional: true}", "S=service"),
            ("configMapKeyRef: {name: map, key: C, optional: true}", "S=service"),
            ("configMapKeyRef: {name: unread, key: A, optional: true}", "timed out"),
            ("fieldRef: {fieldPath: metadata.name}", "S=pod"),
            ("fieldRef: {fieldPath: spec.nodeName}", "S=node"),
            ("fieldRef: {fieldPath: status.hostIPs}", "S=192.0.2.7"),
            ("fieldRef: {fieldPath: status.podIP}", "S=10.0.0.2"),
            ("fieldRef: {fieldPath: status.podIPs}", "S=10.0.0.2,fd00::2"),
            ("resourceFieldRef: {resource: requests.cpu}", "S=0"),
        ] {
            assert_eq!(shown(&format!("env: [{{name: S, valueFrom: {{{source}}}}}]")), expected, "{source}");
        }
        assert_eq!(shown("envFrom: [{configMapRef: {name: gone}}]"), "configmap \"gone\" not found");
        assert_eq!(shown("envFrom: [{configMapRef: {name: gone, optional: true}}]"), "S=service");
        assert!(shown("envFrom: [{secretRef: {name: binary}}]").starts_with("key A in Secret ns/binary is not UTF-8"));
    }

    #[test]
    fn variables_that_double_each_other_cannot_use_up_memory() {
        let doubled = |times| format!("env: [{}]", "{name: S, value: '$(S)$(S)'}, ".repeat(times));
        assert!(shown(&doubled(64)).contains("over 6Mi"));
        let mut large = environment(&doubled(17)).unwrap();
        assert_eq!(large.expand_words(Some(&["$(S)".to_owned()])).unwrap()[0].len(), "service".len() << 17);
        assert!(large.expand_words(Some(&vec!["$(S)".to_owned(); 9])).unwrap_err().contains("over 6Mi"));
    }
}

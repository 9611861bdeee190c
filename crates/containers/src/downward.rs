//! The downward API: what a pod can be told about itself, in a variable or in a file.

use std::fmt::Write;

use k8s_openapi::api::core::v1::{Container, ResourceFieldSelector};
use nodeling_model::names::Labels;
use nodeling_model::quantity::Quantity;
use nodeling_model::resources::{CPU, MEMORY, Resources, STORAGE, amount_of, is_bytes, to_units};

use crate::pod::WholePod;

/// The value of a `fieldRef` under `metadata`. A missing label or annotation is empty.
pub fn metadata_value(pod: &WholePod, field_path: &str) -> Result<String, String> {
    let metadata = pod.metadata();
    let map = |path: &str| match path {
        "metadata.labels" => Some(&metadata.labels),
        "metadata.annotations" => Some(&pod.annotations),
        _ => None,
    };
    if let Some((path, key)) = field_path.strip_suffix("']").and_then(|rest| rest.split_once("['")) {
        let map = map(path).ok_or_else(|| format!("fieldPath {} does not support subscript", go_quoted(field_path)))?;
        return Ok(map.get(key).cloned().unwrap_or_default());
    }
    match field_path {
        "metadata.name" => Ok(metadata.name.clone()),
        "metadata.namespace" => Ok(metadata.namespace.clone()),
        "metadata.uid" => Ok(metadata.uid.clone()),
        _ => map(field_path).map(as_lines).ok_or_else(|| format!("unsupported fieldPath: {field_path}")),
    }
}

/// The value of a volume's `resourceFieldRef`. A limit that is not set is the node's allocatable.
pub fn resource_value_for_volume(
    pod: &WholePod,
    selector: &ResourceFieldSelector,
    allocatable: &Resources,
) -> Result<String, String> {
    let container = named(pod, selector.container_name.as_deref().unwrap_or_default())?;
    resource_value(container, selector, allocatable)
}

/// The value of a `resourceFieldRef` in the `env` of container `index`. Here the pod's own limit comes before the node's.
pub fn resource_value_for_env(
    pod: &WholePod,
    index: usize,
    selector: &ResourceFieldSelector,
    allocatable: &Resources,
) -> Result<String, String> {
    let mut default_limits = allocatable.clone();
    let pod_limits = pod.trimmed.spec.resources.limits.iter().filter(|(_, limit)| !limit.is_zero());
    default_limits.extend(pod_limits.map(|(name, limit)| (name.clone(), *limit)));
    let container = match selector.container_name.as_deref() {
        None | Some("") => pod.container(index),
        Some(name) => {
            // The kubelet gives no default to an init container that is asked for by name.
            if !pod.spec.containers.iter().any(|container| container.name == name) {
                default_limits.clear();
            }
            named(pod, name)?
        }
    };
    resource_value(container, selector, &default_limits)
}

fn named<'a>(pod: &'a WholePod, name: &str) -> Result<&'a Container, String> {
    pod.containers().find(|container| container.name == name).ok_or_else(|| format!("container {name} not found"))
}

fn resource_value(
    container: &Container,
    selector: &ResourceFieldSelector,
    default_limits: &Resources,
) -> Result<String, String> {
    let resources = container.resources.as_ref();
    let unsupported = || format!("unsupported container resource : {}", selector.resource);
    let (list, name) = selector.resource.split_once('.').ok_or_else(unsupported)?;
    let amounts = match list {
        _ if name != CPU && !is_bytes(name) => return Err(unsupported()),
        "requests" => resources.and_then(|resources| resources.requests.as_ref()),
        "limits" => resources.and_then(|resources| resources.limits.as_ref()),
        _ => return Err(unsupported()),
    };
    let parse = |text: &str| text.parse::<Quantity>().map_err(|error| error.to_string());
    let mut amount = amounts.and_then(|amounts| amounts.get(name)).map_or(Ok(Quantity::ZERO), |set| parse(&set.0))?;
    if amount.is_zero() && list == "limits" && [CPU, MEMORY, STORAGE].contains(&name) {
        amount = amount_of(default_limits, name);
    }
    let divisor = selector.divisor.as_ref().map_or(Ok(Quantity::ZERO), |divisor| parse(&divisor.0))?;
    let divisor = if divisor > Quantity::ZERO { divisor } else { Quantity::count(1) };
    Ok(to_units(name, amount).div_ceil(to_units(name, divisor)).to_string())
}

fn as_lines(map: &Labels) -> String {
    map.iter().map(|(key, value)| format!("{key}={}", go_quoted(value))).collect::<Vec<_>>().join("\n")
}

/// As Go's `%q` writes it, which is what programs that read these files undo.
pub fn go_quoted(text: &str) -> String {
    // Rust and Go agree on what is printable, except that Rust escapes a combining mark at the start of a string.
    let is_printable = |character: char| format!("a{character}").escape_debug().count() == 2;
    let mut quoted = String::from('"');
    for character in text.chars() {
        let code = u32::from(character);
        let _ = match character {
            '"' | '\\' => write!(quoted, "\\{character}"),
            '\x07'..='\r' => write!(quoted, "\\{}", char::from(b"abtnvfr"[code as usize - 7])),
            ' '..='~' => quoted.write_char(character),
            '\0'..='\x7f' => write!(quoted, "\\x{code:02x}"),
            _ if is_printable(character) => quoted.write_char(character),
            '\u{80}'..='\u{ffff}' => write!(quoted, "\\u{code:04x}"),
            _ => write!(quoted, "\\U{code:08x}"),
        };
    }
    quoted + "\""
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn metadata_is_given_whole_or_by_key() {
        let pod = WholePod::from_yaml(
            r#"{metadata: {name: a, namespace: b, uid: c, labels: {z: "1", k: v}, annotations: {x/y: "a\nb"}},
                spec: {containers: []}}"#,
        );
        for (path, value) in [
            ("metadata.name", Ok("a")),
            ("metadata.namespace", Ok("b")),
            ("metadata.uid", Ok("c")),
            ("metadata.labels", Ok("k=\"v\"\nz=\"1\"")),
            ("metadata.labels['missing']", Ok("")),
            ("metadata.annotations", Ok(r#"x/y="a\nb""#)),
            ("metadata.annotations['x/y']", Ok("a\nb")),
            ("metadata.name['a']", Err("fieldPath \"metadata.name['a']\" does not support subscript")),
            ("spec.priority", Err("unsupported fieldPath: spec.priority")),
        ] {
            assert_eq!(metadata_value(&pod, path).as_deref().map_err(String::as_str), value);
        }
    }

    #[test]
    fn text_is_quoted_as_go_quotes_it() {
        assert_eq!(
            go_quoted("\"\\'\x07\t\r\x1b\x7f é\u{301}\u{a0}\u{200b}😀\u{e0001}"),
            "\"\\\"\\\\'\\a\\t\\r\\x1b\\x7f é\u{301}\\u00a0\\u200b😀\\U000e0001\""
        );
    }

    #[test]
    fn resources_are_rounded_up_and_limits_have_defaults() {
        let pod = WholePod::from_yaml(
            "spec: {resources: {limits: {memory: 1Gi}}, initContainers: [{name: init}], containers: [{name: a, \
             resources: {requests: {cpu: 250m, memory: 1500Ki}, limits: {hugepages-2Mi: 4Mi}}}]}",
        );
        let allocatable = [(CPU, "1930m"), (MEMORY, "8Gi"), ("hugepages-1Gi", "2Gi")];
        let allocatable = allocatable.map(|(name, amount)| (name.to_owned(), amount.parse().unwrap())).into();
        for (container, resource, divisor, in_env, in_volume) in [
            ("a", "requests.cpu", "0", "1", "1"),
            ("a", "requests.cpu", "1m", "250", "250"),
            ("a", "requests.memory", "1Mi", "2", "2"),
            ("a", "requests.ephemeral-storage", "1", "0", "0"),
            ("a", "limits.cpu", "1", "2", "2"),
            ("a", "limits.memory", "1Mi", "1024", "8192"),
            ("a", "limits.hugepages-2Mi", "1Mi", "4", "4"),
            ("a", "limits.hugepages-1Gi", "1", "0", "0"),
            ("init", "limits.cpu", "1m", "0", "1930"),
        ] {
            let selector = json!({"containerName": container, "resource": resource, "divisor": divisor});
            let selector = serde_json::from_value(selector).unwrap();
            assert_eq!(resource_value_for_env(&pod, 1, &selector, &allocatable).unwrap(), in_env, "{selector:?}");
            assert_eq!(resource_value_for_volume(&pod, &selector, &allocatable).unwrap(), in_volume, "{selector:?}");
        }
        let selector = serde_json::from_value(json!({"containerName": "b", "resource": "limits.cpu"})).unwrap();
        assert_eq!(resource_value_for_volume(&pod, &selector, &allocatable).unwrap_err(), "container b not found");
    }
}

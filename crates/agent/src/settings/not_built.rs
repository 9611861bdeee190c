//! The kubelet's settings that `--runtime cri` cannot honour. None of them is dropped in silence.

use super::{Diagnostic, DiagnosticKind, Origin, Written, WrittenValue};
use crate::document::Tree;

/// A feature, and its settings as `flag:field`. A dot leads into a map, in a flag as in a field.
type Feature = (&'static str, &'static str);

/// Without these, pods would be placed or isolated otherwise than the settings say.
const REFUSED: [Feature; 7] = [
    ("CPU manager", "cpu-manager-policy:cpuManagerPolicy"),
    ("memory manager", "memory-manager-policy:memoryManagerPolicy"),
    ("topology manager", "topology-manager-policy:topologyManagerPolicy"),
    ("memory protection by QoS class", "qos-reserved:qosReserved feature-gates.MemoryQoS:featureGates.MemoryQoS"),
    ("swap for pods", ":memorySwap.swapBehavior"),
    ("default sysctls for pods", ":defaultPodSysctls"),
    ("check of a pod's right to an image that is already present", ":imagePullCredentialsVerificationPolicy"),
];

const WARNED_OF: &[Feature] = &[
    ("static pods from a URL", "manifest-url:staticPodURL"),
    ("cgroups for daemons", "kubelet-cgroups:kubeletCgroups system-cgroups:systemCgroups runtime-cgroups:"),
    ("adjustable crash-loop back-off", ":crashLoopBackOff"),
    ("pod CIDR but the Node's", "pod-cidr:podCIDR"),
    ("lock file", "lock-file:"),
    ("feature gates", "feature-gates:featureGates"),
];

/// These values ask for nothing.
const OFF: [&str; 9] = ["", "0", "0s", "-1", "false", "none", "None", "NoSwap", "NeverVerify"];

/// A setting that asks for a feature.
struct Request {
    /// Such as `--lock-file` or `staticPodURL`.
    name: String,
    origin: Origin,
}

pub fn diagnostics(written: &[Written]) -> Vec<Diagnostic> {
    let mut diagnostics = Vec::new();
    for (feature, settings) in REFUSED {
        for Request { name, origin } in requests(written, settings) {
            let message = format!(
                "{name}: nodeling has no {feature}, so pods would not run as this asks; remove it, or use the kubelet"
            );
            diagnostics.push(Diagnostic { kind: DiagnosticKind::Invalid, key: None, origin, message });
        }
    }
    for (feature, settings) in WARNED_OF {
        let names: Vec<String> = requests(written, settings).map(|request| request.name).collect();
        if !names.is_empty() {
            let message = format!("nodeling has no {feature}, so it ignores {}", names.join(", "));
            diagnostics.push(Diagnostic { kind: DiagnosticKind::NoEffect, key: None, origin: Origin::Flags, message });
        }
    }
    diagnostics
}

pub fn has_flag(name: &str) -> bool {
    REFUSED.iter().chain(WARNED_OF).any(|(_, settings)| spellings(settings).any(|(flag, _)| flag == name))
}

fn spellings(settings: &str) -> impl Iterator<Item = (&str, &str)> {
    settings.split(' ').filter_map(|setting| setting.split_once(':'))
}

fn requests(written: &[Written], settings: &str) -> impl Iterator<Item = Request> {
    spellings(settings).filter_map(|(flag, field)| {
        let (is_on, winner) = written.iter().rev().find_map(|each| Some((is_on(each, flag, field)?, each)))?;
        let name = match winner.value {
            WrittenValue::Text(_) => format!("--{}", flag.replace('.', "=")),
            WrittenValue::Field(_) => field.to_owned(),
        };
        is_on.then(|| Request { name, origin: winner.origin.clone() })
    })
}

/// `None` if this flag or field says nothing of the setting.
fn is_on(written: &Written, flag: &str, field: &str) -> Option<bool> {
    let path = if matches!(written.value, WrittenValue::Text(_)) { flag } else { field };
    let (name, entry) = path.split_once('.').map_or((path, None), |(name, entry)| (name, Some(entry)));
    if name != written.name {
        return None;
    }
    Some(match (&written.value, entry) {
        (WrittenValue::Text(text), None) => !OFF.contains(&text.as_str()),
        (WrittenValue::Text(text), Some(entry)) => {
            let (_, value) =
                text.rsplit(',').filter_map(|part| part.split_once('=')).find(|(key, _)| key.trim() == entry)?;
            super::values::boolean(value.trim()) != Ok(false)
        }
        // Some feature gates ask for something by being false.
        (WrittenValue::Field(tree), None) if name == "featureGates" => tree.entries().next().is_some(),
        (WrittenValue::Field(tree), None) => asks_for_something(tree),
        (WrittenValue::Field(tree), Some(entry)) => !tree.is_null() && asks_for_something(tree.get(entry)?),
    })
}

fn asks_for_something(tree: &Tree) -> bool {
    match tree.text() {
        Some(text) => !OFF.contains(&text) && tree.boolean() != Some(false),
        // In a map such as defaultPodSysctls, a zero is a value like any other.
        None => tree.items().iter().any(asks_for_something) || tree.entries().any(|(_, value)| !value.is_null()),
    }
}

//! A command line in the kubelet's grammar.

use std::collections::BTreeSet;

use nodeling_model::text::{nearest, printable, quoted};

use super::kubelet_names::other_flags;
use super::{DiagnosticKind, Group, Key, Layer, LayerKind, Origin, Setting, ValueType, Written, WrittenValue};

/// Every flag that nodeling or the kubelet has.
pub fn known_flags() -> impl Iterator<Item = (&'static str, ValueType)> {
    Key::ALL.iter().filter(|key| key.is_flag()).map(|key| (key.name(), key.value_type())).chain(other_flags())
}

/// The name, and the value if it is in the same word. The kubelet takes `_` for `-`.
pub fn split_flag(word: &str) -> Option<(String, Option<&str>)> {
    if let Some(flag) = word.strip_prefix("--") {
        let (name, value) = flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value)));
        return Some((name.replace('_', "-"), value));
    }
    let level = word.strip_prefix("-v")?;
    let value = if level.is_empty() { None } else { Some(level.trim_start_matches('=')) };
    Some(("v".to_owned(), value))
}

impl Layer {
    /// From the words after the program's name.
    pub fn from_words(words: &[String]) -> Self {
        let mut layer = Self::new(LayerKind::Flags);
        let mut ignored = BTreeSet::new();
        let mut words = words.iter().map(String::as_str).filter(|word| *word != "--").peekable();
        while let Some(word) = words.next() {
            let Some((name, value)) = split_flag(word) else {
                let message = format!("{} is not a flag; write --name=value", quoted(word));
                layer.report(DiagnosticKind::Invalid, None, Origin::Flags, message);
                continue;
            };
            let Some((name, value_type)) = known_flags().find(|(known, _)| *known == name) else {
                words.next_if(|next| value.is_none() && !next.starts_with('-'));
                layer.report(DiagnosticKind::UnknownFlag, None, Origin::Flags, unknown(&name));
                continue;
            };
            let key = Key::ALL.iter().copied().find(|key| key.name() == name);
            let value = value.or_else(|| if value_type == ValueType::Bool { Some("true") } else { words.next() });
            let text = value.unwrap_or_default().to_owned();
            layer.written.push(Written { name, origin: Origin::Flags, value: WrittenValue::Text(text) });
            match (key, value) {
                (_, None) => {
                    layer.report(DiagnosticKind::Invalid, key, Origin::Flags, format!("--{name} needs a value"))
                }
                (Some(key), Some(value)) => layer.add_flag(key, value),
                (None, Some(_)) => {}
            }
            if key.is_none_or(|key| key.group() == Group::Kubelet) {
                ignored.insert(name);
            }
        }
        layer.report_ignored_flags(ignored);
        layer
    }

    pub(super) fn report_ignored_flags(&mut self, names: BTreeSet<&str>) {
        if !names.is_empty() {
            let message = format!("these kubelet flags have no effect here: --{}", Vec::from_iter(names).join(", --"));
            self.report(DiagnosticKind::IgnoredFlags, None, Origin::Flags, message);
        }
    }

    /// A repeated map flag adds to the earlier ones. Of most others, the last wins.
    pub(super) fn add_flag(&mut self, key: Key, mut value: &str) {
        let unquoted = ['"', '\''].iter().find_map(|quote| value.strip_prefix(*quote)?.strip_suffix(*quote));
        if let (Some(inner), ValueType::Map(_)) = (unquoted, key.value_type()) {
            let message = format!(
                "the quotes are part of the value, since no shell removed them; pass {} without them",
                printable(inner)
            );
            self.report(DiagnosticKind::Invalid, Some(key), Origin::Flag(key), message);
            value = inner;
        }
        let accumulates = matches!(key.value_type(), ValueType::Map(_))
            || matches!(
                key,
                Key::EnforceNodeAllocatable | Key::ClusterDns | Key::AllowedUnsafeSysctls | Key::TlsCipherSuites
            );
        match (Setting::split(key, value, Origin::Flag(key), ""), self.settings.get_mut(&key)) {
            (Ok(setting), Some(earlier)) if accumulates => earlier.items.extend(setting.items),
            (Ok(setting), Some(earlier)) if key == Key::RegisterWithTaints && setting != *earlier => {
                *earlier = setting;
                let message = "only the last of these flags counts; join the taints with commas".to_owned();
                self.report(DiagnosticKind::NoEffect, Some(key), Origin::Flag(key), message);
            }
            (Ok(setting), _) => drop(self.settings.insert(key, setting)),
            (Err(invalid), _) => self.report(DiagnosticKind::Invalid, Some(key), Origin::Flag(key), invalid.0),
        }
    }
}

fn unknown(name: &str) -> String {
    let fix = match nearest(name, known_flags().map(|(known, _)| known)) {
        Some(known) => format!("did you mean --{known}?"),
        None => "remove it".to_owned(),
    };
    format!("{} is not a flag of kubelets since 1.29; {fix}", quoted(&format!("--{name}")))
}

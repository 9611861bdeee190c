//! A KubeletConfiguration, read as the kubelet reads it.

use std::collections::BTreeSet;
use std::path::Path;

use nodeling_model::text::{nearest, quoted};
use nodeling_model::{Invalid, duration};

use super::kubelet_names::other_fields;
use super::toml::{element_text, expected, unknown_taint_key};
use super::{DiagnosticKind, Item, Key, Layer, LayerKind, Setting, ValueType, Written, WrittenValue, values};
use crate::document::{Scalar, Tree};

/// The kubelet keeps these as pointers, so it can tell a zero from a field that was left out.
const ZERO_IS_A_VALUE: &[Key] = &[
    Key::HealthzPort,
    Key::PodMaxPids,
    Key::CpuCfsQuotaPeriod,
    Key::MaxParallelImagePulls,
    Key::RegistryQps,
    Key::NodeStatusMaxImages,
    Key::OomScoreAdj,
    Key::ImageGcHighThreshold,
    Key::ImageGcLowThreshold,
    Key::ContainerLogMaxFiles,
    Key::ContainerLogMonitorInterval,
];

impl Layer {
    /// From the configuration itself, whatever wrapped it. Its `kind` and `apiVersion` are not checked.
    pub fn from_tree(configuration: &Tree, role: LayerKind) -> Self {
        let mut layer = Self::new(role);
        let mut seen = BTreeSet::new();
        for (name, tree) in configuration.entries().rev() {
            let key = Key::ALL.iter().copied().find(|key| key.field() == Some(name));
            let written =
                |name| Written { name, origin: role.origin(tree.place()), value: WrittenValue::Field(tree.clone()) };
            if !seen.insert(name) {
                let message = format!("{} is given again further down, and the later one wins; keep one", quoted(name));
                layer.report(DiagnosticKind::NoEffect, key, role.origin(tree.place()), message);
            } else if let Some(key) = key {
                layer.written.push(written(key.field_label()));
                layer.add_field(key, tree);
            } else if let Some((name, value_type)) = other_fields().find(|(known, _)| *known == name) {
                layer.written.push(written(name));
                layer.check_type(None, name, value_type, tree);
            } else {
                layer.unknown_field(name, tree);
            }
        }
        if let Some(level) = configuration.at(&["logging", "verbosity"]) {
            layer.add_field(Key::Verbosity, level);
        }
        layer.diagnostics.reverse();
        layer
    }

    pub(super) fn add_field(&mut self, key: Key, tree: &Tree) {
        if means_default(key, tree) {
            return self.removed.push((key, None));
        }
        let origin = self.role.origin(tree.place());
        match self.items(key, tree) {
            Ok(items) => {
                self.check_type(Some(key), key.field_label(), key.value_type(), tree);
                self.settings.insert(key, Setting::new(origin, items));
            }
            Err(why) => {
                self.report(DiagnosticKind::Invalid, Some(key), origin, format!("{}: {why}", key.field_label()))
            }
        }
    }

    fn items(&mut self, key: Key, tree: &Tree) -> Result<Vec<Item>, Invalid> {
        let (role, label) = (self.role, key.field_label());
        let item = |name: &str, text: &str, tree: &Tree| Item::new(name, text, &role.origin(tree.place()), label);
        let mut items = Vec::new();
        match (key.value_type(), tree.text()) {
            (ValueType::Map(_), _) if !tree.is_map() => {
                return Err(expected("a map, with each key on its own line", tree));
            }
            (ValueType::Map(_), _) => {
                for (name, entry) in tree.entries() {
                    if entry.is_null() && role == LayerKind::DropIn {
                        self.removed.push((key, Some(name.to_owned())));
                        continue;
                    }
                    let text = entry.text().ok_or_else(|| expected(&format!("a value for {}", quoted(name)), entry))?;
                    self.check_type(Some(key), &format!("{label}.{name}"), ValueType::Text, entry);
                    items.push(item(name, text, entry));
                }
            }
            // Only `audit` has a use for it, and reads it as it was written.
            _ if key == Key::ReservedMemory => {}
            (ValueType::List, _) if !tree.is_list() => return Err(expected("a list", tree)),
            (ValueType::List, _) => {
                for element in tree.items() {
                    self.check_taint(key, element);
                    items.push(item("", &element_text(key, element)?, element));
                }
            }
            (_, None) => return Err(expected("a single value", tree)),
            (ValueType::Bool, Some(text)) => {
                items.push(item("", &tree.boolean().map_or(text.to_owned(), |truth| truth.to_string()), tree));
            }
            (ValueType::Seconds, Some(text)) => {
                items.push(item("", &format!("{}s", values::count(whole(text))?), tree))
            }
            (ValueType::Number, Some(text)) => items.push(item("", whole(text), tree)),
            // The kubelet leaves a drop-in's paths relative to its working directory.
            (ValueType::Path, Some(path)) if role == LayerKind::Main && !path.is_empty() => {
                items.push(item("", &Path::new(&*tree.place().file).with_file_name(path).to_string_lossy(), tree));
            }
            (_, Some(text)) => items.push(item("", text, tree)),
        }
        Ok(items)
    }

    fn check_taint(&mut self, key: Key, element: &Tree) {
        if key == Key::RegisterWithTaints {
            self.check_type(Some(key), "a taint", ValueType::Map('='), element);
            if let Some(value) = element.get("value") {
                self.check_type(Some(key), "a taint's value", ValueType::Text, value);
            }
            if let Some(error) = unknown_taint_key(element) {
                let kind = if element.get("timeAdded").is_some_and(|time| !time.is_null()) {
                    DiagnosticKind::Invalid
                } else {
                    DiagnosticKind::NoEffect
                };
                self.report(kind, Some(key), self.role.origin(element.place()), error.0);
            }
        }
    }

    fn check_type(&mut self, key: Option<Key>, name: &str, value_type: ValueType, tree: &Tree) {
        let Some(wanted) = wanted_instead(value_type, tree) else { return };
        let message = format!("{name}: the kubelet refuses {} here, and wants {wanted}", tree.describe());
        self.report(DiagnosticKind::KubeletRefuses, key, self.role.origin(tree.place()), message);
    }

    fn unknown_field(&mut self, name: &str, tree: &Tree) {
        // People often spell a field after its flag: reservedCpus for reservedSystemCPUs.
        let after_flag = nearest(name, Key::ALL.iter().map(|key| key.name()));
        let after_flag = Key::ALL.iter().copied().find(|key| Some(key.name()) == after_flag);
        let fields = Key::ALL.iter().filter_map(|key| key.field()).chain(other_fields().map(|(known, _)| known));
        let meant = nearest(name, fields).or(after_flag.and_then(Key::field));
        let fix = match (meant, after_flag) {
            (Some(meant), _) => format!("did you mean {meant}?"),
            (None, Some(key)) => format!("only the flag --{} sets that", key.name()),
            (None, None) => "remove it".to_owned(),
        };
        let key = Key::ALL.iter().copied().find(|key| meant.is_some() && key.field() == meant);
        let message = format!("{} is not a KubeletConfiguration key, and is ignored; {fix}", quoted(name));
        let kind = DiagnosticKind::UnknownKey { written: name.to_owned(), nearest: meant };
        self.report(kind, key, self.role.origin(tree.place()), message);
    }
}

/// What the kubelet wants, if it refuses this value for a field of that type. It turns YAML into JSON before it knows
/// what each field wants, so `cpu: 1` is fatal to it.
pub fn wanted_instead(value_type: ValueType, tree: &Tree) -> Option<&'static str> {
    let unquoted_bool = tree.boolean().is_some() && tree.scalar() != Some(Scalar::Quoted);
    let number = tree.scalar() == Some(Scalar::Number)
        || tree.scalar() == Some(Scalar::Plain) && tree.text().is_some_and(|text| values::number::<i64>(text).is_ok());
    let text = tree.text().is_some() && !number && !unquoted_bool;
    Some(match value_type {
        _ if tree.is_null() => return None,
        ValueType::Text | ValueType::Path if !text && tree.text().is_some() => "text: put the value in quotes",
        ValueType::Text | ValueType::Path if !text => "text",
        ValueType::Duration if tree.text().is_none_or(|value| !text || duration::parse(value).is_err()) => {
            "a duration such as 10s"
        }
        ValueType::Bool if !unquoted_bool => "true or false, without quotes",
        ValueType::Number | ValueType::Seconds if !number => "a number, without quotes",
        ValueType::List if !tree.is_list() => "a list",
        ValueType::Map(_) if !tree.is_map() => "a map",
        _ => return None,
    })
}

/// Some generators write every number with a decimal point.
fn whole(text: &str) -> &str {
    text.strip_suffix(".0").unwrap_or(text)
}

/// The kubelet cannot tell most zeros in a file from a field that was left out.
fn means_default(key: Key, tree: &Tree) -> bool {
    let Some(text) = tree.text() else { return tree.is_null() };
    match key.value_type() {
        _ if ZERO_IS_A_VALUE.contains(&key) => false,
        ValueType::Text => text.is_empty(),
        ValueType::Duration => {
            tree.scalar() != Some(Scalar::Number) && duration::parse(text).is_ok_and(|time| time.is_zero())
        }
        ValueType::Number | ValueType::Seconds => whole(text) == "0",
        _ => false,
    }
}

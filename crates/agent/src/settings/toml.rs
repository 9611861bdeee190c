//! Our TOML: the flags' names as keys, with tables for maps.

use std::path::Path;

use nodeling_model::Invalid;
use nodeling_model::text::{nearest, quoted};

use super::{DiagnosticKind, Item, Key, Layer, LayerKind, Setting, ValueType};
use crate::document::{Scalar, Tree};

impl Layer {
    /// From a table that may hold `keys`, and `other_keys` that the caller reads itself.
    pub fn from_toml(table: &Tree, keys: &[Key], other_keys: &[&str]) -> Self {
        Self::from_toml_as(LayerKind::Main, table, keys, other_keys)
    }

    pub(super) fn from_toml_as(role: LayerKind, table: &Tree, keys: &[Key], other_keys: &[&str]) -> Self {
        let mut layer = Self { toml: true, ..Self::new(role) };
        let keys = || keys.iter().copied().filter(|key| key.is_in_toml());
        for (name, tree) in table.entries().filter(|(name, _)| !other_keys.contains(name)) {
            let origin = role.origin(tree.place());
            let Some(key) = keys().find(|key| key.name() == name) else {
                let meant = keys().find(|key| key.field() == Some(name)).map(Key::name);
                let fix = match meant
                    .or_else(|| nearest(name, other_keys.iter().copied().chain(keys().map(|key| key.name()))))
                {
                    Some(meant) => format!("did you mean {meant}?"),
                    None => "the keys are the names of the flags in --help".to_owned(),
                };
                layer.report(DiagnosticKind::Invalid, None, origin, format!("unknown key {}; {fix}", quoted(name)));
                continue;
            };
            match setting(key, tree, role) {
                Ok(setting) => layer.add_table(key, setting),
                Err(invalid) => layer.report(DiagnosticKind::Invalid, Some(key), origin, format!("{name}: {invalid}")),
            }
        }
        layer
    }

    /// A key added at the end of a file lands in the last table, where it would pass for a label.
    fn add_table(&mut self, key: Key, mut setting: Setting) {
        let is_setting = |item: &mut Item| {
            let named = |known: &Key| known.name() == item.name && (key != Key::NodeLabels || item.name.contains('-'));
            Key::ALL.iter().any(named)
        };
        for stray in setting.items.extract_if(.., is_setting) {
            let message = "this is a setting of its own, not an entry of this table; move it above the first [table]";
            self.diagnostics.push(stray.diagnostic(DiagnosticKind::Invalid, key, message));
        }
        self.settings.insert(key, setting);
    }
}

fn setting(key: Key, tree: &Tree, role: LayerKind) -> Result<Setting, Invalid> {
    let origin = role.origin(tree.place());
    let mut items = Vec::new();
    match (key.value_type(), tree.text()) {
        (ValueType::Path, Some(path)) if !path.is_empty() => {
            let path = Path::new(&*tree.place().file).with_file_name(path);
            items.push(Item::new("", &path.to_string_lossy(), &origin, key.name()));
        }
        (ValueType::Map(_), None) if tree.is_map() => flatten(key, "", tree, role, &mut items)?,
        (ValueType::List, None) if tree.is_list() => {
            for element in tree.items() {
                unknown_taint_key(element).filter(|_| key == Key::RegisterWithTaints).map_or(Ok(()), Err)?;
                items.push(Item::new("", &element_text(key, element)?, &role.origin(element.place()), key.name()));
            }
        }
        (ValueType::Map(_), _) if tree.scalar() != Some(Scalar::Quoted) => return Err(expected("a table", tree)),
        (_, Some(text)) => return Setting::split(key, text, origin, key.name()),
        (ValueType::List, None) => return Err(expected("a list", tree)),
        (_, None) => return Err(expected("a single value", tree)),
    }
    Ok(Setting::new(origin, items))
}

/// Without quotes, TOML reads `memory.available` as a table inside a table.
fn flatten(key: Key, prefix: &str, table: &Tree, role: LayerKind, items: &mut Vec<Item>) -> Result<(), Invalid> {
    for (name, tree) in table.entries() {
        let name = format!("{prefix}{name}");
        match tree.text() {
            Some(text) => items.push(Item::new(&name, text, &role.origin(tree.place()), key.name())),
            None if tree.is_map() => flatten(key, &format!("{name}."), tree, role, items)?,
            None => return Err(expected(&format!("a single value for {}", quoted(&name)), tree)),
        }
    }
    Ok(())
}

/// A list's element as a flag would give it. A taint may be a map, as in a Node, and so may a shutdown's period.
pub(super) fn element_text(key: Key, element: &Tree) -> Result<String, Invalid> {
    if key == Key::ShutdownGracePeriodByPodPriority && element.is_map() {
        return super::host_parser::priority_period_text(element);
    }
    if key != Key::RegisterWithTaints || !element.is_map() {
        return element.text().map(str::to_owned).ok_or_else(|| expected("text in the list", element));
    }
    let part = |name| element.get(name).and_then(Tree::text).unwrap_or_default();
    match (part("key"), part("value"), part("effect")) {
        (key, _, "") => {
            Err(Invalid(format!("the taint {} has no effect; give it one, such as NoSchedule", quoted(key))))
        }
        (key, value, effect) => Ok(format!("{key}={value}:{effect}")),
    }
}

pub(super) fn unknown_taint_key(taint: &Tree) -> Option<Invalid> {
    let (name, _) =
        taint.entries().find(|(name, part)| !["key", "value", "effect"].contains(name) && !part.is_null())?;
    Some(Invalid(format!("a taint has a key, a value and an effect, but no {}; remove it", quoted(name))))
}

pub(super) fn expected(what: &str, found: &Tree) -> Invalid {
    Invalid(format!("expected {what}, found {}", found.describe()))
}

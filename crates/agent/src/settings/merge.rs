//! Merges layers by the kubelet's rules, default thresholds included.

use std::collections::{BTreeMap, BTreeSet};

use nodeling_model::eviction::{Eviction, Thresholds};
use nodeling_model::policy::RuntimeKind;
use nodeling_model::profile::{Profile, Reservation};
use nodeling_model::resources::Resources;
use nodeling_model::signal::Signal;

use super::{
    Defaults, Diagnostic, DiagnosticKind, Item, Key, Layer, LayerKind, Origin, Setting, ValueType, Written, values,
};

/// The winning text of every setting that was given.
#[derive(Debug, Clone, Default)]
pub struct Merged {
    pub settings: BTreeMap<Key, Setting>,
    pub diagnostics: Vec<Diagnostic>,
    pub written: Vec<Written>,
}

impl Merged {
    pub fn new(layers: &[Layer], defaults: Defaults) -> Self {
        let mut merged = Self::default();
        for layer in layers {
            merged.apply(layer);
        }
        let stated = |layer: &Layer| layer.keys().chain(layer.removed.iter().map(|(key, _)| *key)).collect::<Vec<_>>();
        if defaults == Defaults::Nodeling && !layers.iter().flat_map(stated).any(|key| key == Key::EvictionHard) {
            merged.fill_default_thresholds();
        }
        merged
    }

    fn apply(&mut self, layer: &Layer) {
        self.diagnostics.extend_from_slice(&layer.diagnostics);
        self.written.extend_from_slice(&layer.written);
        if layer.role == LayerKind::DropIn {
            for (key, name) in &layer.removed {
                match (name, self.settings.get_mut(key)) {
                    (Some(name), Some(setting)) => setting.items.retain(|item| item.name != *name),
                    _ => drop(self.settings.remove(key)),
                }
            }
        }
        for (key, setting) in &layer.settings {
            self.replace(*key, setting.clone(), layer.role);
        }
        let merge_defaults =
            layer.text(Key::MergeDefaultEviction).is_some_and(|text| values::boolean(text) == Ok(true));
        match layer.role {
            LayerKind::Main => self.finish_main_file(layer, merge_defaults),
            LayerKind::DropIn if merge_defaults => {
                let switch = layer.settings.get(&Key::MergeDefaultEviction).and_then(|setting| setting.item(""));
                let message = "this works only in the main file; move it there";
                self.diagnostics.extend(
                    switch.map(|item| item.diagnostic(DiagnosticKind::NoEffect, Key::MergeDefaultEviction, message)),
                );
            }
            _ => {}
        }
    }

    fn replace(&mut self, key: Key, mut setting: Setting, role: LayerKind) {
        let is_map = matches!(key.value_type(), ValueType::Map(_));
        if let Some(earlier) = self.settings.remove(&key) {
            if is_map && role == LayerKind::DropIn {
                setting.items.splice(..0, earlier.items);
            } else if is_map && role == LayerKind::Flags {
                self.diagnostics.extend(map_replaced(key, &earlier, &setting));
            }
        }
        if is_map {
            let mut seen = BTreeSet::new();
            setting.items.reverse();
            setting.items.retain(|item| seen.insert(item.name.clone()));
            setting.items.reverse();
        }
        self.settings.insert(key, setting);
    }

    /// What the kubelet does only while it loads `--config`.
    fn finish_main_file(&mut self, layer: &Layer, merge_defaults: bool) {
        if merge_defaults || !self.settings.contains_key(&Key::EvictionHard) {
            self.fill_default_thresholds();
        }
        if !layer.toml
            && let Some(update) = layer.settings.get(&Key::StatusUpdateFrequency)
        {
            self.settings.entry(Key::StatusReportFrequency).or_insert_with(|| update.clone());
        }
    }

    fn fill_default_thresholds(&mut self) {
        self.fill(Key::EvictionHard, &Origin::Default, threshold_entries(&Eviction::default().hard));
    }

    /// Adds the entries that a setting lacks.
    fn fill(&mut self, key: Key, origin: &Origin, entries: Vec<(String, String)>) {
        let setting = self.settings.entry(key).or_insert_with(|| Setting::new(origin.clone(), Vec::new()));
        for (name, text) in entries {
            if setting.item(&name).is_none() {
                setting.items.push(Item::new(&name, &text, origin, ""));
            }
        }
    }

    pub fn runs_containers(&self) -> bool {
        let runtime = self.settings.get(&Key::Runtime).and_then(|setting| setting.item(""));
        runtime.is_some_and(|item| values::runtime(&item.text) == Ok(RuntimeKind::Cri))
    }

    /// In a kubelet's place, the node has the kubelet's port and no guard.
    pub fn use_kubelet_defaults(&mut self) {
        let guard = self.settings.remove(&Key::GuardTaint).and_then(|mut setting| setting.items.pop());
        if let Some(item) = guard.filter(|item| values::boolean(&item.text) != Ok(false)) {
            let message = "a node that runs containers has no guard; to keep pods away, use register-with-taints";
            self.diagnostics.push(item.diagnostic(DiagnosticKind::NoEffect, Key::GuardTaint, message));
        }
        for (key, text) in [(Key::GuardTaint, "false"), (Key::HealthzPort, "10248")] {
            self.fill(key, &Origin::Default, vec![(String::new(), text.to_owned())]);
        }
    }

    /// Replaces the defaults with a profile's values. Explicit settings override those, entry by entry.
    pub fn apply_profile(&mut self, profile: Profile, reservation: &Reservation) {
        self.settings.retain(|_, setting| setting.origin != Origin::Default);
        for setting in self.settings.values_mut() {
            setting.items.retain(|item| item.origin != Origin::Default);
        }
        let spell =
            |amounts: &Resources| amounts.iter().map(|(name, amount)| (name.clone(), amount.to_string())).collect();
        let origin = Origin::Profile(profile);
        self.fill(Key::SystemReserved, &origin, spell(&reservation.system_reserved));
        self.fill(Key::KubeReserved, &origin, spell(&reservation.kube_reserved));
        self.fill(Key::EvictionHard, &origin, threshold_entries(&reservation.hard));
        self.fill(Key::MaxPods, &origin, vec![(String::new(), reservation.max_pods.to_string())]);
    }

    pub fn defaults_dropped(&self) -> Option<Diagnostic> {
        let hard = self.settings.get(&Key::EvictionHard);
        let absent = |signal: &Signal| hard.is_none_or(|hard| hard.item(signal.name()).is_none());
        let signals: Vec<Signal> = Eviction::default().hard.into_keys().filter(absent).collect();
        if signals.is_empty() {
            return None;
        }
        let names = signals.iter().map(|signal| signal.name()).collect::<Vec<_>>().join(", ");
        let (origin, message) = match hard {
            Some(hard) => (hard.origin.clone(), format!("stating any hard threshold drops the defaults for {names}")),
            None => {
                (Origin::Default, "without --config or --eviction-hard, a kubelet has no hard thresholds".to_owned())
            }
        };
        Some(Diagnostic {
            kind: DiagnosticKind::DefaultsDropped { signals },
            key: Some(Key::EvictionHard),
            origin,
            message,
        })
    }
}

fn threshold_entries(thresholds: &Thresholds) -> Vec<(String, String)> {
    thresholds.iter().map(|(signal, threshold)| (signal.to_string(), threshold.to_string())).collect()
}

fn map_replaced(key: Key, earlier: &Setting, flag: &Setting) -> Option<Diagnostic> {
    let kept: BTreeSet<&str> = flag.items.iter().map(|item| item.name.as_str()).collect();
    let gone = earlier.items.iter().filter(|item| item.origin != Origin::Default && !kept.contains(item.name.as_str()));
    let lost: Vec<String> = gone.map(|item| item.name.clone()).collect();
    if lost.is_empty() {
        return None;
    }
    let message = format!(
        "this replaces the whole map at {}, which loses {}; repeat those entries in the flag, or remove the flag",
        earlier.origin,
        lost.join(", ")
    );
    Some(Diagnostic {
        kind: DiagnosticKind::MapReplaced { lost },
        key: Some(key),
        origin: flag.origin.clone(),
        message,
    })
}

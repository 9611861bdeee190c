//! One node's config files and flags, lowest precedence first, and where a fix to each would go.

use std::path::Path;
use std::sync::Arc;

use nodeling_agent::document::{Document, Scalar, Tree};
use nodeling_agent::error::Result;
use nodeling_agent::settings::{
    self, Defaults, Diagnostic, DiagnosticKind, Key, Layer, LayerKind, Origin, ResolvedSettings,
};
use nodeling_model::machine::Hardware;
use nodeling_model::profile::{Instance, Profile};
use nodeling_model::release::KubernetesVersion;
use nodeling_model::resources::{MEMORY, MI};

use super::effective::EffectiveConfig;
use super::given::Given;
use super::{correction, diagnostics, kubelet_keys, memory_limits};
use crate::audit::finding::Problem;
use crate::audit::syntax::{FixTarget, FixTargets, Syntax, map_flag};
use crate::importers::trees;

#[derive(Debug, Clone, Default)]
pub struct ConfigLayers {
    /// Whether the settings are nodeling's own, and take its defaults.
    pub is_nodeling: bool,
    /// A kubelet is running with these flags, so they are valid even if we do not know them.
    pub is_running: bool,
    /// The kubelet's own release, where it is known. It overrides `--kubernetes-version`.
    pub version: Option<KubernetesVersion>,
    pub is_inferred: bool,
    pub is_incomplete: bool,
    /// Where every fix goes, if the files and flags are written by a tool that would overwrite them.
    pub forced_target: Option<FixTarget>,
    /// Where a fix goes unless a flag has the setting, if a tool writes the config files.
    pub tool_target: Option<FixTarget>,
    /// The formula by which that tool sets `kubeReserved` and `maxPods`, and the instance type that it is given.
    pub tool_profile: Option<(Profile, Instance)>,
    /// The systemd service that runs the kubelet, if it is known.
    pub service: Option<String>,
    /// Problems that were found while loading the files.
    pub problems: Vec<Problem>,
    files: Vec<Layer>,
    flags: Vec<(FixTarget, Vec<String>)>,
    /// Values that a fix puts in place of the flags' own.
    overwritten_flags: Vec<(Key, String)>,
    /// The main config file, if it can be edited.
    main: Option<FixTarget>,
    has_main: bool,
    /// The name of a `/configz` dump, which fixes must not point to.
    dump: Option<Arc<str>>,
}

fn syntax_of(document: &Document) -> Syntax {
    match document.text().trim_start().starts_with('{') {
        true => Syntax::Json,
        false if settings::is_toml(document) => Syntax::Toml,
        false => Syntax::Yaml,
    }
}

impl ConfigLayers {
    /// nodeling's TOML, or a KubeletConfiguration that is a file of its own.
    pub fn add_file(&mut self, document: &Document) -> Result<()> {
        let layer = Layer::from_document(document, LayerKind::Main)?;
        self.set_main(layer, Some(FixTarget { syntax: syntax_of(document), place: format!("in {}", document.name()) }));
        Ok(())
    }

    /// A KubeletConfiguration's fields, somewhere inside a file.
    pub fn add_fields(&mut self, fields: &Tree, file: &Document) {
        let place = format!("among the kubelet's settings at {}", fields.place());
        self.set_main(Layer::from_tree(fields, LayerKind::Main), Some(FixTarget { syntax: syntax_of(file), place }));
    }

    /// The config file that a tool writes, which nobody edits.
    pub fn add_generated(&mut self, fields: &Tree) {
        self.set_main(Layer::from_tree(fields, LayerKind::Main), None);
    }

    pub fn add_drop_in(&mut self, fields: &Tree) {
        self.files.push(Layer::from_tree(fields, LayerKind::DropIn));
    }

    /// A `/configz` dump. Its values are final, so like a drop-in it gets no default thresholds.
    pub fn add_dump(&mut self, fields: &Tree) {
        self.files.insert(0, Layer::from_tree(fields, LayerKind::DropIn));
        self.dump = Some(fields.place().file.clone());
    }

    /// Adds an empty config file in place of one that could not be read, so that the defaults apply.
    pub fn assume_file(&mut self) -> Result<()> {
        for fields in Document::from_bytes("", "{}")?.trees()? {
            self.set_main(Layer::from_tree(&fields, LayerKind::Main), None);
        }
        Ok(())
    }

    fn set_main(&mut self, layer: Layer, target: Option<FixTarget>) {
        self.files.insert(0, layer);
        (self.main, self.has_main) = (target, true);
    }

    fn is_dumped(&self, origin: &Origin) -> bool {
        matches!(origin, Origin::DropIn(place) if self.dump.as_ref() == Some(&place.file))
    }

    /// Says that a tool wrote the main file that was read, so that no fix points to it.
    pub fn set_generated(&mut self, target: FixTarget) {
        (self.main, self.tool_target) = (None, Some(target));
    }

    pub fn add_drop_ins(&mut self, directory: &Path) -> Result<()> {
        self.files.extend(settings::drop_ins(directory)?);
        Ok(())
    }

    pub fn add_flags(&mut self, syntax: Syntax, place: impl Into<String>, words: Vec<String>) {
        self.add_flags_at(FixTarget { syntax, place: place.into() }, words);
    }

    pub fn add_flags_at(&mut self, target: FixTarget, words: Vec<String>) {
        self.flags.push((target, words));
    }

    /// All the flags, as the one command line that they make.
    pub fn command_line(&self) -> Layer {
        let mut layer = Layer::from_words(&self.flags.iter().flat_map(|(_, words)| words.clone()).collect::<Vec<_>>());
        self.overwritten_flags.iter().for_each(|(key, text)| layer.overwrite(*key, text));
        layer
    }

    /// Changes a setting where its fix would be pasted: in the layer that wins, or else in the main file.
    pub fn overwrite(&mut self, key: Key, text: String) {
        let is_flag = self.command_line().has(key);
        let winner = self.files.iter().rposition(|file| file.has(key)).unwrap_or(0);
        match self.files.get_mut(winner) {
            Some(file) if !is_flag => file.overwrite(key, &text),
            _ => self.overwritten_flags.push((key, text)),
        }
    }

    fn resolve_with(&self, top: &[Layer]) -> ResolvedSettings {
        let defaults = if self.is_nodeling { Defaults::Nodeling } else { Defaults::Kubelet };
        let release = self.version.map(|version| {
            Layer::from_words(&[format!(
                "--{}={}",
                Key::KubernetesVersion.name(),
                version.max(KubernetesVersion::OLDEST)
            )])
        });
        settings::resolve(&[&self.files, top, release.as_slice()].concat(), defaults)
    }

    /// Merges the layers. A profile is not applied here, because it needs the hardware.
    pub fn resolve(&self) -> ResolvedSettings {
        self.resolve_with(&[self.command_line()])
    }

    pub fn effective(&self, hardware: &Hardware) -> EffectiveConfig {
        let resolved = self.resolve();
        let Some((profile, instance)) = self.tool_formula(&resolved) else { return self.merged(hardware) };
        let mut layers = self.clone();
        layers.files.insert(usize::from(self.has_main), self.tool_reservations(profile, instance, hardware));
        let mut config = layers.merged(hardware);
        if [Key::SystemReserved, Key::KubeReserved].iter().all(|key| resolved.setting(*key).is_none()) {
            config.profile = Some(profile);
        }
        config
    }

    /// `--profile` takes the place of the tool's formula, and `--instance` of the file's instance type.
    fn tool_formula<'a>(&'a self, resolved: &'a ResolvedSettings) -> Option<(Profile, &'a Instance)> {
        let (Some((profile, instance)), None) = (&self.tool_profile, resolved.settings.profile) else { return None };
        Some((*profile, if resolved.setting(Key::Instance).is_some() { &resolved.settings.instance } else { instance }))
    }

    /// A note, if the result rests on a guess at the instance type.
    pub fn tool_assumptions(&self, hardware: &Hardware) -> Option<String> {
        let resolved = self.resolve();
        let (profile, instance) = self.tool_formula(&resolved)?;
        let max_pods = resolved.setting(Key::MaxPods).map(|_| resolved.settings.policy.sizing.max_pods);
        let has_memory = resolved.setting(Key::KubeReserved).is_some_and(|map| map.item(MEMORY).is_some());
        if (max_pods.is_some() && has_memory) || profile.reserve(instance, hardware, max_pods).assumptions.is_empty() {
            return None;
        }
        let note = "The default pod limit and reserved memory depend on the instance type, and 110 pods were assumed. \
                    Pass --instance with the type's name.";
        Some(note.to_owned())
    }

    /// What the tool's formula gives for all that its main file leaves out. Unlike `--profile`, which fills in
    /// entries last, this is part of the config file: a flag replaces the whole map.
    fn tool_reservations(&self, profile: Profile, instance: &Instance, hardware: &Hardware) -> Layer {
        let main = settings::resolve(self.files.get(..1).unwrap_or_default(), Defaults::Kubelet);
        let max_pods = main.setting(Key::MaxPods).map(|_| main.settings.policy.sizing.max_pods);
        let reservation = profile.reserve(instance, hardware, max_pods);
        let place = trees::defaults_place(profile.name());
        let is_left_out = |name: &str| main.setting(Key::KubeReserved).is_none_or(|map| map.item(name).is_none());
        let amounts = reservation.kube_reserved.iter().filter(|(name, _)| is_left_out(name));
        let amounts =
            amounts.map(|(name, amount)| (name.as_str(), Tree::from_text(&place, Scalar::Quoted, &amount.to_string())));
        let fields = [
            ("kubeReserved", Tree::from_entries(&place, amounts)),
            ("maxPods", Tree::from_text(&place, Scalar::Number, &reservation.max_pods.to_string())),
        ];
        Layer::from_tree(&Tree::from_entries(&place, fields), LayerKind::DropIn)
    }

    fn merged(&self, hardware: &Hardware) -> EffectiveConfig {
        let mut resolved = self.resolve();
        let has_reservations =
            [Key::SystemReserved, Key::KubeReserved].iter().any(|key| resolved.setting(*key).is_some());
        let profile = resolved.settings.profile;
        if let Some(profile) = profile {
            let instance = resolved.settings.instance.clone();
            resolved = resolved.with_profile(profile, &instance, hardware);
        }
        let maps = correction::maps(&resolved);
        let mut policy = resolved.settings.policy.clone();
        if resolved.diagnostics.iter().any(Diagnostic::stops_nodeling) {
            let words: Vec<String> = maps.iter().map(|(key, entries)| map_flag(*key, entries)).collect();
            let corrected = self.resolve_with(&[self.command_line(), Layer::from_words(&words)]).settings.policy;
            policy.sizing.system_reserved = corrected.sizing.system_reserved;
            policy.sizing.kube_reserved = corrected.sizing.kube_reserved;
            policy.eviction = corrected.eviction;
        }
        let given = Given::new(&resolved, self.is_running, self.dump.clone());
        EffectiveConfig {
            version: resolved.settings.version.unwrap_or_default(),
            sizing: policy.sizing,
            eviction: policy.eviction,
            kubelet: resolved.settings.kubelet.clone(),
            profile: if has_reservations { None } else { profile },
            is_inferred: self.is_inferred,
            is_incomplete: self.is_incomplete,
            is_nodeling: self.is_nodeling,
            runs_containers: !self.is_nodeling || resolved.settings.containers.is_some(),
            lacks_file: !self.has_main && resolved.setting(Key::EvictionHard).is_none(),
            has_static_memory_manager: given.text(kubelet_keys::MEMORY_MANAGER_POLICY) == "Static",
            reserved_memory: memory_limits::reservations(&given),
            given,
            problems: self.all_problems(&resolved),
            fix_targets: self.fix_targets(&resolved),
            maps,
        }
    }

    fn all_problems(&self, resolved: &ResolvedSettings) -> Vec<Problem> {
        let applies = |diagnostic: &&Diagnostic| match (&diagnostic.kind, &diagnostic.origin) {
            (DiagnosticKind::KubeletRefuses | DiagnosticKind::RemovedFlag, _) if self.is_nodeling => false,
            // If a kubelet is running with such a flag, the release that was assumed is not its own.
            (DiagnosticKind::RemovedFlag, _) => !self.is_running || resolved.settings.version.is_some(),
            (DiagnosticKind::NoEffect, Origin::File(place)) if trees::is_tool_default(place) => false,
            // Thresholds that only the tool had set are left to `defaults-dropped`.
            (DiagnosticKind::MapReplaced { lost }, _) if diagnostic.key == Some(Key::EvictionHard) => {
                let in_files = self.resolve_with(&[]);
                let mut origins = lost.iter().map(|name| in_files.origin_of(Key::EvictionHard, name));
                !origins.all(|origin| matches!(origin, Origin::File(place) if trees::is_tool_default(&place)))
            }
            (DiagnosticKind::MapReplaced { .. }, _) => true,
            (_, origin) if self.is_dumped(origin) => false,
            // A file may have changed since the kubelet read it.
            (_, Origin::File(_) | Origin::DropIn(_)) => true,
            _ => !self.is_running && !self.is_inferred,
        };
        let in_files = |key| correction::maps(&self.resolve_with(&[])).remove(&key).unwrap_or_default();
        let found = resolved
            .diagnostics
            .iter()
            .filter(applies)
            .filter_map(|each| diagnostics::problem(each, resolved, in_files));
        self.problems.iter().cloned().chain(found).collect()
    }

    fn fix_targets(&self, resolved: &ResolvedSettings) -> FixTargets {
        if let Some(only) = &self.forced_target {
            return FixTargets { usual: only.clone(), ..FixTargets::default() };
        }
        let is_refused = |key: Key| {
            let stops =
                |kind: &DiagnosticKind| matches!(kind, DiagnosticKind::Invalid | DiagnosticKind::KubeletRefuses);
            resolved.diagnostics.iter().any(|each| each.key == Some(key) && stops(&each.kind))
        };
        let winning = |key: &Key| match resolved.origin(*key) {
            origin if self.is_dumped(&origin) => None,
            Origin::Flag(_) => {
                let (target, _) = self.flags.iter().rfind(|(_, words)| Layer::from_words(words).has(*key))?;
                Some(target.clone())
            }
            // No override helps with a value that the kubelet refuses: it has to be corrected where it is.
            Origin::File(_) if self.main.is_some() && is_refused(*key) => self.main.clone(),
            Origin::File(_) | Origin::DropIn(_) if self.tool_target.is_some() => self.tool_target.clone(),
            Origin::File(_) => self.main.clone(),
            Origin::DropIn(place) => {
                let syntax = Document::read(Path::new(&*place.file), MI).map(|file| syntax_of(&file));
                Some(FixTarget { syntax: syntax.unwrap_or_default(), place: format!("in {}", place.file) })
            }
            _ => None,
        };
        let usual = match (self.tool_target.as_ref().or(self.main.as_ref()), self.flags.first()) {
            (Some(target), _) => target.clone(),
            (None, Some((target, _))) if !self.has_main && self.dump.is_none() => target.clone(),
            _ => FixTarget::default(),
        };
        FixTargets {
            usual,
            winning: Key::ALL.iter().chain(kubelet_keys::ALL).filter_map(|key| Some((*key, winning(key)?))).collect(),
        }
    }
}

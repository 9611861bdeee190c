//! Reading a layer's flags and fields for `--runtime cri`. With any other runtime they stay as they were written, so
//! that no value of theirs can stop it.

use super::toml::expected;
use super::{DiagnosticKind, Key, Layer, LayerKind, WrittenValue, not_built};
use crate::document::Tree;

impl Layer {
    pub(super) fn read_container_settings(&mut self) {
        let written = std::mem::take(&mut self.written);
        for &key in &Key::WITH_CONTAINERS[Key::ALL.len()..] {
            for each in written.iter().filter(|each| each.is_for(key)) {
                match &each.value {
                    WrittenValue::Text(text) => self.add_flag(key, text),
                    WrittenValue::Field(tree) => {
                        // The field's type is about to be checked a second time.
                        let subject = format!("{}: ", key.field_label());
                        self.diagnostics.retain(|diagnostic| !diagnostic.message.starts_with(&subject));
                        self.add_nested_field(key, tree);
                    }
                }
            }
        }
        if self.role == LayerKind::Flags {
            let is_used =
                |name: &str| Key::WITH_CONTAINERS.iter().any(|key| key.name() == name && !key.is_only_audited());
            // kubeadm always writes this one, though the runtime chooses the image under a kubelet too.
            let names = written.iter().map(|each| each.name).filter(|name| *name != "pod-infra-container-image");
            let ignored = names.filter(|name| !is_used(name) && !not_built::has_flag(name));
            self.diagnostics.retain(|diagnostic| diagnostic.kind != DiagnosticKind::IgnoredFlags);
            self.report_ignored_flags(ignored.collect());
        }
        self.written = written;
    }

    /// `tree` is the top-level field, such as `authentication` for `authentication.anonymous.enabled`.
    fn add_nested_field(&mut self, key: Key, mut tree: &Tree) {
        let path = key.field_label();
        for (dot, _) in path.match_indices('.') {
            if tree.is_null() {
                break;
            }
            if !tree.is_map() {
                let message = format!("{}: {}", &path[..dot], expected("a map", tree));
                self.diagnostics.retain(|diagnostic| diagnostic.message != message);
                return self.report(DiagnosticKind::Invalid, Some(key), self.role.origin(tree.place()), message);
            }
            let Some(inner) = path[dot + 1..].split('.').next().and_then(|name| tree.get(name)) else { return };
            tree = inner;
        }
        self.add_field(key, tree);
    }
}

//! Reading a layer's flags and fields for `--runtime cri`. With any other runtime they stay as they were written, so
//! that no value of theirs can stop it.

use super::{DiagnosticKind, Key, Layer, LayerKind, WrittenValue, not_built};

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
                        self.add_field(key, tree);
                    }
                }
            }
        }
        if self.role == LayerKind::Flags {
            let is_used =
                |name: &str| Key::WITH_CONTAINERS.iter().any(|key| key.name() == name && !key.is_only_audited());
            let ignored =
                written.iter().map(|each| each.name).filter(|name| !is_used(name) && !not_built::has_flag(name));
            self.diagnostics.retain(|diagnostic| diagnostic.kind != DiagnosticKind::IgnoredFlags);
            self.report_ignored_flags(ignored.collect());
        }
        self.written = written;
    }
}

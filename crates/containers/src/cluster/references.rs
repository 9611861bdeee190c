//! The objects that a pod names.

use super::content::Kind;
use crate::pod::WholePod;

/// A name can come more than once.
pub fn visit(pod: &WholePod, each: &mut dyn FnMut(Kind, &str)) {
    let mut visit = |kind, name: Option<&String>| {
        if let Some(name) = name {
            each(kind, name);
        }
    };
    visit(Kind::RuntimeClass, pod.spec.runtime_class_name.as_ref());
    for secret in pod.spec.image_pull_secrets.iter().flatten() {
        visit(Kind::Secret, Some(&secret.name));
    }
    for container in pod.containers() {
        for source in container.env_from.iter().flatten() {
            visit(Kind::ConfigMap, source.config_map_ref.as_ref().map(|source| &source.name));
            visit(Kind::Secret, source.secret_ref.as_ref().map(|source| &source.name));
        }
        for source in container.env.iter().flatten().filter_map(|variable| variable.value_from.as_ref()) {
            visit(Kind::ConfigMap, source.config_map_key_ref.as_ref().map(|source| &source.name));
            visit(Kind::Secret, source.secret_key_ref.as_ref().map(|source| &source.name));
        }
    }
    for volume in pod.spec.volumes.iter().flatten() {
        visit(Kind::ConfigMap, volume.config_map.as_ref().map(|source| &source.name));
        visit(Kind::Secret, volume.secret.as_ref().and_then(|source| source.secret_name.as_ref()));
        for source in volume.projected.iter().flat_map(|projected| projected.sources.iter().flatten()) {
            visit(Kind::ConfigMap, source.config_map.as_ref().map(|source| &source.name));
            visit(Kind::Secret, source.secret.as_ref().map(|source| &source.name));
        }
    }
}

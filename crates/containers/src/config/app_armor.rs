//! Which AppArmor profile a container asks for.

use k8s_openapi::api::core::v1::{AppArmorProfile, Container};

use crate::pod::WholePod;

const ANNOTATION_PREFIX: &str = "container.apparmor.security.beta.kubernetes.io/";
pub const UNCONFINED: &str = "unconfined";
pub const RUNTIME_DEFAULT: &str = "runtime/default";
pub const LOCALHOST_PREFIX: &str = "localhost/";

/// In the annotation's spelling, which older runtimes also want. The container's field comes first, then its annotation,
/// then the pod's field.
pub fn profile(pod: &WholePod, container: &Container) -> Option<String> {
    let spelled = |profile: &AppArmorProfile| match profile.type_.as_str() {
        "Unconfined" => UNCONFINED.to_owned(),
        "RuntimeDefault" => RUNTIME_DEFAULT.to_owned(),
        "Localhost" => format!("{LOCALHOST_PREFIX}{}", profile.localhost_profile.as_deref().unwrap_or_default()),
        unknown => unknown.to_owned(),
    };
    let own = container.security_context.as_ref().and_then(|context| context.app_armor_profile.as_ref());
    let annotation = pod.annotations.get(&format!("{ANNOTATION_PREFIX}{}", container.name));
    let of_pod = pod.spec.security_context.as_ref().and_then(|context| context.app_armor_profile.as_ref());
    own.map(spelled).or(annotation.filter(|value| !value.is_empty()).cloned()).or(of_pod.map(spelled))
}

/// Fails if the pod asks for a profile that cannot be enforced.
pub fn check(pod: &WholePod, enabled_on_host: bool) -> Result<(), &'static str> {
    for profile in pod.containers().filter_map(|container| profile(pod, container)) {
        if profile != UNCONFINED && !enabled_on_host {
            return Err("AppArmor is not enabled on the host");
        }
        if profile.trim_end() == LOCALHOST_PREFIX {
            return Err("invalid empty AppArmor profile name");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_containers_field_comes_before_its_annotation_and_the_pods_field() {
        let pod = WholePod::from_yaml(&format!(
            "{{metadata: {{annotations: {{{ANNOTATION_PREFIX}a: unconfined, {ANNOTATION_PREFIX}b: unconfined}}}}, spec: {{
               securityContext: {{appArmorProfile: {{type: RuntimeDefault}}}}, containers: [
               {{name: a, securityContext: {{appArmorProfile: {{type: Localhost, localhostProfile: strict}}}}}},
               {{name: b}}, {{name: c}}]}}}}"
        ));
        let profiles: Vec<String> = pod.containers().filter_map(|container| profile(&pod, container)).collect();
        assert_eq!(profiles, ["localhost/strict", "unconfined", "runtime/default"]);
    }

    #[test]
    fn only_a_confining_profile_needs_app_armor_on_the_host() {
        let passes = |profile: &str| {
            let pod = WholePod::from_yaml(&format!(
                "{{metadata: {{annotations: {{{ANNOTATION_PREFIX}a: '{profile}'}}}}, spec: {{containers: [{{name: a}}]}}}}"
            ));
            [false, true].map(|enabled| check(&pod, enabled).is_ok())
        };
        assert_eq!(passes("unconfined"), [true, true]);
        assert_eq!(passes("runtime/default"), [false, true]);
        assert_eq!(passes("localhost/ "), [false, false]);
    }
}

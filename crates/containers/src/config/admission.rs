//! The pods that a node with real containers rejects, beyond those that do not fit.

use nodeling_agent::settings::ContainerSettings;
use nodeling_model::node::RuntimeStatus;
use nodeling_model::pod::Phase;

use super::{app_armor, sysctls};
use crate::dependencies::Dependencies;
use crate::host::HostFacts;
use crate::pod::WholePod;

/// The reason and the message with which the node rejects a pod that it cannot run as asked. It does not block.
pub fn rejection(
    dependencies: &Dependencies,
    runtime: &RuntimeStatus,
    pod: &WholePod,
) -> Option<(&'static str, String)> {
    check(pod, &dependencies.settings, &dependencies.host, runtime).err()
}

fn check(
    pod: &WholePod,
    settings: &ContainerSettings,
    host: &HostFacts,
    runtime: &RuntimeStatus,
) -> Result<(), (&'static str, String)> {
    sysctls::check(&pod.spec, &settings.allowed_unsafe_sysctls)
        .map_err(|error| ("SysctlForbidden", format!("forbidden sysctl: {error}")))?;
    let policy = pod.spec.security_context.as_ref().and_then(|context| context.supplemental_groups_policy.as_deref());
    if policy == Some("Strict") && runtime.supplemental_groups_policy != Some(true) {
        let message = "SupplementalGroupsPolicy=Strict is not supported in this node";
        return Err(("SupplementalGroupsPolicyNotSupported", message.to_owned()));
    }
    // A pod that has started was admitted before.
    if pod.trimmed.status.phase == Phase::Pending {
        app_armor::check(pod, host.app_armor)
            .map_err(|error| ("AppArmor", format!("Cannot enforce AppArmor: {error}")))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reason(context: &str, phase: &str, capable: bool) -> Option<&'static str> {
        let pod = WholePod::from_yaml(&format!(
            "{{spec: {{containers: [{{name: a}}], securityContext: {{{context}}}}}, status: {{phase: {phase}}}}}"
        ));
        let host = HostFacts { app_armor: capable, ..Default::default() };
        let runtime = RuntimeStatus { supplemental_groups_policy: Some(capable), ..Default::default() };
        check(&pod, &ContainerSettings::default(), &host, &runtime).err().map(|(reason, _)| reason)
    }

    #[test]
    fn a_pod_is_rejected_for_what_this_node_lacks() {
        let confined = "appArmorProfile: {type: RuntimeDefault}";
        for (context, on_plain_node, on_capable_node) in [
            ("supplementalGroupsPolicy: Merge", None, None),
            ("supplementalGroupsPolicy: Strict", Some("SupplementalGroupsPolicyNotSupported"), None),
            (confined, Some("AppArmor"), None),
            ("sysctls: [{name: kernel.msgmax, value: '1'}]", Some("SysctlForbidden"), Some("SysctlForbidden")),
        ] {
            let reasons = [false, true].map(|capable| reason(context, "Pending", capable));
            assert_eq!(reasons, [on_plain_node, on_capable_node], "{context}");
        }
        assert_eq!(reason(confined, "Running", false), None);
    }
}

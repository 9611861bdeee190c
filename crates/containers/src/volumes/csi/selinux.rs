//! Mounting a volume with its pod's SELinux label, which spares the runtime from labelling each file.

use crate::pod::WholePod;

/// The label for the files of the pod's volume `volume`. `None` leaves the labelling to the runtime: the pod asks for
/// that, or its containers do not name one level.
pub fn file_label(pod: &WholePod, volume: &str) -> Option<String> {
    let of_pod = pod.spec.security_context.as_ref();
    if of_pod.is_some_and(|context| context.se_linux_change_policy.as_deref() == Some("Recursive")) {
        return None;
    }
    let users = pod.containers().filter(|it| it.volume_mounts.iter().flatten().any(|mount| mount.name == volume));
    let mut labels = users.filter_map(|container| {
        let own = container.security_context.as_ref().and_then(|context| context.se_linux_options.as_ref());
        let options = own.or(of_pod.and_then(|context| context.se_linux_options.as_ref()))?;
        let user = options.user.as_deref().filter(|user| !user.is_empty()).unwrap_or("system_u");
        let level = options.level.as_deref().filter(|level| !level.is_empty());
        Some(level.map(|level| format!("{user}:object_r:container_file_t:{level}")))
    });
    let first = labels.next()??;
    // The label is a pod's text, and must stay within its mount option.
    let is_plain = first.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_:,.-".contains(&byte));
    (is_plain && labels.all(|label| label.as_ref() == Some(&first))).then_some(first)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn there_is_a_label_only_if_the_volumes_containers_agree_on_a_level() {
        let level = "seLinuxOptions: {level: 's0:c1,c2'}";
        let cases = [
            (level, "", Some("system_u:object_r:container_file_t:s0:c1,c2")),
            ("", "seLinuxOptions: {user: u, type: t, level: s0}", Some("u:object_r:container_file_t:s0")),
            (level, "seLinuxOptions: {level: 's0:c3'}", None),
            ("seLinuxOptions: {type: t}", "", None),
            ("seLinuxOptions: {level: 's0\",suid'}", "", None),
            ("seLinuxChangePolicy: Recursive", level, None),
            ("", "", None),
        ];
        for (of_pod, own, expected) in cases {
            let mounts = "volumeMounts: [{name: v, mountPath: /v}]";
            let pod = WholePod::from_yaml(&format!(
                "spec: {{securityContext: {{{of_pod}}}, \
                 containers: [{{name: a, {mounts}}}, {{name: b, {mounts}, securityContext: {{{own}}}}}]}}"
            ));
            assert_eq!(file_label(&pod, "v").as_deref(), expected, "{of_pod} {own}");
        }
    }
}

//! The kernel parameters that a pod may set.

use k8s_openapi::api::core::v1::PodSpec;

use crate::downward::go_quoted;

/// They affect neither other pods nor the host.
const SAFE: [&str; 12] = [
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
];
const IN_IPC_NAMESPACE: [&str; 4] = ["kernel.sem", "kernel.shm", "kernel.msg", "fs.mqueue."];

/// A name may have `/` between its parts, and then a `.` is part of one, as in `net/ipv4/conf/eth0.5/rp_filter`.
fn with_dots(name: &str) -> String {
    if name.matches(['.', '/']).next() == Some("/") {
        name.split('/').map(|part| part.replace('.', "/")).collect::<Vec<_>>().join(".")
    } else {
        name.to_owned()
    }
}

/// Each name and its value.
pub fn of(spec: &PodSpec) -> impl Iterator<Item = (String, String)> {
    let sysctls = spec.security_context.iter().flat_map(|context| context.sysctls.iter().flatten());
    sysctls.map(|sysctl| (with_dots(&sysctl.name), sysctl.value.clone()))
}

/// Each of `allowed_unsafe` is a name, or the start of one and then `*`.
pub fn check(spec: &PodSpec, allowed_unsafe: &[String]) -> Result<(), String> {
    for (name, _) in of(spec) {
        let matches =
            |pattern: String| pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start));
        let listed =
            SAFE.contains(&name.as_str()) || allowed_unsafe.iter().map(|pattern| with_dots(pattern)).any(matches);
        let (namespace, shared_with_host) = if listed && name.starts_with("net.") {
            ("Net", spec.host_network)
        } else if listed && IN_IPC_NAMESPACE.iter().any(|start| name.starts_with(start)) {
            ("IPC", spec.host_ipc)
        } else {
            return Err(format!("{} not allowlisted", go_quoted(&name)));
        };
        if shared_with_host == Some(true) {
            return Err(format!("{} not allowed with host {namespace} enabled", go_quoted(&name)));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pod::WholePod;

    #[test]
    fn only_listed_sysctls_in_the_pods_own_namespaces_pass() {
        let allowed = ["kernel.msg*", "net/ipv4/conf/eth0.5/rp_filter", "vm.*"].map(str::to_owned);
        for (name, spec, error) in [
            ("kernel.shm_rmid_forced", "hostNetwork: true", None),
            ("net/ipv4/tcp_syncookies", "hostIPC: true", None),
            ("kernel.msgmax", "", None),
            ("net.ipv4.conf.eth0/5.rp_filter", "", None),
            ("net/core/somaxconn", "", Some("\"net.core.somaxconn\" not allowlisted")),
            ("vm.swappiness", "", Some("\"vm.swappiness\" not allowlisted")),
            ("kernel.msgmax", "hostIPC: true", Some("\"kernel.msgmax\" not allowed with host IPC enabled")),
            ("net.ipv4.tcp_rmem", "hostNetwork: true", Some("\"net.ipv4.tcp_rmem\" not allowed with host Net enabled")),
        ] {
            let context = format!("securityContext: {{sysctls: [{{name: {name}, value: '1'}}]}}");
            let pod = WholePod::from_yaml(&format!("spec: {{containers: [], {context}, {spec}}}"));
            assert_eq!(check(&pod.spec, &allowed).err().as_deref(), error, "{name}");
        }
    }
}

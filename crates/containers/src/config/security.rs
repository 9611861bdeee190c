//! Security contexts: who a container runs as, what it may do, and which namespaces it shares.

use k8s_openapi::api::core::v1::{PodSecurityContext, PodSpec, SELinuxOptions, SeccompProfile, SecurityContext};
use nodeling_agent::settings::ContainerSettings;
use nodeling_model::text::quoted;

use super::app_armor;
use crate::cri::{self, Int64Value, NamespaceMode, ProfileType, SecurityProfile, SupplementalGroupsPolicy};
use crate::host::HostFacts;
use crate::pod::WholePod;

const MASKED_PATHS: [&str; 12] = [
    "/proc/asound",
    "/proc/acpi",
    "/proc/interrupts",
    "/proc/kcore",
    "/proc/keys",
    "/proc/latency_stats",
    "/proc/timer_list",
    "/proc/timer_stats",
    "/proc/sched_debug",
    "/proc/scsi",
    "/sys/firmware",
    "/sys/devices/virtual/powercap",
];
const READ_ONLY_PATHS: [&str; 5] = ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"];

/// Who an image runs as.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ImageUser {
    Id(i64),
    Name(String),
}

impl ImageUser {
    /// An image that names no user runs as root.
    pub fn of(image: Option<cri::Image>) -> Self {
        match image {
            Some(cri::Image { uid: Some(uid), .. }) => Self::Id(uid.value),
            Some(image) if !image.username.is_empty() => Self::Name(image.username),
            _ => Self::Id(0),
        }
    }
}

pub fn of_sandbox(pod: &WholePod) -> Result<cri::LinuxSandboxSecurityContext, String> {
    let context = pod.spec.security_context.clone().unwrap_or_default();
    let mut contexts = pod.containers().filter_map(|container| container.security_context.as_ref());
    Ok(cri::LinuxSandboxSecurityContext {
        privileged: contexts.any(|context| context.privileged == Some(true)),
        namespace_options: Some(namespaces(&pod.spec, None)),
        run_as_user: context.run_as_user.map(id),
        run_as_group: context.run_as_group.map(id),
        supplemental_groups: groups(&context),
        supplemental_groups_policy: groups_policy(&context)?.into(),
        selinux_options: context.se_linux_options.map(selinux),
        // Whatever the pod's own profile, which need not allow what the pause program does.
        seccomp: Some(profile(ProfileType::RuntimeDefault, "")),
        ..Default::default()
    })
}

/// What one container's security context is made from.
pub struct Sources<'a> {
    pub pod: &'a WholePod,
    pub index: usize,
    pub image_user: ImageUser,
    /// The container whose processes an ephemeral one is to see.
    pub target_id: Option<&'a str>,
    pub settings: &'a ContainerSettings,
    pub host: &'a HostFacts,
}

/// A container's own settings come before the pod's.
pub fn of_container(sources: Sources<'_>) -> Result<cri::LinuxContainerSecurityContext, String> {
    let Sources { pod, index, image_user, target_id, settings, host } = sources;
    let container = pod.container(index);
    let own: SecurityContext = container.security_context.clone().unwrap_or_default();
    let of_pod = pod.spec.security_context.clone().unwrap_or_default();

    let run_as_user = own.run_as_user.or(of_pod.run_as_user);
    if own.run_as_non_root.or(of_pod.run_as_non_root) == Some(true) {
        check_not_root(run_as_user, &image_user)
            .map_err(|error| format!("{error} (pod: \"{}\", container: {})", pod.describe(), container.name))?;
    }
    let (run_as_user, run_as_username) = match (run_as_user, image_user) {
        (Some(uid), _) | (None, ImageUser::Id(uid)) => (Some(id(uid)), String::new()),
        (None, ImageUser::Name(name)) => (None, name),
    };
    let (mut masked_paths, mut readonly_paths) = (Vec::new(), Vec::new());
    if own.proc_mount.as_deref() != Some("Unmasked") {
        masked_paths.extend(MASKED_PATHS.map(str::to_owned).into_iter().chain(host.thermal_throttle_paths.clone()));
        readonly_paths.extend(READ_ONLY_PATHS.map(str::to_owned));
    }
    let app_armor = app_armor::profile(pod, container);
    Ok(cri::LinuxContainerSecurityContext {
        run_as_user,
        run_as_username,
        run_as_group: own.run_as_group.or(of_pod.run_as_group).map(id),
        supplemental_groups: groups(&of_pod),
        supplemental_groups_policy: groups_policy(&of_pod)?.into(),
        capabilities: own.capabilities.map(|capabilities| cri::Capability {
            add_capabilities: capabilities.add.unwrap_or_default(),
            drop_capabilities: capabilities.drop.unwrap_or_default(),
        }),
        privileged: own.privileged == Some(true),
        no_new_privs: own.allow_privilege_escalation == Some(false),
        readonly_rootfs: own.read_only_root_filesystem == Some(true),
        masked_paths,
        readonly_paths,
        namespace_options: Some(namespaces(&pod.spec, target_id)),
        seccomp: Some(seccomp(own.seccomp_profile.or(of_pod.seccomp_profile), settings)?),
        apparmor: app_armor.as_deref().map(app_armor_profile).transpose()?,
        apparmor_profile: app_armor.unwrap_or_default(),
        selinux_options: own.se_linux_options.or(of_pod.se_linux_options).map(selinux),
    })
}

fn check_not_root(run_as_user: Option<i64>, image_user: &ImageUser) -> Result<(), String> {
    // The kernel would take a larger ID modulo 2^32, which can be root's.
    const LARGEST: i64 = i32::MAX as i64;
    let problem = match (run_as_user, image_user) {
        (Some(0), _) => return Err("container's runAsUser breaks non-root policy".to_owned()),
        (Some(_), _) | (None, ImageUser::Id(1..=LARGEST)) => return Ok(()),
        (None, ImageUser::Id(0)) => "will run as root".to_owned(),
        (None, ImageUser::Id(uid)) => format!(
            "has an invalid user id ({uid}). (Must be 1-({LARGEST})): must be between 0 and {LARGEST}, inclusive"
        ),
        (None, ImageUser::Name(name)) => format!("has non-numeric user ({name}), cannot verify user is non-root"),
    };
    Err(format!("container has runAsNonRoot and image {problem}"))
}

fn id(value: i64) -> Int64Value {
    Int64Value { value }
}

fn groups(context: &PodSecurityContext) -> Vec<i64> {
    context.fs_group.iter().chain(context.supplemental_groups.iter().flatten()).copied().collect()
}

fn groups_policy(context: &PodSecurityContext) -> Result<SupplementalGroupsPolicy, String> {
    match context.supplemental_groups_policy.as_deref() {
        None | Some("Merge") => Ok(SupplementalGroupsPolicy::Merge),
        Some("Strict") => Ok(SupplementalGroupsPolicy::Strict),
        Some(unknown) => Err(format!("unsupported supplementalGroupsPolicy: {unknown}")),
    }
}

fn namespaces(spec: &PodSpec, target_id: Option<&str>) -> cri::NamespaceOption {
    let mode = |of_host: Option<bool>| if of_host == Some(true) { NamespaceMode::Node } else { NamespaceMode::Pod };
    let (pid, target_id) = match target_id {
        _ if spec.host_pid == Some(true) => (NamespaceMode::Node, ""),
        _ if spec.share_process_namespace == Some(true) => (NamespaceMode::Pod, ""),
        Some(id) => (NamespaceMode::Target, id),
        None => (NamespaceMode::Container, ""),
    };
    cri::NamespaceOption {
        network: mode(spec.host_network).into(),
        ipc: mode(spec.host_ipc).into(),
        pid: pid.into(),
        target_id: target_id.to_owned(),
        userns_options: Some(cri::UserNamespace { mode: NamespaceMode::Node.into() }),
    }
}

fn selinux(options: SELinuxOptions) -> cri::SELinuxOption {
    cri::SELinuxOption {
        user: options.user.unwrap_or_default(),
        role: options.role.unwrap_or_default(),
        r#type: options.type_.unwrap_or_default(),
        level: options.level.unwrap_or_default(),
    }
}

fn profile(kind: ProfileType, localhost_ref: &str) -> SecurityProfile {
    SecurityProfile { profile_type: kind.into(), localhost_ref: localhost_ref.to_owned() }
}

fn seccomp(asked: Option<SeccompProfile>, settings: &ContainerSettings) -> Result<SecurityProfile, String> {
    let Some(asked) = asked else {
        let default = if settings.seccomp_default { ProfileType::RuntimeDefault } else { ProfileType::Unconfined };
        return Ok(profile(default, ""));
    };
    match (asked.type_.as_str(), asked.localhost_profile.as_deref().unwrap_or_default()) {
        ("RuntimeDefault", _) => Ok(profile(ProfileType::RuntimeDefault, "")),
        ("Unconfined", _) => Ok(profile(ProfileType::Unconfined, "")),
        ("Localhost", "") => Err("localhostProfile must be set if seccompProfile type is Localhost.".to_owned()),
        ("Localhost", file) if file.split('/').any(|step| step == "..") => {
            Err(format!("localhostProfile {} must not contain '..'", quoted(file)))
        }
        ("Localhost", file) => {
            let path = settings.root_dir.join("seccomp").join(file.trim_start_matches('/'));
            Ok(profile(ProfileType::Localhost, &path.to_string_lossy()))
        }
        (unknown, _) => Err(format!("unknown seccomp profile type: {}", quoted(unknown))),
    }
}

fn app_armor_profile(name: &str) -> Result<SecurityProfile, String> {
    match name {
        app_armor::RUNTIME_DEFAULT => Ok(profile(ProfileType::RuntimeDefault, "")),
        app_armor::UNCONFINED => Ok(profile(ProfileType::Unconfined, "")),
        _ => match name.strip_prefix(app_armor::LOCALHOST_PREFIX) {
            Some(local) => Ok(profile(ProfileType::Localhost, local)),
            None => Err(format!("unknown apparmor profile type: {}", quoted(name))),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(of_pod: &str, own: &str) -> WholePod {
        WholePod::from_yaml(&format!(
            "{{metadata: {{name: p, namespace: ns, uid: u}}, \
             spec: {{securityContext: {{{of_pod}}}, containers: [{{name: c, securityContext: {{{own}}}}}]}}}}"
        ))
    }

    fn context(of_pod: &str, own: &str, image_user: ImageUser) -> Result<cri::LinuxContainerSecurityContext, String> {
        let (pod, settings, host) = (&pod(of_pod, own), &ContainerSettings::default(), &HostFacts::default());
        of_container(Sources { pod, index: 0, image_user, target_id: None, settings, host })
    }

    #[test]
    fn the_user_is_the_containers_the_pods_or_the_images() {
        let named = || ImageUser::Name("app".to_owned());
        for (of_pod, own, image_user, expected) in [
            ("runAsUser: 1", "runAsUser: 0", named(), (Some(0), "")),
            ("runAsUser: 1", "", named(), (Some(1), "")),
            ("", "", named(), (None, "app")),
            ("", "", ImageUser::of(None), (Some(0), "")),
        ] {
            let found = context(of_pod, own, image_user).unwrap();
            assert_eq!((found.run_as_user.map(|uid| uid.value), found.run_as_username.as_str()), expected);
        }
    }

    #[test]
    fn run_as_non_root_needs_proof() {
        for (own, image_user, error) in [
            ("", ImageUser::Id(1), None),
            ("runAsUser: 1", ImageUser::Id(0), None),
            ("runAsNonRoot: false", ImageUser::Id(0), None),
            ("runAsUser: 0", ImageUser::Id(1), Some("container's runAsUser breaks non-root policy")),
            ("", ImageUser::Id(0), Some("image will run as root (pod: \"p_ns(u)\", container: c)")),
            ("", ImageUser::Id(1 << 32), Some("invalid user id (4294967296)")),
            ("", ImageUser::Name("app".to_owned()), Some("non-numeric user (app)")),
        ] {
            match (context("runAsNonRoot: true", own, image_user), error) {
                (Ok(_), None) => {}
                (Err(found), Some(error)) if found.contains(error) => {}
                other => panic!("{own}: {other:?}"),
            }
        }
    }

    #[test]
    fn the_pods_groups_and_labels_reach_the_sandbox_and_the_container() {
        let of_pod = "fsGroup: 5, supplementalGroups: [7, 6], supplementalGroupsPolicy: Strict, \
                      seLinuxOptions: {user: a, level: 's0:c1'}";
        let own = "privileged: true, seLinuxOptions: {type: spc_t}";
        let (sandbox, found) =
            (of_sandbox(&pod(of_pod, own)).unwrap(), context(of_pod, own, ImageUser::Id(0)).unwrap());
        assert!(sandbox.privileged && found.privileged);
        assert_eq!([&sandbox.supplemental_groups, &found.supplemental_groups], [&[5, 7, 6]; 2]);
        let policies = [sandbox.supplemental_groups_policy(), found.supplemental_groups_policy()];
        assert_eq!(policies, [SupplementalGroupsPolicy::Strict; 2]);
        let labels = [sandbox.selinux_options, found.selinux_options].map(Option::unwrap);
        assert_eq!(labels.map(|label| [label.user, label.r#type, label.level].join("|")), ["a||s0:c1", "|spc_t|"]);
    }

    #[test]
    fn only_an_unmasked_proc_mount_has_no_masks() {
        let masks = |own| {
            context("", own, ImageUser::Id(0)).map(|found| (found.masked_paths.len(), found.readonly_paths.len()))
        };
        assert_eq!([masks(""), masks("procMount: Unmasked")], [Ok((12, 5)), Ok((0, 0))]);
    }

    #[test]
    fn a_seccomp_profile_lies_under_the_root_directory_and_an_unknown_type_is_an_error() {
        let found = |kind: &str, file: &str| {
            let asked = SeccompProfile { type_: kind.to_owned(), localhost_profile: Some(file.to_owned()) };
            seccomp(Some(asked), &ContainerSettings::default()).map(|profile| profile.localhost_ref).ok()
        };
        assert_eq!(found("Localhost", "/a/b.json").unwrap(), "/var/lib/kubelet/seccomp/a/b.json");
        assert_eq!([found("Localhost", "a/../../b"), found("Localhost", ""), found("New", "")], [None, None, None]);
        let default = |seccomp_default| seccomp(None, &ContainerSettings { seccomp_default, ..Default::default() });
        let types = [false, true].map(|on| default(on).unwrap().profile_type());
        assert_eq!(types, [ProfileType::Unconfined, ProfileType::RuntimeDefault]);
    }

    #[test]
    fn a_target_counts_only_where_containers_have_their_own_processes() {
        for (spec, target, mode) in [
            ("", None, NamespaceMode::Container),
            ("", Some("id"), NamespaceMode::Target),
            ("shareProcessNamespace: true", Some("id"), NamespaceMode::Pod),
            ("hostPID: true", Some("id"), NamespaceMode::Node),
        ] {
            let found = namespaces(&WholePod::from_yaml(&format!("spec: {{containers: [], {spec}}}")).spec, target);
            assert_eq!((found.pid(), found.target_id == "id"), (mode, mode == NamespaceMode::Target), "{spec}");
        }
    }
}

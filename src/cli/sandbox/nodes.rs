//! The flags that describe the sandbox's nodes.

use std::path::PathBuf;

use clap::ValueHint;
use nodeling_agent::error::{Error, Result};
use nodeling_agent::host_node;
use nodeling_agent::settings::Key;
use nodeling_simulator::sandbox::Nodes;

use crate::cli::fleet;
use crate::cli::settings_flags::{Flags, Selection, SettingsFlags};

/// The settings of `run` that make sense in a sandbox.
struct SandboxSettings;

impl Selection for SandboxSettings {
    #[rustfmt::skip]
    const KEYS: &[Key] = {
        use Key::*;
        &[
            Config, ConfigDir, HostnameOverride, NodeIp, NodeExternalIp, ProviderId, CloudProvider, NodeLabels,
            RegisterWithTaints, Reregister, SystemReserved, KubeReserved, ReservedCpus, MaxPods, PodsPerCore,
            LocalStorageCapacityIsolation, ExtendedResources, Profile, Instance, EvictionHard, EvictionSoft,
            EvictionSoftGracePeriod, EvictionMinimumReclaim, EvictionTransitionPeriod, EvictionMaxPodGracePeriod,
            LeaseDuration, StatusUpdateFrequency, StatusReportFrequency, RootDir, ImagefsDir, HostRoot, HostCapture,
            Verbosity, ClusterDns, ClusterDomain, AllowedUnsafeSysctls, SeccompDefault,
        ]
    };
}

#[derive(clap::Args)]
#[command(next_help_heading = "Nodes")]
pub struct NodeFlags {
    /// Register this many simulated nodes instead of this host
    #[arg(long, value_name = "COUNT", conflicts_with = "fleet")]
    nodes: Option<String>,
    /// With --nodes: name the nodes PREFIX-0, PREFIX-1 and so on [default: sim]
    #[arg(long, value_name = "PREFIX", requires = "nodes")]
    name_prefix: Option<String>,
    /// With --nodes: the capacity of each node, such as cpu=4,memory=32Gi
    #[arg(long, value_name = "RESOURCE=AMOUNT,..", requires = "nodes")]
    capacity: Vec<String>,
    /// With --nodes: spread the nodes evenly over these zones
    #[arg(long, value_name = "ZONE,..", requires = "nodes")]
    zones: Vec<String>,
    /// With --nodes: the range that the nodes' IP addresses come from [default: 127.16.0.0/12]
    #[arg(long, value_name = "CIDR", requires = "nodes")]
    address_range: Option<String>,
    /// Register the simulated nodes that this fleet file describes, instead of this host
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    fleet: Option<String>,
    /// Bring to life the Nodes that others make with these labels, such as an autoscaler's. May be repeated
    #[arg(long, value_name = "SELECTOR")]
    adopt: Vec<String>,
    /// Start with the nodes, pods and workloads in this output of kubectl get nodes,pods -A -o yaml (or json)
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    replay: Option<PathBuf>,
    /// With none, pods stay Pending. With simulated, they are reported as Running, though no container starts. With
    /// cri, they run in a containerd and a network of the sandbox's own, which needs root [default: simulated]
    #[arg(long, value_name = "none|simulated|cri")]
    runtime: Option<String>,
    /// With --runtime cri: load the images in this file, which is from docker save or an OCI archive. May be repeated
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, conflicts_with_all = ["nodes", "fleet", "adopt", "replay"])]
    image_archive: Vec<PathBuf>,
    /// Taint and label the nodes so that pods and load balancers avoid them [default: false]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    guard_taint: Option<String>,
    /// Serve /healthz, /readyz, /configz and /metrics on this loopback port [default: none]
    #[arg(long, value_name = "PORT")]
    healthz_port: Option<String>,
    #[command(flatten)]
    settings: Flags<SandboxSettings>,
}

impl NodeFlags {
    /// Turns the flags back into arguments for `run` or `fleet`, and validates them as that command would.
    pub fn validate(&self) -> Result<Nodes> {
        let mut args = self.settings.words().to_vec();
        for (name, values) in [
            ("nodes", self.nodes.as_slice()),
            ("name-prefix", self.name_prefix.as_slice()),
            ("capacity", &self.capacity),
            ("zones", &self.zones),
            ("address-range", self.address_range.as_slice()),
            ("file", self.fleet.as_slice()),
            ("adopt", &self.adopt),
            ("runtime", self.runtime.as_slice()),
            ("guard-taint", self.guard_taint.as_slice()),
        ] {
            args.extend(values.iter().map(|value| format!("--{name}={value}")));
        }
        args.push(format!("--healthz-port={}", self.healthz_port.as_deref().unwrap_or("0")));
        if self.nodes.is_none() && self.fleet.is_none() && self.adopt.is_empty() && self.replay.is_none() {
            Nodes::host(args, self.image_archive.clone(), |args| host_node::load(parse::<SettingsFlags>(args)?.layer()))
        } else {
            Nodes::fleet(args, self.replay.as_deref(), |args| parse::<fleet::Args>(args)?.node_count())
        }
    }
}

fn parse<T: clap::Args>(args: &[String]) -> Result<T> {
    let matches = T::augment_args(clap::Command::new("").no_binary_name(true)).try_get_matches_from(args);
    matches.and_then(|matches| T::from_arg_matches(&matches)).map_err(|error| {
        match error.get(clap::error::ContextKind::InvalidArg) {
            Some(flag) if error.kind() == clap::error::ErrorKind::UnknownArgument => {
                Error::input(format!("{flag} applies only to this host, which is not registered with --nodes, --fleet, --adopt or --replay; remove one of the flags"))
            }
            _ => Error::input(error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: ")),
        }
    })
}

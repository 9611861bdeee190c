//! The hardware and the settings that would give a Node's capacity and allocatable.

use nodeling_agent::document::Tree;
use nodeling_agent::settings::{Key, Layer};
use nodeling_model::allocatable::eviction_signal;
use nodeling_model::eviction::{Eviction, Threshold};
use nodeling_model::machine::Hardware;
use nodeling_model::node::Node;
use nodeling_model::profile::{self, Instance, MOST_CPUS};
use nodeling_model::quantity::Quantity;
use nodeling_model::release::KubernetesVersion;
use nodeling_model::resources::{CPU, HUGE_PAGES_PREFIX, MEMORY, PODS, Resources, STORAGE, amount_of};

use crate::audit::config::layers::ConfigLayers;
use crate::audit::inputs::RuleInputs;
use crate::audit::platform::Platform;
use crate::audit::rules::cluster::allocatable_mismatch;
use crate::audit::syntax::{FixTarget, Syntax, map_flag};

pub fn hardware(node: &Node) -> Hardware {
    let capacity = &node.status.capacity;
    let pages = capacity.iter().filter_map(|(name, total)| {
        let size = name.strip_prefix(HUGE_PAGES_PREFIX)?.parse::<Quantity>().ok()?.whole();
        Some((size, total.whole().checked_div(size)?))
    });
    Hardware {
        cpus: (0..amount_of(capacity, CPU).whole().min(MOST_CPUS.into()) as u32).collect(),
        memory: amount_of(capacity, MEMORY).whole(),
        huge_pages: pages.collect(),
        storage: capacity.get(STORAGE).map(|size| size.whole()),
    }
}

pub fn inputs(node: &Node, hardware: &Hardware, layers: &ConfigLayers) -> RuleInputs {
    let inputs = RuleInputs::new(hardware.clone(), layers);
    let platform = Platform::of(node);
    let provider = if platform == Platform::Linux { inputs.provider } else { None };
    RuleInputs { pod_cidr: node.smallest_pod_cidr().or(inputs.pod_cidr), platform, provider, ..inputs }
}

/// The configuration in a kubelet's `/configz`. That omits two flags, so one is assumed if it explains the Node's
/// allocatable.
pub fn from_configz(
    node: &Node,
    hardware: &Hardware,
    configz: &Tree,
    version: KubernetesVersion,
) -> (ConfigLayers, RuleInputs) {
    let with = |flag: Option<&str>| {
        let mut layers = ConfigLayers::default();
        layers.version = Some(version);
        layers.add_dump(configz);
        if node.status.node_info.is_of_nodeling_with_containers() {
            layers.is_nodeling = true;
            layers.add_flags(Syntax::Flags, "in nodeling's flags", vec!["--runtime=cri".to_owned()]);
        }
        if let Some(flag) = flag {
            layers.add_flags(Syntax::Flags, "in the kubelet's flags", vec![flag.to_owned()]);
        }
        let inputs = inputs(node, hardware, &layers);
        (layers, inputs)
    };
    let explains = |(_, inputs): &(ConfigLayers, RuleInputs)| allocatable_mismatch(node, inputs).is_none();
    let plain = with(None);
    if explains(&plain) {
        return plain;
    }
    let mut flags = vec!["--experimental-allocatable-ignore-eviction"];
    if configz.get("maxPods").is_none_or(|count| count.text() == Some("0")) {
        flags.push("--max-pods=0");
    }
    flags.into_iter().map(|flag| with(Some(flag))).find(explains).unwrap_or(plain)
}

pub fn replaces_reservations(flags: &[String]) -> bool {
    let layer = Layer::from_words(flags);
    [Key::SystemReserved, Key::KubeReserved, Key::Profile].into_iter().any(|key| layer.has(key))
}

/// Infers a configuration from capacity minus allocatable. The default thresholds account for as much of that as they
/// can, and one reservation for the rest. Settings that the `preview` flags replace are left out.
pub fn from_allocatable(node: &Node, hardware: &Hardware, preview: &[String]) -> ConfigLayers {
    let (capacity, allocatable) = (&node.status.capacity, &node.status.allocatable);
    let pods = amount_of(capacity, PODS).whole().min(i32::MAX as u64) as u32;
    let provider = profile::recognise(hardware, pods, allocatable);
    let usual = provider.map(|provider| provider.reserve(&Instance::default(), hardware, Some(pods)));
    let mut hard = usual.as_ref().map_or_else(|| Eviction::default().hard, |usual| usual.hard.clone());
    let huge_pages = hardware.huge_pages.iter().map(|(size, count)| Quantity::bytes(*size) * *count).sum();
    let mut reserved = Resources::new();
    for resource in [CPU, MEMORY, STORAGE] {
        let Some((total, left)) = capacity.get(resource).zip(allocatable.get(resource)) else { continue };
        let set_aside = if resource == MEMORY { huge_pages } else { Quantity::ZERO };
        let mut held = total.less(*left + set_aside);
        if let Some((signal, threshold)) = eviction_signal(resource).and_then(|signal| hard.remove_entry(&signal)) {
            let amount = threshold.of(total.whole());
            let fitting = if amount <= held { threshold } else { Threshold::absolute(held) };
            if !held.is_zero() {
                hard.insert(signal, fitting);
            }
            held = held.less(amount);
        }
        if !held.is_zero() {
            reserved.insert(resource.to_owned(), held);
        }
    }
    let is_system = usual.is_some_and(|usual| usual.kube_reserved.is_empty());
    let (changed, key) = (Layer::from_words(preview), if is_system { Key::SystemReserved } else { Key::KubeReserved });
    let is_replaced = changed.has(Key::Profile) || (provider.is_none() && replaces_reservations(preview));
    let mut words = Vec::new();
    if !is_replaced && !changed.has(key) {
        words.push(map_flag(key, reserved));
    }
    if !changed.has(Key::Profile) && !changed.has(Key::EvictionHard) {
        words.push(map_flag(Key::EvictionHard, hard));
    }
    words.push(format!("--max-pods={pods}"));
    let mut layers = ConfigLayers::default();
    layers.is_inferred = true;
    if preview.is_empty() {
        layers.forced_target = Some(FixTarget::default());
    }
    layers.add_flags(Syntax::Flags, "in the flags being previewed", words);
    layers
}

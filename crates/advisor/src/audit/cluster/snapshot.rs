//! Evaluates each node of a cluster, then compares it with the other nodes of its shape.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use nodeling_agent::document::Tree;
use nodeling_model::node::Node;
use nodeling_model::release::KubernetesVersion;
use nodeling_model::resources::{CPU, MEMORY, Resources, amount_of};
use nodeling_model::text::counted;

use super::{inference, shapes};
use crate::audit::config::layers::ConfigLayers;
use crate::audit::finding::{Finding, Problem, Rule};
use crate::audit::fix::{Fix, findings};
use crate::audit::inputs::RuleInputs;
use crate::audit::margin::MemoryMargin;
use crate::audit::platform::Platform;
use crate::audit::result::{Audit, NodeAudit, PodFit, Scope};
use crate::audit::rules;
use crate::audit::syntax::Syntax;

/// What was read from a cluster, or from a saved list.
#[derive(Debug, Default)]
pub struct ClusterSnapshot {
    pub nodes: Vec<Node>,
    /// Each kubelet's `/configz`, by node name.
    pub configz: HashMap<String, Tree>,
    pub preview: Option<Preview>,
    /// `--kubernetes-version`, for the nodes that report no release.
    pub stated_version: Option<KubernetesVersion>,
    pub memory_margin: Option<MemoryMargin>,
    pub sources: Vec<String>,
    pub notes: Vec<String>,
}

/// A change to try on every node.
#[derive(Debug, Default)]
pub struct Preview {
    /// A configuration that replaces each node's own. Without one, `flags` override each node's own settings.
    pub replacement: Option<ConfigLayers>,
    pub flags: Vec<String>,
    /// The sum of each node's pod requests, with the pod count as `pods`.
    pub requests: HashMap<String, Resources>,
}

/// The result of the rules, shared by nodes with the same capacity and allocatable.
struct Evaluation {
    /// Before any preview.
    present: Rc<RuleInputs>,
    inputs: Rc<RuleInputs>,
    problems: Vec<Problem>,
    findings: (Vec<Rc<Finding>>, Option<Rc<Fix>>),
}

impl ClusterSnapshot {
    fn version_of(&self, node: &Node) -> KubernetesVersion {
        reported_version(node).or(self.stated_version).unwrap_or_default()
    }

    /// Each kubelet's release, by node name.
    pub fn versions(&self) -> HashMap<String, KubernetesVersion> {
        self.nodes.iter().map(|node| (node.metadata.name.clone(), self.version_of(node))).collect()
    }

    pub fn audit(mut self, ignored: &[Rule]) -> Audit {
        self.nodes.sort_by(|one, other| one.metadata.name.cmp(&other.metadata.name));
        let mut cache = HashMap::new();
        let evaluate = |node| self.evaluate(node, ignored);
        let evaluations: Vec<Rc<Evaluation>> = (self.nodes.iter())
            .map(|node| match self.configz.contains_key(&node.metadata.name) {
                true => evaluate(node),
                false => {
                    let range = node.smallest_pod_cidr().map(|range| (range.max_prefix_len(), range.prefix_len()));
                    let figures = (&node.status.capacity, &node.status.allocatable, range, self.version_of(node));
                    cache.entry((figures, Platform::of(node))).or_insert_with(|| evaluate(node)).clone()
                }
            })
            .collect();
        let (shapes, shape_indexes) =
            shapes::group(self.nodes.iter().zip(evaluations.iter().map(|evaluation| &evaluation.inputs)));
        let mut nodes = Vec::with_capacity(self.nodes.len());
        for ((node, evaluation), shape) in self.nodes.iter().zip(&evaluations).zip(shape_indexes) {
            let own = self.own_problems(node, evaluation, shapes.get(shape).map(|shape| &*shape.baseline));
            let (findings, fix) = match own.is_empty() {
                true => evaluation.findings.clone(),
                false => findings(&evaluation.inputs, [own, evaluation.problems.clone()].concat(), ignored),
            };
            let mut audited = NodeAudit {
                name: node.metadata.name.clone(),
                capacity: (*node.status.capacity).clone(),
                allocatable: (*node.status.allocatable).clone(),
                present_allocatable: None,
                shape,
                inputs: evaluation.inputs.clone(),
                findings,
                fix,
                pod_fit: PodFit::NotChecked,
            };
            if self.preview.is_some() && is_modelled(node) {
                audited.present_allocatable = Some(audited.allocatable.clone());
                audited.capacity.extend(evaluation.inputs.allocation.capacity());
                audited.allocatable.extend(evaluation.inputs.allocation.allocatable());
            }
            nodes.push(audited);
        }
        let scope = Scope::Cluster { shapes, is_preview: self.preview.is_some() };
        self.notes.extend(self.assumptions());
        self.notes.extend(self.release_notes());
        let mut seen = HashSet::new();
        let distinct = evaluations.iter().filter(|evaluation| seen.insert(Rc::as_ptr(evaluation)));
        let unchecked = distinct.filter_map(|evaluation| rules::startup::unchecked(&evaluation.inputs));
        self.notes.extend(unchecked.collect::<BTreeSet<_>>());
        Audit { nodes, scope, sources: self.sources, notes: self.notes }
    }

    fn evaluate(&self, node: &Node, ignored: &[Rule]) -> Rc<Evaluation> {
        let (hardware, version) = (inference::hardware(node), self.version_of(node));
        let preview = if is_modelled(node) { self.preview.as_ref() } else { None };
        let (mut layers, present) = match self.configz.get(&node.metadata.name) {
            Some(fields) => inference::from_configz(node, &hardware, fields, version),
            None => {
                let mut layers =
                    inference::from_allocatable(node, &hardware, preview.map_or(&[], |preview| &preview.flags));
                layers.version = Some(version);
                let inputs = inference::inputs(node, &hardware, &layers);
                (layers, inputs)
            }
        };
        let present = Rc::new(RuleInputs { memory_margin: self.memory_margin, ..present });
        let inputs = preview.map_or(present.clone(), |preview| {
            layers.add_flags(Syntax::Flags, "in the flags being previewed", preview.flags.clone());
            let mut changed = preview.replacement.clone().unwrap_or(layers);
            changed.version = Some(version);
            Rc::new(RuleInputs { memory_margin: self.memory_margin, ..inference::inputs(node, &hardware, &changed) })
        });
        let problems = if has_capacity(node) { rules::evaluate(&inputs) } else { Vec::new() };
        Rc::new(Evaluation { findings: findings(&inputs, problems.clone(), ignored), present, inputs, problems })
    }

    fn own_problems(&self, node: &Node, evaluation: &Evaluation, baseline: Option<&RuleInputs>) -> Vec<Problem> {
        let mut problems = rules::cluster::conditions(node);
        if !is_modelled(node) {
            return problems;
        }
        if !evaluation.present.config.is_inferred {
            problems.extend(rules::cluster::allocatable_mismatch(node, &evaluation.present));
        }
        let baseline = baseline.filter(|baseline| !std::ptr::eq(*baseline, &*evaluation.inputs));
        problems.extend(baseline.and_then(|baseline| rules::baseline::differs(&evaluation.inputs, baseline)));
        if let Some(requests) = self.preview.as_ref().and_then(|preview| preview.requests.get(&node.metadata.name)) {
            problems.extend(rules::cluster::requests_exceed_allocatable(node, &evaluation.inputs, requests));
        }
        problems
    }

    fn assumptions(&self) -> Vec<String> {
        let count = |is_counted: &dyn Fn(&Node) -> bool| self.nodes.iter().filter(|node| is_counted(node)).count();
        let blank = count(&|node| !has_capacity(node));
        let inferred = count(&|node| is_modelled(node) && !self.configz.contains_key(node.name()));
        let mut notes = Vec::new();
        if inferred > 0 {
            notes.push(format!(
                "For {}, only capacity minus allocatable is known, not the kubelet's settings. Eviction thresholds \
                 and limits were not checked there, and the fixes assume the default thresholds.",
                counted(inferred, "node")
            ));
            if self.preview.as_ref().is_some_and(|preview| inference::replaces_reservations(&preview.flags)) {
                let assumed = "On those nodes, the preview assumes that your flags replace both reservations, unless \
                               the node's current reservation is a provider's default.";
                notes.push(assumed.to_owned());
            }
        }
        if let virtual_nodes @ 1.. = count(&|node| !Platform::of(node).is_machine()) {
            notes.push(format!("The totals leave out {}.", counted(virtual_nodes, "Fargate or virtual node")));
        }
        if self.preview.is_some()
            && let others @ 1.. = count(&|node| Platform::of(node) != Platform::Linux)
        {
            notes.push(format!("The change was not tried on {}.", counted(others, "Windows, Fargate or virtual node")));
        }
        if blank > 0 {
            notes.push(format!(
                "Reservations were not checked on {} with no CPU or memory capacity reported yet.",
                counted(blank, "node")
            ));
        }
        notes
    }

    fn release_notes(&self) -> Vec<String> {
        let versions: BTreeSet<_> = self.nodes.iter().map(|node| self.version_of(node)).collect();
        let mut notes: Vec<String> = versions.iter().filter_map(|version| Some(version.caveat()? + ".")).collect();
        let silent = self.nodes.iter().filter(|node| reported_version(node).is_none()).count();
        if silent > 0 {
            let (version, nodes) = (self.stated_version.unwrap_or_default(), counted(silent, "node"));
            notes.push(format!("Kubernetes {version} was assumed for {nodes} with no kubelet version."));
        }
        if self.stated_version.is_some() && silent < self.nodes.len() {
            notes.push("--kubernetes-version was not used for nodes that report their own release.".to_owned());
        }
        notes
    }
}

fn reported_version(node: &Node) -> Option<KubernetesVersion> {
    node.status.node_info.kubelet_version.parse().map(KubernetesVersion::series).ok()
}

fn is_modelled(node: &Node) -> bool {
    has_capacity(node) && Platform::of(node) == Platform::Linux
}

fn has_capacity(node: &Node) -> bool {
    [CPU, MEMORY].iter().all(|resource| amount_of(&node.status.capacity, resource).whole() > 0)
}

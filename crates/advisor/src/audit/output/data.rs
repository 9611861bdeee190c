//! An audit as JSON, and as a table for CSV.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use nodeling_agent::host::usage::{CgroupUsage, Measured, Stall};
use nodeling_model::allocatable::Terms;
use nodeling_model::quantity::Quantity;
use nodeling_model::resources::{CPU, MEMORY, PID, PODS, Resources, STORAGE, amount_of, from_units};
use serde::Serialize;
use serde_json::{Value, json};

use super::cluster::total;
use super::fix_data::{FixData, fixes};
use super::host::providers;
use crate::audit::advice::{self, SystemAndKube};
use crate::audit::finding::Finding;
use crate::audit::inputs::RuleInputs;
use crate::audit::result::{Audit, NodeAudit, Scope};
use crate::report::capacity::DIVIDED;
use crate::report::{Severity, Table};

#[derive(Serialize)]
struct Report<'a> {
    sources: &'a [String],
    notes: &'a [String],
    nodes: Vec<Node<'a>>,
    fixes: Vec<FixData<'a>>,
    #[serde(flatten)]
    rest: Value,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Node<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    shape: Option<&'a str>,
    capacity: &'a Resources,
    allocatable: &'a Resources,
    #[serde(skip_serializing_if = "Option::is_none")]
    present_allocatable: Option<&'a Resources>,
    #[serde(skip_serializing_if = "Option::is_none")]
    allocatable_after_fix: Option<Rc<Resources>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    provider: Option<&'a str>,
    /// Only if the kubelet's settings were read.
    #[serde(skip_serializing_if = "Option::is_none")]
    withheld: Option<BTreeMap<&'static str, Amounts>>,
    #[serde(flatten)]
    of_host: Option<Value>,
    findings: &'a [Rc<Finding>],
}

type Amounts = BTreeMap<&'static str, Quantity>;
type Term = fn(Terms) -> Quantity;

pub const TERMS: [(&str, Term); 4] = [
    ("systemReserved", |terms| terms.system_reserved),
    ("kubeReserved", |terms| terms.kube_reserved),
    ("eviction", |terms| terms.eviction),
    ("hugePages", |terms| terms.huge_pages),
];

fn amounts(amount: impl Fn(&str) -> Quantity) -> Amounts {
    DIVIDED.into_iter().map(|resource| (resource, amount(resource))).filter(|(_, amount)| !amount.is_zero()).collect()
}

fn shape_of<'a>(audit: &'a Audit, node: &NodeAudit) -> Option<&'a str> {
    let Scope::Cluster { shapes, .. } = &audit.scope else { return None };
    shapes.get(node.shape).map(|shape| shape.name.as_str())
}

/// Thousands of nodes share one fix and one allocatable, so `known` keeps each result, by the fix's address.
fn allocatable_after_fix<'a>(
    node: &'a NodeAudit,
    known: &mut HashMap<(usize, &'a Resources), Rc<Resources>>,
) -> Option<Rc<Resources>> {
    let after = &node.fix.as_ref()?.after.allocation;
    let compute = || Rc::new(node.allocatable.clone().into_iter().chain(after.allocatable()).collect());
    Some(known.entry((std::ptr::from_ref(after).addr(), &node.allocatable)).or_insert_with(compute).clone())
}

pub fn json(audit: &Audit) -> impl Serialize {
    let mut after_fix = HashMap::new();
    let nodes = audit.nodes.iter().map(|node| Node {
        name: &node.name,
        shape: shape_of(audit, node),
        capacity: &node.capacity,
        allocatable: &node.allocatable,
        present_allocatable: node.present_allocatable.as_ref(),
        allocatable_after_fix: allocatable_after_fix(node, &mut after_fix),
        provider: node.inputs.provider.map(|provider| provider.name()),
        withheld: withheld(&node.inputs),
        of_host: of_host(node, &audit.scope),
        findings: &node.findings,
    });
    let rest = match &audit.scope {
        Scope::Host { .. } => json!({}),
        Scope::Cluster { shapes, .. } => {
            let sum = |pick: fn([Quantity; 3]) -> Quantity| amounts(|resource| pick(total(audit, resource)));
            let shapes = shapes.iter().map(|shape| {
                let withheld = amounts(|resource| shape.baseline.allocation.of(resource).withheld());
                json!({"name": shape.name, "nodes": shape.count, "withheld": withheld})
            });
            json!({
                "shapes": shapes.collect::<Vec<_>>(),
                "totals": {
                    "capacity": sum(|[capacity, ..]| capacity),
                    "allocatable": sum(|[_, allocatable, _]| allocatable),
                    "withheld": sum(|[capacity, allocatable, huge_pages]| capacity.less(allocatable + huge_pages)),
                },
            })
        }
    };
    Report { sources: &audit.sources, notes: &audit.notes, nodes: nodes.collect(), fixes: fixes(audit), rest }
}

fn withheld(inputs: &RuleInputs) -> Option<BTreeMap<&'static str, Amounts>> {
    if inputs.config.is_inferred {
        return None;
    }
    Some(TERMS.map(|(name, term)| (name, amounts(|resource| term(inputs.allocation.of(resource))))).into())
}

fn of_host(node: &NodeAudit, scope: &Scope) -> Option<Value> {
    let Scope::Host { instance } = scope else { return None };
    let inputs = &node.inputs;
    let advised = |part: fn(SystemAndKube) -> u64| -> Amounts {
        [CPU, MEMORY]
            .map(|resource| (resource, from_units(resource, part(advice::reserved(node.fixed(), resource)))))
            .into()
    };
    let providers = providers(inputs, instance)
        .map(|(provider, allocation)| json!({"name": provider.name(), "allocatable": allocation.allocatable()}));
    let enforced: &[String] =
        if inputs.config.runs_containers { &inputs.config.kubelet.enforce_node_allocatable } else { &[] };
    Some(json!({
        "enforced": enforced,
        "measured": inputs.measured.as_ref().map(measured),
        "providers": providers.collect::<Vec<_>>(),
        "recommended": {
            "systemReserved": advised(|parts| parts.system),
            "kubeReserved": advised(|parts| parts.kubernetes),
            "reason": advice::reasoning(inputs),
        },
    }))
}

/// What could not be measured is null.
fn measured(measured: &Measured) -> Value {
    let group = |group: &CgroupUsage| {
        let used = [
            (CPU, group.cpu_millis.map(Quantity::millis)),
            (MEMORY, Some(Quantity::bytes(group.memory))),
            (PID, group.pids.map(Quantity::count)),
        ];
        json!({
            "cgroups": group.cgroups,
            "used": used.into_iter().filter_map(|(name, amount)| Some((name, amount?))).collect::<Amounts>(),
            "memoryPeak": group.memory_peak.map(Quantity::bytes),
            "swap": group.swap.map(Quantity::bytes),
            "oomKills": group.oom_kills,
        })
    };
    let history = &measured.history;
    let seconds = |stall: Option<Stall>| stall.map(|stall| stall.total.as_secs_f64());
    json!({
        "system": measured.system.as_ref().map(group),
        "kubernetes": measured.kubernetes.as_ref().map(group),
        "pods": measured.pods.as_ref().map(group),
        "sampleSeconds": measured.sampled.as_secs_f64(),
        "uptimeSeconds": history.uptime.map(|uptime| uptime.as_secs()),
        "oomKills": history.oom_kills,
        "pagesSwappedOut": history.pages_swapped_out,
        "stalledSeconds": {"memory": seconds(history.memory_stall), "io": seconds(history.io_stall), "cpu": seconds(history.cpu_stall)},
    })
}

/// One row a node, in plain cores and bytes so that a spreadsheet can add them up.
pub fn table(audit: &Audit) -> Table {
    let resources = [(CPU, "cpu"), (MEMORY, "memory"), (STORAGE, "storage"), (PODS, "pods")];
    let figures = resources.iter().flat_map(|(_, name)| [format!("{name}Capacity"), format!("{name}Allocatable")]);
    let counts = ["errors", "warnings", "infos", "rules"].map(str::to_owned);
    let mut table = Table::new(["name", "shape"].map(str::to_owned).into_iter().chain(figures).chain(counts));
    for node in &audit.nodes {
        let mut row = vec![node.name.clone(), shape_of(audit, node).unwrap_or_default().to_owned()];
        for (resource, _) in resources {
            row.extend(
                [&node.capacity, &node.allocatable].map(|list| amount_of(list, resource).approximate().to_string()),
            );
        }
        for severity in [Severity::Error, Severity::Warning, Severity::Info] {
            row.push(node.findings.iter().filter(|finding| finding.severity == severity).count().to_string());
        }
        row.push(node.findings.iter().map(|finding| finding.rule.name()).collect::<Vec<_>>().join(" "));
        table.row(row);
    }
    table
}

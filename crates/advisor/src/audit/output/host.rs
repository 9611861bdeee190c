//! One node's report: allocatable, measured use, recommended reservations and findings.

use std::time::Duration;

use nodeling_agent::host::usage::{CgroupUsage, Measured, Stall};
use nodeling_model::allocatable::Allocation;
use nodeling_model::duration;
use nodeling_model::profile::{Instance, Profile};
use nodeling_model::resources::{CPU, MEMORY, PODS, STORAGE, from_units, readable, readable_bytes, to_units};
use nodeling_model::text::some_of;

use super::length::Length;
use crate::audit::advice::{self, SystemAndKube};
use crate::audit::inputs::RuleInputs;
use crate::audit::result::{Audit, NodeAudit};
use crate::report::{self, Bar, Cell, Chart, Document, Fill, Table, Tone, capacity, percent};

/// The title, and the facts under it.
pub fn opening(audit: &Audit) -> (String, Vec<(&'static str, String)>) {
    let mut facts = vec![("Settings", audit.sources.join("; "))];
    if let [node] = audit.nodes.as_slice() {
        facts.extend(summary(&node.inputs));
    }
    let names: Vec<&str> = audit.nodes.iter().map(|node| node.name.as_str()).collect();
    (format!("Audit of {}", some_of(&names, Length::SCREEN.names)), facts)
}

/// A file may describe several pools, and each gets sections of its own.
fn heading(audit: &Audit, node: &NodeAudit, text: &str) -> String {
    if audit.nodes.len() > 1 { format!("{text}: {}", node.name) } else { text.to_owned() }
}

pub fn figures(document: &mut Document, audit: &Audit, instance: &Instance) {
    for node in &audit.nodes {
        let inputs = &node.inputs;
        document.heading(heading(audit, node, "Where the capacity goes"));
        document.chart(capacity::chart(&inputs.allocation));
        document.table(capacity::table(&inputs.allocation));
        if let Some(measured) = inputs.measured.as_ref().filter(|measured| measured.outside_pods().next().is_some()) {
            document.heading(heading(audit, node, "Reserved and used"));
            document.chart(use_chart(node));
            document.table(use_table(inputs, measured));
            document.facts(history(measured));
        }
        document.heading(heading(audit, node, "What to reserve"));
        document.table(comparison(node, instance));
    }
    if let Some(node) = audit.nodes.first() {
        document.note(advice::reasoning(&node.inputs));
    }
}

pub fn findings(document: &mut Document, audit: &Audit) {
    for node in audit.nodes.iter().filter(|node| !node.findings.is_empty()) {
        document.heading(heading(audit, node, "Findings"));
        for finding in &node.findings {
            document.finding(report::Finding::from(&**finding));
        }
    }
}

fn summary(inputs: &RuleInputs) -> Vec<(&'static str, String)> {
    let mut lines = Vec::from_iter(inputs.provider.map(|provider| ("Provider", format!("the defaults of {provider}"))));
    let config = &inputs.config;
    if config.runs_containers {
        let cgroups = [
            ("pods", &None),
            ("system-reserved", &config.kubelet.system_reserved_cgroup),
            ("kube-reserved", &config.kubelet.kube_reserved_cgroup),
        ];
        let states = cgroups.map(|(level, cgroup)| {
            let exists = |name| match &inputs.measured {
                Some(measured) if measured.missing_cgroups.contains(name) => ", which is missing",
                Some(_) => ", which exists",
                None => "",
            };
            let cgroup = cgroup.as_ref().map(|name| format!(" (cgroup {name}{})", exists(name))).unwrap_or_default();
            format!("{level}: {}{cgroup}", if config.enforces(level) { "yes" } else { "no" })
        });
        lines.push(("Enforced", states.join("; ")));
    }
    lines.extend(report::memory::available(&inputs.sample, inputs.active_cache).map(|text| ("Memory", text)));
    let uptime = inputs.measured.as_ref().and_then(|measured| measured.history.uptime);
    lines.extend(uptime.map(|uptime| ("Uptime", rounded_duration(uptime))));
    lines
}

fn rounded_duration(time: Duration) -> String {
    match time.as_secs() {
        seconds @ 172_800.. => format!("{} days", seconds / 86_400),
        seconds @ 60.. => duration::format(Duration::from_mins(seconds / 60)),
        seconds => format!("{seconds}s"),
    }
}

fn amount(resource: &str, units: u64) -> String {
    readable(resource, from_units(resource, units))
}

fn use_chart(node: &NodeAudit) -> Chart {
    let inputs = &node.inputs;
    let mut chart = Chart::amounts();
    let rows = [
        ("memory reserved", advice::reserved(inputs, MEMORY)),
        ("memory used", advice::used(inputs, MEMORY).unwrap_or_default()),
        ("recommended", advice::reserved(node.fixed(), MEMORY)),
    ];
    for (label, parts @ SystemAndKube { system, kubernetes }) in rows {
        let bar = Bar::new(label, readable_bytes(parts.total()));
        let bar = bar.part(Fill::System, "system", system as f64, readable_bytes(system));
        chart.bar(bar.part(Fill::Kubernetes, "Kubernetes", kubernetes as f64, readable_bytes(kubernetes)));
    }
    chart
}

fn use_table(inputs: &RuleInputs, measured: &Measured) -> Table {
    let columns = ["Used by", "Memory", "Out of", "Peak", "CPU", "Out of", "PIDs", "Swap", "OOM kills"];
    let mut table = Table::new(columns).numeric(1..);
    let [memory, cpu] = [MEMORY, CPU].map(|resource| advice::reserved(inputs, resource));
    let for_pods = |resource| to_units(resource, inputs.allocation.of(resource).allocatable());
    let groups = [
        ("system", &measured.system, memory.system, cpu.system),
        ("Kubernetes", &measured.kubernetes, memory.kubernetes, cpu.kubernetes),
        ("pods", &measured.pods, for_pods(MEMORY), for_pods(CPU)),
    ];
    for (name, group, memory, cpu) in groups {
        let Some(CgroupUsage { memory: working_set, memory_peak, swap, cpu_millis, pids, oom_kills, .. }) = group
        else {
            continue;
        };
        let figure = |resource, units: Option<u64>, limit: u64| match units {
            Some(units) => {
                Cell::toned(amount(resource, units), if units > limit { Tone::Warning } else { Tone::Plain })
            }
            None => Cell::toned("?", Tone::Faint),
        };
        let count = |count: &Option<u64>| count.map_or(Cell::toned("?", Tone::Faint), |count| count.to_string().into());
        table.row([
            name.into(),
            figure(MEMORY, Some(*working_set), memory),
            Cell::toned(amount(MEMORY, memory), Tone::Faint),
            figure(MEMORY, *memory_peak, u64::MAX),
            figure(CPU, *cpu_millis, cpu),
            Cell::toned(amount(CPU, cpu), Tone::Faint),
            count(pids),
            figure(MEMORY, *swap, 0),
            count(oom_kills),
        ]);
    }
    table
}

fn history(measured: &Measured) -> Vec<(&'static str, String)> {
    let method = match measured.sampled {
        Duration::ZERO => "Memory is the current working set. CPU is the average since boot".to_owned(),
        time => format!("Over {}. Memory is the highest working set. CPU is the average", duration::format(time)),
    };
    let mut lines = vec![("Measured", format!("{method}. Peaks are since boot, and include page cache."))];
    let cgroups: Vec<&str> = measured.outside_pods().flat_map(|group| &group.cgroups).map(String::as_str).collect();
    lines.push(("Cgroups", cgroups.join(", ")));
    let history = &measured.history;
    let stalls = [("memory", history.memory_stall), ("I/O", history.io_stall), ("CPU", history.cpu_stall)];
    let share = |(name, stall): (&str, Option<Stall>)| {
        Some(format!("{name} {}", percent(stall?.share_of(history.uptime?), 100.0)))
    };
    let stalls: Vec<String> = stalls.into_iter().filter_map(share).collect();
    if !stalls.is_empty() {
        lines.push(("Stalled on", format!("{} of the time since boot", stalls.join(", "))));
    }
    lines
}

fn comparison(node: &NodeAudit, instance: &Instance) -> Table {
    let mut table = Table::new(["Reservation", "CPU", "Memory", "Storage", "Max pods", "Memory for pods"]).numeric(1..);
    let mut row = |name: &str, tone, allocation: &Allocation| {
        let reserved = [CPU, MEMORY, STORAGE].map(|resource| {
            let terms = allocation.of(resource);
            readable(resource, terms.system_reserved + terms.kube_reserved)
        });
        let left = [PODS, MEMORY].map(|resource| readable(resource, allocation.of(resource).allocatable()));
        table.row([name.to_owned()].into_iter().chain(reserved).chain(left).map(|text| Cell::toned(text, tone)));
    };
    row("current", Tone::Plain, &node.inputs.allocation);
    row("recommended", Tone::Strong, &node.fixed().allocation);
    for (provider, allocation) in providers(&node.inputs, instance) {
        row(&format!("{provider} default"), Tone::Faint, &allocation);
    }
    table
}

/// The allocatable that each provider's defaults would give for this hardware and pod limit.
pub fn providers(inputs: &RuleInputs, instance: &Instance) -> impl Iterator<Item = (Profile, Allocation)> {
    Profile::PROVIDERS.into_iter().filter_map(|provider| {
        let reservation =
            provider.reserve_on(inputs.config.version, instance, &inputs.hardware, Some(inputs.config.sizing.max_pods));
        Some((provider, reservation.allocation(&inputs.hardware).ok()?))
    })
}

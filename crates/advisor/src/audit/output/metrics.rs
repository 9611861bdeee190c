//! An audit in the Prometheus text format that the node exporter's textfile collector reads.

use std::collections::BTreeMap;
use std::fmt;

use nodeling_model::resources::{CPU, MEMORY, Resources, from_units};
use nodeling_model::text::printable;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::data::TERMS;
use crate::audit::advice;
use crate::audit::result::{Audit, NodeAudit, Scope};
use crate::report::Severity;
use crate::report::capacity::DIVIDED;

/// Labels besides the node's name, and the value.
type Sample<'a> = (Vec<(&'static str, &'a str)>, f64);

/// A gauge with fixed samples. Unlike the library's `Family`, it keeps them in order, so that output is repeatable.
#[derive(Debug)]
struct GaugeFamily {
    name: &'static str,
    help: &'static str,
    samples: Vec<(Vec<(&'static str, String)>, f64)>,
}

impl Collector for GaugeFamily {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut family = encoder.encode_descriptor(self.name, self.help, None, MetricType::Gauge)?;
        for (labels, value) in &self.samples {
            let mut series = family.encode_family(labels)?;
            // Whole numbers are written without `.0`, so that shell scripts can compare them.
            let whole = *value as i64;
            if whole as f64 == *value { series.encode_gauge(&whole) } else { series.encode_gauge(value) }?;
        }
        Ok(())
    }
}

pub fn metrics(audit: &Audit) -> Result<String, fmt::Error> {
    let mut registry = Registry::with_prefix("nodeling_audit");
    let mut family = |name, help, samples_of: fn(&NodeAudit) -> Vec<Sample<'_>>| {
        let mut samples = Vec::new();
        // A list can be saved with a node in it twice, and a series may appear only once.
        for node in audit.nodes.chunk_by(|one, other| one.name == other.name).filter_map(<[_]>::first) {
            for (labels, value) in samples_of(node) {
                let labels = [("node", node.name.as_str())].into_iter().chain(labels);
                samples.push((labels.map(|(name, value)| (name, printable(value).into_owned())).collect(), value));
            }
        }
        registry.register_collector(Box::new(GaugeFamily { name, help, samples }));
    };
    family("findings", "Findings of each severity.", by_severity);
    family("finding", "Findings of each rule that fired.", by_rule);
    family("capacity", "Capacity, in cores, bytes or a count.", |node| by_resource(&node.capacity));
    family("allocatable", "Allocatable, in cores, bytes or a count.", |node| by_resource(&node.allocatable));
    family("withheld", "Withheld from pods, in cores or bytes. Absent if the settings were not read.", withheld);
    if matches!(audit.scope, Scope::Host { .. }) {
        family("kubelet_settings_read", "1 if a kubelet's settings were found and all read, else 0.", |node| {
            vec![(Vec::new(), f64::from(node.inputs.config.runs_containers && !node.inputs.config.is_incomplete))]
        });
        family("used", "Used outside pods, in cores or bytes.", |node| {
            by_part(|resource| advice::used(&node.inputs, resource))
        });
        family("recommended", "The recommended reservation, in cores or bytes.", |node| {
            by_part(|resource| Some(advice::reserved(node.fixed(), resource)))
        });
    }
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry)?;
    Ok(text)
}

fn by_severity(node: &NodeAudit) -> Vec<Sample<'_>> {
    let count = |severity| node.findings.iter().filter(|finding| finding.severity == severity).count() as f64;
    [Severity::Info, Severity::Warning, Severity::Error]
        .map(|each| (vec![("severity", each.name())], count(each)))
        .into()
}

fn by_rule(node: &NodeAudit) -> Vec<Sample<'_>> {
    let mut counts = BTreeMap::new();
    for finding in &node.findings {
        *counts.entry(vec![("rule", finding.rule.name()), ("severity", finding.severity.name())]).or_default() += 1.0;
    }
    counts.into_iter().collect()
}

fn by_resource(resources: &Resources) -> Vec<Sample<'_>> {
    resources.iter().map(|(name, amount)| (vec![("resource", name.as_str())], amount.approximate())).collect()
}

fn withheld(node: &NodeAudit) -> Vec<Sample<'_>> {
    if node.inputs.config.is_inferred {
        return Vec::new();
    }
    let parts = |resource| {
        let terms = node.inputs.allocation.of(resource);
        TERMS.map(|(part, term)| (vec![("resource", resource), ("part", part)], term(terms).approximate()))
    };
    DIVIDED.into_iter().flat_map(parts).collect()
}

/// Labelled like the two reservations, so that a query can divide one by the other.
fn by_part(of: impl Fn(&str) -> Option<advice::SystemAndKube>) -> Vec<Sample<'static>> {
    let parts = |(resource, amounts): (&'static str, advice::SystemAndKube)| {
        [("systemReserved", amounts.system), ("kubeReserved", amounts.kubernetes)].map(|(part, units)| {
            (vec![("resource", resource), ("part", part)], from_units(resource, units).approximate())
        })
    };
    [CPU, MEMORY].into_iter().filter_map(|resource| Some((resource, of(resource)?))).flat_map(parts).collect()
}

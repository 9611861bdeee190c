//! Nodes from the text that `kubectl describe node` prints.

use std::collections::BTreeMap;

use nodeling_agent::document::{Document, Place};
use nodeling_agent::error::Result;
use nodeling_model::node::{Node, NodeCondition};
use nodeling_model::resources::Resources;
use nodeling_model::text::quoted;

const FIX: &str = "give the whole output of kubectl describe node, or of kubectl get nodes -o json";

/// The lines under each heading, with their numbers. The first is the rest of the heading's own line.
type Sections<'a> = BTreeMap<&'a str, Vec<(usize, &'a str)>>;

pub fn read(document: &Document) -> Result<Vec<Node>> {
    let mut descriptions: Vec<(Place, Sections)> = Vec::new();
    let mut heading = "";
    let lines = (1..).zip(document.text().lines());
    for (number, mut line) in lines.filter(|(_, line)| !line.trim().is_empty() && !line.starts_with('#')) {
        if !line.starts_with(char::is_whitespace) {
            (heading, line) = line.split_once(':').unwrap_or((line, ""));
            if heading == "Name" || descriptions.is_empty() {
                descriptions.push((document.place(number), Sections::new()));
            }
        }
        if let Some((_, sections)) = descriptions.last_mut() {
            sections.entry(heading).or_default().push((number, line));
        }
    }
    if descriptions.is_empty() {
        return Err(document.place(1).error(format!("every line is indented; {FIX}")));
    }
    descriptions.iter().map(|(place, sections)| node(document, place, sections)).collect()
}

fn node(document: &Document, place: &Place, sections: &Sections) -> Result<Node> {
    let needed = ["Name", "Conditions", "Capacity", "Allocatable"];
    if let Some(missing) = needed.iter().find(|heading| !sections.contains_key(*heading)) {
        return Err(place.error(format!("this description has no {missing}; {FIX}")));
    }
    let lines = |heading: &str| {
        let lines = sections.get(heading).into_iter().flatten().map(|(number, line)| (*number, line.trim()));
        lines.filter(|(_, line)| !line.is_empty() && *line != "<none>")
    };
    let pairs = |heading: &str, separator: char| -> BTreeMap<String, String> {
        let split = lines(heading).filter_map(|(_, line)| line.split_once(separator));
        split.map(|(key, value)| (key.to_owned(), value.trim().to_owned())).collect()
    };
    let resources = |heading: &str| -> Result<Resources> {
        let amount = |(number, line): (usize, &str)| {
            let place = document.place(number);
            let refuse = || place.error(format!("{} is not a resource and its amount; {FIX}", quoted(line)));
            let (name, amount) = line.split_once(':').ok_or_else(refuse)?;
            Ok((name.to_owned(), amount.trim().parse().map_err(|why| place.error(format!("{name}: {why}")))?))
        };
        lines(heading).map(amount).collect()
    };
    let ranges: Vec<&str> = lines("PodCIDRs").chain(lines("PodCIDR")).flat_map(|(_, line)| line.split(',')).collect();
    let spec = serde_json::from_value(serde_json::json!({"podCIDRs": ranges})).map_err(|error| place.error(error))?;
    let mut node = Node { spec, ..Node::default() };
    node.spec.taints = lines("Taints").filter_map(|(_, line)| line.parse().ok()).collect();
    node.metadata.name = lines("Name").map(|(_, line)| line).collect();
    node.metadata.labels = pairs("Labels", '=');
    node.metadata.annotations = pairs("Annotations", ':').into();
    node.status.capacity = resources("Capacity")?.into();
    node.status.allocatable = resources("Allocatable")?.into();
    if let Some(name) = node.status.capacity.keys().find(|name| !node.status.allocatable.contains_key(*name)) {
        return Err(place.error(format!("this description has no allocatable {}; {FIX}", quoted(name))));
    }
    node.status.conditions = conditions(&lines("Conditions").map(|(_, line)| line).collect::<Vec<_>>()).into();
    let mut system = pairs("System Info", ':');
    node.status.node_info.kubelet_version = system.remove("Kubelet Version").unwrap_or_default();
    node.status.node_info.operating_system = system.remove("Operating System").unwrap_or_default();
    Ok(node)
}

/// From a table with a heading and a line of dashes. Times hold spaces, so a message is found by its column.
fn conditions(table: &[&str]) -> Vec<NodeCondition> {
    let message_column = table.first().and_then(|heading| heading.find("Message"));
    let condition = |row: &&str| {
        let mut words = row.split_whitespace().map(str::to_owned);
        let message = message_column.and_then(|column| row.get(column..)).unwrap_or_default().to_owned();
        Some(NodeCondition { kind: words.next()?, status: words.next()?, message, ..NodeCondition::default() })
    };
    table.iter().skip(2).filter_map(condition).collect()
}

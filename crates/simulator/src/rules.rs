//! A fleet file's rules, which give pods the behaviour of annotations that they do not have.

use jiff::Timestamp;
use nodeling_agent::document::Tree;
use nodeling_agent::error::Result;
use nodeling_model::Invalid;
use nodeling_model::pod::{ANNOTATION_PREFIX, LabelSelector, Pod};
use nodeling_model::text::{quoted, suggest};

use crate::runtime::{Behaviour, CONTAINER_KEYS, POD_KEYS, SCHEDULE_START};

const CONDITIONS: [&str; 4] = ["namespace", "selector", "image", "container"];

#[derive(Debug, Default)]
pub struct Rules {
    rules: Vec<Rule>,
    /// Schedules count from here, so that all of a workload's pods are in the same step.
    read_at: String,
}

#[derive(Debug, Default)]
struct Rule {
    namespace: Option<String>,
    selector: LabelSelector,
    image: Option<String>,
    container: Option<String>,
    settings: Vec<(String, String)>,
}

impl Rules {
    pub fn read(tables: &[Tree], now: Timestamp) -> Result<Self> {
        Ok(Self { rules: tables.iter().map(Rule::read).collect::<Result<_>>()?, read_at: now.to_string() })
    }

    /// The pod's own annotations win, and then the last rule that matches.
    pub fn apply(&self, pod: &mut Pod) {
        let Pod { metadata, spec, .. } = pod;
        for rule in self.rules.iter().rev() {
            if !matches(&rule.namespace, &metadata.namespace) || !rule.selector.matches(&metadata.labels) {
                continue;
            }
            let all = spec.all_containers().chain(&spec.ephemeral_containers);
            let chosen: Vec<_> =
                all.filter(|it| matches(&rule.image, &it.image) && matches(&rule.container, &it.name)).collect();
            for (name, value) in rule.settings.iter().filter(|_| !chosen.is_empty()) {
                let key = format!("{ANNOTATION_PREFIX}{name}");
                if metadata.annotations.contains_key(&key) {
                    continue;
                }
                let mut add = |key, value: &String| {
                    metadata.annotations.entry(key).or_insert_with(|| value.clone());
                };
                if value.contains(" for ") {
                    add(format!("{ANNOTATION_PREFIX}{SCHEDULE_START}"), &self.read_at);
                }
                if (rule.image.is_some() || rule.container.is_some()) && CONTAINER_KEYS.contains(&name.as_str()) {
                    chosen.iter().for_each(|container| add(format!("{key}.{}", container.name), value));
                } else {
                    add(key, value);
                }
            }
        }
    }
}

impl Rule {
    fn read(table: &Tree) -> Result<Self> {
        let mut rule = Self::default();
        let known = [&CONDITIONS[..], &CONTAINER_KEYS, &POD_KEYS].concat();
        for (key, value) in table.entries() {
            if !known.contains(&key) {
                return Err(value.place().error(format!(
                    "unknown key {} in a rule; {}",
                    quoted(key),
                    suggest(key, &known)
                )));
            }
            let text = value.text().map(str::trim).filter(|text| !text.is_empty());
            let text = text.ok_or_else(|| Invalid(format!("expected a single value, found {}", value.describe())));
            text.and_then(|text| rule.set(key, text)).map_err(|why| value.place().error(format!("{key}: {why}")))?;
        }
        if rule.settings.is_empty() {
            return Err(table.place().error("this rule does nothing; add a key such as cpu-usage or exit-code"));
        }
        Ok(rule)
    }

    fn set(&mut self, key: &str, text: &str) -> Result<(), Invalid> {
        let pattern = || match text.contains(|it: char| it.is_whitespace() || "?[]^$|,".contains(it)) {
            true => Err(Invalid(format!("{} can match nothing; write one name, with * for any text", quoted(text)))),
            false => Ok(Some(text.to_owned())),
        };
        match key {
            "namespace" => self.namespace = pattern()?,
            "image" => self.image = pattern()?,
            "container" => self.container = pattern()?,
            "selector" => self.selector = text.parse()?,
            _ => {
                Behaviour::default().set(key, text)?;
                self.settings.push((key.to_owned(), text.split_whitespace().collect::<Vec<_>>().join(" ")));
            }
        }
        Ok(())
    }
}

/// In a pattern, `*` stands for any text. No pattern matches everything.
fn matches(pattern: &Option<String>, text: &str) -> bool {
    let Some(pattern) = pattern else { return true };
    let mut parts = pattern.split('*');
    let Some(rest) = text.strip_prefix(parts.next().unwrap_or_default()) else { return false };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)).is_some_and(|rest| rest.ends_with(last))
}

#[cfg(test)]
mod tests {
    use nodeling_agent::document::Document;

    use super::*;

    fn rules(text: &str) -> Result<Rules> {
        let tree = Document::from_bytes("f.toml", text)?.toml_tree()?;
        Rules::read(tree.get("rule").unwrap().items(), Timestamp::UNIX_EPOCH)
    }

    #[test]
    fn a_star_stands_for_any_text() {
        let patterns = ["redis", "redis:*", "*redis*", "*/redis:7", "r*s*7", "*", "redis:7*7", "*:8"];
        let verdicts = patterns.map(|pattern| matches(&Some(pattern.into()), "redis:7"));
        assert_eq!(verdicts, [false, true, true, false, true, true, false, false]);
    }

    #[test]
    fn annotations_win_and_then_later_rules() {
        let rules = rules(
            "[[rule]]\nexit-code = 1\nstart-delay = '1s'\nrun-time = '1s'\n\
             [[rule]]\nnamespace = 'sh*'\nselector = 'app=web'\nstart-delay = '2s'\n\
             [[rule]]\nimage = 'proxy:*'\ncpu-usage = '1 for 5s, 2'\nexit-code = 3\n\
             [[rule]]\nnamespace = 'other'\nready = false\n\
             [[rule]]\nimage = 'other'\npid-usage = 5",
        );
        let mut pod = Pod::from_yaml(
            "{metadata: {namespace: shop, labels: {app: web}, annotations: {nodeling/exit-code: '9'}}, \
              spec: {containers: [{name: app, image: app}, {name: side, image: 'proxy:1'}]}}",
        );
        rules.unwrap().apply(&mut pod);
        let given: Vec<_> =
            pod.metadata.annotations.iter().map(|(key, value)| format!("{}={value}", &key[9..])).collect();
        let start = "schedule-start=1970-01-01T00:00:00Z";
        assert_eq!(given, ["cpu-usage.side=1 for 5s, 2", "exit-code=9", "run-time=1s", start, "start-delay=2s"]);
    }

    #[test]
    fn a_bad_rule_is_refused_with_its_line() {
        for (line, message) in [
            ("cpu_usage = 1", "f.toml:2: unknown key \"cpu_usage\" in a rule; did you mean cpu-usage?"),
            ("selector = 'a b'", "f.toml:2: selector: \"a b\" is not a label selector"),
            ("selector = { a = 'b' }", "f.toml:2: selector: expected a single value, found a map"),
            ("image = '^a$'", "can match nothing"),
            ("cpu-usage = '1 for ever'", "f.toml:2: cpu-usage: \"ever\" is not a duration"),
            ("exit-code = 256", "use 0 to 255"),
            ("namespace = 'a'", "f.toml:1: this rule does nothing"),
        ] {
            let error = rules(&format!("[[rule]]\n{line}")).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }
}

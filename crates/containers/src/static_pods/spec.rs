//! A pod's spec, from a file as people write it to JSON as the API server gives it.
//!
//! In YAML only the field tells whether `8080` or `on` is text. So each value is tried alone, in its place in an otherwise
//! empty `PodSpec`. That finds its type and any mistake's line, with no second copy of the code that reads a spec.

use k8s_openapi::api::core::v1::PodSpec;
use nodeling_agent::document::{Scalar, Tree};
use nodeling_agent::error::Result;
use serde_json::{Map, Value, json};

use super::directory::MAX_FILE_BYTES;
use crate::pod::read_spec;

const MAX_VALUES: usize = 20_000;
const MAX_WARNINGS: usize = 10;

/// As in the kubelet, a key that a pod does not have is left out.
pub fn read(tree: Option<&Tree>, warnings: &mut Vec<String>) -> Result<Value> {
    let Some(tree) = tree else { return Ok(json!({})) };
    let mut reader = Reader { path: Vec::new(), values: 0, bytes: 0, warnings };
    Ok(reader.value(tree)?.unwrap_or(json!({})))
}

#[derive(Clone, Copy)]
enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

struct Reader<'a, 'w> {
    path: Vec<Step<'a>>,
    /// How much has been read, which aliases can make far more than the file holds.
    values: usize,
    bytes: u64,
    warnings: &'w mut Vec<String>,
}

impl<'a> Reader<'a, '_> {
    /// `None` for a value that counts as absent.
    fn value(&mut self, tree: &'a Tree) -> Result<Option<Value>> {
        let key = if let Some(Step::Key(key)) = self.path.last() { *key } else { "" };
        self.values += 1;
        self.bytes += (key.len() + tree.text().map_or(0, str::len)) as u64;
        if self.values > MAX_VALUES || self.bytes > MAX_FILE_BYTES {
            let limits =
                format!("the spec has over {MAX_VALUES} values or 1 MiB of text, which is the limit; shorten it");
            return Err(tree.place().error(limits));
        }
        if tree.is_null() && !matches!(self.path[..], [.., Step::Index(_)] | [Step::Key("nodeSelector"), _]) {
            return Ok(None);
        }
        let fitting = readings(tree, key).into_iter().find_map(|value| Some((self.is_known_with(&value)?, value)));
        match fitting {
            None => {
                Err(tree.place().error(format!("{} is {}; write {}", self.name(), tree.describe(), self.expected())))
            }
            Some((false, _)) => {
                if self.warnings.len() < MAX_WARNINGS {
                    let (place, name) = (tree.place(), self.name());
                    self.warnings.push(format!("{place}: a pod has no {name}, so it is ignored; correct or remove it"));
                }
                Ok(None)
            }
            Some((true, Value::Object(_))) => {
                let mut fields = Map::new();
                for (key, field) in tree.entries() {
                    fields.extend(self.within(Step::Key(key), field)?.map(|value| (key.to_owned(), value)));
                }
                Ok(Some(fields.into()))
            }
            Some((true, Value::Array(mut items))) => {
                for (index, item) in tree.items().iter().enumerate() {
                    items.extend(self.within(Step::Index(index), item)?);
                }
                Ok(Some(items.into()))
            }
            Some((true, value)) => Ok(Some(value)),
        }
    }

    fn within(&mut self, step: Step<'a>, tree: &'a Tree) -> Result<Option<Value>> {
        self.path.push(step);
        let value = self.value(tree);
        self.path.pop();
        value
    }

    /// Whether a pod has this field at all. `None` if it has, and the value does not fit it.
    fn is_known_with(&self, value: &Value) -> Option<bool> {
        let spec = self.path.iter().rfold(value.clone(), |inner, step| match step {
            Step::Key(key) => Value::Object(Map::from_iter([((*key).to_owned(), inner)])),
            Step::Index(_) => Value::Array(vec![inner]),
        });
        read_spec::<PodSpec>(&spec.to_string()).ok().map(|(_, unknown)| unknown.is_empty())
    }

    fn expected(&self) -> &'static str {
        let kinds = [
            (json!(""), "a single value"),
            (json!(1), "a whole number that is not too large"),
            (json!(true), "true or false"),
            (json!([]), "a list, with a - before each item"),
        ];
        kinds.iter().find(|(value, _)| self.is_known_with(value).is_some()).map_or("keys with values", |(_, kind)| kind)
    }

    fn name(&self) -> String {
        self.path.iter().fold("spec".to_owned(), |name, step| match step {
            Step::Key(key) => format!("{name}.{key}"),
            Step::Index(index) => format!("{name}[{index}]"),
        })
    }
}

/// What it could mean, the likeliest first. Maps and lists are left empty.
fn readings(tree: &Tree, key: &str) -> Vec<Value> {
    let Some(text) = tree.text() else {
        return vec![match tree {
            _ if tree.is_map() => json!({}),
            _ if tree.is_list() => json!([]),
            _ => json!(""),
        }];
    };
    let (text, number) = (Some(Value::from(text)), integer(text, tree.scalar()).map(Value::from));
    // A port is the one field that takes either, and no port's name is a number.
    let first = if key == "port" { [number, text] } else { [text, number] };
    first.into_iter().chain([tree.boolean().map(Value::from)]).flatten().collect()
}

/// Kubernetes reads YAML 1.1, in which a mode such as `0644` is octal.
fn integer(text: &str, kind: Option<Scalar>) -> Option<i64> {
    let digits = if kind == Some(Scalar::Quoted) { text.to_owned() } else { text.replace('_', "") };
    let radix_of = |(prefix, radix)| Some((digits.strip_prefix(prefix)?, radix));
    let other = [("0x", 16), ("0o", 8), ("0", 8)].into_iter().find_map(radix_of);
    let whole = digits.strip_suffix(".0").unwrap_or(&digits);
    other.and_then(|(digits, radix)| i64::from_str_radix(digits, radix).ok()).or(whole.parse().ok())
}

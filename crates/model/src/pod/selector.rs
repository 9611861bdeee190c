//! Label selectors and the requirements that they, and node affinity, are made of.

use std::fmt;
use std::str::FromStr;

use serde::Deserialize;

use crate::Invalid;
use crate::names::{Labels, check_key, check_value};
use crate::text::{quoted, suggest};

#[derive(Debug, Clone, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "String")]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
    /// Matches nothing. One pod from a later Kubernetes must not make a whole list unreadable.
    Unknown(String),
}

impl From<String> for Operator {
    fn from(name: String) -> Self {
        match name.as_str() {
            "In" => Self::In,
            "NotIn" => Self::NotIn,
            "Exists" => Self::Exists,
            "DoesNotExist" => Self::DoesNotExist,
            "Gt" => Self::Gt,
            "Lt" => Self::Lt,
            _ => Self::Unknown(name),
        }
    }
}

impl Operator {
    /// `Gt` or `Lt`, which hold only between integers.
    pub(super) fn compares(&self, value: &str, bound: &str) -> bool {
        match (value.parse::<i64>(), bound.parse::<i64>()) {
            (Ok(value), Ok(bound)) if *self == Self::Gt => value > bound,
            (Ok(value), Ok(bound)) => value < bound,
            _ => false,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Deserialize)]
pub struct Requirement {
    pub key: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<String>,
}

impl Requirement {
    /// `value` is what the object has under this key.
    pub fn accepts(&self, value: Option<&str>) -> bool {
        let listed = || value.is_some_and(|value| self.values.iter().any(|wanted| wanted == value));
        match &self.operator {
            Operator::In => listed(),
            Operator::NotIn => !listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt | Operator::Lt => {
                matches!((value, self.values.as_slice()), (Some(value), [bound]) if self.operator.compares(value, bound))
            }
            Operator::Unknown(_) => false,
        }
    }

    /// The values of an `In`. Empty for any other operator.
    pub fn allowed_values(&self) -> &[String] {
        if self.operator == Operator::In { &self.values } else { &[] }
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.accepts(labels.get(&self.key).map(String::as_str))
    }

    pub(super) fn check(&self) -> Result<(), Invalid> {
        let key = quoted(&self.key);
        let error = match (&self.operator, self.values.as_slice()) {
            (Operator::Unknown(name), _) => {
                let known = ["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"];
                format!("{} is not an operator; {}", quoted(name), suggest(name, &known))
            }
            (Operator::In | Operator::NotIn, []) => format!("{key} has no values; give at least one"),
            (Operator::Exists | Operator::DoesNotExist, [_, ..]) => {
                format!("{key} has values, which {:?} does not take; remove them", self.operator)
            }
            (Operator::Gt | Operator::Lt, [] | [_, _, ..]) => format!("{key} needs exactly one value to compare with"),
            _ => return Ok(()),
        };
        Err(Invalid(error))
    }
}

/// In the spelling of `kubectl get --selector`.
impl fmt::Display for Requirement {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (key, values) = (&self.key, self.values.join(", "));
        match (&self.operator, self.values.len()) {
            (Operator::In, 1) => write!(out, "{key}={values}"),
            (Operator::In, _) => write!(out, "{key} in ({values})"),
            (Operator::NotIn, 1) => write!(out, "{key}!={values}"),
            (Operator::NotIn, _) => write!(out, "{key} notin ({values})"),
            (Operator::Exists, _) => write!(out, "{key}"),
            (Operator::DoesNotExist, _) => write!(out, "!{key}"),
            (Operator::Gt, _) => write!(out, "{key}>{values}"),
            (Operator::Lt, _) => write!(out, "{key}<{values}"),
            (Operator::Unknown(name), _) => write!(out, "{key} {name} ({values})"),
        }
    }
}

impl FromStr for Requirement {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let key_end = text.find(|it: char| it.is_whitespace() || "=!<>(".contains(it)).unwrap_or(text.len());
        let (key, rest) = (&text[..key_end], text[key_end..].trim_start());
        let one = |signs: &[&str]| signs.iter().find_map(|sign| Some(vec![rest.strip_prefix(sign)?]));
        let set = |word: &str| {
            let inner = rest.strip_prefix(word)?.trim_start().strip_prefix('(')?.strip_suffix(')')?;
            Some(inner.split(',').collect())
        };
        let forms = [
            (Operator::Exists, rest.is_empty().then(Vec::new)),
            (Operator::In, one(&["==", "="]).or_else(|| set("in"))),
            (Operator::NotIn, one(&["!="]).or_else(|| set("notin"))),
            (Operator::Gt, one(&[">"])),
            (Operator::Lt, one(&["<"])),
        ];
        let (key, operator, values) = match (text.strip_prefix('!'), forms.into_iter().find(|(_, it)| it.is_some())) {
            (Some(key), _) => (key.trim_start(), Operator::DoesNotExist, Vec::new()),
            (None, Some((operator, Some(values)))) if !key.is_empty() => (key, operator, values),
            _ => {
                let fix = "write one such as app=web, tier!=db, zone in (a,b) or !spot";
                return Err(Invalid(format!("{} is not a label selector; {fix}", quoted(text))));
            }
        };
        let values: Vec<String> = values.into_iter().map(|value| value.trim().to_owned()).collect();
        check_key(key).and_then(|()| values.iter().try_for_each(|value| check_value(value)))?;
        if matches!(operator, Operator::Gt | Operator::Lt) && values[0].parse::<i64>().is_err() {
            return Err(Invalid(format!("{} compares with no number; use a whole number", quoted(text))));
        }
        Ok(Self { key: key.to_owned(), operator, values })
    }
}

/// Requirements that must all hold. An empty selector matches everything.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "LabelSelector")]
pub struct Selector(pub Vec<Requirement>);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LabelSelector {
    match_labels: Labels,
    match_expressions: Vec<Requirement>,
}

impl From<LabelSelector> for Selector {
    fn from(written: LabelSelector) -> Self {
        let equal = |(key, value)| Requirement { key, operator: Operator::In, values: vec![value] };
        Self(written.match_labels.into_iter().map(equal).chain(written.match_expressions).collect())
    }
}

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| requirement.matches(labels))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|requirement| requirement.key.as_str())
    }

    /// Adds a requirement on a pod's own value for each of `keys` that it has, as `matchLabelKeys` asks.
    pub(super) fn narrow(&mut self, keys: &[String], operator: &Operator, own: &Labels) {
        for (key, value) in keys.iter().filter_map(|key| own.get_key_value(key)) {
            let requirement = Requirement { key: key.clone(), operator: operator.clone(), values: vec![value.clone()] };
            if !self.0.contains(&requirement) {
                self.0.push(requirement);
            }
        }
    }
}

/// The spelling of `kubectl get --selector`, except that an empty one is refused.
impl FromStr for Selector {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut in_set = false;
        let ends_requirement = |character: char| {
            in_set = character == '(' || (in_set && character != ')');
            character == ',' && !in_set
        };
        text.split(ends_requirement).map(|part| part.trim().parse()).collect::<Result<_, _>>().map(Self)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0.iter().map(ToString::to_string).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selector_reads_as_kubectl_writes_it() {
        let selector: Selector = " a=1, b == 2,c!=3,d in (4, 5),e notin(6),x.io/f,! g,h>7,i<8,j=".parse().unwrap();
        assert_eq!(selector.to_string(), "a=1,b=2,c!=3,d in (4, 5),e!=6,x.io/f,!g,h>7,i<8,j=");
        for text in ["", "a=1,", "=1", "a b", "a in 1", "a in (1", "a=b=c", "!a=1", "a>x", "a: b", "é"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }

    #[test]
    fn each_operator_on_a_match_another_value_and_no_label() {
        for (operator, values, verdicts) in [
            ("In", vec!["5"], [true, false, false]),
            ("NotIn", vec!["5"], [false, true, true]),
            ("Exists", vec![], [true, true, false]),
            ("DoesNotExist", vec![], [false, false, true]),
            ("Gt", vec!["4"], [true, false, false]),
            ("Gt", vec!["5"], [false, false, false]),
            ("Lt", vec!["10"], [true, false, false]),
            ("Near", vec!["5"], [false, false, false]),
        ] {
            let written = serde_json::json!({"key": "k", "operator": operator, "values": values});
            let requirement: Requirement = serde_json::from_value(written).unwrap();
            assert_eq!([Some("5"), Some("five"), None].map(|value| requirement.accepts(value)), verdicts, "{operator}");
        }
    }
}

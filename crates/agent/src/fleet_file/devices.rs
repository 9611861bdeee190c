//! The DRA devices that each node of a pool publishes.

use std::collections::BTreeMap;

use nodeling_model::names::{check_key, is_dns_subdomain};
use nodeling_model::resources::Resources;
use nodeling_model::text::quoted;
use serde::Deserialize;
use serde_json::Value;

use crate::document::Tree;
use crate::error::Result;

/// These are the API server's limits on one ResourceSlice.
const MOST_DEVICES: usize = 128;
const MOST_PROPERTIES: usize = 32;
const LONGEST_DRIVER: usize = 63;
const LONGEST_NAME: usize = 32;
const LONGEST_VALUE: usize = 64;

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Devices {
    pub driver: String,
    pub count: usize,
    /// Each is text, a whole number or a boolean.
    #[serde(default)]
    pub attributes: BTreeMap<String, Value>,
    #[serde(default)]
    pub capacity: Resources,
}

impl Devices {
    pub(super) fn read_all(tables: &[Tree]) -> Result<Vec<Self>> {
        let mut all: Vec<Self> = Vec::new();
        for table in tables {
            let devices: Self = table.parse()?;
            let is_repeated = all.iter().any(|other| other.driver == devices.driver);
            let repeated = is_repeated.then(|| format!("{} is given twice; keep one", devices.driver));
            if let Some(fault) = devices.fault().or(repeated) {
                return Err(table.place().error(format!("devices: {fault}")));
            }
            all.push(devices);
        }
        Ok(all)
    }

    fn fault(&self) -> Option<String> {
        if !is_dns_subdomain(&self.driver) || self.driver.len() > LONGEST_DRIVER {
            return Some(format!("{} is not a driver's name; write one such as gpu.example.com", quoted(&self.driver)));
        }
        if !(1..=MOST_DEVICES).contains(&self.count) {
            return Some(format!("the count is {}; use 1 to {MOST_DEVICES}", self.count));
        }
        if self.attributes.len() + self.capacity.len() > MOST_PROPERTIES {
            return Some(format!("there are over {MOST_PROPERTIES} attributes and capacities; remove some"));
        }
        let is_name = |key: &str| {
            let name = key.rsplit('/').next().unwrap_or(key);
            let is_identifier = !name.contains(['-', '.']) && !name.starts_with(|first: char| first.is_ascii_digit());
            check_key(key).is_ok() && is_identifier && name.len() <= LONGEST_NAME
        };
        if let Some(key) = self.attributes.keys().chain(self.capacity.keys()).find(|key| !is_name(key)) {
            let fix = format!("use up to {LONGEST_NAME} letters, digits and '_', starting with a letter");
            return Some(format!("{} cannot name an attribute or a capacity; {fix}", quoted(key)));
        }
        let is_value = |value: &Value| {
            value.is_boolean() || value.is_i64() || value.as_str().is_some_and(|text| text.len() <= LONGEST_VALUE)
        };
        let (key, value) = self.attributes.iter().find(|(_, value)| !is_value(value))?;
        let fix = format!("use a whole number, true, false or up to {LONGEST_VALUE} characters in quotes");
        Some(format!("the attribute {key} is {}; {fix}", quoted(&value.to_string())))
    }
}

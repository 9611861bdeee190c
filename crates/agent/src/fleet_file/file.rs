//! Fleet files: a version, a `[[pool]]` table for each pool, and a `[[rule]]` table for each rule.

use nodeling_model::Invalid;
use nodeling_model::text::{quoted, suggest};

use super::{Devices, FleetFile, POOL_KEYS, Pool, PoolBuilder, check_pools};
use crate::document::{Document, Tree};
use crate::error::Result;
use crate::settings::Layer;

const VERSION: &str = "1";

enum Field {
    Value(fn(&mut PoolBuilder, &str) -> Result<(), Invalid>),
    List(fn(&mut PoolBuilder, &str) -> Result<(), Invalid>),
    Table(fn(&mut PoolBuilder, &str, &str) -> Result<(), Invalid>),
    Devices,
}

const FIELDS: [(&str, Field); 14] = [
    ("name-prefix", Field::Value(PoolBuilder::set_prefix)),
    ("count", Field::Value(PoolBuilder::set_count)),
    ("capacity", Field::Table(PoolBuilder::add_capacity)),
    ("labels", Field::Table(PoolBuilder::add_label)),
    ("annotations", Field::Table(PoolBuilder::add_annotation)),
    ("taints", Field::List(PoolBuilder::add_taint)),
    ("zones", Field::List(PoolBuilder::add_zone)),
    ("architecture", Field::Value(PoolBuilder::set_architecture)),
    ("kubernetes-version", Field::Value(PoolBuilder::set_release)),
    ("upgrade-batch", Field::Value(PoolBuilder::set_upgrade_batch)),
    ("upgrade-interval", Field::Value(PoolBuilder::set_upgrade_interval)),
    ("devices", Field::Devices),
    ("provider-id", Field::Value(PoolBuilder::set_provider_id)),
    ("address-range", Field::Value(PoolBuilder::set_address_range)),
];

/// A setting, label or taint from a flag overrides that one in every pool.
pub fn read(document: &Document, flags: &Layer, overrides: &PoolBuilder) -> Result<FleetFile> {
    let root = document.toml_tree()?;
    if let Some(version) = root.get("version").filter(|version| version.text() != Some(VERSION)) {
        return Err(version.place().error(format!(
            "the version is {}, and this nodeling reads fleet files of version {VERSION}; upgrade nodeling",
            version.describe()
        )));
    }
    let known = ["version", "pool", "rule"];
    if let Some((key, value)) = root.entries().find(|(key, _)| !known.contains(key)) {
        let fix = format!("{}, or move it under a [[pool]] line", suggest(key, &known).trim_end_matches('?'));
        return Err(value.place().error(format!("unknown key {}; {fix}", quoted(key))));
    }
    let rules = root.get("rule").map(|rules| tables(rules, "rule")).transpose()?.unwrap_or_default().to_vec();
    let pools = match root.get("pool").map(|pools| tables(pools, "pool")) {
        Some(Ok(pools)) => pools,
        None if !rules.is_empty() => &[],
        _ => return Err(document.place(1).error("there is no pool; start each with a line that reads [[pool]]")),
    };
    let pools = pools.iter().map(|table| pool(table, flags, overrides)).collect::<Result<Vec<_>>>()?;
    check_pools(&pools, document.name()).map(|()| FleetFile { pools, rules })
}

fn tables<'a>(value: &'a Tree, name: &str) -> Result<&'a [Tree]> {
    match value {
        only if only.is_map() => Ok(std::slice::from_ref(only)),
        list if list.is_list() && list.items().iter().all(Tree::is_map) => Ok(list.items()),
        _ => Err(value
            .place()
            .error(format!("found {}; start each with a line that reads [[{name}]]", value.describe()))),
    }
}

fn pool(table: &Tree, flags: &Layer, overrides: &PoolBuilder) -> Result<Pool> {
    let mut draft = PoolBuilder::default();
    for (key, field) in &FIELDS {
        let Some(value) = table.get(key) else { continue };
        match field {
            Field::Value(set) => set_scalar(key, value, |text| set(&mut draft, text))?,
            Field::List(add) if value.is_list() => {
                value.items().iter().try_for_each(|item| set_scalar(key, item, |text| add(&mut draft, text)))?;
            }
            Field::List(add) => set_scalar(key, value, |text| add(&mut draft, text))?,
            Field::Table(add) if value.is_map() => {
                entries(key, "", value, &mut |name, text| add(&mut draft, name, text))?
            }
            Field::Devices => draft.devices = Devices::read_all(tables(value, "pool.devices")?)?,
            Field::Table(_) => {
                let found = value.describe();
                return Err(value
                    .place()
                    .error(format!("{key}: found {found}; write a table, such as {{ a = \"b\" }}")));
            }
        }
    }
    draft.apply_overrides(overrides);
    let missing = [("name-prefix", draft.prefix.is_none()), ("count", draft.count.is_none())];
    // Unknown keys are reported before missing ones, since a missing key is most often a misspelt one.
    let layers = [Layer::from_toml(table, POOL_KEYS, &FIELDS.map(|(key, _)| key)), flags.clone()];
    let pool = draft.finish(&layers, &table.place().to_string())?;
    match missing.into_iter().find(|(_, missing)| *missing) {
        Some((key, _)) => Err(table.place().error(format!("this pool has no {key}; add one"))),
        None => Ok(pool),
    }
}

fn set_scalar(key: &str, value: &Tree, set: impl FnOnce(&str) -> Result<(), Invalid>) -> Result<()> {
    let text = value.text().ok_or_else(|| Invalid(format!("expected a single value, found {}", value.describe())));
    text.and_then(set).map_err(|invalid| value.place().error(format!("{key}: {invalid}")))
}

/// Without quotes, TOML reads a key with dots as tables inside tables.
fn entries(key: &str, outer: &str, table: &Tree, add: &mut dyn FnMut(&str, &str) -> Result<(), Invalid>) -> Result<()> {
    let is_pool_key = |name: &str| {
        name.contains('-')
            && (FIELDS.iter().any(|(key, _)| *key == name) || POOL_KEYS.iter().any(|key| key.name() == name))
    };
    table.entries().try_for_each(|(name, value)| match format!("{outer}{name}") {
        name if is_pool_key(&name) => {
            Err(value.place().error(format!("{name} is a key of the pool; move it above [pool.{key}]")))
        }
        name if value.is_map() => entries(key, &format!("{name}."), value, add),
        name => set_scalar(key, value, |text| add(&name, text)),
    })
}

//! The settings in force as JSON. They hold the paths of credentials, never their contents.

use nodeling_model::duration;
use serde_json::{Map, Value, json};

use super::host_parser::{PRIORITY_FIELDS, priority_period};
use super::{Key, Origin, ResolvedSettings, Setting, ValueType, values};

impl ResolvedSettings {
    /// `kubeletconfig` is shaped like a kubelet's own `/configz`. `nodeling` has the rest, and `origins` the sources.
    pub fn configz(&self) -> Value {
        let (mut shared, mut ours, mut origins) = (json!({}), json!({}), Map::new());
        let is_used = |key: &Key| match key.is_for_containers() {
            true => self.settings.containers.is_some(),
            false => !key.is_only_audited(),
        };
        for key in Key::WITH_CONTAINERS.iter().copied().filter(is_used) {
            let name = key.field().map_or_else(|| camel_case(key.name()), str::to_owned);
            if self.origin(key) != Origin::Default {
                origins.insert(name.clone(), self.origin(key).to_string().into());
            }
            let section = if key.field().is_some() { &mut shared } else { &mut ours };
            if let Some(value) = self.value(key) {
                *name.split('.').fold(section, |map, name| &mut map[name]) = value;
            }
        }
        json!({"kubeletconfig": shared, "nodeling": ours, "origins": origins})
    }

    fn value(&self, key: Key) -> Option<Value> {
        let settings = &self.settings;
        let path = |path: &std::path::PathBuf| Value::from(path.to_string_lossy());
        match key {
            Key::RegisterWithTaints => return Some(json!(settings.policy.taints)),
            Key::Kubeconfig => return settings.kubeconfig.as_ref().map(path),
            Key::BootstrapKubeconfig => return settings.bootstrap_kubeconfig.as_ref().map(path),
            Key::StateDir => return Some(path(&settings.state_dir)),
            Key::CertDir => return Some(path(&settings.cert_dir)),
            Key::ResolvConf => return Some(settings.containers.as_ref()?.resolv_conf.as_ref().map_or("".into(), path)),
            Key::ClusterDns => return Some(json!(settings.containers.as_ref()?.cluster_dns)),
            Key::ShutdownGracePeriodByPodPriority => {
                let [priority, seconds] = PRIORITY_FIELDS;
                let periods = self.setting(key)?.items.iter().filter_map(|item| priority_period(&item.text).ok());
                return Some(
                    periods.map(|period| json!({priority: period.priority, seconds: period.seconds})).collect(),
                );
            }
            _ => {}
        }
        let default = Setting::split(key, key.default_text(), Origin::Default, "").ok()?;
        let items = &self.setting(key).unwrap_or(&default).items;
        let text = || items.last().map(|item| item.text.as_str()).filter(|text| !text.is_empty());
        Some(match key.value_type() {
            ValueType::Map(_) => items.iter().map(|item| (item.name.clone(), item.text.clone())).collect(),
            ValueType::List => items.iter().map(|item| item.text.clone()).collect(),
            ValueType::Bool => values::boolean(text()?).ok()?.into(),
            ValueType::Number => values::number::<i64>(text()?).ok()?.into(),
            ValueType::Seconds => duration::parse(text()?).ok()?.as_secs().into(),
            ValueType::Text | ValueType::Path | ValueType::Duration => text()?.into(),
        })
    }
}

fn camel_case(name: &str) -> String {
    let mut words = name.split('-');
    let first = words.next().unwrap_or_default().to_owned();
    words
        .filter_map(|word| word.split_at_checked(1))
        .fold(first, |text, (head, tail)| text + &head.to_uppercase() + tail)
}

//! Service links: the variables that tell a container where the cluster's Services are.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::time::Duration;

use nodeling_agent::apiserver::{Selector, ThrottledErrorLog, WatchEvent};
use serde::Deserialize;
use tokio::sync::watch;
use tokio::task::AbortHandle;

use super::connections::Connections;

const FIRST_LIST_WAIT: Duration = Duration::from_secs(2);

/// All of the cluster's Services, from one watch that starts with the first pod.
#[derive(Default)]
pub struct Services {
    /// `None` until the first list is done.
    table: watch::Sender<Option<Table>>,
    waiting: Arc<Mutex<Vec<Weak<watch::Sender<()>>>>>,
    task: OnceLock<AbortHandle>,
}

/// A line `NAMESPACE/NAME IP NAME,PROTOCOL,PORT...` for each Service with a cluster IP. That is one small allocation each,
/// where a struct would take twice the memory.
#[derive(Default)]
struct Table(BTreeSet<Box<str>>);

#[derive(Deserialize)]
struct Service {
    metadata: Metadata,
    spec: ServiceSpec,
}

#[derive(Deserialize)]
struct Metadata {
    namespace: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ServiceSpec {
    #[serde(rename = "clusterIP")]
    cluster_ip: String,
    ports: Vec<ServicePort>,
}

#[derive(Deserialize)]
struct ServicePort {
    #[serde(default)]
    name: String,
    protocol: String,
    port: u16,
}

impl Services {
    pub fn start(&self, connections: &Arc<Connections>) {
        self.task.get_or_init(|| {
            let (connections, table, waiting) = (connections.clone(), self.table.clone(), self.waiting.clone());
            let task = tokio::spawn(async move {
                let api = connections.wait_for_watch().await;
                let mut listed = None;
                let handle = |event| {
                    table.send_if_modified(|table| apply(event, table, &mut listed));
                    if table.borrow().is_some() {
                        let waiting = std::mem::take(&mut *waiting.lock().unwrap_or_else(PoisonError::into_inner));
                        waiting.iter().filter_map(Weak::upgrade).for_each(|changes| changes.send_replace(()));
                    }
                };
                let (all, errors) = (Selector::default(), ThrottledErrorLog::new("watch Services"));
                match api.list_watch("/api/v1/services", &all, None, errors, handle).await {}
            });
            task.abort_handle()
        });
    }

    #[cfg(test)]
    pub fn assume_none(&self) {
        self.table.send_replace(Some(Table::default()));
    }

    pub fn announce_first_list_to(&self, changes: &Arc<watch::Sender<()>>) {
        let mut waiting = self.waiting.lock().unwrap_or_else(PoisonError::into_inner);
        if self.table.borrow().is_none() {
            waiting.retain(|changes| changes.strong_count() > 0);
            waiting.push(Arc::downgrade(changes));
        }
    }

    /// `None` if the Services have never been read.
    pub async fn variables(&self, namespace: &str, links: bool) -> Option<Vec<(String, String)>> {
        let mut table = self.table.subscribe();
        let table = tokio::time::timeout(FIRST_LIST_WAIT, table.wait_for(Option::is_some)).await.ok()?.ok()?;
        Some(table.as_ref()?.variables(namespace, links))
    }
}

impl Drop for Services {
    fn drop(&mut self) {
        if let Some(task) = self.task.get() {
            task.abort();
        }
    }
}

/// A list is gathered in `listed`, and replaces the table only when it is whole. True if it just has.
fn apply(event: WatchEvent<Service>, table: &mut Option<Table>, listed: &mut Option<Table>) -> bool {
    match event {
        WatchEvent::Init => *listed = Some(Table::default()),
        WatchEvent::Apply(service) => {
            if let Some(table) = listed.as_mut().or(table.as_mut()) {
                table.insert(&service);
            }
        }
        WatchEvent::Unreadable(service) => {
            let known = table.as_ref().and_then(|table| table.get(&service.namespace, &service.name));
            if let (Some(listed), Some(line)) = (listed, known) {
                listed.0.insert(line.into());
            }
        }
        WatchEvent::InitDone => {
            *table = listed.take();
            return true;
        }
        WatchEvent::Delete(service) => {
            if let Some(table) = table {
                table.remove(&service.namespace, &service.name);
            }
        }
    }
    false
}

impl Table {
    fn starting_with(&self, start: String) -> impl Iterator<Item = &str> {
        let lines = self.0.range::<str, _>((Bound::Included(start.as_str()), Bound::Unbounded));
        lines.map(|line| &**line).take_while(move |line| line.starts_with(&start))
    }

    fn get(&self, namespace: &str, name: &str) -> Option<&str> {
        self.starting_with(format!("{namespace}/{name} ")).next()
    }

    fn remove(&mut self, namespace: &str, name: &str) {
        if let Some(line) = self.get(namespace, name).map(str::to_owned) {
            self.0.remove(line.as_str());
        }
    }

    fn insert(&mut self, Service { metadata: Metadata { namespace, name }, spec }: &Service) {
        self.remove(namespace, name);
        if !matches!(spec.cluster_ip.as_str(), "" | "None") {
            let ports = spec.ports.iter().map(|port| format!(" {},{},{}", port.name, port.protocol, port.port));
            let line = format!("{namespace}/{name} {}{}", spec.cluster_ip, ports.collect::<String>());
            self.0.insert(line.as_str().into());
        }
    }

    fn variables(&self, namespace: &str, links: bool) -> Vec<(String, String)> {
        let mut lines = Vec::new();
        if links {
            lines.extend(self.starting_with(format!("{namespace}/")));
        }
        // A namespace's own Service of this name takes the place of the API server's.
        if !links || self.get(namespace, "kubernetes").is_none() {
            lines.extend(self.get("default", "kubernetes"));
        }
        let mut variables = BTreeMap::new();
        for line in lines {
            add_variables(line, &mut variables);
        }
        variables.into_iter().collect()
    }
}

fn add_variables(line: &str, variables: &mut BTreeMap<String, String>) -> Option<()> {
    let upper = |name: &str| name.replace('-', "_").to_ascii_uppercase();
    let mut words = line.split_once('/')?.1.split(' ');
    let (service, ip) = (upper(words.next()?), words.next()?);
    let host = if ip.contains(':') { format!("[{ip}]") } else { ip.to_owned() };
    let mut set = |suffix: &str, value: &str| variables.insert(format!("{service}_{suffix}"), value.to_owned());
    set("SERVICE_HOST", ip);
    for (place, port) in words.enumerate() {
        let mut fields = port.split(',');
        let (name, protocol, number) = (fields.next()?, fields.next()?, fields.next()?);
        let scheme = protocol.to_ascii_lowercase();
        let url = format!("{scheme}://{host}:{number}");
        if place == 0 {
            set("SERVICE_PORT", number);
            set("PORT", &url);
        }
        if !name.is_empty() {
            set(&format!("SERVICE_PORT_{}", upper(name)), number);
        }
        for (suffix, value) in [("", url.as_str()), ("_PROTO", &scheme), ("_PORT", number), ("_ADDR", ip)] {
            set(&format!("PORT_{number}_{protocol}{suffix}"), value);
        }
    }
    Some(())
}

//! The CSI drivers that are registered.

use std::collections::BTreeMap;

use tokio::sync::watch;
use tonic::transport::Channel;

#[derive(Clone)]
pub struct Driver {
    pub channel: Channel,
}

#[derive(Default)]
pub struct Drivers {
    by_name: watch::Sender<BTreeMap<String, Driver>>,
    changes: watch::Sender<()>,
}

impl Drivers {
    pub fn get(&self, name: &str) -> Option<Driver> {
        self.by_name.borrow().get(name).cloned()
    }

    /// Marked as changed when a driver comes, goes or is replaced.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub(crate) fn set(&self, name: &str, driver: Option<Driver>) {
        self.by_name.send_modify(|by_name| match driver {
            Some(driver) => drop(by_name.insert(name.to_owned(), driver)),
            None => drop(by_name.remove(name)),
        });
        self.changes.send_replace(());
    }
}

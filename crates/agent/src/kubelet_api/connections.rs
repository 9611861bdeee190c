//! How many connections there may be, and for how long.
//!
//! A connection begins as a *stranger*. When there are too many, a new one displaces the oldest from the address that
//! has the most, so a flood displaces itself. An authorized request moves its connection to a class that no stranger
//! can enter or displace.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

pub const MAX_STRANGERS: usize = 64;
pub const MAX_CLIENTS: usize = 64;
/// For the handshake, the request and its reviews together, however slowly the bytes come.
const STRANGER_LIFE: Duration = Duration::from_secs(30);
const CLIENT_IDLE_TIMEOUT: Duration = Duration::from_secs(90);
/// An address is *known* if an authorized request has come from it lately.
const MAX_KNOWN: usize = 16;
/// So many of a known address's strangers are not counted against it, which keeps a flood from many addresses off it.
const KNOWN_ALLOWANCE: usize = 16;
/// A known address's stranger is not displaced sooner, so that the API server's own burst waits and loses nothing.
const KNOWN_GRACE: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Stranger,
    /// Kept open between requests.
    Client,
    /// Logs, exec, attach or port-forward, with its idle timeout.
    Stream(Duration),
}

pub struct Connections {
    table: Mutex<Table>,
    max_streams: usize,
    has_room: Notify,
}

#[derive(Default)]
struct Table {
    /// The oldest is first, in both.
    entries: Vec<Entry>,
    known: VecDeque<IpAddr>,
    next_id: u64,
}

struct Entry {
    id: u64,
    address: IpAddr,
    class: Class,
    accepted: Instant,
    changed: Arc<Notify>,
}

/// One connection's place. Dropping it frees the place.
pub struct Slot {
    connections: Arc<Connections>,
    id: u64,
    changed: Arc<Notify>,
    last_active: Mutex<Instant>,
}

impl Connections {
    pub fn new(max_streams: usize) -> Arc<Self> {
        Arc::new(Self { table: Mutex::default(), max_streams, has_room: Notify::new() })
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn admit(self: &Arc<Self>, address: IpAddr) -> Slot {
        loop {
            let Some(retry_at) = self.table().make_room() else { break };
            let _ = tokio::time::timeout_at(retry_at, self.has_room.notified()).await;
        }
        let (mut table, changed, now) = (self.table(), Arc::new(Notify::new()), Instant::now());
        table.next_id += 1;
        let id = table.next_id;
        table.entries.push(Entry { id, address, class: Class::Stranger, accepted: now, changed: changed.clone() });
        Slot { connections: self.clone(), id, changed, last_active: Mutex::new(now) }
    }
}

impl Table {
    /// Returns when to try again, if no stranger may be displaced yet.
    fn make_room(&mut self) -> Option<Instant> {
        let strangers: Vec<&Entry> = self.entries.iter().filter(|entry| entry.class == Class::Stranger).collect();
        if strangers.len() < MAX_STRANGERS {
            return None;
        }
        let weight = |entry: &&&Entry| {
            let count = strangers.iter().filter(|other| other.address == entry.address).count();
            if self.known.contains(&entry.address) { count.saturating_sub(KNOWN_ALLOWANCE) } else { count }
        };
        let oldest = strangers.iter().rev().max_by_key(weight)?;
        if self.known.contains(&oldest.address) && oldest.accepted.elapsed() < KNOWN_GRACE {
            return Some(oldest.accepted + KNOWN_GRACE);
        }
        oldest.changed.notify_one();
        let displaced = oldest.id;
        self.entries.retain(|entry| entry.id != displaced);
        None
    }
}

impl Slot {
    /// False if that class is full.
    pub fn promote(&self, class: Class) -> bool {
        let mut table = self.connections.table();
        let Some(index) = table.entries.iter().position(|entry| entry.id == self.id) else { return false };
        let address = table.entries[index].address;
        table.known.retain(|known| *known != address);
        if table.known.len() == MAX_KNOWN {
            table.known.pop_front();
        }
        table.known.push_back(address);

        let is_alike = |entry: &&Entry| std::mem::discriminant(&entry.class) == std::mem::discriminant(&class);
        let others = table.entries.iter().filter(is_alike).filter(|entry| entry.id != self.id).count();
        if others >= if class == Class::Client { MAX_CLIENTS } else { self.connections.max_streams } {
            return false;
        }
        table.entries[index].class = class;
        self.changed.notify_one();
        self.connections.has_room.notify_one();
        true
    }

    /// Bytes were sent or received.
    pub fn touch(&self) {
        *self.last_active.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
    }

    /// Returns when the connection is to be closed.
    pub async fn expired(&self) {
        while let Some(left) = self.time_left().filter(|left| !left.is_zero()) {
            let _ = tokio::time::timeout(left, self.changed.notified()).await;
        }
    }

    fn time_left(&self) -> Option<Duration> {
        let idle = self.last_active.lock().unwrap_or_else(PoisonError::into_inner).elapsed();
        let table = self.connections.table();
        let entry = table.entries.iter().find(|entry| entry.id == self.id)?;
        Some(match entry.class {
            Class::Stranger => STRANGER_LIFE.saturating_sub(entry.accepted.elapsed()),
            Class::Client => CLIENT_IDLE_TIMEOUT.saturating_sub(idle),
            Class::Stream(timeout) => timeout.saturating_sub(idle),
        })
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.connections.table().entries.retain(|entry| entry.id != self.id);
        self.connections.has_room.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn address(number: usize) -> IpAddr {
        [192, 0, (number >> 8) as u8, number as u8].into()
    }

    fn is_open(slot: &Slot) -> bool {
        slot.expired().now_or_never().is_none()
    }

    async fn flood(connections: &Arc<Connections>, count: usize, from: impl Fn(usize) -> usize) -> Vec<Slot> {
        let mut slots = Vec::new();
        for number in 0..count {
            slots.push(connections.admit(address(from(number))).await);
        }
        slots
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_displaces_only_itself() {
        let (connections, start) = (Connections::new(1), Instant::now());
        let api_server = connections.admit(address(0)).await;
        let from_one = flood(&connections, 200, |_| 1).await;
        assert!(is_open(&api_server) && is_open(&from_one[199]) && !is_open(&from_one[0]));
        assert_eq!(from_one.iter().filter(|slot| is_open(slot)).count(), MAX_STRANGERS - 1);

        assert!(api_server.promote(Class::Client));
        let second = connections.admit(address(0)).await;
        let from_many = flood(&connections, 200, |number| 2 + number).await;
        assert!(is_open(&api_server) && is_open(&second) && !is_open(&from_many[0]));
        assert_eq!(start.elapsed(), Duration::ZERO);
    }

    #[tokio::test(start_paused = true)]
    async fn a_known_address_s_burst_waits_for_room() {
        let (connections, start) = (Connections::new(1), Instant::now());
        assert!(connections.admit(address(0)).await.promote(Class::Client));
        let burst = flood(&connections, MAX_STRANGERS, |_| 0).await;
        let (next, _) = tokio::join!(connections.admit(address(0)), async { burst[5].promote(Class::Client) });
        assert!(burst.iter().all(is_open) && is_open(&next) && start.elapsed().is_zero());
        let _last = connections.admit(address(0)).await;
        assert_eq!((is_open(&burst[0]), start.elapsed()), (false, KNOWN_GRACE));
    }

    #[tokio::test(start_paused = true)]
    async fn each_class_has_its_own_limit_and_time() {
        let (connections, hour) = (Connections::new(1), Duration::from_hours(1));
        for (class, seconds) in [(None, 30), (Some(Class::Client), 20 + 90), (Some(Class::Stream(hour)), 20 + 3600)] {
            let (slot, start) = (connections.admit(address(0)).await, Instant::now());
            assert!(class.is_none_or(|class| slot.promote(class)));
            tokio::join!(slot.expired(), tokio::time::sleep(Duration::from_secs(20)).map(|()| slot.touch()));
            assert_eq!(start.elapsed().as_secs(), seconds);
        }
        let clients = flood(&connections, MAX_CLIENTS, |_| 0).await;
        assert!(clients.iter().all(|slot| slot.promote(Class::Client)));
        let more = connections.admit(address(0)).await;
        assert!(!more.promote(Class::Client) && clients[0].promote(Class::Client));
        assert!(more.promote(Class::Stream(hour)) && !clients[0].promote(Class::Stream(hour)));
        drop(more);
        assert!(clients[0].promote(Class::Stream(hour)));
    }
}

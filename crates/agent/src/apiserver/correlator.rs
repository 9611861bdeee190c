//! client-go's `EventCorrelator`: repeats are counted, similar Events combined, and floods dropped.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use nodeling_model::digest::hash;
use nodeling_model::event::Event;
use nodeling_model::moment::Moment;
use nodeling_model::names::NodeName;

/// Events that differ only in their message are combined once this many have come, with no gap of `AGGREGATE_GAP`.
const AGGREGATE_FROM: usize = 10;
const AGGREGATE_GAP: Duration = Duration::from_secs(600);
/// An object may have this many Normal Events and as many Warnings at once, and then one of each every `REFILL`.
const BURST: u32 = 25;
const REFILL: Duration = Duration::from_secs(300);
const GENERATION: usize = 2048;

/// One Event object, which stands for every repeat.
#[derive(Debug, Clone, Copy, Default)]
pub struct EventSeries {
    /// The suffix of its name.
    pub serial: i64,
    pub first: Timestamp,
    pub count: u32,
}

#[derive(Default)]
struct SimilarEvents {
    messages: Vec<u64>,
    latest: Duration,
}

#[derive(Default)]
pub struct EventCorrelator {
    similar: RecentMap<SimilarEvents>,
    series: RecentMap<EventSeries>,
    /// The steady time at which each object's token bucket is full again.
    full_at: RecentMap<Duration>,
    serial: i64,
}

impl EventCorrelator {
    /// The series that the Event belongs to, or `None` if it is to be dropped. A combined Event's message says so.
    pub fn correlate(&mut self, node: &NodeName, event: &mut Event, now: Moment) -> Option<EventSeries> {
        let object = hash((node.as_str(), &event.involved_object, event.warning));
        let reason = hash((object, &event.reason));
        let mut key = hash((reason, &event.field_path, &event.message));

        let similar = self.similar.entry(reason);
        if now.steady > similar.latest + AGGREGATE_GAP {
            similar.messages.clear();
        }
        similar.latest = now.steady;
        if !similar.messages.contains(&key) {
            similar.messages.push(key);
        }
        if similar.messages.len() >= AGGREGATE_FROM {
            similar.messages.remove(0);
            event.message.insert_str(0, "(combined from similar events): ");
            key = reason;
        }

        let series = self.series.entry(key);
        if series.count == 0 {
            // Names rise, as the kubelet's do, so that kubectl lists the Events of one second in order.
            self.serial = i64::try_from(now.wall.as_nanosecond()).unwrap_or(0).max(self.serial + 1);
            (series.serial, series.first) = (self.serial, now.wall_seconds());
        }
        // A dropped Event is counted too, so the next that is written tells how many there were.
        series.count = series.count.saturating_add(1);

        let full_at = self.full_at.entry(object);
        let after = (*full_at).max(now.steady) + REFILL;
        if after > now.steady + REFILL * BURST {
            return None;
        }
        *full_at = after;
        Some(*series)
    }
}

/// Keeps at least the last `GENERATION` keys that were used, and at most twice as many.
#[derive(Default)]
struct RecentMap<V> {
    newer: HashMap<u64, V>,
    older: HashMap<u64, V>,
}

impl<V: Default> RecentMap<V> {
    fn entry(&mut self, key: u64) -> &mut V {
        let value = self.newer.remove(&key).or_else(|| self.older.remove(&key)).unwrap_or_default();
        if self.newer.len() >= GENERATION {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.entry(key).or_insert(value)
    }
}

#[cfg(test)]
mod tests {
    use nodeling_model::event::InvolvedObject;

    use super::*;

    fn correlate(correlator: &mut EventCorrelator, node: &str, mut event: Event, at: f64) -> Option<(String, u32)> {
        let series = correlator.correlate(&node.parse().unwrap(), &mut event, Moment::at(at))?;
        Some((event.message, series.count))
    }

    fn warning(message: impl ToString) -> Event {
        Event::warning(InvolvedObject::Node, "BackOff", message.to_string())
    }

    #[test]
    fn a_burst_of_25_is_followed_by_one_every_five_minutes_with_the_whole_count() {
        let correlator = &mut EventCorrelator::default();
        let written: Vec<_> =
            (0..700).filter_map(|second| correlate(correlator, "a", warning("x"), second.into())).collect();
        assert!(written.iter().map(|(_, count)| *count).eq((1..=25).chain([301, 601])));
        assert!(correlate(correlator, "b", warning("x"), 700.0).is_some(), "each object has a limit of its own");
        assert!(correlate(correlator, "a", Event::normal(InvolvedObject::Node, "Up", ""), 700.0).is_some());
    }

    #[test]
    fn the_tenth_message_starts_a_combined_event_until_ten_quiet_minutes() {
        let correlator = &mut EventCorrelator::default();
        let mut send = |message: u32, at| correlate(correlator, "a", warning(message), at).unwrap();
        (1..10).for_each(|message| assert_eq!(send(message, 0.0), (message.to_string(), 1)));
        assert_eq!(send(10, 0.0), ("(combined from similar events): 10".to_owned(), 1));
        assert_eq!(send(11, 600.0), ("(combined from similar events): 11".to_owned(), 2));
        assert_eq!(send(12, 1201.0), ("12".to_owned(), 1));
    }

    #[test]
    fn memory_is_bounded_and_a_busy_key_is_kept() {
        let mut map = RecentMap::<u64>::default();
        for key in 1..=100_000 {
            *map.entry(key) = key;
            *map.entry(0) += 1;
        }
        assert!(map.newer.len() + map.older.len() <= 2 * GENERATION);
        assert_eq!(*map.entry(0), 100_000);
    }
}

//! How much memory is really left, and what follows from that: when to look again, and when to stop waiting for a pod.

use std::time::Duration;

/// Bytes a second: about what one core can take by touching new pages.
const FASTEST_LEAK: u64 = 2 << 30;
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
pub const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// Half of the default threshold.
const LAST_RESERVE: u64 = 50 << 20;
/// How long a kill may take to free memory on a busy host.
const TIME_TO_KILL: Duration = Duration::from_millis(250);

/// One memory signal, with its hard threshold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Room {
    /// The signal, plus the active page cache. That counts as used, but the kernel takes it back before it kills.
    pub bytes: u64,
    pub threshold: u64,
    /// Bytes a second, since the last look.
    pub loss: u64,
}

impl Room {
    pub fn new(bytes: u64, threshold: u64, earlier: Option<Self>, elapsed: Duration) -> Self {
        let lost = earlier.map_or(0, |earlier| earlier.bytes.saturating_sub(bytes));
        // The kernel's counters move in batches, which a very short time would make look like a flood.
        let loss = (lost as f64 / elapsed.max(SHORTEST_PAUSE).as_secs_f64()) as u64;
        Self { bytes, threshold, loss }
    }

    /// The fastest leak gets no further than halfway from the threshold to nothing in this time.
    pub fn pause(self) -> Duration {
        let floor = if self.bytes > self.threshold { self.threshold / 2 } else { self.reserve() };
        let rate = FASTEST_LEAK.max(self.loss.saturating_mul(2));
        let seconds = self.bytes.saturating_sub(floor) as f64 / rate as f64;
        Duration::from_secs_f64(seconds).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
    }

    /// A grace period would end in the kernel's kill.
    pub fn is_nearly_gone(self) -> bool {
        let lost_meanwhile = (self.loss as f64 * TIME_TO_KILL.as_secs_f64()) as u64;
        self.bytes < self.reserve().max(lost_meanwhile).min(self.threshold)
    }

    /// By more than the counters' noise.
    pub fn has_shrunk_from(self, bytes: u64) -> bool {
        self.bytes.saturating_add(self.reserve() / 4) < bytes
    }

    fn reserve(self) -> u64 {
        LAST_RESERVE.min(self.threshold / 2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MI: u64 = 1 << 20;

    #[test]
    fn a_leak_of_any_plausible_speed_is_caught_with_room_to_spare() {
        for rate in [1, 40, 300, 1000, 2048].map(|rate| rate * MI) {
            for start in (200..4000).step_by(37) {
                let mut room = Room::new(start * MI, 100 * MI, None, Duration::ZERO);
                while !room.is_nearly_gone() {
                    let lost = (rate as f64 * room.pause().as_secs_f64()) as u64;
                    room = Room::new(room.bytes.saturating_sub(lost), room.threshold, Some(room), room.pause());
                }
                assert!((45 * MI..100 * MI).contains(&room.bytes), "{rate} from {start}: {room:?}");
            }
        }
    }

    #[test]
    fn a_node_with_room_is_read_once_a_second_and_a_steady_pod_keeps_its_grace() {
        let room = |bytes, threshold| Room { bytes: bytes * MI, threshold: threshold * MI, loss: 0 };
        assert_eq!(room(2200, 100).pause(), LONGEST_PAUSE);
        assert_eq!([room(51, 100), room(49, 100), room(60, 2000)].map(Room::is_nearly_gone), [false, true, false]);
        assert!(!Room { loss: u64::MAX, ..room(100, 100) }.is_nearly_gone(), "the threshold is not met");
    }
}

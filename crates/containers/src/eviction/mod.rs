//! What the agent's evictions need from real pods: statistics when a threshold is met, and a kill that comes in time.
//!
//! Memory and PIDs are looked after by a thread of their own, which waits for neither the runtime nor a disk. Storage is
//! looked after on the containers' thread.

mod disk;
mod exchange;
mod limits;
mod memory;
mod notifications;
mod room;
mod usage;

pub use self::disk::{find_image_filesystem, serve_disk};
pub use self::exchange::Exchange;
pub use self::limits::LimitWatch;
pub use self::memory::watch_memory;

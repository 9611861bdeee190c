//! Staying in memory on a host that has run out of it.

use nix::libc::{MCL_CURRENT, MCL_ONFAULT};
use nix::sys::mman::{MlockAllFlags, mlockall};

/// A thrashing host takes a program's code back faster than it can be read in again, which would stop the heartbeat.
///
/// Only pages that get used are locked, so this costs no memory. Later mappings are left out: one past the limit on
/// locked memory would fail.
pub fn lock_used_pages() {
    if let Err(error) = mlockall(MlockAllFlags::from_bits_retain(MCL_CURRENT | MCL_ONFAULT)) {
        tracing::debug!("not locked in memory ({error}); that takes root, or LimitMEMLOCK as in the package's unit");
    }
}

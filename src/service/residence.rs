//! Keeping in memory what the agent needs, and no more.

use std::ptr::NonNull;

use nix::libc::{MCL_CURRENT, MCL_ONFAULT};
use nix::sys::mman::{MlockAllFlags, MmapAdvise, madvise, mlockall};
use procfs::process::{MMPermissions, MMapPath, MemoryMap, Process};

/// Lets go of the code that has run so far, and locks in whatever runs from now on.
///
/// Parsing settings touches most of the program, and none of that is needed again until a reload. A thrashing host, on
/// the other hand, takes code back faster than it can be read in again, which would stop the heartbeat.
pub fn settle() {
    Process::myself().and_then(|process| process.maps()).into_iter().flatten().filter(is_code).for_each(release);
    // Without MCL_FUTURE, under which an allocation past the limit on locked memory would fail.
    if let Err(error) = mlockall(MlockAllFlags::from_bits_retain(MCL_CURRENT | MCL_ONFAULT)) {
        tracing::debug!("not locked in memory ({error}); that takes root, or LimitMEMLOCK as in the package's unit");
    }
}

fn is_code(map: &MemoryMap) -> bool {
    matches!(map.pathname, MMapPath::Path(_))
        && map.perms.contains(MMPermissions::EXECUTE)
        && !map.perms.contains(MMPermissions::WRITE)
}

#[expect(unsafe_code)]
fn release(code: MemoryMap) {
    let (start, end) = code.address;
    if let Some(pointer) = NonNull::new(std::ptr::without_provenance_mut(start as usize)) {
        // SAFETY: a file's code is never written to, so each page reads the same when it is next mapped in.
        let _ = unsafe { madvise(pointer, (end - start) as usize, MmapAdvise::MADV_DONTNEED) };
    }
}

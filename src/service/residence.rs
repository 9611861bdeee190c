//! Keeping in memory what the agent needs, and no more.

use std::ptr::NonNull;

use nix::libc::{MCL_CURRENT, MCL_ONFAULT};
use nix::sys::mman::{MlockAllFlags, MmapAdvise, madvise, mlockall};
use procfs::process::{MMPermissions, MMapPath, MemoryMap, Process};

/// At a page fault, Linux maps in up to 2 MiB around the page, but never past the edge of a mapping. Mappings of this
/// size keep the code of the other commands from being locked in along with the agent's.
const SLICE: u64 = 16 << 10;

/// Lets go of the program's pages that start-up used, and locks in whichever are used from now on.
///
/// A thrashing host takes code back faster than it can be read in again, which would stop the heartbeat.
pub fn settle() {
    for map in Process::myself().and_then(|process| process.smaps()).into_iter().flatten().filter(is_as_in_its_file) {
        let (start, end) = map.address;
        // Neighbours with the same flags would be joined again. No core dump holds these pages in any case.
        for slice in (start + SLICE..end).step_by(2 * SLICE as usize) {
            advise(slice, end.min(slice + SLICE), MmapAdvise::MADV_DONTDUMP);
        }
        advise(start, end, MmapAdvise::MADV_DONTNEED);
    }
    // Without MCL_FUTURE, under which an allocation past the limit on locked memory would fail.
    if let Err(error) = mlockall(MlockAllFlags::from_bits_retain(MCL_CURRENT | MCL_ONFAULT)) {
        tracing::debug!("not locked in memory ({error}); that takes root, or LimitMEMLOCK as in the package's unit");
    }
}

/// Read-only, and with no page that the loader or a debugger has changed.
fn is_as_in_its_file(map: &MemoryMap) -> bool {
    matches!(map.pathname, MMapPath::Path(_))
        && !map.perms.contains(MMPermissions::WRITE)
        && ["Anonymous", "Swap"].iter().all(|changed| map.extension.map.get(*changed) == Some(&0))
}

#[expect(unsafe_code)]
fn advise(start: u64, end: u64, advice: MmapAdvise) {
    if let Some(pointer) = NonNull::new(std::ptr::without_provenance_mut(start as usize)) {
        // SAFETY: the pages are as in their file, so each reads the same when it is next mapped in.
        let _ = unsafe { madvise(pointer, (end - start) as usize, advice) };
    }
}

//! Rotating the logs of running containers, in the kubelet's steps and under its names.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use nodeling_agent::apiserver::ThrottledErrorLog;
use nodeling_model::text::printable;
use rustix::fs::{AtFlags, Mode, OFlags, openat, renameat, statat, unlinkat};
use rustix::io::Errno;
use tokio::sync::watch;

use crate::dependencies::Dependencies;
use crate::garbage::Error;
use crate::log_files::{COMPRESSED, LogDirectory, OpenLogs, TEMPORARY};
use crate::{cri, files};

/// A round in which no log is due costs one `stat` for each, and no call to the runtime.
pub async fn run(dependencies: &Dependencies, logs: &watch::Sender<OpenLogs>) -> Infallible {
    let (errors, max_size) = (ThrottledErrorLog::new("rotate a log"), dependencies.settings.container_log_max_size);
    loop {
        let _ = logs.subscribe().wait_for(|logs| !logs.is_empty()).await;
        tokio::time::sleep(dependencies.settings.container_log_monitor_interval).await;
        let known = logs.subscribe();
        let due = files::blocking(move || {
            let mut due = known.borrow().clone();
            due.retain(|_, log| log.symlink_metadata().map_or(true, |file| file.len() >= max_size));
            Ok(due)
        });
        for (id, log) in due.await.unwrap_or_default() {
            match rotate_if_running(dependencies, &id, &log).await {
                Ok(true) => {}
                Ok(false) => logs.send_modify(|logs| drop(logs.remove(&id))),
                Err(error) => errors.failed(&printable(&format!("{}: {error}", log.display()))),
            }
        }
    }
}

/// Returns whether the container runs.
async fn rotate_if_running(dependencies: &Dependencies, id: &str, log: &Path) -> Result<bool, Error> {
    let state = match dependencies.cri.container_status(id, false).await {
        Err(error) if error.is_not_found() => return Ok(false),
        response => response?.status.unwrap_or_default().state(),
    };
    if state == cri::ContainerState::Running {
        rotate(dependencies, id, log.to_owned(), Timestamp::now()).await?;
    }
    Ok(state != cri::ContainerState::Exited)
}

/// Also has the runtime begin a log that is missing, as it is if the agent died in the middle of this.
pub(super) async fn rotate(dependencies: &Dependencies, id: &str, log: PathBuf, now: Timestamp) -> Result<(), Error> {
    let max_files = dependencies.settings.container_log_max_files;
    // Not `files::blocking`, whose turns are too few to spend on compressing. Logs are rotated one at a time.
    let renaming = tokio::task::spawn_blocking(move || -> io::Result<_> {
        let directory = match LogDirectory::of(&log) {
            Ok(directory) if !is_missing(&directory) => directory,
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => return Ok(None),
        };
        tidy(&directory, max_files)?;
        let rotated = format!("{}.{}", directory.name, now.strftime("%Y%m%d-%H%M%S"));
        renameat(&directory, &directory.name, &directory, &rotated)?;
        Ok(Some((directory, rotated)))
    });
    let renamed = renaming.await.map_err(io::Error::from)??;
    let reopened = dependencies.cri.reopen_container_log(id).await;
    if let (Err(_), Some((directory, rotated))) = (&reopened, renamed) {
        files::blocking(move || {
            // If only the runtime's answer was lost, it is writing to a new file, which must stay.
            if is_missing(&directory) {
                renameat(&directory, rotated, &directory, &directory.name)?;
            }
            Ok(())
        })
        .await?;
    }
    Ok(reopened?)
}

fn is_missing(directory: &LogDirectory) -> bool {
    matches!(statat(directory, &directory.name, AtFlags::SYMLINK_NOFOLLOW), Err(Errno::NOENT))
}

/// Leaves only compressed files, and room for two more: the log, once it is rotated, and the next.
fn tidy(directory: &LogDirectory, max_files: usize) -> io::Result<()> {
    let names = directory.rotated()?;
    let is_left_over =
        |name: &&String| name.ends_with(TEMPORARY) || names.binary_search(&format!("{name}{COMPRESSED}")).is_ok();
    let (left_over, rotated): (Vec<_>, Vec<_>) = names.iter().partition(is_left_over);
    let (excess, kept) = rotated.split_at(rotated.len().saturating_sub(max_files.saturating_sub(2)));
    for name in left_over.iter().chain(excess) {
        remove(directory, name)?;
    }
    for name in kept.iter().filter(|name| !name.ends_with(COMPRESSED)) {
        // A full disk is when rotation matters most, so it goes on without this.
        if let Err(error) = compress(directory, name) {
            tracing::warn!("{}", printable(&format!("cannot compress the rotated log {name}: {error}")));
            remove(directory, &format!("{name}{TEMPORARY}"))?;
        }
    }
    Ok(())
}

fn compress(directory: &LogDirectory, name: &str) -> io::Result<()> {
    let (mut plain, temporary) = (directory.open(name)?, format!("{name}{TEMPORARY}"));
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let file = openat(directory, &temporary, flags, Mode::from_raw_mode(plain.metadata()?.mode() & 0o666))?;
    let mut compressed = GzEncoder::new(File::from(file), Compression::default());
    io::copy(&mut plain, &mut compressed)?;
    compressed.finish()?;
    renameat(directory, temporary, directory, format!("{name}{COMPRESSED}"))?;
    remove(directory, name)
}

fn remove(directory: &LogDirectory, name: &str) -> io::Result<()> {
    match unlinkat(directory, name, AtFlags::empty()).map_err(io::Error::from) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

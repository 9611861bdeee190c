//! Handing a log to one client, at the client's pace.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use nodeling_model::text::printable;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::sleep;

use super::options::LogOptions;
use super::reader::{LogReader, Progress};
use crate::log_files::Watcher;

/// All readers take turns on one thread, apart from those that do pods' own file work.
static READING: Semaphore = Semaphore::const_new(1);
/// The runtime may write a file's last lines just after it has begun the next file, or reported the container's exit.
const LAST_LINES_DELAY: Duration = Duration::from_millis(100);
/// For a host that has no inotify instance or watch left.
const POLL_PERIOD: Duration = Duration::from_secs(1);

pub struct Follow {
    pub watcher: Watcher,
    /// Completes when the container has ended.
    pub ended: BoxFuture<'static, ()>,
}

pub async fn start(log: PathBuf, options: LogOptions, follow: Option<Follow>) -> io::Result<mpsc::Receiver<Bytes>> {
    let (path, follows) = (log.clone(), options.follow);
    let reader = in_turn(move || LogReader::open(&path, options)).await?;
    let (client, receiver) = mpsc::channel(1);
    tokio::spawn(async move {
        let sent = async {
            if follows {
                send_all_files(reader, &client, follow).await
            } else {
                send_file(reader, &client).await.map(drop)
            }
        };
        tokio::select! {
            () = client.closed() => {}
            sent = sent => {
                if let Err(error) = sent {
                    tracing::debug!("{}", printable(&format!("cannot read {}: {error}", log.display())));
                    // The response's status has been sent, so only its text can say that it is incomplete.
                    let _ = client.send(format!("failed to read the log file: {error}\n").into()).await;
                }
            }
        }
    });
    Ok(receiver)
}

/// Returns the reader at the end of its file, or `None` if the client wants no more.
async fn send_file(mut reader: LogReader, client: &mpsc::Sender<Bytes>) -> io::Result<Option<LogReader>> {
    while let Ok(room) = client.reserve().await {
        let (text, progress);
        ((text, progress), reader) = in_turn(move || Ok((reader.step()?, reader))).await?;
        if !text.is_empty() {
            room.send(text.into());
        }
        match progress {
            Progress::More => {}
            Progress::EndOfFile => return Ok(Some(reader)),
            Progress::LimitReached => break,
        }
    }
    Ok(None)
}

/// `follow` is `None` once the container has ended.
async fn send_all_files(
    mut reader: LogReader,
    client: &mpsc::Sender<Bytes>,
    mut follow: Option<Follow>,
) -> io::Result<()> {
    loop {
        // Before reading, so that no write is missed. It touches only a directory that is open.
        let change = follow.as_ref().and_then(|it| it.watcher.next_change(&reader.directory).ok());
        let Some(at_end) = send_file(reader, client).await? else { return Ok(()) };
        let next;
        (next, reader) = in_turn(move || Ok((at_end.next_file()?, at_end))).await?;
        if let Some(next) = next {
            sleep(LAST_LINES_DELAY).await;
            let Some(at_end) = send_file(reader, client).await? else { return Ok(()) };
            reader = at_end;
            reader.go_on_with(next);
            continue;
        }
        let Some(Follow { ended, .. }) = &mut follow else { return Ok(()) };
        tokio::select! {
            biased;
            () = ended => {
                follow = None;
                sleep(LAST_LINES_DELAY).await;
            }
            () = wait_for(change) => {}
        }
    }
}

async fn wait_for(change: Option<watch::Receiver<()>>) {
    match change {
        Some(mut change) => drop(change.changed().await),
        None => sleep(POLL_PERIOD).await,
    }
}

async fn in_turn<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    // The work keeps the turn even if its client leaves, so that a disk that hangs holds one thread.
    let turn = READING.acquire().await;
    let (outcome, _turn) = tokio::task::spawn_blocking(move || (work(), turn)).await?;
    outcome
}

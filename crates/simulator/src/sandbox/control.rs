//! `--reload` and `--stop`: requests to a running sandbox, over a socket in the private directory that its kubeconfig names.

use std::convert::Infallible;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use nodeling_agent::apiserver::kubeconfig;
use nodeling_agent::document::{Document, Tree};
use nodeling_agent::error::{Error, Result};
use nodeling_model::resources::MI;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixListener;

use super::cannot;
use super::pki::CLUSTER_NAME;
use super::tunnel::ACCEPT_RETRY_INTERVAL;
use super::workspace::with_short_path;

const EXTENSION: &str = "nodeling/sandbox";
const SOCKET: &str = "control.sock";
/// A file in the directory of a sandbox that only `--stop` will end.
pub const DETACHED: &str = "detached";
const RELOAD: u8 = b'r';
const STOP: u8 = b's';

pub fn extensions(dir: &Path) -> Value {
    json!([{"name": EXTENSION, "extension": {"directory": dir.to_string_lossy()}}])
}

/// False for a file into which one has been merged.
pub fn is_sandbox_kubeconfig(path: &Path) -> bool {
    kubeconfig::read(path).is_ok_and(|file| file.clusters.iter().map(|cluster| &cluster.name).eq([CLUSTER_NAME]))
}

pub fn directory_of(kubeconfig: &Path) -> Result<PathBuf> {
    let trees = Document::read(kubeconfig, 4 * MI)?.trees()?;
    let mut extensions = trees.iter().filter_map(|tree| tree.get("extensions")).flat_map(Tree::items);
    let own = extensions.find(|it| it.get("name").and_then(Tree::text) == Some(EXTENSION));
    own.and_then(|own| own.at(&["extension", "directory"])?.text()).map(PathBuf::from).ok_or_else(|| {
        Error::input(format!(
            "{} is not a sandbox's kubeconfig; name the file that --kubeconfig-out wrote",
            kubeconfig.display()
        ))
    })
}

/// `None` if the sandbox is gone. Otherwise its answer, once it has closed the connection.
fn request(kubeconfig: &Path, what: u8) -> Result<Option<String>> {
    let dir = directory_of(kubeconfig)?;
    let mut stream = match with_short_path(&dir, SOCKET, UnixStream::connect) {
        Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
            return Err(cannot("reach the sandbox in", &dir)(error));
        }
        Err(_) => return Ok(None),
        Ok(stream) => stream,
    };
    let mut answer = String::new();
    // It may be ending already.
    let _ = stream.write_all(&[what]).and_then(|()| stream.read_to_string(&mut answer));
    Ok(Some(answer))
}

/// Returns the fleet's summary, once the nodes are as the file says.
pub fn reload(kubeconfig: &Path) -> Result<String> {
    match request(kubeconfig, RELOAD)?.unwrap_or_default().split_once(' ') {
        Some(("0", summary)) => Ok(summary.to_owned()),
        Some(("2", why)) => Err(Error::input(why)),
        Some((_, why)) => Err(Error::runtime(why)),
        None => Err(Error::runtime(format!("the sandbox of {} is not running; start it again", kubeconfig.display()))),
    }
}

/// Returns when all of it is gone. False if it had ended already, and then the file that it left is removed.
pub fn stop(kubeconfig: &Path) -> Result<bool> {
    let was_running = request(kubeconfig, STOP)?.is_some();
    if !was_running && is_sandbox_kubeconfig(kubeconfig) {
        std::fs::remove_file(kubeconfig).map_err(cannot("remove", kubeconfig))?;
    }
    Ok(was_running)
}

pub fn listen(dir: &Path) -> Result<UnixListener> {
    with_short_path(dir, SOCKET, UnixListener::bind).map_err(cannot("listen in", dir))
}

pub async fn serve(listener: &UnixListener, reload: impl AsyncFn() -> Result<String>) -> Infallible {
    let answer = async |mut client: tokio::net::UnixStream| match client.read_u8().await {
        Ok(RELOAD) => {
            let answer =
                reload().await.map_or_else(|error| format!("{} {error}", error.exit_status()), |it| format!("0 {it}"));
            let _ = client.write_all(answer.as_bytes()).await;
        }
        Ok(STOP) => {
            // The end of this process closes it, which tells the client that nothing is left.
            std::mem::forget(client);
            let _ = kill(Pid::this(), Signal::SIGTERM);
        }
        _ => {}
    };
    let mut clients = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((client, _)) => clients.push(answer(client)),
                Err(_) => tokio::time::sleep(ACCEPT_RETRY_INTERVAL).await,
            },
            Some(()) = clients.next() => {}
        }
    }
}

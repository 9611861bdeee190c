//! Plugin registration: a plugin announces itself by putting a socket under `ROOT/plugins_registry`.

mod directory;
mod registration;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::task::JoinHandle;

use self::directory::{Directory, SocketId};

/// What a plugin says of itself.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Plugin {
    pub name: String,
    /// Where it serves its own API.
    pub endpoint: PathBuf,
    pub versions: Vec<String>,
    /// Where it was found, which tells two plugins of one name apart.
    pub socket: PathBuf,
}

/// Takes the plugins of one type.
pub trait Handler: Send + Sync {
    /// The plugin is told the error, and is tried again later. The future is dropped if the socket goes.
    fn register<'a>(&'a self, plugin: &'a Plugin) -> BoxFuture<'a, Result<(), String>>;

    /// Follows each call of `register`: when that has failed, or else when the socket has gone.
    fn deregister(&self, plugin: &Plugin);
}

/// By the type that plugins give, such as `CSIPlugin`.
pub type Handlers = Vec<(&'static str, Arc<dyn Handler>)>;

/// Each socket has a task of its own, so a plugin that hangs delays no other.
pub async fn run(root: PathBuf, handlers: Handlers) {
    let (mut directory, handlers) = (Directory::new(root), Arc::new(handlers));
    let mut tasks = BTreeMap::<SocketId, JoinHandle<()>>::new();
    loop {
        if let Some(sockets) = directory.sockets().await {
            for (_, task) in tasks.extract_if(.., |socket, _| !sockets.contains(socket)) {
                task.abort();
                // Its plugin must be deregistered before the one that replaces it is registered.
                let _ = task.await;
            }
            for socket in sockets {
                tasks.entry(socket).or_insert_with_key(|socket| {
                    tokio::spawn(registration::keep(socket.path.clone(), handlers.clone()))
                });
            }
        }
        directory.changed().await;
    }
}

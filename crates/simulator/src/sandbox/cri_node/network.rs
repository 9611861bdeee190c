//! The node's network namespace. No interface joins it to the host's.

use std::fs::File;
use std::io;
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use nix::errno::Errno;
use nix::sched::{CloneFlags, setns, unshare};
use nodeling_agent::error::{Error, Result};

use crate::sandbox::cannot;

pub const NODE_IP: Ipv4Addr = Ipv4Addr::new(10, 127, 0, 1);
/// The first address of the API server's Service range.
pub const KUBERNETES_SERVICE_IP: Ipv4Addr = Ipv4Addr::new(10, 96, 0, 1);
/// The range that the controller manager gives its first node.
pub const POD_CIDR: &str = "10.128.0.0/24";

/// The namespace lasts while any clone does, or any process or socket in it.
#[derive(Clone)]
pub struct Network(Arc<File>);

impl Network {
    pub fn create(ip: &Path) -> Result<Self> {
        // The pods' bridge needs that driver anyway, so one without ports stands in for a network card.
        let steps = format!(
            "link set lo up
             address add {KUBERNETES_SERVICE_IP}/32 dev lo
             link add eth0 type bridge
             address add {NODE_IP}/32 dev eth0
             link set eth0 up"
        );
        let create = || {
            unshare(CloneFlags::CLONE_NEWNET).map_err(no_namespace)?;
            for step in steps.lines().map(str::trim) {
                let output = Command::new(ip).args(step.split(' ')).output().map_err(cannot("run", ip))?;
                if !output.status.success() {
                    let why = String::from_utf8_lossy(&output.stderr);
                    return Err(Error::runtime(format!("cannot make the node's network: ip {step}: {}", why.trim())));
                }
            }
            let path = Path::new("/proc/thread-self/ns/net");
            Ok(Self(Arc::new(File::open(path).map_err(cannot("open", path))?)))
        };
        on_own_thread(create).map_err(Error::runtime)?
    }

    /// Runs `work` on a thread inside the namespace. The sockets and processes that it makes stay there.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> io::Result<T> {
        on_own_thread(|| Ok(setns(&*self.0, CloneFlags::CLONE_NEWNET).map(|()| work())?))?
    }
}

/// A namespace is a property of a thread, so the others stay on the host.
fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> io::Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, work)?;
        Ok(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

pub fn no_namespace(error: Errno) -> Error {
    Error::runtime(format!(
        "cannot make the node's namespaces: {}; run the sandbox on the host, or in a privileged container",
        error.desc()
    ))
}

//! First contact with the runtime, and advice if that fails.

use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use nodeling_model::node::RuntimeStatus;
use nodeling_model::text::printable;
use tokio::net::UnixStream;
use tokio::time::Instant;
use tonic::Code;

use super::report;
use crate::cri;
use crate::dependencies::Dependencies;

/// containerd listens, and tells systemd that it is ready, before it has read its containers.
const MAX_START_UP: Duration = Duration::from_secs(30);
const START_UP_POLL: Duration = Duration::from_millis(100);

/// The first reading. An error names the socket and the fix.
pub async fn read(dependencies: &Dependencies) -> Result<RuntimeStatus, String> {
    let Dependencies { cri, settings, .. } = dependencies;
    let deadline = Instant::now() + MAX_START_UP;
    let mut status = loop {
        match read_runtime(cri).await {
            Ok(status) => break status,
            Err(error) if error.message().contains("not initialized yet") && Instant::now() < deadline => {
                tokio::time::sleep(START_UP_POLL).await;
            }
            Err(error) => return Err(explain(&settings.runtime_socket, "--container-runtime-endpoint", &error).await),
        }
    };
    match cri.list_images().await {
        Ok(images) => status.images = report::node_images(images, settings.node_status_max_images),
        Err(error) => return Err(explain(&settings.image_socket, "--image-service-endpoint", &error).await),
    }
    Ok(status)
}

async fn read_runtime(cri: &cri::Client) -> Result<RuntimeStatus, cri::Error> {
    let version = cri.version().await?;
    let cgroup_driver = cri.runtime_config().await?.and_then(|config| config.linux).map(|linux| {
        let is_systemd = linux.cgroup_driver() == cri::CgroupDriver::Systemd;
        if is_systemd { "systemd" } else { "cgroupfs" }.to_owned()
    });
    let mut status = RuntimeStatus {
        name: version.runtime_name,
        version: version.runtime_version,
        cgroup_driver,
        ..RuntimeStatus::default()
    };
    report::apply_conditions(&mut status, &cri.status().await?);
    Ok(status)
}

async fn explain(socket: &Path, flag: &str, error: &cri::Error) -> String {
    let path = socket.display();
    let advice = match UnixStream::connect(socket).await.map_err(|error| error.kind()) {
        Err(ErrorKind::NotFound) => format!(
            "the container runtime's socket {path} does not exist. Start containerd, or name its socket with {flag}"
        ),
        Err(ErrorKind::PermissionDenied) => {
            format!("no permission to use the container runtime's socket {path}. Run nodeling as root")
        }
        Err(ErrorKind::ConnectionRefused) => {
            format!("no container runtime listens on {path}. Start containerd, or name its socket with {flag}")
        }
        _ if error.code() == Code::Unimplemented => format!(
            "the runtime at {path} does not serve CRI v1. Use containerd 1.6 or later, take \"cri\" out of \
             disabled_plugins in its config.toml, and restart it"
        ),
        _ => format!("the container runtime at {path} failed: {error}. Read its log, and check {flag}"),
    };
    printable(&advice).into_owned()
}

//! The exchange with one plugin: asking what it is, handing it to its handler, and telling it the outcome.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use nodeling_model::text::{printable, quoted};
use tokio::sync::watch;

use super::{Handler, Handlers, Plugin};
use crate::cri::{channel, message, messages, unary};

const GET_INFO: &str = "/pluginregistration.Registration/GetInfo";
const NOTIFY: &str = "/pluginregistration.Registration/NotifyRegistrationStatus";
const CALL_TIMEOUT: Option<Duration> = Some(Duration::from_secs(10));
/// Short, because a socket appears a moment before its plugin listens.
const FIRST_PAUSE: Duration = Duration::from_millis(125);
/// The kubelet's. A socket that a dead plugin left costs no more than this.
const LONGEST_PAUSE: Duration = Duration::from_secs(122);

messages! {
    PluginInfo {
        1 kind: String,
        2 name: String,
        3 endpoint: String,
        4 supported_versions: Vec<String>,
    }
    RegistrationStatus {
        1 plugin_registered: bool,
        2 error: String,
    }
}

/// Deregisters the plugin when it is dropped.
struct Registration {
    handler: Arc<dyn Handler>,
    plugin: Plugin,
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.handler.deregister(&self.plugin);
    }
}

/// Registers the socket's plugin, which then stays registered until this is dropped.
pub async fn keep(socket: PathBuf, handlers: Arc<Handlers>) {
    let (mut pause, mut logged) = (FIRST_PAUSE, String::new());
    let _registration = loop {
        match register(&socket, &handlers).await {
            Ok(registration) => break registration,
            Err(error) if pause > FIRST_PAUSE && error != logged => {
                tracing::warn!(
                    "{}",
                    printable(&format!("cannot register the plugin at {}: {error}", socket.display()))
                );
                logged = error;
            }
            Err(_) => {}
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    };
    std::future::pending().await
}

async fn register(socket: &Path, handlers: &Handlers) -> Result<Registration, String> {
    let channel = channel(socket, watch::Sender::new(()));
    let info = unary(&channel, GET_INFO, &(), CALL_TIMEOUT).await.map_err(|error| format!("GetInfo: {error}"))?;
    let outcome = hand_over(info, socket, handlers).await;
    let error = outcome.as_ref().err().map(|error| format!("RegisterPlugin error -- {error}")).unwrap_or_default();
    let status = RegistrationStatus { plugin_registered: outcome.is_ok(), error };
    let told: Result<(), _> = unary(&channel, NOTIFY, &status, CALL_TIMEOUT).await;
    let registration = outcome?;
    let name = quoted(&registration.plugin.name);
    match told {
        Ok(()) => tracing::info!("registered the plugin {name}"),
        // As under the kubelet, it stays registered.
        Err(error) => {
            tracing::warn!("cannot tell the plugin {name} that it is registered: {}", quoted(error.message()))
        }
    }
    Ok(registration)
}

async fn hand_over(info: PluginInfo, socket: &Path, handlers: &Handlers) -> Result<Registration, String> {
    let Some((_, handler)) = handlers.iter().find(|(kind, _)| *kind == info.kind) else {
        let (kind, known) = (printable(&info.kind), handlers.iter().map(|(kind, _)| *kind).collect::<Vec<_>>());
        return Err(format!(
            "no handler registered for plugin type: {kind} at socket {}; nodeling supports only {}",
            socket.display(),
            known.join(" and ")
        ));
    };
    let endpoint = if info.endpoint.is_empty() { socket.to_owned() } else { info.endpoint.into() };
    let plugin = Plugin { name: info.name, endpoint, versions: info.supported_versions, socket: socket.to_owned() };
    let registration = Registration { handler: handler.clone(), plugin };
    handler.register(&registration.plugin).await?;
    Ok(registration)
}

//! `run --check`: what would stop a run, found without writing anything.

use nodeling_agent::apiserver::credentials::Credentials;
use nodeling_agent::error::{Error, Result};

use super::cluster::conflict_error;
use super::runtime::HostRuntime;
use super::{DaemonConfig, containers, instance};

/// Returns what `run` would do, in a sentence.
pub async fn check(loaded: DaemonConfig) -> Result<String> {
    let name = &loaded.machine.name;
    containers::require_root_and_real_host(&loaded.settings)?;
    let credentials = Credentials::check(loaded.access()).await?;
    loaded.kubelet_api().map_or(Ok(()), |config| config.check())?;
    let runtime = containers::check(&loaded.settings, name).await?;
    let Some(credentials) = credentials else {
        return Ok(format!("The settings are valid. No cluster is named, so {name} would only be watched.{runtime}"));
    };
    let who = credentials.describe();
    // A token alone is not tried: all that it can do is request a certificate, which is a write.
    if let Some(api) = credentials.joined() {
        let instance = instance::peek(&loaded.settings.state_dir, &loaded.machine);
        let agent = loaded.agent(HostRuntime::simulated());
        match agent.check_name(&api.within(nodeling_agent::agent::HOST_REQUEST_TIMEOUT), &instance).await {
            Ok(None) => {}
            Ok(Some(conflict)) => return Err(conflict_error(name, &conflict, &loaded.settings)),
            // A run would wait this out, or ask for a new certificate.
            Err(error)
                if error.is_transient()
                    || (error.is_unauthorized() && loaded.settings.bootstrap_kubeconfig.is_some()) =>
            {
                tracing::warn!("the credentials and the name were not checked with {}: {error}", api.server());
            }
            Err(error) => {
                return Err(Error::input(format!(
                    "{who} cannot act as the Node {name}: {error}; use that node's credentials, or set \
                     --hostname-override to the name that these are for"
                )));
            }
        }
    }
    let mut verdict = format!("The settings are valid. This host would run as the Node {name}, with {who}.");
    if let Some(why) = loaded.machine.addresses.missing() {
        verdict += &format!(" The Node would not be Ready yet: {why}.");
    }
    Ok(verdict + &runtime)
}

//! `run --check`: what would stop a run, found without writing anything.

use nodeling_agent::apiserver::credentials::Credentials;
use nodeling_agent::error::{Error, Result};
use nodeling_agent::settings::Diagnostic;
use nodeling_containers::Survey;
use nodeling_model::text::counted;

use super::cluster::conflict_error;
use super::containers::{self, bullets};
use super::runtime::HostRuntime;
use super::{DaemonConfig, instance};

const ALWAYS_UNCHECKED: &str = "whether images can be pulled and plugins will register, and pods that come later";

/// What `run` would do.
pub struct Verdict {
    pub text: String,
    pub exit_status: u8,
}

/// `unheeded` are the kubelet's settings that `--runtime cri` refuses or ignores.
pub async fn check(loaded: DaemonConfig, unheeded: &[Diagnostic]) -> Result<Verdict> {
    let refused: Vec<_> = unheeded.iter().filter(|it| it.stops_nodeling()).map(ToString::to_string).collect();
    match check_host(loaded, unheeded).await {
        Err(error) if !refused.is_empty() => Err(Error::input(format!("{}\n{error}", refused.join("\n")))),
        outcome => outcome,
    }
}

async fn check_host(mut loaded: DaemonConfig, unheeded: &[Diagnostic]) -> Result<Verdict> {
    containers::require_root_and_real_host(&loaded.settings)?;
    let credentials = Credentials::check(loaded.access()).await?;
    loaded.kubelet_api().map_or(Ok(()), |config| config.check())?;
    let runtime = containers::check(&mut loaded.settings, &loaded.machine.name, credentials.as_ref()).await?;
    let node = check_node(&loaded, credentials.as_ref()).await?;
    Ok(match runtime {
        Some((runtime, survey)) => verdict(&(node + &runtime), unheeded, survey),
        None => Verdict { text: format!("The settings are valid. {node}\n"), exit_status: 0 },
    })
}

fn verdict(summary: &str, unheeded: &[Diagnostic], survey: Survey) -> Verdict {
    let lines = |stops| unheeded.iter().filter(move |it| it.stops_nodeling() == stops).map(ToString::to_string);
    let (mut obstacles, ignored): (Vec<_>, Vec<_>) = (lines(true).collect(), lines(false).collect());
    let exit_status = if obstacles.is_empty() { u8::from(!survey.is_clear()) } else { 2 };
    let mut text = format!("{}{summary}\n", if obstacles.is_empty() { "The settings are valid. " } else { "" });
    let mut unchecked = Vec::new();
    if survey.running > 0 {
        let pods = counted(survey.running, "running pod");
        text += &if survey.is_clear() {
            format!("Nothing stands in the way of taking over the {pods}.\n")
        } else {
            format!("A first --take-over of the {pods} would refuse.\n")
        };
        unchecked.extend(survey.unchecked.into_iter().chain([ALWAYS_UNCHECKED.to_owned()]));
    }
    obstacles.extend(survey.obstacles);
    for (heading, lines) in [
        ("nodeling could not carry", obstacles),
        ("Ignored settings", ignored),
        ("Note", survey.notes),
        ("Not checked", unchecked),
    ] {
        if !lines.is_empty() {
            text += &format!("\n{heading}:{}\n", bullets(&lines));
        }
    }
    Verdict { text, exit_status }
}

async fn check_node(loaded: &DaemonConfig, credentials: Option<&Credentials>) -> Result<String> {
    let name = &loaded.machine.name;
    let Some(credentials) = credentials else {
        return Ok(format!("No cluster is named, so {name} would only be watched."));
    };
    let who = credentials.describe();
    // A token alone is not tried: all that it can do is request a certificate, which is a write.
    if let Some(api) = credentials.joined() {
        let instance = instance::peek(&loaded.settings.state_dir, &loaded.machine);
        let agent = loaded.agent(HostRuntime::Simulated(Box::default()));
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
    let mut sentence = format!("This host would run as the Node {name}, with {who}.");
    if let Some(why) = loaded.machine.addresses.missing() {
        sentence += &format!(" The Node would not be Ready yet: {why}.");
    }
    Ok(sentence)
}

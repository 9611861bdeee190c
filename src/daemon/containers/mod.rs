//! Starting `--runtime cri`: every check that can refuse comes before the first change to the host.

mod directories;
mod host;
mod ownership;
mod rivals;
mod tunables;

use std::fs::File;
use std::path::Path;

use nodeling_agent::apiserver::credentials::Credentials;
use nodeling_agent::error::{Error, Result};
use nodeling_agent::settings::{ContainerSettings, Settings};
use nodeling_containers::{Containers, Survey};
use nodeling_model::names::NodeName;
use nodeling_model::text::{counted, printable};

use self::ownership::OwnershipRecord;
use super::blocking::{spawn_blocking, warn_if_hung};

/// The container runtime and the pods' directories, which are this process's for as long as the value lives.
pub struct ClaimedRuntime {
    pub containers: Containers,
    _locks: Vec<File>,
}

/// `None` unless the settings ask for real containers.
pub async fn claim(
    settings: &Settings,
    name: &NodeName,
    credentials: Option<&Credentials>,
) -> Result<Option<ClaimedRuntime>> {
    let Some(own) = &settings.containers else { return Ok(None) };
    if let Some(rival) = find_rival(own).await? {
        return Err(Error::runtime(rival));
    }
    let (containers, record) = connect(settings, own, name).await?;
    record.check(&containers.pods_found(), settings.policy.take_over)?;
    if !record.is_current() {
        // Boxed, since most starts need no room for it.
        accept(Box::pin(containers.survey(name.as_str(), credentials)).await)?;
    }
    let own = own.clone();
    let prepare = spawn_blocking(move || {
        let locks = directories::create_and_lock(&own)?;
        directories::make_shared(&own.root_dir)?;
        record.save()?;
        host::set_oom_score(own.enforcement.oom_score_adj);
        tunables::apply(Path::new("/"));
        Ok(locks)
    });
    Ok(Some(ClaimedRuntime { containers, _locks: warn_if_hung("the pods' directories", prepare).await? }))
}

/// Only a first take-over asks. Later, refusing would leave every pod without an agent for the sake of one.
fn accept(survey: Survey) -> Result<()> {
    if !survey.is_clear() {
        return Err(Error::runtime(format!(
            "--take-over has changed nothing, since not every running pod could be carried; start the kubelet again, \
             and see to these:{}",
            obstacles(survey)
        )));
    }
    survey.notes.iter().for_each(|note| tracing::info!("{}", printable(note)));
    if survey.running > 0 {
        tracing::info!("taking over {}", counted(survey.running, "running pod"));
    }
    Ok(())
}

fn obstacles(mut survey: Survey) -> String {
    survey.obstacles.extend(survey.unchecked.map(|pods| format!("not checked: {pods}")));
    bullets(&survey.obstacles)
}

/// Each on a new line.
pub fn bullets(lines: &[String]) -> String {
    lines.iter().flat_map(|line| ["\n  - ".into(), printable(line)]).collect()
}

/// What [`claim`] would find, with sentences for `--check`.
///
/// A running kubelet is no failure, since one checks before stopping it. It turns on `--take-over` in the settings.
pub async fn check(
    settings: &mut Settings,
    name: &NodeName,
    credentials: Option<&Credentials>,
) -> Result<Option<(String, Survey)>> {
    let Some(own) = &settings.containers else { return Ok(None) };
    let rival = find_rival(own).await?;
    let (containers, record) = connect(settings, own, name).await?;
    let status = containers.status().borrow().clone();
    let mut verdict = format!(" Pods would run in {} {}.", status.name, status.version);
    if let Some(why) = status.runtime_error.or(status.network_error) {
        verdict += &format!(" The Node would not be Ready yet: {why}.");
    }
    verdict += &tunables::describe(Path::new("/"));
    verdict += &super::shutdown::check(settings).await?;
    if let Some(rival) = rival {
        verdict += &format!(" It would not start yet: {rival}.");
        if !std::mem::replace(&mut settings.policy.take_over, true) && !record.is_current() {
            verdict += " To take its place, pass --take-over.";
        }
    }
    let survey = containers.survey(name.as_str(), credentials).await;
    match record.check(&containers.pods_found(), settings.policy.take_over) {
        Err(error) if !survey.is_clear() => {
            Err(Error::runtime(format!("{error}. But --take-over would refuse too:{}", obstacles(survey))))
        }
        outcome => outcome.map(|()| Some((verdict, survey))),
    }
}

/// Comes before the credentials are read, which only root may do on most hosts.
pub fn require_root_and_real_host(settings: &Settings) -> Result<()> {
    if settings.containers.is_none() {
        return Ok(());
    }
    if settings.host_capture.is_some() {
        return Err(Error::input(
            "--runtime cri runs pods on this host, and --host-capture describes another; remove one of the two",
        ));
    }
    if !nix::unistd::geteuid().is_root() {
        return Err(Error::input(
            "--runtime cri needs root, to reach the container runtime and to mount volumes; run it with sudo",
        ));
    }
    Ok(())
}

async fn find_rival(own: &ContainerSettings) -> Result<Option<String>> {
    let own = own.clone();
    warn_if_hung("the settings of running kubelets", spawn_blocking(move || Ok(rivals::find(Path::new("/"), &own))))
        .await
}

async fn connect(
    settings: &Settings,
    own: &ContainerSettings,
    name: &NodeName,
) -> Result<(Containers, OwnershipRecord)> {
    let containers = Containers::connect(own.clone()).await?;
    let (enforcement, version) = (own.enforcement.clone(), settings.version);
    let (connected, sizing) = (containers.clone(), settings.policy.sizing.clone());
    let protect_kernel_defaults = own.protect_kernel_defaults;
    let checked = spawn_blocking(move || {
        host::check(Path::new("/"), &enforcement, version)?;
        if protect_kernel_defaults {
            tunables::require(Path::new("/"))?;
        }
        connected.check_cgroups(&sizing)
    });
    warn_if_hung("the host's cgroups", checked).await?;
    let (state_dir, name, own) = (settings.state_dir.clone(), name.clone(), own.clone());
    let record =
        spawn_blocking(move || Ok(OwnershipRecord::read(&state_dir, &name, &own.runtime_socket, &own.root_dir)));
    Ok((containers, warn_if_hung("the state directory", record).await?))
}

//! An NFS share, mounted for each pod by the host's `mount`, which leaves the protocol to `mount.nfs`.
//!
//! Only those programs wait for the server, so one that is lost holds no thread of ours.

use std::collections::BTreeSet;
use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use nodeling_model::text::{printable_lines, quoted};
use serde::{Deserialize, Serialize};
use tokio::process::Command;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::failure::{Cause, Failure};
use super::layout::{PRIVATE, Plugin, PodDirectory, children, create_directories, failed};
use super::mounts::MountedVolume;
use crate::files::blocking;
use crate::files::mount_point::is_mount_point;
use crate::program;

/// After this long, the kubelet forces an unmount.
const UNMOUNT_PATIENCE: Duration = Duration::from_secs(60);
/// Of a program's output in an Event, in characters.
const MAX_SHOWN: usize = 1000;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    pub server: String,
    pub path: String,
    /// A PersistentVolume's `mountOptions`.
    #[serde(default)]
    pub options: Vec<String>,
}

impl Share {
    /// A mount that is there already is taken over as it is. As under the kubelet, `fsGroup` changes no file.
    pub async fn set_up(
        &self,
        pod: &PodDirectory,
        name: &str,
        read_only: bool,
        stop: &CancellationToken,
    ) -> Result<MountedVolume, Failure> {
        let path = pod.volume(Plugin::Nfs, name);
        let target = path.clone();
        let prepare = move || Ok(is_mount_point(&target)? || create_directories(&target, PRIVATE).map(|()| false)?);
        if !blocking(prepare).await? {
            // `Watched` is retried with the kubelet's back-off, which spares the server.
            let arguments = self.arguments(&path, read_only).map_err(|why| Cause::Watched.failure(why))?;
            let outcome = stop.run_until_cancelled(call("mount", &arguments)).await;
            if let Err((status, output)) = outcome.ok_or_else(|| Cause::Watched.failure("the pod has stopped"))? {
                // Or the next attempt would take a half-made mount for a whole one.
                let _ = remove(&path).await;
                return Err(Cause::Watched.failure(format!(
                    "mount failed: {status}\nMounting command: mount\nMounting arguments: {}\nOutput: {output}",
                    printable_lines(&arguments.join(" "))
                )));
            }
        }
        Ok(MountedVolume { name: name.to_owned(), path, read_only, ..MountedVolume::default() })
    }

    fn arguments(&self, target: &Path, read_only: bool) -> Result<Vec<String>, String> {
        let Self { server, path, options } = self;
        let source = match server.parse::<Ipv6Addr>() {
            Ok(address) if address.to_ipv4_mapped().is_none() => format!("[{server}]:{path}"),
            // `mount` would take it for an option.
            _ if server.starts_with('-') => {
                return Err(format!("nfs.server is {}; give a host's name or address", quoted(server)));
            }
            _ => format!("{server}:{path}"),
        };
        let options = options.iter().map(String::as_str).filter(|option| !option.is_empty());
        let options = Vec::from_iter(options.chain(read_only.then_some("ro")).collect::<BTreeSet<_>>());
        let mut arguments = vec!["-t".to_owned(), "nfs".to_owned()];
        if !options.is_empty() {
            arguments.extend(["-o".to_owned(), options.join(",")]);
        }
        arguments.extend([source, target.to_string_lossy().into_owned()]);
        Ok(arguments)
    }
}

/// Unmounts the shares that a pod's directory shows, whichever agent mounted them, and gives the first error.
pub async fn tear_down(pod: &PodDirectory) -> io::Result<()> {
    let shares = pod.volumes().join(Plugin::Nfs.directory_name());
    let mut outcome = Ok(());
    for target in blocking(move || children(&shares)).await? {
        outcome = outcome.and(Box::pin(remove(&target)).await);
    }
    outcome
}

/// Removes only an empty directory, and so never a share's files. Of stacked mounts, each call takes one.
async fn remove(target: &Path) -> io::Result<()> {
    let path = PathBuf::from(target);
    if blocking(move || is_mount_point(&path)).await? {
        let mut arguments = vec![target.to_string_lossy().into_owned()];
        let mut outcome = timeout(UNMOUNT_PATIENCE, call("umount", &arguments)).await;
        if outcome.is_err() {
            arguments.insert(0, "-f".to_owned());
            outcome = timeout(UNMOUNT_PATIENCE, call("umount", &arguments)).await;
        }
        outcome.unwrap_or_else(|_| Err(("the server does not answer".to_owned(), String::new()))).map_err(
            |(status, output)| {
                let arguments = arguments.join(" ");
                io::Error::other(format!(
                    "unmount failed: {status}\nUnmounting arguments: {arguments}\nOutput: {output}"
                ))
            },
        )?;
    }
    let path = PathBuf::from(target);
    blocking(move || fs::remove_dir(&path).map_err(|error| failed("remove", &path, error))).await
}

/// An error is how the program ended, and what it printed.
async fn call(name: &str, arguments: &[String]) -> Result<(), (String, String)> {
    let mut command = Command::new(name);
    command.args(arguments);
    match program::run(command, &[]).await {
        Ok(output) if output.status.success() => Ok(()),
        Ok(output) => {
            let printed: String =
                String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).chars().take(MAX_SHOWN).collect();
            Err((program::describe(output.status), printable_lines(&printed)))
        }
        Err(error) => Err((format!("cannot run {name}: {error}"), String::new())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arguments(server: &str, options: &[&str], read_only: bool) -> Result<String, String> {
        let options = options.iter().map(|option| (*option).to_owned()).collect();
        let share = Share { server: server.to_owned(), path: "/a b".to_owned(), options };
        share.arguments(Path::new("/t"), read_only).map(|arguments| arguments.join("|"))
    }

    #[test]
    fn mount_gets_the_kubelets_arguments() {
        assert_eq!(arguments("files", &[""], false).unwrap(), "-t|nfs|files:/a b|/t");
        assert_eq!(arguments("fd00::1", &[], true).unwrap(), "-t|nfs|-o|ro|[fd00::1]:/a b|/t");
        assert_eq!(
            arguments("[fd00::1]", &["vers=4.1", "ro", "hard"], true).unwrap(),
            "-t|nfs|-o|hard,ro,vers=4.1|[fd00::1]:/a b|/t"
        );
        assert!(arguments("--bind", &[], false).unwrap_err().ends_with("give a host's name or address"));
    }

    #[tokio::test]
    async fn only_an_empty_mount_point_is_removed() {
        let base = tempfile::tempdir().unwrap();
        let pod = PodDirectory(base.path().to_owned());
        tear_down(&pod).await.unwrap();
        let [empty, used] = ["empty", "used"].map(|name| pod.volume(Plugin::Nfs, name));
        fs::create_dir_all(&empty).unwrap();
        fs::create_dir_all(used.join("data")).unwrap();
        super::super::removal::remove_volumes(&pod).unwrap();
        assert!(tear_down(&pod).await.unwrap_err().to_string().ends_with("used: directory not empty"));
        assert!(!empty.exists() && used.join("data").exists());
    }
}

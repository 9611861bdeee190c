//! The pause image, whose process holds a pod's namespaces. It is this program, so that it needs no registry.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::PathBuf;

use nix::libc::AT_BASE;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nodeling_agent::error::{Error, Result};
use procfs::process::{MMPermissions, MMapPath, Process};
use serde_json::json;

use super::role::{Role, SUBCOMMAND};

/// No registry can have this name.
pub const IMAGE: &str = "nodeling.invalid/pause:1";

/// Reaps the orphans of a pod that shares its PID namespace, until it is told to stop.
pub fn run() -> Result<()> {
    let signals = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGINT, Signal::SIGTERM]);
    signals.thread_block().map_err(Error::runtime)?;
    while signals.wait().map_err(Error::runtime)? == Signal::SIGCHLD {
        while waitpid(None, Some(WaitPidFlag::WNOHANG)).is_ok_and(|status| status != WaitStatus::StillAlive) {}
    }
    Ok(())
}

/// Writes the image as `docker save` would.
pub fn write_archive(out: impl Write, architecture: &str) -> io::Result<()> {
    let (loader, libraries) = mapped_libraries().map_err(io::Error::other)?;
    let mut layer = tar::Builder::new(Vec::new());
    let mut add_program = |name: String, path: &PathBuf| {
        let file = File::open(path)?;
        append(&mut layer, &name, file.metadata()?.len(), file).map(|()| format!("/{name}"))
    };
    let mut entrypoint = Vec::from_iter(loader.map(|path| add_program("ld.so".to_owned(), &path)).transpose()?);
    entrypoint.push(add_program("pause".to_owned(), &"/proc/self/exe".into())?);
    entrypoint.extend([SUBCOMMAND, Role::Pause.name()].map(String::from));
    // A library that is preloaded is known by the name inside it, whatever its file is called.
    let preloaded = libraries.iter().enumerate().map(|(index, path)| add_program(format!("lib{index}.so"), path));
    let preloaded = preloaded.collect::<io::Result<Vec<_>>>()?.join(":");
    let layer = layer.into_inner()?;

    let digest = ring::digest::digest(&ring::digest::SHA256, &layer);
    let digest: String = digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    let config = json!({
        "architecture": architecture,
        "os": "linux",
        "config": {"Entrypoint": entrypoint, "Env": [format!("LD_PRELOAD={preloaded}")], "User": "65535:65535"},
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{digest}")]},
    });
    let manifest = json!([{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]);
    let mut archive = tar::Builder::new(out);
    for (name, data) in [
        ("layer.tar", layer),
        ("config.json", config.to_string().into()),
        ("manifest.json", manifest.to_string().into()),
    ] {
        append(&mut archive, name, data.len() as u64, data.as_slice())?;
    }
    archive.finish()
}

/// The dynamic loader, and the libraries that it loaded. A static program has neither.
fn mapped_libraries() -> procfs::ProcResult<(Option<PathBuf>, BTreeSet<PathBuf>)> {
    let process = Process::myself()?;
    let (program, loader_address) = (process.exe()?, process.auxv()?.get(&AT_BASE).copied());
    let (mut loader, mut libraries) = (None, BTreeSet::new());
    for map in process.maps()? {
        let MMapPath::Path(path) = map.pathname else { continue };
        if Some(map.address.0) == loader_address {
            loader = Some(path);
        } else if map.perms.contains(MMPermissions::EXECUTE) && path != program && Some(&path) != loader.as_ref() {
            libraries.insert(path);
        }
    }
    Ok((loader, libraries))
}

fn append(archive: &mut tar::Builder<impl Write>, name: &str, size: u64, data: impl Read) -> io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_size(size);
    header.set_mode(0o755);
    header.set_uid(0);
    header.set_gid(0);
    archive.append_data(&mut header, name, data)
}

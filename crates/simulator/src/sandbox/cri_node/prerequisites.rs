//! What the host must have, checked all at once before anything starts.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::statfs::{OVERLAYFS_SUPER_MAGIC, statfs};
use nodeling_agent::error::{Error, Result};
use nodeling_model::text::{listed, quoted};

use super::containerd::Version;

/// Each with its Debian package.
const PROGRAMS: [(&str, &str); 6] = [
    ("containerd", "containerd"),
    ("containerd-shim-runc-v2", "containerd"),
    ("ctr", "containerd"),
    ("runc", "runc"),
    ("ip", "iproute2"),
    ("iptables", "iptables"),
];
/// Searched after `PATH`, which lacks them until the user is root.
const ROOT_PATH: [&str; 3] = ["/usr/local/sbin", "/usr/sbin", "/sbin"];
const CNI_DIRS: [&str; 3] = ["/usr/lib/cni", "/opt/cni/bin", "/usr/libexec/cni"];
const CNI_PLUGINS: [&str; 4] = ["bridge", "host-local", "loopback", "portmap"];
/// `CAP_NET_ADMIN` and `CAP_SYS_ADMIN`.
const CAPABILITIES: u64 = 1 << 12 | 1 << 21;
/// A socket's path has at most 107 bytes, and containerd's adds 52 to this.
const LONGEST_TEMP_DIR: usize = 55;

pub struct Programs {
    pub containerd: PathBuf,
    pub containerd_version: Version,
    pub ctr: PathBuf,
    pub ip: PathBuf,
    pub cni_dir: PathBuf,
    /// Where containerd finds the others.
    pub search_path: Vec<PathBuf>,
}

impl Programs {
    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        let programs = PROGRAMS.iter().filter_map(|(name, _)| find(name, &self.search_path));
        programs.chain([self.cni_dir.clone()])
    }
}

pub fn check() -> Result<Programs> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let search_path = std::env::split_paths(&path).filter(|dir| dir.is_absolute()).chain(ROOT_PATH.map(PathBuf::from));
    let programs = find_programs(search_path.collect(), &CNI_DIRS.map(PathBuf::from));
    let status = procfs::process::Process::myself().and_then(|process| process.status()).map_err(Error::runtime)?;
    let mut problems = Vec::from_iter(lack_of_rights(status.euid, status.capeff));
    problems.extend(programs.as_ref().err().cloned());
    problems.extend(unfit_temp_dir(&std::env::temp_dir()));
    match programs {
        Ok(programs) if problems.is_empty() => Ok(programs),
        _ => Err(Error::input(format!("--runtime cri cannot start here:\n  {}", problems.join("\n  ")))),
    }
}

fn lack_of_rights(user: u32, capabilities: u64) -> Option<String> {
    if user != 0 {
        Some("it needs root; run it with sudo".to_owned())
    } else if capabilities & CAPABILITIES != CAPABILITIES {
        Some("it needs CAP_SYS_ADMIN and CAP_NET_ADMIN; run it on the host, or in a privileged container".to_owned())
    } else {
        None
    }
}

fn unfit_temp_dir(dir: &Path) -> Option<String> {
    let why = match statfs(dir) {
        Err(error) => format!("cannot be used ({})", error.desc()),
        Ok(found) if found.filesystem_type() == OVERLAYFS_SUPER_MAGIC => {
            "is on overlayfs, which cannot hold containers' files".to_owned()
        }
        Ok(_) if std::path::absolute(dir).is_ok_and(|dir| dir.as_os_str().len() > LONGEST_TEMP_DIR) => {
            format!("is longer than the {LONGEST_TEMP_DIR} bytes that leave room for a socket's name")
        }
        Ok(_) => return None,
    };
    Some(format!("the temporary directory {} {why}; set TMPDIR to another", dir.display()))
}

fn find_programs(search_path: Vec<PathBuf>, cni_dirs: &[PathBuf]) -> Result<Programs, String> {
    let found = PROGRAMS.map(|(name, _)| find(name, &search_path));
    let cni_dir = cni_dirs.iter().find(|dir| CNI_PLUGINS.iter().all(|plugin| is_program(&dir.join(plugin))));
    if let ([Some(containerd), Some(_), Some(ctr), Some(_), Some(ip), Some(_)], Some(cni_dir)) =
        (found.clone(), cni_dir)
    {
        let containerd_version = version_of(&containerd)?;
        return Ok(Programs { containerd, containerd_version, ctr, ip, cni_dir: cni_dir.clone(), search_path });
    }
    let missing = PROGRAMS.into_iter().zip(found).filter(|(_, path)| path.is_none()).map(|(program, _)| program);
    let (mut names, mut packages): (Vec<_>, Vec<_>) = missing.unzip();
    let plugins = format!(
        "the CNI plugins (in {})",
        cni_dirs.iter().map(|dir| dir.to_string_lossy()).collect::<Vec<_>>().join(" or ")
    );
    if cni_dir.is_none() {
        names.push(&plugins);
        packages.push("containernetworking-plugins");
    }
    packages.dedup();
    Err(format!("it cannot find {}; on Debian or Ubuntu, run: apt-get install {}", listed(names), packages.join(" ")))
}

fn version_of(containerd: &Path) -> Result<Version, String> {
    let name = containerd.display();
    let output = Command::new(containerd).arg("--version").output();
    let output = output.map_err(|error| format!("{name} cannot be run ({error}); install it again"))?;
    let text = String::from_utf8_lossy(&output.stdout);
    match Version::parse(&text) {
        Some(version) if version >= Version::OLDEST => Ok(version),
        _ => Err(format!("{name} gives its version as {}; install containerd 1.6 or later", quoted(text.trim()))),
    }
}

fn find(name: &str, dirs: &[PathBuf]) -> Option<PathBuf> {
    dirs.iter().map(|dir| dir.join(name)).find(|path| is_program(path))
}

fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_missing_program_is_named_with_its_package() {
        let dir = tempfile::tempdir().unwrap();
        for name in ["ip", "iptables", "ctr", "bridge"] {
            std::os::unix::fs::symlink("/bin/sh", dir.path().join(name)).unwrap();
        }
        std::fs::write(dir.path().join("runc"), "not executable").unwrap();
        let dirs = [dir.path().to_owned()];
        assert_eq!(
            find_programs(dirs.to_vec(), &dirs).err().unwrap(),
            format!(
                "it cannot find containerd, containerd-shim-runc-v2, runc and the CNI plugins (in {}); on Debian or \
                 Ubuntu, run: apt-get install containerd runc containernetworking-plugins",
                dir.path().display()
            )
        );
    }

    #[test]
    fn root_in_an_ordinary_container_is_not_enough() {
        assert!(lack_of_rights(1000, u64::MAX).unwrap().contains("sudo"));
        assert!(lack_of_rights(0, 0xa804_25fb).unwrap().contains("privileged"));
        assert_eq!(lack_of_rights(0, 0x1ff_ffff_ffff), None);
    }
}

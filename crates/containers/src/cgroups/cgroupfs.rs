//! Making cgroups and setting their limits through the kernel's files. All of it blocks.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use nodeling_agent::capture::cpu_list;

use super::limits::Limits;
use super::resources::huge_page_name;
use crate::host::{Hierarchy, HostFacts};

/// In every hierarchy. One that exists is left as it is.
pub fn create(hierarchy: &Hierarchy, cgroup: &str) -> io::Result<()> {
    for directory in hierarchy.directories(cgroup) {
        let created = fs::DirBuilder::new().recursive(true).mode(0o755).create(&directory);
        created.map_err(|error| failed("make the cgroup", &directory, &error))?;
    }
    // On v1, a cpuset takes no process until it has CPUs and memory nodes.
    if let Some(directory) = hierarchy.directory("cpuset", cgroup)
        && !hierarchy.is_v2()
    {
        for file in ["cpuset.cpus", "cpuset.mems"] {
            if read(&directory.join(file))?.is_empty() {
                inherit(&directory, file)?;
            }
        }
    }
    Ok(())
}

/// On v1, the kernel gives a CPU that comes online to the root cpuset alone.
pub fn inherit_cpus(hierarchy: &Hierarchy, cgroup: &str) -> io::Result<()> {
    match hierarchy.directory("cpuset", cgroup) {
        Some(directory) if !hierarchy.is_v2() => inherit(&directory, "cpuset.cpus"),
        _ => Ok(()),
    }
}

fn inherit(directory: &Path, file: &str) -> io::Result<()> {
    write(&directory.join(file), &read(&directory.with_file_name(file))?)
}

pub fn set(host: &HostFacts, cgroup: &str, limits: &Limits) -> io::Result<()> {
    let hierarchy = &host.cgroups;
    if hierarchy.is_v2() {
        hand_down_controllers(hierarchy, cgroup)?;
    }
    for (file, value) in values(limits, hierarchy.is_v2(), &host.huge_page_sizes) {
        let controller = file.split('.').next().unwrap_or_default();
        let Some(directory) = hierarchy.directory(controller, cgroup) else { continue };
        match write(&directory.join(&file), &value) {
            // Older kernels lack some of these files, and systemd takes back a controller that it has no use for.
            Err(error) if error.kind() == ErrorKind::NotFound && matches!(controller, "cpuset" | "hugetlb") => {}
            Err(error) if hierarchy.has(controller) => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

/// A v2 cgroup has the files of only those controllers that each cgroup above it hands down.
fn hand_down_controllers(hierarchy: &Hierarchy, cgroup: &str) -> io::Result<()> {
    let above: Vec<&Path> = Path::new(cgroup).ancestors().skip(1).collect();
    for directory in above.iter().rev().flat_map(|cgroup| hierarchy.directories(&cgroup.to_string_lossy())) {
        let control = directory.join("cgroup.subtree_control");
        let (available, enabled) = (read(&directory.join("cgroup.controllers"))?, read(&control)?);
        let lacking = available.split_whitespace().filter(|name| !enabled.split_whitespace().any(|it| it == *name));
        let request: Vec<String> = lacking.map(|name| format!("+{name}")).collect();
        if !request.is_empty() {
            write(&control, &request.join(" "))?;
        }
    }
    Ok(())
}

/// Memory comes last, since the kernel may refuse it for as long as more is in use.
fn values(limits: &Limits, is_v2: bool, huge_page_sizes: &[u64]) -> Vec<(String, String)> {
    let mut values = Vec::new();
    let mut add = |file: &str, value: Option<String>| values.extend(value.map(|value| (file.to_owned(), value)));
    let period = limits.cpu_period.map(|period| period.to_string());
    if is_v2 {
        add("cpu.weight", limits.cpu_weight().map(|weight| weight.to_string()));
        let period = period.map_or(String::new(), |period| format!(" {period}"));
        add("cpu.max", limits.cpu_quota.map(|quota| quota.text("max") + &period));
        add("cpuset.cpus", limits.cpus.as_ref().map(cpu_list::format));
    } else {
        add("cpu.shares", limits.cpu_shares.map(|shares| shares.to_string()));
        add("cpu.cfs_period_us", period);
        add("cpu.cfs_quota_us", limits.cpu_quota.map(|quota| quota.text("-1")));
    }
    add("pids.max", limits.pids.map(|pids| pids.text("max")));
    let (suffix, unlimited) = if is_v2 { ("max", "max") } else { ("limit_in_bytes", "-1") };
    for size in huge_page_sizes {
        let limit = limits.huge_pages.as_ref().map(|pages| pages.get(size).unwrap_or(&0).to_string());
        add(&format!("hugetlb.{}.{suffix}", huge_page_name(*size)), limit.clone());
        add(&format!("hugetlb.{}.rsvd.{suffix}", huge_page_name(*size)), limit);
    }
    add(&format!("memory.{suffix}"), limits.memory.map(|memory| memory.text(unlimited)));
    values
}

fn read(path: &Path) -> io::Result<String> {
    Ok(fs::read_to_string(path).map_err(|error| failed("read", path, &error))?.trim().to_owned())
}

/// It makes no file, so that one that is missing is reported as such.
pub fn write(path: &Path, value: &str) -> io::Result<()> {
    let file = OpenOptions::new().write(true).truncate(true).open(path);
    let written = file.and_then(|mut file| file.write_all(value.as_bytes()));
    written.map_err(|error| failed(&format!("write {value} to"), path, &error))
}

pub fn failed(action: &str, path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot {action} {}: {error}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cgroups::limits::Limit;

    #[test]
    fn each_version_has_its_own_files_and_its_own_word_for_no_limit() {
        let limits = Limits {
            cpu_shares: Some(1024),
            cpu_quota: Some(Limit::Unlimited),
            cpu_period: Some(100_000),
            memory: Some(Limit::At(4096)),
            pids: Some(Limit::Unlimited),
            huge_pages: Some([].into()),
            cpus: Some([0, 1, 2].into()),
        };
        let written = |limits, is_v2| {
            let values = values(limits, is_v2, &[2 << 20]).into_iter();
            values.map(|(file, value)| format!("{file}={value}")).collect::<Vec<_>>().join(", ")
        };
        assert_eq!(
            written(&limits, true),
            "cpu.weight=39, cpu.max=max 100000, cpuset.cpus=0-2, pids.max=max, hugetlb.2MB.max=0, \
             hugetlb.2MB.rsvd.max=0, memory.max=4096"
        );
        assert_eq!(
            written(&limits, false),
            "cpu.shares=1024, cpu.cfs_period_us=100000, cpu.cfs_quota_us=-1, pids.max=max, \
             hugetlb.2MB.limit_in_bytes=0, hugetlb.2MB.rsvd.limit_in_bytes=0, memory.limit_in_bytes=4096"
        );
        assert_eq!(written(&Limits::default(), true), "");
    }

    #[test]
    fn on_v2_the_missing_controllers_are_handed_down_and_a_missing_limit_is_an_error() {
        let root = tempfile::tempdir().unwrap();
        let file = |name: &str| root.path().join("sys/fs/cgroup").join(name);
        fs::create_dir_all(file("kubepods/poda")).unwrap();
        for (cgroup, enabled) in [(".", "cpu memory"), ("kubepods", "cpu"), ("kubepods/poda", "")] {
            fs::write(file(cgroup).join("cgroup.controllers"), "cpu memory\n").unwrap();
            fs::write(file(cgroup).join("cgroup.subtree_control"), enabled).unwrap();
        }
        let limits = Limits { memory: Some(Limit::At(1)), pids: Some(Limit::At(1)), ..Limits::default() };
        let error = set(&HostFacts::read(root.path()), "/kubepods/poda", &limits).unwrap_err().to_string();
        assert!(error.contains("cannot write 1 to") && error.contains("poda/memory.max"), "{error}");
        let control = |cgroup| read(&file(cgroup).join("cgroup.subtree_control")).unwrap();
        assert_eq!([".", "kubepods", "kubepods/poda"].map(control), ["cpu memory", "+memory", ""]);
    }
}

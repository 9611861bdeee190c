//! Slices, which systemd must make and be told the limits of, or it would reset them at a `daemon-reload`. All of it blocks.
//!
//! A D-Bus library would cost about 1 MiB of locked memory, for a few calls per pod. So systemd's own `busctl` makes them.
//! Without a system bus they go to /run/systemd/private, as the kubelet's do. That takes `systemctl`, since `busctl` greets
//! its peer as a bus, and hangs up when that is refused.

use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, io};

use nodeling_agent::capture::cpu_list;

use super::limits::{Limit, Limits};

const SYSTEM_BUS: &str = "/run/dbus/system_bus_socket";
const MANAGER: [&str; 3] =
    ["org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"];
/// Where systemd keeps the properties of a unit that is not transient, even after it has stopped.
const RUNTIME_DROP_INS: &str = "/run/systemd/system.control";
const DEFAULT_PERIOD: u64 = 100_000;

struct Property {
    /// Its name, type and value, as `busctl` takes them.
    on_bus: String,
    /// As a unit file has it.
    assignment: String,
}

impl Property {
    fn limit(name: &str, limit: Limit) -> Self {
        Self {
            on_bus: format!("{name} t {}", limit.text(&u64::MAX.to_string())),
            assignment: format!("{name}={}", limit.text("infinity")),
        }
    }

    fn on(name: &str) -> Self {
        Self { on_bus: format!("{name} b true"), assignment: format!("{name}=yes") }
    }
}

/// Changes nothing.
pub fn check() -> io::Result<()> {
    if has_bus() { call("GetUnit", "-.slice", "s", "") } else { run("systemctl", &["show", "--property=Version"]) }
}

/// Returns once the slice has its `directory`. One that exists, whoever made it, only gets the limits.
pub fn start(slice: &str, directory: &Path, limits: &Limits) -> io::Result<()> {
    let mut properties = properties(limits);
    properties.extend(["CPUAccounting", "IOAccounting", "MemoryAccounting", "TasksAccounting"].map(Property::on));
    if !has_bus() {
        set_properties(slice, &properties)?;
        return run("systemctl", &["start", "--", slice]);
    }
    // Without its default dependencies, a slice is not stopped before the pods in it have been, at a shutdown.
    let arguments = format!("replace {} {} DefaultDependencies b false 0", properties.len() + 1, on_bus(&properties));
    if call("StartTransientUnit", slice, "ssa(sv)a(sa(sv))", &arguments).is_err() {
        set_properties(slice, &properties)?;
        call("StartUnit", slice, "ss", "replace")?;
    }
    // The call only queues a job, whose end `busctl` cannot wait for.
    for pause in (0..13).map(|doublings| Duration::from_millis(1 << doublings)) {
        if directory.exists() {
            return Ok(());
        }
        std::thread::sleep(pause);
    }
    Err(io::Error::other(format!("systemd has not made {}; see systemctl status {slice}", directory.display())))
}

pub fn set(slice: &str, limits: &Limits) -> io::Result<()> {
    set_properties(slice, &properties(limits))
}

pub fn stop(slice: &str) -> io::Result<()> {
    if has_bus() { call("StopUnit", slice, "ss", "replace") } else { run("systemctl", &["stop", "--", slice]) }?;
    let _ = fs::remove_dir_all(Path::new(RUNTIME_DROP_INS).join(format!("{slice}.d")));
    Ok(())
}

/// systemd keeps a quota in whole percent of a CPU. Rounded up, it leaves room for the containers' own.
pub fn as_kept(limits: &Limits) -> Limits {
    let period = limits.cpu_period.unwrap_or(DEFAULT_PERIOD);
    let rounded = quota_percent(limits).map(|percent| Limit::At(percent.saturating_mul(period) / 100));
    Limits { cpu_quota: rounded.or(limits.cpu_quota), ..limits.clone() }
}

fn quota_percent(limits: &Limits) -> Option<u64> {
    let Limit::At(quota) = limits.cpu_quota? else { return None };
    Some(quota.saturating_mul(100).div_ceil(limits.cpu_period.unwrap_or(DEFAULT_PERIOD).max(1)))
}

/// systemd knows nothing of huge pages, and so leaves their files alone.
fn properties(limits: &Limits) -> Vec<Property> {
    let numbers =
        [("CPUWeight", limits.cpu_weight().map(Limit::At)), ("MemoryMax", limits.memory), ("TasksMax", limits.pids)];
    let mut properties: Vec<_> =
        numbers.into_iter().filter_map(|(name, it)| Some(Property::limit(name, it?))).collect();
    if let Some(period) = limits.cpu_period {
        let assignment = format!("CPUQuotaPeriodSec={period}us");
        properties.push(Property { on_bus: format!("CPUQuotaPeriodUSec t {period}"), assignment });
    }
    if limits.cpu_quota.is_some() {
        let percent = quota_percent(limits);
        properties.push(Property {
            on_bus: format!("CPUQuotaPerSecUSec t {}", percent.map_or(u64::MAX, |it| it.saturating_mul(10_000))),
            assignment: format!("CPUQuota={}", percent.map_or(String::new(), |percent| format!("{percent}%"))),
        });
    }
    if let Some(cpus) = &limits.cpus {
        let mut mask = vec![0_u8; cpus.last().map_or(0, |last| *last as usize / 8 + 1)];
        cpus.iter().for_each(|cpu| mask[*cpu as usize / 8] |= 1 << (cpu % 8));
        let bytes: Vec<String> = mask.iter().map(u8::to_string).collect();
        properties.push(Property {
            on_bus: format!("AllowedCPUs ay {} {}", bytes.len(), bytes.join(" ")),
            assignment: format!("AllowedCPUs={}", cpu_list::format(cpus)),
        });
    }
    properties
}

fn on_bus(properties: &[Property]) -> String {
    properties.iter().map(|property| property.on_bus.as_str()).collect::<Vec<_>>().join(" ")
}

/// Until the next boot.
fn set_properties(slice: &str, properties: &[Property]) -> io::Result<()> {
    if properties.is_empty() {
        return Ok(());
    }
    if has_bus() {
        return call(
            "SetUnitProperties",
            slice,
            "sba(sv)",
            &format!("true {} {}", properties.len(), on_bus(properties)),
        );
    }
    let mut arguments = vec!["set-property", "--runtime", "--", slice];
    arguments.extend(properties.iter().map(|property| property.assignment.as_str()));
    run("systemctl", &arguments)
}

fn has_bus() -> bool {
    UnixStream::connect(SYSTEM_BUS).is_ok()
}

/// `more` has the arguments that follow the unit's name, with spaces between them.
fn call(method: &str, unit: &str, signature: &str, more: &str) -> io::Result<()> {
    let mut arguments = vec!["call", "--"];
    arguments.extend(MANAGER.into_iter().chain([method, signature, unit]).chain(more.split_whitespace()));
    run("busctl", &arguments).map_err(|error| io::Error::other(format!("{method} of {unit}: {error}")))
}

fn run(program: &str, arguments: &[&str]) -> io::Result<()> {
    let mut command = Command::new(program);
    // Or it would report its own exit to systemd as this service's.
    command.args(arguments).env_remove("NOTIFY_SOCKET").stdin(Stdio::null()).stdout(Stdio::null());
    let output = command.output().map_err(|error| io::Error::other(format!("cannot run {program}: {error}")))?;
    if output.status.success() {
        return Ok(());
    }
    Err(io::Error::other(format!("{program}: {}", String::from_utf8_lossy(&output.stderr).trim().replace('\n', " "))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_are_spelled_for_the_bus_and_for_systemctl() {
        let limits = Limits {
            cpu_shares: Some(1024),
            cpu_quota: Some(Limit::At(25_500)),
            cpu_period: Some(100_000),
            memory: Some(Limit::Unlimited),
            pids: Some(Limit::At(7)),
            huge_pages: Some([].into()),
            cpus: Some([0, 1, 9].into()),
        };
        let properties = properties(&limits);
        assert_eq!(
            on_bus(&properties),
            "CPUWeight t 39 MemoryMax t 18446744073709551615 TasksMax t 7 CPUQuotaPeriodUSec t 100000 \
             CPUQuotaPerSecUSec t 260000 AllowedCPUs ay 2 3 2"
        );
        assert_eq!(
            properties.iter().map(|property| property.assignment.as_str()).collect::<Vec<_>>().join(" "),
            "CPUWeight=39 MemoryMax=infinity TasksMax=7 CPUQuotaPeriodSec=100000us CPUQuota=26% AllowedCPUs=0-1,9"
        );
        assert_eq!(as_kept(&limits).cpu_quota, Some(Limit::At(26_000)));
    }
}

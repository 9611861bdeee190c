//! The rest of what is served about a cgroup: its limits, throttling, kills, I/O and stalls.

use std::collections::BTreeMap;
use std::path::Path;

use nodeling_agent::stats::summary::{PsiData, PsiStats};

use super::cgroup::CgroupReader;
use super::kernel_file::{field, limit, number, read, value};

/// `cpuacct.stat` counts in hundredths of a second.
const NANOSECONDS_PER_TICK: u64 = 10_000_000;

/// Times are in nanoseconds, but for the quota and its period, which are in microseconds.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Details {
    pub user_time: Option<u64>,
    pub system_time: Option<u64>,
    pub cpu_shares: Option<u64>,
    pub cpu_period: Option<u64>,
    pub cpu_quota: Option<u64>,
    /// Only with a quota.
    pub throttling: Option<Throttling>,
    pub peak_memory: Option<u64>,
    /// How often its memory has reached the limit.
    pub limit_hits: Option<u64>,
    pub oom_kills: Option<u64>,
    /// Without those of the cgroups below it.
    pub processes: Option<u64>,
    pub threads: Option<u64>,
    pub thread_limit: Option<u64>,
    pub devices: Vec<DeviceIo>,
    /// Only cgroup v2 has these.
    pub cpu_pressure: Option<PsiStats>,
    pub memory_pressure: Option<PsiStats>,
    pub io_pressure: Option<PsiStats>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Throttling {
    pub periods: u64,
    pub throttled_periods: u64,
    pub throttled_time: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct DeviceIo {
    pub device: String,
    pub reads: u64,
    pub writes: u64,
    pub read_bytes: u64,
    pub written_bytes: u64,
}

/// From `MAJOR:MINOR` to the device's path, so that each is looked up once.
pub type DeviceNames = BTreeMap<String, String>;

impl CgroupReader {
    pub(super) fn details(&self, cgroup: &str, names: &mut DeviceNames) -> Details {
        let mut details =
            Details { processes: self.processes(cgroup).map(|ids| ids.count() as u64), ..Details::default() };
        let directory = |controller| self.hierarchy.directory(controller, cgroup);
        if self.hierarchy.is_v2() {
            if let Some(directory) = directory("memory") {
                details.read_v2(&directory);
            }
        } else {
            let mut read_from = |controller, read: fn(&mut Details, &Path)| {
                if let Some(directory) = directory(controller) {
                    read(&mut details, &directory);
                }
            };
            read_from("cpu", Details::read_v1_cpu);
            read_from("cpuacct", Details::read_v1_cpuacct);
            read_from("memory", Details::read_v1_memory);
            read_from("blkio", Details::read_v1_blkio);
        }
        if let Some(pids) = directory("pids") {
            (details.threads, details.thread_limit) = (number(&pids, "pids.current"), limit(&pids, "pids.max"));
        }
        for io in &mut details.devices {
            io.device = names.entry(io.device.clone()).or_insert_with(|| self.device_path(&io.device)).clone();
        }
        details
    }

    fn device_path(&self, numbers: &str) -> String {
        let event = read(&self.root, &format!("sys/dev/block/{numbers}/uevent")).unwrap_or_default();
        let name = event.lines().find_map(|line| line.strip_prefix("DEVNAME="));
        name.map_or_else(|| numbers.to_owned(), |name| format!("/dev/{name}"))
    }
}

impl Details {
    fn read_v2(&mut self, directory: &Path) {
        let text = |name| read(directory, name).unwrap_or_default();
        let stat = text("cpu.stat");
        let time = |key| value(&stat, key).map(|microseconds| microseconds.saturating_mul(1000));
        (self.user_time, self.system_time) = (time("user_usec"), time("system_usec"));
        // cAdvisor's way back from a weight to shares.
        self.cpu_shares =
            number(directory, "cpu.weight").map(|weight| 2 + (weight.clamp(1, 10_000) - 1) * 262_142 / 9999);
        if let Some((quota, period)) = text("cpu.max").split_once(' ') {
            (self.cpu_quota, self.cpu_period) = (quota.parse().ok(), period.parse().ok());
        }
        if self.cpu_quota.is_some() {
            self.throttling = throttling(&stat, time("throttled_usec"));
        }
        self.peak_memory = number(directory, "memory.peak");
        // Without `.local`, a container's kill would count again for its pod and each cgroup above.
        let events = text("memory.events.local");
        (self.limit_hits, self.oom_kills) = (value(&events, "max"), value(&events, "oom_kill"));
        self.devices = text("io.stat").lines().filter_map(device_io).collect();
        self.cpu_pressure = pressure(&text("cpu.pressure"));
        self.memory_pressure = pressure(&text("memory.pressure"));
        self.io_pressure = pressure(&text("io.pressure"));
    }

    fn read_v1_cpu(&mut self, directory: &Path) {
        self.cpu_shares = number(directory, "cpu.shares");
        self.cpu_period = number(directory, "cpu.cfs_period_us");
        self.cpu_quota = limit(directory, "cpu.cfs_quota_us");
        if self.cpu_quota.is_some() {
            self.throttling = read(directory, "cpu.stat").and_then(|it| throttling(&it, value(&it, "throttled_time")));
        }
    }

    fn read_v1_cpuacct(&mut self, directory: &Path) {
        let stat = read(directory, "cpuacct.stat").unwrap_or_default();
        let time = |key| value(&stat, key).map(|ticks| ticks.saturating_mul(NANOSECONDS_PER_TICK));
        (self.user_time, self.system_time) = (time("user"), time("system"));
    }

    fn read_v1_memory(&mut self, directory: &Path) {
        self.peak_memory = number(directory, "memory.max_usage_in_bytes");
        self.limit_hits = number(directory, "memory.failcnt");
        self.oom_kills = read(directory, "memory.oom_control").and_then(|control| value(&control, "oom_kill"));
    }

    fn read_v1_blkio(&mut self, directory: &Path) {
        let counts = read(directory, "blkio.throttle.io_serviced_recursive").unwrap_or_default();
        let bytes = read(directory, "blkio.throttle.io_service_bytes_recursive").unwrap_or_default();
        let devices = counts.lines().filter_map(|line| {
            let device = line.split_once(" Read ")?.0;
            let (read, write) = (format!("{device} Read"), format!("{device} Write"));
            Some(DeviceIo {
                device: device.to_owned(),
                reads: value(&counts, &read)?,
                writes: value(&counts, &write)?,
                read_bytes: value(&bytes, &read)?,
                written_bytes: value(&bytes, &write)?,
            })
        });
        self.devices = devices.collect();
    }
}

fn throttling(stat: &str, time: Option<u64>) -> Option<Throttling> {
    Some(Throttling {
        periods: value(stat, "nr_periods")?,
        throttled_periods: value(stat, "nr_throttled")?,
        throttled_time: time?,
    })
}

fn device_io(line: &str) -> Option<DeviceIo> {
    Some(DeviceIo {
        device: line.split(' ').next()?.to_owned(),
        reads: field(line, "rios")?,
        writes: field(line, "wios")?,
        read_bytes: field(line, "rbytes")?,
        written_bytes: field(line, "wbytes")?,
    })
}

fn pressure(text: &str) -> Option<PsiStats> {
    let data = |kind| {
        let line = text.lines().find(|line| line.starts_with(kind))?;
        let (avg10, avg60, avg300) = (field(line, "avg10")?, field(line, "avg60")?, field(line, "avg300")?);
        Some(PsiData { total: field(line, "total")?, avg10, avg60, avg300 })
    };
    // Before Linux 5.13, the CPU has no `full` line.
    Some(PsiStats { some: data("some")?, full: data("full").unwrap_or_default() })
}

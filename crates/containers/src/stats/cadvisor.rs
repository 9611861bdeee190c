//! A reading, under the names and labels that the kubelet's cAdvisor gives it.

use std::sync::Arc;

use nodeling_agent::stats::prometheus::{Metric, seconds};
use nodeling_agent::stats::summary::PodReference;
use nodeling_agent::stats::{Body, body};

use crate::files::filesystem::Filesystem;
use crate::usage::cgroup::Memory;
use crate::usage::cgroup_details::{Details, DeviceIo};
use crate::usage::network::Interface;
use crate::usage::reading::{Cgroup, Container, Reading};

/// Where a metric's samples come from.
#[derive(Clone, Copy)]
enum Source {
    CpuTime,
    StartTime,
    LastSeen,
    PageFaults,
    Memory(fn(&Memory) -> u64),
    Count(fn(&Details) -> Option<u64>),
    Nanoseconds(fn(&Details) -> Option<u64>),
    Microseconds(fn(&Details) -> Option<u64>),
    Network(fn(&Interface) -> u64),
    Io(fn(&DeviceIo) -> u64),
    Filesystem(fn(&Filesystem) -> u64),
}

/// Each line is `TYPE NAME HELP SOURCE`, with `container_` left off the name.
macro_rules! metrics {
    ($($kind:ident $name:ident $help:literal $source:ident $(($read:expr))?;)*) => {
        &[$((Metric::$kind(concat!("container_", stringify!($name)), $help), Source::$source $(($read))?),)*]
    };
}

const METRICS: &[(Metric, Source)] = metrics! {
    counter cpu_cfs_periods_total "Quota periods in which it ran." Count(|it| Some(it.throttling?.periods));
    counter cpu_cfs_throttled_periods_total "Quota periods in which it was throttled."
        Count(|it| Some(it.throttling?.throttled_periods));
    counter cpu_cfs_throttled_seconds_total "Time for which it was throttled."
        Nanoseconds(|it| Some(it.throttling?.throttled_time));
    counter cpu_system_seconds_total "CPU time used in the kernel." Nanoseconds(|it| it.system_time);
    counter cpu_usage_seconds_total "CPU time used." CpuTime;
    counter cpu_user_seconds_total "CPU time used outside the kernel." Nanoseconds(|it| it.user_time);
    gauge fs_inodes_free "The filesystem's free inodes." Filesystem(|it| it.available.inodes);
    gauge fs_inodes_total "The filesystem's inodes." Filesystem(|it| it.capacity.inodes);
    gauge fs_limit_bytes "The filesystem's size." Filesystem(|it| it.capacity.bytes);
    counter fs_reads_bytes_total "Bytes read from the device." Io(|it| it.read_bytes);
    counter fs_reads_total "Reads from the device." Io(|it| it.reads);
    gauge fs_usage_bytes "Bytes in use on the filesystem." Filesystem(|it| it.used.bytes);
    counter fs_writes_bytes_total "Bytes written to the device." Io(|it| it.written_bytes);
    counter fs_writes_total "Writes to the device." Io(|it| it.writes);
    gauge last_seen "When it was read, as a Unix time." LastSeen;
    gauge memory_cache "Page cache, in bytes." Memory(|it| it.cache);
    counter memory_failcnt "Times that its memory reached the limit." Count(|it| it.limit_hits);
    counter memory_failures_total "Page faults." PageFaults;
    gauge memory_mapped_file "Mapped files, in bytes." Memory(|it| it.mapped_file);
    gauge memory_max_usage_bytes "The most memory that it has used." Count(|it| it.peak_memory);
    gauge memory_rss "Anonymous memory, in bytes." Memory(|it| it.rss);
    gauge memory_swap "Swap in use, in bytes." Memory(|it| it.swap);
    gauge memory_usage_bytes "Memory in use, with all of its page cache." Memory(|it| it.usage);
    gauge memory_working_set_bytes "Memory in use, less inactive page cache." Memory(|it| it.working_set);
    counter network_receive_bytes_total "Bytes received." Network(|it| it.received.bytes);
    counter network_receive_errors_total "Errors in receiving." Network(|it| it.received.errors);
    counter network_receive_packets_dropped_total "Incoming packets dropped." Network(|it| it.received.dropped);
    counter network_receive_packets_total "Packets received." Network(|it| it.received.packets);
    counter network_transmit_bytes_total "Bytes sent." Network(|it| it.sent.bytes);
    counter network_transmit_errors_total "Errors in sending." Network(|it| it.sent.errors);
    counter network_transmit_packets_dropped_total "Outgoing packets dropped." Network(|it| it.sent.dropped);
    counter network_transmit_packets_total "Packets sent." Network(|it| it.sent.packets);
    counter oom_events_total "Its processes that were killed for lack of memory." Count(|it| it.oom_kills.or(Some(0)));
    counter pressure_cpu_stalled_seconds_total "Time in which all of its tasks waited for a CPU."
        Microseconds(|it| Some(it.cpu_pressure.as_ref()?.full.total));
    counter pressure_cpu_waiting_seconds_total "Time in which some of its tasks waited for a CPU."
        Microseconds(|it| Some(it.cpu_pressure.as_ref()?.some.total));
    counter pressure_io_stalled_seconds_total "Time in which all of its tasks waited for I/O."
        Microseconds(|it| Some(it.io_pressure.as_ref()?.full.total));
    counter pressure_io_waiting_seconds_total "Time in which some of its tasks waited for I/O."
        Microseconds(|it| Some(it.io_pressure.as_ref()?.some.total));
    counter pressure_memory_stalled_seconds_total "Time in which all of its tasks waited for memory."
        Microseconds(|it| Some(it.memory_pressure.as_ref()?.full.total));
    counter pressure_memory_waiting_seconds_total "Time in which some of its tasks waited for memory."
        Microseconds(|it| Some(it.memory_pressure.as_ref()?.some.total));
    gauge processes "Processes in the cgroup itself." Count(|it| it.processes);
    gauge spec_cpu_period "The quota's period, in microseconds." Count(|it| it.cpu_period.or(Some(0)));
    gauge spec_cpu_quota "CPU time allowed in each period, in microseconds." Count(|it| it.cpu_quota);
    gauge spec_cpu_shares "Its share of a busy CPU." Count(|it| it.cpu_shares.or(Some(0)));
    gauge spec_memory_limit_bytes "Its memory limit, or 0." Memory(|it| it.limit.unwrap_or(0));
    gauge spec_memory_swap_limit_bytes "Its limit on swap, which on cgroup v1 includes memory, or 0."
        Memory(|it| it.memory_and_swap_limit.or(it.swap_limit).unwrap_or(0));
    gauge start_time_seconds "When it started, as a Unix time." StartTime;
    gauge threads "Its threads." Count(|it| it.threads);
    gauge threads_max "Its limit on threads, or 0." Count(|it| it.threads.and(it.thread_limit.or(Some(0))));
};

/// A cgroup, and what its labels are made from.
#[derive(Clone, Copy)]
struct Subject<'a> {
    cgroup: &'a Cgroup,
    pod: Option<&'a PodReference>,
    container: Option<&'a Container>,
    interfaces: &'a [Interface],
    filesystems: &'a [(String, Filesystem)],
}

pub fn render(reading: Arc<Reading>) -> Body {
    let machine = machine(&reading);
    let families = METRICS.iter().flat_map(move |&(metric, source)| {
        let reading = reading.clone();
        let parts = (0..=reading.pods.len()).map(move |part| {
            subjects(&reading, part).into_iter().map(|subject| subject.samples(metric, source)).collect::<String>()
        });
        metric.family(parts.filter(|samples| !samples.is_empty()))
    });
    body(families.chain(machine))
}

/// Part 0 is the host, and each further one a pod.
fn subjects(reading: &Reading, part: usize) -> Vec<Subject<'_>> {
    let plain = |cgroup| Subject { cgroup, pod: None, container: None, interfaces: &[], filesystems: &[] };
    let Some(pod) = part.checked_sub(1).and_then(|index| reading.pods.get(index)) else {
        let node = Subject {
            interfaces: reading.node.interfaces.as_deref().unwrap_or_default(),
            filesystems: reading.host.as_ref().map_or(&[], |host| &host.block_devices),
            ..plain(&reading.node)
        };
        return [node].into_iter().chain(reading.host.iter().flat_map(|host| host.cgroups()).map(plain)).collect();
    };
    let containers = pod.sandbox.iter().chain(&pod.containers);
    let containers = containers.map(|container| Subject { container: Some(container), ..plain(&container.cgroup) });
    let mut subjects: Vec<Subject<'_>> = pod.cgroup.iter().map(plain).chain(containers).collect();
    for subject in &mut subjects {
        subject.pod = Some(&pod.reference);
    }
    // The network is the sandbox's, or else the pod's.
    if let Some(owner) = subjects.iter_mut().rfind(|it| it.container.is_none_or(|container| container.name.is_empty()))
    {
        owner.interfaces = pod.interfaces.as_deref().unwrap_or_default();
    }
    subjects
}

impl Subject<'_> {
    fn samples(self, metric: Metric, source: Source) -> String {
        let Self { cgroup, interfaces, filesystems, .. } = self;
        let details = cgroup.details.as_deref();
        let one = |value: Option<f64>| value.map(|value| self.sample(metric, &[], value)).unwrap_or_default();
        let labelled = |label, text: &str, value: u64| self.sample(metric, &[(label, text)], value as f64);
        match source {
            Source::CpuTime => {
                cgroup.cpu_time.map(|time| self.sample(metric, &[("cpu", "total")], seconds(time))).unwrap_or_default()
            }
            Source::StartTime => one(Some(cgroup.start_time.as_second() as f64)),
            Source::LastSeen => one(Some(cgroup.time.as_second() as f64)),
            Source::PageFaults => cgroup.memory.map(|memory| self.page_faults(metric, &memory)).unwrap_or_default(),
            Source::Memory(read) => one(cgroup.memory.as_ref().map(|memory| read(memory) as f64)),
            Source::Count(read) => one(details.and_then(read).map(|count| count as f64)),
            Source::Nanoseconds(read) => one(details.and_then(read).map(seconds)),
            Source::Microseconds(read) => one(details.and_then(read).map(|time| time as f64 / 1e6)),
            Source::Network(read) => interfaces.iter().map(|it| labelled("interface", &it.name, read(it))).collect(),
            Source::Io(read) => {
                details.iter().flat_map(|it| &it.devices).map(|it| labelled("device", &it.device, read(it))).collect()
            }
            Source::Filesystem(read) => {
                filesystems.iter().map(|(name, it)| labelled("device", name, read(it))).collect()
            }
        }
    }

    /// cAdvisor gives the same figure for both scopes.
    fn page_faults(self, metric: Metric, memory: &Memory) -> String {
        let kinds = [("pgfault", memory.page_faults), ("pgmajfault", memory.major_page_faults)];
        let in_both_scopes = |(kind, count): (&str, u64)| {
            ["container", "hierarchy"]
                .map(|scope| self.sample(metric, &[("failure_type", kind), ("scope", scope)], count as f64))
        };
        kinds.into_iter().flat_map(in_both_scopes).collect()
    }

    fn sample(self, metric: Metric, more_labels: &[(&str, &str)], value: f64) -> String {
        let mut labels = vec![
            ("container", self.container.map_or("", |container| &container.name)),
            ("id", &self.cgroup.path),
            ("image", self.container.map_or("", |container| &container.run.image)),
            ("name", self.container.map_or("", |container| &container.run.id)),
            ("namespace", self.pod.map_or("", |pod| &pod.namespace)),
            ("pod", self.pod.map_or("", |pod| &pod.name)),
        ];
        labels.extend(more_labels);
        labels.sort_unstable();
        // cAdvisor gives a time with what it measures, and none with what it was told.
        let is_fixed = ["container_spec_", "container_start_time"].iter().any(|start| metric.name.starts_with(start));
        metric.sample(&labels, value, if is_fixed { None } else { Some(self.cgroup.time) })
    }
}

fn machine(reading: &Reading) -> Vec<String> {
    let Some(host) = &reading.host else { return Vec::new() };
    let (system, memory) = (&host.system, reading.node.memory);
    let identity =
        [("boot_id", &*system.boot_id), ("machine_id", &system.machine_id), ("system_uuid", &system.system_uuid)];
    let gauge = |name, help, labels: &[(&str, &str)], value: Option<u64>| {
        let metric = Metric::gauge(name, help);
        metric.family(value.map(|value| metric.sample(labels, value as f64, None)).into_iter()).collect::<String>()
    };
    let (no_use, no_size) = (reading.node.cpu_time.is_none() || memory.is_none(), host.cpus.is_none());
    vec![
        gauge("container_scrape_error", "1 if the node's use could not be read, else 0.", &[], Some(no_use.into())),
        gauge("machine_cpu_cores", "Logical CPUs.", &identity, host.cpus.map(|cpus| cpus as u64)),
        gauge("machine_memory_bytes", "The machine's memory.", &identity, memory.and_then(|it| it.limit)),
        gauge("machine_scrape_error", "1 if the machine's size could not be read, else 0.", &[], Some(no_size.into())),
        gauge("machine_swap_bytes", "The machine's swap.", &identity, memory.and_then(|it| it.swap_limit)),
    ]
}

//! What processes use, and how that compares with a target.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use nodeling::sandbox::Component;
use procfs::process::Process;

use crate::support::cluster::Cluster;

pub const MIB: f64 = 1024.0 * 1024.0;

#[derive(Default)]
pub struct Scores {
    missed: usize,
}

impl Scores {
    pub fn at_most(&mut self, what: &str, figure: f64, target: f64) {
        self.judge(what, figure, &format!("at most {target}"), figure <= target);
    }

    pub fn at_least(&mut self, what: &str, figure: f64, target: f64) {
        self.judge(what, figure, &format!("at least {target}"), figure >= target);
    }

    pub fn missing(&mut self, what: &str) {
        self.missed += 1;
        println!("MISSING {what}");
    }

    fn judge(&mut self, what: &str, figure: f64, target: &str, met: bool) {
        self.missed += usize::from(!met);
        println!("{} {what}: {figure:.3} ({target})", if met { "met   " } else { "MISSED" });
    }

    pub fn exit_code(&self) -> ExitCode {
        if self.missed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}

fn process(pid: u32) -> Process {
    Process::new(pid.cast_signed()).unwrap()
}

/// In MiB.
pub fn resident(pid: u32) -> f64 {
    process(pid).status().unwrap().vmrss.unwrap() as f64 / 1024.0
}

/// In MiB.
pub fn peak_resident(pid: u32) -> f64 {
    process(pid).status().unwrap().vmhwm.unwrap() as f64 / 1024.0
}

pub fn descriptors(pid: u32) -> usize {
    process(pid).fd_count().unwrap()
}

pub fn cpu_seconds(pid: u32) -> f64 {
    let stat = process(pid).stat().unwrap();
    (stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64
}

/// The cores that each process keeps busy while `work` runs.
pub fn cores<const N: usize>(pids: [u32; N], work: impl FnOnce()) -> [f64; N] {
    let before = pids.map(cpu_seconds);
    let seconds = timed(work);
    std::array::from_fn(|index| (cpu_seconds(pids[index]) - before[index]) / seconds)
}

/// The process IDs of etcd and the API server.
pub fn servers(cluster: &Cluster) -> [u32; 2] {
    [Component::Etcd, Component::ApiServer].map(|component| cluster.pid(component).unwrap())
}

/// In seconds.
pub fn timed(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

pub fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

pub fn idle(seconds: u64) {
    std::thread::sleep(Duration::from_secs(seconds));
}

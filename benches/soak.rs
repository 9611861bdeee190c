//! `run` through a long life in a short time.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::measure::{Scores, descriptors, idle, resident};
use crate::support::agent::Agent;
use crate::support::cluster::Cluster;
use crate::support::relay::{Layer, Relay};

const RECONNECTIONS: usize = 1000;
const HEARTBEATS_EACH: usize = 100;
const WARM_UP: usize = RECONNECTIONS / 10;

pub fn run(scores: &mut Scores) {
    let cluster = Cluster::bare();
    let relay = Relay::start(Layer::Tcp, &cluster.url());
    let mut agent = Agent::new(&cluster).config("");
    agent.kubeconfig = agent.kubeconfig.as_deref().map(|kubeconfig| relay.reroute(kubeconfig));
    let process = agent.start();
    let heartbeats = |agent: &Agent| agent.metric("nodeling_heartbeat_duration_seconds_count").unwrap() as usize;
    let (mut readings, mut sent) = (Vec::new(), heartbeats(&agent));
    for round in 1..=RECONNECTIONS {
        relay.cut();
        while sent < round * HEARTBEATS_EACH {
            // A new Lease duration is written at once, which no setting of the pace could match.
            agent = agent.config(&format!("nodeLeaseDurationSeconds: {}", 40 + sent % 1000));
            process.signal(Signal::SIGHUP);
            let (before, start) = (sent, Instant::now());
            while sent == before {
                assert!(start.elapsed() < Duration::from_secs(60), "the heartbeats have stopped");
                std::thread::sleep(Duration::from_millis(2));
                sent = heartbeats(&agent);
            }
        }
        if round % WARM_UP == 0 {
            idle(5);
            let (memory, open) = (resident(process.pid()), descriptors(process.pid()));
            println!(
                "{sent} heartbeats, {} connections: {memory:.2} MiB, {open} descriptors",
                relay.state().connections
            );
            readings.push((memory, open as f64));
        }
    }
    let (first, last) = (readings[0], readings[readings.len() - 1]);
    scores.at_least("connections", relay.state().connections as f64, RECONNECTIONS as f64);
    scores.at_most("memory at the end, over that after a tenth", last.0 / first.0, 1.05);
    scores.at_most("descriptors gained", last.1 - first.1, 0.0);
}

//! Seeded mutations of valid input. Nothing may panic, and whatever is accepted must read back from its own spelling.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use fastrand::Rng;
use nodeling_model::allocatable::Allocation;
use nodeling_model::duration;
use nodeling_model::eviction::Threshold;
use nodeling_model::machine::Hardware;
use nodeling_model::quantity::Quantity;
use nodeling_model::taint::Taint;

use super::{Defaults, Key, Layer, LayerKind, resolve};
use crate::document::Document;

const PIECES: &str = "0 1 9 . - + _ e E m Ki Ei % = < , : / h s µ é \u{202e} \u{1b} \t \n \" ' # [ ] { } & * <<: ~ -- \
    9223372036854775807 99999999999999999999999999 e-99 0x nan inf";
const QUANTITIES: [&str; 6] = ["500m", "1.5Gi", "12e6", "0.000000001", "8Ei", "-3k"];

/// `NODELING_FUZZ_ROUNDS` makes a run longer.
fn mutations(seeds: &[&str], usual_rounds: usize) -> impl Iterator<Item = String> {
    let rounds = std::env::var("NODELING_FUZZ_ROUNDS").map_or(usual_rounds, |rounds| rounds.parse().unwrap());
    let pieces: Vec<&str> = PIECES.split(' ').chain([" "]).collect();
    let mut random = Rng::with_seed(1);
    (0..rounds).map(move |_| {
        let mut text: Vec<char> = random.choice(seeds).unwrap().chars().collect();
        for _ in 0..random.usize(1..4) {
            let start = random.usize(..=text.len());
            let end = text.len().min(start + random.usize(..3));
            let piece = if random.u8(..4) == 0 { "" } else { random.choice(&pieces).unwrap() };
            text.splice(start..end, piece.chars());
        }
        text.into_iter().collect()
    })
}

/// Also checks that the mutations reach both outcomes.
fn round_trips<T: PartialEq + Debug, E: Display>(
    seeds: &[&str],
    read: fn(&str) -> Result<T, E>,
    spell: fn(&T) -> String,
) {
    let (mut accepted, mut refused) = (0, 0);
    for text in mutations(seeds, 20_000) {
        match read(&text) {
            Ok(value) => {
                assert_eq!(read(&spell(&value)).ok().as_ref(), Some(&value), "{text:?}");
                accepted += 1;
            }
            Err(why) => {
                assert!(!why.to_string().contains(char::is_control), "{text:?}");
                refused += 1;
            }
        }
    }
    assert!(accepted > 500 && refused > 500, "{accepted} accepted, {refused} refused");
}

#[test]
fn quantities() {
    round_trips(&QUANTITIES, Quantity::from_str, Quantity::to_string);
}

#[test]
fn thresholds() {
    let spell = |threshold: &Option<Threshold>| threshold.map_or("0%".to_owned(), |threshold| threshold.to_string());
    round_trips(&["10%", "99.9999%", "0.0%", "100Mi", "1e2%"], Threshold::parse, spell);
    round_trips(&["10%", "0", "100Mi"], Threshold::parse_reclaim, Threshold::to_string);
}

#[test]
fn taints() {
    round_trips(&["size=large:NoSchedule", "example.com/a.b:NoExecute"], Taint::from_str, Taint::to_string);
}

#[test]
fn durations() {
    round_trips(&["1m30s", "1.5h", "0", "2562047h47m", "300µs"], duration::parse, |time| duration::format(*time));
}

/// Resolves as `run` and `audit` do. True if the settings are usable.
fn exercise(layers: &[Layer]) -> bool {
    let hardware = Hardware { cpus: (0..4).collect(), memory: 8 << 30, storage: Some(1 << 40), ..Hardware::default() };
    let kubelet = resolve(layers, Defaults::Kubelet).settings.policy;
    let allocation = Allocation::unchecked(&hardware, &kubelet.sizing, &kubelet.eviction.hard, Default::default());
    assert!(allocation.terms.values().all(|terms| (Quantity::ZERO..=terms.capacity).contains(&terms.allocatable())));
    resolve(layers, Defaults::Nodeling).checked().is_ok_and(|resolved| resolved.configz().is_object())
}

#[test]
fn command_lines() {
    let mut seeds: Vec<String> =
        Key::ALL.iter().map(|key| format!("--{}={}", key.name(), key.default_text())).collect();
    let of_containers = Key::WITH_CONTAINERS.iter().filter(|key| key.is_for_containers());
    seeds.extend(of_containers.map(|key| format!("--runtime=cri --{}={}", key.name(), key.default_text())));
    seeds.extend(QUANTITIES.map(|amount| {
        format!(
            "--kube-reserved cpu={amount},memory={amount} --eviction-hard=memory.available<{amount},nodefs.available<5%"
        )
    }));
    seeds.push("-v2 --reserved-cpus=0-1,3 --node-ip=10.0.0.1,::1 --node_labels a=b --instance=cpu=4,memory=1Gi".into());
    let seeds: Vec<&str> = seeds.iter().map(String::as_str).collect();
    let usable = mutations(&seeds, 1500)
        .filter(|line| exercise(&[Layer::from_words(&line.split(' ').map(str::to_owned).collect::<Vec<_>>())]));
    assert!(usable.count() > 20);
}

#[test]
fn files() {
    let seeds = [
        "max-pods = 5\nnode-ip = ['::1']\n[kube-reserved]\ncpu = 0.5\n[eviction-hard]\nmemory.available = '5%'\n",
        "{kind: KubeletConfiguration, apiVersion: kubelet.config.k8s.io/v1beta1}",
        "kind: KubeletConfiguration\napiVersion: kubelet.config.k8s.io/v1beta1\nkubeReserved: &a {cpu: 1, memory: 1Gi}\n\
         systemReserved:\n  <<: *a\n  pid: ~\nregisterWithTaints:\n- key: a\n  effect: NoExecute\nmaxPods: 5\n\
         evictionSoft: {pid.available: 1%}\nevictionSoftGracePeriod: {pid.available: 1m}\nlogging: {verbosity: 2}\n",
        r#"{"kind": "KubeletConfiguration", "apiVersion": "kubelet.config.k8s.io/v1beta1", "maxPods": 5,
            "evictionHard": {"memory.available": "1e3"}, "nodeLeaseDurationSeconds": 4} {"a": [1, null]}"#,
    ];
    let usable = mutations(&seeds, 1500).filter(|text| {
        let layer = |role| Layer::from_document(&Document::from_bytes("file", text.as_str())?, role);
        [LayerKind::Main, LayerKind::DropIn]
            .map(layer)
            .into_iter()
            .collect::<Result<Vec<_>, _>>()
            .is_ok_and(|both| exercise(&both))
    });
    assert!(usable.count() > 20);
}

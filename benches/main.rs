//! Side-by-side benchmarks, on real control planes: `cargo bench -- NAME...`. `benches/footprint` has the kubelet's.

mod bare;
mod fleet;
mod inputs;
mod kwok;
mod measure;
mod plan;
mod readers;
mod soak;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/support/mod.rs"]
mod support;

use std::process::ExitCode;

use measure::Scores;

type Benchmark = fn(&mut Scores);

const BENCHMARKS: [(&str, Benchmark); 9] = [
    ("register", fleet::register),
    ("hold", fleet::hold),
    ("pods", fleet::pods),
    ("kwok", kwok::run),
    ("limit", fleet::limit),
    ("readers", readers::run),
    ("soak", soak::run),
    ("inputs", inputs::run),
    ("plan", plan::run),
];

fn main() -> ExitCode {
    let words: Vec<String> = std::env::args().skip(1).collect();
    if let Some((inputs::WEIGH, command)) = words.split_first().map(|(first, rest)| (first.as_str(), rest)) {
        return inputs::weigh(command);
    }
    // `cargo test --all-targets` runs this program too, without the flag.
    if !words.iter().any(|word| word == "--bench") {
        return ExitCode::SUCCESS;
    }
    let (names, known): (Vec<_>, _) =
        (words.iter().filter(|word| *word != "--bench").collect(), BENCHMARKS.map(|each| each.0));
    if let Some(name) = names.iter().find(|name| !known.contains(&name.as_str())) {
        eprintln!("there is no benchmark {name}; use any of: {}", known.join(" "));
        return ExitCode::from(2);
    }
    let mut scores = Scores::default();
    for (name, benchmark) in BENCHMARKS {
        if names.is_empty() || names.iter().any(|chosen| *chosen == name) {
            println!("== {name}");
            benchmark(&mut scores);
        }
    }
    scores.exit_code()
}

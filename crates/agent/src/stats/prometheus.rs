//! Prometheus text, a line at a time. The `prometheus-client` crate can write neither timestamps nor part of a page.

use std::fmt::Write;

use jiff::Timestamp;

/// A metric's name, type and description.
#[derive(Debug, Clone, Copy)]
pub struct Metric {
    pub name: &'static str,
    kind: &'static str,
    help: &'static str,
}

impl Metric {
    pub const fn counter(name: &'static str, help: &'static str) -> Self {
        Self { name, kind: "counter", help }
    }

    pub const fn gauge(name: &'static str, help: &'static str) -> Self {
        Self { name, kind: "gauge", help }
    }

    pub const fn histogram(name: &'static str, help: &'static str) -> Self {
        Self { name, kind: "histogram", help }
    }

    /// Its heading and then its samples, or nothing if it has none.
    pub fn family<I: Iterator<Item = String>>(self, samples: I) -> impl Iterator<Item = String> + use<I> {
        let Self { name, kind, help } = self;
        let mut heading = Some(format!("# HELP {name} {help}\n# TYPE {name} {kind}\n"));
        samples.map(move |sample| heading.take().unwrap_or_default() + &sample)
    }

    pub fn sample(self, labels: &[(&str, &str)], value: f64, time: Option<Timestamp>) -> String {
        let mut line = self.name.to_owned();
        for (index, (label, text)) in labels.iter().enumerate() {
            line.extend([if index == 0 { "{" } else { "," }, label, "=\""]);
            for character in text.chars() {
                match character {
                    '\n' => line.push_str("\\n"),
                    '\\' | '"' => line.extend(['\\', character]),
                    _ => line.push(character),
                }
            }
            line.push_str(if index + 1 == labels.len() { "\"}" } else { "\"" });
        }
        let _ = match time {
            Some(time) => writeln!(line, " {value} {}", time.as_millisecond()),
            None => writeln!(line, " {value}"),
        };
        line
    }
}

pub fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_labels_text_cannot_end_its_value_or_its_line() {
        let line = Metric::gauge("m", "").sample(&[("a", "x\"} 1\nother{b=\"\\"), ("c", "é")], 0.5, None);
        assert_eq!(line, concat!(r#"m{a="x\"} 1\nother{b=\"\\",c="é"} 0.5"#, "\n"));
    }
}

//! A value that changes with time, such as `100m for 1m, 900m for 2m`.

use std::time::Duration;

use nodeling_model::text::quoted;
use nodeling_model::{Invalid, duration};

/// Each step would cost a sync of every pod that follows it.
const SHORTEST_STEP: Duration = Duration::from_secs(1);

/// It repeats, unless its last step has no length.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Schedule(Box<[(u64, Option<Duration>)]>);

impl Schedule {
    pub fn parse(text: &str, value: fn(&str) -> Result<u64, Invalid>) -> Result<Self, Invalid> {
        let count = text.split(',').count();
        let step = |(index, step): (usize, &str)| match step.split_whitespace().collect::<Vec<_>>()[..] {
            [only] if index + 1 == count => Ok((value(only)?, None)),
            [first, "for", length] => match duration::parse(length)? {
                length if length >= SHORTEST_STEP => Ok((value(first)?, Some(length))),
                _ => Err(Invalid(format!("{} is too short a step; use 1s or more", quoted(length)))),
            },
            _ => Err(Invalid(format!("{} is not a value or a step; write VALUE for DURATION", quoted(step.trim())))),
        };
        text.split(',').enumerate().map(step).collect::<Result<_, _>>().map(Self)
    }

    /// The value, and how much longer it holds.
    pub fn at(&self, elapsed: Duration) -> (u64, Option<Duration>) {
        let period: Option<u128> = self.0.iter().map(|(_, length)| length.map(|it| it.as_nanos())).sum();
        let mut rest = period.map_or(elapsed, |period| Duration::from_nanos_u128(elapsed.as_nanos() % period));
        for &(value, length) in &self.0 {
            match length {
                Some(length) if rest >= length => rest -= length,
                _ => return (value, length.map(|length| length - rest)),
            }
        }
        unreachable!("what is left of a period lies in one of its steps")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Schedule, Invalid> {
        Schedule::parse(text, |word| word.parse().map_err(|_| Invalid(word.into())))
    }

    #[test]
    fn it_repeats_unless_the_last_step_is_endless() {
        let at = |text, seconds| {
            let (value, left) = parse(text).unwrap().at(Duration::from_secs(seconds));
            (value, left.map(|left| left.as_secs()))
        };
        let steps = [0, 9, 10, 29, 30, 75].map(|seconds| at("1 for 10s, 2 for 20s", seconds));
        assert_eq!(
            steps,
            [(1, 10), (1, 1), (2, 20), (2, 1), (1, 10), (2, 15)].map(|(value, left)| (value, Some(left)))
        );
        assert_eq!([9, 10, 999].map(|seconds| at("1 for 10s,2", seconds)), [(1, Some(1)), (2, None), (2, None)]);
        assert_eq!(at("7", 0), (7, None));
    }

    #[test]
    fn a_step_needs_a_value_and_a_length() {
        for text in ["", "1, 2", "1 for 0s", "1 for", "1 during 5s", "x for 5s", "1 for 5s,"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}

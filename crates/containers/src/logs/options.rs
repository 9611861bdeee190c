//! The query of a request for logs, read as the kubelet reads `PodLogOptions`.

use http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use percent_encoding::percent_decode_str;

use crate::downward::go_quoted;
use crate::log_files::Selection;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct LogOptions {
    pub follow: bool,
    pub previous: bool,
    pub tail_lines: Option<u64>,
    pub selection: Selection,
    /// `Stdout` or `Stderr`.
    single_stream: Option<String>,
}

impl LogOptions {
    pub fn parse(query: &str, now: Timestamp) -> Result<Self, (StatusCode, String)> {
        let undecodable = || (StatusCode::BAD_REQUEST, r#"{"message": "Unable to decode query."}"#.to_owned());
        let value = |name| first_value(query, name);
        let is_set = |name| value(name).is_some_and(|text| text != "0" && !text.eq_ignore_ascii_case("false"));
        let number = |text: Option<String>| text.map(|it| it.parse::<i64>().map_err(|_| undecodable())).transpose();

        // `tail` is the older name.
        let tail_lines = number(match value("tail") {
            Some(tail) if tail == "all" => None,
            Some(tail) if !tail.is_empty() => Some(tail),
            _ => value("tailLines"),
        })?;
        let (limit_bytes, since_seconds) = (number(value("limitBytes"))?, number(value("sinceSeconds"))?);
        let since_time = match value("sinceTime").as_deref() {
            None => None,
            Some("" | "null") => Some(Timestamp::MIN),
            Some(time) => Some(time.parse().map_err(|_| undecodable())?),
        };
        let single_stream = value("stream").filter(|stream| stream != "All");

        if tail_lines.is_some_and(|lines| lines < 0)
            || limit_bytes.is_some_and(|bytes| bytes < 1)
            || since_seconds.is_some_and(|seconds| seconds < 1 || since_time.is_some())
            || single_stream.as_deref().is_some_and(|it| tail_lines.is_some() || !["Stdout", "Stderr"].contains(&it))
        {
            return Err((StatusCode::UNPROCESSABLE_ENTITY, r#"{"message": "Invalid request."}"#.to_owned()));
        }
        let ago = |seconds| now.checked_sub(SignedDuration::from_secs(seconds)).unwrap_or(Timestamp::MIN);
        let (follow, tail_lines) = (is_set("follow"), tail_lines.map(i64::unsigned_abs));
        let selection = Selection {
            since: since_time.or(since_seconds.map(ago)),
            timestamps: is_set("timestamps"),
            // Lines that are written during the request must not make a tail longer.
            lines: if follow { None } else { tail_lines },
            bytes: limit_bytes.map(i64::unsigned_abs),
        };
        Ok(Self { follow, previous: is_set("previous"), tail_lines, selection, single_stream })
    }

    /// The kubelet has this behind a feature gate that is off by default.
    pub fn check_stream(&self) -> Result<(), String> {
        let Some(stream) = &self.single_stream else { return Ok(()) };
        Err(format!(
            "unable to return the given log stream: {}. nodeling returns only both together",
            go_quoted(stream)
        ))
    }
}

fn first_value(query: &str, name: &str) -> Option<String> {
    let decode = |text: &str| percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned();
    let mut pairs = query.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    pairs.find(|(key, _)| decode(key) == name).map(|(_, value)| decode(value))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(query: &str) -> Result<LogOptions, u16> {
        LogOptions::parse(query, Timestamp::from_second(100).unwrap()).map_err(|(status, _)| status.as_u16())
    }

    #[test]
    fn each_option_is_read() {
        assert_eq!(parse("follow=False&previous=0&stream=All&other=1"), Ok(LogOptions::default()));
        let options = parse("follow&previous=yes&timestamps=true&tailLines=3&tailLines=4&limitBytes=9").unwrap();
        assert_eq!((options.follow, options.previous, options.tail_lines), (true, true, Some(3)));
        assert_eq!(options.selection, Selection { since: None, timestamps: true, lines: None, bytes: Some(9) });
        assert_eq!(parse("tail=2&tailLines=3").unwrap().selection.lines, Some(2));
        assert_eq!(parse("tail=all&tailLines=3").unwrap().tail_lines, None);
        let since = |query| parse(query).unwrap().selection.since.unwrap();
        assert_eq!(since("sinceSeconds=30").as_second(), 70);
        assert_eq!(since("sinceSeconds=9223372036854775807"), Timestamp::MIN);
        assert_eq!(since("sinceTime=1970-01-01T01%3A00%3A05%2B01%3A00").as_second(), 5);
        assert!(parse("stream=Stderr").unwrap().check_stream().is_err());
    }

    #[test]
    fn bad_values_get_the_kubelets_statuses() {
        for query in ["tailLines=", "tailLines=x", "limitBytes=1.5", "sinceSeconds=99999999999999999999", "sinceTime=1"]
        {
            assert_eq!(parse(query), Err(400), "{query}");
        }
        let both = "sinceSeconds=1&sinceTime=2026-01-02T03:04:05Z";
        for query in ["tailLines=-1", "limitBytes=0", "sinceSeconds=0", both, "stream=x", "stream=Stdout&tailLines=1"] {
            assert_eq!(parse(query), Err(422), "{query}");
        }
    }
}

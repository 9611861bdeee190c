//! The parameters of exec, attach, port-forward and the summary.

use http::StatusCode;
use percent_encoding::percent_decode_str;

use super::backend::{Failure, Streams};

#[derive(Clone, Copy)]
pub struct Query<'a>(pub &'a str);

impl Query<'_> {
    pub fn all(self, name: &str) -> impl Iterator<Item = String> {
        let decode = |text: &str| percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned();
        let pairs = self.0.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        pairs.filter(move |(key, _)| decode(key) == name).map(move |(_, value)| decode(value))
    }

    pub fn is(self, name: &str, value: &str) -> bool {
        self.all(name).next().is_some_and(|first| first == value)
    }

    pub fn streams(self) -> Result<Streams, Failure> {
        let [stdin, stdout, stderr, tty] = ["input", "output", "error", "tty"].map(|name| self.is(name, "1"));
        // A terminal has one output.
        let stderr = stderr && !tty;
        if !(stdin || stdout || stderr) {
            return Err(bad_request("you must specify at least 1 of stdin, stdout, stderr"));
        }
        Ok(Streams { stdin, stdout, stderr, tty })
    }

    pub fn ports(self) -> Result<Vec<u16>, Failure> {
        let mut ports = Vec::new();
        for list in self.all("port") {
            if list.is_empty() {
                return Err(bad_request("query parameter \"port\" cannot be empty"));
            }
            for port in list.split(',') {
                match port.parse() {
                    Ok(0) => return Err(bad_request(format!("port {list:?} must be > 0"))),
                    Ok(port) => ports.push(port),
                    Err(error) => return Err(bad_request(format!("unable to parse {list:?} as a port: {error}"))),
                }
            }
        }
        if ports.is_empty() {
            return Err(bad_request("query parameter \"port\" is required"));
        }
        Ok(ports)
    }
}

fn bad_request(message: impl ToString) -> Failure {
    Failure::new(StatusCode::BAD_REQUEST, message)
}

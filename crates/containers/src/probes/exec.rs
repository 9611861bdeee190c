//! Exec probes, which must tell a slow command from a runtime that hangs.

use std::pin::pin;
use std::time::Duration;

use nodeling_model::duration;
use tokio::time::timeout;

use super::outcome::Outcome;
use crate::cri;
use crate::downward::go_quoted;

const MAX_OUTPUT_BYTES: usize = 10 << 10;
/// A runtime that works says its version within a millisecond or so.
const RUNTIME_ANSWERS_WITHIN: Duration = Duration::from_millis(250);

pub async fn probe(runtime: &cri::Client, id: &str, command: Vec<String>, limit: Duration) -> Outcome {
    let line = command.join(" ");
    let runtime_answers = async || matches!(timeout(RUNTIME_ANSWERS_WITHIN, runtime.version()).await, Ok(Ok(_)));
    let mut exec = pin!(runtime.exec_sync(id, command, Some(limit)));
    // A runtime that was stopped for a while reports a timeout once it goes on, so ask it just as the time runs out.
    let (result, answered) = match timeout(limit.saturating_sub(RUNTIME_ANSWERS_WITHIN), &mut exec).await {
        Ok(result) => (result, true),
        Err(_) => tokio::join!(exec, runtime_answers()),
    };
    match result {
        Ok(response) if response.exit_code == 0 => Outcome::Success,
        Ok(response) => {
            let output: Vec<u8> = response.stdout.into_iter().chain(response.stderr).take(MAX_OUTPUT_BYTES).collect();
            Outcome::Failure(String::from_utf8_lossy(&output).into_owned())
        }
        // The timeout can be our own, since containerd does not answer while a child of the command holds its output open.
        Err(error) if error.is_timeout() => {
            if answered && runtime_answers().await {
                let (line, limit) = (go_quoted(&line), duration::format(limit));
                Outcome::Failure(format!("command timed out: {line} timed out after {limit}"))
            } else {
                Outcome::unknown("the container runtime did not answer")
            }
        }
        Err(error) => Outcome::unknown(error.to_string()),
    }
}

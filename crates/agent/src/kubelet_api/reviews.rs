//! Asking the API server about a client, at a limited rate, and remembering its answers for a while.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ring::digest::{SHA256, digest};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::apiserver::{Api, ApiError, ThrottledErrorLog};

/// Of each kind of answer. They are kept apart, so that made-up tokens push out no real one.
const MAX_ANSWERS: usize = 256;
/// The kubelet's default of 50 requests a second.
const INTERVAL: Duration = Duration::from_millis(20);
/// The wait for a turn counts too.
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct User {
    pub username: String,
    pub uid: String,
    pub groups: Vec<String>,
    pub extra: Value,
}

/// Of a TokenReview or a SubjectAccessReview.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ReviewStatus {
    pub authenticated: bool,
    pub user: User,
    pub allowed: bool,
}

#[derive(Deserialize)]
struct Review {
    #[serde(default)]
    status: ReviewStatus,
}

pub struct ReviewKind {
    pub path: &'static str,
    /// Completes "cannot …".
    pub action: &'static str,
    pub is_yes: fn(&ReviewStatus) -> bool,
    pub keep_yes: Duration,
    pub keep_no: Duration,
}

struct Answer {
    /// A digest, so that no token is kept.
    question: [u8; 32],
    given: Instant,
    status: Arc<ReviewStatus>,
}

pub struct Reviews {
    kind: ReviewKind,
    api: watch::Receiver<Option<Api>>,
    /// Those that say yes, and those that say no. The oldest is first.
    answers: Mutex<[VecDeque<Answer>; 2]>,
    next_turn: tokio::sync::Mutex<Instant>,
    errors: ThrottledErrorLog,
}

impl Reviews {
    pub fn new(kind: ReviewKind, api: watch::Receiver<Option<Api>>) -> Self {
        let errors = ThrottledErrorLog::new(kind.action);
        Self { kind, api, answers: Mutex::default(), next_turn: Instant::now().into(), errors }
    }

    /// `None` if the API server cannot be asked.
    pub async fn ask(&self, spec: Value) -> Option<Arc<ReviewStatus>> {
        let mut question = [0; 32];
        question.copy_from_slice(digest(&SHA256, spec.to_string().as_bytes()).as_ref());
        if let Some(known) = self.recall(&question) {
            return Some(known);
        }
        let answer = tokio::time::timeout(TIMEOUT, Box::pin(self.ask_in_turn(question, spec))).await;
        answer.unwrap_or(Err(ApiError::Timeout(TIMEOUT))).inspect_err(|error| self.errors.failed(error)).ok()
    }

    async fn ask_in_turn(&self, question: [u8; 32], spec: Value) -> Result<Arc<ReviewStatus>, ApiError> {
        let api = self.api.borrow().clone();
        let api = api.ok_or_else(|| ApiError::Unreachable("the node has not joined a cluster".to_owned()))?;
        let mut next_turn = self.next_turn.lock().await;
        tokio::time::sleep_until(*next_turn).await;
        // In a burst, most ask what the first has asked.
        if let Some(known) = self.recall(&question) {
            return Ok(known);
        }
        *next_turn = Instant::now() + INTERVAL;
        drop(next_turn);

        // Within our own timeout, so that the client notices a connection that has died, and replaces it.
        let (api, object) = (api.within(TIMEOUT / 2), json!({"spec": spec}));
        let review: Review = match api.create(self.kind.path, &object).await {
            Err(ApiError::Unreachable(_) | ApiError::Timeout(_)) => api.create(self.kind.path, &object).await?,
            response => response?,
        };
        self.errors.succeeded();
        let status = Arc::new(review.status);
        let mut answers = self.fresh_answers();
        let answers = &mut answers[usize::from(!(self.kind.is_yes)(&status))];
        if answers.len() == MAX_ANSWERS {
            answers.pop_front();
        }
        answers.push_back(Answer { question, given: Instant::now(), status: status.clone() });
        Ok(status)
    }

    fn recall(&self, question: &[u8; 32]) -> Option<Arc<ReviewStatus>> {
        let answers = self.fresh_answers();
        let latest = answers.iter().flatten().filter(|answer| answer.question == *question);
        latest.max_by_key(|answer| answer.given).map(|answer| answer.status.clone())
    }

    fn fresh_answers(&self) -> MutexGuard<'_, [VecDeque<Answer>; 2]> {
        let mut answers = self.answers.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Instant::now();
        for (answers, keep) in answers.iter_mut().zip([self.kind.keep_yes, self.kind.keep_no]) {
            answers.retain(|answer| now - answer.given < keep);
        }
        answers
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::apiserver::scripted::{Reply, ScriptedServer};

    /// Says yes to `true`, never answers `null`, and says no to the rest.
    fn reviews() -> (ScriptedServer, Reviews) {
        let server = ScriptedServer::start(|request| match &request.body["spec"] {
            Value::Null => Reply::Hang,
            spec => Reply::Json(json!({"status": {"allowed": spec == true}})),
        });
        let [keep_yes, keep_no] = [300, 30].map(Duration::from_secs);
        let kind = ReviewKind { path: "/reviews", action: "ask", is_yes: |status| status.allowed, keep_yes, keep_no };
        let reviews = Reviews::new(kind, watch::channel(Some(server.api.clone())).1);
        (server, reviews)
    }

    #[tokio::test(start_paused = true)]
    async fn each_kind_of_answer_is_kept_for_its_own_time() {
        let (server, reviews) = reviews();
        for (seconds, requests) in [(0, 2), (29, 2), (2, 3), (268, 4), (2, 5)] {
            tokio::time::advance(Duration::from_secs(seconds)).await;
            for answer in [true, false] {
                assert_eq!(reviews.ask(answer.into()).await.unwrap().allowed, answer);
            }
            assert_eq!(server.requests("POST").len(), requests);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_of_refusals_is_paced_and_pushes_out_no_permission() {
        let (server, reviews) = reviews();
        reviews.ask(true.into()).await.unwrap();
        futures_util::future::join_all((0..400).map(|number| reviews.ask(number.into()))).await;
        assert_eq!(reviews.fresh_answers().each_ref().map(VecDeque::len), [1, MAX_ANSWERS]);
        reviews.ask(true.into()).await.unwrap();
        let requests = server.requests("POST");
        assert_eq!(requests.len(), 401);
        assert!(requests[400].at >= INTERVAL * 400);
    }

    #[tokio::test(start_paused = true)]
    async fn silence_is_no_answer_and_is_not_remembered() {
        let (_server, reviews) = reviews();
        assert!(reviews.ask(Value::Null).await.is_none());
        assert!(reviews.fresh_answers().iter().all(VecDeque::is_empty));
    }
}

//! A projected service account token, bound to its pod.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ServiceAccountTokenProjection;
use nodeling_agent::apiserver::{Api, ApiError, Backoff, path};
use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;

use super::failure::{Cause, Failure, api_message};
use crate::pod::WholePod;

const DEFAULT_SECONDS: i64 = 3600;
/// The kubelet renews even a long-lived token daily.
const MAX_AGE: Duration = Duration::from_secs(24 * 3600);
const MAX_JITTER: Duration = Duration::from_secs(10);
/// The rest of the volume is not updated while a request is out.
const TIMEOUT: Duration = Duration::from_secs(10);

/// It has no `Debug`, so that it cannot reach a log.
#[derive(Default)]
pub struct TokenCache {
    token: Option<Token>,
    backoff: Backoff,
}

struct Token {
    text: String,
    renew_at: Instant,
    expires_at: Instant,
    /// As the API server gave it. Empty for a token that was found on disk.
    expiration_timestamp: String,
}

/// What a token says of its own life, in seconds since 1970.
#[derive(Deserialize)]
struct Claims {
    iat: i64,
    exp: i64,
    #[serde(default, rename = "kubernetes.io")]
    kubernetes: PrivateClaims,
}

#[derive(Default, Deserialize)]
struct PrivateClaims {
    /// The API server makes a pod's default token last a year, and puts the end that was asked for here.
    warnafter: Option<i64>,
}

impl Claims {
    fn of(token: &str) -> Option<Self> {
        serde_json::from_slice(&URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok()
    }

    fn life(&self) -> Duration {
        seconds(self.kubernetes.warnafter.unwrap_or(self.exp).min(self.exp).saturating_sub(self.iat))
    }
}

/// The API server allows no life above 2^32 seconds.
fn seconds(count: i64) -> Duration {
    Duration::from_secs(count.clamp(0, 1 << 32).unsigned_abs())
}

impl Token {
    /// Deadlines count from now, so that a clock that differs from the server's cannot make a new token look old.
    fn new(text: String, life: Duration, age: Duration) -> Self {
        let renew_after = (life * 4 / 5).min(MAX_AGE).saturating_sub(MAX_JITTER.mul_f64(fastrand::f64()));
        let now = Instant::now();
        let renew_at = now + renew_after.max(MAX_JITTER).saturating_sub(age);
        Self { text, renew_at, expires_at: now + life.saturating_sub(age), expiration_timestamp: String::new() }
    }
}

impl TokenCache {
    /// With the token that an earlier agent wrote.
    pub fn holding(text: String, now: Timestamp) -> Self {
        let token = Claims::of(&text)
            .map(|claims| Token::new(text, claims.life(), seconds(now.as_second().saturating_sub(claims.iat))));
        Self { token, ..Self::default() }
    }

    pub fn renew_at(&self) -> Option<Instant> {
        self.token.as_ref().map(|token| token.renew_at)
    }

    pub fn expiration_timestamp(&self) -> Option<&str> {
        self.token.as_ref().map(|token| token.expiration_timestamp.as_str())
    }

    /// Asks for a token if one is due. The old one serves until it expires.
    pub async fn get(
        &mut self,
        api: Result<Api, ApiError>,
        pod: &WholePod,
        projection: &ServiceAccountTokenProjection,
    ) -> Result<String, Failure> {
        if let Some(token) = self.token.as_ref().filter(|token| Instant::now() < token.renew_at) {
            return Ok(token.text.clone());
        }
        let answer = async { request(&api?, pod, projection).await }.await;
        match (answer, &mut self.token) {
            (Ok(token), held) => {
                self.backoff.reset();
                Ok(held.insert(token).text.clone())
            }
            (Err(error), Some(token)) if Instant::now() < token.expires_at => {
                token.renew_at = Instant::now() + self.backoff.after(&error);
                Ok(token.text.clone())
            }
            (Err(error), held) => {
                let what = if held.is_some() { "token expired and refresh failed" } else { "failed to fetch token" };
                Err(Cause::ApiServer.failure(format!("{what}: {}", api_message(error))))
            }
        }
    }
}

async fn request(api: &Api, pod: &WholePod, projection: &ServiceAccountTokenProjection) -> Result<Token, ApiError> {
    #[derive(Deserialize)]
    struct Response {
        status: Status,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Status {
        token: String,
        #[serde(default)]
        expiration_timestamp: String,
    }
    let metadata = pod.metadata();
    let account = path::escape(pod.spec.service_account_name.as_deref().unwrap_or_default());
    let url = format!("{}/{}/serviceaccounts/{account}/token", path::NAMESPACES, path::escape(&metadata.namespace));
    let asked = projection.expiration_seconds.unwrap_or(DEFAULT_SECONDS);
    let audiences: Vec<&String> = projection.audience.iter().filter(|audience| !audience.is_empty()).collect();
    let body = json!({
        "apiVersion": "authentication.k8s.io/v1",
        "kind": "TokenRequest",
        "spec": {
            "audiences": audiences,
            "expirationSeconds": asked,
            "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": metadata.name, "uid": metadata.uid},
        },
    });
    let Response { status: Status { token, expiration_timestamp } } = api.within(TIMEOUT).create(&url, &body).await?;
    let life = Claims::of(&token).map_or(seconds(asked), |claims| claims.life());
    Ok(Token { expiration_timestamp, ..Token::new(token, life, Duration::ZERO) })
}

#[cfg(test)]
mod tests {
    use nodeling_agent::apiserver::scripted::{Reply, ScriptedServer};
    use tokio::time::advance;

    use super::*;

    /// As the API server gives a pod's default token.
    fn token(issued: i64, life: i64) -> String {
        let claims = json!({"iat": issued, "exp": issued + 31_536_000, "kubernetes.io": {"warnafter": issued + life}});
        format!("head.{}.signature", URL_SAFE_NO_PAD.encode(claims.to_string()))
    }

    fn issuing(text: &str) -> Reply {
        Reply::Json(json!({"status": {"token": text}}))
    }

    async fn get(cache: &mut TokenCache, server: &ScriptedServer) -> Result<String, String> {
        let pod = WholePod::from_yaml(
            "{metadata: {name: p, namespace: ns, uid: u}, spec: {serviceAccountName: sa, containers: []}}",
        );
        let projection = ServiceAccountTokenProjection { expiration_seconds: Some(1000), ..Default::default() };
        cache.get(Ok(server.api.clone()), &pod, &projection).await.map_err(|failure| failure.message)
    }

    #[tokio::test(start_paused = true)]
    async fn a_token_is_bound_to_the_pod_and_renewed_at_four_fifths_of_its_life() {
        let (first, second) = (token(0, 1000), token(800, 1000));
        let (server, mut cache) =
            (ScriptedServer::replying([issuing(&first), issuing(&second)]), TokenCache::default());
        assert_eq!(get(&mut cache, &server).await.unwrap(), first);
        let spec = &server.requests("POST /api/v1/namespaces/ns/serviceaccounts/sa/token")[0].body["spec"];
        assert_eq!(spec["boundObjectRef"], json!({"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "u"}));
        advance(Duration::from_secs(789)).await;
        assert_eq!(get(&mut cache, &server).await.unwrap(), first);
        advance(Duration::from_secs(11)).await;
        assert_eq!(get(&mut cache, &server).await.unwrap(), second);
    }

    #[tokio::test(start_paused = true)]
    async fn a_token_on_disk_is_kept_while_fresh_and_then_through_an_outage() {
        let (server, found) = (ScriptedServer::start(|_| Reply::Status(503, "away")), token(5000, 1000));
        let mut cache = TokenCache::holding(found.clone(), Timestamp::from_second(5700).unwrap());
        assert_eq!((get(&mut cache, &server).await.unwrap(), server.requests("").len()), (found.clone(), 0));
        advance(Duration::from_secs(100)).await;
        assert_eq!((get(&mut cache, &server).await.unwrap(), server.requests("").len()), (found, 1));
        assert!(cache.renew_at().unwrap() > Instant::now());
        advance(Duration::from_secs(200)).await;
        assert_eq!(get(&mut cache, &server).await.unwrap_err(), "token expired and refresh failed: away");
        let mut unreadable = TokenCache::holding("junk".to_owned(), Timestamp::UNIX_EPOCH);
        assert_eq!(get(&mut unreadable, &server).await.unwrap_err(), "failed to fetch token: away");
    }

    #[tokio::test(start_paused = true)]
    async fn a_long_lived_token_is_renewed_daily() {
        let cache = TokenCache::holding(token(0, 10_000_000), Timestamp::UNIX_EPOCH);
        assert!((MAX_AGE - MAX_JITTER..=MAX_AGE).contains(&(cache.renew_at().unwrap() - Instant::now())));
    }
}

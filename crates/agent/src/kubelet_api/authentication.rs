//! Who sent a request: the subject of its client certificate, or else the owner of its token.

use std::time::Duration;

use http::HeaderMap;
use http::header::AUTHORIZATION;
use rustls::pki_types::CertificateDer;
use serde_json::json;
use tokio::sync::watch;

use super::client_ca::ClientCa;
use super::reviews::{ReviewKind, Reviews, User};
use super::watched::Watched;
use crate::apiserver::Api;
use crate::settings::ApiSettings;

const ANONYMOUS: &str = "system:anonymous";
const AUTHENTICATED: &str = "system:authenticated";
const UNAUTHENTICATED: &str = "system:unauthenticated";
/// A token may be refused only because the API server has yet to hear of its pod or account.
const KEEP_REFUSAL: Duration = Duration::from_secs(10);

pub struct Authenticator {
    client_ca: Option<Watched<ClientCa>>,
    tokens: Option<Reviews>,
    anonymous: bool,
}

impl Authenticator {
    pub fn new(
        settings: &ApiSettings,
        client_ca: Option<Watched<ClientCa>>,
        api: watch::Receiver<Option<Api>>,
    ) -> Self {
        let kind = ReviewKind {
            path: "/apis/authentication.k8s.io/v1/tokenreviews",
            action: "check the tokens of the kubelet API's clients",
            is_yes: |status| status.authenticated,
            keep_yes: settings.token_cache_ttl,
            keep_no: settings.token_cache_ttl.min(KEEP_REFUSAL),
        };
        let tokens = settings.token_webhook.then(|| Reviews::new(kind, api));
        Self { client_ca, tokens, anonymous: settings.anonymous }
    }

    /// A request whose credentials were refused is never taken for an anonymous one.
    pub async fn authenticate(&self, chain: &[CertificateDer<'static>], headers: &HeaderMap) -> Option<User> {
        let mut is_refused = false;
        if let (Some(client_ca), [certificate, intermediates @ ..]) = (&self.client_ca, chain) {
            match client_ca.get().await.subject_of(certificate, intermediates) {
                Ok(user) => return Some(as_authenticated(user)),
                // Any client could flood the log.
                Err(error) => tracing::debug!("a client's certificate is refused: {error}"),
            }
            is_refused = true;
        }
        if let (Some(tokens), Some(token)) = (&self.tokens, bearer_token(headers)) {
            let status = tokens.ask(json!({"token": token})).await?;
            return status.authenticated.then(|| as_authenticated(status.user.clone()));
        }
        if is_refused || !self.anonymous {
            return None;
        }
        Some(User { username: ANONYMOUS.to_owned(), groups: vec![UNAUTHENTICATED.to_owned()], ..User::default() })
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let mut words = headers.get(AUTHORIZATION)?.to_str().ok()?.split(' ');
    let (scheme, token) = (words.next()?, words.next()?);
    (scheme.eq_ignore_ascii_case("bearer") && !token.is_empty()).then_some(token)
}

fn as_authenticated(mut user: User) -> User {
    if user.username != ANONYMOUS && !user.groups.iter().any(|group| group == AUTHENTICATED || group == UNAUTHENTICATED)
    {
        user.groups.push(AUTHENTICATED.to_owned());
    }
    user
}

//! What a plugin with `tokenAttributes` is told of the pod's service account.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use k8s_openapi::api::core::v1::ServiceAccountTokenProjection;
use nodeling_agent::apiserver::{Api, path};
use serde_json::{Map, Value, json};
use tokio::time::{Instant, sleep};

use super::config::TokenAttributes;
use crate::pod::WholePod;
use crate::volumes::TokenCache;

/// A node's right to a pod's service account arrives a moment after the pod does.
const AUTHORIZATION_LAG: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Account {
    pub token: String,
    pub annotations: Map<String, Value>,
    /// Pulls share an answer only if this is the same.
    pub scope: String,
}

/// Each by its pod's UID and its account's, until it is due for renewal.
#[derive(Default)]
pub struct Tokens(Mutex<Vec<(String, TokenCache)>>);

impl Tokens {
    /// `None` if the account lacks a required annotation, and so has not asked for this plugin.
    pub async fn account(
        &self,
        api: &Api,
        attributes: &TokenAttributes,
        pod: &WholePod,
        name: &str,
    ) -> Result<Option<Account>, String> {
        let began = Instant::now();
        loop {
            match self.fetch(api, attributes, pod, name).await {
                Err(_) if began.elapsed() < AUTHORIZATION_LAG => sleep(RETRY_PAUSE).await,
                outcome => return outcome,
            }
        }
    }

    async fn fetch(
        &self,
        api: &Api,
        attributes: &TokenAttributes,
        pod: &WholePod,
        name: &str,
    ) -> Result<Option<Account>, String> {
        let namespace = &pod.metadata().namespace;
        let url = format!("{}/{}/serviceaccounts/{}", path::NAMESPACES, path::escape(namespace), path::escape(name));
        let account: Value =
            api.within(TIMEOUT).get(&url).await.map_err(|error| format!("cannot get the service account: {error}"))?;
        let (uid, present) = (&account["metadata"]["uid"], &account["metadata"]["annotations"]);
        if attributes.required_annotations.iter().any(|key| present.get(key).is_none()) {
            return Ok(None);
        }
        let mut annotations = Map::new();
        for key in attributes.required_annotations.iter().chain(&attributes.optional_annotations) {
            annotations.extend(present.get(key).map(|value| (key.clone(), value.clone())));
        }

        let key = format!("{}/{uid}", pod.metadata().uid);
        let mut held = self.take(&key);
        let audience = Some(attributes.audience.clone());
        let token =
            held.get(Ok(api.clone()), pod, &ServiceAccountTokenProjection { audience, ..Default::default() }).await;
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push((key, held));
        let token = token.map_err(|failure| failure.message)?;
        let scope = json!([namespace, name, uid, annotations, attributes.cache_by_token.then_some(&token)]).to_string();
        Ok(Some(Account { token, annotations, scope }))
    }

    fn take(&self, key: &str) -> TokenCache {
        let mut tokens = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        tokens.retain(|(_, token)| token.renew_at().is_some_and(|due| due > Instant::now()));
        let place = tokens.iter().position(|(known, _)| known == key);
        place.map(|place| tokens.swap_remove(place).1).unwrap_or_default()
    }
}

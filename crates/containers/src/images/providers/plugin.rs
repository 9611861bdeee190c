//! One run of a plugin. All that it prints may be secret, so no error quotes any of it.

use std::time::Duration;

use nodeling_model::duration;
use serde_json::{Value, json};
use tokio::process::Command;
use tokio::time::timeout;

use super::account::Account;
use super::config::ProviderConfig;
use crate::images::keyring::{Keyring, split_host};
use crate::program;

const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Response {
    pub keyring: Keyring,
    /// One of the repository's `cache_keys`.
    pub cache_key: String,
    pub cache_duration: Duration,
}

/// What an answer is kept under for the `cacheKeyType`s `Image`, `Registry` and `Global`.
pub fn cache_keys(repository: &str) -> [&str; 3] {
    [repository, split_host(repository).0, ""]
}

pub async fn run(config: &ProviderConfig, repository: &str, account: Option<&Account>) -> Result<Response, String> {
    let mut request =
        json!({"apiVersion": config.api_version, "kind": "CredentialProviderRequest", "image": repository});
    if let Some(Account { token, annotations, .. }) = account {
        request["serviceAccountToken"] = token.as_str().into();
        if !annotations.is_empty() {
            request["serviceAccountAnnotations"] = annotations.clone().into();
        }
    }
    let mut command = Command::new(&config.program);
    command.args(&config.args).envs(config.env.iter().map(|(name, value)| (name, value)));
    let output = timeout(TIMEOUT, program::run(command, format!("{request}\n").as_bytes())).await;
    let output = output.map_err(|_| "it did not finish in a minute")?.map_err(|error| error.to_string())?;
    if !output.status.success() {
        return Err(format!("it ended with {}; run it by hand to see why", program::describe(output.status)));
    }
    let response = decode(config, repository, &output.stdout)?;
    // Other pods would get this one's token from the cache.
    if config.token.as_ref().is_some_and(|attributes| !attributes.cache_by_token)
        && account.is_some_and(|account| response.keyring.has_password(&account.token))
    {
        return Err("it gave the pod's token as a password, which needs cacheType: Token".to_owned());
    }
    Ok(response)
}

fn decode(config: &ProviderConfig, repository: &str, output: &[u8]) -> Result<Response, String> {
    let response: Value = serde_json::from_slice(output).map_err(|_| "its output is not JSON")?;
    if response["kind"] != "CredentialProviderResponse" || response["apiVersion"] != config.api_version {
        return Err(format!("its output is not a CredentialProviderResponse of {}", config.api_version));
    }
    let key_type = ["Image", "Registry", "Global"].iter().position(|name| response["cacheKeyType"] == *name);
    let cache_key = cache_keys(repository)[key_type.ok_or("its cacheKeyType is not Image, Registry or Global")?];
    let cache_duration = match &response["cacheDuration"] {
        Value::Null => config.default_cache_duration,
        // A plugin that subtracts a margin from a token's life can end up below zero.
        Value::String(text) if text.starts_with('-') => Duration::ZERO,
        other => other.as_str().and_then(|text| duration::parse(text).ok()).ok_or("its cacheDuration is not valid")?,
    };
    let mut keyring = Keyring::default();
    keyring
        .add_registries(&response["auth"])
        .map_err(|_| "its auth is not a username and password for each registry")?;
    Ok(Response { keyring, cache_key: cache_key.to_owned(), cache_duration })
}

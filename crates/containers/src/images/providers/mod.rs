//! Image credential providers: programs on the host that give passwords for registries.

mod account;
mod config;
mod plugin;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use nodeling_agent::apiserver::Api;
use nodeling_agent::error::{Error, Result};
use nodeling_agent::settings::ContainerSettings;
use nodeling_model::text::printable;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use self::account::{Account, Tokens};
use self::config::ProviderConfig;
use super::keyring::{Keyring, key_matches};
use crate::cri::AuthConfig;
use crate::files::blocking;
use crate::pod::WholePod;

#[derive(Default)]
pub struct Providers(Vec<Provider>);

struct Provider {
    config: ProviderConfig,
    tokens: Tokens,
    answers: Mutex<Answers>,
}

/// One run of the plugin, for which several pulls may wait.
type Run = OnceCell<Result<Keyring, String>>;

#[derive(Default)]
struct Answers {
    cached: Vec<(Key, Instant, Keyring)>,
    running: Vec<(Key, Weak<Run>)>,
}

#[derive(PartialEq)]
struct Key {
    images: String,
    /// Empty without a service account.
    scope: String,
}

impl Providers {
    /// It runs no plugin.
    pub async fn of(settings: &ContainerSettings) -> Result<Self> {
        let Some(paths) = settings.image_credential_providers.clone() else { return Ok(Self::default()) };
        blocking(move || Ok(Self::read(&paths.config, &paths.bin_dir))).await.map_err(Error::runtime)?
    }

    fn read(config: &Path, bin_dir: &Path) -> Result<Self> {
        let mut providers = Vec::new();
        for config in config::read(config, bin_dir)? {
            let (name, images) = (&config.name, config.match_images.join(", "));
            tracing::info!("the image credential provider {name} serves {}", printable(&images));
            providers.push(Provider { config, tokens: Tokens::default(), answers: Mutex::default() });
        }
        Ok(Self(providers))
    }

    /// In the order to try them. As under the kubelet, a plugin that fails is logged, and the pull goes on without it.
    pub async fn lookup(
        &self,
        api: &(dyn Fn() -> Result<Api, String> + Sync),
        pod: &WholePod,
        repository: &str,
    ) -> Vec<AuthConfig> {
        let mut all = Keyring::default();
        for provider in &self.0 {
            match Box::pin(provider.provide(api, pod, repository)).await {
                Ok(keyring) => all.merge(keyring),
                Err(why) => tracing::warn!(
                    "pod {}: the image credential provider {} gave no password for {repository}: {}",
                    pod.describe(),
                    provider.config.name,
                    printable(&why)
                ),
            }
        }
        all.lookup(repository)
    }
}

impl Provider {
    async fn provide(
        &self,
        api: &(dyn Fn() -> Result<Api, String> + Sync),
        pod: &WholePod,
        repository: &str,
    ) -> Result<Keyring, String> {
        if !self.config.match_images.iter().any(|pattern| key_matches(pattern, repository)) {
            return Ok(Keyring::default());
        }
        let account = match (&self.config.token, pod.spec.service_account_name.as_deref().unwrap_or_default()) {
            (Some(attributes), "") if attributes.require_service_account => return Ok(Keyring::default()),
            (None, _) | (_, "") => None,
            (Some(attributes), name) => match self.tokens.account(&api()?, attributes, pod, name).await? {
                None => return Ok(Keyring::default()),
                account => account,
            },
        };
        let key = |images: &str| Key {
            images: images.to_owned(),
            scope: account.as_ref().map(|Account { scope, .. }| scope.clone()).unwrap_or_default(),
        };
        let run = {
            let mut answers = self.answers();
            if let Some(keyring) = plugin::cache_keys(repository).iter().find_map(|it| answers.cached(&key(it))) {
                return Ok(keyring);
            }
            answers.run(key(repository))
        };
        // If the pod that started the run goes, the next that waits starts another.
        let answer = run.get_or_init(|| async {
            let response = plugin::run(&self.config, repository, account.as_ref()).await?;
            if !response.cache_duration.is_zero() {
                let (key, mut answers) = (key(&response.cache_key), self.answers());
                answers.cached.retain(|(known, ..)| *known != key);
                answers.cached.push((key, Instant::now() + response.cache_duration, response.keyring.clone()));
            }
            Ok(response.keyring)
        });
        answer.await.clone()
    }

    /// Without those that have expired.
    fn answers(&self) -> MutexGuard<'_, Answers> {
        let (mut answers, now) = (self.answers.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
        answers.cached.retain(|(_, expiry, _)| *expiry > now);
        answers.running.retain(|(_, run)| run.strong_count() > 0);
        answers
    }
}

impl Answers {
    fn cached(&self, key: &Key) -> Option<Keyring> {
        self.cached.iter().find(|(known, ..)| known == key).map(|(.., keyring)| keyring.clone())
    }

    /// The one that is under way, or else a new one.
    fn run(&mut self, key: Key) -> Arc<Run> {
        let under_way = self.running.iter().find(|(known, _)| *known == key).and_then(|(_, run)| run.upgrade());
        under_way.unwrap_or_else(|| {
            let run = Arc::default();
            self.running.push((key, Arc::downgrade(&run)));
            run
        })
    }
}

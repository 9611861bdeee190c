//! Pull policies and pulls, with the kubelet's reasons and Events.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use nodeling_model::event::Event;
use tokio::time::Instant;

use super::back_off::PullBackOff;
use super::keyring::Keyring;
use super::limits::PullLimits;
use super::providers::Providers;
use super::reference::Reference;
use crate::cluster::PodObjects;
use crate::dependencies::Dependencies;
use crate::downward::go_quoted;
use crate::pod::{Waiting, WholePod};
use crate::{cri, files};

/// How long `ErrImagePull` shows before `ImagePullBackOff` does.
const ERROR_SHOWN_FOR: Duration = Duration::from_secs(5);
/// Someone may load the image by hand, and the runtime tells nobody.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(10);
/// The usual cause is a runtime that is restarting.
const INSPECT_AGAIN_AFTER: Duration = Duration::from_secs(3);
/// Only a change to the pod mends a name. This keeps the Event from expiring.
const INVALID_NAME_REPEATS_AFTER: Duration = Duration::from_mins(5);

pub struct ImageManager {
    dependencies: Arc<Dependencies>,
    limits: PullLimits,
    back_off: PullBackOff,
    providers: Providers,
}

pub struct ImageRequest<'a> {
    pub pod: &'a WholePod,
    pub index: usize,
    pub sandbox: &'a cri::PodSandboxConfig,

    pub objects: &'a PodObjects,
}

pub struct ImageFailure {
    pub waiting: Waiting,
    /// When to call again, unless the pod or one of its objects changes sooner.
    pub retry_after: Duration,
}

impl ImageManager {
    pub fn new(dependencies: Arc<Dependencies>, providers: Providers) -> Self {
        Self {
            limits: PullLimits::new(&dependencies.settings),
            back_off: PullBackOff::default(),
            providers,
            dependencies,
        }
    }

    /// One attempt, with its Events. Returns the reference to create the container from. Dropping it cancels a pull.
    pub async fn ensure(&self, request: &ImageRequest<'_>) -> Result<String, ImageFailure> {
        let result = self.find_or_pull(request).await;
        if let Err(failure) = &result {
            self.warning(request, "Failed", format!("Error: {}", failure.waiting.reason));
        }
        result
    }

    async fn find_or_pull(&self, request: &ImageRequest<'_>) -> Result<String, ImageFailure> {
        let container = request.pod.container(request.index);
        let image = container.image.as_deref().unwrap_or_default();
        let policy = container.image_pull_policy.as_deref();
        let quoted = go_quoted(image);
        let refuse = |event, reason, message: String, retry_after| {
            self.warning(request, event, message.clone());
            failure(reason, message, retry_after)
        };

        let secrets = self.pull_secrets(request).await;
        let reference = Reference::parse(image).map_err(|error| {
            let message =
                format!("Failed to apply default image tag {quoted}: couldn't parse image name {quoted}: {error}");
            refuse("InspectFailed", "InvalidImageName", message, INVALID_NAME_REPEATS_AFTER)
        })?;
        if policy != Some("Always") {
            let present = self.dependencies.cri.image_status(&reference.image).await.map_err(|error| {
                // The kubelet leaves the name empty too.
                let message = format!("Failed to inspect image \"\": {error}");
                refuse("InspectFailed", "ImageInspectError", message, INSPECT_AGAIN_AFTER)
            })?;
            if let Some(present) = present {
                self.normal(request, "Pulled", format!("Container image {quoted} already present on machine"));
                return Ok(present.id);
            }
        }
        if policy == Some("Never") {
            let message = format!("Container image {quoted} is not present with pull policy of Never");
            return Err(refuse("ErrImageNeverPull", "ErrImageNeverPull", message, LOOK_AGAIN_AFTER));
        }
        let key = format!("{}_{image}", request.pod.metadata().uid);
        if let Some((remaining, error)) = self.back_off.remaining(&key, Instant::now()) {
            let message = format!("Back-off pulling image {quoted}");
            self.normal(request, "BackOff", message.clone());
            return Err(failure("ImagePullBackOff", format!("{message}: {error}"), remaining.min(LOOK_AGAIN_AFTER)));
        }

        self.normal(request, "Pulling", format!("Pulling image {quoted}"));
        let pull = async {
            let credentials = self.credentials(request.pod, &secrets, &reference.repository).await?;
            self.pull(request, &reference, credentials, &quoted).await
        };
        pull.await.map_err(|error| {
            self.warning(request, "Failed", format!("Failed to pull image {quoted}: {error}"));
            let (reason, message) = classify(image, error);
            self.back_off.record_failure(&key, format!("{reason}: {message}"), Instant::now());
            failure(reason, message, ERROR_SHOWN_FOR)
        })
    }

    async fn pull_secrets(&self, request: &ImageRequest<'_>) -> Vec<Arc<Secret>> {
        let (mut found, mut missing) = (Vec::new(), Vec::new());
        for secret in request.pod.spec.image_pull_secrets.iter().flatten() {
            if secret.name.is_empty() {
                continue;
            }
            match request.objects.secret(&secret.name).await {
                Ok(secret) => found.push(secret),
                Err(_) => missing.push(secret.name.as_str()),
            }
        }
        if !missing.is_empty() {
            let message = format!(
                "Unable to retrieve some image pull secrets ({}); attempting to pull the image may not succeed.",
                missing.join(", ")
            );
            let event = Event::warning(request.pod.involved_object(), "FailedToRetrieveImagePullSecret", message);
            self.dependencies.recorder.record(event);
        }
        found
    }

    async fn pull(
        &self,
        request: &ImageRequest<'_>,
        reference: &Reference,
        credentials: Vec<cri::AuthConfig>,
        quoted: &str,
    ) -> Result<String, String> {
        let queued = Instant::now();
        let _turn = self.limits.admit().await.ok_or("pull QPS exceeded")?;
        let started = Instant::now();
        let spec = cri::ImageSpec {
            image: reference.image.clone(),
            annotations: request.pod.annotations.clone(),
            ..cri::ImageSpec::default()
        };
        let mut pull =
            cri::PullImageRequest { image: Some(spec), auth: None, sandbox_config: Some(request.sandbox.clone()) };
        let mut credentials = credentials.into_iter();
        let mut errors = Vec::new();
        let image_ref = loop {
            pull.auth = credentials.next();
            let error = match self.dependencies.cri.pull_image(&pull).await {
                Ok(image_ref) => break image_ref,
                Err(error) if error.code() == tonic::Code::Unknown => error.message().to_owned(),
                Err(error) => error.to_string(),
            };
            if !errors.contains(&error) {
                errors.push(error);
            }
            if credentials.as_slice().is_empty() {
                return Err(if errors.len() == 1 { errors.remove(0) } else { format!("[{}]", errors.join(", ")) });
            }
        };
        let status = self.dependencies.cri.image_status(&reference.image).await;
        let size = status.ok().flatten().map_or(0, |image| image.size);
        let (pulling, in_all) = (go_duration(started.elapsed()), go_duration(queued.elapsed()));
        let message = format!(
            "Successfully pulled image {quoted} in {pulling} ({in_all} including waiting). Image size: {size} bytes."
        );
        self.normal(request, "Pulled", message);
        Ok(image_ref)
    }

    /// The pod's, then those in the node's files, and then the plugins'.
    async fn credentials(
        &self,
        pod: &WholePod,
        secrets: &[Arc<Secret>],
        repository: &str,
    ) -> Result<Vec<cri::AuthConfig>, String> {
        let mut keyring = Keyring::default();
        for secret in secrets {
            keyring.add_secret(secret).map_err(|problem| {
                let name = secret.metadata.name.as_deref().unwrap_or_default();
                format!("the image pull secret \"{name}\" cannot be read: {problem}")
            })?;
        }
        let root_dir = self.dependencies.paths.root.clone();
        let of_node = files::blocking(move || Ok(Keyring::of_node(&root_dir))).await.unwrap_or_default();
        let api = || self.dependencies.cluster.api().map_err(|error| error.to_string());
        let of_plugins = self.providers.lookup(&api, pod, repository).await;
        Ok([keyring.lookup(repository), of_node.lookup(repository), of_plugins].concat())
    }

    fn normal(&self, request: &ImageRequest<'_>, reason: &str, message: String) {
        self.dependencies.recorder.record(request.pod.normal(request.index, reason, message));
    }

    fn warning(&self, request: &ImageRequest<'_>, reason: &str, message: String) {
        self.dependencies.recorder.record(request.pod.warning(request.index, reason, message));
    }
}

fn failure(reason: &'static str, message: String, retry_after: Duration) -> ImageFailure {
    ImageFailure { waiting: Waiting { reason, message }, retry_after }
}

/// The CRI has two errors with a reason of their own, which CRI-O gives.
fn classify(image: &str, error: String) -> (&'static str, String) {
    for (reason, cause) in [
        ("RegistryUnavailable", "the registry is unavailable"),
        ("SignatureValidationFailed", "the signature validation failed"),
    ] {
        if let Some(detail) = error.strip_prefix(reason) {
            return (reason, format!("image pull failed for {image} because {cause}{detail}"));
        }
    }
    ("ErrImagePull", error)
}

/// As Go writes a duration in whole milliseconds.
fn go_duration(duration: Duration) -> String {
    let (seconds, millis) = (duration.as_secs(), duration.subsec_millis());
    let fraction = format!(".{millis:03}");
    let last = format!("{}{}s", seconds % 60, fraction.trim_end_matches('0').trim_end_matches('.'));
    match seconds {
        0 if millis > 0 => format!("{millis}ms"),
        0..60 => last,
        60..3600 => format!("{}m{last}", seconds / 60),
        _ => format!("{}h{}m{last}", seconds / 3600, seconds / 60 % 60),
    }
}

#[cfg(test)]
mod tests;

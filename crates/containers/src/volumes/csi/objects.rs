//! What a CSI volume needs from the API server: its driver's CSIDriver, its VolumeAttachment and its Secrets.
//!
//! They are asked for when a driver is about to be called, so a node holds no watch for them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use nodeling_agent::apiserver::{Api, path};
use serde::Deserialize;
use serde_json::Value;

use super::PLUGIN;
use crate::volumes::csi_source::{CsiSource, Map, SecretReference};
use crate::volumes::failure::api_message;

const STORAGE: &str = "/apis/storage.k8s.io/v1";

/// The default is what holds for a driver that has no CSIDriver.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DriverSpec {
    pub attach_required: Option<bool>,
    pub pod_info_on_mount: bool,
    pub volume_lifecycle_modes: Option<Vec<String>>,
    pub fs_group_policy: String,
    pub token_requests: Vec<TokenRequest>,
    pub requires_republish: bool,
    pub se_linux_mount: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TokenRequest {
    pub audience: String,
    pub expiration_seconds: Option<i64>,
}

impl DriverSpec {
    pub async fn get(api: &Api, driver: &str) -> Result<Self, String> {
        match api.get::<Value>(&format!("{STORAGE}/csidrivers/{}", path::escape(driver))).await {
            Ok(object) => Self::deserialize(&object["spec"]).map_err(|error| error.to_string()),
            Err(error) if error.is_not_found() => Ok(Self::default()),
            Err(error) => Err(api_message(error)),
        }
        .map_err(|why| format!("{PLUGIN}: failed to get CSIDriver {driver}: {why}"))
    }

    pub fn attaches(&self) -> bool {
        self.attach_required != Some(false)
    }

    pub fn check_lifecycle_mode(&self, source: &CsiSource) -> Result<(), String> {
        let (mode, driver) = (source.lifecycle_mode(), &source.driver);
        let why = match &self.volume_lifecycle_modes {
            None if source.inline => "no CSIDriver object".to_owned(),
            Some(modes) if !modes.iter().any(|it| it == mode) => format!("only supports [\"{}\"]", modes.join("\" \"")),
            _ => return Ok(()),
        };
        Err(format!(
            "{PLUGIN}: mounter.SetupAt failed to check volume lifecycle mode: \
             volume mode {mode:?} not supported by driver {driver} ({why})"
        ))
    }
}

/// What the driver's controller said when it attached the volume to this node.
pub async fn publish_context(api: &Api, source: &CsiSource, node: &str) -> Result<Map, String> {
    let (handle, name) = (&source.volume_handle, source.attachment_name(node));
    let attachment: Value = api.get(&format!("{STORAGE}/volumeattachments/{name}")).await.map_err(|error| {
        format!("volume {handle} has GET error for volume attachment {name}: {}", api_message(error))
    })?;
    let status = &attachment["status"];
    if !attachment["metadata"]["deletionTimestamp"].is_null() {
        Err("volume attachment is being deleted".to_owned())
    } else if status["attached"] == true {
        Ok(strings(&status["attachmentMetadata"]).map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
    } else if let Some(message) = status["attachError"]["message"].as_str() {
        Err(message.to_owned())
    } else {
        Err(format!("volume {handle} is not attached for volume attachment {name}"))
    }
}

/// Empty without a reference. `field` names the reference, as in `NodeStageSecretRef`.
pub async fn secrets(api: &Api, reference: &Option<SecretReference>, field: &str) -> Result<Map, String> {
    let Some(SecretReference { namespace, name }) = reference else {
        return Ok(Map::new());
    };
    let failed = |why: String| format!("fetching {field} {namespace}/{name} failed: {PLUGIN}: {why}");
    let url = format!("{}/{}/secrets/{}", path::NAMESPACES, path::escape(namespace), path::escape(name));
    let secret: Value = api.get(&url).await.map_err(|error| {
        let why = api_message(error);
        failed(format!("failed to find the secret {name} in the namespace {namespace} with error: {why}"))
    })?;
    let mut secrets = Map::new();
    for (key, value) in strings(&secret["data"]) {
        let text = STANDARD.decode(value).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        let text = text.ok_or_else(|| failed(format!("the value of {key:?} is not UTF-8, which CSI requires")))?;
        secrets.insert(key.to_owned(), text);
    }
    Ok(secrets)
}

fn strings(object: &Value) -> impl Iterator<Item = (&str, &str)> {
    object.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value.as_str().unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use nodeling_agent::apiserver::scripted::{Reply, ScriptedServer};
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn only_a_finished_attachment_gives_a_publish_context() {
        let attached = json!({"attached": true, "attachmentMetadata": {"lun": "3"}});
        let cases = [
            (json!({"status": attached}), "{\"lun\": \"3\"}"),
            (json!({"status": attached, "metadata": {"deletionTimestamp": "now"}}), "is being deleted"),
            (json!({"status": {"attached": false, "attachError": {"message": "no room"}}}), "no room"),
            (json!({"status": {"attached": false}}), "is not attached for volume attachment csi-"),
        ];
        for (attachment, expected) in cases {
            let api = ScriptedServer::replying([Reply::Json(attachment)]).api;
            let found = format!("{:?}", publish_context(&api, &CsiSource::default(), "n").await);
            assert!(found.contains(expected), "{found}");
        }
    }

    #[tokio::test]
    async fn a_secret_that_is_not_text_is_named_by_its_key_alone() {
        let api = ScriptedServer::replying([Reply::Json(json!({"data": {"key": "/w=="}}))]).api;
        let reference = Some(SecretReference { namespace: "ns".to_owned(), name: "s".to_owned() });
        assert_eq!(
            secrets(&api, &reference, "Field").await.unwrap_err(),
            "fetching Field ns/s failed: kubernetes.io/csi: the value of \"key\" is not UTF-8, which CSI requires"
        );
    }
}

//! Registry passwords from Docker's two file formats, and which of them go with an image.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;

use crate::cri::AuthConfig;

/// Passwords by `HOST[:PORT][/PATH]`.
#[derive(Clone, Default)]
pub struct Keyring(BTreeMap<String, Vec<AuthConfig>>);

#[derive(Clone, Copy)]
enum Format {
    /// `config.json`, with the registries under `auths`.
    ConfigJson,
    /// `.dockercfg`, with the registries at the top.
    Dockercfg,
}

impl Keyring {
    /// The first readable file in the places where the kubelet looks.
    pub fn of_node(root_dir: &Path) -> Self {
        let homes = std::env::var_os("HOME").map(PathBuf::from).into_iter().chain(["/".into()]);
        let mut files = Vec::new();
        for (name, in_home, format) in [
            ("config.json", ".docker/config.json", Format::ConfigJson),
            (".dockercfg", ".dockercfg", Format::Dockercfg),
        ] {
            files.extend([(root_dir.join(name), format), (name.into(), format)]);
            files.extend(homes.clone().map(|home| (home.join(in_home), format)));
        }
        for (path, format) in files {
            let Ok(content) = std::fs::read(&path) else { continue };
            let mut keyring = Self::default();
            match keyring.add(&content, format) {
                Ok(()) => return keyring,
                Err(problem) => tracing::warn!("Ignoring the registry passwords in {}: {problem}", path.display()),
            }
        }
        Self::default()
    }

    /// A Secret of any other type adds nothing.
    pub fn add_secret(&mut self, secret: &Secret) -> Result<(), &'static str> {
        let (key, format) = match secret.type_.as_deref() {
            Some("kubernetes.io/dockerconfigjson") => (".dockerconfigjson", Format::ConfigJson),
            Some("kubernetes.io/dockercfg") => (".dockercfg", Format::Dockercfg),
            _ => return Ok(()),
        };
        match secret.data.as_ref().and_then(|data| data.get(key)) {
            Some(content) if !content.0.is_empty() => self.add(&content.0, format),
            _ => Ok(()),
        }
    }

    /// An error quotes nothing of the content.
    fn add(&mut self, content: &[u8], format: Format) -> Result<(), &'static str> {
        let content = content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content);
        let document: Value = serde_json::from_slice(content).map_err(|_| "it is not JSON")?;
        let registries = match format {
            Format::ConfigJson => member(&document, "auths")?,
            Format::Dockercfg => &document,
        };
        self.add_registries(registries)
    }

    pub fn add_registries(&mut self, registries: &Value) -> Result<(), &'static str> {
        for (url, entry) in members(registries)? {
            self.0.entry(key(url)).or_default().push(credentials(entry)?);
        }
        Ok(())
    }

    /// For one registry, the other's passwords come after this one's.
    pub fn merge(&mut self, other: Self) {
        for (key, entries) in other.0 {
            self.0.entry(key).or_default().extend(entries);
        }
    }

    pub fn has_password(&self, password: &str) -> bool {
        self.0.values().flatten().any(|entry| entry.password == password)
    }

    /// In the order to try them: a longer path before a shorter one, and a name before a wildcard.
    pub fn lookup(&self, repository: &str) -> Vec<AuthConfig> {
        let matching = self.0.iter().rev().filter(|(key, _)| key_matches(key, repository));
        let found: Vec<_> = matching.flat_map(|(_, entries)| entries).cloned().collect();
        if found.is_empty() && repository.starts_with("docker.io/") {
            return self.0.get("index.docker.io").cloned().unwrap_or_default();
        }
        found
    }
}

fn members(value: &Value) -> Result<impl Iterator<Item = (&String, &Value)>, &'static str> {
    if !value.is_object() && !value.is_null() {
        return Err("it is not laid out as `docker login` writes it");
    }
    Ok(value.as_object().into_iter().flatten())
}

/// Go ignores the case of names, and takes a missing member as null.
fn member<'a>(value: &'a Value, name: &str) -> Result<&'a Value, &'static str> {
    Ok(members(value)?.find(|(key, _)| key.eq_ignore_ascii_case(name)).map_or(&Value::Null, |(_, value)| value))
}

fn credentials(entry: &Value) -> Result<AuthConfig, &'static str> {
    let text = |name| match member(entry, name)? {
        Value::Null => Ok(String::new()),
        Value::String(text) => Ok(text.clone()),
        _ => Err("`username`, `password` and `auth` must be strings"),
    };
    let (username, password) = match text("auth")?.as_str() {
        "" => (text("username")?, text("password")?),
        auth => decode_auth(auth).ok_or("`auth` must be USER:PASSWORD in base64")?,
    };
    Ok(AuthConfig { username, password, ..AuthConfig::default() })
}

fn decode_auth(auth: &str) -> Option<(String, String)> {
    let decoded = STANDARD_NO_PAD.decode(auth.replace(['\r', '\n'], "").trim_end_matches('=')).ok()?;
    let (username, password) = str::from_utf8(&decoded).ok()?.split_once(':')?;
    Some((username.to_owned(), password.to_owned()))
}

/// Leaves out the scheme and the registry API's version.
fn key(url: &str) -> String {
    let (host, path) = split_host(url.strip_prefix("https://").or(url.strip_prefix("http://")).unwrap_or(url));
    let path = if path.starts_with("/v1/") || path.starts_with("/v2/") { &path[3..] } else { path };
    if path == "/" { host.to_owned() } else { format!("{host}{path}") }
}

pub fn split_host(location: &str) -> (&str, &str) {
    location.split_at(location.find('/').unwrap_or(location.len()))
}

pub fn split_port(host: &str) -> (&str, &str) {
    match host.rsplit_once(':') {
        Some((name, port)) if !port.ends_with(']') => (name, port),
        _ => (host, ""),
    }
}

/// A `*` stands for any part of one label of the host's name.
pub fn key_matches(key: &str, repository: &str) -> bool {
    let ((key_host, key_path), (host, path)) = (split_host(key), split_host(repository));
    let ((patterns, key_port), (labels, port)) = (split_port(key_host), split_port(host));
    key_port == port
        && path.starts_with(key_path)
        && patterns.split('.').count() == labels.split('.').count()
        && patterns.split('.').zip(labels.split('.')).all(|(pattern, label)| label_matches(pattern, label))
}

fn label_matches(pattern: &str, label: &str) -> bool {
    let Some((prefix, pattern)) = pattern.split_once('*') else { return pattern == label };
    let (middle, suffix) = pattern.rsplit_once('*').unwrap_or(("", pattern));
    let Some(rest) = label.strip_prefix(prefix).and_then(|rest| rest.strip_suffix(suffix)) else { return false };
    middle.split('*').try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)).is_some()
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;
    use serde_json::json;

    use super::*;

    /// Each registry's user name is its own URL.
    fn keyring(urls: &[&str]) -> Keyring {
        let registries: Value = urls.iter().map(|url| (*url, json!({"username": url}))).collect();
        let mut keyring = Keyring::default();
        keyring.add(registries.to_string().as_bytes(), Format::Dockercfg).unwrap();
        keyring
    }

    fn logins(keyring: &Keyring, repository: &str) -> Vec<String> {
        keyring.lookup(repository).iter().map(|auth| format!("{}:{}", auth.username, auth.password)).collect()
    }

    fn secret(kind: &str, key: &str, content: &str) -> Secret {
        let data = Some([(key.to_owned(), ByteString(content.into()))].into());
        Secret { type_: Some(format!("kubernetes.io/{kind}")), data, ..Secret::default() }
    }

    #[test]
    fn a_password_goes_only_to_the_registry_that_it_names() {
        for (url, repository, expected) in [
            ("a.example", "a.example/b", true),
            ("https://a.example/v2/", "a.example/b", true),
            ("http://a.example/v1/b", "a.example/b/c", true),
            ("a.example/b", "a.example/c", false),
            ("a.example", "a.example.org/b", false),
            ("a.example", "b.a.example/b", false),
            ("a.example", "a.example:5000/b", false),
            ("*.example:5000", "a.example:5000/b", true),
            ("*.example", "b.a.example/b", false),
            ("a*c*e.example", "abcde.example/b", true),
            ("ab*ba.example", "aba.example/b", false),
            ("[fd00::1]", "[fd00::1]/b", true),
            ("[fd00::1]:1", "[fd00::1]:2/b", false),
            ("https://index.docker.io/v1/", "docker.io/library/b", true),
            ("https://index.docker.io/v1/", "a.example/b", false),
            ("", "a.example/b", false),
        ] {
            assert_eq!(!keyring(&[url]).lookup(repository).is_empty(), expected, "{url} for {repository}");
        }
    }

    #[test]
    fn the_most_specific_password_is_tried_first() {
        let keyring = keyring(&["*.example", "a.example/b", "a.example", "docker.io", "index.docker.io"]);
        assert_eq!(logins(&keyring, "a.example/b"), ["a.example/b:", "a.example:", "*.example:"]);
        assert_eq!(logins(&keyring, "docker.io/library/b"), ["docker.io:"]);
    }

    #[test]
    fn secrets_of_both_types_are_tried_in_the_pods_order() {
        let mut keyring = Keyring::default();
        for secret in [
            secret("dockercfg", ".dockercfg", r#"{"a.example": {"Username": "z", "password": "1"}}"#),
            secret("tls", ".dockercfg", r#"{"a.example": {"username": "ignored"}}"#),
            secret("dockerconfigjson", ".dockerconfigjson", r#"{"auths": {"a.example": {"auth": "dTpwOnE=\n"}}}"#),
            secret("dockerconfigjson", ".dockerconfigjson", r#"{"auths": {"a.example": {"auth": "djpwdw"}}}"#),
            secret("dockerconfigjson", ".dockerconfigjson", "{}"),
        ] {
            keyring.add_secret(&secret).unwrap();
        }
        assert_eq!(logins(&keyring, "a.example/b"), ["z:1", "u:p:q", "v:pw"]);
    }

    #[test]
    fn a_broken_secret_is_an_error() {
        for content in ["{", "[]", r#"{"a": "b"}"#, r#"{"a": {"password": 1}}"#, r#"{"a": {"auth": "bm9uZQ=="}}"#] {
            assert!(Keyring::default().add_secret(&secret("dockercfg", ".dockercfg", content)).is_err(), "{content}");
        }
    }
}

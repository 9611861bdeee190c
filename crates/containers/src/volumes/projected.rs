//! What the files of a ConfigMap, Secret, downward API or projected volume hold.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{DownwardAPIVolumeFile, ServiceAccountTokenProjection};
use nodeling_agent::apiserver::ApiError;
use nodeling_model::resources::Resources;

use super::atomic_writer::{Payload, ProjectedFile};
use super::failure::{Cause, Failure};
use super::ownership::{FsGroup, fs_user};
use super::source::{Keys, Projected, Projection};
use super::token::TokenCache;
use crate::cluster::{ObjectError, PodObjects};
use crate::dependencies::Dependencies;
use crate::downward;
use crate::pod::WholePod;

/// By the place of the projection among the volume's.
pub type Tokens = BTreeMap<usize, TokenCache>;
type Values<'a> = BTreeMap<&'a str, &'a [u8]>;

impl Projected {
    /// As under the kubelet, one projection that fails holds back the whole volume.
    pub async fn payload(
        &self,
        dependencies: &Dependencies,
        objects: &PodObjects,
        pod: &WholePod,
        tokens: &mut Tokens,
    ) -> Result<Payload, Failure> {
        let (mut payload, mut failures) = (Payload::default(), Vec::new());
        for (place, projection) in self.projections.iter().enumerate() {
            let outcome = match projection {
                Projection::ConfigMap(keys) => found(keys, objects.config_map(&keys.object).await).and_then(|object| {
                    let texts = object.iter().flat_map(|object| object.data.iter().flatten());
                    let mut values: Values<'_> = texts.map(|(key, text)| (key.as_str(), text.as_bytes())).collect();
                    values.extend(object.iter().flat_map(|object| binary_values(&object.binary_data)));
                    self.add_keys(&mut payload, keys, &values, "configmap references non-existent config key")
                }),
                Projection::Secret(keys) => found(keys, objects.secret(&keys.object).await).and_then(|object| {
                    let values = object.iter().flat_map(|object| binary_values(&object.data)).collect();
                    self.add_keys(&mut payload, keys, &values, "references non-existent secret key")
                }),
                Projection::DownwardApi(items) => {
                    let node = dependencies.node();
                    items.iter().try_for_each(|item| self.add_field(&mut payload, item, pod, &node.allocatable))
                }
                Projection::Token(source) => {
                    let api = dependencies.cluster.api().map_err(|error| ApiError::Unreachable(error.to_string()));
                    let token = tokens.entry(place).or_default().get(api, pod, source).await;
                    token.and_then(|token| self.add_token(&mut payload, source, pod, token))
                }
            };
            failures.extend(outcome.err());
        }
        Failure::aggregate(&failures).map_or(Ok(payload), Err)
    }

    /// Each token's place, and the file that holds it.
    pub fn token_files(&self, volume: &Path) -> Vec<(usize, PathBuf)> {
        let file = |(place, projection): (usize, &Projection)| match projection {
            Projection::Token(source) => Some((place, volume.join(&source.path))),
            _ => None,
        };
        self.projections.iter().enumerate().filter_map(file).collect()
    }

    fn file(&self, data: impl Into<Vec<u8>>, mode: Option<i32>) -> ProjectedFile {
        ProjectedFile { data: data.into(), mode: mode.unwrap_or(self.default_mode).cast_unsigned(), owner: None }
    }

    fn add_keys(&self, payload: &mut Payload, keys: &Keys, values: &Values<'_>, missing: &str) -> Result<(), Failure> {
        if keys.items.is_empty() {
            return values.iter().try_for_each(|(key, value)| add(payload, key, self.file(*value, None)));
        }
        keys.items.iter().try_for_each(|item| match values.get(item.key.as_str()) {
            Some(value) => add(payload, &item.path, self.file(*value, item.mode)),
            None if keys.optional => Ok(()),
            None => Err(Cause::Watched.failure(format!("{missing}: {}", item.key))),
        })
    }

    fn add_field(
        &self,
        payload: &mut Payload,
        item: &DownwardAPIVolumeFile,
        pod: &WholePod,
        allocatable: &Resources,
    ) -> Result<(), Failure> {
        let value = match (&item.field_ref, &item.resource_field_ref) {
            (Some(field), _) => downward::metadata_value(pod, &field.field_path),
            (_, Some(resource)) => downward::resource_value_for_volume(pod, resource, allocatable),
            _ => Ok(String::new()),
        };
        add(payload, &item.path, self.file(value.map_err(|why| Cause::Watched.failure(why))?, item.mode))
    }

    /// Where it is known who will read the token, nobody else can.
    fn add_token(
        &self,
        payload: &mut Payload,
        source: &ServiceAccountTokenProjection,
        pod: &WholePod,
        token: String,
    ) -> Result<(), Failure> {
        let owner = fs_user(pod);
        let mode = (owner.is_some() || FsGroup::of(pod).is_some()).then_some(0o600);
        add(payload, &source.path, ProjectedFile { owner, ..self.file(token, mode) })
    }
}

fn add(payload: &mut Payload, path: &str, file: ProjectedFile) -> Result<(), Failure> {
    payload.insert(path, file).map_err(|why| Cause::Watched.failure(why))
}

fn binary_values(data: &Option<BTreeMap<String, ByteString>>) -> impl Iterator<Item = (&str, &[u8])> {
    data.iter().flatten().map(|(key, value)| (key.as_str(), value.0.as_slice()))
}

/// An optional object that is known to be missing is empty. One that cannot be read is not.
fn found<T>(keys: &Keys, answer: Result<T, ObjectError>) -> Result<Option<T>, Failure> {
    match answer {
        Ok(object) => Ok(Some(object)),
        Err(ObjectError::NotFound { .. }) if keys.optional => Ok(None),
        Err(error @ ObjectError::NotFound { .. }) => Err(Cause::Watched.failure(error)),
        Err(error) => Err(Cause::ApiServer.failure(error)),
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::KeyToPath;

    use super::*;
    use crate::volumes::layout::Plugin;

    const VOLUME: Projected = Projected { plugin: Plugin::Secret, default_mode: 0o644, projections: Vec::new() };

    fn keys(items: &[(&str, &str, Option<i32>)], optional: bool) -> Keys {
        let item = |&(key, path, mode): &(&str, &str, _)| KeyToPath { key: key.into(), path: path.into(), mode };
        Keys { object: "s".to_owned(), items: items.iter().map(item).collect(), optional }
    }

    #[test]
    fn items_choose_and_rename_keys_and_a_missing_one_must_be_optional() {
        let files = |keys| {
            let (mut payload, values) = (Payload::default(), [("a", &b"1"[..]), ("b", b"2")].into());
            VOLUME.add_keys(&mut payload, &keys, &values, "no key").map(|()| payload.listing())
        };
        assert_eq!(files(keys(&[], false)).unwrap(), ["a 644 1", "b 644 2"]);
        let items = [("b", "x/y", Some(0o400)), ("c", "z", None)];
        assert_eq!(files(keys(&items, true)).unwrap(), ["x/y 400 2"]);
        assert_eq!(files(keys(&items, false)).unwrap_err().message, "no key: c");
    }

    #[test]
    fn an_outage_does_not_empty_an_optional_volume() {
        let missing = ObjectError::NotFound { kind: "secret", name: "s".to_owned() };
        assert_eq!(found::<()>(&keys(&[], true), Err(missing)), Ok(None));
        let away = found::<()>(&keys(&[], true), Err(ObjectError::Unavailable("away".to_owned())));
        assert_eq!(away, Err(Cause::ApiServer.failure("away")));
    }
}

//! List and watch: list, watch, and list again when the watch cannot be resumed.
//!
//! This is not kube's `watcher`, because it reads into trimmed types and reopens when a silent connection is replaced.

use std::borrow::Borrow;
use std::collections::HashSet;
use std::convert::Infallible;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::api::read_more;
use super::decode::{ObjectRef, Unreadable, decode};
use super::error::StatusBody;
use super::path::escape;
use super::{Api, ApiError, Backoff, Selector, ThrottledErrorLog};

/// How long after the server should have ended a watch we end it ourselves.
const TIMEOUT_MARGIN: Duration = Duration::from_secs(15);
/// A watch that ends sooner than this is reopened only after a pause.
const SHORT_WATCH: Duration = Duration::from_secs(1);

pub enum WatchEvent<T> {
    /// A list begins. An object that has not come by `InitDone` is gone.
    Init,
    Apply(T),
    /// It was listed or changed, and cannot be read. It still exists, and the watch has logged it.
    Unreadable(ObjectRef),
    InitDone,
    Delete(ObjectRef),
}

#[derive(Deserialize)]
struct RawWatchEvent<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

impl Api {
    /// Starts with a list, unless the caller has just made one whose resource `version` it gives.
    pub async fn list_watch<T: DeserializeOwned>(
        &self,
        path: &str,
        selector: &Selector,
        version: Option<String>,
        errors: impl Borrow<ThrottledErrorLog>,
        mut handler: impl FnMut(WatchEvent<T>),
    ) -> Infallible {
        let errors = errors.borrow();
        let mut watcher = Watcher { api: self, path, selector, errors, version, logged: HashSet::new() };
        let mut backoff = Backoff::default();
        loop {
            let began = Instant::now();
            let outcome = watcher.list_and_watch(&mut handler).await;
            if began.elapsed() > SHORT_WATCH {
                backoff.reset();
            }
            let error = match outcome {
                Ok(()) if began.elapsed() > SHORT_WATCH => continue,
                Ok(()) => ApiError::Unreachable("the watch ended at once".to_owned()),
                Err(error) => {
                    if error.code() != Some(http::StatusCode::GONE) {
                        watcher.errors.failed(&error);
                    }
                    // Only after a lost connection or a 429 is the resource version sure to be still good.
                    if !error.is_throttled() && !matches!(error, ApiError::Unreachable(_) | ApiError::Timeout(_)) {
                        watcher.version = None;
                    }
                    error
                }
            };
            tokio::time::sleep(backoff.after(&error)).await;
        }
    }
}

struct Watcher<'a> {
    api: &'a Api,
    path: &'a str,
    selector: &'a Selector,
    errors: &'a ThrottledErrorLog,
    version: Option<String>,
    /// The UIDs of the unreadable objects that have been logged.
    logged: HashSet<String>,
}

impl Watcher<'_> {
    async fn list_and_watch<T: DeserializeOwned>(
        &mut self,
        handler: &mut impl FnMut(WatchEvent<T>),
    ) -> Result<(), ApiError> {
        if self.version.is_none() {
            handler(WatchEvent::Init);
            let listed = self.api.list(self.path, self.selector, |object| handler(WatchEvent::Apply(object))).await?;
            listed.unreadable.into_iter().for_each(|skipped| handler(self.skip(skipped)));
            self.version = Some(listed.resource_version);
            handler(WatchEvent::InitDone);
        }
        let seconds = fastrand::u64(300..600);
        let url = format!(
            "{}watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={}",
            self.selector.on(self.path),
            escape(self.version.as_deref().unwrap_or_default())
        );
        let mut connection = self.api.connection.subscribe();
        tokio::select! {
            biased;
            outcome = self.watch(&url, handler) => outcome,
            _ = connection.changed() => Ok(()),
            () = tokio::time::sleep(Duration::from_secs(seconds) + TIMEOUT_MARGIN) => Ok(()),
        }
    }

    async fn watch<T: DeserializeOwned>(
        &mut self,
        url: &str,
        handler: &mut impl FnMut(WatchEvent<T>),
    ) -> Result<(), ApiError> {
        let mut body = self.api.open(url).await?;
        self.errors.succeeded();
        let mut unread = Vec::new();
        let mut searched = 0;
        while read_more(&mut body, &mut unread).await? {
            if let Some(last) = unread[searched..].iter().rposition(|byte| *byte == b'\n') {
                let end = searched + last + 1;
                for event in serde_json::Deserializer::from_slice(&unread[..end]).into_iter() {
                    self.deliver(&event?, handler)?;
                }
                unread.drain(..end);
                // A node can hold a thousand watches, and an object can be a megabyte.
                unread.shrink_to_fit();
            }
            searched = unread.len();
        }
        Ok(())
    }

    fn deliver<T: DeserializeOwned>(
        &mut self,
        event: &RawWatchEvent<'_>,
        handler: &mut impl FnMut(WatchEvent<T>),
    ) -> Result<(), ApiError> {
        if event.kind == "ERROR" {
            return Err(serde_json::from_str::<StatusBody>(event.object.get())?.into());
        }
        let mut object = ObjectRef::of(event.object)?;
        let version = std::mem::take(&mut object.resource_version);
        match event.kind {
            "ADDED" | "MODIFIED" => match decode(event.object)? {
                Ok(decoded) => handler(WatchEvent::Apply(decoded)),
                Err(skipped) => handler(self.skip(skipped)),
            },
            "DELETED" => {
                self.logged.remove(&object.uid);
                handler(WatchEvent::Delete(object));
            }
            _ => {}
        }
        self.version = Some(version);
        Ok(())
    }

    fn skip<T>(&mut self, skipped: Unreadable) -> WatchEvent<T> {
        if self.logged.insert(skipped.object.uid.clone()) {
            let collection = self.path.rsplit('/').next().unwrap_or_default();
            tracing::warn!("cannot read one of the {collection}, so changes to it are ignored: {skipped}");
        }
        WatchEvent::Unreadable(skipped.object)
    }
}

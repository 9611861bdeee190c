//! Whether a user has a right on a Node, which the API server decides.

use http::StatusCode;
use nodeling_model::names::NodeName;
use serde_json::json;
use tokio::sync::watch;

use super::backend::Failure;
use super::reviews::{ReviewKind, Reviews, User};
use super::route::Right;
use crate::apiserver::Api;
use crate::settings::ApiSettings;

pub struct Authorizer {
    /// `None` under `AlwaysAllow`.
    reviews: Option<Reviews>,
}

impl Authorizer {
    pub fn new(settings: &ApiSettings, api: watch::Receiver<Option<Api>>) -> Self {
        let kind = ReviewKind {
            path: "/apis/authorization.k8s.io/v1/subjectaccessreviews",
            action: "check the rights of the kubelet API's clients",
            is_yes: |status| status.allowed,
            keep_yes: settings.authorized_cache_ttl,
            keep_no: settings.unauthorized_cache_ttl,
        };
        Self { reviews: if settings.always_allow { None } else { Some(Reviews::new(kind, api)) } }
    }

    /// Without `node`, the right must hold for every Node.
    pub async fn authorize(&self, user: &User, right: Right, node: Option<&NodeName>) -> Result<(), Failure> {
        let Some(reviews) = &self.reviews else { return Ok(()) };
        let Right { verb, subresources } = right;
        let asked = || format!("user={}, verb={verb}, resource=nodes", user.username);
        for subresource in subresources {
            let spec = json!({
                "user": user.username, "uid": user.uid, "groups": user.groups, "extra": user.extra,
                "resourceAttributes": {
                    "verb": verb, "version": "v1", "resource": "nodes", "subresource": subresource,
                    "name": node.map(NodeName::as_str),
                },
            });
            let Some(status) = reviews.ask(spec).await else {
                return Err(Failure::internal(format!("Authorization error ({}, subresource={subresource})", asked())));
            };
            if status.allowed {
                return Ok(());
            }
        }
        let message = format!("Forbidden ({}, subresource(s)=[{}])\n", asked(), subresources.join(" "));
        Err(Failure::new(StatusCode::FORBIDDEN, message))
    }
}

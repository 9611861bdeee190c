//! The kubelet's routes for one simulated node.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use http::{StatusCode, Uri};
use jiff::Timestamp;
use nodeling_agent::apiserver::{Api, Selector, path};
use nodeling_agent::clock;
use nodeling_agent::kubelet_api::{Backend, Body, Failure, PodRef, Report, Session};
use nodeling_agent::stats::{resource_metrics, summary};
use nodeling_model::names::NodeName;
use nodeling_model::pod::Pod;
use serde_json::{Value, json};

use super::statistics::Meters;
use super::usage::{PodUsage, passed_on};
use crate::rules::Rules;

pub struct NodeBackend {
    pub name: NodeName,
    pub api: Api,
    pub rules: Arc<Rules>,
    pub meters: Arc<Meters>,
}

fn whole(text: String) -> Body {
    stream::iter([text.into()]).boxed()
}

impl NodeBackend {
    async fn answer(&self, report: Report) -> Result<Body, Failure> {
        let own = Selector::fields(format!("spec.nodeName={}", self.name));
        let render = match report {
            Report::Summary { .. } => |node, pods: Vec<_>| summary::render(&node, pods.into_iter()),
            Report::ResourceMetrics => |node, pods: Vec<_>| resource_metrics(node, pods.into_iter()),
            Report::Pods => {
                let mut items: Vec<Value> = Vec::new();
                let _ = self.api.list(path::PODS, &own, |pod| items.push(pod)).await.map_err(passed_on)?;
                return Ok(whole(
                    json!({"kind": "PodList", "apiVersion": "v1", "metadata": {}, "items": items}).to_string(),
                ));
            }
            _ => return Err(Failure::new(StatusCode::NOT_FOUND, "this node is simulated, and has no such data\n")),
        };
        // Prometheus text holds milliseconds, and a rate is exact only if the counters are read at such a time.
        let (now, mut pods) =
            (Timestamp::from_millisecond(clock::now().wall.as_millisecond()).unwrap_or_default(), Vec::new());
        PodUsage::list(&self.api, path::PODS, &own, &self.rules, now, |pod| pods.push(pod)).await?;
        let (node, pods) = self.meters.read(&self.name, &pods, now);
        Ok(stream::iter(render(node, pods)).boxed())
    }

    /// By a list, since a fleet need not have the right to get a pod.
    async fn pod(&self, PodRef { namespace, name, .. }: &PodRef) -> Result<Pod, Failure> {
        let (mut found, own) = (None, Selector::fields(format!("spec.nodeName={}", self.name)));
        let keep = |pod: Pod| found = found.take().or((pod.metadata.name == *name).then_some(pod));
        let _ = self.api.list(&path::pods(namespace), &own, keep).await.map_err(passed_on)?;
        found.ok_or_else(|| Failure::new(StatusCode::NOT_FOUND, format!("pod {name:?} does not exist")))
    }

    async fn log(&self, pod: &PodRef, container: &str) -> Result<Body, Failure> {
        let (found, name) = (self.pod(pod).await?, &pod.name);
        let status = found.status.all_containers().find(|status| status.name == container);
        let missing =
            || Failure::new(StatusCode::NOT_FOUND, format!("container {container:?} not found in pod {name:?}"));
        let status = status.ok_or_else(missing)?;
        if let (Some(waiting), None) = (&status.state.waiting, &status.last_state.terminated) {
            let reason = &waiting.reason;
            let why =
                format!("container {container:?} in pod {name:?} is waiting to start: {reason} (the pod is simulated)");
            return Err(Failure::new(StatusCode::BAD_REQUEST, why));
        }
        Ok(whole(format!("The pod {name} is simulated by nodeling: no container runs, so there is no log.\n")))
    }
}

impl Backend for NodeBackend {
    fn report(&self, report: Report) -> BoxFuture<'_, Result<Body, Failure>> {
        self.answer(report).boxed()
    }

    fn logs<'a>(&'a self, pod: &'a PodRef, container: &'a str, _: &'a str) -> BoxFuture<'a, Result<Body, Failure>> {
        self.log(pod, container).boxed()
    }

    /// It fails, so that no script takes its command for done.
    fn prepare<'a>(&'a self, pod: &'a PodRef, _: Session) -> BoxFuture<'a, Result<Uri, Failure>> {
        let refuse = async move {
            let name = self.pod(pod).await?.metadata.name;
            let why = format!(
                "The pod {name} is simulated by nodeling: no container runs, so there is nothing to connect to."
            );
            // The API server passes on a refused upgrade's message only if it is a Status.
            let status =
                json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": 400, "message": why});
            Err(Failure::new(StatusCode::BAD_REQUEST, status))
        };
        refuse.boxed()
    }
}

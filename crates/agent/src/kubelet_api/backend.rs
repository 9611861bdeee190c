//! What the routes need from whatever runs the pods.

use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use http::{StatusCode, Uri};
use nodeling_model::names::NodeName;

/// A piece is asked for only when the client has taken the earlier ones.
pub type Body = BoxStream<'static, Bytes>;

/// Called on the API's thread, for requests that are authorized. A call is dropped if its client goes.
pub trait Backend: Send + Sync {
    fn report(&self, report: Report) -> BoxFuture<'_, Result<Body, Failure>>;

    fn logs<'a>(&'a self, pod: &'a PodRef, container: &'a str, query: &'a str) -> BoxFuture<'a, Result<Body, Failure>>;

    /// Where a streaming server waits for this session's connection.
    fn prepare<'a>(&'a self, pod: &'a PodRef, session: Session) -> BoxFuture<'a, Result<Uri, Failure>>;
}

/// The nodes that one port answers for.
pub trait Nodes: Send + Sync {
    fn find(&self, address: IpAddr) -> Option<(NodeName, Arc<dyn Backend>)>;

    /// Whether there can be more than one.
    fn are_many(&self) -> bool {
        false
    }

    /// The JSON under `/apis`, for an API that the API server aggregates. It is about all the nodes.
    fn aggregated<'a>(&'a self, _uri: &'a Uri) -> BoxFuture<'a, Result<String, Failure>> {
        Box::pin(std::future::ready(Err(Failure::not_found())))
    }
}

impl Nodes for (NodeName, Arc<dyn Backend>) {
    fn find(&self, _: IpAddr) -> Option<(NodeName, Arc<dyn Backend>)> {
        Some(self.clone())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Report {
    Pods,
    RunningPods,
    Summary {
        only_cpu_and_memory: bool,
    },
    ResourceMetrics,
    CadvisorMetrics,
    ProbeMetrics,
    /// What `/metrics` has of the kubelet's series, after the agent's own.
    KubeletMetrics,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PodRef {
    pub namespace: String,
    pub name: String,
    pub uid: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Session {
    Exec {
        container: String,
        command: Vec<String>,
        streams: Streams,
    },
    Attach {
        container: String,
        streams: Streams,
    },
    /// Over SPDY there are no ports here, since each stream names its own.
    PortForward {
        ports: Vec<u16>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Streams {
    pub stdin: bool,
    pub stdout: bool,
    pub stderr: bool,
    pub tty: bool,
}

/// The message is the response's whole body.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Failure {
    pub status: StatusCode,
    pub message: String,
}

impl Failure {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string() }
    }

    pub fn not_found() -> Self {
        Self::new(StatusCode::NOT_FOUND, "404 page not found\n")
    }

    pub fn internal(message: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }
}

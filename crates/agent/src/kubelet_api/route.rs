//! What a path asks for, and which right that takes. Both come from the same segments, so they cannot disagree.

use http::Method;
use percent_encoding::percent_decode_str;

use super::backend::{PodRef, Report};
use super::query::Query;

pub struct Path(Vec<String>);

#[derive(Debug, PartialEq, Eq)]
pub enum Route {
    /// This path of the health server.
    Status(&'static str),
    Report(Report),
    Logs(PodRef, String),
    Exec(PodRef, String),
    Attach(PodRef, String),
    PortForward(PodRef),
}

/// A verb on any one of these subresources of the Node.
#[derive(Clone, Copy)]
pub struct Right {
    pub verb: &'static str,
    pub subresources: &'static [&'static str],
}

impl Path {
    /// A `..` is a name like any other.
    pub fn new(path: &str) -> Self {
        let segments = path.strip_suffix('/').unwrap_or(path).split('/').skip(1);
        Self(segments.map(|segment| percent_decode_str(segment).decode_utf8_lossy().into_owned()).collect())
    }

    /// Cluster Autoscaler sends metrics-server to `/metrics/nodes/NAME/metrics/resource`, which is kwok's path.
    pub fn without_node(self) -> Self {
        match &self.0[..] {
            [metrics, nodes, _, rest @ ..] if metrics == "metrics" && nodes == "nodes" => Self(rest.to_vec()),
            _ => self,
        }
    }

    fn root(&self) -> &str {
        self.0.first().map_or("", String::as_str)
    }

    pub fn is_aggregated(&self) -> bool {
        matches!(self.root(), "apis" | "openapi")
    }

    /// Whether `enableDebuggingHandlers` turns it off.
    pub fn is_for_debugging(&self) -> bool {
        matches!(self.root(), "exec" | "attach" | "portForward" | "containerLogs" | "runningpods" | "configz")
    }

    pub fn right(&self, method: &Method) -> Right {
        let verb = match *method {
            // A WebSocket begins with a GET, and the right to look must not be enough to run commands.
            _ if matches!(self.root(), "exec" | "attach" | "portForward") => "create",
            Method::GET | Method::HEAD => "get",
            Method::POST => "create",
            Method::PUT => "update",
            Method::PATCH => "patch",
            Method::DELETE => "delete",
            _ => "",
        };
        let subresources: &[&str] = match self.root() {
            "pods" | "runningpods" => &["pods", "proxy"],
            "healthz" => &["healthz", "proxy"],
            "configz" => &["configz", "proxy"],
            "flagz" => &["configz"],
            "stats" => &["stats"],
            "metrics" => &["metrics"],
            "logs" => &["log"],
            "checkpoint" => &["checkpoint"],
            "statusz" => &["statusz"],
            _ => &["proxy"],
        };
        Right { verb, subresources }
    }

    pub fn route(&self, query: Query<'_>) -> Option<Route> {
        let pod = |namespace: &str, name: &str, uid: &[&str]| PodRef {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            uid: uid.first().map(|uid| (*uid).to_owned()),
        };
        let segments: Vec<&str> = self.0.iter().map(String::as_str).collect();
        Some(match segments[..] {
            ["healthz"] | ["healthz", "ping" | "log" | "syncloop"] => Route::Status("/healthz"),
            ["configz"] => Route::Status("/configz"),
            ["metrics"] => Route::Report(Report::KubeletMetrics),
            ["pods"] => Route::Report(Report::Pods),
            ["runningpods"] => Route::Report(Report::RunningPods),
            ["stats", "summary"] => {
                Route::Report(Report::Summary { only_cpu_and_memory: query.is("only_cpu_and_memory", "true") })
            }
            ["metrics", "resource"] => Route::Report(Report::ResourceMetrics),
            ["metrics", "cadvisor"] => Route::Report(Report::CadvisorMetrics),
            ["metrics", "probes"] => Route::Report(Report::ProbeMetrics),
            ["containerLogs", namespace, name, container] => Route::Logs(pod(namespace, name, &[]), container.into()),
            ["exec", namespace, name, ref uid @ .., container] if uid.len() < 2 => {
                Route::Exec(pod(namespace, name, uid), container.into())
            }
            ["attach", namespace, name, ref uid @ .., container] if uid.len() < 2 => {
                Route::Attach(pod(namespace, name, uid), container.into())
            }
            ["portForward", namespace, name, ref uid @ ..] if uid.len() < 2 => {
                Route::PortForward(pod(namespace, name, uid))
            }
            _ => return None,
        })
    }
}

impl Route {
    pub fn takes(&self, method: &Method) -> bool {
        match self {
            Self::Status(_) | Self::Report(Report::KubeletMetrics) => method == Method::GET || method == Method::HEAD,
            Self::Exec(..) | Self::Attach(..) | Self::PortForward(_) | Self::Report(Report::Summary { .. }) => {
                method == Method::GET || method == Method::POST
            }
            Self::Report(_) | Self::Logs(..) => method == Method::GET,
        }
    }
}

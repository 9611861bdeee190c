//! The health and metrics endpoints of a long-running command, which may be turned off.

use std::convert::Infallible;
use std::net::SocketAddr;

use axum::Router;
use tokio::sync::mpsc;

use super::listener::{Listener, MAX_CONNECTIONS};
use super::{HeartbeatMetrics, StatusSource, routes};
use crate::error::Result;

pub struct Endpoints {
    listener: Option<Listener>,
    router: Router,
    queries: mpsc::Receiver<routes::Query>,
}

impl Endpoints {
    /// Failing to bind the default port is only a warning, since another nodeling on this host may have it.
    pub fn open(address: Option<SocketAddr>, default_port: bool) -> Result<Self> {
        let listener = match address.map(Listener::bind) {
            Some(Err(error)) if default_port => {
                tracing::warn!("{error}");
                None
            }
            bound => bound.transpose()?,
        };
        let (sender, queries) = mpsc::channel(MAX_CONNECTIONS);
        Ok(Self { listener, router: routes::router(&sender), queries })
    }

    /// The same routes for another port, on any thread. They answer even if this port is off.
    pub fn router(&self) -> Router {
        self.router.clone()
    }

    pub async fn serve(self, source: &dyn StatusSource, heartbeats: &HeartbeatMetrics) -> Infallible {
        let answer = routes::answer_queries(self.queries, source, heartbeats);
        let Some(listener) = self.listener else { return answer.await };
        tokio::select! {
            // In this order a request is answered in the pass that reads it, before its connection can be displaced.
            biased;
            never = listener.serve(self.router) => never,
            never = answer => never,
        }
    }
}

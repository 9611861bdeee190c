//! Connections to the API server for pods' objects. None is the heartbeat's, so no number of watches can hold that up.

use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::time::Duration;

use nodeling_agent::apiserver::Api;
use tokio::sync::SetOnce;

/// An API server allows 100 streams on a connection by default. The rest are for single requests.
pub const WATCHES_PER_CONNECTION: usize = 80;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Connections {
    agent: SetOnce<Api>,
    /// Carries single requests, and the first watches.
    first: OnceLock<Api>,
    /// Each watch holds one reference.
    in_use: Mutex<Vec<Weak<Api>>>,
}

impl Connections {
    pub fn connect(&self, api: Api) {
        // The first handle follows every change of credentials, so a second has nothing to add.
        self.agent.set(api.within(REQUEST_TIMEOUT)).ok();
    }

    pub fn for_request(&self) -> Option<Api> {
        self.agent.get().map(|agent| self.first(agent).clone())
    }

    pub async fn wait_for_request(&self) -> &Api {
        self.first(self.agent.wait().await)
    }

    /// A place for one watch, until it is dropped. A further connection closes with its last watch.
    pub async fn wait_for_watch(&self) -> Arc<Api> {
        let agent = self.agent.wait().await;
        let mut in_use = self.in_use.lock().unwrap_or_else(PoisonError::into_inner);
        let place = in_use.iter().position(|api| api.strong_count() < WATCHES_PER_CONNECTION).unwrap_or(in_use.len());
        if place == in_use.len() {
            in_use.push(Weak::new());
        }
        in_use[place].upgrade().unwrap_or_else(|| {
            let api = Arc::new(if place == 0 { self.first(agent).clone() } else { agent.with_own_connection() });
            in_use[place] = Arc::downgrade(&api);
            api
        })
    }

    fn first(&self, agent: &Api) -> &Api {
        self.first.get_or_init(|| agent.with_own_connection())
    }
}

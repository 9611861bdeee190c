//! Running the agent against a cluster, with its credentials and watches.

use std::time::Duration;

use nodeling_agent::agent::{AgentContext, HOST_REQUEST_TIMEOUT};
use nodeling_agent::apiserver::Api;
use nodeling_agent::apiserver::credentials::Credentials;
use nodeling_agent::error::Error;
use nodeling_agent::node::NameConflict;
use nodeling_agent::settings::Settings;
use nodeling_containers::pod::WholePod;
use nodeling_model::names::NodeName;
use nodeling_model::node::{Node, is_nodeling_version};
use nodeling_model::pod::Pod;

use super::Daemon;
use super::instance::Instance;

/// How soon `kubeletVersion` follows an upgrade of the control plane.
const VERSION_CHECK_PERIOD: Duration = Duration::from_secs(3600);
/// An API server that is one of our static pods is first reached before it has loaded its RBAC rules, and refuses to tell.
const SECOND_VERSION_CHECK: Duration = Duration::from_secs(20);

impl Daemon {
    pub(super) async fn join_cluster(&self, mut credentials: Credentials, instance: Instance) -> Error {
        let api = match credentials.connect().await {
            Ok(api) => api.within(HOST_REQUEST_TIMEOUT),
            Err(error) => return error,
        };
        if let Some(containers) = &self.containers {
            containers.set_api(api.clone());
        }
        if let Some(kubelet_api) = &self.kubelet_api {
            kubelet_api.set_api(&api);
            self.expiry.iter().for_each(|expiry| kubelet_api.set_client_expiry(expiry));
        }
        let context = AgentContext::new(api.clone(), instance.id.clone(), self.heartbeats.clone())
            .with_recorder(self.recorder.clone());
        tokio::select! {
            error = self.run_agent(&context) => error,
            never = credentials.maintain(&api) => match never {},
        }
    }

    async fn run_agent(&self, context: &AgentContext) -> Error {
        let (api, name) = (&context.api, self.agent.config().machine.name);
        self.sync_version(api).await;
        let keep_version = async {
            let mut pause = if self.containers.is_some() { SECOND_VERSION_CHECK } else { VERSION_CHECK_PERIOD };
            loop {
                tokio::time::sleep(std::mem::replace(&mut pause, VERSION_CHECK_PERIOD)).await;
                self.sync_version(api).await;
            }
        };
        let on_node = |node: &Node| {
            if self.agent.uid().is_none() {
                self.keep_address_of(node);
            }
            if let Some(kubelet_api) = &self.kubelet_api {
                kubelet_api.set_addresses(&node.status.addresses);
            }
        };
        let watch = async {
            match self.containers {
                Some(_) => self.agent.watch::<WholePod>(api, &on_node).await,
                None => self.agent.watch::<Pod>(api, &on_node).await,
            }
        };
        tokio::select! {
            conflict = self.agent.report(context) => conflict_error(&name, &conflict, &self.settings),
            never = watch => match never {},
            never = context.write_events() => match never {},
            never = keep_version => never,
            never = self.references.check(api) => match never {},
        }
    }

    async fn sync_version(&self, api: &Api) {
        if let Ok(version) = api.server_version(self.agent.config().version, |_| false).await {
            self.agent.reconfigure(|config| config.set_version(version));
        }
    }

    /// Keeps the Node's address from the last run, even if the interface has since gained another, such as a floating one.
    fn keep_address_of(&self, node: &Node) {
        let Some(earlier) = node.internal_address() else { return };
        self.agent.reconfigure(|config| {
            let addresses = &mut config.machine.addresses;
            if let [chosen] = &mut addresses.internal[..]
                && !addresses.configured
                && (chosen.is_ipv4(), chosen.is_loopback()) == (earlier.is_ipv4(), earlier.is_loopback())
                && (*chosen == earlier || self.host.has_address(earlier))
            {
                *chosen = earlier;
            }
        });
    }
}

pub(super) fn conflict_error(name: &NodeName, conflict: &NameConflict, settings: &Settings) -> Error {
    let other_name = "choose another name with --hostname-override";
    Error::runtime(match conflict {
        NameConflict::Kubelet(version) if is_nodeling_version(version) => format!(
            "the Node {name} belongs to a nodeling with --runtime cri ({version}), whose containers this agent would not \
             run; {other_name}, or stop that agent permanently and pass --take-over"
        ),
        NameConflict::Kubelet(version) if settings.containers.is_some() => format!(
            "the Node {name} belongs to a kubelet ({version}); {other_name}, or stop that kubelet and pass --take-over"
        ),
        NameConflict::Kubelet(version) => format!(
            "the Node {name} belongs to a kubelet ({version}), and nodeling would run none of its containers; \
             {other_name}, or stop that kubelet permanently and pass --take-over"
        ),
        NameConflict::HostsLease => format!("the Node {name} belongs to another host; {other_name}"),
        NameConflict::Agent(lease) => format!(
            "another agent is heartbeating as {name}: it renewed the Lease {} s ago; {other_name}, or stop that agent \
             and wait {} s or pass --take-over",
            lease.age.as_secs(),
            lease.remaining.as_secs() + 1
        ),
    })
}

//! Feeding a single agent from watches of its own Node and pods. A fleet shares two watches among its agents instead.

use std::borrow::Borrow;
use std::collections::HashSet;
use std::convert::Infallible;
use std::time::Duration;

use nodeling_model::node::Node;
use nodeling_model::pod::Pod;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;

use super::handle::Agent;
use crate::apiserver::{Api, Selector, ThrottledErrorLog, WatchEvent, path};
use crate::pods::PodRuntime;

/// With a renewal due 10 s after the last, a silent connection is replaced before the Lease is 18 s old.
pub const HOST_REQUEST_TIMEOUT: Duration = Duration::from_secs(7);

impl<R: PodRuntime> Agent<R> {
    /// Watches the Node and its pods, which are read as `P`. `on_node` is shown each version of the Node, before the agent
    /// is.
    ///
    /// The pods wait for the first list of the Node, so that none is touched on a Node that turns out to be a kubelet's.
    pub async fn watch<P>(&self, api: &Api, on_node: &dyn Fn(&Node)) -> Infallible
    where
        P: DeserializeOwned + Into<R::Spec>,
    {
        let node_listed = Notify::new();
        let pods = async {
            node_listed.notified().await;
            self.watch_pods::<P>(api).await
        };
        tokio::select! {
            never = self.watch_node(api, on_node, &node_listed) => never,
            never = pods => never,
        }
    }

    async fn watch_node(&self, api: &Api, on_node: &dyn Fn(&Node), listed: &Notify) -> Infallible {
        let (mut listing, mut found) = (false, false);
        let handle = |event: WatchEvent<Node>| match event {
            WatchEvent::Init => (listing, found) = (true, false),
            WatchEvent::Apply(node) => {
                on_node(&node);
                self.apply_node(node, listing);
                found = true;
            }
            WatchEvent::Unreadable(_) => found = true,
            WatchEvent::InitDone => {
                listing = false;
                if !found {
                    self.delete_node();
                }
                listed.notify_one();
            }
            WatchEvent::Delete(_) => self.delete_node(),
        };
        let own = Selector::fields(format!("metadata.name={}", self.config().machine.name));
        api.list_watch(path::NODES, &own, None, ThrottledErrorLog::new("watch the Node"), handle).await
    }

    async fn watch_pods<P: DeserializeOwned + Into<R::Spec>>(&self, api: &Api) -> Infallible {
        let mut listed: Option<HashSet<String>> = None;
        let handle = |event: WatchEvent<P>| match event {
            WatchEvent::Init => {
                listed = Some(HashSet::new());
                self.begin_pod_list();
            }
            WatchEvent::Apply(pod) => {
                let pod: R::Spec = pod.into();
                if let Some(listed) = &mut listed {
                    listed.insert(Borrow::<Pod>::borrow(&pod).metadata.uid.clone());
                }
                self.apply_pod(&pod);
            }
            WatchEvent::Unreadable(pod) => {
                if let Some(listed) = &mut listed {
                    listed.insert(pod.uid);
                }
            }
            WatchEvent::InitDone => {
                let listed = listed.take().unwrap_or_default();
                self.end_pod_list(|uid| listed.contains(uid));
            }
            WatchEvent::Delete(pod) => self.delete_pod(&pod.uid),
        };
        let own = Selector::fields(format!("spec.nodeName={}", self.config().machine.name));
        api.list_watch(path::PODS, &own, None, ThrottledErrorLog::new("watch pods"), handle).await
    }
}

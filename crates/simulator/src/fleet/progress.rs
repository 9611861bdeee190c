//! A bar while nodes register, and a line when they have.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use nodeling_agent::node::NodeReadiness;
use nodeling_model::resources::{CPU, MEMORY, PODS, Resources, add_to, amount_of, readable};
use nodeling_model::text::counted;

use super::Fleet;

/// In the line that ends each start and each reload.
pub const SUMMARY_MARK: &str = " Ready in ";
const REFRESH_PERIOD: Duration = Duration::from_millis(100);

impl Fleet {
    pub(super) async fn show_progress(&self, began: Option<Instant>) -> Infallible {
        if let Some(began) = began {
            // By then the pods follow the rules, and the Nodes to adopt are counted.
            while !self.pods.is_listed() || (self.options.adoption.is_some() && !self.has_listed_nodes.get()) {
                tokio::time::sleep(REFRESH_PERIOD).await;
            }
            let bar = self.console.bar("Registering", self.nodes.borrow().len());
            let settling = || self.nodes.borrow().values().filter(|fleet_node| fleet_node.agent.is_settling()).count();
            while let registering @ 1.. = settling() {
                bar.set_position(self.nodes.borrow().len() - registering);
                tokio::time::sleep(REFRESH_PERIOD).await;
            }
            drop(bar);
            self.console.print(self.summary(began.elapsed()));
        }
        std::future::pending().await
    }

    pub(super) fn count(&self, wanted: impl Fn(&NodeReadiness) -> bool) -> usize {
        self.nodes.borrow().values().filter(|fleet_node| wanted(&fleet_node.agent.readiness())).count()
    }

    fn summary(&self, took: Duration) -> String {
        let mut total = Resources::new();
        for fleet_node in self.nodes.borrow().values() {
            add_to(&mut total, &fleet_node.agent.config().allocation.allocatable());
        }
        let [cpus, memory, pods] = [CPU, MEMORY, PODS].map(|name| readable(name, amount_of(&total, name)));
        let (ready, all) = (self.count(|readiness| *readiness == NodeReadiness::Ready), self.nodes.borrow().len());
        let share = if ready == all { String::new() } else { format!("{ready} of ") };
        format!(
            "{share}{}{SUMMARY_MARK}{:.1} s. Allocatable: cpu {cpus}, memory {memory}, pods {pods}.",
            counted(all, "node"),
            took.as_secs_f64()
        )
    }
}

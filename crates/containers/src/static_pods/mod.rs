//! Static pods, which come from the files under `staticPodPath`.

mod adoption;
mod changes;
mod defaults;
mod directory;
mod found;
mod manifest;
mod missing;
mod records;
mod source;
mod spec;
#[cfg(test)]
mod tests;
mod validation;

use std::time::Duration;

use nodeling_agent::pods::StaticPodSet;
use nodeling_agent::settings::ContainerSettings;
use tokio::sync::mpsc;

use self::changes::Changes;
pub use self::found::{FoundStaticPod, static_pods_in};
use self::missing::MissingPath;
pub use self::source::{Preview, Source};
use crate::files;
use crate::inventory::Inventory;
use crate::pod::WholePod;

const SHORTEST_PERIOD: Duration = Duration::from_millis(100);

/// Sends what the files ask for, at once and after each change. Call it on the containers' thread.
pub fn follow(
    settings: &ContainerSettings,
    node: &str,
    inventory: &Inventory,
) -> Option<mpsc::Receiver<StaticPodSet<WholePod>>> {
    let path = settings.static_pod_path.clone()?;
    let found = found::static_pods_in(inventory);
    let missing = MissingPath::new(path.clone(), &settings.root_dir, &found);
    let source = Source::new(path.clone(), &settings.root_dir, node, found);
    let (sender, receiver) = mpsc::channel(1);
    tokio::spawn(run(source, missing, Changes::new(path), settings.file_check_frequency.max(SHORTEST_PERIOD), sender));
    Some(receiver)
}

async fn run(
    mut source: Source,
    mut missing: MissingPath,
    mut changes: Changes,
    period: Duration,
    sets: mpsc::Sender<StaticPodSet<WholePod>>,
) {
    loop {
        let read = files::blocking(move || {
            changes.watch();
            let set = missing.hold().or_else(|| source.read(&mut |file| changes.is_being_written(file)));
            source.take_warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
            Ok((source, missing, changes, set))
        });
        let Ok(outcome) = read.await else { return };
        let set;
        (source, missing, changes, set) = outcome;
        if let Some(set) = set
            && sets.send(set).await.is_err()
        {
            return;
        }
        changes.wait(period).await;
    }
}

//! Taking up, at the start, the CSI volumes that an earlier agent left.

use std::sync::Arc;

use nodeling_model::text::printable;

use super::found::node_volumes;
use super::objects::DriverSpec;
use super::tear_down::unstage_unless_used;
use crate::dependencies::Dependencies;
use crate::retry::Retry;

/// Call it once, at the start. It unstages what no pod has, and tells the Node which volumes are in use. A pod that was
/// deleted meanwhile keeps its volumes until it is removed as an orphan.
pub async fn recover(dependencies: Arc<Dependencies>) {
    let mut retry = Retry::default();
    let volumes = loop {
        match node_volumes(&dependencies).await {
            Ok(volumes) => break volumes,
            Err(error) => tracing::warn!("cannot read the CSI volumes' records: {}", printable(&error.to_string())),
        }
        retry.pause().await;
    };
    let found = volumes.all().clone();
    let mut drivers: Vec<&str> = Vec::new();
    for volume in &found {
        unstage_unless_used(&dependencies, volume);
        if !drivers.contains(&volume.id.driver.as_str()) {
            drivers.push(&volume.id.driver);
        }
    }
    for driver in drivers {
        let spec = loop {
            if let Ok(api) = dependencies.cluster.api()
                && let Ok(spec) = DriverSpec::get(&api, driver).await
            {
                break spec;
            }
            retry.pause().await;
        };
        for volume in volumes.all().iter().filter(|it| spec.attaches() && it.id.driver == driver && !it.id.inline) {
            dependencies.volumes_in_use.mark(&volume.id.unique_name());
        }
    }
    dependencies.volumes_in_use.all_marked();
}

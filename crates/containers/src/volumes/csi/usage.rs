//! What drivers say of their volumes' use. They are asked only when somebody reads the statistics.

use std::sync::{Arc, PoisonError};
use std::time::Duration;

use futures_util::FutureExt;
use nodeling_model::text::printable;
use tokio::time::{Instant, timeout, timeout_at};

use super::client::NodeClient;
use super::messages::{Capability, Unit, VolumeUsage};
use crate::csi::{Meter, Reading, VolumeId};
use crate::dependencies::Dependencies;
use crate::files::filesystem::Filesystem;

/// The kubelet's default `volumeStatsAggPeriod`.
const REUSE: Duration = Duration::from_secs(60);
/// After this long the last answer is used, so that one driver holds up no other figures.
const PATIENCE: Duration = Duration::from_secs(2);

impl Meter {
    /// Asks the driver if that is due. Returns until when its answer is worth waiting for.
    fn refresh(self: &Arc<Self>, dependencies: &Arc<Dependencies>, id: &VolumeId) -> Instant {
        let mut asked_at = self.asked_at.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(time) = asked_at.filter(|time| time.elapsed() < REUSE) {
            return time + PATIENCE;
        }
        self.latest.send_modify(|reading| reading.is_awaited = true);
        let (meter, dependencies, id) = (self.clone(), dependencies.clone(), id.clone());
        let work = async move {
            let answer = timeout(REUSE - PATIENCE, meter.ask(&dependencies, &id)).await;
            let filesystem = answer.unwrap_or_else(|_| Err("its driver does not answer".to_owned()));
            let filesystem = filesystem.unwrap_or_else(|why| {
                tracing::debug!("{}", printable(&format!("cannot measure {}: {why}", id.unique_name())));
                None
            });
            meter.latest.send_replace(Reading { filesystem, is_awaited: false });
        };
        tokio::spawn(work.boxed());
        *asked_at.insert(Instant::now()) + PATIENCE
    }

    async fn ask(&self, dependencies: &Dependencies, id: &VolumeId) -> Result<Option<Filesystem>, String> {
        let client = NodeClient::of(dependencies, &id.driver).await?;
        if !client.capabilities().await.map_err(|error| error.to_string())?.has(Capability::VolumeStats) {
            return Ok(None);
        }
        Ok(filesystem(&client.stats(&id.handle, &self.path).await.map_err(|error| error.to_string())?.usage))
    }
}

/// As under the kubelet, a unit that the driver leaves out counts as zero.
fn filesystem(usages: &[VolumeUsage]) -> Option<Filesystem> {
    let mut filesystem = Filesystem::default();
    for usage in usages {
        let Filesystem { capacity, available, used } = &mut filesystem;
        for (field, amount) in [(capacity, usage.total), (available, usage.available), (used, usage.used)] {
            match usage.unit() {
                Unit::Bytes => field.bytes = amount.try_into().unwrap_or(0),
                Unit::Inodes => field.inodes = amount.try_into().unwrap_or(0),
                Unit::Unknown => {}
            }
        }
    }
    (!usages.is_empty()).then_some(filesystem)
}

/// Those of the pod's CSI volumes whose drivers give figures. The drivers are asked before this is awaited.
pub fn usage(
    dependencies: &Arc<Dependencies>,
    uid: &str,
) -> impl Future<Output = Vec<(Arc<Meter>, Filesystem)>> + use<> {
    let mut meters = Vec::new();
    for volume in dependencies.csi_volumes.all().iter() {
        for meter in volume.users().iter().filter(|user| user.uid == uid).flat_map(|user| &user.meters) {
            meters.push((meter.refresh(dependencies, &volume.id), meter.clone()));
        }
    }
    async move {
        let mut volumes = Vec::new();
        for (deadline, meter) in meters {
            let _ = timeout_at(deadline, meter.latest.subscribe().wait_for(|reading| !reading.is_awaited)).await;
            let filesystem = meter.latest.borrow().filesystem;
            volumes.extend(filesystem.map(|filesystem| (meter, filesystem)));
        }
        volumes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_usage_is_no_figures_and_a_negative_one_is_zero() {
        assert_eq!(filesystem(&[]), None);
        let found = filesystem(&[VolumeUsage { available: -1, total: 10, used: 4, unit: Unit::Bytes.into() }]).unwrap();
        assert_eq!([found.capacity.bytes, found.available.bytes, found.used.bytes, found.used.inodes], [10, 0, 4, 0]);
    }
}

//! Whether the volumes behind a pod's claims could be set up, found without setting any up.

use std::os::unix::fs::FileTypeExt;

use nodeling_agent::apiserver::Api;

use super::claim::{Claim, PersistentSource};
use super::source::{Source, is_used};
use crate::files::blocking;
use crate::pod::WholePod;

/// A line for each claim that a volume's worker would fail on.
pub async fn unusable_claims(api: &Api, pod: &WholePod, node: &str) -> Vec<String> {
    let mut problems = Vec::new();
    for (place, volume) in pod.spec.volumes.iter().flatten().enumerate() {
        if let (true, Ok(Source::Claim(claim))) = (is_used(pod, &volume.name), Source::of(pod, place, volume))
            && let Err(why) = check(api, pod, &claim, &volume.name, node).await
        {
            let name = &claim.name;
            problems
                .push(format!("spec.volumes[{place}], the claim {name}: {why}; run the pod on a node with a kubelet"));
        }
    }
    problems
}

async fn check(api: &Api, pod: &WholePod, claim: &Claim, volume: &str, node: &str) -> Result<(), String> {
    let found = claim.persistent_volume(api, pod.metadata(), volume).await?;
    let binding = found.binding(api, node).await.map_err(|failure| failure.message)?;
    if let PersistentSource::Local { path, .. } = binding.source
        && blocking(move || std::fs::metadata(path)).await.is_ok_and(|status| status.file_type().is_block_device())
    {
        return Err("nodeling does not support a block device as the PersistentVolume's spec.local.path".to_owned());
    }
    Ok(())
}

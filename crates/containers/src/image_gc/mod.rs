//! Removing images that no container uses, by their age and by the disk's use, as the kubelet does.

#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::Duration;

use nodeling_agent::settings::ImageGcSettings;
use nodeling_model::event::{Event, InvolvedObject};
use nodeling_model::text::printable;
use serde::Deserialize;
use tokio::time::Instant;

use crate::images::{ImageRecords, Reference, UnusedImage};
use crate::shared::Shared;
use crate::{cri, files};

const PERIOD: Duration = Duration::from_mins(5);

/// With collection turned off, it still notes when images are used, which [`remove_unused`] needs.
pub async fn run(shared: &Shared) -> Infallible {
    let (began, mut failed_before) = (Instant::now(), false);
    loop {
        let outcome = collect(shared, began, Instant::now()).await;
        if let Err(error) = &outcome {
            tracing::warn!("{}", printable(&format!("image garbage collection failed: {error}")));
            if failed_before {
                warn(shared, "ImageGCFailed", error.clone());
            }
        }
        failed_before = outcome.is_err();
        tokio::time::sleep(PERIOD).await;
    }
}

/// Removes every unused image that has the minimum age. Returns the sum of their sizes.
pub async fn remove_unused(shared: &Shared) -> u64 {
    let (mut records, now) = (shared.image_records.lock().await, Instant::now());
    let removal = match unused_images(shared, &mut records, now).await {
        Ok(unused) => free_space(shared, &unused, u64::MAX, now).await,
        Err(error) => Removal { errors: vec![error.to_string()], ..Removal::default() },
    };
    if let Some(errors) = removal.errors() {
        tracing::warn!("{}", printable(&format!("cannot remove all unused images: {errors}")));
    }
    removal.freed
}

async fn collect(shared: &Shared, began: Instant, now: Instant) -> Result<(), String> {
    let settings = &shared.dependencies.settings.image_gc;
    let mut records = shared.image_records.lock().await;
    let unused = unused_images(shared, &mut records, now).await;
    if settings.high_threshold_percent == 100 && settings.maximum_age.is_none() {
        return Ok(());
    }
    let mut unused = unused.map_err(|error| error.to_string())?;
    // What was used before the agent started is not known.
    if let Some(age) = settings.maximum_age
        && now - began > age
    {
        let old = unused.extract_if(.., |image| image.last_used.is_none_or(|used| now - used > age));
        if let Some(errors) = remove(shared, old.collect(), u64::MAX).await.errors() {
            let age = jiff::SignedDuration::try_from(age).unwrap_or_default();
            return Err(format!(
                "wanted to free images older than {age:#}, encountered errors in image deletion: {errors}"
            ));
        }
    }

    let (capacity, available) = image_filesystem(shared).await?;
    if capacity == 0 {
        return Err(warn(shared, "InvalidDiskCapacity", "invalid capacity 0 on image filesystem".to_owned()));
    }
    let Some(wanted) = bytes_to_free(settings, capacity, available) else { return Ok(()) };
    let removal = free_space(shared, &unused, wanted, now).await;
    let freed = removal.freed;
    if let Some(errors) = removal.errors() {
        return Err(format!(
            "wanted to free {wanted} bytes, but freed {freed} bytes space with errors in image deletion: {errors}"
        ));
    }
    if freed < wanted {
        let message = format!(
            "Failed to garbage collect required amount of images. Attempted to free {wanted} bytes, but only found {freed} \
             bytes eligible to free."
        );
        return Err(warn(shared, "FreeDiskSpaceFailed", message));
    }
    Ok(())
}

/// The bytes that bring the disk's use down to the low threshold, once it has reached the high one.
fn bytes_to_free(settings: &ImageGcSettings, capacity: u64, available: u64) -> Option<u64> {
    let (capacity, available) = (u128::from(capacity), u128::from(available.min(capacity)));
    if 100 - available * 100 / capacity < settings.high_threshold_percent.into() {
        return None;
    }
    let wanted_free = capacity * u128::from(100_u8.saturating_sub(settings.low_threshold_percent)) / 100;
    wanted_free.saturating_sub(available).try_into().ok()
}

/// Its capacity, and what is available of that.
async fn image_filesystem(shared: &Shared) -> Result<(u64, u64), String> {
    let info = shared.dependencies.cri.image_fs_info().await.map_err(|error| error.to_string())?;
    let first = info.image_filesystems.into_iter().next().and_then(|filesystem| filesystem.fs_id);
    let directory = first.ok_or("the runtime names no image filesystem")?.mountpoint;
    let path = directory.clone();
    let disk = files::blocking(move || Ok(rustix::fs::statvfs(path)?)).await;
    let disk = disk.map_err(|error| format!("cannot measure the image filesystem at {directory}: {error}"))?;
    Ok((disk.f_blocks.saturating_mul(disk.f_frsize), disk.f_bavail.saturating_mul(disk.f_frsize)))
}

async fn unused_images(
    shared: &Shared,
    records: &mut ImageRecords,
    now: Instant,
) -> Result<Vec<UnusedImage>, cri::Error> {
    let images = shared.dependencies.cri.list_images().await?;
    Ok(records.note(images, &images_of_containers(&shared.dependencies.cri).await?, now))
}

/// A container that has exited keeps its image too.
async fn images_of_containers(client: &cri::Client) -> Result<HashSet<String>, cri::Error> {
    Ok(client.list_containers(None).await?.into_iter().flat_map(|it| [it.image_id, it.image_ref]).collect())
}

#[derive(Default)]
struct Removal {
    freed: u64,
    errors: Vec<String>,
}

impl Removal {
    /// As Go joins errors.
    fn errors(&self) -> Option<String> {
        match &self.errors[..] {
            [] => None,
            [only] => Some(only.clone()),
            all => Some(format!("[{}]", all.join(", "))),
        }
    }
}

async fn free_space(shared: &Shared, unused: &[UnusedImage], wanted: u64, now: Instant) -> Removal {
    let minimum_age = shared.dependencies.settings.image_gc.minimum_age;
    remove(shared, unused.iter().filter(|image| now - image.first_seen >= minimum_age).cloned().collect(), wanted).await
}

/// Goes on after an error, until `wanted` bytes are freed.
async fn remove(shared: &Shared, images: Vec<UnusedImage>, wanted: u64) -> Removal {
    let mut removal = Removal::default();
    for image in images {
        if removal.freed >= wanted {
            break;
        }
        match remove_unless_needed(shared, &image).await {
            Ok(freed) => removal.freed = removal.freed.saturating_add(freed),
            Err(error) if removal.errors.contains(&error.to_string()) => {}
            Err(error) => removal.errors.push(error.to_string()),
        }
    }
    removal
}

/// Removals are slow and pods start meanwhile, so each image is checked again at its turn. Returns the bytes freed.
async fn remove_unless_needed(shared: &Shared, image: &UnusedImage) -> Result<u64, cri::Error> {
    let client = &shared.dependencies.cri;
    let sandbox_image = sandbox_image(client).await?;
    for name in sandbox_image.into_iter().chain(images_about_to_be_used(shared)) {
        if client.image_status(&name).await?.is_some_and(|needed| needed.id == image.id) {
            return Ok(0);
        }
    }
    if images_of_containers(client).await?.contains(&image.id) {
        return Ok(0);
    }
    client.remove_image(&image.id).await?;
    tracing::info!("{}", printable(&format!("removed the unused image {} of {} bytes", image.id, image.size)));
    Ok(image.size)
}

/// Newer runtimes pin it. containerd 1.6 only names it in its configuration.
async fn sandbox_image(client: &cri::Client) -> Result<Option<String>, cri::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Config {
        sandbox_image: String,
    }
    let info = client.runtime_info().await?;
    let config = info.get("config").and_then(|text| serde_json::from_str::<Config>(text).ok());
    Ok(config.map(|config| config.sandbox_image).filter(|name| !name.is_empty()))
}

/// The names of the images of containers that are being started.
fn images_about_to_be_used(shared: &Shared) -> HashSet<String> {
    let mut names = HashSet::new();
    for view in shared.pods.all() {
        let (pod, state) = (view.pod.borrow().clone(), view.state.borrow());
        let starting = pod.containers().zip(&state.containers).filter(|(_, record)| record.starting);
        names.extend(starting.filter_map(|(spec, _)| Some(Reference::parse(spec.image.as_ref()?).ok()?.image)));
    }
    names
}

/// Records an Event about the Node, and returns its message.
fn warn(shared: &Shared, reason: &str, message: String) -> String {
    shared.dependencies.recorder.record(Event::warning(InvolvedObject::Node, reason, message.clone()));
    message
}

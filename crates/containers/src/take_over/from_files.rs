//! What a start would do to the static pods that are running.

use nodeling_agent::settings::ContainerSettings;

use super::Survey;
use super::pod::problems;
use crate::inventory::Inventory;
use crate::static_pods::{FoundStaticPod, Preview, Source, static_pods_in};

/// The function that it returns blocks, and writes nothing.
pub fn survey(settings: &ContainerSettings, node: &str, inventory: &Inventory) -> impl FnOnce(&mut Survey) + use<> {
    let found = static_pods_in(inventory);
    let source =
        settings.static_pod_path.clone().map(|path| Source::new(path, &settings.root_dir, node, found.clone()));
    let running: Inventory = inventory
        .iter()
        .filter(|(_, pod)| pod.is_running() && pod.is_static())
        .map(|(uid, pod)| (uid.clone(), pod.clone()))
        .collect();
    move |survey| {
        let preview = source.map(Source::preview).unwrap_or_default();
        for (uid, pod) in &running {
            let subject = format!("the static pod {}", pod.describe());
            let Some(own) = found.iter().find(|own| own.uid == *uid) else {
                let advice = "nodeling has no staticPodURL; put its manifest under staticPodPath";
                survey.obstacles.push(format!("{subject} would be removed, as it is from no file: {advice}"));
                continue;
            };
            let Some(manifest) = preview.wanted.iter().find(|it| it.is_named(&own.namespace, &own.name)) else {
                without_manifest(&subject, &preview, survey);
                continue;
            };
            let Some(wanted) = manifest.to_pod() else { continue };
            let mut pod = pod.clone();
            if manifest.uid != *uid {
                // Its containers make way for new ones, whatever their hashes.
                pod.runs.clear();
                survey.notes.push(replaced(&subject, &manifest.file, own));
            }
            survey.obstacles.extend(problems(&wanted.spec, &pod).iter().map(|why| format!("{subject}: {why}")));
        }
        if !preview.wanted.is_empty() {
            let note = "a kubelet that returns restarts each static pod that nodeling has created or replaced by then";
            survey.notes.push(note.to_owned());
        }
        survey.notes.extend(preview.warnings);
    }
}

fn without_manifest(subject: &str, preview: &Preview, survey: &mut Survey) {
    if preview.has_unread_file {
        let why = "no file that nodeling can read names it, so nothing would look after it";
        survey.obstacles.push(format!("{subject}: {why}; mend the files under staticPodPath, or move them out"));
    } else if preview.wanted.is_empty() {
        let advice = "give staticPodPath as the kubelet has it";
        survey.obstacles.push(format!("{subject} would be removed, as no manifest at all was found; {advice}"));
    } else {
        survey.notes.push(format!("{subject} would be stopped, as no file names it any more"));
    }
}

fn replaced(subject: &str, file: &str, pod: &FoundStaticPod) -> String {
    let doubt = if pod.mirror_spec.is_none() { ", and no mirror pod shows that it says the same" } else { "" };
    format!("{subject} would be replaced, as {file} has changed since it began{doubt}")
}

//! The runtime's answers, in the form and the words of the Node's status.

use nodeling_model::node::{NodeImage, RuntimeHandler, RuntimeStatus};

use crate::cri;

const MAX_NAMES_PER_IMAGE: usize = 5;

pub fn apply_conditions(status: &mut RuntimeStatus, response: &cri::StatusResponse) {
    status.network_error =
        unmet(response, "NetworkReady").map(|why| format!("container runtime network not ready: {why}"));
    status.runtime_error = unmet(response, "RuntimeReady").map(|why| format!("container runtime not ready: {why}"));
    if status.runtime_error.is_some() {
        return;
    }
    let handler = |handler: &cri::RuntimeHandler| {
        let cri::RuntimeHandlerFeatures { recursive_read_only_mounts, user_namespaces } =
            handler.features.clone().unwrap_or_default();
        RuntimeHandler { name: handler.name.clone(), recursive_read_only_mounts, user_namespaces }
    };
    status.handlers = response.runtime_handlers.iter().map(handler).collect();
    // Some runtimes list them in another order each time, which is no reason to write the Node.
    status.handlers.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    status.supplemental_groups_policy = response.features.as_ref().map(|features| features.supplemental_groups_policy);
}

fn unmet(response: &cri::StatusResponse, name: &str) -> Option<String> {
    match response.status.iter().flat_map(|status| &status.conditions).find(|condition| condition.r#type == name) {
        Some(condition) if condition.status => None,
        Some(condition) => Some(format!("{name}=false reason:{} message:{}", condition.reason, condition.message)),
        None => Some("<nil>".to_owned()),
    }
}

pub fn node_images(mut images: Vec<cri::Image>, limit: Option<usize>) -> Vec<NodeImage> {
    images.sort_unstable_by(|a, b| (b.size, &b.id).cmp(&(a.size, &a.id)));
    let listed = images.into_iter().take(limit.unwrap_or(usize::MAX)).map(|image| NodeImage {
        names: image.repo_digests.into_iter().chain(image.repo_tags).take(MAX_NAMES_PER_IMAGE).collect(),
        size_bytes: image.size,
    });
    listed.collect()
}

//! The parts of a container's status that only a real runtime has.

use k8s_openapi::api::core::v1::VolumeMount;
use nodeling_agent::pods::{ContainerDetails, ExitDetails};
use nodeling_model::node::RuntimeHandler;
use serde_json::{Map, Value, json};

use crate::pod::WholePod;
use crate::pod_state::ContainerRecord;
use crate::runs::ContainerRun;

/// For the termination messages of all of a pod's containers, shared equally.
const POD_MESSAGE_BYTES: usize = 12 * 1024;

pub fn container_details(
    pod: &WholePod,
    index: usize,
    record: &ContainerRecord,
    id_prefix: &str,
    handlers: &[RuntimeHandler],
) -> ContainerDetails {
    let exit_of = |run: &ContainerRun| {
        let exit = run.exit.as_ref()?;
        let end = exit.message.floor_char_boundary(POD_MESSAGE_BYTES / pod.containers().count());
        let container_id = format!("{id_prefix}{}", run.id);
        Some(ExitDetails { container_id, reason: exit.reason.clone(), message: exit.message[..end].to_owned() })
    };
    ContainerDetails {
        waiting_message: record.waiting.as_ref().map(|waiting| waiting.message.clone()),
        exit: record.current.as_deref().and_then(exit_of),
        last_exit: record.last_run().and_then(|run| exit_of(run)),
        fields: fields(pod, index, record, has_recursive_read_only(pod, handlers)),
    }
}

/// A RuntimeClass's handler is not known here, so it counts only if every handler has the feature.
fn has_recursive_read_only(pod: &WholePod, handlers: &[RuntimeHandler]) -> bool {
    let has_class = pod.spec.runtime_class_name.is_some();
    let mut possible = handlers.iter().filter(|handler| has_class || handler.name.is_empty()).peekable();
    possible.peek().is_some() && possible.all(|handler| handler.recursive_read_only_mounts)
}

fn fields(pod: &WholePod, index: usize, record: &ContainerRecord, recursive_read_only: bool) -> Map<String, Value> {
    let (spec, mut fields) = (pod.container(index), Map::new());
    let mut set = |name: &str, value: Value| fields.insert(name.to_owned(), value);
    if let Some(mounts) = &spec.volume_mounts {
        set("volumeMounts", mounts.iter().map(|mount| mount_status(mount, recursive_read_only)).collect());
    }
    if let Some(run) = &record.current {
        set("image", run.image.as_str().into());
        set("imageID", run.image_ref.as_str().into());
        let mut resources = pod.resources(index).cloned().unwrap_or_default();
        if !resources.requests.is_empty() {
            set("allocatedResources", json!(resources.requests));
        }
        if let (None, Some(actuated)) = (&run.exit, record.actuated) {
            resources = actuated.in_status(&resources, run.size);
        }
        set("resources", json!(resources));
        if let Some(user) = &run.user {
            set(
                "user",
                json!({"linux": {"uid": user.uid, "gid": user.gid, "supplementalGroups": user.supplemental_groups}}),
            );
        }
    }
    fields
}

fn mount_status(mount: &VolumeMount, is_supported: bool) -> Value {
    let mut status = json!({"name": mount.name, "mountPath": mount.mount_path});
    if mount.read_only == Some(true) {
        status["readOnly"] = true.into();
        let recursive = is_supported && matches!(mount.recursive_read_only.as_deref(), Some("Enabled" | "IfPossible"));
        status["recursiveReadOnly"] = if recursive { "Enabled" } else { "Disabled" }.into();
    }
    status
}

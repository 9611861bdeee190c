//! The parts of a container's status that only a real runtime has.

use k8s_openapi::api::core::v1::{Container, VolumeMount};
use nodeling_agent::pods::{ContainerDetails, ExitDetails};
use serde_json::{Map, Value, json};

use super::state::ContainerRecord;
use crate::pod::WholePod;
use crate::runs::ContainerRun;

/// For the termination messages of all of a pod's containers, shared equally.
const POD_MESSAGE_BYTES: usize = 12 * 1024;

pub fn container_details(pod: &WholePod, index: usize, record: &ContainerRecord, id_prefix: &str) -> ContainerDetails {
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
        fields: fields(pod.container(index), record.current.as_deref()),
    }
}

fn fields(spec: &Container, run: Option<&ContainerRun>) -> Map<String, Value> {
    let mut fields = Map::new();
    let mut set = |name: &str, value: Value| fields.insert(name.to_owned(), value);
    if let Some(mounts) = &spec.volume_mounts {
        set("volumeMounts", mounts.iter().map(mount_status).collect());
    }
    if let Some(run) = run {
        set("image", run.image.as_str().into());
        set("imageID", run.image_ref.as_str().into());
        let resources = spec.resources.clone().unwrap_or_default();
        if let Some(requests) = &resources.requests {
            set("allocatedResources", json!(requests));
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

fn mount_status(mount: &VolumeMount) -> Value {
    let mut status = json!({"name": mount.name, "mountPath": mount.mount_path});
    if mount.read_only == Some(true) {
        status["readOnly"] = true.into();
        let recursive = mount.recursive_read_only.as_deref() == Some("Enabled");
        status["recursiveReadOnly"] = if recursive { "Enabled" } else { "Disabled" }.into();
    }
    status
}

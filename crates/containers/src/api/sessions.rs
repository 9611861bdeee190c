//! Asking the runtime for an exec, attach or port-forward session. The errors are the kubelet's.

use http::{StatusCode, Uri};
use nodeling_agent::kubelet_api::{Failure, PodRef, Session, Streams};
use tonic::Code;

use crate::config::labels::CONTAINER_NAME;
use crate::cri::{self, AttachRequest, ContainerState, ExecRequest, PodSandboxState, PortForwardRequest};
use crate::shared::Shared;

pub async fn prepare(shared: &Shared, wanted: &PodRef, session: Session) -> Result<Uri, Failure> {
    let view = shared.pods.find(&wanted.namespace, &wanted.name);
    let pod = view.ok_or_else(|| Failure::new(StatusCode::NOT_FOUND, "pod does not exist"))?.pod.borrow().clone();
    let (cri, uid) = (&shared.dependencies.cri, &pod.metadata().uid);
    let is_another = wanted.uid.as_ref().is_some_and(|wanted| wanted != uid);
    let full_name = format!("{}_{}", wanted.name, wanted.namespace);
    let url = match session {
        Session::Exec { container, command, streams: Streams { stdin, stdout, stderr, tty } } => {
            // The kubelet pays no heed to the UID of an exec.
            let found = running_container(cri, uid, &container).await?;
            let container_id =
                found.ok_or_else(|| Failure::internal(format!("container not found ({container:?})")))?;
            cri.exec(ExecRequest { container_id, cmd: command, tty, stdin, stdout, stderr }).await.map(|it| it.url)
        }
        Session::Attach { .. } if is_another => return Err(Failure::internal(format!("pod {full_name} not found"))),
        Session::Attach { container, streams: Streams { stdin, stdout, stderr, .. } } => {
            let found = running_container(cri, uid, &container).await?;
            let missing = || Failure::internal(format!("container {container} not found in pod {full_name}"));
            let container_id = found.ok_or_else(missing)?;
            // Whether it has a terminal was settled when it started.
            let tty = pod.containers().any(|spec| spec.name == container && spec.tty == Some(true));
            cri.attach(AttachRequest { container_id, stdin, tty, stdout, stderr }).await.map(|it| it.url)
        }
        Session::PortForward { .. } if is_another => return Err(Failure::new(StatusCode::NOT_FOUND, "pod not found")),
        Session::PortForward { ports } => {
            let sandboxes = cri.list_pod_sandboxes(Some(uid)).await.map_err(failure)?;
            let ready = sandboxes.into_iter().filter(|sandbox| sandbox.state() == PodSandboxState::Ready);
            let missing = || Failure::internal(format!("pod not found ({full_name:?})"));
            let pod_sandbox_id = ready.max_by_key(|sandbox| sandbox.created_at).ok_or_else(missing)?.id;
            let port = ports.into_iter().map(i32::from).collect();
            cri.port_forward(PortForwardRequest { pod_sandbox_id, port }).await.map(|it| it.url)
        }
    };
    url.map_err(failure)?.parse().map_err(|error| Failure::internal(format!("the runtime's URL is invalid: {error}")))
}

/// From the runtime, since a container runs before its worker says so, as during a postStart hook.
async fn running_container(cri: &cri::Client, pod_uid: &str, name: &str) -> Result<Option<String>, Failure> {
    let containers = cri.list_containers(Some(pod_uid)).await.map_err(failure)?;
    let running = containers.into_iter().filter(|container| container.state() == ContainerState::Running);
    let named = running.filter(|container| container.labels.get(CONTAINER_NAME).is_some_and(|own| own == name));
    Ok(named.max_by_key(|container| container.created_at).map(|container| container.id))
}

fn failure(error: cri::Error) -> Failure {
    match error.code() {
        Code::NotFound => Failure::new(StatusCode::NOT_FOUND, error),
        Code::ResourceExhausted => Failure::new(StatusCode::TOO_MANY_REQUESTS, error),
        _ => Failure::internal(error),
    }
}

//! Serving containers' logs, as `kubectl logs` asks for them, and rotating them.

mod choice;
mod options;
mod reader;
pub mod rotation;
mod stream;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use bytes::Bytes;
use http::StatusCode;
use tokio::sync::mpsc;

use self::options::LogOptions;
use crate::downward::go_quoted;
use crate::shared::Shared;

/// The log's text, or the status and the body of the kubelet's refusal. The log is read on the caller's runtime, only as
/// fast as the receiver takes it, and no longer once that is dropped.
pub async fn open(
    shared: &Arc<Shared>,
    namespace: &str,
    pod: &str,
    container: &str,
    query: &str,
) -> Result<mpsc::Receiver<Bytes>, (StatusCode, String)> {
    let bad_request = |message| (StatusCode::BAD_REQUEST, message);
    let options = LogOptions::parse(query, jiff::Timestamp::now())?;
    let (quoted_pod, quoted_container) = (go_quoted(pod), go_quoted(container));
    let Some(view) = shared.pods.find(namespace, pod) else {
        return Err((StatusCode::NOT_FOUND, format!("pod {quoted_pod} does not exist")));
    };
    let spec = view.pod.borrow().clone();
    let Some(index) = spec.containers().position(|it| it.name == container) else {
        return Err((StatusCode::NOT_FOUND, format!("container {quoted_container} not found in pod {quoted_pod}")));
    };
    options.check_stream().map_err(bad_request)?;
    let run = choice::run_to_show(&spec, &view.state.borrow(), index, options.previous).map_err(bad_request)?;
    let id = format!("{}://{}", shared.status.borrow().name, run.id);
    if run.log_path.as_os_str().is_empty() {
        return Err(bad_request(format!("unable to retrieve container logs for {id}")));
    }

    let (mut states, path) = (view.state, run.log_path.clone());
    let mut follow = None;
    if options.follow && states.borrow().containers[index].is_running_as(&run.id) {
        let ended = async move { drop(states.wait_for(|it| !it.containers[index].is_running_as(&run.id)).await) };
        follow = Some(stream::Follow { watcher: shared.log_watcher.clone(), ended: Box::pin(ended) });
    }
    let opened = stream::start(path, options, follow).await;
    opened.map_err(|error| bad_request(format!("unable to retrieve container logs for {id}: {error}")))
}

//! `postStart` and `preStop`.

use std::time::Duration;

use k8s_openapi::api::core::v1::{HTTPGetAction, LifecycleHandler, TCPSocketAction};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use crate::dependencies::Dependencies;
use crate::downward::go_quoted;
use crate::probes::Target;
use crate::probes::http::{Purpose, Request};

/// Has no time limit: its caller drops it. An error is the kubelet's account of the failure.
pub async fn run(dependencies: &Dependencies, target: Target<'_>, handler: &LifecycleHandler) -> Result<(), String> {
    let failed = |kind: &str, detail: &str, error: String| {
        let (container, pod) = (&target.pod.container(target.index).name, target.pod.describe());
        let (container, pod) = (go_quoted(container), go_quoted(&pod));
        format!("{kind} lifecycle hook ({detail}) for Container {container} in Pod {pod} failed - error: {error}")
    };
    if let Some(action) = &handler.exec {
        let command = action.command.clone().unwrap_or_default();
        let line = command.join(" ");
        let (error, output) = match dependencies.cri.exec_sync(target.container_id, command, None).await {
            Ok(response) if response.exit_code == 0 => return Ok(()),
            Ok(response) => {
                let (stdout, stderr) =
                    (String::from_utf8_lossy(&response.stdout), String::from_utf8_lossy(&response.stderr));
                (format!("command '{line}' exited with {}: {stderr}", response.exit_code), format!("{stdout}{stderr}"))
            }
            Err(error) => (error.to_string(), String::new()),
        };
        Err(failed("Exec", &format!("[{line}]"), format!("{error}, message: {}", go_quoted(&output))))
    } else if let Some(action) = &handler.http_get {
        let path = action.path.as_deref().unwrap_or_default();
        Box::pin(get(target, action)).await.map_err(|error| failed("HTTP", path, error))
    } else if let Some(action) = &handler.sleep {
        // tokio panics on a deadline within a millisecond of the last that it can hold.
        tokio::time::sleep(Duration::from_secs(action.seconds.clamp(0, 1 << 32).unsigned_abs())).await;
        Ok(())
    } else {
        let socket = handler.tcp_socket.as_ref().map_or_else(|| "nil".to_owned(), describe);
        Err(format!(
            "Cannot run handler: invalid handler: &LifecycleHandler{{Exec:nil,HTTPGet:nil,TCPSocket:{socket},Sleep:nil,}}"
        ))
    }
}

/// Any response is a success, whatever its status.
async fn get(target: Target<'_>, action: &HTTPGetAction) -> Result<(), String> {
    let request = Request::new(target, action, Purpose::Hook)?;
    let Err(error) = request.send(None).await else {
        return Ok(());
    };
    // Old kubelets ignored a hook's scheme, so pods that say HTTPS to a plain server must go on working.
    if error.server_has_no_tls() && request.without_tls().send(None).await.is_ok() {
        return Ok(());
    }
    Err(error.message)
}

/// The API accepts `tcpSocket` in a hook, which no kubelet runs.
fn describe(action: &TCPSocketAction) -> String {
    let port = match &action.port {
        IntOrString::Int(number) => format!("0 {number} "),
        IntOrString::String(name) => format!("1 0 {name}"),
    };
    format!("&TCPSocketAction{{Port:{{{port}}},Host:{},}}", action.host.as_deref().unwrap_or_default())
}

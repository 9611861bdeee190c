use std::time::Duration;

use tonic::Code;

use super::*;
use crate::scripted_runtime::{Fault, ScriptedRuntime, eventually};

#[tokio::test]
async fn errors_read_as_in_go() {
    let runtime = ScriptedRuntime::start();
    let client = Client::new(&runtime.settings);
    runtime.once("Version", "", Fault::Fail(Code::Cancelled, "100% \"é\""));
    assert_eq!(client.version().await.unwrap_err().to_string(), "rpc error: code = Canceled desc = 100% \"é\"");
    assert!(client.container_status("none", false).await.unwrap_err().is_not_found());
}

#[tokio::test]
async fn a_call_that_hangs_times_out() {
    let mut runtime = ScriptedRuntime::start();
    runtime.settings.runtime_request_timeout = Duration::from_millis(10);
    runtime.always("", "", Fault::Hang);
    let error = Client::new(&runtime.settings).version().await.unwrap_err();
    assert_eq!(error.to_string(), "rpc error: code = DeadlineExceeded desc = context deadline exceeded");
    assert!(error.is_timeout());
}

#[tokio::test]
async fn any_grace_period_can_be_sent() {
    let runtime = ScriptedRuntime::start();
    for seconds in [i64::MIN, i64::MAX] {
        assert!(Client::new(&runtime.settings).stop_container("none", seconds).await.unwrap_err().is_not_found());
    }
}

#[tokio::test]
async fn the_client_notices_that_the_runtime_has_gone_and_finds_it_again() {
    let mut runtime = ScriptedRuntime::start();
    let client = Client::new(&runtime.settings);
    let disconnections = client.disconnections();
    runtime.once("Version", "", Fault::LoseAnswer);
    assert!(client.version().await.unwrap_err().is_unavailable());
    assert!(!disconnections.has_changed().unwrap());

    runtime.once("Version", "", Fault::Hang);
    let (interrupted, ()) = tokio::join!(client.version(), async {
        eventually("the call", || runtime.faults() == 2).await;
        runtime.stop().await;
    });
    assert!(interrupted.unwrap_err().is_unavailable());
    eventually("the disconnection", || disconnections.has_changed().unwrap()).await;
    assert!(client.version().await.unwrap_err().is_unavailable());
    runtime.listen();
    assert_eq!(client.version().await.unwrap().runtime_name, "scripted");
}

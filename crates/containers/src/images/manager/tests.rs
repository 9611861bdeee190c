use tonic::Code;

use super::*;
use crate::scripted_runtime::{Fault, ScriptedRuntime};

/// One container, and the runtime that it asks for its image.
struct Fixture {
    runtime: ScriptedRuntime,
    manager: ImageManager,
}

impl Fixture {
    fn new() -> Self {
        let runtime = ScriptedRuntime::start();
        Self { manager: ImageManager::new(runtime.dependencies(), Providers::default()), runtime }
    }

    async fn ensure(&self, image: &str, policy: &str) -> Result<String, String> {
        let pod = WholePod::from_yaml(&format!(
            "{{metadata: {{name: a, namespace: b, uid: c}},
               spec: {{containers: [{{name: main, image: '{image}', imagePullPolicy: {policy}}}]}}}}"
        ));
        let objects = self.manager.dependencies.cluster.objects_of(&pod);
        let sandbox = cri::PodSandboxConfig::default();
        let request = ImageRequest { pod: &pod, index: 0, sandbox: &sandbox, objects: &objects };
        let result = self.manager.ensure(&request).await;
        result.map_err(|ImageFailure { waiting, .. }| format!("{}: {}", waiting.reason, waiting.message))
    }

    fn reasons(&self) -> Vec<String> {
        self.manager.dependencies.recorder.take_events().into_iter().map(|event| event.reason).collect()
    }
}

#[tokio::test]
async fn the_policy_decides_whether_to_pull() {
    let fixture = Fixture::new();
    let never = r#"ErrImageNeverPull: Container image "app" is not present with pull policy of Never"#;
    assert_eq!(fixture.ensure("app", "Never").await.unwrap_err(), never);
    assert_eq!(fixture.reasons(), ["ErrImageNeverPull", "Failed"]);
    for (policy, reasons, pulls) in [
        ("IfNotPresent", &["Pulling", "Pulled"][..], 1),
        ("IfNotPresent", &["Pulled"], 1),
        ("Never", &["Pulled"], 1),
        ("Always", &["Pulling", "Pulled"], 2),
    ] {
        assert_eq!(fixture.ensure("app", policy).await.unwrap(), "id-of-app:latest");
        assert_eq!(fixture.reasons(), reasons);
        assert_eq!(fixture.runtime.calls("PullImage"), pulls);
    }
}

#[tokio::test]
async fn a_failed_pull_backs_off_even_though_an_older_copy_is_present() {
    let fixture = Fixture::new();
    fixture.ensure("app:1", "Always").await.unwrap();
    fixture.runtime.once("PullImage", "", Fault::Fail(Code::NotFound, "gone"));
    let error = "ErrImagePull: rpc error: code = NotFound desc = gone";
    assert_eq!(fixture.ensure("app:1", "Always").await.unwrap_err(), error);
    let back_off = format!("ImagePullBackOff: Back-off pulling image \"app:1\": {error}");
    assert_eq!(fixture.ensure("app:1", "Always").await.unwrap_err(), back_off);
    assert_eq!(fixture.reasons()[2..], ["Pulling", "Failed", "Failed", "BackOff", "Failed"]);
    assert_eq!(fixture.runtime.calls("PullImage"), 2);
    assert_eq!(fixture.ensure("app:2", "Always").await.unwrap(), "id-of-app:2");
}

#[tokio::test]
async fn each_of_the_nodes_passwords_is_tried_and_each_error_is_given_once() {
    let fixture = Fixture::new();
    let passwords = r#"{"auths": {"a.example": {"username": "host"}, "a.example/app": {"username": "path"},
        "*.example": {"username": "any"}, "b.example": {"username": "other"}}}"#;
    std::fs::write(fixture.runtime.settings.root_dir.join("config.json"), format!("\u{feff}{passwords}")).unwrap();
    for message in ["401", "403", "401"] {
        fixture.runtime.once("PullImage", "", Fault::Fail(Code::Unknown, message));
    }
    assert_eq!(fixture.ensure("a.example/app:1", "Always").await.unwrap_err(), "ErrImagePull: [401, 403]");
    assert_eq!(fixture.runtime.state().pulled_as, ["path", "host", "any"]);
}

#[tokio::test]
async fn the_runtimes_own_errors_have_their_own_reasons() {
    let fixture = Fixture::new();
    fixture.runtime.once("ImageStatus", "", Fault::Fail(Code::Unknown, "disk"));
    assert_eq!(
        fixture.ensure("app", "Never").await.unwrap_err(),
        r#"ImageInspectError: Failed to inspect image "": rpc error: code = Unknown desc = disk"#
    );
    fixture.runtime.once("PullImage", "", Fault::Fail(Code::Unknown, "RegistryUnavailable: 503"));
    assert_eq!(
        fixture.ensure("app", "Always").await.unwrap_err(),
        "RegistryUnavailable: image pull failed for app because the registry is unavailable: 503"
    );
}

#[test]
fn durations_are_written_as_in_go() {
    let shown = [0, 20, 1000, 10_050, 60_000, 3_601_500].map(|millis| go_duration(Duration::from_millis(millis)));
    assert_eq!(shown, ["0s", "20ms", "1s", "10.05s", "1m0s", "1h0m1.5s"]);
}

use std::fs;
use std::os::unix::fs::symlink;
use std::time::Duration;

use nodeling_agent::apiserver::scripted::{Reply, ScriptedServer};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;

const HEAD: &str = "apiVersion: kubelet.config.k8s.io/v1\nkind: CredentialProviderConfig\nproviders:\n";
const PLUGIN: &str = "- name: plugin
  apiVersion: credentialprovider.kubelet.k8s.io/v1
  matchImages: ['*.example']
  defaultCacheDuration: 1h
";
const TOKENS: &str = "  tokenAttributes:
    serviceAccountTokenAudience: registry
    cacheType: ServiceAccount
    requireServiceAccount: true
    requiredServiceAccountAnnotationKeys: [role]
    optionalServiceAccountAnnotationKeys: [zone]
";

/// A directory in which `plugin` and `other` are the shell.
fn directory() -> TempDir {
    let base = tempfile::tempdir().unwrap();
    for name in ["plugin", "other"] {
        symlink("/bin/sh", base.path().join(name)).unwrap();
    }
    base
}

fn refusal(text: &str) -> String {
    let base = directory();
    fs::write(base.path().join("c.yaml"), text).unwrap();
    let error = Providers::read(&base.path().join("c.yaml"), base.path()).err().unwrap();
    assert_eq!(error.exit_status(), 2);
    error.to_string()
}

#[test]
fn an_error_names_the_line_and_the_field_and_quotes_no_secret() {
    let good = format!("{HEAD}{PLUGIN}{TOKENS}");
    for (from, to, line, expected) in [
        (
            "kind: CredentialProviderConfig",
            "kind: Pod",
            2,
            "kind: unknown value \"Pod\"; write CredentialProviderConfig",
        ),
        ("config.k8s.io/v1", "config.k8s.io/v1beta1", 9, "tokenAttributes: it needs a file of"),
        ("name: plugin", "name: ../plugin", 4, "name: \"../plugin\" is not a file name"),
        ("name: plugin", "name: absent", 4, "absent\" is not a program; install the plugin"),
        ("name: plugin", "name: c.yaml", 4, "c.yaml\" is not a program"),
        ("kubelet.k8s.io/v1", "kubelet.k8s.io/v2", 5, "apiVersion: unknown value"),
        ("matchImages", "matchImage", 6, "unknown key \"matchImage\"; did you mean"),
        ("['*.example']", "[]", 6, "matchImages: it is missing"),
        ("['*.example']", "['a.example:*']", 6, "\"a.example:*\" is not valid"),
        ("1h", "1d", 7, "defaultCacheDuration: \"1d\" is not a duration"),
        ("1h", "1h\n  args: --key=SECRET", 8, "args: expected a list"),
        ("1h", "1h\n  env: [KEY=SECRET]", 8, "env: write each variable as"),
        ("cacheType: ServiceAccount", "cacheType:", 10, "cacheType: it is missing; write ServiceAccount or Token"),
        ("true", "false", 12, "it needs requireServiceAccount: true"),
        ("[zone]", "[role]", 13, "\"role\" is given twice"),
    ] {
        let error = refusal(&good.replace(from, to));
        let names_the_line = error.contains(&format!("c.yaml:{line}:")) || from.starts_with("config");
        assert!(error.contains(expected) && names_the_line && !error.contains("SECRET"), "{to}: {error}");
    }
    assert!(refusal(HEAD).contains("has no provider"));
    assert!(refusal(&format!("{HEAD}{PLUGIN}{PLUGIN}")).contains("c.yaml:8: name: \"plugin\" is given twice"));
}

#[test]
fn a_directorys_files_are_read_in_order_however_they_were_saved() {
    let base = directory();
    let windows = format!("\u{feff}# Ours\n{HEAD}{PLUGIN}").replace("config.k8s.io/v1", "config.k8s.io/v1alpha1");
    fs::write(base.path().join("b.yml"), windows.replace('\n', "\r\n")).unwrap();
    let as_json: Value = serde_saphyr::from_str(&format!("{HEAD}{}", PLUGIN.replace("plugin", "other"))).unwrap();
    fs::write(base.path().join("a.json"), as_json.to_string()).unwrap();
    fs::write(base.path().join("c.yaml.old"), "junk").unwrap();
    let read = config::read(base.path(), base.path()).unwrap();
    let seen: Vec<_> = read.iter().map(|it| (it.name.as_str(), it.default_cache_duration.as_secs())).collect();
    assert_eq!(seen, [("other", 3600), ("plugin", 3600)]);
}

/// A plugin that notes each request, and answers with `fields` over a good response.
struct Fixture {
    base: TempDir,
    providers: Providers,
    server: ScriptedServer,
}

impl Fixture {
    fn new(fields: Value, more_config: &str) -> Self {
        let base = directory();
        let mut response = json!({
            "apiVersion": "credentialprovider.kubelet.k8s.io/v1", "kind": "CredentialProviderResponse",
            "cacheKeyType": "Image", "auth": {"*.example": {"username": "u", "password": "p"}},
        });
        response.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let args = json!(["-c", "cat >> \"$0\"; echo \"$RESPONSE\"", base.path().join("requests")]);
        let env = json!([{"name": "RESPONSE", "value": response.to_string()}]);
        let config = format!("{HEAD}{PLUGIN}  args: {args}\n  env: {env}\n{more_config}");
        fs::write(base.path().join("c.yaml"), config).unwrap();
        let server = ScriptedServer::start(|request| match request.body["spec"]["boundObjectRef"]["uid"].as_str() {
            Some(pod) => Reply::Json(json!({"status": {"token": format!("of-{pod}")}})),
            None if request.line.contains("/plain") => Reply::Json(json!({"metadata": {"uid": "1"}})),
            None => Reply::Json(json!({"metadata": {"uid": "2", "annotations": {"role": "r", "private": "x"}}})),
        });
        Self { providers: Providers::read(base.path(), base.path()).unwrap(), base, server }
    }

    async fn provide(&self, repository: &str, uid: &str, account: &str) -> Result<usize, String> {
        let pod = WholePod::from_yaml(&format!(
            "{{metadata: {{name: p, namespace: ns, uid: {uid}}}, spec: {{serviceAccountName: '{account}', containers: []}}}}"
        ));
        let api = self.server.api.clone();
        Ok(self.providers.0[0].provide(&|| Ok(api.clone()), &pod, repository).await?.lookup(repository).len())
    }

    fn requests(&self) -> Vec<Value> {
        let text = fs::read_to_string(self.base.path().join("requests")).unwrap_or_default();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

#[tokio::test]
async fn an_answer_serves_the_images_that_its_key_type_says() {
    for (fields, runs) in [
        (json!({"cacheKeyType": "Global"}), 1),
        (json!({"cacheKeyType": "Registry"}), 2),
        (json!({"cacheKeyType": "Image"}), 3),
        (json!({"cacheKeyType": "Global", "cacheDuration": "0s"}), 4),
        (json!({"cacheKeyType": "Global", "cacheDuration": "-1m"}), 4),
    ] {
        let fixture = Fixture::new(fields, "");
        for repository in ["a.example/x", "a.example/x", "a.example/y", "b.example/x"] {
            assert_eq!(fixture.provide(repository, "a", "").await, Ok(1));
        }
        assert_eq!(fixture.provide("a.example.org/x", "a", "").await, Ok(0));
        assert_eq!(fixture.requests().len(), runs);
    }
}

#[tokio::test]
async fn an_answer_lasts_as_long_as_it_says_or_else_as_the_file_says() {
    for (fields, minutes) in [(json!({}), 60), (json!({"cacheDuration": "3h0m0s"}), 180)] {
        let fixture = Fixture::new(fields, "");
        for (pause, runs) in [(0, 1), (minutes - 20, 1), (20, 2)] {
            tokio::time::pause();
            tokio::time::advance(Duration::from_mins(pause)).await;
            tokio::time::resume();
            fixture.provide("a.example/x", "a", "").await.unwrap();
            assert_eq!(fixture.requests().len(), runs);
        }
    }
}

#[tokio::test]
async fn pulls_at_the_same_time_share_a_run_even_without_a_cache() {
    let fixture = Fixture::new(json!({"cacheDuration": "0s"}), "");
    let pulls = ["a", "b", "c"].map(|uid| fixture.provide("a.example/x", uid, ""));
    assert_eq!(futures_util::future::join_all(pulls).await, [Ok(1), Ok(1), Ok(1)]);
    assert_eq!(fixture.requests().len(), 1);
}

#[tokio::test]
async fn a_bad_response_is_refused_and_not_quoted() {
    for (field, expected) in [
        ("apiVersion", "its output is not a CredentialProviderResponse of credentialprovider.kubelet.k8s.io/v1"),
        ("cacheKeyType", "its cacheKeyType is not Image, Registry or Global"),
        ("cacheDuration", "its cacheDuration is not valid"),
        ("auth", "its auth is not a username and password for each registry"),
    ] {
        let fixture = Fixture::new(json!({field: "SECRET"}), "");
        assert_eq!(fixture.provide("a.example/x", "a", "").await.unwrap_err(), expected);
    }
}

#[tokio::test]
async fn an_answer_for_a_service_account_serves_no_other() {
    for (cache_type, tokens) in [("ServiceAccount", &["of-a", "of-c"][..]), ("Token", &["of-a", "of-b", "of-c"])] {
        let config = TOKENS.replace("cacheType: ServiceAccount", &format!("cacheType: {cache_type}"));
        let fixture = Fixture::new(json!({"cacheKeyType": "Global"}), &config);
        for (uid, account, passwords) in
            [("a", "one", 1), ("a", "one", 1), ("b", "one", 1), ("c", "two", 1), ("d", "plain", 0), ("e", "", 0)]
        {
            assert_eq!(fixture.provide("a.example/x", uid, account).await, Ok(passwords));
        }
        let requests = fixture.requests();
        assert_eq!(Vec::from_iter(requests.iter().map(|it| it["serviceAccountToken"].as_str().unwrap())), tokens);
        assert_eq!(requests[0]["serviceAccountAnnotations"], json!({"role": "r"}));
        let asked = fixture.server.requests("POST");
        assert_eq!((asked.len(), &asked[0].body["spec"]["audiences"]), (3, &json!(["registry"])));
    }
}

#[tokio::test]
async fn a_pods_token_is_a_password_only_if_no_other_pod_can_get_it() {
    let fields = json!({"auth": {"a.example": {"username": "u", "password": "of-a"}}});
    let shared = Fixture::new(fields.clone(), TOKENS).provide("a.example/x", "a", "one").await;
    assert!(shared.unwrap_err().ends_with("needs cacheType: Token"));
    let own = Fixture::new(fields, &TOKENS.replace("cacheType: ServiceAccount", "cacheType: Token"));
    assert_eq!(own.provide("a.example/x", "a", "one").await, Ok(1));
}

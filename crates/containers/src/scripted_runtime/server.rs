//! The socket, and the faults between it and the runtime's state.

use std::sync::{Arc, Mutex, MutexGuard};

use bytes::{BufMut, Bytes};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use nodeling_agent::settings::ContainerSettings;
use tempfile::TempDir;
use tokio::net::UnixListener;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tonic::{Code, Status};

use super::state::State;
use crate::cri::{self, Client};
use crate::dependencies::Dependencies;
use crate::files::Paths;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    Fail(Code, &'static str),
    /// The call takes effect only after [`ScriptedRuntime::mend`], and only if its caller still waits.
    Hang,
    /// The call takes effect, and is answered after [`ScriptedRuntime::mend`].
    DelayAnswer,
    /// The call takes effect, and its stream is reset.
    LoseAnswer,
}

pub struct ScriptedRuntime {
    pub settings: ContainerSettings,
    shared: Arc<Shared>,
    server: Option<JoinHandle<()>>,
    _directory: TempDir,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    script: Mutex<Script>,
    mended: watch::Sender<()>,
}

#[derive(Default)]
struct Script {
    rules: Vec<Rule>,
    calls: Vec<String>,
    faults: usize,
}

struct Rule {
    method: &'static str,
    subject: String,
    fault: Fault,
    repeats: bool,
}

impl ScriptedRuntime {
    pub fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let path = |name| directory.path().join(name);
        let settings = ContainerSettings {
            runtime_socket: path("cri.sock"),
            image_socket: path("cri.sock"),
            root_dir: path("root"),
            pod_logs_dir: path("pod-logs"),
            container_logs_dir: path("container-logs"),
            device_plugins_dir: path("device-plugins"),
            resolv_conf: None,
            // So that no test changes the cgroups of whoever runs it.
            cgroups_per_qos: false,
            ..ContainerSettings::default()
        };
        // The first place to look for registry passwords, so that no test reads those of whoever runs it.
        std::fs::create_dir(path("root")).unwrap();
        std::fs::write(path("root/config.json"), "{}").unwrap();
        let mut runtime = Self { settings, shared: Arc::default(), server: None, _directory: directory };
        runtime.state().major_version = 1;
        runtime.listen();
        runtime
    }

    pub fn dependencies(&self) -> Arc<Dependencies> {
        Arc::new(Dependencies {
            csi_volumes: Default::default(),
            host: Default::default(),
            settings: self.settings.clone(),
            paths: Paths::new(&self.settings),
            cri: Client::new(&self.settings),
            cluster: Default::default(),
            node: Default::default(),
            claimed_node: Default::default(),
            recorder: Default::default(),
            csi_drivers: Default::default(),
            volumes_in_use: Default::default(),
        })
    }

    /// Its tasks run on the test's own runtime, and none has been started.
    pub async fn shared(&self) -> Arc<crate::shared::Shared> {
        Arc::new(crate::service::read_runtime(self.settings.clone()).await.unwrap().0)
    }

    /// Starts the container `main` of a new pod, with a log, as an agent would.
    pub async fn run_container(&self, pod: &str, image_id: &str) -> cri::ContainerStatus {
        let (client, logs) = (Client::new(&self.settings), self.settings.pod_logs_dir.join(pod));
        std::fs::create_dir_all(logs.join("main")).unwrap();
        let sandbox = cri::PodSandboxConfig {
            metadata: Some(cri::PodSandboxMetadata { name: pod.to_owned(), ..Default::default() }),
            log_directory: logs.display().to_string(),
            ..Default::default()
        };
        let container = cri::ContainerConfig {
            metadata: Some(cri::ContainerMetadata { name: "main".to_owned(), attempt: 0 }),
            image: Some(cri::ImageSpec { image: image_id.to_owned(), ..Default::default() }),
            log_path: "main/0.log".to_owned(),
            ..Default::default()
        };
        let sandbox_id = client.run_pod_sandbox(&sandbox, "").await.unwrap();
        let id = client.create_container(&sandbox_id, container, &sandbox).await.unwrap();
        client.start_container(&id).await.unwrap();
        self.state().containers[&id].status.clone()
    }

    pub fn listen(&mut self) {
        let _ = std::fs::remove_file(&self.settings.runtime_socket);
        let listener = UnixListener::bind(&self.settings.runtime_socket).unwrap();
        self.server = Some(tokio::spawn(serve(listener, self.shared.clone())));
    }

    /// Closes the socket and every connection. Containers keep running, as they do when containerd stops.
    pub async fn stop(&mut self) {
        let server = self.server.take().unwrap();
        server.abort();
        assert!(server.await.unwrap_err().is_cancelled());
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.shared.state.lock().unwrap()
    }

    /// `subject` is a pod's name or an image. An empty one, or an empty `method`, stands for any.
    pub fn once(&self, method: &'static str, subject: &str, fault: Fault) {
        self.script().rules.push(Rule { method, subject: subject.to_owned(), fault, repeats: false });
    }

    pub fn always(&self, method: &'static str, subject: &str, fault: Fault) {
        self.script().rules.push(Rule { method, subject: subject.to_owned(), fault, repeats: true });
    }

    /// Ends every fault.
    pub fn mend(&self) {
        self.script().rules.clear();
        self.shared.mended.send_replace(());
    }

    pub fn calls(&self, method: &str) -> usize {
        self.script().calls.iter().filter(|call| *call == method).count()
    }

    /// How many calls have met a fault.
    pub fn faults(&self) -> usize {
        self.script().faults
    }

    fn script(&self) -> MutexGuard<'_, Script> {
        self.shared.script.lock().unwrap()
    }
}

impl Script {
    fn fault_for(&mut self, method: &str, subject: &str) -> Option<Fault> {
        self.calls.push(method.to_owned());
        let applies = |rule: &Rule| ["", method].contains(&rule.method) && ["", subject].contains(&&*rule.subject);
        let index = self.rules.iter().position(applies)?;
        self.faults += 1;
        Some(if self.rules[index].repeats { self.rules[index].fault } else { self.rules.remove(index).fault })
    }
}

async fn serve(listener: UnixListener, shared: Arc<Shared>) {
    let mut connections = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => {
                let shared = shared.clone();
                let service = hyper::service::service_fn(move |request| answer(shared.clone(), request));
                let stream = TokioIo::new(accepted.unwrap().0);
                connections.push(http2::Builder::new(TokioExecutor::new()).serve_connection(stream, service));
            }
            Some(_) = connections.next() => {}
        }
    }
}

async fn answer(
    shared: Arc<Shared>,
    request: Request<Incoming>,
) -> Result<Response<impl Body<Data = Bytes, Error = std::convert::Infallible>>, &'static str> {
    let method = request.uri().path().rsplit('/').next().unwrap().to_owned();
    let frame = request.into_body().collect().await.map_err(|_| "the caller has gone")?.to_bytes();
    let message = frame.get(5..).ok_or("the caller has gone")?;
    let mut mended = shared.mended.subscribe();
    let subject = shared.state.lock().unwrap().note_request(&method, message);
    let fault = shared.script.lock().unwrap().fault_for(&method, &subject);
    if fault == Some(Fault::Hang) {
        mended.changed().await.unwrap();
    }
    let result = match fault {
        Some(Fault::Fail(code, message)) => Err(Status::new(code, message)),
        _ => shared.state.lock().unwrap().handle(&method, message),
    };
    match fault {
        Some(Fault::DelayAnswer) => mended.changed().await.unwrap(),
        Some(Fault::LoseAnswer) => return Err("lost"),
        _ => {}
    }
    let (mut frame, mut trailers) = (Vec::new(), HeaderMap::new());
    if let Ok(message) = &result {
        frame.put_u8(0);
        frame.put_u32(message.len().try_into().unwrap());
        frame.put_slice(message);
    }
    result.err().unwrap_or(Status::ok("")).add_header(&mut trailers).unwrap();
    let body = Full::new(Bytes::from(frame)).with_trailers(std::future::ready(Some(Ok(trailers))));
    Ok(Response::builder().header("content-type", "application/grpc").body(body).unwrap())
}

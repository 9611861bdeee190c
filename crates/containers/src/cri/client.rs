//! The runtime's calls, each with the kubelet's timeout.

use std::collections::BTreeMap;
use std::time::Duration;

use nodeling_agent::settings::ContainerSettings;
use tokio::sync::watch;
use tonic::Code;
use tonic::transport::Channel;

use super::grpc::{Error, unary};
use super::messages::*;
use super::socket;

type Result<T> = std::result::Result<T, Error>;

#[derive(Clone)]
pub struct Client {
    runtime: Channel,
    images: Channel,
    timeout: Duration,
    disconnections: watch::Sender<()>,
    image_changes: watch::Sender<()>,
}

/// Calls a method of one of the two services, by default with `runtimeRequestTimeout`.
macro_rules! call {
    ($client:ident.$service:ident.$method:ident($request:expr)) => {
        call!($client.$service.$method($request), Some($client.timeout))
    };
    ($client:ident.runtime.$method:ident($request:expr), $timeout:expr) => {
        unary(&$client.runtime, concat!("/runtime.v1.RuntimeService/", stringify!($method)), &$request, $timeout).await
    };
    ($client:ident.images.$method:ident($request:expr), $timeout:expr) => {
        unary(&$client.images, concat!("/runtime.v1.ImageService/", stringify!($method)), &$request, $timeout).await
    };
}

impl Client {
    /// Connects at the first call, and again whenever needed. The connection runs on the tokio runtime that calls this.
    pub fn new(settings: &ContainerSettings) -> Self {
        let disconnections = watch::Sender::new(());
        let runtime = socket::channel(&settings.runtime_socket, disconnections.clone());
        let images = if settings.image_socket == settings.runtime_socket {
            runtime.clone()
        } else {
            socket::channel(&settings.image_socket, watch::Sender::new(()))
        };
        let timeout = settings.runtime_request_timeout;
        Self { runtime, images, timeout, disconnections, image_changes: watch::Sender::new(()) }
    }

    /// Marked as changed when the connection to the runtime ends, as it does when the runtime restarts.
    pub fn disconnections(&self) -> watch::Receiver<()> {
        self.disconnections.subscribe()
    }

    /// Marked as changed when this client may have added or removed an image.
    pub fn image_changes(&self) -> watch::Receiver<()> {
        self.image_changes.subscribe()
    }

    pub async fn version(&self) -> Result<VersionResponse> {
        call!(self.runtime.Version(VersionRequest { version: "0.1.0".to_owned() }))
    }

    pub async fn status(&self) -> Result<StatusResponse> {
        call!(self.runtime.Status(()))
    }

    /// What the runtime tells of itself, in a form of its own.
    pub async fn runtime_info(&self) -> Result<BTreeMap<String, String>> {
        let response: StatusResponse = call!(self.runtime.Status(StatusRequest { verbose: true }))?;
        Ok(response.info)
    }

    /// `None` from a runtime that lacks the call, as containerd 1 does.
    pub async fn runtime_config(&self) -> Result<Option<RuntimeConfigResponse>> {
        match call!(self.runtime.RuntimeConfig(())) {
            Err(error) if error.code() == Code::Unimplemented => Ok(None),
            response => response.map(Some),
        }
    }

    /// Commas part the CIDRs of a dual-stack node.
    pub async fn update_runtime_config(&self, pod_cidr: String) -> Result<()> {
        let runtime_config = Some(RuntimeConfig { network_config: Some(NetworkConfig { pod_cidr }) });
        call!(self.runtime.UpdateRuntimeConfig(UpdateRuntimeConfigRequest { runtime_config }))
    }

    pub async fn run_pod_sandbox(&self, config: &PodSandboxConfig, handler: &str) -> Result<String> {
        let request = RunPodSandboxRequest { config: Some(config.clone()), runtime_handler: handler.to_owned() };
        let response: RunPodSandboxResponse =
            call!(self.runtime.RunPodSandbox(request), Some(self.timeout.saturating_mul(2)))?;
        required(response.pod_sandbox_id, "the sandbox's ID")
    }

    pub async fn stop_pod_sandbox(&self, id: &str) -> Result<()> {
        call!(self.runtime.StopPodSandbox(StopPodSandboxRequest { pod_sandbox_id: id.to_owned() }))
    }

    pub async fn remove_pod_sandbox(&self, id: &str) -> Result<()> {
        call!(self.runtime.RemovePodSandbox(RemovePodSandboxRequest { pod_sandbox_id: id.to_owned() }))
    }

    pub async fn pod_sandbox_status(&self, id: &str, verbose: bool) -> Result<PodSandboxStatusResponse> {
        call!(self.runtime.PodSandboxStatus(PodSandboxStatusRequest { pod_sandbox_id: id.to_owned(), verbose }))
    }

    pub async fn list_pod_sandboxes(&self, pod_uid: Option<&str>) -> Result<Vec<PodSandbox>> {
        let filter = Some(PodSandboxFilter { label_selector: selector(pod_uid) });
        let response: ListPodSandboxResponse = call!(self.runtime.ListPodSandbox(ListPodSandboxRequest { filter }))?;
        Ok(response.items)
    }

    pub async fn create_container(
        &self,
        sandbox_id: &str,
        config: ContainerConfig,
        sandbox: &PodSandboxConfig,
    ) -> Result<String> {
        let request = CreateContainerRequest {
            pod_sandbox_id: sandbox_id.to_owned(),
            config: Some(config),
            sandbox_config: Some(sandbox.clone()),
        };
        let response: CreateContainerResponse = call!(self.runtime.CreateContainer(request))?;
        required(response.container_id, "the container's ID")
    }

    pub async fn start_container(&self, id: &str) -> Result<()> {
        call!(self.runtime.StartContainer(StartContainerRequest { container_id: id.to_owned() }))
    }

    /// The runtime kills the container after `timeout_seconds`.
    pub async fn stop_container(&self, id: &str, timeout_seconds: i64) -> Result<()> {
        let request = StopContainerRequest { container_id: id.to_owned(), timeout: timeout_seconds };
        let grace = Duration::from_secs(timeout_seconds.try_into().unwrap_or(0));
        call!(self.runtime.StopContainer(request), Some(self.timeout.saturating_add(grace)))
    }

    pub async fn remove_container(&self, id: &str) -> Result<()> {
        call!(self.runtime.RemoveContainer(RemoveContainerRequest { container_id: id.to_owned() }))
    }

    pub async fn list_containers(&self, pod_uid: Option<&str>) -> Result<Vec<Container>> {
        let filter = Some(ContainerFilter { label_selector: selector(pod_uid) });
        let response: ListContainersResponse = call!(self.runtime.ListContainers(ListContainersRequest { filter }))?;
        Ok(response.containers)
    }

    pub async fn container_status(&self, id: &str, verbose: bool) -> Result<ContainerStatusResponse> {
        call!(self.runtime.ContainerStatus(ContainerStatusRequest { container_id: id.to_owned(), verbose }))
    }

    pub async fn list_container_stats(&self) -> Result<Vec<ContainerStats>> {
        let response: ListContainerStatsResponse = call!(self.runtime.ListContainerStats(()))?;
        Ok(response.stats)
    }

    pub async fn update_container_resources(&self, id: &str, resources: LinuxContainerResources) -> Result<()> {
        let request = UpdateContainerResourcesRequest { container_id: id.to_owned(), linux: Some(resources) };
        call!(self.runtime.UpdateContainerResources(request))
    }

    pub async fn reopen_container_log(&self, id: &str) -> Result<()> {
        call!(self.runtime.ReopenContainerLog(ReopenContainerLogRequest { container_id: id.to_owned() }))
    }

    /// The runtime ends the command after `timeout`, in whole seconds. Without one, the call has no limit either.
    pub async fn exec_sync(
        &self,
        id: &str,
        command: Vec<String>,
        timeout: Option<Duration>,
    ) -> Result<ExecSyncResponse> {
        let seconds = timeout.map_or(0, |timeout| timeout.as_secs().try_into().unwrap_or(i64::MAX));
        let request = ExecSyncRequest { container_id: id.to_owned(), cmd: command, timeout: seconds };
        call!(self.runtime.ExecSync(request), timeout.map(|timeout| self.timeout.saturating_add(timeout)))
    }

    pub async fn exec(&self, request: ExecRequest) -> Result<ExecResponse> {
        call!(self.runtime.Exec(request))
    }

    pub async fn attach(&self, request: AttachRequest) -> Result<AttachResponse> {
        call!(self.runtime.Attach(request))
    }

    pub async fn port_forward(&self, request: PortForwardRequest) -> Result<PortForwardResponse> {
        call!(self.runtime.PortForward(request))
    }

    pub async fn list_images(&self) -> Result<Vec<Image>> {
        let response: ListImagesResponse = call!(self.images.ListImages(()))?;
        Ok(response.images)
    }

    pub async fn image_status(&self, image: &str) -> Result<Option<Image>> {
        let response: ImageStatusResponse = call!(self.images.ImageStatus(ImageStatusRequest { image: spec(image) }))?;
        Ok(response.image)
    }

    /// Returns the image's reference. As under the kubelet, a pull may take any time.
    pub async fn pull_image(&self, request: &PullImageRequest) -> Result<String> {
        let response: PullImageResponse = call!(self.images.PullImage(*request), None)?;
        self.image_changes.send_replace(());
        required(response.image_ref, "the image's reference")
    }

    pub async fn remove_image(&self, image: &str) -> Result<()> {
        let response = call!(self.images.RemoveImage(RemoveImageRequest { image: spec(image) }));
        self.image_changes.send_replace(());
        response
    }

    pub async fn image_fs_info(&self) -> Result<ImageFsInfoResponse> {
        call!(self.images.ImageFsInfo(()))
    }
}

fn selector(pod_uid: Option<&str>) -> BTreeMap<String, String> {
    pod_uid.map(|uid| ("io.kubernetes.pod.uid".to_owned(), uid.to_owned())).into_iter().collect()
}

fn spec(image: &str) -> Option<ImageSpec> {
    Some(ImageSpec { image: image.to_owned(), ..ImageSpec::default() })
}

fn required(value: String, what: &str) -> Result<String> {
    if value.is_empty() {
        return Err(Error::new(Code::Internal, format!("the runtime's response lacks {what}")));
    }
    Ok(value)
}

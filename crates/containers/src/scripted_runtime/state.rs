//! Sandboxes, containers and images, under the rules that containerd holds its callers to.

use std::collections::{BTreeMap, BTreeSet};

use prost::Message;
use tonic::Status;

use crate::cri::*;

#[derive(Default)]
pub struct State {
    pub major_version: u32,
    pub lacks_network: bool,
    pub pod_cidr: String,
    pub images: BTreeSet<String>,
    pub sandbox_image: String,
    /// The user name of each pull that had one.
    pub pulled_as: Vec<String>,
    pub sandboxes: BTreeMap<String, PodSandboxStatus>,
    pub containers: BTreeMap<String, ScriptedContainer>,
    /// Every start and end of a process, such as `start POD/CONTAINER`.
    pub history: Vec<String>,
    /// The ID of each running sandbox and container.
    processes: BTreeSet<String>,
    last_id: u32,
}

pub struct ScriptedContainer {
    /// `POD/CONTAINER`.
    pub name: String,
    pub sandbox_id: String,
    pub status: ContainerStatus,
}

impl State {
    /// `POD/CONTAINER` of each running container, in order.
    pub fn running(&self) -> Vec<String> {
        let running = self.containers.values().filter(|container| container.status.state() == ContainerState::Running);
        let mut names: Vec<_> = running.map(|container| container.name.clone()).collect();
        names.sort();
        names
    }

    pub fn crash(&mut self, name: &str) {
        let found = self.containers.iter().find(|(id, found)| found.name == name && self.processes.contains(*id));
        let id = found.unwrap().0.clone();
        self.end(&id, 1);
    }

    /// Returns the name of the pod, or the image, that the request is about.
    pub(super) fn note_request(&mut self, method: &str, request: &[u8]) -> String {
        let subject = match method {
            "PullImage" => {
                let request: PullImageRequest = decode(request);
                self.pulled_as.extend(request.auth.map(|auth| auth.username));
                request.image.map(|spec| spec.image)
            }
            "RunPodSandbox" => decode::<RunPodSandboxRequest>(request).config.unwrap().metadata.map(|pod| pod.name),
            _ => {
                let id = first_string(request);
                let sandbox_id = self.containers.get(&id).map_or(&id, |container| &container.sandbox_id);
                self.sandboxes.get(sandbox_id).map(pod_name)
            }
        };
        subject.unwrap_or_default()
    }

    pub(super) fn handle(&mut self, method: &str, request: &[u8]) -> Result<Vec<u8>, Status> {
        let id = first_string(request);
        Ok(match method {
            "Version" => {
                let runtime_version = format!("{}.0.0", self.major_version);
                VersionResponse { runtime_name: "scripted".into(), runtime_version, ..Default::default() }
                    .encode_to_vec()
            }
            "Status" => self.status().encode_to_vec(),
            "RunPodSandbox" => self.run_sandbox(decode(request))?.encode_to_vec(),
            "ListPodSandbox" => self.list_sandboxes(decode(request)).encode_to_vec(),
            "PodSandboxStatus" => {
                let status = Some(self.sandboxes.get(&id).ok_or_else(not_found)?.clone());
                PodSandboxStatusResponse { status, ..Default::default() }.encode_to_vec()
            }
            "CreateContainer" => self.create_container(decode(request))?.encode_to_vec(),
            "ListContainers" => self.list_containers(decode(request)).encode_to_vec(),
            "ContainerStatus" => {
                let status = Some(self.containers.get(&id).ok_or_else(not_found)?.status.clone());
                ContainerStatusResponse { status, ..Default::default() }.encode_to_vec()
            }
            "ExecSync" if self.processes.contains(&id) => ExecSyncResponse::default().encode_to_vec(),
            "ExecSync" => return Err(Status::unknown("container is not running")),
            "PullImage" => {
                let name = decode::<PullImageRequest>(request).image.unwrap().image;
                self.images.insert(name.clone());
                PullImageResponse { image_ref: image(&name).id }.encode_to_vec()
            }
            "ImageStatus" => {
                let name = decode::<ImageStatusRequest>(request).image.unwrap().image;
                let image = self.images.iter().map(|name| image(name)).find(|i| i.id == name || i.repo_tags[0] == name);
                ImageStatusResponse { image }.encode_to_vec()
            }
            "ImageFsInfo" => {
                let fs_id = Some(FilesystemIdentifier { mountpoint: std::env::temp_dir().display().to_string() });
                let image_filesystems = vec![FilesystemUsage { fs_id, ..Default::default() }];
                ImageFsInfoResponse { image_filesystems, ..Default::default() }.encode_to_vec()
            }
            "ListImages" => {
                ListImagesResponse { images: self.images.iter().map(|name| image(name)).collect() }.encode_to_vec()
            }
            _ => self.handle_without_response(method, &id, request).map(|()| Vec::new())?,
        })
    }

    fn handle_without_response(&mut self, method: &str, id: &str, request: &[u8]) -> Result<(), Status> {
        match method {
            "UpdateRuntimeConfig" => {
                let config = decode::<UpdateRuntimeConfigRequest>(request).runtime_config.unwrap();
                self.pod_cidr = config.network_config.unwrap().pod_cidr;
            }
            "UpdateContainerResources" => {
                let linux = decode::<UpdateContainerResourcesRequest>(request).linux;
                let container = self.containers.get_mut(id).ok_or_else(not_found)?;
                container.status.resources = Some(ContainerResources { linux });
            }
            "StopPodSandbox" => self.stop_sandbox(id)?,
            "RemovePodSandbox" => {
                let _ = self.stop_sandbox(id);
                self.containers.retain(|_, container| container.sandbox_id != id);
                self.sandboxes.remove(id);
            }
            "StartContainer" => self.start_container(id)?,
            "ReopenContainerLog" if self.processes.contains(id) => open_log(&self.containers[id].status),
            "ReopenContainerLog" => return Err(Status::unknown("container is not running")),
            "RemoveImage" => {
                let id = decode::<RemoveImageRequest>(request).image.unwrap().image;
                self.images.retain(|name| image(name).id != id);
            }
            "StopContainer" if self.containers.contains_key(id) => self.end(id, 0),
            "StopContainer" => return Err(not_found()),
            "RemoveContainer" => {
                self.end(id, 137);
                self.containers.remove(id);
            }
            _ => return Err(Status::unimplemented(format!("unknown method {method}"))),
        }
        Ok(())
    }

    fn status(&self) -> StatusResponse {
        let conditions =
            [("RuntimeReady", true), ("NetworkReady", !self.lacks_network)].map(|(name, status)| RuntimeCondition {
                r#type: name.into(),
                status,
                reason: "Scripted".into(),
                message: "as the test asked".into(),
            });
        let info = [("config".to_owned(), serde_json::json!({"sandboxImage": self.sandbox_image}).to_string())].into();
        StatusResponse { status: Some(RuntimeStatus { conditions: conditions.into() }), info, ..Default::default() }
    }

    fn run_sandbox(&mut self, request: RunPodSandboxRequest) -> Result<RunPodSandboxResponse, Status> {
        let PodSandboxConfig { metadata, labels, annotations, linux, .. } = request.config.unwrap();
        if self.sandboxes.values().any(|sandbox| sandbox.metadata == metadata) {
            return Err(Status::unknown("failed to reserve sandbox name"));
        }
        let id = self.new_id();
        let options = linux.and_then(|linux| linux.security_context?.namespace_options);
        let sandbox = PodSandboxStatus {
            id: id.clone(),
            metadata,
            state: PodSandboxState::Ready.into(),
            created_at: now(),
            network: Some(PodSandboxNetworkStatus { ip: format!("192.0.2.{}", self.last_id), ..Default::default() }),
            linux: Some(LinuxPodSandboxStatus { namespaces: Some(Namespace { options }) }),
            labels,
            annotations,
            runtime_handler: request.runtime_handler,
        };
        self.history.push(format!("start {}", pod_name(&sandbox)));
        self.processes.insert(id.clone());
        self.sandboxes.insert(id.clone(), sandbox);
        Ok(RunPodSandboxResponse { pod_sandbox_id: id })
    }

    fn stop_sandbox(&mut self, id: &str) -> Result<(), Status> {
        let inside = self.containers.iter().filter(|(_, container)| container.sandbox_id == id);
        for container_id in inside.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.end(&container_id, 137);
        }
        let sandbox = self.sandboxes.get_mut(id).ok_or_else(not_found)?;
        sandbox.set_state(PodSandboxState::NotReady);
        sandbox.network = None;
        if self.processes.remove(id) {
            self.history.push(format!("end {}", pod_name(sandbox)));
        }
        Ok(())
    }

    fn list_sandboxes(&self, request: ListPodSandboxRequest) -> ListPodSandboxResponse {
        let selector = request.filter.unwrap_or_default().label_selector;
        let items = self.sandboxes.values().filter(|sandbox| selects(&selector, &sandbox.labels)).map(|sandbox| {
            let PodSandboxStatus { id, metadata, state, created_at, labels, annotations, runtime_handler, .. } =
                sandbox.clone();
            PodSandbox { id, metadata, state, created_at, labels, annotations, runtime_handler }
        });
        ListPodSandboxResponse { items: items.collect() }
    }

    fn create_container(&mut self, request: CreateContainerRequest) -> Result<CreateContainerResponse, Status> {
        let ContainerConfig { metadata, image, labels, annotations, mounts, log_path, linux, .. } =
            request.config.unwrap();
        let pod = pod_name(self.sandboxes.get(&request.pod_sandbox_id).ok_or_else(not_found)?);
        let name = format!("{pod}/{}", metadata.as_ref().unwrap().name);
        if self.containers.values().any(|other| other.name == name && other.status.metadata == metadata) {
            return Err(Status::unknown("failed to reserve container name"));
        }
        let id = self.new_id();
        let status = ContainerStatus {
            id: id.clone(),
            resources: linux.map(|linux| ContainerResources { linux: linux.resources }),
            metadata,
            created_at: now(),
            image_ref: image.as_ref().unwrap().image.clone(),
            image,
            labels,
            annotations,
            mounts,
            log_path: format!("{}/{log_path}", request.sandbox_config.unwrap().log_directory),
            ..Default::default()
        };
        self.containers.insert(id.clone(), ScriptedContainer { name, sandbox_id: request.pod_sandbox_id, status });
        Ok(CreateContainerResponse { container_id: id })
    }

    fn start_container(&mut self, id: &str) -> Result<(), Status> {
        let container = self.containers.get_mut(id).ok_or_else(not_found)?;
        if container.status.state() != ContainerState::Created {
            return Err(Status::unknown(format!("container is in {:?} state", container.status.state())));
        }
        if !self.processes.contains(&container.sandbox_id) {
            return Err(Status::unknown("sandbox container is not running"));
        }
        container.status.set_state(ContainerState::Running);
        container.status.started_at = now();
        open_log(&container.status);
        self.history.push(format!("start {}", container.name));
        self.processes.insert(id.to_owned());
        Ok(())
    }

    fn end(&mut self, id: &str, exit_code: i32) {
        if let (true, Some(container)) = (self.processes.remove(id), self.containers.get_mut(id)) {
            container.status.set_state(ContainerState::Exited);
            (container.status.finished_at, container.status.exit_code) = (now(), exit_code);
            container.status.reason = if exit_code == 0 { "Completed" } else { "Error" }.into();
            self.history.push(format!("end {}", container.name));
        }
    }

    fn list_containers(&self, request: ListContainersRequest) -> ListContainersResponse {
        let selector = request.filter.unwrap_or_default().label_selector;
        let selected = self.containers.values().filter(|container| selects(&selector, &container.status.labels));
        let containers = selected.map(|container| {
            let ContainerStatus { id, metadata, image, image_ref, state, created_at, labels, annotations, .. } =
                container.status.clone();
            let (pod_sandbox_id, image_id) = (container.sandbox_id.clone(), String::new());
            Container {
                id,
                pod_sandbox_id,
                metadata,
                image,
                image_ref,
                state,
                created_at,
                labels,
                annotations,
                image_id,
            }
        });
        ListContainersResponse { containers: containers.collect() }
    }

    fn new_id(&mut self) -> String {
        self.last_id += 1;
        format!("{:064x}", self.last_id)
    }
}

fn decode<M: Message + Default>(request: &[u8]) -> M {
    M::decode(request).unwrap()
}

/// A request about one sandbox or container has its ID first.
fn first_string(request: &[u8]) -> String {
    String::decode(request).unwrap_or_default()
}

fn pod_name(sandbox: &PodSandboxStatus) -> String {
    sandbox.metadata.as_ref().unwrap().name.clone()
}

fn selects(selector: &BTreeMap<String, String>, labels: &BTreeMap<String, String>) -> bool {
    selector.iter().all(|(key, value)| labels.get(key) == Some(value))
}

fn image(name: &str) -> Image {
    Image { id: format!("id-of-{name}"), repo_tags: vec![name.to_owned()], size: 1, ..Image::default() }
}

/// Does nothing if the directory has gone.
fn open_log(status: &ContainerStatus) {
    let _ = std::fs::File::options().create(true).append(true).open(&status.log_path);
}

fn not_found() -> Status {
    Status::not_found("not found")
}

fn now() -> i64 {
    jiff::Timestamp::now().as_nanosecond().try_into().unwrap()
}

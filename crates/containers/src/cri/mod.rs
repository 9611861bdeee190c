//! The Container Runtime Interface: the messages that we use, and a client.

#[derive(Clone)]
pub struct Client;

#[derive(Debug, Clone, Default)]
pub struct PodSandboxConfig;
#[derive(Debug, Clone, Default)]
pub struct ContainerConfig;
#[derive(Debug, Clone, Default)]
pub struct Mount;

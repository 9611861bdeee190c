//! What the runtime is told to create: a pod's spec, translated as the kubelet translates it.

mod admission;
mod app_armor;
mod container;
mod directories;
mod dns;
mod environment;
mod hostname;
mod hosts_file;
pub mod labels;
mod sandbox;
mod security;
mod sysctls;
mod unsupported;

pub use self::admission::rejection;
pub use self::container::{ContainerRequest, container};
pub use self::directories::check_names;
pub use self::sandbox::sandbox;
pub use self::unsupported::unsupported;

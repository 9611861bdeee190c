//! One node's life: register, heartbeat, report, pods.

pub mod pods;

//! Life under a service manager.

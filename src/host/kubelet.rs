//! A kubelet on this host.

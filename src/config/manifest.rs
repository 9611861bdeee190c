//! Pods in manifests.

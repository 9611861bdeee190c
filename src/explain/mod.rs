//! Why a pod fits a node, or does not.

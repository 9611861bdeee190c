//! The pods bound to one node.

//! A node's credentials.

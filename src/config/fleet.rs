//! Fleet files.

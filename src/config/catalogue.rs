//! Instance types.

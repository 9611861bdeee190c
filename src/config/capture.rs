//! Host captures.

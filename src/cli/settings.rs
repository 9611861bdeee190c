//! The settings flags.

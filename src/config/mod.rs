//! Flags and files in; values with their origins out.

pub mod capture;
pub mod catalogue;
pub mod document;
pub mod fleet;
pub mod foreign;
pub mod manifest;
pub mod settings;

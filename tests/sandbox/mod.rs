//! The throwaway control plane, as a library and as a command.

mod command;
mod install;
mod library;

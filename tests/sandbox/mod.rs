//! The throwaway control plane, as a library and as a command.

mod command;
mod detached;
mod install;
mod library;
mod replay;

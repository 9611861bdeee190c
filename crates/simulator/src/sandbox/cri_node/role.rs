//! The parts of the node that are this program, started again with a hidden subcommand.

use std::process::{Command, Stdio};

use nodeling_agent::error::{Error, Result};

pub const SUBCOMMAND: &str = "sandbox-node";

#[derive(Clone, Copy)]
pub enum Role {
    /// The node's PID 1.
    Init,
    /// Removes the node if the sandbox is killed.
    Sweeper,
    /// Holds a pod's namespaces.
    Pause,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Init => "init",
            Self::Sweeper => "sweeper",
            Self::Pause => "pause",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Init, Self::Sweeper, Self::Pause].into_iter().find(|role| role.name() == name)
    }

    pub fn command(self) -> Result<Command> {
        let mut command = Command::new(std::env::current_exe().map_err(Error::runtime)?);
        command.args([SUBCOMMAND, self.name()]).stdin(Stdio::null());
        Ok(command)
    }
}

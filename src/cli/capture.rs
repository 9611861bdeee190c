//! `nodeling capture`.

use std::process::ExitCode;

use crate::error::{Error, Result};

#[derive(clap::Args)]
pub struct Args {}

pub fn execute(_: Args) -> Result<ExitCode> {
    Err(Error::runtime("capture is not built yet"))
}

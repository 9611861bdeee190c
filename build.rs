//! Leaves the unwind tables out of an optimised `nodelingd`.
//!
//! It aborts on a panic, so nothing reads them, and they are a tenth of what it locks in memory. The compiler has no flag that
//! removes them under LTO.

use std::path::Path;
use std::{env, fs, io};

const DISCARD: &str = "SECTIONS { /DISCARD/ : { *(.eh_frame) } } INSERT AFTER .bss;\n";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let setting = |name| env::var(name).unwrap_or_default();
    // Some linkers that people choose, such as mold, cannot read the script.
    if setting("OPT_LEVEL") == "0" || setting("CARGO_ENCODED_RUSTFLAGS").contains("-fuse-ld") {
        return Ok(());
    }
    let script = Path::new(&setting("OUT_DIR")).join("no-unwind-tables.ld");
    fs::write(&script, DISCARD)?;
    for argument in ["-Wl,--no-eh-frame-hdr", "-T", &script.to_string_lossy()] {
        println!("cargo::rustc-link-arg-bin=nodelingd={argument}");
    }
    Ok(())
}

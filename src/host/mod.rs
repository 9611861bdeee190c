//! The machine: procfs, sysinfo and nix in; plain values out.

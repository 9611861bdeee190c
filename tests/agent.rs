//! Registration, heartbeats and pressure.

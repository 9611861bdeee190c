//! The API on a real port. `scripts/conformance` has the same questions answered by a real API server.

mod access;
mod certificates;
mod fixture;
mod streams;

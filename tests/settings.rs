//! Settings and `nodeling show`.

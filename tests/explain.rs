//! `nodeling explain`.

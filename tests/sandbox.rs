//! `nodeling sandbox`.

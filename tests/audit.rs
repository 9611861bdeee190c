//! `nodeling audit`.

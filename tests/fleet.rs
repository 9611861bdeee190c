//! `nodeling fleet`.

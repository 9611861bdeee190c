//! `nodeling plan`.

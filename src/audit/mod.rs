//! Judging reservations.

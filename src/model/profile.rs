//! Providers' reservation formulas.

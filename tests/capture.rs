//! Reading and capturing hosts.

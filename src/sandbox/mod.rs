//! A throwaway control plane on loopback, for users and for tests alike.

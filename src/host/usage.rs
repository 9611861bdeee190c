//! What the system and Kubernetes' own daemons really use.

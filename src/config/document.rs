//! Users' files as text and as trees.

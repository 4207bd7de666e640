//! Connectors: topics to and from other systems.

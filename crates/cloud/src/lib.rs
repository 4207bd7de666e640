//! Segments to and from an object store.

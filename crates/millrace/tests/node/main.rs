//! Tests of the real binary that need nothing else installed. Each module covers one area.

//! Tests of the real binary that need nothing else installed. Each module covers one area.

#![allow(clippy::unwrap_used)]

mod bench;
mod cli;
mod configs;
mod crash;
mod disk_full;
mod groups;
mod hostile;
mod http;
mod http_client;
mod http_messages;
mod serve;
mod topics;

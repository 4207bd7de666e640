//! Tests of the real binary that need nothing else installed. Each module covers one area.

mod cli;
mod http;
mod http_client;
mod http_messages;
mod serve;

//! Stories of failures, told to three replicas. `scenario.rs` plays their logs, links and controller.

mod isr;
mod logs;
mod scenario;
mod seal;
mod watermark;

//! Scenarios for lineages, gates, routers and the resizer.

mod gates;
mod lineage;
mod resizer;
mod router;
mod scenario;

//! Scenarios on the transaction coordinator, each told as producers would live it.

mod bounds;
mod fates;
mod fencing;
mod first_protocol;
mod format;
mod random;
mod scenario;
mod second_protocol;
mod time;

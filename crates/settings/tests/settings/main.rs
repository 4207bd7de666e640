//! Settings as their users give them: files, variables and topic overrides.

mod changes;
mod cluster;
mod node;
mod sasl;
mod tls;
mod topic;

use millrace_settings::{Notice, SettingError, Settings, read_properties};

fn try_load(file: impl AsRef<[u8]>) -> Result<(Settings, Vec<Notice>), SettingError> {
    Settings::load(read_properties(file.as_ref())?)
}

#[track_caller]
fn load(file: impl AsRef<[u8]>) -> Settings {
    try_load(file).expect("valid settings").0
}

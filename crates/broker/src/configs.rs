//! Operations on the settings of nodes and groups.

use millrace_settings::GroupConfig;

use crate::Broker;

impl Broker {
    pub fn group_config(&self, group: &str) -> GroupConfig {
        self.settings().group_config(self.image().group_overrides(group))
    }
}

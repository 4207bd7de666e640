//! Operations on the settings of nodes and groups.

use std::sync::Arc;

use millrace_access::{Operation, Resource};
use millrace_metadata::{ConfigChange, Image, Overrides, Refusal, Request, Scope};
use millrace_settings::{Description, GroupConfig, Settings};

use crate::topics::on_accepted;
use crate::{Broker, Caller, Error};

impl Broker {
    /// The settings with what was changed at run time.
    pub fn current_settings(&self) -> Arc<Settings> {
        Arc::clone(&self.reconciler.settings.borrow())
    }

    pub fn group_config(&self, group: &str) -> GroupConfig {
        self.settings().group_config(self.image().group_overrides(group))
    }

    /// Every key of a group or of this node, or those that were set for the whole cluster.
    pub fn describe_config(
        &self,
        caller: &Caller,
        scope: &Scope,
    ) -> Result<Vec<Description>, Error> {
        self.authorize(caller, Operation::DescribeConfigs, resource_of(scope))?;
        self.check_scope(scope)?;
        let settings = self.current_settings();
        Ok(match scope {
            Scope::Cluster => settings.describe_cluster_defaults(),
            Scope::Node(_) => settings.describe_node(),
            Scope::Group(_) => settings.describe_group(self.image().overrides(scope)),
        })
    }

    /// The changes are in force on this node as soon as this returns, and on the others a moment later.
    pub async fn configure(
        &self,
        caller: &Caller,
        changes: Vec<(Scope, ConfigChange)>,
        validate_only: bool,
    ) -> Vec<Result<(), Error>> {
        let screen = |(scope, change): (Scope, ConfigChange)| {
            self.authorize(caller, Operation::AlterConfigs, resource_of(&scope))?;
            self.check_scope(&scope)?;
            self.check_change(&scope, &change)?;
            Ok((scope, change))
        };
        let request = |changes| Request::Configure { changes, validate_only };
        on_accepted(changes.into_iter().map(screen).collect(), |changes| {
            self.decide_each(caller, changes, request)
        })
        .await
    }

    /// Against this node's settings, which the controller does not know.
    pub(crate) fn check_change(&self, scope: &Scope, change: &ConfigChange) -> Result<(), Refusal> {
        let overrides = change.applied_to(self.image().overrides(scope));
        let checked = match scope {
            Scope::Group(_) => self.settings().check_group_config(&overrides),
            Scope::Cluster | Scope::Node(_) => self.settings().check_unfixed(&overrides),
        };
        checked.map_err(|error| Refusal::InvalidConfig(error.to_string()))
    }

    fn check_scope(&self, scope: &Scope) -> Result<(), Error> {
        match scope {
            Scope::Node(id) if *id != self.id() => {
                Err(Error::invalid(format!("this is node {}, not {id}", self.id())))
            }
            Scope::Group(name) if name.is_empty() => {
                Err(Error::invalid("the group's name is missing"))
            }
            _ => Ok(()),
        }
    }

    /// Puts the run-time changes in `image` into force. Says whether topics have other defaults now.
    pub(crate) fn adopt_settings(&self, image: &Image, before: &Image) -> bool {
        let scopes = [Scope::Cluster, Scope::Node(self.id())];
        if scopes.iter().all(|scope| image.overrides(scope) == before.overrides(scope)) {
            return false;
        }
        let [cluster, node] = scopes.each_ref().map(|scope| image.overrides(scope));
        let now = Arc::new(self.settings().with_changes(cluster, node));
        let earlier = self.reconciler.settings.send_replace(Arc::clone(&now));
        now.describe_topic(&Overrides::new()) != earlier.describe_topic(&Overrides::new())
    }
}

fn resource_of(scope: &Scope) -> Resource<'_> {
    match scope {
        Scope::Cluster | Scope::Node(_) => Resource::Cluster,
        Scope::Group(group) => Resource::Group(group),
    }
}

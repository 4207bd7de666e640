//! The operations on instances. Each authorizes its caller first, and only changes the record.

use millrace_access::{Operation, Resource};
use millrace_broker::{Broker, Caller, Change, Fault, FaultKind, Rows, Table};

use crate::Fleet;
use crate::credentials::Credentials;
use crate::driver::InstanceId;
use crate::keeper::replace;
use crate::model::{Instance, InstanceChange, InstanceState, NewInstance};
use crate::record::Record;
use crate::spec::{Spec, check_name};

/// An instance can move its replicas from this level on.
const SCALING_LEVEL: u16 = 3;

/// A caller's way to the instances, on any node.
#[derive(Clone, Copy)]
pub struct Instances<'a> {
    pub broker: &'a Broker,
    pub caller: &'a Caller,
    /// `None` on a node that was started without `--fleet`.
    pub fleet: Option<&'a Fleet>,
}

impl<'a> Instances<'a> {
    /// In order of name.
    pub async fn list(self) -> Result<Vec<Instance>, Fault> {
        let all = Record::all(&self.broker.read_table(Table::Instances).await?)?;
        let may_see = |name: &str| {
            self.broker.may(self.caller, Operation::Describe, Resource::Instance(name))
        };
        let visible = all.into_iter().filter(|(name, _)| may_see(name));
        Ok(visible.map(|(name, record)| self.shown(&name, record)).collect())
    }

    pub async fn describe(self, name: &str) -> Result<Instance, Fault> {
        self.authorize(Operation::Describe, name)?;
        Ok(self.shown(name, self.read(name).await?))
    }

    pub async fn versions(self) -> Result<Vec<String>, Fault> {
        self.broker.authorize(self.caller, Operation::Describe, Resource::Cluster)?;
        if self.fleet.is_some() { self.driver_versions().await } else { Ok(Vec::new()) }
    }

    pub async fn create(self, new: NewInstance) -> Result<Instance, Fault> {
        let Self { broker, caller, .. } = self;
        let (name, tags) = (new.name.as_str(), &new.tags.unwrap_or_default());
        let resource = Resource::Instance(name);
        broker.authorize_new(caller, resource, tags)?;
        check_name(name).map_err(invalid)?;
        let change = InstanceChange {
            traffic_mb_per_second: Some(new.traffic_mb_per_second),
            disk_gb: Some(new.disk_gb),
            network: new.network,
            vpc_cidr: Some(new.vpc_cidr),
            domain: Some(new.domain),
            retention_hours: new.retention_hours,
            max_message_mb: new.max_message_mb,
            disk_full_policy: new.disk_full_policy,
            version: new.version,
            tags: None,
        };
        let versions = self.driver_versions().await?;
        let initial = Spec::initial(versions.first().cloned().unwrap_or_default());
        let spec = self.changed(&initial, &change, &versions)?;
        let id = InstanceId(format!("{name}-{}", crate::hex(&rand::random::<[u8; 4]>())));
        let credentials = Credentials::draw(&id, broker.now().0).map_err(unavailable)?;
        let record = &Record::new(id, spec, credentials, broker.id().0);

        let entry = Change::new("CreateInstance", resource, change.summary());
        let underway = broker.begin_changes(caller, |_| vec![entry]);
        let created = broker.change_table(Table::Instances, |rows| async move {
            if rows.get(name).is_some() {
                return Err(conflict(format!("Instance '{name}' exists already.")));
            }
            self.check_room(&rows, name, record)?;
            // First, so that a policy on tags has no gap.
            broker.replace_tags(caller, resource, tags.clone()).await?;
            Ok((vec![record.edit(name)?], ()))
        });
        underway.conclude(created.await)?;
        // A rival for the name, on another node, may have written its own in between.
        broker.replace_tags(caller, resource, tags.clone()).await?;
        Ok(self.shown(name, record.clone()))
    }

    pub async fn change(self, name: &str, mut change: InstanceChange) -> Result<Instance, Fault> {
        let edits = change.tags.take().unwrap_or_default();
        let alters = edits.is_empty() || change != InstanceChange::default();
        if alters {
            self.authorize(Operation::Alter, name)?;
        }
        if !edits.is_empty() {
            self.authorize(Operation::Tag, name)?;
        }
        let versions = if alters { self.driver_versions().await? } else { Vec::new() };
        let (Self { broker, caller, .. }, resource) = (self, Resource::Instance(name));
        let (change, versions, edits) = (&change, &versions, &edits);
        let entry = alters.then(|| Change::new("AlterInstance", resource, change.summary()));
        let underway = broker.begin_changes(caller, |_| Vec::from_iter(entry));
        let changed = broker.change_table(Table::Instances, |rows| async move {
            let record = self.respecified(&rows, name, change, versions)?;
            if !edits.is_empty() {
                let mut tags = broker.tags_of(resource);
                tags.retain(|key, _| !edits.contains_key(key));
                tags.extend(
                    edits.clone().into_iter().filter_map(|(key, value)| Some((key, value?))),
                );
                broker.replace_tags(caller, resource, tags).await?;
            }
            Ok::<_, Fault>((vec![record.edit(name)?], record))
        });
        Ok(self.shown(name, underway.conclude(changed.await)?))
    }

    /// The brokers are then stopped and their data deleted, and after that the instance is gone.
    pub async fn delete(self, name: &str) -> Result<(), Fault> {
        self.authorize(Operation::Delete, name)?;
        let entry = Change::new("DeleteInstance", Resource::Instance(name), "");
        let underway = self.broker.begin_changes(self.caller, |_| vec![entry]);
        let deleted = self.broker.change_table(Table::Instances, |rows| async move {
            let mut record = existing(&rows, name)?;
            record.status.state = InstanceState::Deleting;
            Ok::<_, Fault>((vec![record.edit(name)?], ()))
        });
        underway.conclude(deleted.await)
    }

    /// Raises the instance's feature level, which rules out its older versions.
    pub async fn upgrade(self, name: &str, is_confirmed: bool) -> Result<Instance, Fault> {
        self.authorize(Operation::Alter, name)?;
        let record = self.read(name).await?;
        check_at_rest(&record)?;
        if !is_confirmed {
            let message =
                "After this the instance cannot return to an older version, so confirm it.";
            return Err(conflict(message));
        }
        let remote = self.fleet()?.remote(&record)?;
        let entry = Change::new("UpgradeInstance", Resource::Instance(name), &record.spec.version);
        let underway = self.broker.begin_changes(self.caller, |_| vec![entry]);
        let level = underway.conclude(remote.raise_feature_level().await)?.feature_level;
        let mut raised = record.clone();
        raised.status.feature_level = Some(level);
        // If another change came first, the keeper will see the level.
        replace(self.broker, name, &record, Some(&raised)).await?;
        Ok(self.shown(name, raised))
    }

    fn respecified(
        self,
        rows: &Rows,
        name: &str,
        change: &InstanceChange,
        versions: &[String],
    ) -> Result<Record, Fault> {
        let old = existing(rows, name)?;
        if old.is_deleted() {
            return Err(conflict(format!("Instance '{name}' is being deleted.")));
        }
        let mut new = Record { spec: self.changed(&old.spec, change, versions)?, ..old.clone() };
        let is_too_old = old.status.feature_level.is_some_and(|level| level < SCALING_LEVEL);
        if new.spec.brokers != old.spec.brokers && is_too_old {
            return Err(conflict("That changes its brokers, which needs a major upgrade first."));
        }
        if new.spec.brokers > old.spec.brokers {
            self.check_room(rows, name, &new)?;
        }
        if new.spec.version != old.spec.version {
            new.status.failed_update = None;
        }
        if new.spec != old.spec && old.status.state != InstanceState::Creating {
            new.status.state = InstanceState::Changing;
        }
        Ok(new)
    }

    fn changed(
        self,
        spec: &Spec,
        change: &InstanceChange,
        versions: &[String],
    ) -> Result<Spec, Fault> {
        let capacity = self.broker.settings().fleet.broker_mb_per_second;
        let changed = spec.changed(change, capacity, versions).map_err(invalid)?;
        if changed.exposure() != spec.exposure() {
            self.fleet()?.driver.check(&changed.exposure()).map_err(|why| invalid(why.0))?;
        }
        Ok(changed)
    }

    fn check_room(self, rows: &Rows, name: &str, record: &Record) -> Result<(), Fault> {
        let (limits, mut others) = (&self.broker.settings().fleet, Record::all(rows)?);
        others.retain(|(other, _)| other != name);
        if rows.get(name).is_none() && others.len() >= limits.max_instances {
            let limit = limits.max_instances;
            return Err(conflict(format!("The fleet is full: fleet.max.instances is {limit}.")));
        }
        let brokers = others.iter().map(|(_, it)| it).chain([record]).map(Record::most_brokers);
        if brokers.sum::<usize>() > limits.max_brokers {
            let (needed, limit) = (record.spec.brokers, limits.max_brokers);
            return Err(conflict(format!(
                "The fleet has no room for {needed} brokers: fleet.max.brokers is {limit}."
            )));
        }
        Ok(())
    }

    pub(crate) fn authorize(self, operation: Operation, name: &str) -> Result<(), Fault> {
        Ok(self.broker.authorize(self.caller, operation, Resource::Instance(name))?)
    }

    pub(crate) fn fleet(self) -> Result<&'a Fleet, Fault> {
        self.fleet.ok_or_else(|| conflict("This needs a node that was started with --fleet."))
    }

    pub(crate) async fn read(self, name: &str) -> Result<Record, Fault> {
        existing(&self.broker.read_table(Table::Instances).await?, name)
    }

    async fn driver_versions(self) -> Result<Vec<String>, Fault> {
        self.fleet()?.driver.versions().await.map_err(unavailable)
    }

    fn shown(self, name: &str, mut record: Record) -> Instance {
        let is_alive = record.manager_is_alive(&self.broker.image());
        if is_alive != Some(true) {
            let fate = if is_alive.is_some() { "is down" } else { "has left the cluster" };
            record.status.error = Some(format!(
                "Node {}, which keeps it, {fate}. Its state is as last seen, and changes wait.",
                record.manager
            ));
        }
        record.shown(name, self.broker.tags_of(Resource::Instance(name)))
    }
}

/// An update that is under way may yet need its old version.
pub(crate) fn check_at_rest(record: &Record) -> Result<(), Fault> {
    match record.status.state {
        InstanceState::Running => Ok(()),
        state => Err(conflict(format!("The instance is {}. Wait until it runs.", state.name()))),
    }
}

fn existing(rows: &Rows, name: &str) -> Result<Record, Fault> {
    let missing = || Fault::new(FaultKind::NotFound, format!("There is no instance '{name}'."));
    Record::find(rows, name)?.ok_or_else(missing)
}

fn invalid(message: String) -> Fault {
    Fault::new(FaultKind::Invalid, message)
}

pub(crate) fn conflict(message: impl std::fmt::Display) -> Fault {
    Fault::new(FaultKind::Conflict, message)
}

fn unavailable(error: impl std::fmt::Display) -> Fault {
    Fault::new(FaultKind::Unavailable, error)
}

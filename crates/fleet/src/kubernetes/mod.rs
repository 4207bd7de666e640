//! Brokers as pods.
//!
//! Each broker is a StatefulSet of one. So the fleet decides when which broker restarts, while
//! Kubernetes replaces one that dies or is evicted, also when the fleet is down. All state is in the
//! API server, so any node of the fleet can take an instance over.

mod namespace;
mod network;
mod presence;
mod workload;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Secret, Service};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;
use millrace_settings::KubernetesSettings;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;

use self::namespace::Namespace;
use crate::driver::{
    BrokerId, Driven, Driver, DriverError, Exposure, InstanceId, Presence, Site, Workload,
};

const INSTANCE: &str = "millrace/instance";
const BROKER: &str = "millrace/broker";
const REVISION: &str = "millrace/revision";
/// An instance's services and policies are written again this often, in case someone changed them.
const REPAIR_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) struct Kubernetes {
    settings: KubernetesSettings,
    namespace: Namespace,
    networks: Mutex<BTreeMap<InstanceId, NetworkSetUp>>,
}

/// What an instance's network was last set up for, and when.
type NetworkSetUp = (BTreeSet<BrokerId>, Exposure, Instant);

impl Kubernetes {
    pub async fn open(settings: KubernetesSettings) -> Result<Self, DriverError> {
        let namespace = Namespace::open(&settings).await?;
        Ok(Self { settings, namespace, networks: Mutex::default() })
    }

    async fn set_up_network(
        &self,
        instance: &InstanceId,
        brokers: &BTreeSet<BrokerId>,
        exposure: &Exposure,
    ) -> Result<(), DriverError> {
        let is_current = self.networks.lock().get(instance).is_some_and(|last| {
            (&last.0, &last.1) == (brokers, exposure) && last.2.elapsed() < REPAIR_INTERVAL
        });
        if is_current {
            return Ok(());
        }
        let namespace = &self.namespace;
        // The policy first, so that no port is ever open without it.
        namespace
            .apply::<NetworkPolicy>(network::policy(&self.settings, instance, exposure))
            .await?;
        namespace.apply::<Service>(network::names(instance)).await?;
        namespace.apply::<PodDisruptionBudget>(workload::budget(instance, brokers.len())).await?;
        if exposure.public {
            for broker in brokers {
                namespace.apply::<Service>(network::balancer(instance, *broker, exposure)).await?;
            }
        } else {
            namespace.delete::<Service>(&of_brokers(instance)).await?;
        }
        let applied = (brokers.clone(), exposure.clone(), Instant::now());
        self.networks.lock().insert(instance.clone(), applied);
        Ok(())
    }

    /// The outer error keeps the broker from starting. The inner one says that its volume did not grow.
    async fn claim_volume(
        &self,
        instance: &InstanceId,
        workload: &Workload,
    ) -> Result<Result<(), DriverError>, DriverError> {
        let (namespace, broker) = (&self.namespace, workload.broker);
        let mut wanted = workload::claim(&self.settings, instance, workload);
        let claims = namespace.list::<PersistentVolumeClaim>(&of_broker(instance, broker)).await?;
        match claims.first() {
            None => namespace.apply::<PersistentVolumeClaim>(wanted).await.map(Ok),
            Some(claim) if claim.metadata.deletion_timestamp.is_some() => {
                Err(DriverError(format!("Broker {broker}'s last volume is still being deleted.")))
            }
            Some(claim) if workload::is_large_enough(claim, workload) => Ok(Ok(())),
            Some(claim) => {
                let class = claim.spec.as_ref().and_then(|spec| spec.storage_class_name.as_ref());
                wanted["spec"]["storageClassName"] = json!(class);
                Ok(namespace.apply::<PersistentVolumeClaim>(wanted).await)
            }
        }
    }
}

impl Driver for Kubernetes {
    fn versions(&self) -> Driven<'_, Vec<String>> {
        Box::pin(async move { Ok(self.settings.versions.clone()) })
    }

    fn sites<'a>(
        &'a self,
        instance: &'a InstanceId,
        brokers: &'a BTreeSet<BrokerId>,
        exposure: &'a Exposure,
    ) -> Driven<'a, BTreeMap<BrokerId, Site>> {
        Box::pin(async move {
            self.set_up_network(instance, brokers, exposure).await?;
            let balancers = match exposure.public && exposure.domain.is_none() {
                true => by_broker(self.namespace.list::<Service>(&of_brokers(instance)).await?),
                false => BTreeMap::new(),
            };
            let site =
                |id| network::site(&self.settings, instance, id, exposure, balancers.get(&id));
            brokers.iter().map(|id| site(*id).map(|site| (*id, site))).collect()
        })
    }

    fn observe<'a>(&'a self, instance: &'a InstanceId) -> Driven<'a, BTreeMap<BrokerId, Presence>> {
        Box::pin(async move {
            // In this order, no pod is missed that a set had made by the time that it was seen.
            let sets = by_broker(self.namespace.list::<StatefulSet>(&of_brokers(instance)).await?);
            let pods = by_broker(self.namespace.list::<Pod>(&of_brokers(instance)).await?);
            Ok(sets.iter().map(|(id, set)| (*id, presence::of(set, pods.get(id)))).collect())
        })
    }

    fn start<'a>(&'a self, instance: &'a InstanceId, workload: &'a Workload) -> Driven<'a, ()> {
        Box::pin(async move {
            let namespace = &self.namespace;
            let growth = self.claim_volume(instance, workload).await?;
            namespace.apply::<Secret>(workload::secret(instance, workload)?).await?;
            namespace
                .apply::<StatefulSet>(workload::set(&self.settings, instance, workload))
                .await?;
            // Kubernetes may wait for ever for a failing pod to be ready before it replaces that.
            let own = of_broker(instance, workload.broker);
            let outdated = format!("{own},{REVISION}!={}", workload.revision());
            namespace.delete::<Pod>(&outdated).await?;
            namespace.delete::<Secret>(&outdated).await?;
            growth
        })
    }

    fn stop<'a>(&'a self, instance: &'a InstanceId, broker: BrokerId) -> Driven<'a, ()> {
        Box::pin(async move {
            let change = json!({"spec": {"replicas": 0}});
            self.namespace.change::<StatefulSet>(&name(instance, broker), change).await
        })
    }

    fn remove<'a>(&'a self, instance: &'a InstanceId, broker: BrokerId) -> Driven<'a, ()> {
        Box::pin(async move {
            let (namespace, own) = (&self.namespace, of_broker(instance, broker));
            namespace.delete::<Service>(&own).await?;
            namespace.delete::<Secret>(&own).await?;
            namespace.delete::<PersistentVolumeClaim>(&own).await?;
            // Last, since the fleet asks again only while it sees this.
            namespace.delete::<StatefulSet>(&own).await
        })
    }

    fn destroy<'a>(&'a self, instance: &'a InstanceId) -> Driven<'a, ()> {
        Box::pin(async move {
            let (namespace, own) = (&self.namespace, format!("{INSTANCE}={}", instance.as_str()));
            self.networks.lock().remove(instance);
            // A start that was cut short leaves these two without a set.
            namespace.delete::<Secret>(&own).await?;
            namespace.delete::<PersistentVolumeClaim>(&own).await?;
            namespace.delete::<Service>(&own).await?;
            namespace.delete::<PodDisruptionBudget>(&own).await?;
            namespace.delete::<NetworkPolicy>(&own).await
        })
    }
}

/// Of a broker's set, volume claim and load balancer.
fn name(instance: &InstanceId, broker: BrokerId) -> String {
    format!("{}-{broker}", instance.as_str())
}

/// For an object of one broker, or of the whole instance.
fn metadata(instance: &InstanceId, broker: Option<BrokerId>) -> Value {
    let mut labels = selector(instance, broker);
    labels["app.kubernetes.io/name"] = json!("millrace");
    labels["app.kubernetes.io/managed-by"] = json!(namespace::MANAGER);
    let name = broker.map_or_else(|| instance.as_str().to_owned(), |id| name(instance, id));
    json!({"name": name, "labels": labels})
}

fn selector(instance: &InstanceId, broker: Option<BrokerId>) -> Value {
    match broker {
        Some(broker) => json!({INSTANCE: instance.as_str(), BROKER: broker.to_string()}),
        None => json!({INSTANCE: instance.as_str()}),
    }
}

fn of_brokers(instance: &InstanceId) -> String {
    format!("{INSTANCE}={},{BROKER}", instance.as_str())
}

fn of_broker(instance: &InstanceId, broker: BrokerId) -> String {
    format!("{}={broker}", of_brokers(instance))
}

fn by_broker<K: ResourceExt>(objects: Vec<K>) -> BTreeMap<BrokerId, K> {
    let keyed = |object: K| {
        let broker: BrokerId = object.labels().get(BROKER)?.parse().ok()?;
        Some((broker, object))
    };
    objects.into_iter().filter_map(keyed).collect()
}

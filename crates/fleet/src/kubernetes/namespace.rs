//! The calls to the API server. The chart's Role grants these and no others.

use std::error::Error;
use std::fmt::Debug;
use std::iter::successors;
use std::path::Path;
use std::time::Duration;

use k8s_openapi::NamespaceResourceScope;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Api, Client, Config, Resource};
use millrace_settings::KubernetesSettings;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::driver::DriverError;

pub(super) const MANAGER: &str = "millrace-fleet";
const READ_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) trait Kind:
    Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned
{
}

impl<K> Kind for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + DeserializeOwned
{
}

pub(super) struct Namespace {
    client: Client,
    name: String,
}

impl Namespace {
    /// Makes no call, so a fleet starts while its API server is down.
    pub async fn open(settings: &KubernetesSettings) -> Result<Self, DriverError> {
        let mut config = match &settings.config {
            Some(path) => read_config(path).await?,
            None => {
                Config::incluster().map_err(|why| failure("fleet.kubernetes.in.cluster", &why))?
            }
        };
        config.read_timeout = Some(READ_TIMEOUT);
        let client = Client::try_from(config).map_err(|why| failure("Kubernetes", &why))?;
        Ok(Self { client, name: settings.namespace.clone() })
    }

    pub async fn list<K: Kind>(&self, selector: &str) -> Result<Vec<K>, DriverError> {
        let list = self.api::<K>().list(&ListParams::default().labels(selector)).await;
        list.map(|list| list.items).map_err(|why| refusal::<K>("list", why))
    }

    /// Creates the object, or makes it as described. Fields that others have added stay.
    pub async fn apply<K: Kind>(&self, mut object: Value) -> Result<(), DriverError> {
        object["apiVersion"] = json!(K::api_version(&()));
        object["kind"] = json!(K::kind(&()));
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        let params = PatchParams::apply(MANAGER).force();
        let answer = self.api::<K>().patch(name, &params, &Patch::Apply(&object)).await;
        answer.map(drop).map_err(|why| refusal::<K>("write", why))
    }

    pub async fn change<K: Kind>(&self, name: &str, change: Value) -> Result<(), DriverError> {
        let params = PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() };
        let answer = self.api::<K>().patch(name, &params, &Patch::Merge(&change)).await;
        answer.map(drop).map_err(|why| refusal::<K>("change", why))
    }

    pub async fn delete<K: Kind>(&self, selector: &str) -> Result<(), DriverError> {
        let (how, which) = (DeleteParams::background(), ListParams::default().labels(selector));
        let answer = self.api::<K>().delete_collection(&how, &which).await;
        answer.map(drop).map_err(|why| refusal::<K>("delete", why))
    }

    fn api<K: Kind>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.name)
    }
}

async fn read_config(path: &Path) -> Result<Config, DriverError> {
    let unusable = |why: KubeconfigError| {
        let why = match why {
            // The parser would quote the file, which holds credentials.
            KubeconfigError::Parse(_) => "it is not a kubeconfig".to_owned(),
            other => other.to_string(),
        };
        DriverError(format!("fleet.kubernetes.config: cannot use {}: {why}", path.display()))
    };
    let file = Kubeconfig::read_from(path).map_err(unusable)?;
    let names_proxy =
        file.clusters.iter().flat_map(|it| &it.cluster).any(|it| it.proxy_url.is_some());
    let options = KubeConfigOptions::default();
    let mut config = Config::from_custom_kubeconfig(file, &options).await.map_err(unusable)?;
    // Otherwise it came from the environment.
    config.proxy_url = config.proxy_url.take().filter(|_| names_proxy);
    Ok(config)
}

fn refusal<K: Kind>(verb: &str, why: kube::Error) -> DriverError {
    let what = format!("Cannot {verb} {} in Kubernetes", K::plural(&()));
    match why {
        kube::Error::Api(status) => DriverError(format!("{what}: {}", status.message)),
        other => failure(&what, &other),
    }
}

fn failure(what: &str, why: &(dyn Error + 'static)) -> DriverError {
    let cause = successors(Some(why), |&it| it.source()).last().unwrap_or(why);
    DriverError(format!("{what}: {cause}"))
}

#[tokio::test]
async fn a_broken_kubeconfig_is_named_and_not_quoted() {
    let file = tempfile::NamedTempFile::new().expect("a file");
    std::fs::write(&file, "users: [{user: {token: hunter2}").expect("room for it");
    let refusal = read_config(file.path()).await.map(drop).expect_err("a refusal").0;
    assert!(refusal.ends_with("it is not a kubeconfig") && !refusal.contains("hunter2"));
}

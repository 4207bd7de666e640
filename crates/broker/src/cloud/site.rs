//! Which store this node uses, and whether the others use the same.

use std::sync::Arc;
use std::time::Duration;

use millrace_cloud::{Access, CloudError, Keys, Location, OpenError, Store};
use millrace_metadata::{FeatureLevel, Image, Request, StoreSite, TierRequest};
use millrace_settings::Settings;

use crate::Broker;

const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// Opens the store at a URL, with the node's own endpoint and keys.
pub type OpenStore = Arc<dyn Fn(&str) -> Result<Arc<dyn Store>, OpenError> + Send + Sync>;

/// Real stores. The node's own directory is created when it is first needed, and no other.
pub fn open_stores(settings: &Settings) -> OpenStore {
    let cloud = &settings.cloud;
    let access = Access {
        endpoint: cloud.endpoint.clone(),
        region: cloud.region.clone(),
        ca_file: cloud.ca_file.clone(),
        keys: cloud.keys.as_ref().map(|keys| Keys {
            access: keys.access.clone(),
            secret: keys.secret.reveal().to_owned(),
            session_token: keys.session_token.as_ref().map(|it| it.reveal().to_owned()),
        }),
    };
    let own = own_url(settings).ok().map(|(url, _)| url);
    Arc::new(move |url: &str| -> Result<Arc<dyn Store>, OpenError> {
        if let Location::Directory(path) = Location::parse(url)?
            && own.as_deref() == Some(url)
        {
            std::fs::create_dir_all(&path)
                .map_err(|error| OpenError::Failed(format!("{}: {error}", path.display())))?;
        }
        millrace_cloud::open(url, &access)
    })
}

/// Also says whether it is a bucket's.
pub(super) fn own_url(settings: &Settings) -> Result<(String, bool), OpenError> {
    let location = match &settings.cloud.url {
        Some(url) => Location::parse(url)?,
        None => {
            let path = std::path::absolute(settings.log_dirs[0].join("cloud"));
            Location::Directory(path.map_err(|error| OpenError::Failed(error.to_string()))?)
        }
    };
    Ok((location.to_string(), matches!(location, Location::Bucket { .. })))
}

impl Broker {
    /// `None` without `cloud.url`: the default directory is this node's alone.
    fn own_site(&self) -> Option<StoreSite> {
        self.settings().cloud.url.as_ref()?;
        let url = self.cloud.url.clone();
        // Machines that were cloned may have one name, but not one address.
        let machine = url.starts_with("file:").then(|| {
            let address = self.peer_address();
            let host = if address.is_loopback() { "" } else { address.host.as_str() };
            format!("{} {host}", rustix::system::uname().nodename().to_string_lossy())
        });
        Some(StoreSite { url, machine })
    }

    /// Says whether `image` has nothing left to hear from this node.
    pub(super) async fn declare_store(&self, image: &Image) -> bool {
        let (node, site) = (self.id(), self.own_site());
        image.tiers().site(node) == site.as_ref()
            || image.feature_level() < FeatureLevel(3)
            || self.propose(Request::Tiers(TierRequest::DeclareStore { node, site })).await.is_ok()
    }

    pub(super) async fn keep_store_declared(&self) {
        let mut images = self.images();
        loop {
            let image = Arc::clone(&images.borrow_and_update());
            if !self.declare_store(&image).await {
                tokio::time::sleep(RETRY_PAUSE).await;
            } else if images.changed().await.is_err() {
                return;
            }
        }
    }

    /// The store, for writing: only while every broker would find there what this one puts.
    pub(super) fn shared_store(&self) -> Result<Arc<dyn Store>, CloudError> {
        let image = self.image();
        if image.tiers().site(self.id()) != self.own_site().as_ref() {
            return Err(CloudError::Unavailable(
                "the cluster has yet to hear of this node's cloud.url".into(),
            ));
        }
        image
            .store_fault()
            .map_or_else(|| self.cloud.store(), |it| Err(CloudError::Unavailable(it)))
    }
}

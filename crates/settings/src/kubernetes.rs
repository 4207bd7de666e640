//! Where and how a fleet runs its brokers as pods.

use std::path::PathBuf;

use crate::SettingError;
use crate::key::Key;
use crate::node_keys::{
    FLEET_DRIVER, KUBERNETES_CONFIG, KUBERNETES_DOMAIN, KUBERNETES_HTTP_NAMESPACES,
    KUBERNETES_IMAGE, KUBERNETES_IN_CLUSTER, KUBERNETES_NAMESPACE, KUBERNETES_STORAGE_CLASS,
    KUBERNETES_VERSIONS,
};
use crate::values::Values;

/// Each field is named after its key, less `fleet.kubernetes.`.
#[derive(Clone, Debug, Default)]
pub struct KubernetesSettings {
    /// `None` only if `fleet.kubernetes.in.cluster` is set.
    pub config: Option<PathBuf>,
    pub namespace: String,
    pub image: String,
    /// At least one.
    pub versions: Vec<String>,
    pub storage_class: Option<String>,
    pub cluster_domain: String,
    pub http_namespaces: Vec<String>,
}

impl KubernetesSettings {
    pub(crate) fn new(values: &Values) -> Result<Option<Self>, SettingError> {
        let require = |holds: bool, key: &Key, reason: &str| match holds {
            true => Ok(()),
            false => Err(values.invalid(key, reason)),
        };
        let config: Option<PathBuf> = values.optional(KUBERNETES_CONFIG);
        let in_cluster: bool = values.get(KUBERNETES_IN_CLUSTER);
        if values.text(FLEET_DRIVER) != "kubernetes" {
            let reason = "it needs fleet.driver=kubernetes";
            require(config.is_none(), KUBERNETES_CONFIG, reason)?;
            require(!in_cluster, KUBERNETES_IN_CLUSTER, reason)?;
            return Ok(None);
        }
        let reason =
            "fleet.driver=kubernetes needs either this or fleet.kubernetes.in.cluster=true";
        require(config.is_some() != in_cluster, KUBERNETES_CONFIG, reason)?;

        let list = |key| Vec::from_iter(values.list(key).map(str::to_owned));
        let it = Self {
            config,
            namespace: values.text(KUBERNETES_NAMESPACE).to_owned(),
            image: values.text(KUBERNETES_IMAGE).to_owned(),
            versions: list(KUBERNETES_VERSIONS),
            storage_class: values.optional(KUBERNETES_STORAGE_CLASS),
            cluster_domain: values.text(KUBERNETES_DOMAIN).to_owned(),
            http_namespaces: list(KUBERNETES_HTTP_NAMESPACES),
        };
        require(is_label(&it.namespace), KUBERNETES_NAMESPACE, "expected a namespace's name")?;
        let are_names = it.http_namespaces.iter().all(|name| is_label(name));
        require(are_names, KUBERNETES_HTTP_NAMESPACES, "expected the names of namespaces")?;
        let is_domain = it.cluster_domain.split('.').all(is_label);
        require(is_domain, KUBERNETES_DOMAIN, "expected a name like cluster.local")?;
        // A colon further left is that of a registry's port.
        let is_bare = it.image.rsplit('/').next().is_some_and(is_image_part);
        require(is_bare, KUBERNETES_IMAGE, "expected an image without a tag")?;
        let is_tag = |tag: &String| tag.splitn(2, "@sha256:").all(is_image_part);
        let are_tags = !it.versions.is_empty() && it.versions.iter().all(is_tag);
        require(are_tags, KUBERNETES_VERSIONS, "expected one or more tags of the image")?;
        Ok(Some(it))
    }
}

fn is_label(text: &str) -> bool {
    let is_allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    (1..=63).contains(&text.len()) && text.bytes().all(is_allowed)
}

fn is_image_part(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    !text.is_empty() && text.bytes().all(is_allowed)
}

#[cfg(test)]
mod tests {
    use crate::Settings;

    fn load(key: &str, value: &str) -> Result<(), String> {
        let pairs = [
            ("fleet.driver", "kubernetes"),
            ("fleet.kubernetes.in.cluster", "true"),
            ("fleet.kubernetes.namespace", "instances"),
            ("fleet.kubernetes.image", "registry.example:5000/millrace"),
            ("fleet.kubernetes.versions", "0.2.0@sha256:ab12, 0.1.0"),
            (key, value),
        ];
        let pairs = pairs.map(|(key, value)| (key.to_owned(), value.to_owned()));
        Settings::load(pairs.to_vec()).map(drop).map_err(|error| error.to_string())
    }

    #[test]
    fn the_driver_needs_exactly_one_api_server_and_plain_names() {
        assert_eq!(load("fleet.kubernetes.storage.class", "fast"), Ok(()));
        for (key, value) in [
            ("fleet.driver", "process"),
            ("fleet.kubernetes.in.cluster", "false"),
            ("fleet.kubernetes.config", "kubeconfig"),
            ("fleet.kubernetes.namespace", ""),
            ("fleet.kubernetes.namespace", "a/b"),
            ("fleet.kubernetes.image", "millrace:0.1.0"),
            ("fleet.kubernetes.versions", ""),
            ("fleet.kubernetes.versions", "millrace:0.1.0"),
            ("fleet.kubernetes.cluster.domain", "a..b"),
            ("fleet.kubernetes.http.namespaces", "a b"),
        ] {
            let refusal = load(key, value).expect_err(key);
            assert!(refusal.contains(key), "{refusal}");
        }
    }
}

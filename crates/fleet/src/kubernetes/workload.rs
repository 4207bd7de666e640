//! The objects that run a broker.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;
use millrace_settings::KubernetesSettings;
use serde_json::{Value, json};

use super::network::HTTP_PORT;
use super::{REVISION, metadata, name, selector};
use crate::driver::{DriverError, InstanceId, Workload};

/// The image's user and group.
const USER: u32 = 1000;
const SETTINGS_DIRECTORY: &str = "/etc/millrace";
const SETTINGS_FILE: &str = "server.properties";
const VOLUME_DIRECTORY: &str = "/var/lib/millrace";
/// What a claim asked for. The API server rewrites the request itself in other units.
const GIBIBYTES: &str = "millrace/gibibytes";
/// What a process needs beside its budget.
const MEMORY_OVERHEAD_BYTES: u64 = 256 << 20;

/// The fleet's own stops count against a minimum, which they would not against `maxUnavailable`.
pub(super) fn budget(instance: &InstanceId, brokers: usize) -> Value {
    json!({"metadata": metadata(instance, None), "spec": {
        "minAvailable": brokers.saturating_sub(1),
        "selector": {"matchLabels": selector(instance, None)},
    }})
}

/// No set owns it, so it outlives the broker's pods and its set.
pub(super) fn claim(
    settings: &KubernetesSettings,
    instance: &InstanceId,
    workload: &Workload,
) -> Value {
    let (mut metadata, size) = (metadata(instance, Some(workload.broker)), gibibytes(workload));
    metadata["annotations"] = json!({GIBIBYTES: size.to_string()});
    json!({"metadata": metadata, "spec": {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": settings.storage_class,
        "resources": {"requests": {"storage": format!("{size}Gi")}},
    }})
}

pub(super) fn is_large_enough(claim: &PersistentVolumeClaim, workload: &Workload) -> bool {
    let size = claim.annotations().get(GIBIBYTES).and_then(|size| size.parse::<u64>().ok());
    size.is_some_and(|size| size >= gibibytes(workload))
}

/// A sixteenth more is for the file system.
fn gibibytes(workload: &Workload) -> u64 {
    (workload.disk_bytes + workload.disk_bytes / 16).div_ceil(1 << 30)
}

/// Each revision has its own, so no kubelet's cache can give a pod the settings of another.
pub(super) fn secret(instance: &InstanceId, workload: &Workload) -> Result<Value, DriverError> {
    let data = BTreeMap::from([(SETTINGS_FILE, ByteString(workload.properties()?))]);
    let metadata =
        json!({"name": secret_name(instance, workload), "labels": labels(instance, workload)});
    Ok(json!({"metadata": metadata, "immutable": true, "data": data}))
}

fn secret_name(instance: &InstanceId, workload: &Workload) -> String {
    format!("{}-{}", name(instance, workload.broker), workload.revision())
}

fn labels(instance: &InstanceId, workload: &Workload) -> Value {
    let mut labels = metadata(instance, Some(workload.broker))["labels"].take();
    labels[REVISION] = json!(workload.revision());
    labels
}

pub(super) fn set(
    settings: &KubernetesSettings,
    instance: &InstanceId,
    workload: &Workload,
) -> Value {
    let broker = workload.broker;
    let apart = |weight: u8, by: &str| {
        let peers = json!({"matchLabels": selector(instance, None)});
        json!({"weight": weight, "podAffinityTerm": {"topologyKey": by, "labelSelector": peers}})
    };
    let apart = [apart(100, "kubernetes.io/hostname"), apart(50, "topology.kubernetes.io/zone")];
    let secret = json!({"secretName": secret_name(instance, workload), "defaultMode": 0o440});
    let pod = json!({
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": 30,
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": USER,
            "runAsGroup": USER,
            "fsGroup": USER,
            "fsGroupChangePolicy": "OnRootMismatch",
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": apart}},
        "containers": [container(settings, workload)],
        "volumes": [
            {"name": "settings", "secret": secret},
            {"name": "data", "persistentVolumeClaim": {"claimName": name(instance, broker)}},
        ],
    });
    json!({"metadata": metadata(instance, Some(broker)), "spec": {
        "replicas": 1,
        "serviceName": instance.as_str(),
        // The other policy does not stop a pod that is not ready.
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": selector(instance, Some(broker))},
        "template": {"metadata": {"labels": labels(instance, workload)}, "spec": pod},
    }})
}

fn container(settings: &KubernetesSettings, workload: &Workload) -> Value {
    let probe = |path: &str, period: u8, failures: u8| {
        json!({
            "httpGet": {"path": path, "port": HTTP_PORT},
            "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures,
        })
    };
    let file = format!("{SETTINGS_DIRECTORY}/{SETTINGS_FILE}");
    // Below the volume's root, which may hold `lost+found`.
    let data = format!("log.dirs={VOLUME_DIRECTORY}/data");
    let memory = workload.memory_bytes + MEMORY_OVERHEAD_BYTES;
    json!({
        "name": "millrace",
        "image": format!("{}:{}", settings.image, workload.version),
        "command": ["millrace", "serve", file, "--override", data],
        "ports": [{"name": "http", "containerPort": HTTP_PORT}],
        "livenessProbe": probe("/health/live", 10, 6),
        "readinessProbe": probe("/health/ready", 2, 2),
        // The limit also covers the page cache.
        "resources": {
            "requests": {"memory": memory.to_string()},
            "limits": {"memory": (2 * memory).to_string()},
        },
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [
            {"name": "settings", "mountPath": SETTINGS_DIRECTORY, "readOnly": true},
            {"name": "data", "mountPath": VOLUME_DIRECTORY},
        ],
    })
}

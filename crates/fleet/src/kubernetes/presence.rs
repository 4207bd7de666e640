//! From a broker's set and pod to what the fleet makes of them.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{ContainerStateTerminated, Pod};
use kube::ResourceExt;

use super::REVISION;
use crate::driver::Presence;

/// Why a container waits when nothing is wrong.
const STARTING: [&str; 2] = ["ContainerCreating", "PodInitializing"];

pub(super) fn of(set: &StatefulSet, pod: Option<&Pod>) -> Presence {
    let spec = set.spec.as_ref();
    if spec.and_then(|spec| spec.replicas) == Some(0) {
        // Until its controller has seen that, it may still make a pod.
        let seen = set.status.as_ref().and_then(|status| status.observed_generation);
        return match pod.is_none() && seen >= set.metadata.generation {
            true => Presence::Stopped { failure: None },
            false => Presence::Stopping,
        };
    }
    let labels = spec.and_then(|spec| spec.template.metadata.as_ref()?.labels.as_ref());
    let revision = labels.and_then(|labels| labels.get(REVISION));
    // How a pod ends that is being replaced says nothing of its successor.
    let is_current = |pod: &&Pod| {
        pod.metadata.deletion_timestamp.is_none() && pod.labels().get(REVISION) == revision
    };
    match pod.filter(is_current).and_then(failure) {
        None => Presence::Running { revision: revision.cloned().unwrap_or_default() },
        failure => Presence::Stopped { failure },
    }
}

fn failure(pod: &Pod) -> Option<String> {
    let container = pod.status.as_ref()?.container_statuses.as_ref()?.first()?;
    let state = container.state.as_ref()?;
    if let Some(end) = &state.terminated {
        return Some(describe(end));
    }
    let reason = state.waiting.as_ref()?.reason.as_deref().filter(|it| !STARTING.contains(it))?;
    let last_end = container.last_state.as_ref().and_then(|state| state.terminated.as_ref());
    let last_end = last_end.filter(|_| reason == "CrashLoopBackOff");
    Some(last_end.map_or_else(|| format!("its pod cannot start ({reason})."), describe))
}

/// The message is the end of the log.
fn describe(end: &ContainerStateTerminated) -> String {
    let reason = end.reason.as_deref().unwrap_or("Error");
    let last_words = end.message.as_deref().and_then(|log| log.trim_end().lines().next_back());
    let text = format!("it ended with status {} ({reason}).", end.exit_code);
    last_words.map_or_else(|| text.clone(), |words| format!("{text} {words}"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    /// The set is at its second generation, and wants the revision `new`.
    fn presence(replicas: u8, seen: u8, pod: Option<(&str, Value)>) -> Presence {
        let template = json!({"metadata": {"labels": {REVISION: "new"}}});
        let set = json!({
            "metadata": {"generation": 2},
            "spec": {"replicas": replicas, "selector": {}, "template": template},
            "status": {"replicas": 0, "observedGeneration": seen},
        });
        let pod = pod.map(|(revision, container)| {
            let metadata = json!({"labels": {REVISION: revision}});
            let pod = json!({"metadata": metadata, "status": {"containerStatuses": [container]}});
            from_value::<Pod>(pod).expect("a pod")
        });
        of(&from_value(set).expect("a set"), pod.as_ref())
    }

    fn waiting(reason: &str) -> Value {
        let end = json!({"exitCode": 1, "message": "Starting\nerror: no space\n"});
        json!({"state": {"waiting": {"reason": reason}}, "lastState": {"terminated": end}})
    }

    #[test]
    fn a_broker_has_stopped_only_once_no_pod_can_come() {
        assert_eq!(presence(0, 1, None), Presence::Stopping);
        assert_eq!(presence(0, 2, Some(("new", json!({})))), Presence::Stopping);
        assert_eq!(presence(0, 2, None), Presence::Stopped { failure: None });
    }

    #[test]
    fn only_the_wanted_pod_can_fail() {
        let running = Presence::Running { revision: "new".into() };
        assert_eq!(presence(1, 2, None), running);
        assert_eq!(presence(1, 2, Some(("new", waiting("ContainerCreating")))), running);
        assert_eq!(presence(1, 2, Some(("old", waiting("CrashLoopBackOff")))), running);
        for (reason, failure) in [
            ("CrashLoopBackOff", "it ended with status 1 (Error). error: no space"),
            ("ImagePullBackOff", "its pod cannot start (ImagePullBackOff)."),
        ] {
            let stopped = Presence::Stopped { failure: Some(failure.into()) };
            assert_eq!(presence(1, 2, Some(("new", waiting(reason)))), stopped);
        }
    }
}

//! An instance's addresses, and who may reach them.

use k8s_openapi::api::core::v1::Service;
use millrace_settings::{Address, KubernetesSettings};
use serde_json::{Value, json};

use super::{metadata, name, selector};
use crate::driver::{BrokerId, DriverError, Exposure, InstanceId, Port, Site};

const VPC_PORT: u16 = 9092;
const PEER_PORT: u16 = 9093;
const INTERNET_PORT: u16 = 9094;
pub(super) const HTTP_PORT: u16 = 9644;
/// Plus the broker's id, so that one machine can forward all of an instance's loopback ports.
const LOOPBACK_PORT: u16 = 19_090;

/// `balancer` is needed only for a public endpoint without a domain.
pub(super) fn site(
    settings: &KubernetesSettings,
    instance: &InstanceId,
    broker: BrokerId,
    exposure: &Exposure,
    balancer: Option<&Service>,
) -> Result<Site, DriverError> {
    let port = |listen: &str, reach: &str, port| Port {
        listen: Address { host: listen.to_owned(), port },
        reach: Address { host: reach.to_owned(), port },
    };
    // The kubelet puts a pod's own name in its hosts file, with an address of whichever family.
    let pod = format!("{}-0", name(instance, broker));
    let KubernetesSettings { namespace, cluster_domain, .. } = settings;
    let host = format!("{pod}.{}.{namespace}.svc.{cluster_domain}", instance.as_str());
    let public_host = || {
        let host = public_name(broker, exposure).or_else(|| assigned_host(balancer?));
        host.ok_or_else(|| DriverError(format!("Broker {broker} has no load balancer yet.")))
    };
    let public_host = exposure.public.then(public_host).transpose()?;
    Ok(Site {
        vpc: match exposure.private {
            Some(_) => port(&pod, &host, VPC_PORT),
            None => port("127.0.0.1", "127.0.0.1", LOOPBACK_PORT + broker),
        },
        internet: public_host.map(|host| port(&pod, &host, INTERNET_PORT)),
        peer: port(&pod, &host, PEER_PORT),
        http: port(&pod, &host, HTTP_PORT),
    })
}

fn public_name(broker: BrokerId, exposure: &Exposure) -> Option<String> {
    exposure.domain.as_ref().map(|domain| format!("b{broker}.{domain}"))
}

fn assigned_host(balancer: &Service) -> Option<String> {
    let ingress = balancer.status.as_ref()?.load_balancer.as_ref()?.ingress.as_ref()?.first()?;
    ingress.hostname.clone().or_else(|| ingress.ip.clone())
}

/// The headless service that gives each pod its name. Brokers must find each other to get ready.
pub(super) fn names(instance: &InstanceId) -> Value {
    json!({"metadata": metadata(instance, None), "spec": {
        "clusterIP": "None",
        "publishNotReadyAddresses": true,
        "selector": selector(instance, None),
        "ports": [{"name": "kafka", "port": VPC_PORT}, {"name": "http", "port": HTTP_PORT}],
    }})
}

pub(super) fn balancer(instance: &InstanceId, broker: BrokerId, exposure: &Exposure) -> Value {
    let mut metadata = metadata(instance, Some(broker));
    if let Some(name) = public_name(broker, exposure) {
        metadata["annotations"] = json!({"external-dns.alpha.kubernetes.io/hostname": name});
    }
    json!({"metadata": metadata, "spec": {
        "type": "LoadBalancer",
        // Keeps the client's address, by which failed logins are slowed and audited.
        "externalTrafficPolicy": "Local",
        "publishNotReadyAddresses": true,
        "selector": selector(instance, Some(broker)),
        "ports": [{"name": "kafka-tls", "port": INTERNET_PORT}],
    }})
}

pub(super) fn policy(
    settings: &KubernetesSettings,
    instance: &InstanceId,
    exposure: &Exposure,
) -> Value {
    let own = json!({"matchLabels": selector(instance, None)});
    // A rule that names no source admits all.
    let rule = |port: u16, from: Vec<Value>| json!({"ports": [{"port": port}], "from": from});
    let managers = settings.http_namespaces.iter().map(
        |name| json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}}),
    );
    let mut rules = vec![
        rule(PEER_PORT, vec![json!({"podSelector": own})]),
        rule(HTTP_PORT, managers.collect()),
    ];
    let network = exposure.private.as_ref().map(|cidr| json!({"ipBlock": {"cidr": cidr}}));
    rules.extend(network.map(|network| rule(VPC_PORT, vec![network])));
    rules.extend(exposure.public.then(|| rule(INTERNET_PORT, Vec::new())));
    json!({
        "metadata": metadata(instance, None),
        "spec": {"podSelector": own, "policyTypes": ["Ingress"], "ingress": rules},
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn instance() -> InstanceId {
        InstanceId("a-00000000".into())
    }

    #[test]
    fn no_kafka_port_is_open_unless_it_was_asked_for() {
        let (settings, closed) = (KubernetesSettings::default(), Exposure::default());
        let rules = |exposure| policy(&settings, &instance(), exposure)["spec"]["ingress"].take();
        assert_eq!(rules(&closed).as_array().map(Vec::len), Some(2));
        let site = site(&settings, &instance(), 2, &closed, None).expect("a site");
        assert_eq!((site.vpc.listen.to_string(), site.internet), ("127.0.0.1:19092".into(), None));

        let private = Exposure { private: Some("10.0.0.0/8".into()), ..closed.clone() };
        let only_it =
            json!({"ports": [{"port": 9092}], "from": [{"ipBlock": {"cidr": "10.0.0.0/8"}}]});
        assert_eq!(rules(&private)[2], only_it);
    }

    #[test]
    fn a_public_endpoint_is_named_by_its_domain_or_else_by_its_load_balancer() {
        let reach = |domain: Option<&str>, ingress: Value| {
            let exposure = Exposure { private: None, public: true, domain: domain.map(Into::into) };
            let balancer = json!({"status": {"loadBalancer": {"ingress": ingress}}});
            let balancer = serde_json::from_value(balancer).expect("a service");
            let site = site(&Default::default(), &instance(), 2, &exposure, Some(&balancer));
            site.ok().and_then(|site| site.internet).map(|port| port.reach.to_string())
        };
        assert_eq!(reach(Some("k.example"), json!([])).as_deref(), Some("b2.k.example:9094"));
        assert_eq!(reach(None, json!([{"ip": "192.0.2.1"}])).as_deref(), Some("192.0.2.1:9094"));
        assert_eq!(reach(None, json!([])), None);
    }
}

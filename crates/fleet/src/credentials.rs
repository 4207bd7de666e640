//! An instance's own secrets and certificate authority.

use std::collections::BTreeSet;
use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, date_time_ymd,
};
use serde::{Deserialize, Serialize};

use crate::driver::InstanceId;

const DAY_MS: i64 = 24 * 3600 * 1000;
const AUTHORITY_DAYS: i64 = 30 * 365;
const CERTIFICATE_DAYS: i64 = 365;
/// Long before the instance would list the expiry among its risks.
const RENEWAL_DAYS: i64 = 300;

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Credentials {
    pub cluster_secret: String,
    pub admin_token: String,
    pub authority: Identity,
    /// What the `internet` endpoint shows, once there has been one.
    pub server: Option<ServerIdentity>,
}

/// Both as PEM.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub certificate: String,
    pub key: String,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ServerIdentity {
    pub identity: Identity,
    hosts: BTreeSet<String>,
    issued_ms: i64,
}

impl Credentials {
    pub fn draw(instance: &InstanceId, now_ms: i64) -> Result<Self, rcgen::Error> {
        let secret = || crate::hex(&rand::random::<[u8; 32]>());
        let key = KeyPair::generate()?;
        let certificate = authority(instance, now_ms).self_signed(&key)?.pem();
        let authority = Identity { certificate, key: key.serialize_pem() };
        Ok(Self { cluster_secret: secret(), admin_token: secret(), authority, server: None })
    }

    /// Issues a certificate for `hosts`, unless there is a young one. Says whether it did.
    pub fn certify(
        &mut self,
        instance: &InstanceId,
        hosts: BTreeSet<String>,
        now_ms: i64,
    ) -> Result<bool, rcgen::Error> {
        let will_do = |server: &ServerIdentity| {
            server.hosts.is_superset(&hosts) && now_ms < server.issued_ms + RENEWAL_DAYS * DAY_MS
        };
        if hosts.is_empty() || self.server.as_ref().is_some_and(will_do) {
            return Ok(false);
        }
        let signer = KeyPair::from_pem(&self.authority.key)?;
        let issuer = Issuer::new(authority(instance, now_ms), signer);
        let mut params = CertificateParams::new(Vec::from_iter(hosts.iter().cloned()))?;
        describe(&mut params, instance.as_str(), now_ms, CERTIFICATE_DAYS);
        params.use_authority_key_identifier_extension = true;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = KeyPair::generate()?;
        let certificate = params.signed_by(&key, &issuer)?.pem();
        let identity = Identity { certificate, key: key.serialize_pem() };
        self.server = Some(ServerIdentity { identity, hosts, issued_ms: now_ms });
        Ok(true)
    }
}

fn authority(instance: &InstanceId, now_ms: i64) -> CertificateParams {
    let mut params = CertificateParams::default();
    describe(&mut params, &format!("Millrace CA {}", instance.as_str()), now_ms, AUTHORITY_DAYS);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

/// It is valid from yesterday, for clients whose clocks are behind.
fn describe(params: &mut CertificateParams, name: &str, now_ms: i64, days: i64) {
    let time = |ms: i64| date_time_ymd(1970, 1, 1) + Duration::from_secs(ms.max(0) as u64 / 1000);
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    (params.not_before, params.not_after) = (time(now_ms - DAY_MS), time(now_ms + days * DAY_MS));
}

#[test]
fn a_certificate_is_issued_anew_for_a_further_host_and_before_it_expires() {
    let instance = InstanceId("a-00000000".into());
    let mut credentials = Credentials::draw(&instance, 0).expect("keys");
    let asked = [(&["a"][..], 0), (&["a"], 1), (&["a", "b"], 1), (&["b"], 300), (&["b"], 301)];
    let issued = asked.map(|(hosts, day)| {
        let hosts = hosts.iter().map(|host| host.to_string()).collect();
        credentials.certify(&instance, hosts, day * DAY_MS).expect("a certificate")
    });
    assert_eq!(issued, [true, false, true, false, true]);
}

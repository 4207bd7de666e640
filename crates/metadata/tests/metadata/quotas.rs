use millrace_metadata::{
    MAX_QUOTAS, QuotaChange, QuotaEntity, QuotaKey, QuotaValue, Record, Refusal, Request, Response,
    decode, encode,
};

use crate::scenario::Cluster;

fn ann() -> QuotaEntity {
    QuotaEntity::new([("user", Some("ann")), ("client-id", None)]).expect("a valid entity")
}

fn alter(cluster: &mut Cluster, edits: &[(&str, Option<f64>)]) -> Result<(), Refusal> {
    let changes = vec![QuotaChange::new(ann(), edits.iter().copied())?];
    cluster.outcome(Request::AlterQuotas { changes, validate_only: false })
}

#[test]
fn a_change_leaves_other_limits_and_the_last_removal_drops_the_entity() {
    let mut cluster = Cluster::on_racks("a");
    alter(&mut cluster, &[("producer_byte_rate", Some(5.0))]).unwrap();
    alter(&mut cluster, &[("request_percentage", Some(0.5))]).unwrap();
    alter(&mut cluster, &[("producer_byte_rate", None)]).unwrap();
    let left = [(QuotaKey::RequestTime, QuotaValue(0.5))].into();
    assert_eq!(cluster.image.quotas().of(&ann()), Some(&left));
    alter(&mut cluster, &[("request_percentage", None)]).unwrap();
    assert!(cluster.image.quotas().is_empty());
}

#[test]
fn a_limit_that_would_not_be_enforced_is_refused() {
    let mut cluster = Cluster::on_racks("a");
    for (key, value) in [
        ("request_percentage", f64::NAN),
        ("request_percentage", f64::INFINITY),
        ("producer_byte_rate", 0.0),
        ("connection_creation_rate", 5.0),
        ("controller_mutation_rate", 5.0),
    ] {
        assert!(alter(&mut cluster, &[(key, Some(value))]).unwrap_err().to_string().contains(key));
    }
}

#[test]
fn the_number_of_quotas_is_bounded() {
    let change = |number: usize| {
        let entity = QuotaEntity::new([("user", Some(&*number.to_string()))]).unwrap();
        QuotaChange::new(entity, [("producer_byte_rate", Some(1.0))]).unwrap()
    };
    let changes = (0..=MAX_QUOTAS).map(change).collect();
    let response =
        Cluster::on_racks("a").send(Request::AlterQuotas { changes, validate_only: true });
    let Ok(Response::Outcomes(outcomes)) = response else { panic!("{response:?}") };
    assert_eq!(outcomes.iter().position(Result::is_err), Some(MAX_QUOTAS));
}

#[test]
fn the_bytes_of_a_quota_stay_as_they_are() {
    let limits = [(QuotaKey::FetchBytes, QuotaValue(2.0))].into();
    let records = vec![Record::QuotaSet { entity: ann(), limits }];
    let stored = b"\x01\x01\x1e\x01\x01\x03ann\x01\x00\x00\x01\x01\0\0\0\0\0\0\0\x40";
    assert_eq!(encode(&records), stored);
    assert_eq!(decode(stored), Ok(records));
}

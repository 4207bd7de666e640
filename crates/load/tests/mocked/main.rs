//! The generator against clusters in memory: sound ones pass, and every kind of fault is caught.
#![allow(clippy::unwrap_used)]

mod cluster;

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use cluster::{Cluster, Fault, STRUCK};
use millrace_load::{
    Compression, Limits, Load, LoadError, Plan, Report, Shape, Violation, Workload,
};

const FOREVER: Duration = Duration::from_secs(3600);

fn prepare(cluster: &Cluster, shape: Shape) -> Load {
    Load::prepare(&Plan::new(cluster.bootstrap(), shape)).unwrap()
}

fn send(load: &mut Load, bytes: u64) -> Result<Report, LoadError> {
    load.round(Limits { bytes, time: FOREVER }, |_| Continue(()))
}

/// One record of 100 bytes a request.
fn single_records() -> Shape {
    Shape { partitions: 2, connections: 1, ..Workload::Small.shape() }
}

fn failure_under(fault: Fault, timeout: Duration) -> LoadError {
    let cluster = Cluster::start(1, Some(fault));
    let plan = Plan { timeout, ..Plan::new(cluster.bootstrap(), single_records()) };
    let error = send(&mut Load::prepare(&plan).unwrap(), 2000).unwrap_err();
    assert_eq!(cluster.state().deleted.len(), 1, "a failed run deletes its topic");
    error
}

fn violation_under(fault: Fault) -> Violation {
    match failure_under(fault, FOREVER) {
        LoadError::Violated { partition: 0, violation } => violation,
        other => panic!("{fault:?} gave: {other}"),
    }
}

#[test]
fn every_workload_counts_exactly_what_three_brokers_stored() {
    use Workload::*;
    for (workload, bytes) in [
        (Small, 20_000),
        (Typical, 2_000_000),
        (Bulk, 12_000_000),
        (Wide, 500_000),
        (Latency, 100_000),
    ] {
        let cluster = Cluster::start(3, None);
        let shape = Shape { connections: 4, ..workload.shape() };
        let mut load = prepare(&cluster, shape.clone());
        let rounds = [send(&mut load, bytes).unwrap(), send(&mut load, bytes).unwrap()];

        let stored: i64 =
            (0..shape.partitions).map(|partition| cluster.state().end(partition)).sum();
        assert_eq!(rounds[0].records + rounds[1].records, stored as u64, "{workload:?}");
        assert!((bytes..bytes + 600_000).contains(&rounds[1].bytes), "{workload:?}");
        assert_eq!(load.replay().unwrap().bytes, rounds[0].bytes + rounds[1].bytes);
    }
}

#[test]
fn it_runs_compressed_without_idempotence_or_sessions_and_with_several_consumers() {
    let cluster = Cluster::start(2, None);
    cluster.state().grants_sessions = false;
    let compression = Compression::Zstd;
    let shape = Shape { compression, idempotent: false, consumers: 3, ..Workload::Typical.shape() };
    assert_eq!(send(&mut prepare(&cluster, shape), 6_400_000).unwrap().records, 6400);
    let header = cluster.state().logs[0][0].header();
    assert_eq!((header.codec, header.producer), (compression.into(), None));
}

#[test]
fn it_deletes_the_topic_that_it_created_and_no_other() {
    let cluster = Cluster::start(1, None);
    let mut plan = Plan::new(cluster.bootstrap(), single_records());
    plan.topic_config.push(("flush.messages".into(), "1".into()));
    for _ in 0..2 {
        Load::prepare(&plan).unwrap().finish().unwrap();
    }
    let state = cluster.state();
    assert_eq!(state.deleted, [state.created[0].name.clone(), state.created[1].name.clone()]);
    assert_ne!(state.deleted[0], state.deleted[1]);
    assert_eq!(state.created[0].configs[0].name.as_str(), "flush.messages");
}

#[test]
fn producers_wait_for_slow_consumers() {
    let cluster = Cluster::start(1, None);
    send(&mut prepare(&cluster, Shape { max_lag_bytes: 300, ..single_records() }), 30_000).unwrap();
    assert!(cluster.state().worst_lag <= 4);
}

#[test]
fn an_endless_round_ends_on_time_or_on_request() {
    let cluster = Cluster::start(1, None);
    let mut load = prepare(&cluster, single_records());
    let brief = Limits { bytes: u64::MAX, time: Duration::from_millis(20) };
    let timed = load.round(brief, |_| Continue(())).unwrap();
    let asked = load.round(Limits { time: FOREVER, ..brief }, |_| Break(())).unwrap();
    let stored = (0..2).map(|partition| cluster.state().end(partition)).sum::<i64>();
    assert_eq!(timed.records + asked.records, stored as u64);
}

#[test]
fn a_stall_shows_in_the_latency_of_all_that_fell_due_during_it() {
    let cluster = Cluster::start(1, None);
    let mut load = prepare(&cluster, Shape { bytes_per_second: Some(100_000), ..single_records() });
    // The round's hundred records fall due in its first 100 ms, and the cluster is frozen for 300.
    let mut frozen = Some(cluster.state());
    let report = load.round(Limits { bytes: 10_000, time: FOREVER }, |progress| {
        frozen.take_if(|_| progress.elapsed >= Duration::from_millis(300));
        Continue(())
    });
    assert!(report.unwrap().consumed.p50_ms >= 200.0);
}

#[test]
fn a_skipped_repeated_or_damaged_batch_fails_the_run() {
    let at = STRUCK as i64;
    assert_eq!(violation_under(Fault::SkipsOnRead), Violation::Gap { expected: at, found: at + 1 });
    assert_eq!(
        violation_under(Fault::RepeatsOnRead),
        Violation::Repeat { expected: at + 1, found: at }
    );
    assert_eq!(violation_under(Fault::FlipsABit), Violation::Corrupt(at));
}

#[test]
fn a_log_that_differs_from_the_acknowledgements_fails_the_run() {
    let at = STRUCK as i64;
    assert_eq!(violation_under(Fault::StoresAnotherBatch), Violation::Replaced(at));
    assert_eq!(
        violation_under(Fault::GivesTheLastOffsetAgain),
        Violation::AcknowledgedTwice(at - 1)
    );
    assert!(matches!(violation_under(Fault::StoresTwice), Violation::NeverSent(_)));
}

#[test]
fn an_error_or_a_closed_connection_fails_the_run() {
    let said = |fault| failure_under(fault, FOREVER).to_string();
    assert_eq!(said(Fault::RefusesTheWrite), "the cluster refused Produce with KafkaStorageError");
    assert_eq!(said(Fault::RefusesTheRead), "the cluster refused Fetch with OffsetOutOfRange");
    assert_eq!(said(Fault::HangsUp), "the broker closed a connection");
}

#[test]
fn acknowledged_records_that_never_come_back_fail_the_run() {
    let error = failure_under(Fault::NeverServes, Duration::from_secs(5));
    assert!(matches!(error, LoadError::Stalled { unacknowledged: 0, unfetched: 7, .. }), "{error}");
}

#[test]
fn a_shape_beyond_the_limits_is_refused_before_anything_is_created() {
    let cluster = Cluster::start(1, None);
    for shape in [
        Shape { record_bytes: 0, ..single_records() },
        Shape { partitions: 1_000_000, ..single_records() },
        Shape { batch_bytes: usize::MAX, ..single_records() },
        Shape { bytes_per_second: Some(0), ..single_records() },
    ] {
        assert!(matches!(
            Load::prepare(&Plan::new(cluster.bootstrap(), shape)),
            Err(LoadError::Plan(_))
        ));
    }
    assert!(cluster.state().created.is_empty());
}

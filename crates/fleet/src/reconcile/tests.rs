use super::Step::{Begin, Destroy, Remove, Report, Revive, Start, Stop};
use super::*;
use crate::credentials::Credentials;
use crate::driver::InstanceId;
use crate::record::Task;
use crate::spec::Spec;

/// Brokers that obey at once. The version `crashes` ends as it starts, and `hangs` is never ready.
struct Scenario {
    record: Record,
    seen: Observation,
}

impl Scenario {
    fn running() -> Self {
        let (id, spec) = (InstanceId("a-00000000".into()), Spec::initial("old".into()));
        let replicas = Some(BTreeMap::new());
        let mut scenario = Self {
            record: Record::new(id, spec, Credentials::default(), 1),
            seen: Observation { replicas, start_timeout_ms: 20_000, ..Observation::default() },
        };
        assert_eq!(scenario.run(), [Revive(vec![1, 2, 3])]);
        scenario
    }

    /// The steps that act, over the next 100 seconds.
    fn run(&mut self) -> Vec<Step> {
        (0..100).filter_map(|_| self.step()).collect()
    }

    fn run_until(&mut self, step: Step) {
        assert!((0..100).any(|_| self.step().as_ref() == Some(&step)));
    }

    fn step(&mut self) -> Option<Step> {
        self.seen.now_ms += 1000;
        for (id, it) in &mut self.seen.brokers {
            let current = Presence::Running { revision: revision(&self.record, *id) };
            it.is_outdated =
                matches!(it.presence, Presence::Running { .. }) && it.presence != current;
        }
        let step = decide(&mut self.record, &self.seen);
        match &step {
            Step::Rest | Step::Reconsider | Step::Wait(_) => return None,
            Revive(brokers) => brokers.iter().for_each(|id| self.start(*id)),
            Start(id) => self.start(*id),
            Stop(id) => self.set(*id, Presence::Stopped { failure: None }, false),
            Remove(id) => drop(self.seen.brokers.remove(id)),
            Begin(goal) => {
                if let Goal::Unregister(id) = goal {
                    self.replicas().remove(id);
                }
                self.record.progress.task = Some(Task { id: "1".into(), goal: *goal });
                self.seen.task = Some(TaskState::Done);
            }
            Report(_) | Destroy => {}
        }
        Some(step)
    }

    fn start(&mut self, id: BrokerId) {
        self.replicas().entry(id).or_default();
        let running = Presence::Running { revision: revision(&self.record, id) };
        match self.record.version_of(id).to_owned().as_str() {
            "crashes" => self.kill(id),
            version => self.set(id, running, version != "hangs"),
        }
    }

    fn kill(&mut self, id: BrokerId) {
        self.set(id, Presence::Stopped { failure: Some("it ended".into()) }, false);
    }

    fn set(&mut self, id: BrokerId, presence: Presence, is_ready: bool) {
        let sighting =
            Sighting { presence, is_outdated: false, is_ready, is_safe_to_stop: is_ready };
        self.seen.brokers.insert(id, sighting);
    }

    fn replicas(&mut self) -> &mut BTreeMap<BrokerId, usize> {
        self.seen.replicas.get_or_insert_default()
    }

    #[track_caller]
    fn assert_rests_on(&self, version: &str, failed: Option<&str>) {
        let Record { spec, progress, status, .. } = &self.record;
        assert_eq!((&*spec.version, &*progress.version), (version, version));
        assert_eq!(status.failed_update.as_ref().map(|it| &*it.version), failed);
        assert_eq!(status.state, InstanceState::Running);
    }
}

fn revision(record: &Record, id: BrokerId) -> String {
    format!("{} {}", record.version_of(id), record.spec.brokers)
}

fn restarts(brokers: &[BrokerId]) -> Vec<Step> {
    brokers.iter().flat_map(|id| [Stop(*id), Start(*id)]).collect()
}

#[test]
fn data_spreads_before_limits_fall_and_limits_rise_before_data_gathers() {
    let mut it = Scenario::running();
    it.record.spec.brokers = 5;
    let out = vec![Revive(vec![4, 5]), Begin(Goal::Rebalance)];
    assert_eq!(it.run(), [out, restarts(&[1, 2, 3])].concat());

    it.record.spec.brokers = 3;
    let leaves = |id| vec![Stop(id), Begin(Goal::Unregister(id)), Remove(id)];
    let [drain, even] =
        [Goal::Drain { first: 4, last: 5 }, Goal::Rebalance].map(|it| vec![Begin(it)]);
    assert_eq!(it.run(), [restarts(&[1, 2, 3]), drain, leaves(5), leaves(4), even].concat());
    it.assert_rests_on("old", None);
}

#[test]
fn a_drained_broker_that_has_a_replica_again_is_not_removed() {
    let mut it = Scenario::running();
    it.record.spec.brokers = 4;
    it.run();
    it.record.spec.brokers = 3;
    it.run_until(Stop(4));
    it.replicas().insert(4, 1);
    assert_eq!(it.run()[..2], [Revive(vec![4]), Begin(Goal::Drain { first: 4, last: 4 })]);
    assert!(it.seen.has(4, |broker| broker.is_ready));
}

#[test]
fn an_update_stops_no_broker_while_that_is_unsafe() {
    let mut it = Scenario::running();
    it.record.spec.version = "new".into();
    assert_eq!(it.step(), None);
    it.seen.brokers.entry(1).and_modify(|broker| broker.is_safe_to_stop = false);
    assert_eq!(it.run(), []);
    it.seen.brokers.entry(1).and_modify(|broker| broker.is_safe_to_stop = true);
    assert_eq!(it.run(), restarts(&[1, 2, 3]));
    it.assert_rests_on("new", None);
}

#[test]
fn a_version_that_crashes_or_hangs_reaches_only_one_broker() {
    let crashed = vec![Stop(1), Start(1), Start(1)];
    for (version, steps) in [("crashes", crashed), ("hangs", restarts(&[1, 1]))] {
        let mut it = Scenario::running();
        it.record.spec.version = version.into();
        assert_eq!(it.run(), steps);
        it.assert_rests_on("old", Some(version));
    }
}

#[test]
fn a_late_crash_takes_every_updated_broker_back() {
    let mut it = Scenario::running();
    it.record.spec.version = "new".into();
    it.run_until(Start(3));
    it.kill(1);
    assert_eq!(it.run(), [vec![Revive(vec![1])], restarts(&[2, 3])].concat());
    it.assert_rests_on("old", Some("new"));
}

#[test]
fn a_broker_that_dies_during_an_update_returns_on_the_version_that_it_had() {
    let mut it = Scenario::running();
    it.record.spec.version = "hangs".into();
    it.run_until(Start(1));
    it.kill(3);
    assert_eq!(it.step(), Some(Revive(vec![3])));
    assert!(it.seen.has(3, |broker| broker.is_ready));
}

#[test]
fn an_instance_that_never_served_takes_another_version_at_once() {
    let mut it = Scenario::running();
    (it.record.progress.is_founded, it.record.spec.version) = (false, "hangs".into());
    assert_eq!(it.run(), [Stop(1), Stop(2), Stop(3), Revive(vec![1, 2, 3])]);
    it.record.spec.version = "new".into();
    it.run();
    it.assert_rests_on("new", None);
}

#[test]
fn an_instance_whose_brokers_are_all_missing_is_not_founded_anew() {
    let mut it = Scenario::running();
    it.seen.brokers.clear();
    assert!(matches!(it.step(), Some(Report(_))));
    assert_eq!(it.record.status.state, InstanceState::Degraded);
}

#[test]
fn a_deleted_instance_loses_each_broker_only_once_that_has_stopped() {
    let mut it = Scenario::running();
    it.record.status.state = InstanceState::Deleting;
    let steps = [Stop(3), Remove(3), Stop(2), Remove(2), Stop(1), Remove(1), Destroy];
    assert_eq!(it.run()[..7], steps);
}

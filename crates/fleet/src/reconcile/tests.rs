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
    /// The next step that is like this is stored, and not taken.
    lost: Option<Step>,
    /// Brokers that are unsafe to stop for as long as another's disk is full.
    relied_on: Vec<BrokerId>,
}

impl Scenario {
    fn running() -> Self {
        let (id, spec) = (InstanceId("a-00000000".into()), Spec::initial("old".into()));
        let replicas = Some(BTreeMap::new());
        let mut scenario = Self {
            record: Record::new(id, spec, Credentials::default(), 1),
            seen: Observation { replicas, start_timeout_ms: 20_000, ..Observation::default() },
            lost: None,
            relied_on: Vec::new(),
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
            if self.relied_on.contains(id) {
                it.is_safe_to_stop = it.is_ready && self.seen.cramped.iter().all(|full| full == id);
            }
        }
        let step = decide(&mut self.record, &self.seen);
        if self.lost.take_if(|lost| *lost == step).is_some() {
            return None;
        }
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
        self.seen.cramped.remove(&id);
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
    format!("{} {} {}", record.version_of(id), record.spec.brokers, record.spec.disk_gb)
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
fn a_rebalance_waits_until_the_rates_of_what_has_moved_are_known() {
    let mut it = Scenario::running();
    it.record.spec.brokers = 4;
    it.run();
    it.record.spec.brokers = 3;
    it.run_until(Begin(Goal::Drain { first: 4, last: 4 }));
    let drained_ms = it.seen.now_ms;
    it.run_until(Begin(Goal::Rebalance));
    assert!(it.seen.now_ms - drained_ms >= 20_000);
}

#[test]
fn a_fleet_that_dies_between_storing_any_step_and_taking_it_ends_up_the_same() {
    let changes = |lost: Option<Step>| {
        let mut it = Scenario { lost, ..Scenario::running() };
        let steps = [(5, "new"), (3, "newer")].map(|(brokers, version)| {
            (it.record.spec.brokers, it.record.spec.version) = (brokers, version.into());
            let steps = it.run();
            it.assert_rests_on(version, None);
            steps
        });
        assert_eq!(it.lost, None);
        steps.concat()
    };
    let undisturbed = changes(None);
    for step in &undisturbed {
        assert_eq!(changes(Some(step.clone())), undisturbed, "{step:?}");
    }
}

#[test]
fn full_disks_grow_first_although_the_instance_is_out_of_sync() {
    for (full, order) in [(&[3][..], [3, 1, 2]), (&[2, 3], [2, 3, 1])] {
        let mut it = Scenario { relied_on: vec![1, 2, 3], ..Scenario::running() };
        it.seen.cramped.extend(full);
        it.record.spec.disk_gb += 1;
        assert_eq!(it.run(), restarts(&order));
        it.assert_rests_on("old", None);
    }
}

#[test]
fn a_full_broker_is_not_stopped_while_one_that_has_room_catches_up() {
    let mut it = Scenario::running();
    it.seen.cramped.insert(3);
    it.seen.brokers.entry(3).and_modify(|broker| broker.is_safe_to_stop = false);
    it.record.spec.disk_gb += 1;
    assert_eq!(it.run(), []);
}

#[test]
fn a_full_disk_grows_in_the_middle_of_an_update() {
    for step in [Stop(1), Start(1)] {
        let mut it = Scenario { relied_on: vec![1, 2, 3], ..Scenario::running() };
        it.record.spec.version = "new".into();
        it.run_until(step);
        it.seen.cramped.insert(3);
        it.record.spec.disk_gb += 1;
        it.run();
        it.assert_rests_on("new", None);
    }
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

use millrace_metadata::{
    AssignmentFault, Departure, Goal, MAX_TASKS, NewTopic, Record, Refusal, Request, Response,
    Step, Task, TaskEvent, TaskId, TaskRecord, TaskRequest, TaskState, Work, decode, encode,
};
use millrace_wire::{NodeId, PartitionId, PartitionIndex, Timestamp, TopicId};
use uuid::Uuid;

use crate::scenario::{Cluster, nodes, topic};

/// Five nodes, and so many partitions on 1, 2 and 3.
fn with_partitions(count: i32) -> Cluster {
    let mut cluster = Cluster::on_racks("abcde");
    let assignments = (0..count).map(|index| (PartitionIndex(index), nodes(&[1, 2, 3]))).collect();
    cluster.create(NewTopic { assignments, ..NewTopic::named("orders") }).expect("a topic");
    cluster
}

impl Cluster {
    fn try_task(&mut self, goal: Goal) -> Result<TaskId, Refusal> {
        let start = TaskRequest::Start { goal, bytes_per_second: None, now: Timestamp(0) };
        match self.send(Request::Tasks(start))? {
            Response::Task(id) => Ok(id),
            other => panic!("not a task: {other:?}"),
        }
    }

    fn tell(&mut self, id: TaskId, event: TaskEvent) {
        self.done(Request::Tasks(TaskRequest::Run(id, event)));
    }

    /// Starts a task that moves every partition to 4, 2 and 3.
    fn begin(&mut self, goal: Goal, bytes: u64) -> TaskId {
        let step = |partition| Step {
            partition,
            from: nodes(&[1, 2, 3]).into(),
            to: nodes(&[4, 2, 3]).into(),
            bytes,
        };
        let steps = self.image.partitions().map(|(id, _)| step(id)).collect();
        let id = self.try_task(goal).expect("a task");
        self.tell(id, TaskEvent::Planned(steps));
        self.tell(id, TaskEvent::Advance);
        id
    }

    /// The steps that are under way, and those that wait.
    fn steps(&self) -> (usize, usize) {
        (self.image.moves().reassignments().count(), self.image.tasks().queue().count())
    }
}

#[test]
fn only_so_many_steps_are_under_way_and_the_next_begins_when_one_ends() {
    for (bytes, at_once) in [(0, 128), (1 << 30, 10)] {
        let mut cluster = with_partitions(200);
        let id = cluster.begin(Goal::Rebalance, bytes);
        assert_eq!(cluster.steps(), (at_once, 200 - at_once));
        cluster.change_isr(&[1, 2, 3, 4]);
        cluster.tell(id, TaskEvent::Advance);
        assert_eq!((cluster.leader(), cluster.steps()), (Some(4), (at_once, 199 - at_once)));
        assert_eq!(cluster.image.tasks().get(id).map(|it| it.done), Some(Work { moves: 1, bytes }));
    }
}

#[test]
fn a_cancelled_drain_undoes_what_is_under_way_and_readmits_its_node() {
    let mut cluster = with_partitions(200);
    let id = cluster.begin(Goal::Drain(NodeId(1)), 0);
    cluster.change_isr(&[1, 2, 3, 4]);
    cluster.done(Request::Tasks(TaskRequest::Cancel(id)));
    let moved = cluster.image.partitions().filter(|(_, it)| it.replicas[..] != nodes(&[1, 2, 3]));
    assert_eq!((moved.count(), cluster.steps()), (1, (0, 0)));
    assert!(!cluster.image.tasks().is_draining(NodeId(1)));
    let late = Request::Tasks(TaskRequest::Run(id, TaskEvent::Advance));
    assert_eq!(cluster.send(late), Err(Refusal::TaskEnded(id)));
}

#[test]
fn steps_wait_for_a_node_that_is_down_until_they_are_abandoned() {
    let mut cluster = with_partitions(200);
    let id = cluster.begin(Goal::Rebalance, 0);
    cluster.crash(&[4]);
    cluster.tell(id, TaskEvent::Advance);
    assert_eq!(cluster.steps(), (128, 72));
    cluster.tell(id, TaskEvent::Abandon);
    assert_eq!((cluster.steps(), cluster.isr()), ((0, 0), vec![1, 2, 3]));
    assert!(cluster.image.tasks().current().is_some_and(|it| !it.is_planned));
}

#[test]
fn a_node_that_is_being_drained_is_given_nothing() {
    let mut cluster = with_partitions(1);
    let first = cluster.try_task(Goal::Drain(NodeId(4)));
    assert_eq!(cluster.try_task(Goal::Drain(NodeId(4))), first);
    let made = cluster.create(topic("payments", 20)).expect("a topic");
    assert!(made.partitions.iter().all(|it| !it.replicas.contains(&NodeId(4))));
    let targets = vec![(cluster.id(), Some(nodes(&[4, 2, 3])))];
    let refused = cluster.outcome(Request::Reassign { targets, may_resize: false });
    assert_eq!(refused, Err(AssignmentFault::Draining(NodeId(4)).into()));
}

#[test]
fn a_node_is_removed_only_without_replicas_and_the_last_never() {
    let mut cluster = with_partitions(1);
    let id = cluster.begin(Goal::Remove(NodeId(1)), 0);
    let end = Request::Tasks(TaskRequest::Run(id, TaskEvent::Ended(Ok(()))));
    assert!(cluster.send(end.clone()).is_err());
    cluster.change_isr(&[1, 2, 3, 4]);
    cluster.done(end);
    assert!(
        cluster.image.node(NodeId(1)).is_none() && !cluster.image.tasks().is_draining(NodeId(1))
    );
    assert!(Cluster::on_racks("a").try_task(Goal::Remove(NodeId(1))).is_err());
}

#[test]
fn a_node_with_the_id_of_a_removed_one_does_not_pass_for_that() {
    let mut cluster = Cluster::on_racks("ab");
    let former = cluster.member(2);
    let id = cluster.try_task(Goal::Remove(NodeId(2))).expect("a task");
    cluster.tell(id, TaskEvent::Ended(Ok(())));
    cluster.start(2);
    cluster.done(Request::Fence(vec![former]));
    assert!(cluster.image.is_active(NodeId(2)));
}

#[test]
fn the_oldest_tasks_that_have_ended_are_forgotten() {
    let mut cluster = Cluster::on_racks("ab");
    let lasting = cluster.try_task(Goal::Drain(NodeId(2))).expect("a task");
    for _ in 0..MAX_TASKS + 5 {
        let id = cluster.try_task(Goal::Rebalance).expect("a task");
        cluster.done(Request::Tasks(TaskRequest::Cancel(id)));
    }
    let ids = Vec::from_iter(cluster.image.tasks().all().map(|it| it.id));
    assert_eq!((ids.len(), ids[0], ids[1]), (MAX_TASKS, lasting, TaskId(8)));
}

/// Data directories hold these bytes. If this test fails, change the code, not the test.
#[test]
fn the_bytes_of_its_records_stay_as_they_are() {
    let topic = TopicId(Uuid::from_bytes(*b"0123456789abcdef"));
    let partition = PartitionId { topic, index: PartitionIndex(3) };
    let step = Step { partition, from: nodes(&[1]).into(), to: nodes(&[2]).into(), bytes: 9 };
    let set = |goal, state| {
        TaskRecord::Set(
            Task {
                id: TaskId(1),
                goal,
                state,
                started: Timestamp(2),
                bytes_per_second: Some(3),
                done: Work { moves: 4, bytes: 5 },
                total: Work { moves: 6, bytes: 7 },
                is_planned: true,
                moving: Vec::new(),
                hindrance: Some("h".into()),
            }
            .into(),
        )
    };
    let task = |middle: &[u8]| {
        [&b"\x00\x01"[..], middle, b"\x04\x01\x03\x04\x05\x06\x07\x01\x00\x01\x01h"].concat()
    };
    let (node, restore) = (NodeId(1), Goal::Restore { topic: "t".into(), url: "u".into() });
    let departing = |departure| TaskRecord::Departing { node, departure: Some(departure) };
    for (record, bytes) in [
        (set(Goal::Rebalance, TaskState::Running), task(b"\x00\x00")),
        (set(Goal::Drain(node), TaskState::Done), task(b"\x01\x02\x01")),
        (set(Goal::Remove(node), TaskState::Failed("f".into())), task(b"\x02\x02\x02\x01f")),
        (
            set(Goal::Resize { topic: "t".into(), replicas: 2 }, TaskState::Cancelled),
            task(b"\x03\x01t\x02\x03"),
        ),
        (set(restore, TaskState::Running), task(b"\x04\x01t\x01u\x00")),
        (TaskRecord::Forgotten(TaskId(1)), b"\x01\x01".to_vec()),
        (
            TaskRecord::Queued(vec![step]),
            b"\x02\x01\x100123456789abcdef\x06\x01\x02\x01\x04\x09".to_vec(),
        ),
        (TaskRecord::IncarnationsSpent(millrace_metadata::Incarnation(7)), b"\x05\x07".to_vec()),
        (TaskRecord::Dequeued(5), b"\x03\x05".to_vec()),
        (departing(Departure::Draining), b"\x04\x02\x01\x00".to_vec()),
        (departing(Departure::Resigning), b"\x04\x02\x01\x01".to_vec()),
    ] {
        let (records, stored) =
            (vec![Record::Tasks(record)], [b"\x01\x01\x21".to_vec(), bytes].concat());
        assert_eq!(encode(&records), stored, "{records:?}");
        assert_eq!(decode(&stored), Ok(records));
    }
}

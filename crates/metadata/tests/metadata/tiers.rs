use millrace_metadata::{
    Goal, NewTopic, ObjectName, Request, Response, StoreSite, TaskRequest, Tier, TierRequest,
};
use millrace_wire::{LeaderEpoch, NodeId, Offset, Timestamp};

use crate::scenario::{Cluster, DEFAULTS, overrides, topic};

fn declare(cluster: &mut Cluster, node: i32, url: &str, machine: Option<&str>) {
    let site = Some(StoreSite { url: url.into(), machine: machine.map(Into::into) });
    cluster.done(Request::Tiers(TierRequest::DeclareStore { node: NodeId(node), site }));
}

#[test]
fn a_cloud_topic_needs_one_store_and_a_directory_needs_one_machine() {
    let mut cluster = Cluster::on_racks("ab");
    let wanted = NewTopic { overrides: overrides(&[("storage.engine", "cloud")]), ..topic("t", 1) };
    declare(&mut cluster, 1, "file:///d/", Some("one"));
    for (url, machine, fault) in [
        ("s3://b/", None, "differ in cloud.url"),
        ("file:///d/", Some("two"), "different machines"),
    ] {
        declare(&mut cluster, 2, url, machine);
        assert!(cluster.create(wanted.clone()).unwrap_err().to_string().contains(fault));
    }
    declare(&mut cluster, 2, "file:///d/", Some("one"));
    let id = cluster.create(wanted).unwrap().id;
    cluster.delete("t").unwrap();
    assert!(cluster.image.tiers().remains().contains_key(&id));
}

#[test]
fn a_manifest_is_recorded_only_by_the_leader_and_in_place_of_the_one_it_grew_from() {
    let mut cluster = Cluster::with_orders(&[]);
    let (partition, epoch) = (cluster.id(), cluster.partition().leader_epoch);
    let name = |number| Some(ObjectName { epoch, number });
    let publish = |epoch, previous, number: u64| {
        let tier =
            Tier { end: Offset(10 * number as i64), manifest: name(number), ..Tier::default() };
        Request::Tiers(TierRequest::Publish { partition, epoch, previous, tier })
    };
    cluster.done(publish(epoch, None, 1));
    cluster.done(publish(epoch, None, 1));
    assert!(cluster.send(publish(epoch, None, 2)).is_err());
    assert!(cluster.send(publish(LeaderEpoch(epoch.0 - 1), name(1), 2)).is_err());

    // Records are deleted while the next manifest is written.
    let (start, last_epoch) = (Offset(25), None);
    cluster.done(Request::Tiers(TierRequest::RaiseStart { partition, epoch, start, last_epoch }));
    cluster.done(publish(epoch, name(1), 2));
    let tier = cluster.image.tiers().of(partition).unwrap();
    assert_eq!((tier.start, tier.end, tier.manifest), (start, start, name(2)));
}

#[test]
fn a_cancelled_restore_makes_no_topic_and_leaves_its_copies_to_be_deleted() {
    let mut cluster = Cluster::on_racks("a");
    let goal = Goal::Restore { topic: "t".into(), url: "s3://b".into() };
    let start = TaskRequest::Start { goal, bytes_per_second: None, now: Timestamp(1) };
    let Ok(Response::Task(task)) = cluster.send(Request::Tasks(start)) else { panic!("no task") };
    let id = cluster.image.restored_by(cluster.image.tasks().get(task).unwrap());
    cluster.done(Request::Tasks(TaskRequest::Cancel(task)));
    assert!(cluster.image.tiers().remains().contains_key(&id));
    let late =
        TierRequest::Restore { task, topic: topic("t", 1), defaults: DEFAULTS, tiers: Vec::new() };
    assert!(cluster.send(Request::Tiers(late)).is_err());
}

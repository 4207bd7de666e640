//! Going on after a majority of the voters is lost.

use millrace_metadata::Request;
use millrace_wire::NodeId;
use tokio::time::sleep;

use crate::nodes::{Nodes, SECOND, VOTERS, simulate, until};
use crate::{create, names};

const RECOVER: &str = "recover=1";
const JOIN: &str = "cluster.join=localhost:3";

/// Node 3 knows `orders`, but not what 1 and 2 decided last. Nothing runs.
async fn lose_the_quorum(nodes: &mut Nodes) -> std::sync::Arc<millrace_metadata::Image> {
    nodes.start(&[1, 2, 3], VOTERS).await;
    create(&nodes[3], "orders", 3).await.unwrap();
    nodes.cut_power(&[3]).await;
    create(&nodes[1], "unknown", 1).await.unwrap();
    nodes[1].propose(Request::AllocateProducerIds).await.unwrap();
    nodes.cut_power(&[1, 2]).await;
    nodes.start(&[1, 2], VOTERS).await;
    let last = nodes[1].image();
    nodes.cut_power(&[1, 2]).await;
    last
}

#[test]
fn the_survivor_goes_on_beyond_every_epoch_and_producer_id_that_it_never_saw() {
    simulate(0, async |nodes| {
        let lost = lose_the_quorum(nodes).await;
        nodes.start(&[3], &format!("{VOTERS} {RECOVER}")).await;
        let image = nodes[3].image();
        assert_eq!((names(&nodes[3]), nodes.voters(3)), (vec!["orders".to_owned()], vec![3]));
        assert_eq!(image.cluster_id(), lost.cluster_id());
        assert!(image.next_producer_id() > lost.next_producer_id());
        for (id, partition) in image.partitions() {
            assert_eq!(partition.leader, Some(NodeId(3)));
            assert!(partition.leader_epoch > lost.partition(id).unwrap().leader_epoch);
        }

        nodes.disks.retain(|host, _| *host == 3);
        nodes.start(&[1, 2], VOTERS).await;
        until(|| nodes.voters(3) == [1, 2, 3]).await;
        // The option is still there, and does nothing.
        nodes.cut_power(&[3]).await;
        nodes.start(&[3], &format!("{VOTERS} {RECOVER}")).await;
        assert_eq!(nodes.voters(3), [1, 2, 3]);
    });
}

#[test]
fn old_members_are_turned_away_until_they_give_up_their_metadata() {
    simulate(0, async |nodes| {
        lose_the_quorum(nodes).await;
        nodes.start(&[3], RECOVER).await;
        assert!(nodes.refusal(1, VOTERS).await.contains("start it with --join localhost:3"));
        nodes.cut_power(&[1]).await;

        // Out of the survivor's reach they have their majority, but only until they meet it.
        nodes.isolate(3, true);
        nodes.start(&[1, 2], VOTERS).await;
        nodes.isolate(3, false);
        for host in [1, 2] {
            assert!(nodes[host].expelled().await.to_string().contains("recovered without"));
        }
        nodes.cut_power(&[1, 2]).await;

        nodes.start(&[1, 2], JOIN).await;
        until(|| nodes.voters(1) == [1, 2, 3]).await;
        assert_eq!(names(&nodes[1]), ["orders"]);
    });
}

#[test]
fn recovery_is_refused_beside_a_quorum_or_a_better_survivor_or_without_metadata() {
    simulate(0, async |nodes| {
        lose_the_quorum(nodes).await;
        assert!(nodes.refusal(4, RECOVER).await.contains("no metadata"));
        assert!(nodes.refusal(3, "recover=2").await.contains("would be recovery 1"));

        let waiting = tokio::spawn(nodes.launch(1, VOTERS));
        assert!(
            nodes.refusal(3, RECOVER).await.contains("node 1 at localhost:1 has later metadata")
        );
        nodes.start(&[2], VOTERS).await;
        let _first = waiting.await.unwrap().unwrap();
        assert!(nodes.refusal(3, RECOVER).await.contains("has a quorum"));
    });
}

#[test]
fn a_quorum_that_is_replacing_its_leader_is_not_taken_for_a_lost_one() {
    for pause in (40..70).step_by(3).map(|hundredths| SECOND * hundredths / 100) {
        simulate(0, async |nodes| {
            nodes.start(&[1, 2, 3], VOTERS).await;
            sleep(SECOND).await;
            let (leader, _) = nodes.leader().await;
            nodes.cut_power(&[leader]).await;
            sleep(pause).await;
            assert!(nodes.refusal(leader, RECOVER).await.contains("has a quorum"), "{pause:?}");
        });
    }
}

#[test]
fn a_leader_that_has_followers_but_no_majority_is_not_taken_for_a_quorum() {
    for on_the_leader in [true, false] {
        simulate(0, async |nodes| {
            nodes.start(&[1, 2, 3], VOTERS).await;
            let (leader, others) = nodes.leader().await;
            nodes.start(&[4, 5], &format!("{VOTERS} process.roles=broker")).await;
            sleep(SECOND).await;
            nodes.cut_power(&others).await;
            let survivor = if on_the_leader { leader } else { 4 };
            nodes.cut_power(&[survivor]).await;
            nodes.start(&[survivor], RECOVER).await;
            assert_eq!(nodes.voters(survivor), [i32::from(survivor)]);
        });
    }
}

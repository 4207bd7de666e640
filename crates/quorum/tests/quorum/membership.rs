//! Founding, joining and replacing nodes.

use millrace_metadata::Request;
use millrace_sim::seeds;
use millrace_wire::NodeId;
use tokio::time::timeout;

use crate::nodes::{SECOND, VOTERS, simulate, until};
use crate::{create, names};

const BOOTSTRAP: &str = "controller.quorum.bootstrap.servers=localhost:1,localhost:2,localhost:3";
const JOIN: &str = "cluster.join=localhost:1";

#[test]
fn configured_voters_found_one_cluster_and_only_once_all_answer() {
    for (seed, settings) in seeds(4).zip([VOTERS, BOOTSTRAP].into_iter().cycle()) {
        simulate(seed, async |nodes| {
            let two = async { tokio::join!(nodes.launch(1, settings), nodes.launch(2, settings)) };
            assert!(timeout(20 * SECOND, two).await.is_err());
            assert!(nodes.disks.values().all(|disk| disk.files().is_empty()));

            nodes.start(&[3, 2, 1], settings).await;
            for host in 1..=3 {
                assert_eq!(nodes.voters(host), [1, 2, 3]);
                assert_eq!(nodes[host].image().cluster_id(), nodes[1].image().cluster_id());
            }
        });
    }
}

#[test]
fn nodes_whose_lists_overlap_do_not_found_two_clusters() {
    simulate(0, async |nodes| {
        let list = |ports| format!("controller.quorum.bootstrap.servers={ports}");
        let lists = ["localhost:1,localhost:3", "localhost:2,localhost:3"].map(list);
        nodes
            .start_each(
                [1, 2, 3].into_iter().zip([&lists[0], &lists[1], BOOTSTRAP].map(Into::into)),
            )
            .await;
        until(|| nodes[2].image().nodes().len() == 3).await;
    });
}

#[test]
fn a_wiped_founder_does_not_found_again_while_the_others_are_down() {
    simulate(0, async |nodes| {
        nodes.start(&[1, 2, 3], VOTERS).await;
        create(&nodes[1], "orders", 1).await.unwrap();
        nodes.wipe(1).await;
        nodes.cut_power(&[2, 3]).await;
        assert!(timeout(20 * SECOND, nodes.launch(1, VOTERS)).await.is_err());
        nodes.start(&[1, 2, 3], VOTERS).await;
        assert_eq!(names(&nodes[1]), ["orders"]);
    });
}

#[test]
fn every_node_can_be_wiped_in_turn_and_gets_its_vote_back() {
    for seed in seeds(2) {
        simulate(seed, async |nodes| {
            nodes.start(&[1, 2, 3], VOTERS).await;
            create(&nodes[1], "orders", 1).await.unwrap();
            for host in [1, 2, 3] {
                nodes.wipe(host).await;
                nodes.start(&[host], VOTERS).await;
                assert_eq!(nodes.voters(host), [1, 2, 3]);
                assert_eq!(names(&nodes[host]), ["orders"]);
            }
        });
    }
}

#[test]
fn a_single_node_grows_to_three_and_five_voters_and_the_rest_follow() {
    simulate(0, async |nodes| {
        nodes.start(&[1], "node.id=").await;
        create(&nodes[1], "orders", 1).await.unwrap();
        for (host, voters) in [(2, 1), (3, 3), (4, 3), (5, 5), (6, 5)] {
            // Any member will do, and the ids are handed out.
            nodes.start(&[host], &format!("node.id= cluster.join=localhost:{}", host - 1)).await;
            assert_eq!(nodes[host].node_id(), NodeId(host.into()));
            assert_eq!(nodes.voters(host), Vec::from_iter(1..=voters));
            assert_eq!(names(&nodes[host]), ["orders"]);
        }
        nodes.cut_power(&[1, 2, 6]).await;
        nodes.start(&[6], "node.id=").await;
        assert_eq!(nodes[6].node_id(), NodeId(6));
        until(|| nodes.voters(6).contains(&6)).await;
        assert_eq!(nodes.voters(6).len(), 5);
    });
}

#[test]
fn nodes_that_join_at_once_get_different_ids() {
    simulate(0, async |nodes| {
        nodes
            .start_each(
                (1..=4)
                    .map(|host| (host, format!("node.id= {}", if host > 1 { JOIN } else { "" }))),
            )
            .await;
        assert_eq!(nodes[1].image().nodes().len(), 4);
    });
}

#[test]
fn a_follower_that_is_restored_from_a_backup_catches_up() {
    simulate(0, async |nodes| {
        nodes.start(&[1, 2, 3], VOTERS).await;
        let (leader, others) = nodes.leader().await;
        let backup = nodes.disks[&others[0]].now().kill(0);
        create(&nodes[others[0]], "orders", 1).await.unwrap();
        nodes.cut_power(&others[..1]).await;
        nodes.disks.insert(others[0], backup);
        nodes.start(&others[..1], VOTERS).await;
        assert_eq!(names(&nodes[others[0]]), ["orders"]);
        assert_eq!(nodes.leader().await.0, leader);
    });
}

#[test]
fn a_broker_never_votes() {
    simulate(0, async |nodes| {
        nodes.start(&[1], "").await;
        nodes.start(&[2, 3], "process.roles=broker controller.quorum.voters=1@localhost:1").await;
        nodes.start(&[4], JOIN).await;
        assert_eq!(nodes.voters(4), [1]);
        nodes.start(&[5], JOIN).await;
        assert_eq!(nodes.voters(5), [1, 4, 5]);
    });
}

#[test]
fn a_live_nodes_id_another_clusters_directory_and_another_secret_are_refused() {
    simulate(0, async |nodes| {
        nodes.start(&[1, 2, 3], VOTERS).await;
        for id in 1..=3 {
            assert!(nodes.refusal(4, &format!("{JOIN} node.id={id}")).await.contains("is in use"));
        }
        assert!(nodes.refusal(4, &format!("{JOIN} cluster.secret=x")).await.contains("shares no"));
        assert!(nodes.disks[&4].files().is_empty());

        nodes.start(&[4], "").await;
        nodes.cut_power(&[4]).await;
        for settings in [JOIN, VOTERS] {
            assert!(nodes.refusal(4, settings).await.contains("another cluster"), "{settings}");
        }
        assert_eq!(nodes[1].image().nodes().len(), 3);
    });
}

#[test]
fn a_node_that_was_replaced_while_cut_off_is_expelled() {
    simulate(0, async |nodes| {
        nodes.start(&[1, 2, 3], VOTERS).await;
        nodes.isolate(3, true);
        let incarnation = nodes[1].image().node(NodeId(3)).unwrap().incarnation;
        nodes[1].propose(Request::Fence(vec![(NodeId(3), incarnation)])).await.unwrap();
        nodes.start(&[4], &format!("{JOIN} node.id=3")).await;
        nodes.isolate(3, false);
        assert!(
            nodes[3].expelled().await.to_string().contains("in use by the node at localhost:4")
        );
    });
}

#[test]
fn the_quorum_forms_again_when_every_address_has_changed() {
    for settings in [
        "controller.quorum.voters=1@localhost:11,2@localhost:12,3@localhost:13",
        "controller.quorum.bootstrap.servers=localhost:12",
    ] {
        simulate(0, async |nodes| {
            nodes.start(&[1, 2, 3], VOTERS).await;
            nodes.cut_power(&[1, 2, 3]).await;
            nodes.disks =
                nodes.disks.iter().map(|(host, disk)| (host + 10, disk.clone())).collect();
            nodes.start_each((1..=3).map(|id| (id + 10, format!("{settings} node.id={id}")))).await;
            create(&nodes[11], "orders", 1).await.unwrap();
            let ports = Vec::from_iter(nodes[11].image().nodes().map(|node| node.address.port));
            assert_eq!(ports, [11, 12, 13]);
        });
    }
}

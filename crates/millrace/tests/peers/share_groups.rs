//! Kafka's share consumer and its share groups tool.

use std::collections::BTreeSet;

use millrace_harness::{BRISK, Cluster, Node, Program, Sharer, Topic, java_app, wait_for};

use crate::group_tools::run;

const BINARY: &str = env!("CARGO_BIN_EXE_millrace");
const GROUP: &str = "workers";
const FROM_THE_START: &[(&str, &str)] = &[("share.auto.offset.reset", "earliest")];

fn worker(bootstrap: &str, topic: &Topic) -> Program {
    let mut command = java_app("java", "ShareWorker");
    command.args([bootstrap, GROUP, &topic.name]);
    Program::start(command)
}

#[test]
fn javas_consumers_finish_every_record_while_a_node_is_killed() {
    let mut cluster = Cluster::start(BINARY, 3, BRISK);
    cluster.client().call(1, &Sharer::configure(GROUP, FROM_THE_START));
    let topic = cluster.create_topic("jobs", 3, &[]);
    let mut workers = [(); 2].map(|()| worker(&cluster.bootstrap(), &topic));
    let (mut unfinished, mut confirmed) = (BTreeSet::new(), BTreeSet::new());
    for round in 0..2 {
        cluster.wait_until_in_sync("jobs");
        for partition in 0..3 {
            let tasks =
                ["accept", "reject", "release", "renew"].iter().cycle().take(40).enumerate();
            let jobs: Vec<_> =
                tasks.map(|(n, task)| format!("{task}-{round}-{partition}-{n}")).collect();
            cluster[cluster.leader(&topic, partition)].client().produce(&topic, partition, &jobs);
            unfinished.extend(jobs);
        }
        if round == 1 {
            let leader = cluster.leader(&topic, 0);
            cluster[leader].kill();
        }
        wait_for(|| {
            for line in workers.iter_mut().flat_map(Program::read_arrived) {
                let [job, verdict, _, is_confirmed] = line.split(' ').collect::<Vec<_>>()[..]
                else {
                    panic!("{line}");
                };
                if ["accept", "reject"].contains(&verdict) {
                    unfinished.remove(job);
                    assert!(
                        is_confirmed == "false" || confirmed.insert(job.to_owned()),
                        "{line} again"
                    );
                }
            }
            unfinished.is_empty()
        });
    }
    workers.iter_mut().for_each(|worker| drop(worker.finish()));
}

#[test]
fn kafkas_tool_lists_describes_resets_and_deletes() {
    let node = Node::start(BINARY, &[("offsets.topic.num.partitions", "1")]);
    node.client().call(1, &Sharer::configure(GROUP, FROM_THE_START));
    let topic = node.client().create_topic("jobs", 1, &[]);
    node.client().produce(&topic, 0, &["accept", "reject", "release", "renew"]);
    let mut worker = worker(&node.bootstrap(), &topic);
    let verdicts = BTreeSet::from([(); 6].map(|()| worker.read_line().expect("a verdict")));
    let expected = [
        "accept accept 1 true",
        "reject reject 1 true",
        "release release 1 true",
        "release accept 2 true",
        "renew renew 1 true",
        "renew accept 1 true",
    ];
    assert_eq!(verdicts, BTreeSet::from(expected.map(str::to_owned)));
    let tool = |arguments: &str, expected: &str| {
        let printed =
            run(&node, "group.ShareGroupCommand", &format!("--timeout 120000 {arguments}"));
        assert!(printed.contains(expected), "{arguments}: {printed}");
    };

    tool("--describe --members --group workers", "/127.0.0.1 consumer-workers-1 1 jobs:0");
    worker.finish();
    tool("--list --state", "workers Empty");
    tool(
        "--reset-offsets --group workers --topic jobs --to-earliest --execute",
        "workers jobs 0 0",
    );
    tool("--describe --group workers", "workers jobs 0 0 4");
    tool("--delete-offsets --group workers --topic jobs", "jobs Successful");
    tool("--delete --group workers", "('workers') was successful");
}

//! Rebalances, drains and removals, under load and faults.

use std::sync::Arc;

use anyhow::{Result, ensure};
use millrace_broker::Broker;
use millrace_metadata::{Goal, Task, TaskId, TaskState};
use millrace_sim::seeds;
use millrace_wire::NodeId;
use rand::RngExt;

use crate::clients::subject::Kind;
use crate::clients::{Client, caller};
use crate::cluster::{Cluster, SECOND};
use crate::faults::Fault;
use crate::trial::Trial;
use crate::{observe, runner, storm};

/// Asks any node, until one has started the task.
async fn start(client: &mut Client, goal: Goal, bytes_per_second: Option<u64>) -> TaskId {
    loop {
        let (node, goal) = (client.any_node(), goal.clone());
        let request =
            async move |broker: Arc<Broker>| broker.pursue(&caller(), goal, bytes_per_second).await;
        match client.call(node, request).await {
            Some(Ok((id, _))) => return id,
            _ => client.rest(200).await,
        }
    }
}

fn begin(cluster: &mut Cluster, goal: Goal, bytes_per_second: Option<u64>) -> Result<TaskId> {
    let starting =
        cluster.spawn(async move |mut client| start(&mut client, goal, bytes_per_second).await);
    cluster.join("a task is started", starting)
}

fn ended(cluster: &Cluster, id: TaskId) -> Option<Arc<Task>> {
    cluster.images().find_map(|image| image.tasks().get(id).filter(|it| !it.is_running()).cloned())
}

fn finish(cluster: &mut Cluster, id: TaskId) -> Result<()> {
    cluster.run_until("a task has ended", |it| ended(it, id).is_some())?;
    let task = ended(cluster, id).unwrap();
    ensure!(task.state == TaskState::Done, "{task:?}");
    Ok(())
}

/// As the first node that serves sees it.
fn replicas_on(cluster: &Cluster, node: NodeId) -> usize {
    let image = cluster.images().next().unwrap();
    image.partitions().filter(|(_, it)| it.replicas.contains(&node)).count()
}

/// Five nodes, of which the first three have all the partitions.
fn grown(seed: u64) -> Result<Trial> {
    observe::install();
    let mut trial = Trial::new(Cluster::new(5, 3, seed)?);
    trial.add_topic(Kind::Plain, 2, 3)?;
    trial.add_topic(Kind::Trimmed, 1, 3)?;
    trial.add_commits();
    trial.cluster.run_for(2 * SECOND)?;
    trial.cluster.grow()?;
    Ok(trial)
}

/// The next test runs this one, each time in a new process.
#[test]
fn one_seed_of_tasks() -> Result<()> {
    let mut trial = grown(seeds(1).start)?;
    let node = NodeId(trial.cluster.random.random_range(1..=5));
    let throttle = Some(trial.cluster.random.random_range(20_000..200_000));
    let rebalance = begin(&mut trial.cluster, Goal::Rebalance, throttle)?;
    let drain = trial.cluster.spawn(async move |mut client| {
        client.rest(6000).await;
        start(&mut client, Goal::Drain(node), throttle).await
    });
    storm::rage(&mut trial)?;
    trial.heal()?;
    let drain = trial.cluster.join("the drain is started", drain)?;
    finish(&mut trial.cluster, rebalance)?;
    finish(&mut trial.cluster, drain)?;
    trial.heal()?;
    ensure!(replicas_on(&trial.cluster, node) == 0);
    ensure!(
        trial
            .cluster
            .images()
            .all(|image| image.partitions().all(|(_, it)| it.replicas.len() == 3))
    );
    println!("{}{}", runner::DIGEST_LABEL, trial.judge()?);
    Ok(())
}

#[test]
fn a_cluster_is_rebalanced_and_drained_through_faults_and_heals() {
    runner::run_all("tasks::one_seed_of_tasks", seeds(3));
}

#[test]
fn a_throttled_task_outlasts_a_power_cut_and_the_loss_of_the_node_that_it_fills() -> Result<()> {
    let mut trial = grown(0)?;
    let cluster = &mut trial.cluster;
    let id = begin(cluster, Goal::Drain(NodeId(1)), Some(1))?;
    cluster.run_for(3 * SECOND)?;
    cluster.nodes().into_iter().for_each(|node| cluster.inflict(&Fault::PowerCut(node)));
    (1..=4).for_each(|node| cluster.keep_up(NodeId(node)));
    cluster.run_for(10 * SECOND)?;
    ensure!(ended(cluster, id).is_none() && replicas_on(cluster, NodeId(5)) > 0);

    ensure!(begin(cluster, Goal::Drain(NodeId(1)), Some(1 << 30))? == id);
    finish(cluster, id)?;
    ensure!(replicas_on(cluster, NodeId(1)) + replicas_on(cluster, NodeId(5)) == 0);
    cluster.keep_up(NodeId(5));
    trial.judge().map(drop)
}

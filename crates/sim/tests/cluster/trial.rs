//! A cluster under load, and the verdict on it once the faults have stopped.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use millrace_wire::NodeId;
use tokio::task::JoinHandle;

use crate::clients::members::{self, Protocol};
use crate::clients::subject::{Kind, Subject};
use crate::clients::transactor::{Scope, transact};
use crate::clients::{Client, admin, committer, producer, reader, sharer};
use crate::cluster::{Cluster, SECOND};
use crate::faults::Fault;
use crate::replicas;

pub struct Trial {
    pub cluster: Cluster,
    pub subjects: Vec<Arc<Subject>>,
    /// The node whose disk has flipped bits, which it may not have come across.
    pub damaged: Option<NodeId>,
    pub transactions: Option<Arc<Scope>>,
    clients: Vec<(&'static str, JoinHandle<()>)>,
    churn: Option<JoinHandle<Vec<Arc<Subject>>>>,
}

impl Trial {
    pub fn new(cluster: Cluster) -> Self {
        Self {
            cluster,
            subjects: Vec::new(),
            damaged: None,
            transactions: None,
            clients: Vec::new(),
            churn: None,
        }
    }

    /// Creates a topic, and starts writers and a reader on each of its partitions.
    pub fn add_topic(&mut self, kind: Kind, partitions: i32, replicas: i16) -> Result<()> {
        let creation = self.cluster.spawn(async move |mut client| {
            admin::create(&mut client, &format!("{kind:?}"), kind, (partitions, replicas), &[])
                .await
        });
        for subject in self.cluster.join("a topic is created", creation)? {
            tracing::info!("{} is {kind:?}", subject.id);
            self.add_load(&subject);
            self.subjects.push(subject);
        }
        Ok(())
    }

    pub fn add_load(&mut self, subject: &Arc<Subject>) {
        self.add_client("the producer is done", subject, producer::produce);
        self.add_client("single writes have ended", subject, producer::scatter);
        self.add_client("the reader has ended", subject, reader::tail);
        if matches!(subject.kind, Kind::Trimmed | Kind::CloudTrimmed) {
            self.add_client("deletions have ended", subject, admin::trim);
        } else if subject.kind == Kind::Demanding {
            self.add_client("changes have ended", subject, admin::vary_minimum);
        }
    }

    pub fn add_commits(&mut self) {
        if let Some(subject) = self.subjects.iter().find(|it| it.kind != Kind::Buffered).cloned() {
            self.add_client("the group has its offset", &subject, committer::commit);
        }
    }

    /// Starts a group on all the topics so far.
    pub fn add_members(&mut self, protocol: Protocol) {
        let subjects = self.subjects.clone();
        let group = self.cluster.spawn(|client| members::consume(client, subjects, protocol));
        self.clients.push(("each partition has an owner that commits", group));
    }

    /// Keeps moving every replicated partition, and one more that shrinks to two replicas at times.
    pub fn add_moves(&mut self) -> Result<()> {
        self.add_topic(Kind::Wandering, 1, 2)?;
        for subject in self.subjects.clone().iter().filter(|it| it.kind != Kind::Sole) {
            self.add_client("reassignments have ended", subject, admin::reassign);
        }
        Ok(())
    }

    pub fn add_share_group(&mut self) {
        if let Some(subject) = self.subjects.iter().rfind(|it| it.kind != Kind::Buffered).cloned() {
            self.add_client("the share group has finished every record", &subject, sharer::share);
        }
    }

    /// Starts transactional writers on the topics so far. Those of even number speak the second protocol.
    pub fn add_transactions(&mut self, writers: u32) {
        let scope =
            Arc::new(Scope { subjects: self.subjects.clone(), history: Default::default() });
        for number in 0..writers {
            let writer = self.cluster.spawn(|client| transact(client, Arc::clone(&scope), number));
            self.clients.push(("a last transaction is committed", writer));
        }
        self.transactions = Some(scope);
    }

    pub fn add_churn(&mut self) {
        let lasting = Arc::clone(&self.subjects[0]);
        self.churn = Some(self.cluster.spawn(|client| admin::churn(client, lasting)));
    }

    fn add_client<F: Future<Output = ()> + Send + 'static>(
        &mut self,
        goal: &'static str,
        subject: &Arc<Subject>,
        work: impl FnOnce(Client, Arc<Subject>) -> F,
    ) {
        self.clients.push((goal, self.cluster.spawn(|client| work(client, Arc::clone(subject)))));
    }

    pub fn allow_buffered_losses(&self) {
        let buffered = self.subjects.iter().filter(|subject| subject.kind == Kind::Buffered);
        buffered.for_each(|subject| subject.allow_losses());
    }

    /// The cluster must heal, take writes, and hold what it promised. Returns a digest of the run.
    pub fn judge(mut self) -> Result<u64> {
        let healing = self.finish();
        let mut digest = DefaultHasher::new();
        for subject in &self.subjects {
            let history = subject.history.lock();
            // A loss is often why a client cannot finish, and says more than that does.
            if let Err(mut violations) = history.check() {
                violations
                    .0
                    .retain(|it| healing.is_ok() || *it != millrace_history::Violation::Unread);
                ensure!(violations.0.is_empty(), "{:?} {}: {violations}", subject.kind, subject.id);
            }
            history.hash(&mut digest);
        }
        if let Some(Scope { subjects, history }) = self.transactions.as_deref() {
            let partitions = Vec::from_iter(subjects.iter().map(|it| it.history.lock().clone()));
            if let Err(mut violations) = history.lock().check(&partitions) {
                violations.0.retain(|it| *it != millrace_history::Violation::Unread);
                ensure!(violations.0.is_empty(), "in transactions: {violations}");
            }
            history.lock().hash(&mut digest);
        }
        healing?;
        (self.cluster.now, self.cluster.network.trace()).hash(&mut digest);
        for machine in self.cluster.machines.values() {
            machine.disk.trace().iter().for_each(|step| step.written.hash(&mut digest));
        }
        Ok(digest.finish())
    }

    fn finish(&mut self) -> Result<()> {
        self.heal()?;
        self.subjects.iter().for_each(|subject| subject.close());
        for (goal, client) in std::mem::take(&mut self.clients) {
            self.cluster.join(goal, client)?;
        }
        let gone = self.churn.take().map(|churn| self.cluster.join("churn has ended", churn));
        let gone = gone.transpose()?.unwrap_or_default();
        for subject in self.subjects.clone() {
            // It follows every write that is in doubt, so those are settled too.
            let write =
                self.cluster.spawn(|client| producer::produce(client, Arc::clone(&subject)));
            self.cluster.join("a last write is acknowledged", write)?;
            // A slow sync can outlast its fault, and a leader that was replaced meanwhile ends too early.
            self.heal()?;
            let read = self.cluster.spawn(|client| reader::read_all(client, Arc::clone(&subject)));
            self.cluster.join("all is read", read)?;
        }
        self.heal()?;
        for topic in gone.iter().map(|subject| subject.id.topic) {
            self.cluster.run_until("a deleted topic has left no trace", |cluster| {
                let files = cluster.machines.values().flat_map(|it| it.disk.files().into_keys());
                let name = topic.to_string();
                cluster.images().all(|image| image.topic_by_id(topic).is_none())
                    && !{ files }.any(|file| file.to_string_lossy().contains(&name))
            })?;
        }
        crate::cloud::await_tidy_store(&mut self.cluster)?;
        replicas::inspect(&self.cluster, &self.subjects, self.damaged)
            .context("in the replicas")?;
        self.subjects.extend(gone);
        Ok(())
    }

    /// A node whose damaged files keep it from starting gets a new disk, as its operator would give it.
    pub fn heal(&mut self) -> Result<()> {
        self.cluster.failures.clear();
        let damaged = self.damaged;
        if let Some(node) = damaged {
            // A restart shows whether a directory or metadata log that stays out of service is beyond repair.
            let deadline = self.cluster.now + 30 * SECOND;
            self.cluster.run_until("it has had time", |it| {
                it.is_whole() || it.failures.contains_key(&node) || it.now > deadline
            })?;
            if self.cluster.machine(node).broker().is_some() && !self.cluster.is_whole() {
                self.cluster.machine(node).kill();
                self.cluster.keep_up(node);
            }
        }
        let has_failed = |it: &Cluster| damaged.filter(|node| it.failures.contains_key(node));
        self.cluster.run_until("it has healed", |it| it.is_whole() || has_failed(it).is_some())?;
        if let Some(node) = has_failed(&self.cluster) {
            self.cluster.inflict(&Fault::Wipe(node));
            self.cluster.lift(&Fault::Wipe(node));
            self.damaged = None;
        }
        self.cluster.run_until("it has healed", Cluster::is_whole)
    }
}

//! One node, and what each step of a dimension costs it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use millrace_harness::{Node, PATIENCE};

use crate::Options;
use crate::figures::Rounded;
use crate::machine::Watched;
use crate::system::{binary, borrowed};

const IDLE_TIME: Duration = Duration::from_secs(2);
const NEIGHBOUR_WRITES: i64 = 500;

#[derive(Default)]
pub(super) struct Step {
    pub(super) name: &'static str,
    /// Its job is the same at both sizes.
    pub(super) is_fixed: bool,
    pub(super) millis: f64,
    pub(super) cpu: Duration,
    /// The peak during the step.
    pub(super) megabytes: f64,
    /// After the step.
    pub(super) files: usize,
}

pub(super) struct Run<'a> {
    pub(super) node: Node,
    pub(super) steps: Vec<Step>,
    interrupted: &'a AtomicBool,
}

impl<'a> Run<'a> {
    pub(super) fn start(options: &Options, interrupted: &'a AtomicBool) -> Result<Self> {
        rustix::fs::sync();
        let node = Node::start(binary(options)?, &borrowed(&options.set));
        Ok(Self { node, steps: Vec::new(), interrupted })
    }

    pub(super) fn carry_on(&self) -> Result<()> {
        ensure!(!self.interrupted.load(Relaxed), "interrupted");
        Ok(())
    }

    /// A step whose job grows with the size. `work` may restart the node, and must leave it running.
    pub(super) fn step<T>(
        &mut self,
        name: &'static str,
        work: impl FnOnce(&mut Node) -> Result<T>,
    ) -> Result<T> {
        self.carry_on()?;
        let (pid, before) = (self.node.pid(), self.watched()?);
        before.forget_peak()?;
        let (spent, start) = (before.processor_time()?, Instant::now());
        let outcome = work(&mut self.node).context(name)?;
        let (millis, after) = (start.elapsed().as_secs_f64() * 1e3, self.watched()?);
        let spent = if self.node.pid() == pid { spent } else { Duration::ZERO };
        eprint!(" {name} {} ms;", Rounded(millis));
        self.steps.push(Step {
            name,
            is_fixed: false,
            millis,
            cpu: after.processor_time()? - spent,
            megabytes: after.peak_megabytes()?,
            files: after.open_files()?,
        });
        Ok(outcome)
    }

    /// A step whose job is the same at any size.
    pub(super) fn fixed_step(
        &mut self,
        name: &'static str,
        work: impl FnOnce(&mut Node) -> Result<()>,
    ) -> Result<()> {
        self.step(name, work)?;
        self.steps.iter_mut().rev().take(1).for_each(|step| step.is_fixed = true);
        Ok(())
    }

    pub(super) fn watched(&self) -> Result<Watched> {
        Watched::new(&[self.node.pid()])
    }

    /// What the node spends when nobody asks for anything, and how it serves a client that has no part
    /// in the dimension.
    pub(super) fn rest(&mut self) -> Result<()> {
        self.watched()?.finish_work(PATIENCE)?;
        self.fixed_step("idle", |_| {
            thread::sleep(IDLE_TIME);
            Ok(())
        })?;
        let mut client = self.node.client();
        let topic = client.create_topic("neighbour", 1, &[]);
        self.fixed_step("500 writes of a neighbour", |_| {
            let mut offsets = (0..NEIGHBOUR_WRITES).map(|n| (n, client.produce(&topic, 0, &["x"])));
            ensure!(offsets.all(|(expected, offset)| offset == expected), "a wrong offset");
            Ok(())
        })?;
        client.delete_topic(&topic);
        Ok(())
    }

    /// Stops the node cleanly and starts it. `serves` returns once all is in service again.
    pub(super) fn restart(&mut self, serves: impl FnOnce(&Node) -> Result<()>) -> Result<()> {
        self.step("stop and start", |node| {
            let status = node.stop();
            ensure!(status.success(), "the node ended with {status}");
            node.restart();
            serves(node)
        })
    }

    pub(super) fn crash(&mut self, serves: impl FnOnce(&Node) -> Result<()>) -> Result<()> {
        self.step("kill -9 and start", |node| {
            node.kill();
            node.restart();
            serves(node)
        })
    }
}

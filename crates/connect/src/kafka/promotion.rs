//! How far the mirror has come, and the check that nothing is left behind before it ends.

use std::time::Duration;

use millrace_broker::Extent;
use millrace_wire::Offset;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::compare::{check_tail, compare};
use super::findings::Findings;
use super::remote::{Brokers, Pair, Remote, Span};
use super::steering::{Memory, Saved};
use super::{Mirror, topics};
use crate::{Context, Failure, Progress};

/// How long a promotion waits for the last messages.
const LAST_WAIT: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(100);

impl Mirror {
    /// The lag counts offsets, those of topics that have no copy yet too.
    pub(super) async fn measure(&self, context: &Context) -> Result<Progress, Failure> {
        let Some(saved) = context.saved::<Saved>().await? else { return Ok(Progress::default()) };
        let mut detail = json!(saved.findings);
        detail["promoted"] = saved.promoted.into();
        if saved.promoted {
            return Ok(Progress { lag: Some(0), detail });
        }
        let mut remote = self.remote(context, Brokers::new());
        let selected = self.selected(context, &mut remote).await?;
        let pairs = topics::pairs(context.broker(), context.name(), &selected);
        let ours = topics::extents(context.broker(), &pairs).await;
        let theirs = remote.spans(&pairs).await;
        let (mut total, mut lag, mut is_known) = (0_i64, 0_i64, true);
        for ((pair, here), there) in pairs.iter().zip(ours).zip(theirs) {
            let end = if pair.has_copy() { here.map(|it| it.latest) } else { Ok(Offset(0)) };
            let (Ok(end), Ok(there)) = (end, there) else {
                is_known = false;
                continue;
            };
            total = total.saturating_add((there.latest - there.earliest).max(0));
            lag = lag.saturating_add((there.latest - end.max(there.earliest)).max(0));
        }
        detail["topics"] = selected.len().into();
        detail["partitions"] = pairs.len().into();
        detail["offsets"] = total.into();
        detail["copied"] = (total - lag).into();
        Ok(Progress { lag: is_known.then_some(lag), detail })
    }

    /// It can be repeated. With `force` it still copies what it can.
    pub(super) async fn cut_over(&self, context: &Context, force: bool) -> Result<(), Failure> {
        let (broker, image) = (context.broker(), context.broker().image());
        let mut saved = context.saved::<Saved>().await?.unwrap_or_default();
        if !saved.promoted {
            broker.require_mirrors()?;
            let mut findings = Findings::default();
            let mut remote = self.remote(context, Brokers::new());
            let checked = async {
                let selected = self.selected(context, &mut remote).await?;
                let name = context.name();
                topics::reconcile(broker, &image, name, &mut remote, &selected, &mut findings)
                    .await?;
                if selected.is_empty() && topics::mirrors_of(&image, name).is_empty() {
                    findings.problem("no topic that the source shows matches `topics`".to_owned());
                }
                let pairs = topics::pairs(broker, name, &selected);
                self.check_all(context, &mut remote, pairs, &saved, &mut findings).await
            };
            if let Err(why) = checked.await {
                findings.problem(why.to_string());
            }
            if !findings.problems.is_empty() && !force {
                let left = findings.problems.join("; ");
                return Err(Failure::fatal(format!("something would be left behind: {left}")));
            }
            (saved.promoted, saved.findings) = (true, findings.scrubbed(context));
            context.save(&saved).await?;
        }
        topics::release(broker, context.name()).await
    }

    async fn check_all(
        &self,
        context: &Context,
        remote: &mut Remote,
        all: Vec<Pair>,
        saved: &Saved,
        findings: &mut Findings,
    ) -> Result<(), Failure> {
        let (broker, deadline) = (context.broker(), Instant::now() + LAST_WAIT);
        let pairs: Vec<Pair> = all.iter().filter(|it| it.has_copy()).cloned().collect();
        if pairs.len() < all.len() && findings.problems.is_empty() {
            findings.problem("some partitions have no copy yet".to_owned());
        }
        let (before, standings) = loop {
            let ours = topics::extents(broker, &pairs).await;
            let theirs = remote.spans(&pairs).await;
            let spans: Vec<_> = theirs.iter().map(|it| it.clone().ok()).collect();
            let standings: Vec<_> = theirs.into_iter().zip(ours).map(level).collect();
            if standings.iter().all(Result::is_ok) || Instant::now() >= deadline {
                break (spans, standings);
            }
            sleep(POLL).await;
        };
        let mut level_pairs = Vec::new();
        for (pair, standing) in pairs.iter().zip(standings) {
            match standing {
                Ok(standing) => level_pairs.push((pair, standing)),
                Err(why) => findings.problem(format!("{pair}: {why}")),
            }
        }
        if findings.problems.is_empty() {
            for (pair, (there, here)) in level_pairs {
                if let Err(why) = check_content(context, remote, pair, there, &here, saved).await {
                    findings.problem(format!("{pair}: {why}"));
                }
            }
        }
        self.copy_the_rest(context, remote, &pairs, &mut Memory::default(), findings).await;
        if findings.problems.is_empty() {
            let selected = self.selected(context, remote).await?;
            if topics::pairs(broker, context.name(), &selected) != all {
                findings.problem("the source's topics or leaders changed meanwhile".to_owned());
            }
            let after = remote.spans(&pairs).await;
            for ((pair, before), after) in pairs.iter().zip(before).zip(after) {
                if before.map(|it| it.latest) != Some(after?.latest) {
                    findings.problem(format!("{pair}: it is still written to at the source"));
                }
            }
        }
        Ok(())
    }
}

/// Passes a copy that has the offsets of its source.
fn level(
    (there, here): (Result<Span, Failure>, Result<Extent, Failure>),
) -> Result<(Span, Extent), Failure> {
    let (there, here) = (there?, here?);
    Err(Failure::retry(if here.latest < there.stable {
        format!("{} offsets are not copied yet", there.latest - here.latest.max(there.earliest))
    } else if there.stable < there.latest {
        format!("a transaction is open at the source from offset {} on", there.stable)
    } else if here.earliest < there.earliest {
        "what the source has deleted is not deleted here yet".to_owned()
    } else {
        return Ok((there, here));
    }))
}

async fn check_content(
    context: &Context,
    remote: &mut Remote,
    pair: &Pair,
    there: Span,
    here: &Extent,
    saved: &Saved,
) -> Result<(), Failure> {
    let broker = context.broker();
    check_tail(broker, remote, pair, there, here).await?;
    let topic = broker.describe_topic(context.caller(), &pair.topic)?;
    let kept_ms = broker.current_settings().topic_config(&topic.overrides).delete_retention_ms;
    if !pair.compacted || saved.longest_lag_ms(broker.now()) < kept_ms {
        return Ok(());
    }
    match compare(broker, remote, pair, here.earliest..here.latest).await? {
        0 => Ok(()),
        keys => Err(Failure::fatal(format!(
            "{keys} deleted keys live on here, since the source dropped their tombstones before they \
             were copied. Delete the topic here, to copy it anew"
        ))),
    }
}

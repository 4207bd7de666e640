//! One client connection.
//!
//! Consecutive Produce requests overlap: the next is appended while the last waits for the disk.
//! Any other request waits for those before it, and answers keep the order of their requests.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use kafka_protocol::messages::ApiKey;
use millrace_metadata::QuotaKey;
use millrace_wire::request::{RequestHeader, parse_header};
use tokio::time::{Instant, Sleep, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::frames::Frames;
use super::login::{Login, Session};
use super::transport::Transport;
use super::{Close, Outbox};
use crate::api::{self, Call, Producing};
use crate::quotas::Pacer;
use crate::{Broker, Caller, Tether};

/// Produce requests that may wait for the disk before the connection reads no more.
const MAX_PRODUCING: usize = 64;
/// A frame that gains less than this within the stall timeout has stalled.
const PROGRESS_BYTES: u64 = 4 << 10;
/// While memory is short, a frame or an answer may stall for only this long.
const PRESSED_STALL: Duration = Duration::from_secs(2);
/// While memory is exhausted, an answer that holds more than this is not kept for a slow client.
const LARGE_ANSWER_BYTES: usize = 1 << 20;
/// How often a node that is cut off from the quorum names leaders or coordinators on one connection.
const MAX_STALE_ANSWERS: u8 = 3;

struct Connection<'a> {
    broker: &'a Broker,
    caller: Caller,
    /// `None` on a listener without SASL.
    session: Option<Session<'a>>,
    tether: Tether,
    deleted: api::JustDeleted,
    stream: Transport,
    frames: Frames,
    producing: VecDeque<Producing>,
    refusals: api::Refusals,
    outbox: Outbox,
    pacer: Pacer,
    requests: u64,
    stale_answers: u8,
    progress: Progress,
    /// Whether the timer runs at its pace for an unfinished frame.
    is_watching_frame: bool,
}

/// A connection's counts when it was last seen to make progress.
#[derive(Clone, Copy)]
struct Progress {
    at: Instant,
    requests: u64,
    received: u64,
    was_in_frame: bool,
}

pub(super) async fn serve(
    broker: &Broker,
    stream: Transport,
    caller: Caller,
    stopping: &CancellationToken,
) {
    let max_bytes = broker.settings().socket_request_max_bytes;
    let frames = Frames::new(broker.budget.clone(), move |api_key| {
        api::max_frame_bytes(api_key).min(max_bytes)
    });
    let mut connection = Connection {
        broker,
        caller,
        session: None,
        tether: Tether::default(),
        deleted: api::JustDeleted::default(),
        stream,
        frames,
        producing: VecDeque::new(),
        refusals: api::Refusals::default(),
        outbox: Outbox::default(),
        pacer: Pacer::default(),
        requests: 0,
        stale_answers: 0,
        progress: Progress { at: Instant::now(), requests: 0, received: 0, was_in_frame: false },
        is_watching_frame: false,
    };
    let Err(close) = connection.run(stopping).await;
    match close {
        Close::Left | Close::Idle | Close::Stopping | Close::CutOff | Close::Io(_) => {
            tracing::debug!("closing a connection: {close}")
        }
        _ => {
            let host = connection.caller.host;
            tracing::warn!(target: "millrace::refusal", "closing the connection from {host}: {close}")
        }
    }
    // Writes that have their offsets are answered, so that the client need not send them again.
    if !matches!(close, Close::Io(_) | Close::Stalled) && connection.outbox.is_empty() {
        let _ = timeout(PRESSED_STALL, connection.finish_producing()).await;
    }
}

impl Connection<'_> {
    async fn run(
        &mut self,
        stopping: &CancellationToken,
    ) -> Result<std::convert::Infallible, Close> {
        self.log_in(None, stopping).await?;
        let mut stopped = pin!(stopping.cancelled());
        let mut tick = pin!(sleep(self.tick_interval()));
        loop {
            while self.producing.len() < MAX_PRODUCING
                && let Some(frame) = self.frames.next()
            {
                self.handle(frame, stopping).await?;
                if let Some(until) = self.pacer.take_mute() {
                    Box::pin(self.mute(until, stopping)).await?;
                }
            }
            if self.frames.has_partial() && !self.is_watching_frame {
                self.set_tick(tick.as_mut());
            }
            let may_read = self.producing.len() < MAX_PRODUCING;
            tokio::select! {
                biased;
                () = Self::first_acknowledged(self.broker, &mut self.producing) => self.answer_acknowledged().await?,
                filled = self.frames.fill(&mut self.stream), if may_read => filled?,
                () = &mut stopped => return Err(Close::Stopping),
                () = &mut tick => self.check_progress(tick.as_mut())?,
            }
        }
    }

    async fn handle(
        &mut self,
        mut frame: Bytes,
        stopping: &CancellationToken,
    ) -> Result<(), Close> {
        self.requests += 1;
        if stopping.is_cancelled() {
            return Err(Close::Stopping);
        }
        let header = parse_header(&mut frame)?;
        if let Some(Session { expires: Some(expires), .. }) = self.session {
            if header.api_key == ApiKey::SaslHandshake as i16 {
                self.finish_producing().await?;
                return self.log_in(Some((header, frame)), stopping).await;
            }
            if Instant::now() >= expires {
                return Err(Close::Expired);
            }
        }
        let (limits, client_id) = (&self.broker.limits, header.client_id.as_deref());
        self.pacer.begin(limits, &self.caller.principal, client_id.unwrap_or_default());
        if header.api_key == ApiKey::Produce as i16 {
            let moved = (QuotaKey::ProduceBytes, frame.len());
            let starting = pin!(api::start_produce(self.broker, &self.caller, &header, frame));
            let started = self.pacer.timed(starting).await;
            let throttle_ms = self.pacer.end(limits, Some(moved));
            self.producing.extend(started?.map(|producing| producing.throttled(throttle_ms)));
            return Ok(());
        }
        self.finish_producing().await?;
        if [ApiKey::Metadata as i16, ApiKey::FindCoordinator as i16].contains(&header.api_key) {
            self.count_metadata()?;
        }
        let is_fetch = [ApiKey::Fetch as i16, ApiKey::ShareFetch as i16].contains(&header.api_key);
        let mut call =
            Call::new(header, self.caller.clone(), self.tether.clone(), self.deleted.clone());
        call.fetch_allowance = self.pacer.fetch_allowance(limits);
        {
            let mut answer = api::dispatch(self.broker, &call, frame, &mut self.outbox)?;
            loop {
                // A fetch may wait for days, so it ends when its client leaves.
                tokio::select! {
                    biased;
                    answered = self.pacer.timed(&mut answer) => break answered?,
                    filled = self.frames.fill(&mut self.stream), if is_fetch && !self.frames.has_whole() => filled?,
                    () = stopping.cancelled() => return Err(Close::Stopping),
                    () = Session::outlived(self.session.as_ref()), if is_fetch => return Err(Close::Expired),
                }
            }
        }
        self.charge_answer(&call, is_fetch);
        self.flush().await
    }

    /// For the one answer in the outbox.
    fn charge_answer(&mut self, call: &Call, is_fetch: bool) {
        if !self.pacer.is_limited() || api::is_handshake(call.api_key) {
            return;
        }
        let moved = is_fetch.then(|| (QuotaKey::FetchBytes, self.outbox.answer_bytes()));
        let throttle_ms = self.pacer.end(&self.broker.limits, moved);
        if let Some(position) = api::throttle_position(call.api_key, call.version) {
            self.outbox.overwrite(position, throttle_ms);
        }
    }

    /// Gives the answers that are due, and reads nothing until then.
    async fn mute(&mut self, until: Instant, stopping: &CancellationToken) -> Result<(), Close> {
        self.finish_producing().await?;
        stopping.run_until_cancelled(sleep_until(until)).await.ok_or(Close::Stopping)
    }

    /// With a `handshake`, the client has asked to renew its session.
    async fn log_in(
        &mut self,
        handshake: Option<(RequestHeader, Bytes)>,
        ending: &CancellationToken,
    ) -> Result<(), Close> {
        let broker = self.broker;
        let Some(gate) = broker.logins.gate(&self.caller.listener) else { return Ok(()) };
        let Self { caller, stream, frames, outbox, session, .. } = self;
        let login = Login { broker, gate, caller, stream, frames, outbox, ending };
        *session = Some(Box::pin(login.run(session.take().zip(handshake))).await?);
        Ok(())
    }

    /// A client that keeps asking is not served by the answers, and only a closed connection makes it
    /// try another node. The first are answered all the same: the whole quorum may be down.
    fn count_metadata(&mut self) -> Result<(), Close> {
        self.stale_answers = if self.broker.is_cut_off() { self.stale_answers + 1 } else { 0 };
        if self.stale_answers > MAX_STALE_ANSWERS { Err(Close::CutOff) } else { Ok(()) }
    }

    async fn first_acknowledged(broker: &Broker, producing: &mut VecDeque<Producing>) {
        match producing.front_mut() {
            Some(first) => first.acknowledged(broker).await,
            None => std::future::pending().await,
        }
    }

    /// Answers the first Produce request, which is acknowledged, and all behind it that are too.
    async fn answer_acknowledged(&mut self) -> Result<(), Close> {
        while let Some(first) = self.producing.pop_front() {
            first.answer(self.broker, &self.caller, &mut self.refusals, &mut self.outbox)?;
            let mut next = pin!(Self::first_acknowledged(self.broker, &mut self.producing));
            if poll_fn(|context| Poll::Ready(next.as_mut().poll(context))).await.is_pending() {
                break;
            }
        }
        self.flush().await
    }

    async fn finish_producing(&mut self) -> Result<(), Close> {
        while !self.producing.is_empty() {
            Self::first_acknowledged(self.broker, &mut self.producing).await;
            self.answer_acknowledged().await?;
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), Close> {
        while !self.outbox.is_empty() {
            match self.outbox.write(&mut self.stream).now_or_never() {
                Some(written) => _ = written?,
                None => return Box::pin(self.flush_slowly()).await,
            }
        }
        Ok(())
    }

    async fn flush_slowly(&mut self) -> Result<(), Close> {
        let bytes = self.outbox.buffered_bytes();
        if bytes > LARGE_ANSWER_BYTES && self.broker.budget.is_exhausted() {
            return Err(Close::Crowded);
        }
        let _charge = self.broker.budget.charge(bytes);
        let mut last_progress = Instant::now();
        while !self.outbox.is_empty() {
            if let Ok(written) = timeout(PRESSED_STALL, self.outbox.write(&mut self.stream)).await {
                written?;
                last_progress = Instant::now();
            } else if self.broker.budget.is_pressed() || self.is_idle_since(last_progress) {
                return Err(Close::Stalled);
            }
        }
        Ok(())
    }

    /// One coarse timer serves both deadlines, so that a request touches none.
    fn tick_interval(&self) -> Duration {
        let settings = self.broker.settings();
        let idle = settings.connections_max_idle.unwrap_or(Duration::MAX);
        let pressed = if self.is_watching_frame { PRESSED_STALL } else { Duration::MAX };
        settings.frame_stall_timeout.min(idle).min(pressed) / 2
    }

    fn set_tick(&mut self, tick: Pin<&mut Sleep>) {
        self.is_watching_frame = self.frames.has_partial();
        tick.reset(Instant::now() + self.tick_interval());
    }

    fn stall_timeout(&self) -> Duration {
        let usual = self.broker.settings().frame_stall_timeout;
        if self.broker.budget.is_pressed() { usual.min(PRESSED_STALL) } else { usual }
    }

    fn check_progress(&mut self, tick: Pin<&mut Sleep>) -> Result<(), Close> {
        self.set_tick(tick);
        let Progress { at: since, requests, received, was_in_frame } = self.progress;
        let in_frame = self.frames.has_partial();
        let is_waiting_for_us = self.frames.is_held_back || !self.producing.is_empty();
        let has_moved =
            self.requests > requests || self.frames.received >= received + PROGRESS_BYTES;
        if is_waiting_for_us || has_moved || in_frame != was_in_frame {
            let (requests, received) = (self.requests, self.frames.received);
            self.progress =
                Progress { at: Instant::now(), requests, received, was_in_frame: in_frame };
        } else if in_frame && since.elapsed() >= self.stall_timeout() {
            return Err(Close::Stalled);
        } else if self.is_idle_since(since) {
            return Err(Close::Idle);
        }
        Ok(())
    }

    fn is_idle_since(&self, since: Instant) -> bool {
        self.broker.settings().connections_max_idle.is_some_and(|limit| since.elapsed() >= limit)
    }
}

//! Share sessions: the partitions that a member reads here, and its claim to the records that it holds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use millrace_access::Principal;
use millrace_budget::Charge;
use millrace_coordinator::share::{Holder, Rules, ShareError};
use millrace_wire::PartitionId;
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit};

use super::table::{ENTRY_BYTES, Table};
use super::{Pool, ShareRequest, Shares, State};
use crate::partitions::Watch;
use crate::{Broker, Caller};

pub(super) const OPENING: i32 = 0;
pub(super) const CLOSING: i32 = -1;
/// Kafka's limit, which fits a UUID in any spelling.
const MAX_MEMBER_ID_BYTES: usize = 36;
/// The longest id that a group can have.
const MAX_GROUP_ID_BYTES: usize = i16::MAX as usize;
/// What a session costs with its part of a pool, and for each of its partitions.
const SESSION_BYTES: usize = 2 << 10;
const PARTITION_BYTES: usize = 96;

/// Stands for a client's connection. The sessions opened with it end when its last clone is dropped.
#[derive(Clone, Default)]
pub struct Tether(Arc<Tied>);

#[derive(Default)]
struct Tied(Mutex<Vec<Session>>);

impl Drop for Tied {
    fn drop(&mut self) {
        self.0.get_mut().iter().for_each(Session::close);
    }
}

/// A member's session, as its pool keeps it.
pub(super) struct Member {
    /// Stays when the member opens its session anew, and so it keeps its records.
    holder: Holder,
    /// Nobody else may continue the session, or open it anew.
    owner: Principal,
    serial: u64,
    next_epoch: i32,
    /// The tokens of its partitions.
    pub partitions: BTreeSet<usize>,
    /// Those that may have something for it. Its watch hears of a change to any other.
    pub ready: BTreeSet<usize>,
    pub watch: Arc<Watch>,
    /// The partition that it was last served from. The next fetch begins after it.
    pub served: usize,
    charge: Charge,
    place: OwnedSemaphorePermit,
}

/// A request's handle on a session, which may end at any time.
#[derive(Clone)]
pub(super) struct Session {
    pub pool: Arc<Pool>,
    pub holder: Holder,
    member: Arc<str>,
    serial: u64,
}

impl Session {
    /// Acts on the session, unless it has ended.
    pub fn with<T>(&self, act: impl FnOnce(&mut Table, &mut Member) -> T) -> Option<T> {
        let State { table, members } = &mut *self.pool.state.lock();
        let member = members.get_mut(&self.member).filter(|it| it.serial == self.serial)?;
        Some(act(table, member))
    }

    /// Ends the session, and releases all that its member holds.
    pub fn close(&self) {
        let State { table, members } = &mut *self.pool.state.lock();
        if members.get(&self.member).is_some_and(|it| it.serial == self.serial)
            && let Some(member) = members.remove(&self.member)
        {
            for token in table.tokens() {
                table.change(token, |it, _, rules| ((), it.release(rules, self.holder)));
            }
            member.partitions.into_iter().for_each(|token| table.detach(token));
            self.pool.stirred.notify_one();
        }
    }

    /// Adds and removes partitions. A session that would not fit is closed.
    pub fn update(
        &self,
        shares: &Shares,
        added: &[PartitionId],
        forgotten: &[PartitionId],
    ) -> Result<(), ShareError> {
        let update = |table: &mut Table, member: &mut Member| {
            let has = |table: &Table, member: &Member, id| {
                table.token(id).filter(|token| member.partitions.contains(token))
            };
            let new = added.iter().filter(|id| has(table, member, **id).is_none()).count();
            if new > 0 && !shares.admits(new * (PARTITION_BYTES + ENTRY_BYTES)) {
                return Err(ShareError::SessionsFull);
            }
            for &id in added {
                if has(table, member, id).is_none() {
                    let token = table.attach(id);
                    member.partitions.insert(token);
                    member.ready.insert(token);
                }
            }
            for &id in forgotten {
                if let Some(token) = has(table, member, id) {
                    member.partitions.remove(&token);
                    member.ready.remove(&token);
                    table.detach(token);
                }
            }
            let bytes = self.pool.group.len() + member.partitions.len() * PARTITION_BYTES;
            member.charge = shares.room.charge(SESSION_BYTES + bytes);
            Ok(())
        };
        self.with(update).ok_or(ShareError::NoSession)?.inspect_err(|_| self.close())
    }
}

impl Shares {
    fn admits(&self, bytes: usize) -> bool {
        self.room.used() + bytes <= self.room.limit() / 2
    }

    /// Finds the session that a request continues or closes, and counts the request.
    pub(super) fn resume(
        &self,
        caller: &Caller,
        request: &ShareRequest,
        rules: Rules,
    ) -> Result<Session, ShareError> {
        request.check_ids()?;
        if request.epoch == OPENING {
            return Err(ShareError::WrongEpoch);
        }
        let pool = self.pools.lock().get(request.group).cloned().ok_or(ShareError::NoSession)?;
        let mut state = pool.state.lock();
        let member =
            state.members.get_mut(request.member).filter(|it| it.owner == caller.principal);
        let member = member.ok_or(ShareError::NoSession)?;
        if request.epoch != CLOSING && request.epoch != member.next_epoch {
            return Err(ShareError::WrongEpoch);
        }
        member.next_epoch = member.next_epoch.checked_add(1).unwrap_or(1);
        let (holder, serial) = (member.holder, member.serial);
        state.table.rules = rules;
        drop(state);
        Ok(Session { pool, holder, member: request.member.into(), serial })
    }
}

impl ShareRequest<'_> {
    fn check_ids(&self) -> Result<(), ShareError> {
        if self.group.len() > MAX_GROUP_ID_BYTES {
            Err(ShareError::Invalid("the group id is longer than 32,767 bytes"))
        } else if !(1..=MAX_MEMBER_ID_BYTES).contains(&self.member.len()) {
            Err(ShareError::Invalid("the member id must have 1 to 36 bytes"))
        } else {
            Ok(())
        }
    }
}

impl Broker {
    /// Opens a session without partitions, in place of any that the member has.
    pub(super) fn open_share_session(
        &self,
        caller: &Caller,
        request: &ShareRequest,
        rules: Rules,
        tether: &Tether,
    ) -> Result<Session, ShareError> {
        request.check_ids()?;
        if !request.acknowledgements.is_empty() {
            return Err(ShareError::Invalid("a session's first request cannot acknowledge"));
        }
        let (shares, id) = (&self.shares, Arc::<str>::from(request.member));
        // The keeper gives a pool up under this lock, so it cannot do so before the member is in it.
        let mut pools = shares.pools.lock();
        let pool = pools.entry(request.group.into()).or_insert_with_key(|group| {
            let alarm = Arc::new(Notify::new());
            let table = Table::new(rules, shares.room.clone(), Arc::clone(&alarm));
            let state = Mutex::new(State { table, members: BTreeMap::new() });
            let pool = Arc::new(Pool { group: Arc::clone(group), state, stirred: Notify::new() });
            let (kept, caller) = (Arc::clone(&pool), caller.cleared());
            self.spawn(|broker| async move { broker.keep(&caller, &kept, &alarm).await });
            pool
        });
        let (pool, serial) = (Arc::clone(pool), shares.next_serial());
        let holder = {
            let State { table, members } = &mut *pool.state.lock();
            if members.get(&id).is_some_and(|member| member.owner != caller.principal) {
                return Err(ShareError::Denied);
            }
            table.rules = rules;
            let (holder, place) = match members.remove(&id) {
                Some(before) => {
                    before.partitions.into_iter().for_each(|token| table.detach(token));
                    (before.holder, before.place)
                }
                None => {
                    let place = Arc::clone(&shares.sessions).try_acquire_owned().ok();
                    let place = place.filter(|_| shares.admits(SESSION_BYTES + pool.group.len()));
                    (Holder(serial), place.ok_or(ShareError::SessionsFull)?)
                }
            };
            let (partitions, ready, watch, served) = Default::default();
            let charge = shares.room.charge(SESSION_BYTES);
            let member = Member {
                holder,
                owner: caller.principal.clone(),
                serial,
                next_epoch: 1,
                partitions,
                ready,
                watch,
                served,
                charge,
                place,
            };
            members.insert(Arc::clone(&id), member);
            holder
        };
        drop(pools);
        let session = Session { pool, holder, member: id, serial };
        let mut tied = tether.0.0.lock();
        tied.retain(|session| session.with(|_, _| ()).is_some());
        tied.push(session.clone());
        Ok(session)
    }
}

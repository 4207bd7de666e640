//! Deciding which member should have which partitions.
//!
//! Topics with the same subscribers form a pool, within which one partition is as good as another.
//! Members keep what they have, the rest is dealt to the least loaded, and then partitions move from
//! the most loaded to the least for as long as that evens them out. So a balanced plan is left as it
//! is, which lets a new coordinator plan from what members hold without moving anything.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use millrace_wire::{PartitionId, PartitionIndex, TopicId};
use serde::{Deserialize, Serialize};

/// Levelling one pool can unsettle another that shares members. This many rounds are enough for
/// subscriptions that overlap in practice, and bound the time for those that chain on purpose.
const MAX_ROUNDS: usize = 32;

/// The partitions to assign, by topic and in ascending order.
pub(crate) type Offered = BTreeMap<TopicId, Vec<PartitionIndex>>;

/// A way to assign partitions. It is stored: add variants at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Assignor {
    /// Evens out the number of partitions over all topics.
    Uniform,
    /// Evens out each topic, and gives one member the same partition of topics of the same size.
    Range,
    /// For share groups: as `Uniform`, and members that would get nothing share a partition.
    Simple,
}

/// A member to plan for.
pub(crate) struct Candidate<'a> {
    /// The place of its topics in the list of interests.
    pub interest: usize,
    pub has: &'a [PartitionId],
}

impl Assignor {
    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
            Self::Simple => "simple",
        }
    }

    /// Those that a consumer may ask for.
    pub fn named(name: &str) -> Option<Self> {
        [Self::Uniform, Self::Range].into_iter().find(|assignor| assignor.name() == name)
    }

    /// Each member's partitions, in ascending order.
    pub(crate) fn assign(
        self,
        offered: &Offered,
        interests: &[&BTreeSet<TopicId>],
        members: &[Candidate],
    ) -> Vec<Vec<PartitionId>> {
        let mut pools = self.pools(offered, interests, members);
        keep(&mut pools, members);
        if self == Self::Range {
            for pool in &mut pools {
                balance(std::slice::from_mut(pool), members.len());
            }
        } else {
            balance(&mut pools, members.len());
        }
        let mut plan = vec![Vec::new(); members.len()];
        for mut pool in pools {
            if self == Self::Simple {
                pool.share_with_the_idle(members);
            }
            for hand in &pool.hands {
                plan[hand.member].extend(hand.cards.iter().flat_map(|card| pool.partitions(*card)));
            }
        }
        plan.iter_mut().for_each(|partitions| partitions.sort_unstable());
        plan
    }

    /// The pools, those with the fewest subscribers first.
    fn pools(
        self,
        offered: &Offered,
        interests: &[&BTreeSet<TopicId>],
        members: &[Candidate],
    ) -> Vec<Pool> {
        let mut readers = BTreeMap::<TopicId, Vec<usize>>::new();
        for (interest, topics) in interests.iter().enumerate() {
            topics.iter().for_each(|topic| readers.entry(*topic).or_default().push(interest));
        }
        let mut alike = BTreeMap::<_, Vec<TopicId>>::new();
        for (topic, readers) in readers {
            if let Some(indexes) = offered.get(&topic).filter(|indexes| !indexes.is_empty()) {
                let shape = (self == Self::Range).then_some(indexes);
                alike.entry((readers, shape)).or_default().push(topic);
            }
        }
        let mut by_interest = vec![Vec::new(); interests.len()];
        for (member, candidate) in members.iter().enumerate() {
            by_interest[candidate.interest].push(member);
        }
        let pools = alike.into_iter().map(|((readers, shape), topics)| {
            let takers = readers.iter().flat_map(|interest| &by_interest[*interest]);
            let mut hands: Vec<_> =
                takers.map(|&member| Hand { member, cards: Vec::new() }).collect();
            hands.sort_unstable_by_key(|hand| hand.member);
            let dealt = if shape.is_some() { &topics[..1] } else { &topics[..] };
            let deck = dealt.iter().flat_map(|&topic| {
                offered[&topic].iter().map(move |&index| PartitionId { topic, index })
            });
            let deck: Vec<_> = deck.collect();
            Pool { is_held: vec![false; deck.len()], deck, in_step: shape.is_some(), topics, hands }
        });
        let mut pools: Vec<_> = pools.collect();
        pools.sort_by_key(|pool| pool.hands.len());
        pools
    }
}

/// Partitions that the same members may have. A card is a place in `deck`.
struct Pool {
    topics: Vec<TopicId>,
    /// The deck is the first topic's, and a card stands for the same partition of every topic.
    in_step: bool,
    deck: Vec<PartitionId>,
    is_held: Vec<bool>,
    /// In order of member.
    hands: Vec<Hand>,
}

struct Hand {
    member: usize,
    cards: Vec<usize>,
}

/// Lets members keep what they may still have. Of two claims the first wins.
fn keep(pools: &mut [Pool], members: &[Candidate]) {
    let places = pools.iter().enumerate();
    let pool_of: BTreeMap<_, _> = places
        .flat_map(|(place, pool)| pool.topics.iter().map(move |topic| (*topic, place)))
        .collect();
    for (member, candidate) in members.iter().enumerate() {
        for run in candidate.has.chunk_by(|a, b| a.topic == b.topic) {
            let Some(pool) = pool_of.get(&run[0].topic).map(|at| &mut pools[*at]) else { continue };
            let Ok(hand) = pool.hands.binary_search_by_key(&member, |it| it.member) else {
                continue;
            };
            for partition in run {
                if let Some(card) = pool.card(*partition).filter(|card| !pool.is_held[*card]) {
                    pool.is_held[card] = true;
                    pool.hands[hand].cards.push(card);
                }
            }
        }
    }
}

fn balance(pools: &mut [Pool], members: usize) {
    let mut loads = vec![0; members];
    for hand in pools.iter().flat_map(|pool| &pool.hands) {
        loads[hand.member] += hand.cards.len();
    }
    pools.iter_mut().for_each(|pool| pool.deal(&mut loads));
    for _ in 0..MAX_ROUNDS {
        if pools.iter_mut().map(|pool| pool.level(&mut loads)).sum::<usize>() == 0 {
            break;
        }
    }
}

impl Pool {
    fn card(&self, partition: PartitionId) -> Option<usize> {
        let topic = if self.in_step { self.topics[0] } else { partition.topic };
        self.deck.binary_search(&PartitionId { topic, ..partition }).ok()
    }

    fn partitions(&self, card: usize) -> impl Iterator<Item = PartitionId> {
        let PartitionId { topic, index } = &self.deck[card];
        let topics = if self.in_step { &self.topics[..] } else { std::slice::from_ref(topic) };
        topics.iter().map(|&topic| PartitionId { topic, index: *index })
    }

    fn poorest_first(&self, loads: &[usize]) -> BinaryHeap<Reverse<(usize, usize)>> {
        self.hands.iter().enumerate().map(|(at, hand)| Reverse((loads[hand.member], at))).collect()
    }

    fn deal(&mut self, loads: &mut [usize]) {
        let mut poorest = self.poorest_first(loads);
        for card in (0..self.deck.len()).filter(|card| !self.is_held[*card]) {
            let Some(mut least) = poorest.peek_mut() else { return };
            let Reverse((load, at)) = &mut *least;
            *load += 1;
            loads[self.hands[*at].member] = *load;
            self.hands[*at].cards.push(card);
        }
    }

    /// Returns how many cards moved. Nobody both gives and takes, so each heap may ignore the other.
    fn level(&mut self, loads: &mut [usize]) -> usize {
        let holders = self.hands.iter().enumerate().filter(|(_, hand)| !hand.cards.is_empty());
        let mut richest: BinaryHeap<_> =
            holders.map(|(at, hand)| (loads[hand.member], at)).collect();
        let (mut poorest, mut moves) = (self.poorest_first(loads), 0);
        while let Some((most, from)) = richest.pop()
            && let Some(Reverse((least, to))) = poorest.peek().copied()
            && most > least + 1
        {
            let Some(card) = self.hands[from].cards.pop() else { continue };
            self.hands[to].cards.push(card);
            loads[self.hands[from].member] = most - 1;
            loads[self.hands[to].member] = least + 1;
            richest.push((most - 1, from));
            poorest.pop();
            poorest.push(Reverse((least + 1, to)));
            moves += 1;
        }
        moves
    }

    /// Gives each empty hand a card that another holds too, so that all are shared about equally.
    fn share_with_the_idle(&mut self, members: &[Candidate]) {
        let mut idle: Vec<_> =
            (0..self.hands.len()).filter(|at| self.hands[*at].cards.is_empty()).collect();
        let (each, mut spare) = (idle.len() / self.deck.len(), idle.len() % self.deck.len());
        let mut guests = vec![0; self.deck.len()];
        idle.retain(|at| {
            let had = members[self.hands[*at].member].has.iter().find_map(|it| self.card(*it));
            let kept = had.filter(|card| guests[*card] < each + spare.min(1));
            if let Some(card) = kept {
                spare -= usize::from(guests[card] == each);
                guests[card] += 1;
                self.hands[*at].cards.push(card);
            }
            kept.is_none()
        });
        let mut loneliest: BinaryHeap<_> = guests.into_iter().zip(0..).map(Reverse).collect();
        for at in idle {
            let Some(mut least) = loneliest.peek_mut() else { return };
            let Reverse((guests, card)) = &mut *least;
            *guests += 1;
            self.hands[at].cards.push(*card);
        }
    }
}

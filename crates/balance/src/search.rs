//! Evens out the load, by moves that each lower the hosts' summed distance from their share.
//!
//! Cheap and sure moves come first, and a later kind is tried only when no earlier one is left.

use crate::HostState;
use crate::board::{Board, Piece, Seats};

/// Bounds the time. Each pass may move every partition, so few are ever needed.
const MAX_PASSES: usize = 100;
/// Only so many of the heaviest partitions are tried in pairs.
const EXCHANGEABLE: usize = 256;
/// A smaller gain is a rounding error.
const LEAST_GAIN: f64 = 1e-13;

#[derive(Clone, Copy)]
struct Rules {
    /// Without it, only replicas that are being copied anyway may go elsewhere.
    may_copy: bool,
    /// Both hosts must gain, so that nothing is moved that would have to be made up for.
    is_mutual: bool,
}

impl Rules {
    fn accept(self, giver: f64, taker: f64) -> bool {
        giver + taker < -LEAST_GAIN && !(self.is_mutual && giver.max(taker) >= 0.0)
    }
}

impl Board<'_> {
    pub fn even_out(&mut self, may_copy: bool) {
        self.divide(|host| host.state == HostState::Open);
        let is_uneven = self.open.iter().any(|host| self.share.is_far_from(&self.loads[*host]));
        if !is_uneven && !self.has_changed() {
            return;
        }
        for _ in 0..MAX_PASSES {
            let has_moved = !self.open.iter().all(|host| self.share.is_met(&self.loads[*host]))
                && (self.pass(Rules { may_copy, is_mutual: true })
                    || self.pass(Rules { may_copy: false, is_mutual: false })
                    || self.exchange(false)
                    || may_copy && self.pass(Rules { may_copy, is_mutual: false })
                    || may_copy && self.exchange(true));
            if !has_moved {
                return;
            }
        }
    }

    fn is_movable(&self, piece: &Piece<'_>) -> bool {
        !piece.placed.is_pinned && self.is_open(piece.seats[0])
    }

    /// Gives each partition one move at most, and says whether any had one.
    fn pass(&mut self, rules: Rules) -> bool {
        let mut has_moved = false;
        for at in 0..self.pieces.len() {
            let piece = &self.pieces[at];
            if self.is_movable(piece)
                && let Some(seats) =
                    self.shift(piece, rules).or_else(|| self.relocation(piece, rules))
            {
                self.seat(at, seats);
                has_moved = true;
            }
        }
        has_moved
    }

    /// The best change of the leader, which copies nothing.
    fn shift(&self, piece: &Piece<'_>, rules: Rules) -> Option<Seats> {
        let giver = self.share.cost(&self.loads[piece.seats[0]], &-piece.led);
        let followers = (1..piece.seats.len()).filter(|slot| self.is_open(piece.seats[*slot]));
        let (slot, _) = followers
            .map(|slot| (slot, self.share.cost(&self.loads[piece.seats[slot]], &piece.led)))
            .filter(|(_, taker)| rules.accept(giver, *taker))
            .min_by(|a, b| a.1.total_cmp(&b.1))?;
        let mut seats = piece.seats.clone();
        seats.swap(0, slot);
        Some(seats)
    }

    /// The best move of one replica to another host.
    fn relocation(&self, piece: &Piece<'_>, rules: Rules) -> Option<Seats> {
        let mut best: Option<(f64, usize, usize)> = None;
        for (slot, &from) in piece.seats.iter().enumerate() {
            if !self.may_vacate(piece, slot, rules.may_copy) {
                continue;
            }
            let load = piece.load_on(&piece.seats, from);
            let giver = self.share.cost(&self.loads[from], &-load);
            if rules.is_mutual && giver >= 0.0 {
                continue;
            }
            for &to in &self.open {
                let taker = self.share.cost(&self.loads[to], &load);
                if rules.accept(giver, taker)
                    && best.is_none_or(|(cost, ..)| giver + taker < cost)
                    && self.may_fill(piece, slot, to)
                {
                    best = Some((giver + taker, slot, to));
                }
            }
        }
        best.map(|(_, slot, to)| piece.with(slot, to))
    }

    fn may_vacate(&self, piece: &Piece<'_>, slot: usize, may_copy: bool) -> bool {
        let host = piece.seats[slot];
        self.is_open(host) && (may_copy || !piece.original.contains(&host))
    }

    fn may_fill(&self, piece: &Piece<'_>, slot: usize, host: usize) -> bool {
        let crowding = |host| self.crowding(&piece.seats, slot, host);
        self.admits(host, piece) && crowding(host) <= crowding(piece.seats[slot])
    }

    /// Lets two partitions trade leaders, where either is too large to move alone.
    fn exchange(&mut self, may_copy: bool) -> bool {
        let (count, mut has_moved) = (self.pieces.len().min(EXCHANGEABLE), false);
        for (a, b) in (0..count).flat_map(|a| (a + 1..count).map(move |b| (a, b))) {
            if let Some((first, second)) = self.trade(&self.pieces[a], &self.pieces[b], may_copy) {
                self.seat(a, first);
                self.seat(b, second);
                has_moved = true;
            }
        }
        has_moved
    }

    fn trade(&self, a: &Piece<'_>, b: &Piece<'_>, may_copy: bool) -> Option<(Seats, Seats)> {
        let hosts = [a.seats[0], b.seats[0]];
        if hosts[0] == hosts[1] || !self.is_movable(a) || !self.is_movable(b) {
            return None;
        }
        let (first, second) =
            (self.led_by(a, hosts[1], may_copy)?, self.led_by(b, hosts[0], may_copy)?);
        let [one, other] = hosts.map(|host| {
            let before = a.load_on(&a.seats, host) + b.load_on(&b.seats, host);
            let after = a.load_on(&first, host) + b.load_on(&second, host);
            self.share.cost(&self.loads[host], &(after + -before))
        });
        (one + other < -LEAST_GAIN).then_some((first, second))
    }

    fn led_by(&self, piece: &Piece<'_>, host: usize, may_copy: bool) -> Option<Seats> {
        let Some(slot) = piece.seats.iter().position(|seat| *seat == host) else {
            let is_allowed = self.may_vacate(piece, 0, may_copy) && self.may_fill(piece, 0, host);
            return is_allowed.then(|| piece.with(0, host));
        };
        let mut seats = piece.seats.clone();
        seats.swap(0, slot);
        Some(seats)
    }
}

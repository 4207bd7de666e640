//! The moves that must be made, whatever they do to the load. Each goes to the emptiest rack, and
//! there to the host that has the least of what the partition brings.

use std::sync::Arc;

use millrace_wire::TopicId;

use crate::board::Board;
use crate::{Host, HostState, Obstacle};

impl Board<'_> {
    pub fn evacuate(&mut self, leaves: impl Fn(&Host) -> bool) -> Result<(), Obstacle> {
        let (all, hosts) = (self.hosts, self.staying());
        let leaves = |host: &usize| leaves(&all[*host]);
        for at in 0..self.pieces.len() {
            while let Some(slot) = self.pieces[at].seats.iter().position(leaves) {
                let (placed, mut seats) = (self.pieces[at].placed, self.pieces[at].seats.clone());
                let is_surplus = seats.len() > hosts;
                if is_surplus && !(placed.is_elastic && hosts > 0) {
                    return Err(self.too_few_hosts(at, seats.len()));
                } else if placed.is_pinned {
                    break;
                }
                match self.newcomer(at, slot) {
                    Ok(host) => seats[slot] = host,
                    // Only once every host that stays has it.
                    Err(Obstacle::TooFewHosts { .. }) if is_surplus => _ = seats.remove(slot),
                    Err(obstacle) => return Err(obstacle),
                }
                self.seat(at, seats);
            }
        }
        Ok(())
    }

    pub fn spread_over_racks(&mut self) {
        for at in 0..self.pieces.len() {
            // From the last, so that the leader stays.
            for slot in (0..self.pieces[at].seats.len()).rev() {
                let piece = &self.pieces[at];
                let crowding = self.crowding(&piece.seats, slot, piece.seats[slot]);
                if crowding > 0
                    && !piece.placed.is_pinned
                    && let Ok(host) = self.newcomer(at, slot)
                    && self.crowding(&piece.seats, slot, host) < crowding
                {
                    let seats = piece.with(slot, host);
                    self.seat(at, seats);
                }
            }
        }
    }

    pub fn resize(&mut self, topics: &[TopicId], replicas: usize) -> Result<(), Obstacle> {
        let hosts = self.staying();
        for at in 0..self.pieces.len() {
            let placed = self.pieces[at].placed;
            if !topics.contains(&placed.id.topic) {
                continue;
            } else if replicas > hosts {
                return Err(self.too_few_hosts(at, replicas));
            } else if placed.is_pinned {
                continue;
            }
            while self.pieces[at].seats.len() != replicas.max(1) {
                let mut seats = self.pieces[at].seats.clone();
                if seats.len() < replicas {
                    seats.push(self.newcomer(at, seats.len())?);
                } else {
                    seats.remove(self.most_dispensable(at));
                }
                self.seat(at, seats);
            }
        }
        Ok(())
    }

    fn staying(&self) -> usize {
        self.hosts.iter().filter(|host| host.state != HostState::Leaving).count()
    }

    fn too_few_hosts(&self, at: usize, replicas: usize) -> Obstacle {
        let topic = Arc::clone(&self.pieces[at].placed.topic_name);
        Obstacle::TooFewHosts { topic, replicas, hosts: self.staying() }
    }

    /// The best host for `slot`, which may be one past the last.
    fn newcomer(&self, at: usize, slot: usize) -> Result<usize, Obstacle> {
        let piece = &self.pieces[at];
        let added = if slot == 0 { piece.led + piece.held } else { piece.held };
        let rank = |host: &usize| {
            let pressure = self.share.pressure(&self.loads[*host], &added).max(0.0);
            (self.crowding(&piece.seats, slot, *host), pressure.to_bits())
        };
        let fit = self.open.iter().copied().filter(|host| self.admits(*host, piece));
        fit.min_by_key(rank).ok_or_else(|| {
            let lacking = |state| {
                let mut hosts = self.hosts.iter().enumerate();
                hosts.find(|(at, host)| host.state == state && !piece.seats.contains(at))
            };
            match (lacking(HostState::Open), lacking(HostState::Down)) {
                // It may have room when it is back.
                (_, Some((_, host))) => Obstacle::Down(host.id),
                (Some(_), None) => Obstacle::NoRoom(piece.placed.bytes),
                (None, None) => self.too_few_hosts(at, piece.seats.len()),
            }
        })
    }

    /// The slot of the replica that adds the least safety, and of equal ones the busiest follower's.
    fn most_dispensable(&self, at: usize) -> usize {
        let piece = &self.pieces[at];
        let rank = |slot: &usize| {
            let host = piece.seats[*slot];
            let lags = !piece.placed.isr.contains(&self.hosts[host].id);
            let crowding = self.crowding(&piece.seats, *slot, host);
            let pressure = self.share.pressure(&self.loads[host], &piece.held).max(0.0);
            (lags, !self.is_open(host), crowding, *slot != 0, pressure.to_bits())
        };
        (0..piece.seats.len()).max_by_key(rank).unwrap_or(0)
    }
}

//! A layout while it is being changed. Hosts are known by their place in it.

use millrace_metadata::Step;
use smallvec::SmallVec;

use crate::load::{Load, Share};
use crate::{Burden, Host, HostState, Layout, Placed};

/// The hosts of a partition, its leader first.
pub(crate) type Seats = SmallVec<[usize; 4]>;

pub(crate) struct Piece<'a> {
    pub placed: &'a Placed,
    pub original: Seats,
    pub seats: Seats,
    pub led: Load,
    pub held: Load,
}

impl Piece<'_> {
    /// What it would put on `host`, if it had these `seats`.
    pub fn load_on(&self, seats: &[usize], host: usize) -> Load {
        match seats.iter().position(|seat| *seat == host) {
            Some(0) => self.led + self.held,
            Some(_) => self.held,
            None => Load::default(),
        }
    }

    pub fn with(&self, slot: usize, host: usize) -> Seats {
        let mut seats = self.seats.clone();
        seats[slot] = host;
        seats
    }
}

pub(crate) struct Board<'a> {
    pub hosts: &'a [Host],
    /// The places of the open hosts.
    pub open: Vec<usize>,
    pub loads: Vec<Load>,
    pub share: Share,
    /// The heaviest first, so that few moves go a long way.
    pub pieces: Vec<Piece<'a>>,
    /// For each host, the first one on its rack.
    racks: Vec<usize>,
    /// What is freed is not counted, since it may be freed last.
    room_bytes: Vec<u64>,
}

impl<'a> Board<'a> {
    pub fn new(layout: &'a Layout) -> Self {
        let hosts = &layout.hosts[..];
        let place_of = |id: &_| hosts.binary_search_by_key(id, |host| host.id).ok();
        let pieces = layout.partitions.iter().filter_map(|placed| {
            let seats = placed.replicas.iter().map(place_of).collect::<Option<Seats>>()?;
            let (led, held) = (Load::led(placed), Load::held(placed));
            (!seats.is_empty()).then(|| Piece { placed, original: seats.clone(), seats, led, held })
        });
        let rack_of = |host: &Host| hosts.iter().take_while(|it| it.rack != host.rack).count();
        let mut board = Self {
            hosts,
            open: (0..hosts.len()).filter(|at| hosts[*at].state == HostState::Open).collect(),
            loads: vec![Load::default(); hosts.len()],
            share: Share::default(),
            pieces: pieces.collect(),
            racks: hosts.iter().map(rack_of).collect(),
            room_bytes: hosts.iter().map(|host| host.room_bytes).collect(),
        };
        for piece in &board.pieces {
            for &host in &piece.seats {
                board.loads[host] = board.loads[host] + piece.load_on(&piece.seats, host);
            }
        }
        board.divide(|host| host.state != HostState::Down);
        let share = board.share;
        // The bits of a number that is not negative are in its order.
        board.pieces.sort_by_cached_key(|piece| {
            let whole = piece.led + piece.held;
            std::cmp::Reverse(share.pressure(&whole, &whole).to_bits())
        });
        board
    }

    /// Shares out among the open hosts what those that `count` carry.
    pub fn divide(&mut self, counts: impl Fn(&Host) -> bool) {
        let loads = self.pieces.iter().flat_map(|piece| {
            let among =
                |seats: &[usize]| seats.iter().filter(|it| counts(&self.hosts[**it])).count();
            [(piece.led, among(&piece.seats[..1])), (piece.held, among(&piece.seats))]
        });
        self.share = Share::of(&Vec::from_iter(loads), self.open.len());
    }

    pub fn is_open(&self, host: usize) -> bool {
        self.hosts[host].state == HostState::Open
    }

    /// Whether the open `host` can be given a replica of `piece`.
    pub fn admits(&self, host: usize, piece: &Piece<'_>) -> bool {
        !piece.seats.contains(&host)
            && (piece.placed.bytes <= self.room_bytes[host] || piece.original.contains(&host))
    }

    /// How many of `seats` are on the rack of `host`, leaving out the one at `slot`.
    pub fn crowding(&self, seats: &[usize], slot: usize, host: usize) -> usize {
        let others = seats.iter().enumerate().filter(|(at, _)| *at != slot);
        others.filter(|(_, other)| self.racks[**other] == self.racks[host]).count()
    }

    pub fn seat(&mut self, at: usize, seats: Seats) {
        let piece = &mut self.pieces[at];
        let before = std::mem::replace(&mut piece.seats, seats);
        for &host in &before {
            self.loads[host] = self.loads[host] + -piece.load_on(&before, host);
            if !piece.original.contains(&host) {
                self.room_bytes[host] += piece.placed.bytes;
            }
        }
        for &host in &piece.seats {
            self.loads[host] = self.loads[host] + piece.load_on(&piece.seats, host);
            if !piece.original.contains(&host) {
                self.room_bytes[host] -= piece.placed.bytes;
            }
        }
    }

    pub fn has_changed(&self) -> bool {
        self.pieces.iter().any(|piece| piece.seats != piece.original)
    }

    pub fn burdens(&self) -> Vec<Burden> {
        self.loads.iter().map(|load| load.burden()).collect()
    }

    /// With `reinstates`, a partition that another than its preferred leader leads has a step too.
    pub fn steps(&self, reinstates: bool) -> Vec<Step> {
        let step = |Piece { placed, original, seats, .. }: &Piece<'_>| {
            let preferred = placed.replicas[0];
            let is_deposed = placed.leader != Some(preferred) && placed.isr.contains(&preferred);
            let copies = seats.iter().filter(|host| !original.contains(host)).count();
            (seats != original || reinstates && is_deposed && !placed.is_pinned).then(|| Step {
                partition: placed.id,
                from: placed.replicas.clone(),
                to: seats.iter().map(|host| self.hosts[*host].id).collect(),
                bytes: placed.bytes.saturating_mul(copies as u64),
            })
        };
        self.pieces.iter().filter_map(step).collect()
    }
}

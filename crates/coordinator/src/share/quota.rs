//! How many records one answer may still acquire.
//!
//! A record that keeps coming back may be killing its consumers, and would take all that is delivered
//! with it to the delivery limit. So once half of its deliveries are spent it goes out with ever fewer
//! others, and the last time alone.

#[derive(Clone, Copy, Debug)]
pub struct Quota {
    left: i64,
    /// Whether it ends in the middle of a batch, rather than take that batch whole.
    pub(super) is_exact: bool,
    /// The earlier deliveries of the answer's first record.
    first: Option<i16>,
    has_suspects: bool,
}

impl Quota {
    pub fn new(max_records: i32, is_exact: bool) -> Self {
        Self { left: max_records.into(), is_exact, first: None, has_suspects: false }
    }

    pub fn is_spent(&self) -> bool {
        self.left <= 0 || self.has_suspects
    }

    /// Takes what it may of `count` records, which were each delivered `deliveries` times out of
    /// `limit`, from a batch of `batch_count`.
    pub(super) fn take(
        &mut self,
        count: i64,
        batch_count: i64,
        deliveries: i16,
        limit: i16,
    ) -> i64 {
        let suspicion = deliveries - (limit - limit / 2).max(2) + 1;
        match self.first {
            Some(first) if suspicion > 0 && deliveries > first => {
                (self.left, self.is_exact) = (0, true);
            }
            None if suspicion > 0 => {
                let is_last = deliveries >= limit - 1;
                let most = if is_last { 1 } else { (batch_count >> suspicion.min(62)).max(1) };
                self.left = if self.is_exact { self.left.min(most) } else { most };
                (self.is_exact, self.has_suspects) = (true, true);
            }
            _ => {}
        }
        self.first.get_or_insert(deliveries);
        let taken = if self.is_exact { count.min(self.left.max(0)) } else { count };
        self.left -= taken;
        taken
    }
}

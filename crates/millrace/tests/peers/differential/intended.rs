//! Where Millrace answers differently on purpose. `docs/compatibility.md` lists the same.

use crate::differential::report::Difference;

pub struct Intended {
    /// The sentence that the docs have for it.
    pub what: &'static str,
    /// Parts of `CASE: STEP`, of which one must match.
    steps: &'static [&'static str],
    is: fn(&Difference) -> bool,
}

impl Intended {
    pub fn covers(&self, step: &str, difference: &Difference) -> bool {
        self.steps.iter().any(|part| step.contains(part)) && (self.is)(difference)
    }
}

pub const INTENDED: &[Intended] = &[];

//! What a member says about the records that it holds.

use std::ops::Range;

use millrace_wire::Offset;

use super::ShareError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// There is no record at the offset.
    Gap,
    Accept,
    /// It is to be delivered again.
    Release,
    Reject,
    /// The member needs more time.
    Renew,
}

/// Verdicts on one partition's offsets, in rising order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Acknowledgements(pub(super) Vec<(Range<Offset>, Verdict)>);

impl Acknowledgements {
    /// Adds a verdict on offsets above all earlier ones.
    pub fn push(&mut self, offsets: Range<Offset>, verdict: Verdict) -> Result<(), ShareError> {
        let floor = self.0.last().map_or(Offset(0), |(before, _)| before.end);
        if offsets.is_empty() || offsets.start < floor {
            return Err(ShareError::Invalid("acknowledged offsets must rise, and not overlap"));
        }
        match self.0.last_mut() {
            Some((last, same)) if last.end == offsets.start && *same == verdict => {
                last.end = offsets.end;
            }
            _ => self.0.push((offsets, verdict)),
        }
        Ok(())
    }

    /// Adds a batch in Kafka's form, which has one type for all of its offsets or one for each.
    pub fn push_batch(
        &mut self,
        (first, last): (i64, i64),
        types: &[i8],
        may_renew: bool,
    ) -> Result<(), ShareError> {
        let verdict = |code: i8| match code {
            0 => Ok(Verdict::Gap),
            1 => Ok(Verdict::Accept),
            2 => Ok(Verdict::Release),
            3 => Ok(Verdict::Reject),
            4 if may_renew => Ok(Verdict::Renew),
            _ => Err(ShareError::Invalid("the request does not allow this acknowledge type")),
        };
        let offsets = Offset(first)..Offset(last) + 1;
        match types {
            [all] => self.push(offsets, verdict(*all)?),
            [_, ..] if offsets.end - offsets.start == types.len() as i64 => {
                let mut each = (0..).map(|place| offsets.start + place).zip(types);
                each.try_for_each(|(offset, code)| self.push(offset..offset + 1, verdict(*code)?))
            }
            _ => Err(ShareError::Invalid("a batch needs one acknowledge type, or one an offset")),
        }
    }
}

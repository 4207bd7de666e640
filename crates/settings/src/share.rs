//! How a share group's records are delivered.

use crate::SettingError;
use crate::group::{
    SHARE_DELIVERY_LIMIT, SHARE_ISOLATION, SHARE_LOCK_MS, SHARE_MAX_LOCKS, SHARE_OFFSET_RESET,
    SHARE_RENEW,
};
use crate::values::Values;

/// Each field is named after its `share.*` key, which `docs/settings.md` explains.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShareConfig {
    pub auto_offset_reset: ShareStart,
    pub read_committed: bool,
    pub record_lock_duration_ms: i32,
    pub delivery_count_limit: i16,
    pub max_record_locks: i64,
    pub renew_acknowledge_enable: bool,
}

/// Where a share group begins in a partition that it has not read before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShareStart {
    Earliest,
    Latest,
    Ago { ms: i64 },
}

impl ShareConfig {
    pub(crate) fn from_values(values: &Values) -> Self {
        let start = ShareStart::parse(values.text(SHARE_OFFSET_RESET));
        Self {
            auto_offset_reset: start.unwrap_or(ShareStart::Latest),
            read_committed: values.text(SHARE_ISOLATION) == "read_committed",
            record_lock_duration_ms: values.get(SHARE_LOCK_MS),
            delivery_count_limit: values.get(SHARE_DELIVERY_LIMIT),
            max_record_locks: values.get(SHARE_MAX_LOCKS),
            renew_acknowledge_enable: values.get(SHARE_RENEW),
        }
    }

    pub(crate) fn check(values: &Values) -> Result<(), SettingError> {
        let expected = "expected earliest, latest, or by_duration: and a duration such as P1DT12H";
        let start = ShareStart::parse(values.text(SHARE_OFFSET_RESET));
        start.map(drop).ok_or_else(|| values.invalid(SHARE_OFFSET_RESET, expected))
    }
}

impl ShareStart {
    fn parse(text: &str) -> Option<Self> {
        match text {
            "earliest" => Some(Self::Earliest),
            "latest" => Some(Self::Latest),
            _ => Some(Self::Ago { ms: duration_ms(text.strip_prefix("by_duration:")?)? }),
        }
    }
}

/// ISO 8601's `PnDTnHnMn.nS`, of which any part may be left out.
fn duration_ms(text: &str) -> Option<i64> {
    let text = text.to_ascii_uppercase();
    let parts =
        text.strip_prefix('P').filter(|parts| !parts.is_empty() && !parts.ends_with('T'))?;
    let (mut date, mut time) = parts.split_once('T').unwrap_or((parts, ""));
    let take = |rest: &mut &str, unit, ms: f64| {
        let Some((number, after)) = rest.split_once(unit) else { return Some(0.0) };
        let is_plain = number.bytes().all(|it| it.is_ascii_digit() || (unit, it) == ('S', b'.'));
        *rest = after;
        Some(number.parse::<f64>().ok().filter(|_| is_plain)? * ms)
    };
    let ms = take(&mut date, 'D', 86_400_000.0)?
        + take(&mut time, 'H', 3_600_000.0)?
        + take(&mut time, 'M', 60_000.0)?
        + take(&mut time, 'S', 1000.0)?;
    (date.is_empty() && time.is_empty()).then_some(ms.round() as i64)
}

#[cfg(test)]
mod tests {
    use super::duration_ms;

    #[test]
    fn a_duration_is_the_sum_of_its_parts() {
        assert_eq!(duration_ms("P1DT2H3M4.5S"), Some(93_784_500));
        assert_eq!(duration_ms("pt90m"), Some(5_400_000));
        for bad in ["", "P", "P1DT", "P1M", "PT1M1H", "PT-1S", "PT1.5H", "PTS", "PT1E3S"] {
            assert_eq!(duration_ms(bad), None, "{bad}");
        }
    }
}

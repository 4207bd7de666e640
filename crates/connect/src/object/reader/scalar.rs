//! One Parquet value in JSON, with nothing rounded.

use jiff::SignedDuration;
use jiff::civil::{DateTime, date};
use parquet::basic::{LogicalType, TimeUnit};
use parquet::record::Field;
use parquet::schema::types::Type;
use serde::{Serialize, Serializer};
use uuid::Uuid;

use crate::Payload;

/// The field id of a column of `INT96` times that is read as bytes.
pub(super) const WAS_INT96: i32 = -96;
const JULIAN_DAY_OF_1970: i64 = 2_440_588;
const DAY_SECONDS: i64 = 86_400;

pub(super) fn serialize<S: Serializer>(
    column: &Type,
    field: &Field,
    to: S,
) -> Result<S::Ok, S::Error> {
    if let Some(text) = as_text(column, field) {
        return to.serialize_str(&text);
    }
    match field {
        Field::Str(text) => to.serialize_str(text),
        Field::Float(number) => to.serialize_f32(*number),
        // Some writers do not mark their strings.
        Field::Bytes(bytes) => Payload::from(bytes.data()).serialize(to),
        other => other.to_json_value().serialize(to),
    }
}

/// For what JSON has no type of its own.
fn as_text(column: &Type, field: &Field) -> Option<String> {
    let info = column.get_basic_info();
    let (unit, zone) = match info.logical_type_ref() {
        Some(LogicalType::Timestamp(it) | LogicalType::Time(it)) => {
            (Some(&it.unit), if it.is_adjusted_to_u_t_c { "Z" } else { "" })
        }
        _ => (None, "Z"),
    };
    let is_time = matches!(info.logical_type_ref(), Some(LogicalType::Time(_)));
    let (span, is_time) = match field {
        Field::Long(count) => (span(*count, unit?), is_time),
        Field::Int(count) => (span((*count).into(), unit?), is_time),
        Field::TimeMillis(count) => (SignedDuration::from_millis((*count).into()), true),
        Field::TimeMicros(count) => (SignedDuration::from_micros(*count), true),
        Field::TimestampMillis(count) => (SignedDuration::from_millis(*count), false),
        Field::TimestampMicros(count) => (SignedDuration::from_micros(*count), false),
        Field::Bytes(bytes) if info.has_id() && info.id() == WAS_INT96 => {
            (int96(bytes.data())?, false)
        }
        Field::Bytes(bytes) if info.logical_type_ref() == Some(&LogicalType::Uuid) => {
            return Uuid::from_slice(bytes.data()).ok().map(|it| it.to_string());
        }
        // The library ends a whole number with a point.
        Field::Decimal(_) => {
            return field.to_json_value().as_str().map(|it| it.trim_end_matches('.').to_owned());
        }
        Field::Float16(number) => return not_finite(f64::from(*number)),
        Field::Float(number) => return not_finite(f64::from(*number)),
        Field::Double(number) => return not_finite(*number),
        _ => return None,
    };
    let moment: DateTime = date(1970, 1, 1).at(0, 0, 0, 0).checked_add(span).ok()?;
    Some(if is_time { moment.time().to_string() } else { format!("{moment}{zone}") })
}

fn span(count: i64, unit: &TimeUnit) -> SignedDuration {
    match unit {
        TimeUnit::MILLIS => SignedDuration::from_millis(count),
        TimeUnit::MICROS => SignedDuration::from_micros(count),
        TimeUnit::NANOS => SignedDuration::from_nanos(count),
    }
}

/// Nanoseconds of the day, and then the Julian day.
fn int96(bytes: &[u8]) -> Option<SignedDuration> {
    let (nanos, day) = bytes.split_first_chunk::<8>()?;
    let days = i64::from(i32::from_le_bytes(day.try_into().ok()?)) - JULIAN_DAY_OF_1970;
    SignedDuration::from_secs(days * DAY_SECONDS)
        .checked_add(SignedDuration::from_nanos(i64::from_le_bytes(*nanos)))
}

fn not_finite(number: f64) -> Option<String> {
    let infinity = if number > 0.0 { "Infinity" } else { "-Infinity" };
    (!number.is_finite()).then(|| if number.is_nan() { "NaN" } else { infinity }.to_owned())
}

//! Sets of JSON's types, and the keywords that bound a single value.

use std::fmt;

use serde_json::Value;

/// From here on every float is a whole number.
const FRACTIONS_END: f64 = (1_u64 << 52) as f64;
const NAMES: [&str; 7] = ["null", "boolean", "integer", "number", "string", "array", "object"];

/// One bit for each of [`NAMES`], where that of `number` stands for those with a fraction.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Types(u8);

impl Types {
    pub const NONE: Self = Self(0);
    pub const NULL: Self = Self(1);
    pub const BOOLEAN: Self = Self(2);
    pub const INTEGER: Self = Self(4);
    pub const NUMBER: Self = Self(4 | 8);
    pub const STRING: Self = Self(16);
    pub const ARRAY: Self = Self(32);
    pub const OBJECT: Self = Self(64);
    pub const ALL: Self = Self(127);

    /// Those that `type`, `enum` and `const` leave possible.
    pub fn of(schema: &Value) -> Self {
        let listed =
            values(schema).map(|all| all.iter().fold(0, |sum, it| sum | Self::of_value(it).0));
        Self::declared(schema).and(listed.map_or(Self::ALL, Self))
    }

    pub fn declared(schema: &Value) -> Self {
        let named = |name: &Value| match NAMES.iter().position(|it| name == it) {
            Some(3) => Self::NUMBER.0,
            place => place.map_or(0, |place| 1 << place),
        };
        match &schema["type"] {
            _ if *schema == false => Self::NONE,
            Value::Null => Self::ALL,
            Value::Array(names) => Self(names.iter().fold(0, |sum, name| sum | named(name))),
            name => Self(named(name)),
        }
    }

    pub fn of_value(value: &Value) -> Self {
        match value {
            Value::Null => Self::NULL,
            Value::Bool(_) => Self::BOOLEAN,
            Value::Number(it) if it.as_f64().is_some_and(|it| it.fract() == 0.0) => Self::INTEGER,
            Value::Number(_) => Self::NUMBER.without(Self::INTEGER),
            Value::String(_) => Self::STRING,
            Value::Array(_) => Self::ARRAY,
            Value::Object(_) => Self::OBJECT,
        }
    }

    /// The types that a keyword can refuse. None, for an annotation or a keyword that no draft has.
    pub fn bound_by(keyword: &str) -> Self {
        match keyword {
            "type" | "enum" | "const" | "allOf" | "anyOf" | "oneOf" | "not" | "if" | "then"
            | "else" | "$ref" | "$dynamicRef" | "$recursiveRef" => Self::ALL,
            "multipleOf" | "maximum" | "minimum" | "exclusiveMaximum" | "exclusiveMinimum" => {
                Self::NUMBER
            }
            "maxLength" | "minLength" | "pattern" => Self::STRING,
            "items" | "prefixItems" | "additionalItems" | "unevaluatedItems" | "maxItems"
            | "minItems" | "uniqueItems" | "contains" | "maxContains" | "minContains" => {
                Self::ARRAY
            }
            "properties"
            | "patternProperties"
            | "additionalProperties"
            | "unevaluatedProperties"
            | "required"
            | "maxProperties"
            | "minProperties"
            | "propertyNames"
            | "dependencies"
            | "dependentRequired"
            | "dependentSchemas" => Self::OBJECT,
            _ => Self::NONE,
        }
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn each(self) -> impl Iterator<Item = Self> {
        (0..NAMES.len()).map(move |place| self.and(Self(1 << place))).filter(|it| *it != Self::NONE)
    }
}

impl fmt::Display for Types {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.each().map(|it| NAMES[it.0.trailing_zeros() as usize]);
        f.write_str(&Vec::from_iter(names).join(" or "))
    }
}

/// The only values that a schema takes, if it lists them.
pub(super) fn values(schema: &Value) -> Option<&[Value]> {
    let listed = || schema["enum"].as_array().map(Vec::as_slice);
    schema.get("const").map(std::slice::from_ref).or_else(listed)
}

/// Whether `writer` keeps within the reader's `keyword`, if that is a bound on a number or a size.
pub(super) fn keeps_bound(
    reader: &Value,
    keyword: &str,
    writer: &Value,
    types: Types,
) -> Option<bool> {
    let (own, other) = (reader[keyword].as_f64(), writer[keyword].as_f64());
    Some(match keyword {
        "maxLength" | "maxItems" | "maxProperties" => other.is_some() && other <= own,
        "minLength" | "minItems" | "minProperties" => other.or(Some(0.0)) >= own,
        "multipleOf" => {
            let step = other.or((types.and(Types::NUMBER) == Types::INTEGER).then_some(1.0));
            let ratio = step.zip(own).map(|(step, own)| step / own);
            match whole(&writer[keyword]).zip(whole(&reader[keyword])) {
                Some((step, own)) => step.checked_rem(own) == Some(0),
                None => ratio.is_some_and(|it| it < FRACTIONS_END && it.fract() == 0.0),
            }
        }
        "maximum" | "exclusiveMaximum" => {
            let end = |schema| end(schema, ["maximum", "exclusiveMaximum"], 1);
            end(writer) <= end(reader)
        }
        "minimum" | "exclusiveMinimum" => {
            let end = |schema| end(schema, ["minimum", "exclusiveMinimum"], -1);
            end(writer) <= end(reader)
        }
        "uniqueItems" => reader[keyword] == false || writer[keyword] == true,
        _ => return None,
    })
}

/// Where numbers end in the direction `sign`, and whether that one is included. Draft 4 says so by a boolean.
fn end(schema: &Value, [closed, open]: [&str; 2], sign: i8) -> ((f64, i128), bool) {
    // An integer that no float holds is told from its nearest by what is left over.
    let limit = |keyword: &str| {
        let Some(nearest) = schema[keyword].as_f64() else { return (f64::INFINITY, 0) };
        let rest = whole(&schema[keyword]).map_or(0, |it| it - nearest as i128);
        (nearest * f64::from(sign), rest * i128::from(sign))
    };
    let (closed, open) = ((limit(closed), schema[open] != true), (limit(open), false));
    if closed < open { closed } else { open }
}

fn whole(value: &Value) -> Option<i128> {
    value.as_number()?.as_i128()
}

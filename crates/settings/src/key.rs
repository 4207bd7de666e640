//! One row of a table of keys, and how its text is checked.

use crate::SettingError;

/// A value's type. The discriminants are DescribeConfigs' codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i8)]
pub enum ValueType {
    Boolean = 1,
    String = 2,
    Int = 3,
    Short = 4,
    Long = 5,
    Double = 6,
    List = 7,
    Password = 9,
}

/// The values that a key takes.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    Flag,
    Text,
    Secret,
    /// An `i16` from this minimum up.
    Short(i16),
    /// An `i32` from this minimum up.
    Int(i32),
    /// An `i32` within these bounds, both included.
    Between(i32, i32),
    /// An `i64` from this minimum up.
    Long(i64),
    /// A fraction from 0 to 1.
    Ratio,
    OneOf(&'static [&'static str]),
    SomeOf(&'static [&'static str]),
    List,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Key {
    pub name: &'static str,
    pub kind: Kind,
    /// Empty for a key that is unset by default; see [`Key::default_value`].
    pub default: &'static str,
    /// For a topic or group key, the node key that sets its default. Empty when there is none.
    pub node_name: &'static str,
    pub doc: &'static str,
}

/// Declares a table: a slice of all its rows, and a constant for each.
macro_rules! keys {
    ($table:ident: $($id:ident = $name:literal $(or $node_name:literal)?, $kind:expr, $default:literal, $doc:literal;)*) => {
        $(pub(crate) const $id: &$crate::key::Key = &$crate::key::Key {
            name: $name,
            kind: $kind,
            default: $default,
            node_name: concat!($($node_name)?),
            doc: $doc,
        };)*
        pub(crate) const $table: &[&$crate::key::Key] = &[$($id),*];
    };
}
pub(crate) use keys;

impl Key {
    /// A list with no default is empty; anything else is unset.
    pub fn default_value(&self) -> Option<&'static str> {
        (!self.default.is_empty() || self.value_type() == ValueType::List).then_some(self.default)
    }

    pub fn value_type(&self) -> ValueType {
        match self.kind {
            Kind::Flag => ValueType::Boolean,
            Kind::Text | Kind::OneOf(_) => ValueType::String,
            Kind::Secret => ValueType::Password,
            Kind::Short(_) => ValueType::Short,
            Kind::Int(_) | Kind::Between(..) => ValueType::Int,
            Kind::Long(_) => ValueType::Long,
            Kind::Ratio => ValueType::Double,
            Kind::SomeOf(_) | Kind::List => ValueType::List,
        }
    }

    /// Checks `text`, and spells it the one way that DescribeConfigs returns it.
    pub fn canonical(&self, text: &str, case: Case) -> Result<String, SettingError> {
        let text = text.trim();
        let whole = |min: i64, max: i64| {
            let number = text.parse::<i64>().ok().filter(|number| (min..=max).contains(number));
            number.map(|number| number.to_string())
        };
        let canonical = match self.kind {
            Kind::Flag => Case::Any.find(&["true", "false"], text).map(str::to_owned),
            Kind::Text | Kind::Secret => Some(text.to_owned()),
            Kind::Short(min) => whole(min.into(), i16::MAX.into()),
            Kind::Int(min) => whole(min.into(), i32::MAX.into()),
            Kind::Between(min, max) => whole(min.into(), max.into()),
            Kind::Long(min) => whole(min, i64::MAX),
            Kind::Ratio => text
                .parse()
                .ok()
                .filter(|x: &f64| (0.0..=1.0).contains(x))
                .map(|x| format!("{x:?}")),
            Kind::OneOf(words) => case.find(words, text).map(str::to_owned),
            Kind::SomeOf(words) => some_of(words, text, case),
            Kind::List => {
                Some(items(text).filter(|item| !item.is_empty()).collect::<Vec<_>>().join(","))
            }
        };
        canonical.ok_or_else(|| {
            SettingError::invalid(self.name, text, format!("expected {}", self.kind.expected()))
        })
    }
}

impl Kind {
    pub fn expected(self) -> String {
        match self {
            Self::Flag => "true or false".to_owned(),
            Self::Text => "text".to_owned(),
            Self::Secret => "a secret".to_owned(),
            Self::Short(min) => Self::Between(min.into(), i16::MAX.into()).expected(),
            Self::Int(min) => Self::Between(min, i32::MAX).expected(),
            Self::Between(min, max) => format!("a whole number from {min} to {max}"),
            Self::Long(i64::MIN) => "a whole number".to_owned(),
            Self::Long(min) => format!("a whole number from {min}"),
            Self::Ratio => "a number from 0 to 1".to_owned(),
            Self::OneOf(words) => format!("one of {}", words.join(", ")),
            Self::SomeOf(words) => format!("a list of {}", words.join(", ")),
            Self::List => "a list".to_owned(),
        }
    }
}

/// How words are matched. A settings file is forgiven its case; a topic's settings are as strict as Kafka's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Case {
    Exact,
    Any,
}

impl Case {
    fn find(self, words: &[&'static str], text: &str) -> Option<&'static str> {
        words
            .iter()
            .copied()
            .find(|word| *word == text || self == Self::Any && word.eq_ignore_ascii_case(text))
    }
}

/// The items of a comma-separated list. Empty text has none.
pub(crate) fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(move |_| !text.is_empty())
}

fn some_of(words: &[&'static str], text: &str, case: Case) -> Option<String> {
    let mut chosen = Vec::new();
    for item in items(text) {
        let word = case.find(words, item)?;
        if !chosen.contains(&word) {
            chosen.push(word);
        }
    }
    Some(chosen.join(","))
}

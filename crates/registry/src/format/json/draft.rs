//! The drafts of JSON Schema, and which keywords each heeds.

use serde_json::Value;

use super::types::Types;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Draft {
    Four,
    Six,
    Seven,
    Of2019,
    Of2020,
}

impl Draft {
    /// The one that the document's `$schema` names.
    pub fn of(document: &Value) -> Option<Self> {
        let named = document["$schema"].as_str()?;
        let drafts = [
            ("draft-04", Self::Four),
            ("draft-06", Self::Six),
            ("draft-07", Self::Seven),
            ("2019-09", Self::Of2019),
            ("2020-12", Self::Of2020),
        ];
        drafts.into_iter().find(|(name, _)| named.contains(name)).map(|(_, draft)| draft)
    }

    /// Against its meta-schema.
    pub fn check(self, document: &Value) -> Result<(), String> {
        let verdict = match self {
            Self::Four => jsonschema::draft4::meta::validate(document),
            Self::Six => jsonschema::draft6::meta::validate(document),
            Self::Seven => jsonschema::draft7::meta::validate(document),
            Self::Of2019 => jsonschema::draft201909::meta::validate(document),
            Self::Of2020 => jsonschema::draft202012::meta::validate(document),
        };
        verdict.map_err(|why| format!("at '{}': {why}", why.instance_path()))
    }

    /// Whether this keyword of `schema` would refuse values in some other draft, and does not in this.
    pub fn ignores(self, schema: &Value, keyword: &str) -> bool {
        let first = match keyword {
            _ if keyword == "$ref" || Types::bound_by(keyword) == Types::NONE => return false,
            "prefixItems" | "$dynamicRef" => Self::Of2020,
            _ if schema["$ref"].is_string() => Self::Of2019,
            "dependentRequired"
            | "dependentSchemas"
            | "minContains"
            | "maxContains"
            | "unevaluatedItems"
            | "unevaluatedProperties"
            | "$recursiveRef" => Self::Of2019,
            "if" | "then" | "else" => Self::Seven,
            "const" | "contains" | "propertyNames" => Self::Six,
            _ => Self::Four,
        };
        self < first
    }
}

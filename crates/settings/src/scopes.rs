//! Keys that hold for one listener: `listener.name.NAME.KEY`.

use crate::key::{Case, Key};
use crate::values::Values;
use crate::{SettingError, node_keys};

/// The node keys that start with one of these can also be set for one listener.
const ALSO_FOR_A_LISTENER: &[&str] = &["ssl.", "sasl.", "connections.max.reauth.ms"];

/// The tables of keys that exist only for one listener.
pub(crate) const ONLY_FOR_A_LISTENER: &[&[&Key]] =
    &[crate::allow::ALLOW_KEYS, crate::sasl::SASL_LISTENER_KEYS];

/// Takes `name` if it is such a key, and says whether it was. [`Values::of_listener`] then has it.
pub(crate) fn read(values: &mut Values, name: &str, text: &str) -> Result<bool, SettingError> {
    let Some((listener, key)) = split(&name.to_lowercase()) else { return Ok(false) };
    let canonical = key.canonical(text, Case::Any).map_err(|error| error.under_key(name))?;
    values.set_for_listener(listener, &key, canonical);
    Ok(true)
}

pub(crate) fn is_key(name: &str) -> bool {
    split(name).is_some()
}

/// A listener's name may hold dots, so each is tried as its end.
fn split(name: &str) -> Option<(String, Key)> {
    let rest = name.strip_prefix("listener.name.")?;
    rest.match_indices('.')
        .find_map(|(dot, _)| Some((rest[..dot].to_owned(), find(&rest[dot + 1..])?)))
}

fn find(name: &str) -> Option<Key> {
    if ALSO_FOR_A_LISTENER.iter().any(|prefix| name.starts_with(prefix))
        && let Some(key) = node_keys::find(name)
    {
        return Some(key);
    }
    ONLY_FOR_A_LISTENER.iter().copied().flatten().find(|key| key.name == name).map(|key| **key)
}

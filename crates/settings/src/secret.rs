//! Secrets, given in a setting or in the file that a setting names.

use std::{fmt, fs};

use crate::SettingError;
use crate::key::Key;
use crate::values::Values;

/// Text that is never logged.
#[derive(Clone)]
pub struct Secret(pub(crate) String);

impl Secret {
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}

/// The text from whichever of the two keys is set, and that key.
pub(crate) fn read<'a>(
    values: &Values,
    inline: &'a Key,
    file: &'a Key,
) -> Result<Option<(&'a Key, String)>, SettingError> {
    let found = read_marked(values, inline, file)?;
    Ok(found.map(|(key, text)| (key, unmarked(&text).unwrap_or(&text).to_owned())))
}

/// What follows the byte order mark, if there is one.
pub(crate) fn unmarked(text: &str) -> Option<&str> {
    text.strip_prefix('\u{feff}').map(str::trim)
}

/// Like [`read`], but a file's byte order mark stays.
pub(crate) fn read_marked<'a>(
    values: &Values,
    inline: &'a Key,
    file: &'a Key,
) -> Result<Option<(&'a Key, String)>, SettingError> {
    match (values.given(inline), values.given(file)) {
        (None, None) => Ok(None),
        (Some(text), None) => Ok(Some((inline, text.to_owned()))),
        (None, Some(path)) => match fs::read_to_string(path) {
            Ok(text) => Ok(Some((file, text.trim().to_owned()))),
            Err(why) => Err(values.invalid(file, why.to_string())),
        },
        (Some(_), Some(_)) => Err(values.invalid(file, format!("{} is set too", inline.name))),
    }
}

pub(crate) fn invalid(key: &Key, reason: impl Into<String>) -> SettingError {
    SettingError::invalid(key.name, "[hidden]", reason)
}

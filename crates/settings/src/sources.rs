//! Where keys and values come from: a properties file, and the environment.

use std::io::Read;

use java_properties::{Line, LineContent, PropertiesIter};

use crate::SettingError;

/// Variables of Kafka's container image that configure its JVM and scripts, less their prefix.
const NOT_SETTINGS: &[&str] =
    &["GC_LOG_OPTS", "HEAP_OPTS", "HOME", "JMX_", "JVM_", "LOG4J_", "OPTS", "TOOLS_", "VERSION"];

/// Reads a `server.properties` as Java does, in order. A byte order mark selects its encoding.
pub fn read_properties(file: &[u8]) -> Result<Vec<(String, String)>, SettingError> {
    // Two things that Java reads and the parser does not: a backslash at the very end, and `\u` in a comment.
    let last_line_end: &[u8] = if file.ends_with(b"\\") { b"\n" } else { b"" };
    let lines: Vec<_> = file.split(|byte| *byte == b'\n').collect();
    let is_comment = |number: usize| {
        lines
            .get(number.wrapping_sub(1))
            .is_some_and(|line| matches!(line.trim_ascii_start(), [b'#' | b'!', ..]))
    };
    let mut pairs = Vec::new();
    for line in PropertiesIter::new(file.chain(last_line_end)) {
        match line.map(Line::consume_content) {
            Ok(LineContent::KVPair(key, value)) => pairs.push((key, value)),
            Ok(LineContent::Comment(_)) => {}
            Err(error) if error.line_number().is_some_and(is_comment) => {}
            Err(error) => return Err(SettingError::Syntax(error.to_string())),
        }
    }
    Ok(pairs)
}

/// Turns the variables that start with `prefix` into settings, as Kafka's container image does:
/// `_` is a dot, `__` an underscore and `___` a dash.
pub fn read_environment(
    prefix: &str,
    variables: impl IntoIterator<Item = (String, String)>,
) -> Vec<(String, String)> {
    let settings = variables.into_iter().filter_map(|(variable, value)| {
        let name = variable.strip_prefix(prefix)?;
        // Kubernetes describes a service named `kafka` in KAFKA_PORT and KAFKA_SERVICE_*.
        let service_link = name.starts_with("SERVICE_")
            || name.starts_with("PORT_")
            || value.starts_with("tcp://");
        if service_link || NOT_SETTINGS.iter().any(|other| name.starts_with(other)) {
            return None;
        }
        Some((name.to_lowercase().replace('_', ".").replace("...", "-").replace("..", "_"), value))
    });
    settings.collect()
}

//! A message's JSON on one line. It is not parsed into values, which would round its numbers.

use serde::de::IgnoredAny;
use serde_json::Value;

use crate::format::output::{self, Allowance};

/// The message is not validated against its schema: that was its producer's part.
pub(in crate::format) fn decode(body: &[u8]) -> Result<String, String> {
    let mut rest = output::text(body)?;
    let malformed = |why: serde_json::Error| format!("it is not JSON: {why}");
    serde_json::from_str::<IgnoredAny>(rest).map_err(malformed)?;
    let (mut line, mut depth) = (String::with_capacity(rest.len()), 0);
    while let Some(next) = rest.chars().next() {
        let mut length = next.len_utf8();
        match next {
            '"' => {
                let mut strings = serde_json::Deserializer::from_str(rest).into_iter::<Value>();
                let string = strings.next().transpose().map_err(malformed)?;
                line.extend(string.map(|it| it.to_string()));
                length = strings.byte_offset();
            }
            '[' | '{' => {
                depth += 1;
                Allowance::check_depth(depth)?;
                line.push(next);
            }
            ']' | '}' => {
                depth -= 1;
                line.push(next);
            }
            _ if next.is_ascii_whitespace() => {}
            _ => line.push(next),
        }
        rest = &rest[length..];
    }
    Ok(line)
}

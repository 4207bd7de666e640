//! One JAAS entry, as Kafka's `sasl.jaas.config` holds it: `MODULE FLAG KEY="VALUE" ... ;`.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];
const SHAPE: &str = "expected MODULE required KEY=\"VALUE\" ... ;";

#[derive(PartialEq)]
enum Piece {
    Text(String),
    Equals,
    End,
}

/// The entry's options. An error never quotes the entry, which holds passwords.
pub fn jaas_options(entry: &str) -> Result<BTreeMap<String, String>, &'static str> {
    parse(entry).map(|(_, options)| options)
}

/// The entry's login module and its options.
pub(crate) fn parse(entry: &str) -> Result<(String, BTreeMap<String, String>), &'static str> {
    let pieces = pieces(entry)?;
    if pieces.last() != Some(&Piece::End) {
        return Err("the entry must end with a semicolon");
    }
    let [Piece::Text(module), Piece::Text(flag), options @ .., _] = &pieces[..] else {
        return Err(SHAPE);
    };
    if !FLAGS.iter().any(|known| flag.eq_ignore_ascii_case(known)) {
        return Err(SHAPE);
    }
    let options = options.chunks(3).map(|option| match option {
        [Piece::Text(key), Piece::Equals, Piece::Text(value)] => Ok((key.clone(), value.clone())),
        _ => Err(SHAPE),
    });
    Ok((module.clone(), options.collect::<Result<_, _>>()?))
}

fn pieces(entry: &str) -> Result<Vec<Piece>, &'static str> {
    let mut rest = entry.chars().peekable();
    let mut pieces = Vec::new();
    while let Some(first) = rest.next() {
        match first {
            '=' => pieces.push(Piece::Equals),
            ';' => pieces.push(Piece::End),
            '"' | '\'' => pieces.push(Piece::Text(quoted(&mut rest, first)?)),
            '/' => skip_comment(&mut rest),
            _ if first.is_whitespace() => {}
            _ => {
                let mut word = String::from(first);
                let goes_on = |c: &char| !c.is_whitespace() && !"=;\"'/".contains(*c);
                word.extend(std::iter::from_fn(|| rest.next_if(goes_on)));
                pieces.push(Piece::Text(word));
            }
        }
    }
    Ok(pieces)
}

fn quoted(rest: &mut Peekable<Chars<'_>>, quote: char) -> Result<String, &'static str> {
    const OPEN: &str = "a quotation mark is not closed";
    let mut text = String::new();
    loop {
        match rest.next().ok_or(OPEN)? {
            '\\' => text.push(match rest.next().ok_or(OPEN)? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'a' | 'b' | 'f' | 'v' | '0'..='7' => {
                    return Err("a backslash in a value must be doubled");
                }
                other => other,
            }),
            end if end == quote => return Ok(text),
            other => text.push(other),
        }
    }
}

/// As in Java, a slash that opens no `/* */` hides the rest of its line.
fn skip_comment(rest: &mut Peekable<Chars<'_>>) {
    let is_block = rest.next_if_eq(&'*').is_some();
    while let Some(c) = rest.next() {
        if if is_block { c == '*' && rest.next_if_eq(&'/').is_some() } else { c == '\n' } {
            return;
        }
    }
}

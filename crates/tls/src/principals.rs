//! From a certificate's subject to a user's name, or to the verdict that it is a node's.

use regex::Regex;

use crate::TlsError;

/// `ssl.principal.mapping.rules`. The first rule that matches a whole subject gives the name.
pub(crate) struct Rules(Vec<Rule>);

type Case = fn(&str) -> String;

enum Rule {
    Default,
    Replace { whole: Regex, pattern: Regex, replacement: String, case: Case },
}

impl Rules {
    pub fn parse(text: &str) -> Result<Self, TlsError> {
        let (mut rules, mut rest) = (Vec::new(), text.trim());
        while !rest.is_empty() {
            let (rule, after) = Rule::parse(rest)
                .map_err(|why| TlsError(why).about("ssl.principal.mapping.rules"))?;
            rules.push(rule);
            rest = after.trim_start_matches(|c: char| c == ',' || c.is_whitespace());
        }
        Ok(Self(rules))
    }

    pub fn apply(&self, subject: &str) -> Option<String> {
        self.0.iter().find_map(|rule| match rule {
            Rule::Default => Some(subject.to_owned()),
            Rule::Replace { whole, pattern, replacement, case } => whole
                .is_match(subject)
                .then(|| case(&pattern.replace_all(subject, replacement.as_str()))),
        })
    }
}

impl Rule {
    /// The rule that starts `text`, and what follows it.
    fn parse(text: &str) -> Result<(Self, &str), String> {
        if let Some(rest) = text.strip_prefix("DEFAULT") {
            return Ok((Self::Default, rest));
        }
        let parts = text.strip_prefix("RULE:").and_then(up_to_slash);
        let (pattern, (replacement, rest)) = parts
            .and_then(|(pattern, rest)| Some((pattern, up_to_slash(rest)?)))
            .ok_or("expected DEFAULT or RULE:pattern/replacement/[LU]")?;
        let (case, rest) = match rest.split_at_checked(1) {
            Some(("L", rest)) => (str::to_lowercase as Case, rest),
            Some(("U", rest)) => (str::to_uppercase as Case, rest),
            _ => (str::to_owned as Case, rest),
        };
        let compile = |pattern: &str| Regex::new(pattern).map_err(|why| why.to_string());
        let (pattern, whole) = (compile(pattern)?, compile(&format!("^(?:{pattern})$"))?);
        let replacement = translate(replacement, pattern.captures_len());
        Ok((Self::Replace { whole, pattern, replacement, case }, rest))
    }
}

/// Splits at the first slash that no backslash escapes.
fn up_to_slash(text: &str) -> Option<(&str, &str)> {
    let mut chars = text.char_indices();
    loop {
        match chars.next()? {
            (_, '\\') => _ = chars.next(),
            (at, '/') => return Some((&text[..at], &text[at + 1..])),
            _ => {}
        }
    }
}

/// From Java's way to write a replacement to the regex crate's. `$N` takes as many digits as still name
/// one of the `groups`, and stays as it is if the first names none.
fn translate(java: &str, groups: usize) -> String {
    let (mut translated, mut chars) = (String::new(), java.chars().peekable());
    let literal = |c| if c == '$' { "$$".to_owned() } else { String::from(c) };
    while let Some(c) = chars.next() {
        match c {
            '\\' => translated.extend(chars.next().map(literal)),
            '$' if chars.peek() == Some(&'{') => translated.push('$'),
            '$' => {
                let mut group = None;
                while let Some(digit) = chars.peek().and_then(|c| c.to_digit(10))
                    && let longer = group.unwrap_or(0) * 10 + digit as usize
                    && longer < groups
                {
                    group = Some(longer);
                    chars.next();
                }
                translated += &group.map_or(literal('$'), |group| format!("${{{group}}}"));
            }
            _ => translated.push(c),
        }
    }
    translated
}

/// Whether `subject` is `pattern`, in which `*` stands for text within one part of a name. Spaces after
/// the pattern's commas do not count.
pub(crate) fn names(pattern: &str, subject: &str) -> bool {
    if let Some(rest) = pattern.strip_prefix('*') {
        let most = subject.find([',', '+', '\\']).unwrap_or(subject.len());
        return (0..=most).any(|skip| subject.get(skip..).is_some_and(|tail| names(rest, tail)));
    }
    let mut chars = pattern.chars();
    let (literal, rest) = match chars.next() {
        None => return subject.is_empty(),
        Some(',') => (",", chars.as_str().trim_start()),
        Some(first) => {
            let escaped = chars.next().filter(|_| first == '\\').map_or(0, char::len_utf8);
            pattern.split_at(first.len_utf8() + escaped)
        }
    };
    subject.strip_prefix(literal).is_some_and(|tail| names(rest, tail))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_rule_that_matches_a_whole_subject_names_the_user() {
        let rules = Rules::parse(
            "RULE:^CN=(.*?),OU=ServiceUsers.*$/$1/L, RULE:CN=(\\w+),OU=(\\w+)/$1_at\\/$2$3/U,\
             RULE:^UID=(a{1,2})$/$10\\$/",
        );
        let rules = rules.unwrap();
        assert_eq!(rules.apply("CN=Duke,OU=ServiceUsers,O=Org").unwrap(), "duke");
        assert_eq!(rules.apply("CN=duke,OU=sme").unwrap(), "DUKE_AT/SME$3");
        assert_eq!(rules.apply("UID=aa").unwrap(), "aa0$");
        assert_eq!(rules.apply("CN=duke,OU=sme,O=Org"), None);
        assert_eq!(Rules::parse("RULE:x/y/,DEFAULT").unwrap().apply("CN=a").unwrap(), "CN=a");
    }

    #[test]
    fn a_malformed_rule_is_refused() {
        for text in ["default", "RULE:a/b", "RULE:(/b/", "RULE:a/b/X", "RULE:a\\"] {
            assert!(Rules::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_star_stays_within_one_part_of_a_name() {
        assert!(names("CN=node-*, OU=nodes", "CN=node-12,OU=nodes"));
        assert!(names("O=A\\, Inc.", "O=A\\, Inc."));
        assert!(!names("CN=node-*,OU=nodes", "CN=node-1,OU=clients,OU=nodes"));
        assert!(!names("CN=*,OU=nodes", "CN=a\\,OU\\=nodes"));
        assert!(!names("CN=node-*", "CN=node-1,OU=clients"));
    }
}

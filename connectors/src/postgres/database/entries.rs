//! Cuts the script of `pg_restore --verbose` into the objects that it makes.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use drover_common::pattern;
use regex::Regex;

/// The settings that a script changes between objects, as they are when a step begins.
const USUAL: [(&str, &str); 2] = [("default_tablespace", "''"), ("default_table_access_method", "heap")];

/// The oids of an object's catalog and of itself.
pub type Address = (u32, u32);

#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub id: u32,
    /// In the source. Zeros for a comment or a grant.
    pub address: Address,
    pub needs: Vec<u32>,
    /// Such as `TABLE` or `FK CONSTRAINT`.
    pub kind: String,
    pub name: String,
    /// Needs nothing of the statements before it but the objects that they made.
    pub sql: String,
}

impl Entry {
    pub fn is(&self, kinds: &[&str]) -> bool {
        kinds.contains(&self.kind.as_str())
    }

    pub fn describe(&self) -> String {
        format!("{} {}", self.kind.to_lowercase(), self.name)
    }
}

#[derive(Default)]
pub struct Parsed {
    /// The statements before the first entry.
    pub preamble: Vec<String>,
    pub entries: Vec<Entry>,
}

pub fn parse(script: &str) -> Parsed {
    static START: LazyLock<Regex> = LazyLock::new(|| pattern(r"^-- TOC entry (\d+) \(class (\d+) OID (\d+)\)"));
    static TITLE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^-- (?:Data for )?Name: (.*); Type: ([A-Z ]+); Schema: (.*?); Owner"));
    let (mut parsed, mut settings, mut unusual) = (Parsed::default(), BTreeMap::from(USUAL), Vec::new());
    for piece in pieces(script) {
        let setting = piece.strip_prefix("SET ").and_then(|rest| rest.strip_suffix(';')?.split_once(" = "));
        if let Some((name, value)) = setting.filter(|(name, _)| settings.contains_key(name)) {
            settings.insert(name, value);
        } else if let Some((_, numbers)) = START.captures(piece).map(|found| found.extract()) {
            let [id, class, oid] = numbers.map(|number: &str| number.parse().unwrap_or_default());
            parsed.entries.push(Entry { id, address: (class, oid), ..Entry::default() });
            let changed = USUAL.iter().filter(|(name, usual)| settings[name] != *usual);
            unusual.push(changed.map(|(name, usual)| (*name, settings[name], *usual)).collect::<Vec<_>>());
        } else if let Some(entry) = parsed.entries.last_mut() {
            if let Some(needs) = piece.strip_prefix("-- Dependencies:") {
                entry.needs = needs.split_whitespace().filter_map(|id| id.parse().ok()).collect();
            } else if let Some((_, [name, kind, schema])) = TITLE.captures(piece).map(|found| found.extract()) {
                entry.name = if schema == "-" { name.to_owned() } else { format!("{schema}.{name}") };
                entry.kind = kind.to_owned();
            } else if !piece.starts_with(['-', '\\']) {
                entry.sql += if entry.sql.is_empty() { "" } else { "\n" };
                entry.sql += piece;
            }
        } else if !piece.starts_with(['-', '\\']) {
            parsed.preamble.push(piece.to_owned());
        }
    }
    for (entry, settings) in parsed.entries.iter_mut().zip(unusual).filter(|(entry, _)| !entry.sql.is_empty()) {
        for (name, value, usual) in settings {
            entry.sql = format!("SET LOCAL {name} = {value};\n{}\nSET LOCAL {name} = {usual};", entry.sql);
        }
    }
    parsed
}

/// The statements, and the lines between them that are comments or `psql`'s commands.
fn pieces(script: &str) -> impl Iterator<Item = &str> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| pattern(r#";|--[^\n]*|'[^']*'|"[^"]*"|\$\w*\$"#));
    let mut rest = script;
    std::iter::from_fn(move || {
        rest = rest.trim_start();
        let mut end = 0;
        if rest.starts_with(['-', '\\']) {
            end = rest.find('\n').unwrap_or(rest.len());
        } else {
            loop {
                let Some(token) = TOKEN.find_at(rest, end) else {
                    end = rest.len();
                    break;
                };
                end = token.end();
                match token.as_str() {
                    ";" => break,
                    tag if tag.starts_with('$') => end += rest[end..].find(tag).map_or(0, |body| body + tag.len()),
                    _ => {}
                }
            }
        }
        let piece;
        (piece, rest) = rest.split_at(end);
        Some(piece).filter(|piece| !piece.is_empty())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_text_is_never_taken_for_a_header_or_a_setting() {
        let body = "$_$\n-- TOC entry 9 (class 0 OID 0)\nSET default_tablespace = x; $$ it's $_$";
        let script = format!(
            "\\restrict k\nSET row_security = off;\nSET default_tablespace = fast;\n\
             -- TOC entry 1 (class 1255 OID 7)\n-- Dependencies: 4 5\n-- Name: f(); Type: FUNCTION; Schema: s; Owner: o\n\
             CREATE FUNCTION \"a;'\"() AS {body};\nSET default_tablespace = '';\n\
             -- TOC entry 2 (class 0 OID 0)\n-- Name: x; Type: COMMENT; Schema: -; Owner: o\n\
             COMMENT ON x IS 'a'';\n-- b';\n\\unrestrict k\n"
        );
        let Parsed { preamble, entries } = parse(&script);
        assert_eq!(preamble, ["SET row_security = off;"]);
        let [function, comment] = &entries[..] else { panic!("{entries:?}") };
        assert_eq!(
            (function.describe().as_str(), function.address, &function.needs[..]),
            ("function s.f()", (1255, 7), &[4, 5][..])
        );
        assert!(function.sql.starts_with("SET LOCAL default_tablespace = fast;") && function.sql.contains(body));
        assert_eq!(comment.sql, "COMMENT ON x IS 'a'';\n-- b';");
    }
}

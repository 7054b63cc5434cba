//! `${name}` and `$name`: what counts as a variable, and when one without a value is a mistake.
//!
//! Values come only from whoever starts the job, never from the environment.

use std::collections::BTreeMap;

pub type Variables = BTreeMap<String, String>;

const SQL_AND_PATH_KEYS: [&str; 10] =
    ["where", "querySql", "preSql", "postSql", "session", "table", "column", "splitPk", "path", "fileName"];

/// A `$` with a name.
pub struct Mention<'a> {
    pub name: &'a str,
    /// In bytes, with the `$` and the braces.
    pub length: usize,
    form: Form,
    after: &'a str,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Bare,
    Braced,
    /// `${name` with anything but `}` next.
    Unclosed,
}

/// What `text` starts with.
pub fn mention(text: &str) -> Option<Mention<'_>> {
    let rest = text.strip_prefix('$')?;
    let (braced, rest) = rest.strip_prefix('{').map_or((false, rest), |rest| (true, rest));
    let in_name = |next: char| next.is_ascii_alphanumeric() || next == '_' || (braced && matches!(next, '.' | '-'));
    let (name, after) = rest.split_at(rest.find(|next| !in_name(next)).unwrap_or(rest.len()));
    let (form, after) = match after.strip_prefix('}') {
        _ if !braced => (Form::Bare, after),
        Some(after) => (Form::Braced, after),
        None => (Form::Unclosed, after),
    };
    (!name.is_empty()).then_some(Mention { name, length: text.len() - after.len(), form, after })
}

impl Mention<'_> {
    /// An empty value counts as none: `dt like '${day}%'` would match every row.
    pub fn value<'v>(&self, variables: &'v Variables) -> Result<&'v str, String> {
        let name = &self.name[..self.name.len().min(100)];
        match variables.get(self.name) {
            _ if self.form == Form::Unclosed => Err(format!("${{{name} must be followed by }}")),
            Some(value) if !value.is_empty() => Ok(value),
            Some(_) => Err(format!("the value of the variable {name} is empty")),
            None => Err(format!("the variable {name} has no value; give it one with -p {name}=VALUE")),
        }
    }

    /// `None` if this is no variable after all. `before` is the string so far, and `key` is the one it belongs to.
    pub fn value_in_string<'v>(
        &self,
        variables: &'v Variables,
        key: &str,
        before: &str,
        quote: char,
    ) -> Result<Option<&'v str>, String> {
        if is_secret(key) {
            // An error would show part of a password that merely holds a `$`.
            let is_whole = before.is_empty() && self.after.starts_with(quote);
            return match (self.form, variables.get(self.name)) {
                (Form::Braced, Some(value)) => Ok(Some(value)),
                (Form::Bare, Some(value)) if is_whole => Ok(Some(value)),
                (Form::Braced, None) if is_whole => self.value(variables).map(Some),
                _ => Ok(None),
            };
        }
        let is_needed = match self.form {
            Form::Bare => {
                SQL_AND_PATH_KEYS.contains(&key)
                    && (variables.contains_key(self.name) || !self.is_sql(before) && !self.is_operator(before))
            }
            // Groovy has its own `${…}`, and is refused for a better reason.
            Form::Braced | Form::Unclosed => key != "code",
        };
        self.value(variables).map(Some).or_else(|why| if is_needed { Err(why) } else { Ok(None) })
    }

    /// A key in a filter for MongoDB: `{"$gt": 1}`.
    fn is_operator(&self, before: &str) -> bool {
        const AROUND: [char; 4] = ['"', '\'', '\\', ' '];
        let after = self.after.trim_start_matches(AROUND);
        let starts_key = before.contains('{') && before.trim_end_matches(AROUND).ends_with(['{', ',']);
        starts_key && after.starts_with(':') && !after.starts_with("::")
    }

    /// `$1`, `v$session`, `v_$session`, `$tag$` and `$$begin`.
    fn is_sql(&self, before: &str) -> bool {
        let is_in_word = |last: char| last.is_alphanumeric() || last == '_';
        let before_view = before.strip_suffix("v_").or_else(|| before.strip_suffix("V_"));
        let before_view = before_view.map(|before| before.strip_suffix(['g', 'G']).unwrap_or(before));
        let is_oracle_view = before_view.is_some_and(|before| !before.ends_with(is_in_word));
        self.name.starts_with(|first: char| first.is_ascii_digit())
            || self.after.starts_with('$')
            || before.ends_with(|last: char| last.is_alphanumeric() || last == '$')
            || is_oracle_view
    }
}

/// Whether a key or a variable of this name holds a password or the like.
pub fn is_secret(key: &str) -> bool {
    let ends_with = |end: &str| {
        key.len()
            .checked_sub(end.len())
            .and_then(|start| key.get(start..))
            .is_some_and(|last| last.eq_ignore_ascii_case(end))
    };
    ["password", "pwd", "secret", "accessKey", "secretKey", "secret.key", "token", "maskKey"].into_iter().any(ends_with)
}

/// `a","b` in `["${columns}"]` is two items, as in DataX. Any other quote in a value stays inside its string.
pub fn is_inside_of_list(value: &str, quote: char) -> bool {
    let parts: Vec<&str> = value.split(quote).collect();
    let fits = |(place, part): (usize, &&str)| if place % 2 == 0 { !part.is_empty() } else { part.trim() == "," };
    parts.len() > 1 && parts.len() % 2 == 1 && parts.iter().enumerate().all(fits) && !value.contains('\\')
}

/// Escapes such as `\t` count in a value as they do in the file, except in a password.
pub fn append(mut value: &str, key: &str, text: &mut String) {
    while let Some((plain, rest)) = value.split_once('\\').filter(|_| !is_secret(key)) {
        let (escaped, length) = escape(rest).unwrap_or(('\\', 0));
        text.push_str(plain);
        text.push(escaped);
        value = &rest[length..];
    }
    text.push_str(value);
}

/// The character for the escape that `text` starts with, after its backslash, and the escape's length.
pub fn escape(text: &str) -> Option<(char, usize)> {
    let code = |digits: std::ops::Range<usize>, radix| {
        u16::from_str_radix(text.get(digits).filter(|digits| !digits.starts_with('+'))?, radix).ok()
    };
    let (code, length) = match text.bytes().next()? {
        itself @ (b'"' | b'\'' | b'\\' | b'/') => (itself.into(), 1),
        b'b' => (8, 1),
        b't' => (9, 1),
        b'n' => (10, 1),
        b'v' => (11, 1),
        b'f' => (12, 1),
        b'r' => (13, 1),
        b'x' => (code(1..3, 16)?, 3),
        b'u' => (code(1..5, 16)?, 5),
        // Hive's users write its delimiter as \001.
        b'0' => code(0..3, 8).map_or((0, 1), |code| (code, 3)),
        digit @ b'1'..=b'7' => ((digit - b'0').into(), 1),
        _ => return None,
    };
    if let Some(single) = char::from_u32(code.into()) {
        return Some((single, length));
    }
    let low = u16::from_str_radix(text[length..].strip_prefix("\\u")?.get(..4)?, 16).ok()?;
    Some((char::decode_utf16([code, low]).next()?.ok()?, 11))
}

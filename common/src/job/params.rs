//! Reads keys as people write them: numbers and booleans as strings, one value where a list is expected.
//!
//! A getter that meets a bad value notes the problem and returns a default, so that one pass finds every
//! problem. Keys that no getter asked for become warnings.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;
use std::sync::LazyLock;

use serde_json::{Map, Value};

use super::schema::KeyKind;
use crate::{Error, Result, Secret};

/// More problems or warnings than this help nobody, and are dropped.
const MOST_FINDINGS: usize = 100;

static EMPTY: LazyLock<Map<String, Value>> = LazyLock::new(Map::new);

/// What reading some [`Params`] turned up.
#[derive(Default)]
pub struct Findings {
    positions: BTreeMap<String, (usize, usize)>,
    /// The first problem of each key, in the order found.
    problems: RefCell<Vec<(String, Error)>>,
    warnings: RefCell<Vec<String>>,
    objects: RefCell<BTreeMap<String, Keys>>,
    /// Whether an absent list of objects reads as one empty object, so that its keys are asked for too.
    probing: bool,
}

#[derive(Default)]
struct Keys {
    given: Vec<String>,
    asked: BTreeMap<String, KeyKind>,
}

impl Findings {
    /// Messages name the line and column of each key in `positions`.
    pub fn new(positions: BTreeMap<String, (usize, usize)>) -> Self {
        Self { positions, ..Self::default() }
    }

    pub(super) fn probing() -> Self {
        Self { probing: true, ..Self::default() }
    }

    pub(super) fn asked(&self, path: &str) -> BTreeMap<String, KeyKind> {
        self.objects.borrow().get(path).map(|keys| keys.asked.clone()).unwrap_or_default()
    }

    pub fn params<'a>(&'a self, path: &str, object: &'a Map<String, Value>) -> Params<'a> {
        self.objects.borrow_mut().entry(path.to_owned()).or_default().given = object.keys().cloned().collect();
        Params { path: path.to_owned(), object, findings: self }
    }

    /// Notes a problem that its reader could not go on from, unless it is noted already.
    pub fn add(&self, error: Error) {
        let mut problems = self.problems.borrow_mut();
        let message = error.to_string();
        if !problems.iter().any(|(place, _)| *place == message || message.starts_with(&format!("{place}: "))) {
            problems.push((message, error));
        }
    }

    /// Every problem, or else the warnings.
    pub fn finish(&self) -> Result<Vec<String>> {
        let mut warnings = self.warnings.take();
        let mut misspellings = Vec::new();
        for (path, keys) in self.objects.take() {
            for key in keys.given.iter().filter(|key| !keys.asked.contains_key(*key)) {
                if warnings.len() + misspellings.len() >= MOST_FINDINGS {
                    break;
                }
                let place = self.place(&join(&path, key));
                match nearest(key, keys.asked.keys().map(String::as_str)) {
                    Some(right) => misspellings.push(format!("{place}: unknown key, ignored; did you mean {right}?")),
                    None => warnings.push(format!("{place}: unknown key, ignored")),
                }
            }
        }
        let problems: Vec<Error> = self.problems.take().into_iter().map(|(_, error)| error).collect();
        if !problems.is_empty() {
            // A misspelt key is often why another is missing.
            Error::join(problems.into_iter().chain(misspellings.iter().map(Error::user)))?;
        }
        warnings.extend(misspellings);
        Ok(warnings)
    }

    /// A key with its position, or that of the nearest key around it.
    pub fn place(&self, key: &str) -> String {
        let mut enclosing = std::iter::successors(Some(key), |key| key.rfind(['.', '[']).map(|end| &key[..end]));
        match enclosing.find_map(|key| self.positions.get(key)) {
            Some((line, column)) => format!("{key} (line {line}, column {column})"),
            None => key.to_owned(),
        }
    }
}

/// The candidate that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let distance = |candidate: &str| strsim::osa_distance(&word.to_lowercase(), &candidate.to_lowercase());
    let candidates = candidates.into_iter().filter(|candidate| word.len() <= 2 * candidate.len());
    candidates.min_by_key(|candidate| distance(candidate)).filter(|best| distance(best) <= word.len() / 3)
}

pub(super) fn join(path: &str, key: &str) -> String {
    if path.is_empty() || key.is_empty() { format!("{path}{key}") } else { format!("{path}.{key}") }
}

/// One object of a job file.
#[derive(Clone)]
pub struct Params<'a> {
    path: String,
    object: &'a Map<String, Value>,
    findings: &'a Findings,
}

impl<'a> Params<'a> {
    pub fn path(&self) -> &str {
        &self.path
    }

    /// A key's full name and position. Keep it for errors that only a server can find.
    pub fn place(&self, key: &str) -> String {
        self.findings.place(&join(&self.path, key))
    }

    pub fn error(&self, key: &str, message: impl Display) -> Error {
        Error::user(message).context(self.place(key))
    }

    /// Notes a problem and goes on.
    pub fn refuse(&self, key: &str, message: impl Display) {
        let place = self.place(key);
        let mut problems = self.findings.problems.borrow_mut();
        if problems.len() < MOST_FINDINGS && !problems.iter().any(|(known, _)| *known == place) {
            problems.push((place, self.error(key, message)));
        }
    }

    pub fn warn(&self, key: &str, message: impl Display) {
        let mut warnings = self.findings.warnings.borrow_mut();
        if warnings.len() < MOST_FINDINGS {
            warnings.push(format!("{}: {message}", self.place(key)));
        }
    }

    /// Marks keys that are valid but change nothing in Drover.
    pub fn accept(&self, keys: &[&str]) {
        keys.iter().for_each(|key| self.ask(key, KeyKind::Any));
    }

    /// Getters call each other, so the first kind that says something counts.
    fn ask(&self, key: &str, kind: KeyKind) {
        let mut objects = self.findings.objects.borrow_mut();
        let known = objects.entry(self.path.clone()).or_default().asked.entry(key.to_owned()).or_default();
        if matches!(known, KeyKind::Any) {
            *known = kind;
        }
    }

    /// The value as written. `null` counts as absent.
    pub fn value(&self, key: &str) -> Option<&'a Value> {
        self.accept(&[key]);
        self.object.get(key).filter(|value| !value.is_null())
    }

    /// Text as written, even if empty: a delimiter may be a space.
    pub fn exact_text(&self, key: &str) -> Option<String> {
        self.ask(key, KeyKind::Text);
        self.scalar(key, self.value(key)?)
    }

    /// Text that is not blank.
    pub fn text(&self, key: &str) -> Option<String> {
        self.exact_text(key).filter(|text| !text.trim().is_empty())
    }

    pub fn required_text(&self, key: &str) -> String {
        self.required(key, self.text(key))
    }

    /// Notes that `key` is required if `value` is `None`.
    pub fn required<T: Default>(&self, key: &str, value: Option<T>) -> T {
        value.unwrap_or_else(|| {
            self.refuse(key, "is required");
            T::default()
        })
    }

    pub fn secret(&self, key: &str) -> Option<Secret> {
        self.exact_text(key).map(Secret::new)
    }

    pub fn number<T: FromStr>(&self, key: &str) -> Option<T> {
        self.ask(key, KeyKind::Number);
        let text = self.text(key)?;
        let number = text.trim().trim_end_matches(".0").parse().ok();
        if number.is_none() {
            self.refuse(key, format!("{text:?} is not a number in the range that this key takes"));
        }
        number
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        self.ask(key, KeyKind::Flag);
        self.choice(key, &[("true", true), ("false", false)])
    }

    /// One of a few words, in any case.
    pub fn choice<T: Clone>(&self, key: &str, choices: &[(&str, T)]) -> Option<T> {
        let words: Vec<String> = choices.iter().map(|(word, _)| (*word).to_owned()).collect();
        self.ask(key, KeyKind::Choice(words.clone()));
        let text = self.text(key)?;
        let chosen = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text.trim()));
        if chosen.is_none() {
            self.refuse(key, format!("{text:?} is not one of {}", words.join(", ")));
        }
        chosen.map(|(_, choice)| choice.clone())
    }

    /// The items of a list, or a lone value as one item.
    pub fn values(&self, key: &str) -> &'a [Value] {
        self.ask(key, KeyKind::List);
        match self.value(key) {
            Some(Value::Array(items)) => items,
            Some(lone) => std::slice::from_ref(lone),
            None => &[],
        }
    }

    /// The texts of a list, without the blank ones.
    pub fn texts(&self, key: &str) -> Vec<String> {
        let texts = self.values(key).iter().filter_map(|item| self.scalar(key, item));
        texts.filter(|text| !text.trim().is_empty()).collect()
    }

    /// An absent object reads as an empty one.
    pub fn object(&self, key: &str) -> Params<'a> {
        self.ask(key, KeyKind::Object);
        self.nested(key, self.value(key))
    }

    pub fn objects(&self, key: &str) -> Vec<Params<'a>> {
        self.ask(key, KeyKind::Objects);
        match self.value(key) {
            Some(Value::Array(items)) => items
                .iter()
                .enumerate()
                .map(|(index, item)| self.nested(&format!("{key}[{index}]"), Some(item)))
                .collect(),
            Some(lone) => vec![self.nested(key, Some(lone))],
            None if self.findings.probing => vec![self.nested(&format!("{key}[0]"), None)],
            None => Vec::new(),
        }
    }

    /// Reads `value`, found at `key` (such as `column[2]`), as an object.
    pub fn nested(&self, key: &str, value: Option<&'a Value>) -> Params<'a> {
        if value.is_some_and(|value| !value.is_object()) {
            self.refuse(key, "must be an object");
        }
        self.findings.params(&join(&self.path, key), value.and_then(Value::as_object).unwrap_or(&EMPTY))
    }

    fn scalar(&self, key: &str, value: &Value) -> Option<String> {
        match value {
            Value::String(text) => Some(text.clone()),
            Value::Null | Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
            Value::Array(_) | Value::Object(_) => {
                self.refuse(key, "must be text or a number");
                None
            }
        }
    }
}

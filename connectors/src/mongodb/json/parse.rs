//! Reads Extended JSON, and the shell's forms that DataX's filters use: bare keys, `'text'`, `/pattern/`, `ISODate("…")`.

use drover_connector_api::convert::{Number, Reason, parse, refusal};
use mongodb::bson::oid::ObjectId;
use mongodb::bson::spec::BinarySubtype;
use mongodb::bson::{Binary, Bson, DateTime, Document, deserialize_from_bson, doc};

/// The server stores nothing deeper.
const MOST_LEVELS: usize = 180;
/// The first keys of objects that stand for one value, and that the library reads.
#[rustfmt::skip]
const RARE_TYPES: [&str; 10] = [
    "$binary", "$uuid", "$timestamp", "$regularExpression", "$minKey", "$maxKey", "$undefined", "$symbol", "$code",
    "$dbPointer",
];

/// Starts a key that only looks like a type's. To any other reader of JSON, it is the same key.
pub const PLAIN_DOLLAR: &str = "\"\\u0024";

type Parsed<T> = Result<T, Reason>;

pub fn value(text: &str) -> Parsed<Bson> {
    let mut scanner = Scanner::new(text);
    let value = scanner.value()?;
    scanner.end().map(|()| value)
}

pub fn document(text: &str) -> Parsed<Document> {
    match value(text)? {
        Bson::Document(document) => Ok(document),
        _ => Err(refusal(text.as_bytes(), "is not a document such as {\"status\": \"paid\"}")),
    }
}

/// A date, or a time that is in UTC unless it has an offset.
pub fn date(text: &str) -> Parsed<Bson> {
    let instant = text.parse::<jiff::Timestamp>().ok().map(|instant| instant.as_nanosecond());
    let clock = || parse::timestamp(text.trim_end_matches('Z').as_bytes()).map(|micros| i128::from(micros) * 1000);
    match instant.or_else(clock) {
        Some(nanos) if nanos % 1_000_000 == 0 => Ok(DateTime::from_millis((nanos / 1_000_000) as i64).into()),
        _ => Err(refusal(text.as_bytes(), "is not a time such as 2024-01-31T08:00:00.123Z")),
    }
}

/// The date, ObjectId or UUID of which this is the text.
pub fn typed(text: &str) -> Option<Bson> {
    let uuid = |bytes: [u8; 16]| Bson::Binary(Binary { subtype: BinarySubtype::Uuid, bytes: bytes.to_vec() });
    let id = || ObjectId::parse_str(text).ok().map(Bson::ObjectId);
    date(text).ok().or_else(id).or_else(|| parse::uuid(text.as_bytes()).map(uuid))
}

/// Whether an object that starts with this key may stand for one value.
pub fn names_type(key: &str) -> bool {
    key.starts_with("$number") || ["$date", "$oid"].contains(&key) || RARE_TYPES.contains(&key)
}

#[derive(Clone, Copy)]
pub struct Scanner<'a> {
    rest: &'a str,
    level: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { rest: text, level: 0 }
    }

    pub fn peek(&mut self) -> Option<char> {
        self.rest = self.rest.trim_start();
        self.rest.chars().next()
    }

    pub fn take(&mut self, symbol: &str) -> bool {
        let after = self.rest.trim_start().strip_prefix(symbol);
        self.rest = after.unwrap_or(self.rest);
        after.is_some()
    }

    pub fn expect(&mut self, symbol: &str) -> Parsed<()> {
        if self.take(symbol) { Ok(()) } else { Err(self.expected(symbol)) }
    }

    pub fn take_while(&mut self, belongs: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest.trim_start();
        let (taken, rest) = rest.split_at(rest.find(|letter| !belongs(letter)).unwrap_or(rest.len()));
        self.rest = rest;
        taken
    }

    /// Empty if none follows.
    pub fn word(&mut self) -> &'a str {
        self.take_while(|letter| letter.is_alphanumeric() || "_$".contains(letter))
    }

    /// Text between two of the character that comes next, which stands for itself when doubled, as in SQL.
    pub fn quoted(&mut self) -> Parsed<String> {
        let (quote, mut text) = (self.peek().unwrap_or_default(), String::new());
        while let Some(inside) = self.rest.strip_prefix(quote) {
            let (part, rest) = inside.split_once(quote).ok_or_else(|| self.expected("a closing quote"))?;
            text.push_str(part);
            text.extend(rest.starts_with(quote).then_some(quote));
            self.rest = rest;
        }
        Ok(text)
    }

    pub fn end(&mut self) -> Parsed<()> {
        if self.peek().is_none() { Ok(()) } else { Err(self.expected("the end")) }
    }

    pub fn expected(&self, what: &str) -> Reason {
        match self.rest.trim() {
            "" => format!("the text ends where {what} is expected"),
            rest => refusal(rest.as_bytes(), format!("stands where {what} is expected")),
        }
    }

    /// Runs `read` one level down.
    pub fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.level >= MOST_LEVELS {
            return Err(format!("it is nested more than {MOST_LEVELS} levels deep"));
        }
        self.level += 1;
        let read = read(self);
        self.level -= 1;
        read
    }

    pub fn value(&mut self) -> Parsed<Bson> {
        match self.peek() {
            Some('{') if self.rest[1..].starts_with(PLAIN_DOLLAR) => self.nested(Self::fields).map(Bson::Document),
            Some('{') => self.nested(Self::fields).and_then(unwrapped),
            Some('[') => self.nested(|scanner| scanner.values("[", "]")).map(Bson::Array),
            Some('"' | '\'') => self.string().map(Bson::String),
            Some('/') => self.regex(),
            Some('-' | '0'..='9') => number(self.take_while(|c| c.is_ascii_digit() || "+-.eE".contains(c))),
            _ => self.named(),
        }
    }

    fn fields(&mut self) -> Parsed<Document> {
        let mut fields = Document::new();
        self.expect("{")?;
        while !self.take("}") {
            if !fields.is_empty() {
                self.expect(",")?;
            }
            let name = match self.peek() {
                Some('"' | '\'') => self.string()?,
                _ => Some(self.word().to_owned())
                    .filter(|word| !word.is_empty())
                    .ok_or_else(|| self.expected("a key"))?,
            };
            if fields.contains_key(&name) || name.contains('\0') {
                return Err(refusal(name.as_bytes(), "stands twice as a key, or has a zero byte"));
            }
            self.expect(":")?;
            fields.insert(name, self.value()?);
        }
        Ok(fields)
    }

    fn values(&mut self, opening: &str, closing: &str) -> Parsed<Vec<Bson>> {
        let mut values = Vec::new();
        self.expect(opening)?;
        while !self.take(closing) {
            if !values.is_empty() {
                self.expect(",")?;
            }
            values.push(self.value()?);
        }
        Ok(values)
    }

    /// The text up to the next of the first character that has no backslash before it.
    fn enclosed(&mut self) -> Parsed<&'a str> {
        let (bytes, mut end) = (self.rest.as_bytes(), 1);
        while *bytes.get(end).ok_or_else(|| self.expected("a closing quote"))? != bytes[0] {
            end += if bytes[end] == b'\\' { 2 } else { 1 };
        }
        let inside = &self.rest[1..end];
        self.rest = &self.rest[end + 1..];
        Ok(inside)
    }

    fn string(&mut self) -> Parsed<String> {
        let inside = self.enclosed()?;
        if !inside.contains('\\') {
            return Ok(inside.to_owned());
        }
        let (mut json, mut letters) = (String::from('"'), inside.chars());
        while let Some(letter) = letters.next() {
            match (letter, (letter == '\\').then(|| letters.next()).flatten()) {
                (_, Some('\'')) => json.push('\''),
                ('"', _) => json.push_str("\\\""),
                (_, escaped) => json.extend([letter].into_iter().chain(escaped)),
            }
        }
        json.push('"');
        serde_json::from_str(&json).map_err(|_| refusal(inside.as_bytes(), "has an escape that JSON lacks"))
    }

    fn regex(&mut self) -> Parsed<Bson> {
        let (pattern, options) = (self.enclosed()?, self.word());
        unwrapped(doc! {"$regularExpression": {"pattern": pattern, "options": options}})
    }

    fn named(&mut self) -> Parsed<Bson> {
        let start = *self;
        let key = match self.word() {
            "true" => return Ok(true.into()),
            "false" => return Ok(false.into()),
            "null" => return Ok(Bson::Null),
            "new" => return self.nested(Self::named),
            "ISODate" | "Date" => "$date",
            "ObjectId" => "$oid",
            "UUID" => "$uuid",
            "NumberInt" => "$numberInt",
            "NumberLong" => "$numberLong",
            "NumberDecimal" => "$numberDecimal",
            _ => return Err(start.expected("a value")),
        };
        let argument = match &self.nested(|scanner| scanner.values("(", ")"))?[..] {
            [number @ (Bson::Int32(_) | Bson::Int64(_) | Bson::Double(_))] if key != "$date" => {
                number.to_string().into()
            }
            [argument] => argument.clone(),
            _ => return Err(start.expected("a call with one argument")),
        };
        unwrapped(doc! {key: argument})
    }
}

/// The narrowest type that holds all its digits.
fn number(text: &str) -> Parsed<Bson> {
    if let Ok(whole) = text.parse::<i64>() {
        return Ok(i32::try_from(whole).map_or(Bson::Int64(whole), Bson::Int32));
    }
    let written = Number::scan(text.as_bytes()).ok_or_else(|| refusal(text.as_bytes(), "is not a number"))?;
    let is_exact = |float: &f64| {
        float.is_normal() && text.len() <= 15
            || Number::scan(format!("{float:e}").as_bytes()).is_some_and(|back| back.compare(&written).is_eq())
    };
    let double = text.parse().ok().filter(is_exact).map(Bson::Double);
    let number = double.or_else(|| text.parse().ok().map(Bson::Decimal128));
    number.ok_or_else(|| refusal(text.as_bytes(), "has more digits than BSON's numbers hold"))
}

/// The value that an object such as `{"$oid": "…"}` stands for, or else the object.
fn unwrapped(fields: Document) -> Parsed<Bson> {
    let most_keys = if fields.contains_key("$scope") { 2 } else { 1 };
    let first = fields.iter().next().filter(|(key, _)| key.starts_with('$') && fields.len() <= most_keys);
    let Some((key, inner)) = first else { return Ok(fields.into()) };
    let value = match (key.as_str(), inner) {
        ("$date", Bson::String(text)) => return date(text),
        ("$date", Bson::Int32(millis)) => Some(DateTime::from_millis(i64::from(*millis)).into()),
        ("$date", Bson::Int64(millis)) => Some(DateTime::from_millis(*millis).into()),
        ("$oid", Bson::String(text)) => ObjectId::parse_str(text).ok().map(Bson::ObjectId),
        ("$numberInt", Bson::String(text)) => text.parse().ok().map(Bson::Int32),
        ("$numberLong", Bson::String(text)) => text.parse().ok().map(Bson::Int64),
        ("$numberDouble", Bson::String(text)) => text.parse().ok().map(Bson::Double),
        ("$numberDecimal", Bson::String(text)) => text.parse().ok().map(Bson::Decimal128),
        (key, _) if RARE_TYPES.contains(&key) => deserialize_from_bson(Bson::Document(fields.clone())).ok(),
        _ => return Ok(fields.into()),
    };
    value.ok_or_else(|| refusal(inner.to_string().as_bytes(), format!("is not a value for {key}")))
}

//! What a source says of its SQL, what a target writes, and the functions by which the two meet.

use sqlparser::dialect::Dialect;
use sqlparser::tokenizer::Token;

use super::{Kind, Value};
use crate::schema::Type;

/// The parser binds `XOR` more tightly than comparisons, where it belongs between `AND` and `OR`. So a language writes it
/// as `OR`, this placeholder, and `OR`.
pub const XOR: &str = "$xor";

/// The SQL of one source, as its server writes it back.
pub struct Language {
    pub dialect: fn() -> Box<dyn Dialect>,
    /// Rewrites what the parser does not know. The tokens have no white space.
    pub prepare: fn(Vec<Token>) -> Vec<Token>,
    /// By its name in lower case.
    pub function: fn(&str) -> Option<Function>,
    /// The type of a cast, by its name in lower case.
    pub cast_type: fn(&str) -> Option<Type>,
    /// The same regular expression as [`Function::Matches`] takes it.
    pub pattern: fn(&str) -> Option<String>,
    pub division: Division,
    /// True is 1, in arithmetic and as text.
    pub has_numeric_booleans: bool,
    /// Texts that come from no column are compared without regard to case.
    pub ignores_case_of_constants: bool,
    /// `''` is NULL.
    pub has_no_empty_text: bool,
    /// A backslash escapes in a pattern of `LIKE`.
    pub escapes_in_like: bool,
    /// NULL sorts below all values.
    pub sorts_null_first: bool,
    /// A view names each column with its table, so that a bare name is that of a result.
    pub qualifies_columns: bool,
}

/// What `/` does with integers and decimals.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Division {
    /// The quotient shows four more decimals than the dividend has, and is NULL for a divisor of zero.
    FourMoreDecimals(Rounding),
    /// Integers give an integer. Other quotients have the server's own number of digits.
    Truncating,
    /// All quotients have the server's own number of digits.
    Unspecified,
}

/// From when on a quotient has only the decimals that it shows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rounding {
    AtOnce,
    WhenCompared,
    WhenShown,
}

/// The SQL of one target. It has the standard's operators, `CASE`, `COALESCE` and aggregates.
pub trait Spelling: Sync {
    fn quote(&self, name: &str) -> String;

    /// Bytes are given in hexadecimal, and all else as it is usually written. `None` if the target has no such value.
    fn constant(&self, text: &str, kind: Kind) -> Option<String>;

    /// SQL that needs no parentheses around it. `None` if the target has nothing that does the same.
    fn call(&self, function: &Function, arguments: &[Value]) -> Option<String>;

    /// Whether its columns ignore case where the source's do. It then has `IgnoringCase` and `HeedingCase`.
    fn has_caseless_text(&self) -> bool;
}

/// Unless it is said otherwise, each gives NULL if an argument is NULL, and heeds case.
#[derive(Clone, Debug, PartialEq)]
pub enum Function {
    /// To the same value of another kind, or to its usual text. A date loses its time of day.
    Convert(Kind),
    /// The same text, for comparisons that ignore case.
    IgnoringCase,
    /// The same text, from a column that ignores case.
    HeedingCase,
    /// Two values are equal, or both NULL.
    IsSame,
    Coalesce,
    NullIf,
    If,
    Least,
    Greatest,

    Concat,
    /// Joins the other arguments by the first, and passes over those that are NULL.
    ConcatWith,
    Upper,
    Lower,
    Characters,
    /// The length of bytes, or of text in UTF-8.
    Octets,
    /// These three take away spaces.
    Trim,
    TrimStart,
    TrimEnd,
    /// The same as `TrimEnd`, but only for comparing. Where empty text is NULL, it may leave a space.
    Unpadded,
    /// Positions start at 1, and no count is negative.
    Left,
    Right,
    Substring,
    Replace,
    /// Of text in UTF-8, in lower-case hexadecimal.
    Md5,
    Unhex,
    /// The 16 bytes of a UUID's text, or of a new one. No target is asked for it.
    UuidBytes,
    /// By a POSIX regular expression, in which `.` is any character and `$` only the end of the text.
    Matches {
        ignores_case: bool,
    },

    Abs,
    Floor,
    Ceiling,
    /// Half away from zero, to the second argument's decimals.
    Round,
    /// The same, towards zero.
    Truncate,
    /// These three give NULL for a divisor of zero. A remainder has the dividend's sign.
    Divide,
    DivideWhole,
    Remainder,
    /// From 0 to below 1.
    Random,

    /// The start of the statement, cut to so many decimals.
    Now(u32),
    /// The same on a clock in UTC.
    UtcNow(u32),
    Today,
    Part(Unit),
    /// The days since a date that is 719,528 days before 1970.
    DayNumber,
    /// The whole seconds from 1970 to an instant.
    Epoch,
    /// Adds so many units to a date or a timestamp. A month that lacks the day gives its last.
    Add(Unit),
    /// By a pattern of `strftime`, which has only `%Y`, `%m`, `%d`, `%H`, `%M` and `%S`.
    FormatTime(String),

    /// A new one each time, as text.
    NewUuid,
    /// Of the sequence that has this name in the target.
    NextValue(String),

    /// The part of a document at a path, or NULL.
    JsonAt(Vec<Step>),
    /// A string's text, and JSON for all other values.
    JsonText,
    /// The text of a string or a number, these two for true and false, and NULL for all other values.
    JsonScalar([&'static str; 2]),
    /// `[]` or `{}`.
    EmptyJson(&'static str),
    IsJson,
    /// An aggregate that joins texts by the second argument.
    JoinAll {
        is_distinct: bool,
        order: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Year,
    Quarter,
    Month,
    Week,
    Day,
    Hour,
    Minute,
    Second,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Key(String),
    /// From 0.
    Item(u32),
}

impl Function {
    /// Whether it may make empty text of text that is not empty.
    pub fn may_leave_nothing(&self) -> bool {
        matches!(self, Self::Trim | Self::TrimStart | Self::TrimEnd | Self::Substring | Self::Replace)
    }
}

impl Unit {
    const ALL: [Self; 8] =
        [Self::Year, Self::Quarter, Self::Month, Self::Week, Self::Day, Self::Hour, Self::Minute, Self::Second];

    /// As SQL has it.
    pub fn name(self) -> String {
        format!("{self:?}").to_uppercase()
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|unit| unit.name().eq_ignore_ascii_case(name.trim_end_matches(['s', 'S'])))
    }

    pub fn is_within_a_day(self) -> bool {
        matches!(self, Self::Hour | Self::Minute | Self::Second)
    }
}

//! What the SQL means that MySQL and MariaDB write back for a schema.

use drover_connector_api::schema::Type;
use drover_connector_api::schema::translation::{Division, Function, Kind, Language, Unit, common_pattern};
use sqlparser::dialect::MySqlDialect;
use sqlparser::tokenizer::Token;

use crate::mysql::database::types::neutral_type;

pub static MYSQL: Language = Language {
    dialect: || Box::new(MySqlDialect {}),
    prepare,
    function,
    cast_type,
    // A dot is no end of a line, and one of those may come before the end.
    pattern: |written| common_pattern(written, "[^\n]", "\n?$"),
    division: Division::FourMoreDecimals { compares_rounded: false },
    has_numeric_booleans: true,
    has_no_empty_text: false,
    escapes_in_like: true,
    sorts_null_first: true,
    qualifies_columns: true,
};

pub static MARIADB: Language = Language {
    function: |name| if name == "json_value" { Some(Function::JsonScalar(["1", "0"])) } else { function(name) },
    division: Division::FourMoreDecimals { compares_rounded: true },
    ..MYSQL
};

/// Takes out what only says that text is in Unicode, and turns the word `MOD` into its sign.
fn prepare(tokens: Vec<Token>) -> Vec<Token> {
    let word = |place: usize| match tokens.get(place) {
        Some(Token::Word(word)) if word.quote_style.is_none() => word.value.to_lowercase(),
        _ => String::new(),
    };
    let is_unicode = |name: &str| ["utf8", "utf8mb3", "utf8mb4"].contains(&name);
    let (mut prepared, mut place) = (Vec::new(), 0);
    while let Some(token) = tokens.get(place) {
        match (word(place).as_str(), tokens.get(place + 1)) {
            (introducer, Some(Token::SingleQuotedString(text)))
                if introducer
                    .strip_prefix('_')
                    .is_some_and(|charset| is_unicode(charset) || text.is_ascii() && charset != "binary") => {}
            ("charset" | "using", _) if is_unicode(&word(place + 1)) => place += 1,
            ("mod", _) => prepared.push(Token::Mod),
            // Its `USING` is taken out, which leaves the text in parentheses.
            ("convert", _) => {}
            _ => prepared.push(token.clone()),
        }
        place += 1;
    }
    prepared
}

fn function(name: &str) -> Option<Function> {
    use Function::*;
    Some(match name {
        "if" => If,
        "ifnull" | "coalesce" => Coalesce,
        "nullif" => NullIf,
        "least" => Least,
        "greatest" => Greatest,
        "concat" => Concat,
        "concat_ws" => ConcatWith,
        "upper" | "ucase" => Upper,
        "lower" | "lcase" => Lower,
        "char_length" => Characters,
        "length" | "octet_length" => Octets,
        "ltrim" => TrimStart,
        "rtrim" => TrimEnd,
        "left" => Left,
        "right" => Right,
        "replace" => Replace,
        "md5" => Md5,
        "unhex" => Unhex,
        "uuid_to_bin" => UuidBytes,
        "regexp_like" => Matches { ignores_case: false },
        "abs" => Abs,
        "ceiling" => Ceiling,
        "round" => Round,
        "truncate" => Truncate,
        "rand" => Random,
        "now" | "current_timestamp" => Now(0),
        "utc_timestamp" => UtcNow(0),
        "curdate" => Today,
        "date" => Convert(Kind::Date),
        "year" | "quarter" | "month" | "hour" | "minute" | "second" => Part(Unit::named(name)?),
        "dayofmonth" => Part(Unit::Day),
        "to_days" => DayNumber,
        "unix_timestamp" => Epoch,
        "date_format" => FormatTime(String::new()),
        "uuid" => NewUuid,
        "nextval" => NextValue(String::new()),
        "json_extract" => JsonAt(Vec::new()),
        "json_unquote" => JsonText,
        "json_array" => EmptyJson("[]"),
        "json_object" => EmptyJson("{}"),
        "json_valid" => IsJson,
        _ => return None,
    })
}

fn cast_type(name: &str) -> Option<Type> {
    match name.split('(').next()? {
        "signed" => Some(Type::Int64),
        "char" | "decimal" | "double" | "date" | "datetime" | "json" => Some(neutral_type(&name.replace(' ', ""))),
        "timestamp" => Some(Type::Timestamp(None)),
        _ => None,
    }
}

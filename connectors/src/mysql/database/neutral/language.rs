//! What the SQL means that MySQL and MariaDB write back for a schema.

use drover_common::Result;
use drover_connector_api::schema::Type;
use drover_connector_api::schema::translation::{
    Division, Function, Kind, Language, Rounding, Unit, XOR, common_pattern,
};
use sqlparser::dialect::MySqlDialect;
use sqlparser::tokenizer::Token;

use crate::mysql::database::types::neutral_type;
use crate::mysql::database::{Catalog, value};

static MYSQL: Language = Language {
    dialect: || Box::new(MySqlDialect {}),
    prepare,
    function,
    cast_type,
    // A dot is no end of a line, and one of those may come before the end.
    pattern: |written| common_pattern(written, "[^\n]", "\n?$"),
    division: Division::FourMoreDecimals(Rounding::WhenShown),
    has_numeric_booleans: true,
    ignores_case_of_constants: true,
    has_no_empty_text: false,
    escapes_in_like: true,
    sorts_null_first: true,
    qualifies_columns: true,
};

/// Its regular expressions are POSIX's, and take each byte for a character.
static MYSQL_5: Language = Language {
    pattern: |written| {
        let counts_bytes = written.replace(r"\.", "").replace(".+", "").replace(".*", "").contains('.');
        let is_alike = written.is_ascii() && !counts_bytes && !written.contains("[^") && !written.contains(r"\d");
        common_pattern(written, ".", "$").filter(|_| is_alike)
    },
    ..MYSQL
};

static MYSQL_THAT_ROUNDS: Language = Language { division: Division::FourMoreDecimals(Rounding::AtOnce), ..MYSQL };

pub async fn of(source: &mut Catalog) -> Result<&'static Language> {
    let sql =
        "SELECT CASE WHEN VERSION() LIKE '5.%' THEN 'old' WHEN CAST(1 / 3 * 3 AS DECIMAL(5,4)) < 1 THEN 'rounds' END";
    Ok(match value(&mut source.connection, sql).await?.as_str() {
        _ if source.is_mariadb => &MARIADB,
        "old" => &MYSQL_5,
        "rounds" => &MYSQL_THAT_ROUNDS,
        _ => &MYSQL,
    })
}

static MARIADB: Language = Language {
    function: |name| if name == "json_value" { Some(Function::JsonScalar(["1", "0"])) } else { function(name) },
    division: Division::FourMoreDecimals(Rounding::WhenCompared),
    ..MYSQL
};

/// Takes out what only says that text is in Unicode, and rewrites `MOD`, `XOR` and `!`.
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
            ("xor", _) => {
                prepared.extend([
                    Token::make_keyword("OR"),
                    Token::Placeholder(XOR.to_owned()),
                    Token::make_keyword("OR"),
                ]);
            }
            ("mod", _) => prepared.push(Token::Mod),
            // Its `USING` is taken out, which leaves the text in parentheses.
            ("convert", _) => {}
            _ => prepared.push(token.clone()),
        }
        place += 1;
    }
    spell_out_not(prepared)
}

/// MariaDB writes `!` before a name, a call or parentheses, which it binds more tightly than `NOT` would.
fn spell_out_not(mut tokens: Vec<Token>) -> Vec<Token> {
    while let Some(sign) = tokens.iter().rposition(|token| *token == Token::ExclamationMark) {
        let (mut end, mut depth) = (sign + 1, 0);
        while let Some(token) = tokens.get(end) {
            depth += i32::from(*token == Token::LParen) - i32::from(*token == Token::RParen);
            end += 1;
            let goes_on = *token == Token::Period
                || matches!((token, tokens.get(end)), (Token::Word(_), Some(Token::Period | Token::LParen)));
            if depth <= 0 && !goes_on {
                break;
            }
        }
        tokens.insert(end, Token::RParen);
        tokens.splice(sign..=sign, [Token::LParen, Token::make_keyword("NOT")]);
    }
    tokens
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

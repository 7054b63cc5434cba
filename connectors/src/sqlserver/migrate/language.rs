//! What the SQL means that SQL Server writes back for defaults, checks, filters and computed columns.

use drover_connector_api::schema::translation::{Division, Function, Language, Unit};
use sqlparser::dialect::MsSqlDialect;
use sqlparser::tokenizer::Token;

pub static TRANSACT_SQL: Language = Language {
    dialect: || Box::new(MsSqlDialect {}),
    prepare,
    function,
    // Its casts cut and round otherwise than those of other systems.
    cast_type: |_| None,
    pattern: |_| None,
    division: Division::Truncating,
    has_numeric_booleans: true,
    ignores_case_of_constants: true,
    has_no_empty_text: false,
    escapes_in_like: false,
    sorts_null_first: true,
    qualifies_columns: false,
};

/// Stands for `LEN` once its argument has lost the spaces at its end, which `LEN` does not count.
const CHARACTERS: &str = "characters";

/// Takes the `N` off texts, and turns `LEN`, `DATEPART` and `NEXT VALUE FOR` into calls that the translator knows.
fn prepare(tokens: Vec<Token>) -> Vec<Token> {
    use Token::{Comma, LParen, Period, RParen};
    let is = |token: &Token, name: &str| matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(name));
    let call = |name: &str, argument: &[Token]| [&[Token::make_word(name, None), LParen], argument, &[RParen]].concat();
    let plain =
        |token| if let Token::NationalStringLiteral(text) = token { Token::SingleQuotedString(text) } else { token };
    let tokens: Vec<Token> = tokens.into_iter().map(plain).collect();
    let (mut prepared, mut rest) = (Vec::new(), &tokens[..]);
    while let Some(first) = rest.first() {
        let (written, length) = match rest {
            [_, LParen, column, RParen, ..] if is(first, "len") => {
                (call(CHARACTERS, &call("rtrim", std::slice::from_ref(column))), 4)
            }
            [_, LParen, unit, Comma, column, RParen, ..]
                if is(first, "datepart") && ["year", "month", "day"].iter().any(|name| is(unit, name)) =>
            {
                (call(&unit.to_string(), std::slice::from_ref(column)), 6)
            }
            [_, value, _, _, Period, _, ..] if is(first, "next") && is(value, "value") => {
                (call("nextval", &rest[3..6]), 6)
            }
            // `[a-z]` is a set of characters here and in no other system, so that pattern is made an unknown call.
            [_, pattern @ Token::SingleQuotedString(text), ..] if is(first, "like") && text.contains('[') => {
                ([vec![first.clone()], call("pattern_with_a_set", std::slice::from_ref(pattern))].concat(), 2)
            }
            _ => (vec![first.clone()], 1),
        };
        prepared.extend(written);
        rest = &rest[length..];
    }
    prepared
}

fn function(name: &str) -> Option<Function> {
    use Function::*;
    Some(match name {
        "isnull" | "coalesce" => Coalesce,
        "nullif" => NullIf,
        "upper" => Upper,
        "lower" => Lower,
        "ltrim" => TrimStart,
        "rtrim" => TrimEnd,
        "left" => Left,
        "right" => Right,
        CHARACTERS => Characters,
        "abs" => Abs,
        "year" | "month" | "day" => Part(Unit::named(name)?),
        "getdate" | "current_timestamp" => Now(3),
        "sysdatetime" | "sysdatetimeoffset" => Now(6),
        "getutcdate" => UtcNow(3),
        "sysutcdatetime" => UtcNow(6),
        "newid" | "newsequentialid" => NewUuid,
        "nextval" => NextValue(String::new()),
        _ => return None,
    })
}

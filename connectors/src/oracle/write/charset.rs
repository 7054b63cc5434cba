//! Which texts a database can hold. Oracle would store a question mark for a character that it lacks.

use drover_common::Result;
use drover_connector_api::database::Probe;
use encoding_rs::Encoding;

const ENCODINGS: [(&str, &Encoding); 12] = [
    ("ZHS16GBK", &encoding_rs::GBK_INIT),
    ("ZHS32GB18030", &encoding_rs::GB18030_INIT),
    ("ZHT16MSWIN950", &encoding_rs::BIG5_INIT),
    ("JA16SJISTILDE", &encoding_rs::SHIFT_JIS_INIT),
    ("KO16MSWIN949", &encoding_rs::EUC_KR_INIT),
    ("WE8MSWIN1252", &encoding_rs::WINDOWS_1252_INIT),
    ("EE8MSWIN1250", &encoding_rs::WINDOWS_1250_INIT),
    ("CL8MSWIN1251", &encoding_rs::WINDOWS_1251_INIT),
    ("AR8MSWIN1256", &encoding_rs::WINDOWS_1256_INIT),
    ("TR8MSWIN1254", &encoding_rs::WINDOWS_1254_INIT),
    ("EE8ISO8859P2", &encoding_rs::ISO_8859_2_INIT),
    ("WE8ISO8859P15", &encoding_rs::ISO_8859_15_INIT),
];

#[derive(Clone)]
pub struct Charset {
    name: String,
    repertoire: Repertoire,
}

#[derive(Clone, Copy)]
enum Repertoire {
    Unicode,
    Latin1,
    Of(&'static Encoding),
    /// All that is sure of another character set.
    Ascii,
}

impl Charset {
    pub async fn of_database(probe: &mut Probe<'_>) -> Result<Self> {
        let query = "SELECT value FROM nls_database_parameters WHERE parameter = 'NLS_CHARACTERSET'";
        Ok(Self::named(probe.value(query.to_owned()).await?.unwrap_or_default()))
    }

    fn named(name: String) -> Self {
        let repertoire = match name.as_str() {
            "AL32UTF8" | "UTF8" => Repertoire::Unicode,
            "WE8ISO8859P1" => Repertoire::Latin1,
            _ => ENCODINGS
                .iter()
                .find(|(known, _)| *known == name)
                .map_or(Repertoire::Ascii, |one| Repertoire::Of(one.1)),
        };
        Self { name, repertoire }
    }

    /// Why it cannot hold the text.
    pub fn refusal(&self, text: &str) -> Option<String> {
        let holds = match self.repertoire {
            Repertoire::Unicode => true,
            Repertoire::Latin1 => text.chars().all(|character| u8::try_from(character).is_ok()),
            // What an encoding lacks or approximates comes back as something else.
            Repertoire::Of(encoding) => encoding.decode_without_bom_handling(&encoding.encode(text).0).0 == text,
            Repertoire::Ascii => text.is_ascii(),
        };
        (!holds).then(|| format!("has a character that the database's {} is not known to have", self.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_refused_unless_the_character_set_has_all_of_it() {
        for (name, held, refused) in [("ZHS16GBK", "数据", "😀"), ("WE8ISO8859P1", "é", "€"), ("US7ASCII", "a", "é")]
        {
            let charset = Charset::named(name.to_owned());
            assert!(charset.refusal(held).is_none() && charset.refusal(refused).is_some(), "{name}");
        }
    }
}

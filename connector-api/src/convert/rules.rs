//! How dates and bytes become text and back: the job's `common.column`.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::datatypes::Field;
use drover_common::job::ColumnSettings;
use drover_common::{Error, Result};
use encoding_rs::Encoding;

use super::pattern::Pattern;
use super::temporal::{Kind, Point};
use super::types::is_on_server_clock;
use super::{Zone, parse};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BytesFormat {
    /// The bytes are text in this encoding.
    Text(&'static Encoding),
    /// `\x0aff`, as in PostgreSQL.
    Hex,
    Base64,
}

/// By default dates are ISO, with a fraction only if it is not zero, and bytes are UTF-8 text.
#[derive(Clone, Debug)]
pub struct Rules {
    pub(super) zone: Option<Zone>,
    /// The zone is `defaultTimeZone`: that of the launcher, and not of the job.
    zone_is_default: bool,
    pub(super) bytes: BytesFormat,
    /// Whether an instant is printed with its offset.
    pub(super) offsets: bool,
    datetime: Option<Arc<Pattern>>,
    date: Option<Arc<Pattern>>,
    time: Option<Arc<Pattern>>,
    /// What is tried after those three. `None` if one pattern was given for everything.
    extra: Option<Arc<[Pattern]>>,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            zone: None,
            zone_is_default: false,
            bytes: BytesFormat::Text(encoding_rs::UTF_8),
            offsets: false,
            datetime: None,
            date: None,
            time: None,
            extra: Some(Pattern::new("yyyyMMdd").into_iter().collect()),
        }
    }
}

impl Rules {
    pub fn new(settings: &ColumnSettings) -> Result<Self> {
        let at = |key: &'static str| move |error: Error| error.context(format!("common.column.{key}"));
        let pattern = |text: &Option<String>| text.as_deref().map(|text| Pattern::new(text).map(Arc::new)).transpose();
        let mut rules = Self {
            zone: settings.time_zone.as_deref().map(Zone::new).transpose().map_err(at("timeZone"))?,
            zone_is_default: settings.zone_is_default,
            datetime: pattern(&settings.datetime_format).map_err(at("datetimeFormat"))?,
            date: pattern(&settings.date_format).map_err(at("dateFormat"))?,
            time: pattern(&settings.time_format).map_err(at("timeFormat"))?,
            ..Self::default()
        };
        if let Some(formats) = &settings.extra_formats {
            let patterns: Result<_> = formats.iter().map(|text| Pattern::new(text)).collect();
            rules.extra = Some(patterns.map_err(at("extraFormats"))?);
        }
        if let Some(label) = &settings.encoding {
            let encoding = Encoding::for_label(label.as_bytes()).filter(|known| known.output_encoding() == *known);
            let unknown = || at("encoding")(Error::user(format!("{label:?} is not an encoding like UTF-8 or GBK")));
            rules.bytes = BytesFormat::Text(encoding.ok_or_else(unknown)?);
        }
        Ok(rules)
    }

    /// Text that loses nothing, and that PostgreSQL reads: instants in UTC with `+00`, bytes in hex.
    pub fn exact() -> Self {
        Self { zone: Some(Zone::utc()), bytes: BytesFormat::Hex, offsets: true, ..Self::default() }
    }

    /// [`Rules::exact`], but in these rules' zone.
    pub fn exact_in_zone(&self) -> Self {
        Self { zone: self.zone.clone(), zone_is_default: self.zone_is_default, ..Self::exact() }
    }

    /// One Java pattern, and no other, for dates, times and timestamps alike.
    pub fn with_pattern(self, pattern: &str) -> Result<Self> {
        let pattern = Some(Arc::new(Pattern::new(pattern)?));
        Ok(Self { datetime: pattern.clone(), date: pattern.clone(), time: pattern, extra: None, ..self })
    }

    pub fn with_bytes(self, bytes: BytesFormat) -> Self {
        Self { bytes, ..self }
    }

    /// The job's zone. Without one, a conversion uses the zone in the instant's type.
    pub fn zone(&self) -> Option<&Zone> {
        self.zone.as_ref()
    }

    /// The zone, if the job itself names it.
    pub fn stated_zone(&self) -> Option<&Zone> {
        self.zone().filter(|_| !self.zone_is_default)
    }

    /// These rules for instants that keep to their server's clock unless the job itself names a zone.
    pub fn on_server_clock(&self) -> Self {
        Self { zone: self.stated_zone().cloned(), zone_is_default: false, ..self.clone() }
    }

    /// These rules as they apply to one column of a source.
    pub fn for_field(&self, field: &Field) -> Cow<'_, Self> {
        match self.zone_is_default && is_on_server_clock(field) {
            true => Cow::Owned(self.on_server_clock()),
            false => Cow::Borrowed(self),
        }
    }

    pub(super) fn pattern(&self, kind: Kind) -> Option<Arc<Pattern>> {
        match kind {
            Kind::Date => self.date.clone(),
            Kind::Time => self.time.clone(),
            Kind::DateTime => self.datetime.clone(),
        }
    }

    #[inline]
    pub(super) fn read_point(&self, text: &[u8]) -> Option<Point> {
        let given = [&self.datetime, &self.date, &self.time].into_iter().flatten().find_map(|given| given.parse(text));
        given.or_else(|| {
            let extra = self.extra.as_ref()?;
            parse::point(text).or_else(|| extra.iter().find_map(|pattern| pattern.parse(text)))
        })
    }

    /// Whether `read_point` tries the ISO forms before any pattern.
    pub(super) fn reads_iso_first(&self) -> bool {
        self.extra.is_some() && [&self.datetime, &self.date, &self.time].iter().all(|given| given.is_none())
    }

    /// The end of the message about a text that `read_point` refused.
    pub(super) fn expected_form(&self) -> String {
        match (&self.extra, &self.datetime) {
            (None, Some(pattern)) => format!(" of the form {}", pattern.text()),
            _ => String::new(),
        }
    }
}

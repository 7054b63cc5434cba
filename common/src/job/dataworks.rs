//! Reads the job format of DataWorks, version 2.0.

use super::settings::{self, positive, set_channels};
use super::{Job, Params, Plugin, Settings};
use crate::Result;

pub fn read(root: &Params) -> Result<Job> {
    root.accept(&["type", "extend"]);
    if root.text("version").is_some_and(|version| !matches!(version.trim(), "2" | "2.0")) {
        root.refuse("version", "Drover reads version 2.0");
    }
    let settings = read_settings(root);
    let steps = root.objects("steps");
    let categories: Vec<_> = steps.iter().map(category).collect();
    let names: Vec<_> = steps.iter().map(|step| step.text("name")).collect();
    let plugins: Vec<_> = steps.iter().zip(&categories).map(|(step, category)| plugin(step, category)).collect();
    let hops = root.object("order").objects("hops");
    let ends: Vec<_> = hops.iter().map(|hop| [hop.text("from"), hop.text("to")]).collect();
    let only = |wanted| match (0..steps.len()).filter(|&place| categories[place] == wanted).collect::<Vec<_>>()[..] {
        [place] => Ok(place),
        ref found => Err(root.error("steps", format!("needs one {wanted}, but has {}", found.len()))),
    };
    let (reader, writer) = (only("reader")?, only("writer")?);
    let is_backwards =
        |[from, to]: &[Option<String>; 2]| from != to && (*from == names[writer] || *to == names[reader]);
    for (hop, _) in hops.iter().zip(&ends).filter(|(_, ends)| ends.iter().all(Option::is_some) && is_backwards(ends)) {
        hop.refuse("", "must lead from the reader to the writer");
    }
    let (reader, writer) = (plugins[reader].clone(), plugins[writer].clone());
    Ok(Job { reader, writer, transformers: Vec::new(), sync: None, settings, positions: Default::default() })
}

fn category(step: &Params) -> &'static str {
    step.required("category", step.choice("category", &[("reader", "reader"), ("writer", "writer")]))
}

fn plugin(step: &Params, category: &str) -> Plugin {
    step.accept(&["copies", "gui"]);
    let system = step.required_text("stepType").trim().to_lowercase();
    Plugin::read(format!("{system}{category}"), step)
}

fn read_settings(root: &Params) -> Settings {
    let setting = root.object("setting");
    setting.accept(&["jvmOption", "executeMode", "failoverEnable", "locale"]);
    let mut settings = settings::read(root, &setting);
    let (own, shared) = (settings::column(&setting.object("common")), settings.column);
    let zones = [
        (own.zone_is_default, own.time_zone),
        (false, setting.text("timeZone")),
        (shared.zone_is_default, shared.time_zone),
    ];
    let zones = zones.into_iter().filter(|(_, zone)| zone.is_some());
    // The first that is stated, or else the first default.
    let (zone_is_default, time_zone) = zones.min_by_key(|(is_default, _)| *is_default).unwrap_or_default();
    settings.column = super::ColumnSettings {
        time_zone,
        zone_is_default,
        datetime_format: own.datetime_format.or(shared.datetime_format),
        date_format: own.date_format.or(shared.date_format),
        time_format: own.time_format.or(shared.time_format),
        extra_formats: own.extra_formats.or(shared.extra_formats),
        encoding: own.encoding.or(shared.encoding),
    };
    let speed = setting.object("speed");
    speed.accept(&["dmu", "mbps"]);
    set_channels(&mut settings, positive(&speed, "concurrent"), &speed, "concurrent");
    if speed.flag("throttle") == Some(true) {
        let bytes = speed.number::<f64>("mbps").map(|megabytes| (megabytes * 1024.0 * 1024.0) as u64);
        settings.job_rate.bytes = bytes.filter(|&bytes| bytes > 0);
        if settings.job_rate.bytes.is_none() {
            speed.refuse("mbps", "must be above 0, since throttle is true");
        }
    }
    settings
}

//! Reads DataX's job format.

use super::settings::{self, positive, rate, set_channels};
use super::{Job, Params, Plugin, Rate, Settings};
use crate::Result;

pub fn read(root: &Params) -> Result<Job> {
    // DataX's own samples have an empty one here.
    if root.value("setting").and_then(|stray| stray.as_object()).is_some_and(|stray| !stray.is_empty()) {
        root.warn("setting", "ignored; it belongs inside job");
    }
    let job = root.object("job");
    let settings = read_settings(root, &job.object("setting"));
    let contents = job.objects("content");
    let [content] = &contents[..] else {
        return Err(match contents.len() {
            0 if root.value("job").is_none() => root.error("job", "is required, or else the steps of a DataWorks job"),
            0 => job.error("content", "is required"),
            count => job.error("content", format!("has {count} entries, but a job runs one; make a job of each")),
        });
    };
    Ok(Job {
        reader: plugin(&content.object("reader")),
        writer: plugin(&content.object("writer")),
        transformers: content.objects("transformer").iter().map(plugin).collect(),
        sync: None,
        settings,
        positions: Default::default(),
    })
}

fn plugin(params: &Params) -> Plugin {
    Plugin::read(params.required_text("name").trim().to_owned(), params)
}

fn read_settings(root: &Params, setting: &Params) -> Settings {
    let mut settings = settings::read(root, setting);
    if setting.value("speed").is_some_and(|speed| !speed.is_object()) {
        return Settings { job_rate: Rate { rows: None, bytes: positive(setting, "speed") }, ..settings };
    }
    let speed = setting.object("speed");
    settings.job_rate = rate(&speed);
    // As in DataX, a job's cap and a channel's cap together say how many channels there are.
    let (job, channel) = (settings.job_rate, settings.channel_rate);
    let caps = [job.bytes.zip(channel.bytes), job.rows.zip(channel.rows)].into_iter().flatten();
    let (by_caps, given) = (caps.map(|(job, channel)| (job / channel).max(1)).min(), positive(&speed, "channel"));
    if let Some((channels, _)) = by_caps.zip(given).filter(|(by_caps, given)| by_caps != given) {
        speed.warn("channel", format!("ignored: the caps on the job and on each channel make it {channels}"));
    }
    set_channels(&mut settings, by_caps.or(given), &speed, if by_caps.is_some() { "" } else { "channel" });
    settings
}

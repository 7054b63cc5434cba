//! Tells the user what a migration leaves behind.

use std::collections::BTreeMap;

/// It travels in one message, and is stored with its job.
const LONGEST_FILE: usize = 2 << 20;

/// What could not be carried over, by the reason.
#[derive(Default)]
pub struct Losses {
    places: BTreeMap<&'static str, Vec<String>>,
    /// By the same reasons and places.
    details: BTreeMap<(&'static str, String), Detail>,
}

struct Detail {
    original: String,
    why: String,
}

impl Losses {
    /// `name` is that of a column, an index or a constraint of the table, or is empty.
    pub fn add(&mut self, what: &'static str, table: &str, name: &str) {
        self.places.entry(what).or_default().push(place(table, name));
    }

    /// The same, with the source's own text for it and the cause, which only the file of leftovers has room for.
    pub fn leave(&mut self, what: &'static str, (table, name): (&str, &str), original: &str, why: &str) {
        self.add(what, table, name);
        self.details.insert((what, place(table, name)), Detail { original: original.to_owned(), why: why.to_owned() });
    }

    pub fn notes(&self) -> impl Iterator<Item = String> {
        self.places.iter().flat_map(|(what, names)| not_carried_over(what, names))
    }

    /// The file of leftovers, which is empty if nothing is lost. It is all comments, so running it changes nothing.
    pub fn leftovers(&self) -> String {
        let mut file = String::new();
        for (what, places) in &self.places {
            file += &format!("\n{}", comment(&format!("==== Not carried over: {what}")));
            for place in places {
                file += &match self.details.get(&(*what, place.clone())) {
                    Some(Detail { original, why }) => {
                        format!("\n{}{}", comment(&format!("{place}: {why}")), comment(original))
                    }
                    None => comment(place),
                };
            }
        }
        if file.len() > LONGEST_FILE {
            file.truncate(file[..file.floor_char_boundary(LONGEST_FILE)].rfind('\n').unwrap_or(0));
            file += &format!(
                "\n\n{}",
                comment("The rest is cut off. Plan fewer tables with --include and --dry-run to see it.")
            );
        }
        if file.is_empty() { file } else { comment("What the target does not do as the source did.") + &file }
    }
}

fn place(table: &str, name: &str) -> String {
    if name.is_empty() { table.to_owned() } else { format!("{table}.{name}") }
}

fn comment(text: &str) -> String {
    text.split(['\n', '\r']).filter(|line| !line.is_empty()).map(|line| format!("-- {line}\n")).collect()
}

/// Notes that name each thing left behind. A note's length is limited, so a long list takes several.
pub fn not_carried_over(what: &str, names: &[String]) -> Vec<String> {
    notes_on(&format!("not carried over, {what}"), names)
}

pub fn notes_on(what: &str, names: &[String]) -> Vec<String> {
    names.chunks(12).map(|names| format!("{what}: {}", names.join(", "))).collect()
}

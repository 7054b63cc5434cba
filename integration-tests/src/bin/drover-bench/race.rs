//! Runs tools in turn on one task, and prints how they compare.

use std::fs;
use std::process::Command;
use std::time::Instant;

use drover_integration_tests::process::{Scratch, output_of};
use drover_integration_tests::{Cluster, tool};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use serde_json::Value;

use crate::Bench;

#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub wall_seconds: f64,
    pub cpu_seconds: f64,
    /// All that the machine spent besides.
    pub servers_cpu_seconds: f64,
    /// Of the tool's largest process.
    pub peak_megabytes: f64,
}

type Runner<'a> = Box<dyn Fn() -> Cost + 'a>;

pub struct Race<'a> {
    bench: &'a Bench,
    title: String,
    reset: Box<dyn Fn() + 'a>,
    check: Box<dyn Fn(&str) + 'a>,
    tools: Vec<(String, Runner<'a>)>,
}

impl<'a> Race<'a> {
    /// `reset` empties the target before each run. `check` gets the tool's name after it, and panics on a wrong copy.
    pub fn new(bench: &'a Bench, title: &str, reset: impl Fn() + 'a, check: impl Fn(&str) + 'a) -> Self {
        Self { bench, title: title.to_owned(), reset: Box::new(reset), check: Box::new(check), tools: Vec::new() }
    }

    /// The others are compared with the first that is added.
    pub fn add(&mut self, name: &str, run: impl Fn() -> Cost + 'a) -> &mut Self {
        if self.bench.tools.is_empty() || self.bench.tools.iter().any(|wanted| name.contains(wanted)) {
            self.tools.push((name.to_owned(), Box::new(run)));
        }
        self
    }

    pub fn drover_run(&mut self, name: &str, job: Value) -> &mut Self {
        let drover = &self.bench.drover;
        self.add(name, move || measure(&drover.command(&["run", drover.save(&job)])))
    }

    /// Through etcd, a coordinator and a worker, whose CPU all counts.
    pub fn drover_cluster(&mut self, name: &str, job: Value) -> &mut Self {
        self.add(name, move || {
            let mut cluster = Cluster::start_with(1, &[]);
            cluster.add_worker_with(4, None, std::env::temp_dir());
            let processes = [cluster.etcd.daemon.id(), cluster.coordinators[0].id(), cluster.workers[0].id()];
            let cpu = || processes.iter().map(|&process| cpu_seconds_of(process)).sum::<f64>();
            let before = cpu();
            let client = measure(&cluster.command(&["submit", cluster.user.save(&job), "--wait"]));
            let daemons = cpu() - before;
            Cost {
                cpu_seconds: client.cpu_seconds + daemons,
                servers_cpu_seconds: client.servers_cpu_seconds - daemons,
                peak_megabytes: peak_megabytes_of(processes[2]),
                ..client
            }
        })
    }

    /// DataX, if `DATAX_HOME` names one.
    pub fn datax(&mut self, job: Value) -> &mut Self {
        let Some(home) = std::env::var_os("DATAX_HOME") else { return self };
        let drover = &self.bench.drover;
        self.add("DataX", move || {
            let launcher = std::path::Path::new(&home).join("bin/datax.py");
            measure(Command::new("python3").arg(launcher).arg(drover.home.join(drover.save(&job))))
        })
    }

    /// A bash script, which fails if any of its commands does.
    pub fn script(&mut self, name: &str, script: String) -> &mut Self {
        self.add(name, move || measure(Command::new("bash").args(["-euo", "pipefail", "-c", &script])))
    }

    pub fn run(&self) {
        let mut runs = vec![Vec::new(); self.tools.len()];
        // Turn by turn, so that a drift in the machine's speed hits all alike, and each time after another tool.
        let rng = &mut SmallRng::seed_from_u64(1);
        for _ in 0..self.bench.runs {
            let mut turns: Vec<_> = self.tools.iter().zip(&mut runs).collect();
            turns.shuffle(rng);
            for ((name, run), runs) in turns {
                (self.reset)();
                runs.push(run());
                (self.check)(name);
            }
        }
        println!("\n### {}\n", self.title);
        println!("| Tool | Wall s | Tool's CPU s | Servers' CPU s | Peak MB | Wall, as a multiple of the first |");
        println!("|---|--:|--:|--:|--:|--:|");
        let mut first = None;
        for ((name, _), runs) in self.tools.iter().zip(runs) {
            let median = |of: fn(&Cost) -> f64| median(runs.iter().map(of));
            let (wall, cpu, peak) =
                (median(|cost| cost.wall_seconds), median(|cost| cost.cpu_seconds), median(|cost| cost.peak_megabytes));
            let (servers, multiple) = (median(|cost| cost.servers_cpu_seconds), wall / *first.get_or_insert(wall));
            let digits = if wall < 1.0 { 3 } else { 2 };
            println!("| {name} | {wall:.digits$} | {cpu:.2} | {servers:.2} | {peak:.0} | {multiple:.2} |");
        }
    }
}

pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Runs a command under GNU time, which counts its children too.
pub fn measure(command: &Command) -> Cost {
    let scratch = Scratch::default();
    let report = scratch.join("time");
    let mut timed = Command::new(tool("time"));
    timed.args(["-f", "%U %S %M", "-o"]).arg(&report).arg(command.get_program()).args(command.get_args());
    timed.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    timed.current_dir(command.get_current_dir().unwrap_or(&scratch));
    let (busy_before, started) = (machine_cpu_seconds(), Instant::now());
    output_of(&mut timed);
    let (wall_seconds, busy) = (started.elapsed().as_secs_f64(), machine_cpu_seconds() - busy_before);
    let figures: Vec<f64> =
        fs::read_to_string(report).unwrap().split_whitespace().map(|figure| figure.parse().unwrap()).collect();
    let cpu_seconds = figures[0] + figures[1];
    Cost { wall_seconds, cpu_seconds, servers_cpu_seconds: busy - cpu_seconds, peak_megabytes: figures[2] / 1024.0 }
}

/// The ticks in user code, the kernel and interrupts, on all cores.
fn machine_cpu_seconds() -> f64 {
    let stat = fs::read_to_string("/proc/stat").unwrap();
    let ticks: Vec<f64> = stat.split_whitespace().skip(1).take(7).map(|ticks| ticks.parse().unwrap()).collect();
    [0, 1, 2, 5, 6].iter().map(|&field| ticks[field]).sum::<f64>() / 100.0
}

/// A script that runs all the pipelines at once, and fails if any does.
pub fn in_parallel(pipelines: impl IntoIterator<Item = String>) -> String {
    let started: String = pipelines.into_iter().map(|pipeline| format!("({pipeline}) & started+=($!)\n")).collect();
    format!("{started}for process in \"${{started[@]}}\"; do wait \"$process\"; done")
}

pub fn cpu_seconds_of(process: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let ticks = stat.rsplit_once(')').unwrap().1.split_whitespace().skip(11).take(2);
    ticks.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
}

pub fn peak_megabytes_of(process: u32) -> f64 {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    peak.trim().trim_end_matches(" kB").parse::<f64>().unwrap() / 1024.0
}

//! Strikes a cluster with random faults while it copies a changing table again and again, or follows change logs.
#![allow(clippy::unwrap_used, reason = "a soak fails by panicking")]

mod copying;
mod faults;
mod following;
mod writer;

use std::time::Instant;

use clap::Parser;

#[derive(Parser)]
struct Arguments {
    #[arg(long, default_value_t = 200)]
    faults: u32,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Follow PostgreSQL and MariaDB in turn, and check every cutover
    #[arg(long)]
    follow: bool,
}

fn main() {
    let Arguments { faults, seed, follow } = Arguments::parse();
    let (mut soak, started) = (faults::Soak::start(seed), Instant::now());
    let outcome = if follow { following::run(&mut soak, faults) } else { copying::run(&mut soak, faults) };
    println!("{faults} faults in {:.0?}: {outcome}", started.elapsed());
    soak.struck.iter().for_each(|(fault, count)| println!("{count:4} {fault:?}"));
}

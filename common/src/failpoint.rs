//! Named places where a test can kill or freeze the process. Release builds have none.
//!
//! `DROVER_FAILPOINT=name=action[@n]` fires the n-th time (by default the first) that `name` is reached.
//! The action is `kill` (SIGKILL) or `freeze` (SIGSTOP, until the test sends SIGCONT).

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::process::{Signal, getpid, kill_process};

struct Armed {
    name: String,
    signal: Signal,
    at_hit: u32,
    hits: AtomicU32,
}

static ARMED: LazyLock<Option<Armed>> = LazyLock::new(|| {
    let setting = std::env::var("DROVER_FAILPOINT").ok()?;
    let (name, action) = setting.split_once('=')?;
    let (action, at_hit) = action.split_once('@').unwrap_or((action, "1"));
    let signal = if action == "freeze" { Signal::STOP } else { Signal::KILL };
    Some(Armed { name: name.to_owned(), signal, at_hit: at_hit.parse().ok()?, hits: AtomicU32::new(0) })
});

pub fn reach(name: &str) {
    if cfg!(debug_assertions)
        && let Some(armed) = ARMED.as_ref().filter(|armed| armed.name == name)
        && armed.hits.fetch_add(1, Ordering::Relaxed) + 1 == armed.at_hit
    {
        eprintln!("failpoint {name} reached");
        let _ = kill_process(getpid(), armed.signal);
        // The signal may go to another thread first; this one must not run on meanwhile.
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
}

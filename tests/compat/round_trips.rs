//! How many round trips a call on a default cache takes, beside the same call on release 0.1.

use crate::pair::{DIRECTIONS, Expect, Pair, Side};
use crate::support::proxy::Proxy;
use crate::support::setups::{Kind, Stage};

/// Heartbeats and reads of the write log only ever add to a count, so the least of these is right.
const TRIES: usize = 7;

/// A call, the commands that prepare for it, and the most round trips that it may add to 0.1's.
/// `KEY` stands for a new key. A command with a `>` is the other release's.
const CALLS: [(&str, &[&str], usize); 13] = [
    ("get KEY", &[], 0),
    ("get KEY", &["set KEY value", "get KEY"], 0),
    ("get KEY", &[">set KEY value"], 0),
    ("get KEY", &[">set KEY value tag"], 0),
    ("load KEY", &[], 0),
    ("set KEY value", &[], 1),
    ("set KEY value tag", &["set other value tag"], 1),
    ("set KEY value KEY", &[], 1),
    ("remove KEY", &["set KEY value"], 1),
    ("expire KEY", &["set KEY value"], 1),
    ("expire KEY", &[], 1),
    ("remove-tag KEY", &["set KEY value KEY"], 1),
    ("clear", &["set KEY value"], 1),
];

#[test]
#[ignore = "needs release 0.1"]
fn a_read_takes_no_more_round_trips_than_it_did_and_a_write_at_most_one_more() {
    let mut stage = Stage::new(Kind::Server);
    let proxy = Proxy::before(stage.server.as_ref().unwrap());
    stage.setup.store = proxy.url();
    let mut pair = Pair::unopened_on(stage, Expect::Coherent);
    let mut keys = (0..).map(|number| format!("key{number}"));
    let mut total = 0;
    for (call, preparations, allowance) in CALLS {
        let [old, present] = DIRECTIONS.map(|(side, other)| {
            let count = |key: String| {
                for command in preparations.iter().map(|it| it.replace("KEY", &key)) {
                    match command.strip_prefix('>') {
                        Some(command) => run(&mut pair, other, command),
                        None => run(&mut pair, side, &command),
                    }
                }
                let before = proxy.round_trips();
                run(&mut pair, side, &call.replace("KEY", &key));
                proxy.round_trips() - before
            };
            keys.by_ref().take(TRIES).map(count).min().unwrap()
        });
        println!("{call} after {preparations:?}: {old} on 0.1, {present} now");
        assert!(present <= old + allowance, "{call} after {preparations:?}: {old}, now {present}");
        total += present;
    }
    assert!(total >= CALLS.len(), "the proxy counts too little");
}

fn run(pair: &mut Pair, side: Side, command: &str) {
    let process = pair.process(side);
    let mut answer = process.ask(command);
    if answer == "loading" {
        answer = process.ask("value");
    }
    assert!(!answer.starts_with("error"), "{side:?}: {command}: {answer}");
}

//! One process on each release, and the rule that their answers are judged by.

use std::path::Path;
use std::process::{Command, Stdio};

use crate::program;
use crate::support::setups::{Kind, Setup, Stage};
use crate::support::{Child, eventually};

/// What a set-up promises to a program that was built on 0.1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expect {
    /// It shares everything, as another process on the present code would.
    Coherent,
    /// It may get misses and errors. But it never reads an outdated value, and a write that it is
    /// told has succeeded takes effect for all.
    MissesOrErrors,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Old,
    Present,
}

/// Each side as the one that acts, with the other.
pub const DIRECTIONS: [(Side, Side); 2] = [(Side::Old, Side::Present), (Side::Present, Side::Old)];

pub struct Pair {
    old: Child,
    present: Child,
    pub expect: Expect,
    pub stage: Stage,
}

impl Pair {
    /// The old process opens its cache first, as in an upgrade.
    pub fn start(kind: Kind, expect: Expect) -> Self {
        let mut pair = Self::unopened(kind, expect);
        pair.must(Side::Old, "open", "ok");
        pair.must(Side::Present, "open", "ok");
        pair
    }

    pub fn unopened(kind: Kind, expect: Expect) -> Self {
        Self::unopened_on(Stage::new(kind), expect)
    }

    pub fn unopened_on(stage: Stage, expect: Expect) -> Self {
        let arguments = [&*format!("{:?}", stage.kind), &stage.root, &stage.store];
        let present = Child::spawn(&arguments, |parent| {
            program::serve([0, 1, 2].map(|index| parent.argument(index)));
        });
        let old = Child::spawn_with(&[], |command| *command = released(&arguments), |_| {});
        Self { old, present, expect, stage }
    }

    pub fn shares_values(&self) -> bool {
        self.stage.kind != Kind::MemoryWithDirectory
    }

    pub fn process(&mut self, side: Side) -> &mut Child {
        match side {
            Side::Old => &mut self.old,
            Side::Present => &mut self.present,
        }
    }

    #[track_caller]
    pub fn must(&mut self, side: Side, command: &str, expected: &str) {
        assert_eq!(self.process(side).ask(command), expected, "{side:?}: {command}");
    }

    /// False if the answer is an error that this side may get. Any other must be `expected`.
    #[track_caller]
    pub fn attempt(&mut self, side: Side, command: &str, expected: &str) -> bool {
        let answer = self.process(side).ask(command);
        let is_refused = self.may_fail(side) && answer.starts_with("error ");
        assert!(is_refused || answer == expected, "{side:?}: {command}: {answer}, not {expected}");
        !is_refused
    }

    /// Checks a read, which must be right as soon as the set-up promises.
    #[track_caller]
    pub fn read(&mut self, side: Side, command: &str, expected: &str) {
        let (setup, may_fail) = (Setup::clone(&self.stage), self.may_fail(side));
        let mut last = String::new();
        let what = format!("{side:?} answers {command} with {expected:.40}");
        let is_right = || {
            let answer = self.process(side).ask(command);
            if answer != last {
                println!("{side:?}: {command}: {answer:.200}");
            }
            last = answer;
            last == expected || may_fail && (last == "miss" || last.starts_with("error "))
        };
        // The old one notices that it is locked out at its next check of the directory.
        if may_fail { eventually(&what, is_right) } else { setup.expect_visible(&what, is_right) }
    }

    /// Loads "key", with a loader that gives `value` if it runs.
    pub fn load(&mut self, side: Side, value: &str) -> String {
        let process = self.process(side);
        let answer = process.ask("load key");
        if answer == "loading" { process.ask(value) } else { answer }
    }

    fn may_fail(&self, side: Side) -> bool {
        side == Side::Old && self.expect == Expect::MissesOrErrors
    }
}

fn released(arguments: &[&str]) -> Command {
    let tests = std::env::current_exe().unwrap();
    let program = tests.parent().and_then(Path::parent).unwrap().join("examples/released");
    assert!(program.exists(), "{} is missing; run scripts/build-released", program.display());
    let mut command = Command::new(program);
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped());
    command
}

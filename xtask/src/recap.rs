//! Runs tests, and ends with why each one failed. The runner's own report is buried in a long log, which CI may cut.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::shell::Outcome;

/// The place, the message, and the two sides of an `assert_eq`.
const LINES_OF_A_PANIC: usize = 4;
const LONGEST_LINE: usize = 600;

pub fn run(tests: &mut Command) -> Outcome {
    let mut child = tests.stdout(Stdio::piped()).spawn()?;
    let mut recap = Recap::default();
    for line in BufReader::new(child.stdout.take().ok_or("the tests have no output")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        println!("{line}");
        recap.read(&line);
    }
    if child.wait()?.success() { Ok(()) } else { Err(format!("the tests failed\n{}", recap.lines.join("\n")).into()) }
}

#[derive(Default)]
struct Recap {
    lines: Vec<String>,
    wanted: usize,
}

impl Recap {
    fn read(&mut self, line: &str) {
        if line.starts_with("thread '") && line.contains(" panicked at ") {
            self.wanted = LINES_OF_A_PANIC;
        } else if line.is_empty() || line.starts_with("note: ") || line.starts_with("--- ") {
            self.wanted = 0;
        }
        if self.wanted > 0 {
            self.wanted -= 1;
            self.lines.push(line[..line.floor_char_boundary(LONGEST_LINE)].to_owned());
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_panics_are_repeated() {
        let (mut recap, panic) = (super::Recap::default(), ["thread 'a' (7) panicked at a.rs:1:1:", "no node"]);
        ["test a ... FAILED", panic[0], panic[1], "--- log", "a line of it"].iter().for_each(|line| recap.read(line));
        assert_eq!(recap.lines, panic);
    }
}

//! A short, seeded search for faults in every parser; and the inputs that longer searches have found.

use std::panic::catch_unwind;
use std::path::Path;

use fastrand::Rng;
use neardag_fuzz::{PARSERS, Parser};

const ROUNDS: usize = 1000;
const WORDS: [&str; 34] = [
    "0",
    "1",
    "-1",
    "2",
    "65535",
    "4294967295",
    "4294967296",
    "18446744073709551615",
    "99999999999999999999",
    "1e308",
    "-1e308",
    "1e-320",
    "nan",
    "inf",
    "0.5",
    "",
    "\"",
    "\n",
    "\r",
    ",",
    ";",
    "\t",
    "é",
    "\u{feff}",
    "\0",
    "{",
    "}",
    "[",
    "]",
    "(",
    "->",
    "null",
    "true",
    "\\",
];

/// The runs of letters and digits, and each other byte.
fn token(rng: &mut Rng, input: &[u8]) -> std::ops::Range<usize> {
    let at = rng.usize(..input.len());
    let is_word = |byte: &&u8| byte.is_ascii_alphanumeric() || **byte == b'.';
    let after = input[at..].iter().take_while(is_word).count();
    at - if after > 0 { input[..at].iter().rev().take_while(is_word).count() } else { 0 }
        ..at + after.max(1)
}

fn damage(rng: &mut Rng, mut input: Vec<u8>) -> Vec<u8> {
    for _ in 0..rng.u8(1..4) {
        if input.is_empty() {
            break;
        }
        let one = token(rng, &input);
        let other = token(rng, &input);
        let new = match rng.u8(..16) {
            0 => vec![rng.u8(..)],
            1 => input[one.start.min(other.start)..one.end.max(other.end)].to_vec(),
            2 => return input[..one.start].to_vec(),
            3 => [&input[one.clone()], rng.choice(WORDS).unwrap().as_bytes()].concat(),
            4..9 => input[other].to_vec(),
            _ => rng.choice(WORDS).unwrap().into(),
        };
        input.splice(one, new);
    }
    input
}

/// Whether a parser accepts an input. A panic names the input.
fn accepts(parser: Parser, input: &[u8]) -> bool {
    catch_unwind(|| (parser.accepts)(input))
        .unwrap_or_else(|_| panic!("{} with b\"{}\"", parser.name, input.escape_ascii()))
}

#[test]
fn every_parser_accepts_its_samples_and_survives_their_damage() {
    for parser in PARSERS {
        let mut rng = Rng::with_seed(1);
        let mut accepted = (parser.samples)();
        let samples = accepted.len();
        for sample in &accepted {
            assert!(accepts(parser, sample), "{}", sample.escape_ascii());
        }
        let mut refused = 0;
        for _ in 0..ROUNDS {
            // What has been accepted is damaged further, so that faults can pile up.
            let from = if rng.bool() { rng.usize(..samples) } else { rng.usize(..accepted.len()) };
            let input = damage(&mut rng, accepted[from].clone());
            if !accepts(parser, &input) {
                refused += 1;
            } else if input.len() < 1 << 16 {
                accepted.push(input);
            }
        }
        assert!(refused > 0 && accepted.len() > samples, "{}", parser.name);
    }
}

/// A finding's name starts with the right verdict on it: `accepted-` or `refused-`.
#[test]
fn every_finding_gets_its_verdict() {
    for folder in Path::new(env!("CARGO_MANIFEST_DIR")).join("findings").read_dir().unwrap() {
        let folder = folder.unwrap();
        let parser = PARSERS.into_iter().find(|parser| folder.file_name() == parser.name).unwrap();
        for file in folder.path().read_dir().unwrap().map(Result::unwrap) {
            let is_accepted = accepts(parser, &std::fs::read(file.path()).unwrap());
            let verdict = if is_accepted { "accepted-" } else { "refused-" };
            assert!(file.file_name().to_string_lossy().starts_with(verdict), "{file:?}");
        }
    }
}

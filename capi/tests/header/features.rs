//! Each function of the Rust interface has a C call, or a reason why not; see `features.txt`.

use std::collections::{BTreeMap, BTreeSet};

use crate::declarations::Declarations;
use crate::read;

/// The types that are C's own business, or only report: C has arrays and statuses, and reads traces as files.
const OTHER_TYPES: [&str; 11] = [
    "trace::",
    "Block",
    "Buffer",
    "Vector",
    "Views",
    "Error",
    "Stats",
    "Extent",
    "LocalitySource",
    "ranks::ReceiveNear",
    "Reducible",
];

/// The names of the functions in a listing of `promises/`. One name has one meaning, whichever type has it.
fn functions_in(listing: &str) -> BTreeSet<String> {
    let name_in = |line: &str| {
        let path = line.strip_prefix("pub ")?.split_once("fn ")?.1.split_once('(')?.0;
        let mut depth = 0;
        let is_outside_generics = |&letter: &char| {
            let was_outside = depth == 0;
            depth += i32::from(letter == '<') - i32::from(letter == '>');
            was_outside && depth == 0
        };
        let path: String = path.chars().filter(is_outside_generics).collect();
        let within =
            path.strip_prefix("neardag::").or_else(|| path.strip_prefix("neardag_checkpoint::"))?;
        if OTHER_TYPES.iter().any(|other| within.starts_with(other)) {
            return None;
        }
        Some(within.rsplit("::").next()?.to_owned())
    };
    listing.lines().filter_map(name_in).collect()
}

/// What is wrong with `table` as an account of these Rust functions.
fn faults(functions: &BTreeSet<String>, table: &str) -> Vec<String> {
    let header = read("include/neardag.h");
    let declared = Declarations::of(&header);
    let options = read("../runtime/src/api/builder/by_name.rs");
    let mut accounts = BTreeMap::new();
    for line in table.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let (names, account) =
            line.split_once(": ").expect("a line has names, a colon and an account");
        accounts.extend(names.split(' ').map(|name| (name, account)));
    }
    let exists = |name: &str| match (name.strip_prefix("option:"), name.split_once('.')) {
        (Some(option), _) => options.contains(&format!("(\"{option}\",")),
        (_, Some((owner, field))) => header
            .split(&format!("}} {owner};"))
            .next()
            .and_then(|before| before.rsplit('{').next())
            .is_some_and(|fields| declared.structs.contains_key(owner) && fields.contains(field)),
        _ => declared.functions.contains_key(name) || header.contains(&format!("#define {name} ")),
    };
    let unlisted = functions.iter().filter(|name| !accounts.contains_key(name.as_str()));
    let mut faults: Vec<_> =
        unlisted.map(|name| format!("{name} has no C call and no reason")).collect();
    for (name, account) in accounts {
        if !functions.contains(name) {
            faults.push(format!("{name} is no Rust function"));
        }
        if !account.starts_with("none, since ") {
            faults.extend(
                account
                    .split(' ')
                    .filter(|own| !exists(own))
                    .map(|own| format!("C has no {own}, for {name}")),
            );
        }
    }
    faults
}

#[test]
fn every_rust_function_has_a_c_call_or_a_reason() {
    let listings = read("../promises/neardag.txt") + &read("../promises/neardag_checkpoint.txt");
    let table = read("tests/header/features.txt");
    assert_eq!(faults(&functions_in(&listings), &table), [""; 0]);

    let with_more =
        functions_in(&(listings + "pub fn neardag::AnyTask<'a, 's, Body>::levitate<A>(self)\n"));
    assert_eq!(faults(&with_more, &table), ["levitate has no C call and no reason"]);
    assert_eq!(
        faults(&with_more, &(table + "levitate: neardag_levitate\n")),
        ["C has no neardag_levitate, for levitate"]
    );
}

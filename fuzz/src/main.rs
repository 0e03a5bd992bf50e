//! Built by `cargo fuzz`, this is libFuzzer's target for the parser that `NEARDAG_FUZZ_PARSER` names. Built
//! otherwise, it writes every parser's samples into a folder of its name, under the current one.
#![cfg_attr(fuzzing, no_main)]

use neardag_fuzz::PARSERS;

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    static PARSER: std::sync::LazyLock<neardag_fuzz::Parser> = std::sync::LazyLock::new(|| {
        let name = std::env::var("NEARDAG_FUZZ_PARSER").unwrap();
        PARSERS.into_iter().find(|parser| parser.name == name).expect("there is no such parser")
    });
    (PARSER.accepts)(input);
});

#[cfg(not(fuzzing))]
fn main() -> std::io::Result<()> {
    for parser in PARSERS {
        std::fs::create_dir_all(parser.name)?;
        for (index, sample) in (parser.samples)().iter().enumerate() {
            std::fs::write(format!("{}/sample-{index}", parser.name), sample)?;
        }
    }
    Ok(())
}

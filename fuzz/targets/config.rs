//! Fuzzes the configuration file. An error must be one line, and an accepted file must survive `CONFIG REWRITE`.
#![no_main]

use std::fs;
use std::path::Path;

use ringside::config::{Config, Invocation, LoadError};
use ringside::text::quote_arg;
use ringside_fuzz::{EXTREME_VALUES, choose_token, transcripts};

const TOKENS: &str =
    "yes no one 1kb 99999999999gb 0-7:2 0-4294967295 1,3 none -::1 * 127.0.0.1 KEA pubsub replica
    TLSv1.3 99.9 sha256:00 on >a ~* '' \"\\n\" \"\\x00\" \"\\xff\" #";

fn load_config(path: &Path) -> Result<Box<Config>, LoadError> {
    let Invocation::Serve(config) = Invocation::parse([path.into()])? else {
        unreachable!("there are no flags")
    };
    Ok(config)
}

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    // `include` would read other files on the host.
    if transcripts::parse_lines(text).iter().any(|args| args[0].to_ascii_lowercase().ends_with(b"include")) {
        return;
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    match load_config(file.path()) {
        Err(error) => assert!(!error.to_string().contains(['\n', '\r']), "{error}"),
        Ok(config) => {
            fs::write(&file, "").unwrap();
            config.rewrite_file(file.path()).unwrap();
            let reloaded = load_config(file.path()).unwrap();
            config
                .iter_entries()
                .zip(reloaded.iter_entries())
                .for_each(|(before, after)| assert_eq!(before, after));
            assert_eq!(config.users, reloaded.users);
        }
    }
});

ringside_fuzz::mutator!(4, |rng, text| {
    let entries: Vec<_> = Config::default().iter_entries().chain([("user", "a".into())]).collect();
    let (name, default_value) = rng.choice(entries).unwrap();
    let mut args: Vec<_> = default_value.split(' ').map(quote_arg).collect();
    for _ in 0..rng.u8(..3) {
        let (index, choices) = (rng.usize(..args.len()), if rng.bool() { EXTREME_VALUES } else { TOKENS });
        args.splice(index..index + rng.usize(..2), [choose_token(rng, choices).to_owned()]);
    }
    [if rng.bool() { text } else { b"" }, format!("{name} {}\n", args.join(" ")).as_bytes()].concat()
});

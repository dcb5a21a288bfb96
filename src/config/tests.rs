//! Tests of parsing, validating and rewriting the settings.

use std::fs;

use super::*;

fn parse_arguments(arguments: &[&str]) -> Result<Config, String> {
    match Invocation::parse(arguments.iter().map(Into::into)) {
        Ok(Invocation::Serve(config)) => Ok(*config),
        Ok(other) => panic!("{arguments:?} asked for {other:?}"),
        Err(error) => Err(error.to_string()),
    }
}

/// Loads the first of `files`. In their text and in the error, `DIR` is a placeholder for their directory.
fn load_from_files(files: &[(&str, &str)], flags: &[&str]) -> Result<Config, String> {
    let directory = tempfile::tempdir().unwrap();
    let dir = directory.path().to_str().unwrap();
    for (name, text) in files {
        fs::write(directory.path().join(name), text.replace("DIR", dir)).unwrap();
    }
    let first = format!("{dir}/{}", files[0].0);
    parse_arguments(&[&[first.as_str()], flags].concat()).map_err(|error| error.replace(dir, "DIR"))
}

fn get_setting(config: &Config, name: &str) -> String {
    config.iter_entries().find(|&(candidate, _)| candidate == name).unwrap().1
}

#[test]
fn every_default_round_trips() {
    let defaults = parse_arguments(&["--dir", "."]).unwrap();
    let mut config = defaults.clone();
    for (name, value) in defaults.iter_entries() {
        config.set_at_start(name.as_bytes(), &[value.into_bytes()]).unwrap();
    }
    assert!(config.iter_entries().eq(defaults.iter_entries()));
    assert_eq!(Config { unsupported_values: Default::default(), ..config.clone() }, defaults);
    assert_eq!(get_setting(&config, "bind"), "127.0.0.1 -::1");
}

#[test]
fn all_flag_forms_are_accepted() {
    let config = parse_arguments(&[
        "--port=1",
        "--bind",
        "*",
        "-::*",
        "--save",
        "--MaxClients 3",
        "--bio_cpulist",
        "5,0-4:2",
    ]);
    let config = config.unwrap();
    assert_eq!((config.port, config.maxclients), (1, 3));
    assert_eq!(config.bio_cpulist, CpuList::Explicit(vec![5, 0, 2, 4]));
    let hosts: Vec<_> = config.bind.iter().map(|address| (address.get_host(), address.is_optional)).collect();
    assert_eq!(hosts, [("0.0.0.0", false), ("::", true)]);
}

#[test]
fn file_accepts_bom_and_crlf_and_flags_override_it() {
    let text = "\u{feff}PORT\t1\r\n\r\n  # it's a comment\r\nlogfile \"a \\x41.log\"\r\n\
                proto-max-bulk-len 2MB\r\nclient-query-buffer-limit '3m'\r\nprotected-mode No\r\ndatabases 2";
    let config = load_from_files(&[("a.conf", text)], &["--databases", "4"]).unwrap();
    assert_eq!((config.port, config.databases, config.protected_mode), (1, 4, false));
    assert_eq!((config.proto_max_bulk_len, config.client_query_buffer_limit), (2 << 20, 3_000_000));
    assert_eq!(config.logfile, Some("a A.log".into()));
    assert!(config.config_file.unwrap().ends_with("a.conf"));
}

#[test]
fn includes_apply_in_place_and_in_alphabetical_order() {
    let main = "port 1\ndir DIR\ninclude *.inc\ninclude DIR/*.absent\ndatabases 9";
    let files = [("a.conf", main), ("2.inc", "port 3\ndatabases 2"), ("1.inc", "port 2\nmaxclients 5")];
    let config = load_from_files(&files, &[]).unwrap();
    assert_eq!((config.port, config.maxclients, config.databases), (3, 5, 9));
}

#[test]
fn invalid_line_error_has_location_and_reason() {
    for (line, reason) in [
        ("maxclient 5", "unknown setting 'maxclient'; did you mean 'maxclients'?"),
        ("zzz 5", "unknown setting 'zzz'; ringside --help lists them all"),
        ("port", "port needs a value: <number>"),
        ("port 1 2", "port takes one value, not 2: <number>"),
        ("port 1 # one", "port: a comment must be on a line of its own"),
        ("port 65536", "port '65536': argument must be between 0 and 65535 inclusive"),
        (
            "lazyfree-lazy-expir no",
            "unknown setting 'lazyfree-lazy-expir'; did you mean 'lazyfree-lazy-expire'?",
        ),
        ("rename_command keys ''", "unknown setting 'rename_command'; did you mean 'rename-command'?"),
        ("rename-command keys", "rename-command takes a command, then its new name or \"\""),
        ("# old Mac\rport 1", "lines must end with LF or CRLF"),
        ("hz", "hz needs a value: <value>"),
        ("cluster-enabled yes", "cluster-enabled 'yes': only 'no' is supported: there is no cluster mode"),
        ("loadmodule a.so b", "loadmodule 'a.so b': not supported: there are no modules"),
        ("hz often", "hz 'often': argument couldn't be parsed into an integer"),
        ("tls-protocols TLSv1.1", "tls-protocols 'TLSv1.1': argument must name TLSv1.2, TLSv1.3 or both"),
        (
            "shutdown-on-sigint save nosave",
            "shutdown-on-sigint 'save nosave': shutdown options SAVE and NOSAVE can't be used simultaneously",
        ),
        ("logfile \"a", "unbalanced quotes in 'logfile \\\"a'"),
        ("bind 1.2.3", "bind '1.2.3': '1.2.3' is neither an IP address nor a host name"),
        ("dir DIR/a.conf", "dir 'DIR/a.conf': not a directory"),
        ("save 60", "save '60': Invalid save parameters"),
        ("dbfilename ../x", "dbfilename '../x': argument must be a name, not a path"),
        ("include DIR/b", "cannot read DIR/b: No such file or directory (os error 2)"),
        ("include DIR/a.conf", "includes nest more than 16 deep; does a file include itself?"),
    ] {
        let error = load_from_files(&[("a.conf", &format!("# first\n{line}\n"))], &[]).unwrap_err();
        assert_eq!(error, format!("DIR/a.conf:2: {reason}"));
    }
}

#[test]
fn setting_names_are_unique() {
    let mut seen = std::collections::BTreeSet::new();
    let supported_names = SETTINGS.iter().flat_map(|setting| setting.names.iter().copied());
    for name in supported_names.chain(UnsupportedSetting::list_all().flat_map(UnsupportedSetting::list_names))
    {
        assert!(seen.insert(name), "{name} is declared twice");
    }
}

#[test]
fn redis_values_round_trip_in_redis_format() {
    for (line, name, expected) in [
        ("HZ 50", "hz", "50"),
        ("dynamic-hz NO", "dynamic-hz", "no"),
        ("active-defrag-ignore-bytes 1mb", "active-defrag-ignore-bytes", "1048576"),
        ("list-max-ziplist-size -5", "list-max-listpack-size", "-5"),
        ("oom-score-adj-values 0 1 2", "oom-score-adj-values", "0 1 2"),
        ("oom-score-adj relative", "oom-score-adj", "relative"),
        ("Cluster-Enabled NO", "cluster-enabled", "no"),
        ("propagation-error-behavior ignore", "propagation-error-behavior", "ignore"),
        ("replica-ignore-maxmemory no", "slave-ignore-maxmemory", "no"),
        ("aof-timestamp-enabled yes", "aof-timestamp-enabled", "yes"),
        ("locale-collate en_US.UTF-8", "locale-collate", "en_US.UTF-8"),
        ("shutdown-on-sigterm force NOSAVE", "shutdown-on-sigterm", "nosave force"),
        ("tls-protocols TLSv1.1 TLSv1.2", "tls-protocols", "TLSv1.1 TLSv1.2"),
        ("tls-session-cache-timeout 60", "tls-session-cache-timeout", "60"),
    ] {
        assert_eq!(get_setting(&load_from_files(&[("a.conf", line)], &[]).unwrap(), name), expected);
        let (given_name, value) = line.split_once(' ').unwrap();
        let mut config = Config::default();
        config.set_at_runtime(given_name.as_bytes(), value.as_bytes()).unwrap();
        assert_eq!(get_setting(&config, name), expected);
    }
    assert_eq!(get_setting(&Config::default(), "hz"), "10");
    assert_eq!(get_setting(&parse_arguments(&["--supervised", "upstart"]).unwrap(), "supervised"), "upstart");
}

#[test]
fn invalid_cpu_lists_are_rejected() {
    for list in ["x", "1,", "3-1", "0-3:0", "0-99999999999", "-1"] {
        assert!(
            parse_arguments(&["--server-cpulist", list]).unwrap_err().contains("a list of CPUs"),
            "{list}"
        );
    }
}

#[test]
fn failed_config_set_matches_redis_and_changes_nothing() {
    let mut config = Config::default();
    assert_eq!(config.set_at_runtime(b"nope", b"1"), Err(SetError::Unknown));
    assert_eq!(config.set_at_runtime(b"DATABASES", b"1"), Err(SetError::Immutable));
    for (name, value, reason) in [
        ("maxclients", "0", "argument must be between 1 and 4294967295 inclusive"),
        ("maxclients", "+5", "argument couldn't be parsed into an integer"),
        ("protected-mode", "1", "argument must be 'yes' or 'no'"),
        (
            "loglevel",
            "x",
            "argument(s) must be one of the following: debug, verbose, notice, warning, nothing",
        ),
        ("proto-max-bulk-len", "-1", "argument must be a memory value"),
        ("proto-max-bulk-len", "1", "argument must be between 1048576 and 9223372036854775807 inclusive"),
        (
            "latency-tracking-info-percentiles",
            "50 nan",
            "Invalid latency-tracking-info-percentiles parameters",
        ),
        (
            "client-output-buffer-limit",
            "normal 1 1 1 master 1 1 1",
            "Invalid client class specified in buffer limit configuration.",
        ),
    ] {
        let result = config.set_at_runtime(name.as_bytes(), value.as_bytes());
        assert_eq!(result, Err(SetError::Invalid(reason.into())));
    }
    assert_eq!(config, Config::default());
}

#[test]
fn output_limit_changes_only_its_class() {
    let mut config = Config::default();
    config.set_at_runtime(b"client-output-buffer-limit", b"Replica 1k 1kb 7").unwrap();
    let expected = "normal 0 0 0 slave 1000 1024 7 pubsub 33554432 8388608 60";
    assert_eq!(get_setting(&config, "client-output-buffer-limit"), expected);
}

#[test]
fn uncommented_example_file_equals_the_defaults() {
    let example = include_str!("../../packaging/ringside.conf");
    let (_, defaults) = example.rsplit_once("########").unwrap();
    let text: String = defaults
        .split("\n\n")
        .map(|entry| format!("{}\n", entry.rsplit_once("# ").unwrap_or_default().1))
        .collect();
    assert_eq!(text.trim().lines().count(), SETTINGS.len());
    let config = load_from_files(&[("a.conf", &text)], &[]).unwrap();
    assert_eq!(
        Config { config_file: None, ..config },
        parse_arguments(&["--dir", ".", "--appendonly", "yes"]).unwrap()
    );
}

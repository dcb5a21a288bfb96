//! Checks the structure that docs/architecture.md describes: which module may import which, and where `unsafe` may be.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

/// Any module above them may import these. Each imports only those before it.
const BASE_MODULES: &[&str] = &["sys", "glob", "text", "config", "telemetry", "table", "resp"];

const SUBSYSTEMS: &str = "acl background client command_api keyspace observers persistence replication script storage \
    tracking transport types";

/// The other modules, each with what it may import beyond the base.
const LAYERS: &[(&str, &[&str])] = &[
    ("background", &[]),
    ("types", &[]),
    ("tracking", &[]),
    ("keyspace", &["types"]),
    ("storage", &["keyspace types"]),
    ("command_api", &["keyspace types"]),
    ("transport", &["command_api"]),
    ("observers", &["transport command_api keyspace tracking types background"]),
    ("persistence", &["transport command_api storage keyspace background"]),
    ("replication", &["transport command_api storage keyspace background"]),
    ("script", &["command_api storage background"]),
    ("acl", &["command_api"]),
    ("client", &["acl observers transport command_api keyspace tracking"]),
    ("execution", &[SUBSYSTEMS]),
    ("control", &["execution", SUBSYSTEMS]),
    ("commands::data", &["command_api storage keyspace types"]),
    ("commands::server", &["commands::data control execution", SUBSYSTEMS]),
    ("commands", &[]),
    ("engine", &["commands control execution", SUBSYSTEMS]),
    ("net", &["transport replication"]),
    ("server", &["engine net", SUBSYSTEMS]),
];

/// The modules, by their files, for which `unsafe_code` is not denied.
const UNSAFE_MODULES: &[(&str, &str)] = &[
    ("lib.rs", "keyspace"),
    ("lib.rs", "sys"),
    ("lib.rs", "table"),
    ("net/mod.rs", "uring"),
    ("script/mod.rs", "ffi"),
];

/// Each file's path under `src/`, and its code without comment lines.
fn read_sources() -> Vec<(String, String)> {
    let source_directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let paths = glob::glob(&format!("{}/**/*.rs", source_directory.display())).unwrap().map(Result::unwrap);
    let read_source = |path: std::path::PathBuf| {
        let text = fs::read_to_string(&path).unwrap();
        let code: Vec<_> = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
        (path.strip_prefix(&source_directory).unwrap().display().to_string(), code.join("\n"))
    };
    paths.map(read_source).collect()
}

fn list_modules() -> impl Iterator<Item = &'static str> {
    BASE_MODULES.iter().copied().chain(LAYERS.iter().map(|(module, _)| *module))
}

/// The module that `path` starts with.
fn find_module(path: &str) -> Option<&'static str> {
    let is_identifier_char = |char: char| char.is_alphanumeric() || char == '_';
    list_modules()
        .find(|module| path.strip_prefix(module).is_some_and(|rest| !rest.starts_with(is_identifier_char)))
}

fn list_allowed_imports(module: &str) -> Vec<&'static str> {
    let base_modules = BASE_MODULES.iter().copied().take_while(|base| *base != module);
    let layer = LAYERS.iter().filter(|(name, _)| *name == module);
    base_modules
        .chain(layer.flat_map(|(_, imports)| imports.iter().flat_map(|names| names.split_whitespace())))
        .collect()
}

#[test]
fn allowed_imports_have_no_cycle() {
    for (index, module) in list_modules().enumerate() {
        for import in list_allowed_imports(module) {
            assert!(
                list_modules().take(index).any(|earlier| earlier == import),
                "{module} precedes {import}"
            );
        }
    }
}

#[test]
fn modules_import_only_what_their_layer_allows() {
    let mut violations = BTreeSet::new();
    let is_layered = |path: &str| path != "lib.rs" && path != "main.rs" && !path.contains("/tests/");
    for (path, code) in read_sources().iter().filter(|(path, _)| is_layered(path)) {
        let module = find_module(&path.replace('/', "::")).unwrap_or_else(|| panic!("{path} is in no layer"));
        for import_path in code.split("crate::").skip(1) {
            let import = find_module(import_path)
                .unwrap_or_else(|| panic!("{path} must name one module after `crate::`"));
            if import != module && !list_allowed_imports(module).contains(&import) {
                violations.insert(format!("{path} imports {import}"));
            }
        }
    }
    assert!(violations.is_empty(), "{violations:#?}");
}

#[test]
fn server_state_has_only_a_constructor() {
    let sources = read_sources();
    let blocks: Vec<_> =
        sources.iter().flat_map(|(_, code)| code.split("impl ServerState {").skip(1)).collect();
    assert_eq!(blocks.iter().map(|block| block.matches(" fn ").count()).collect::<Vec<_>>(), [1]);
}

#[test]
fn unsafe_code_is_allowed_only_in_the_listed_modules() {
    let sources = read_sources();
    let exemptions = sources.iter().flat_map(|(path, code)| {
        code.split("unsafe_code").skip(1).map(move |rest| {
            (path.as_str(), rest.split("mod ").nth(1).and_then(|name| name.split(';').next()))
        })
    });
    let expected = UNSAFE_MODULES.iter().map(|&(path, module)| (path, Some(module)));
    assert_eq!(exemptions.collect::<BTreeSet<_>>(), expected.collect());
}

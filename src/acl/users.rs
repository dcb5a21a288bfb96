//! The set of users, loaded from either `user` directives in the config or the ACL file.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::selector::is_single_token;
use super::user::User;
use crate::config::{Config, read_lines, replace_file};

pub const DEFAULT_USER_NAME: &[u8] = b"default";

/// Users are immutable, so each client holds an `Arc` to its user and needs no lookup. `default` always exists.
#[derive(Clone, PartialEq)]
pub struct Users(BTreeMap<Vec<u8>, Arc<User>>);

impl Users {
    /// Only the user `default`, with all permissions and the password of `requirepass`.
    pub fn new(config: &Config) -> Self {
        let user = User::new(DEFAULT_USER_NAME, true).with_rules([&b"on"[..], b"~*", b"+@all"], true);
        let user = user.ok().expect("the rules are valid").with_password(config.requirepass);
        Self([(DEFAULT_USER_NAME.into(), Arc::new(user))].into())
    }

    pub fn load(config: &Config) -> Result<Self, String> {
        let Some(path) = &config.aclfile else {
            let location = |args: &[Vec<u8>]| format!("user '{}'", args[0].escape_ascii());
            return Self::from_declarations(
                config,
                config.users.iter().map(|args| (location(args), args.clone())),
            );
        };
        if !config.users.is_empty() {
            return Err("users are declared both by 'user' lines and by 'aclfile'; choose one".into());
        }
        let mut declarations = Vec::new();
        for (location, line) in read_lines(path, "aclfile").map_err(|error| error.to_string())? {
            let args: Vec<_> = line.split(u8::is_ascii_whitespace).filter(|arg| !arg.is_empty()).collect();
            if args.len() < 2 || !args[0].eq_ignore_ascii_case(b"user") {
                return Err(format!("{location}: a line should start with 'user' and a name"));
            }
            declarations.push((location, args[1..].iter().map(|arg| arg.to_vec()).collect()));
        }
        if declarations.is_empty() {
            log::warn!("{} declares no user, so the default user may do everything", path.display());
        }
        Self::from_declarations(config, declarations.into_iter())
    }

    /// Each declaration is a location, then a name and rules. No error quotes a rule, which may be a password.
    fn from_declarations(
        config: &Config,
        declarations: impl Iterator<Item = (String, Vec<Vec<u8>>)>,
    ) -> Result<Self, String> {
        let (mut users, has_all_channels) = (BTreeMap::new(), config.acl_pubsub_default);
        for (location, args) in declarations {
            let name = &args[0];
            if !Self::is_valid_name(name) {
                return Err(format!("{location}: the name is empty, or has spaces or null characters"));
            }
            let user = User::new(name, has_all_channels)
                .with_rules(args[1..].iter().map(Vec::as_slice), has_all_channels)
                .map_err(|invalid| format!("{location}: rule {}: {}", invalid.index + 1, invalid.error))?;
            if users.insert(name.clone(), Arc::new(user)).is_some() {
                return Err(format!("{location}: Duplicate user '{}' found", name.escape_ascii()));
            }
        }
        let mut all_users = Self::new(config);
        all_users.0.extend(users);
        Ok(all_users)
    }

    pub fn is_valid_name(name: &[u8]) -> bool {
        !name.is_empty() && is_single_token(name)
    }

    pub fn get(&self, name: &[u8]) -> Option<&Arc<User>> {
        self.0.get(name)
    }

    /// In order of name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<User>> {
        self.0.values()
    }

    pub fn insert(&mut self, user: User) {
        self.0.insert(user.name.clone(), Arc::new(user));
    }

    /// Returns whether the user existed. `name` must not be `default`.
    pub fn remove(&mut self, name: &[u8]) -> bool {
        self.0.remove(name).is_some()
    }

    pub fn get_default_user(&self) -> &Arc<User> {
        &self.0[DEFAULT_USER_NAME]
    }

    pub fn save(&self, path: &Path) -> io::Result<()> {
        let text: Vec<u8> =
            self.0.values().flat_map(|user| user.format_line().into_iter().chain(*b"\n")).collect();
        replace_file(&path.canonicalize()?, &text)
    }

    /// Updates the `user` directives in `config`, for `CONFIG REWRITE`.
    pub fn update_config(&self, config: &mut Config) {
        if config.aclfile.is_none() && Self::load(config).as_ref() != Ok(self) {
            let implicit_users = Self::new(config);
            let declared = self.0.values().filter(|user| *user != implicit_users.get_default_user());
            config.users = declared.map(|user| user.build_declaration()).collect();
        }
    }
}

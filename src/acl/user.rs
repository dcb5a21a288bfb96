//! A user: its credentials, and the selectors that hold its permissions.

use std::iter;

use super::selector::{Denial, RuleError, Selector};
use crate::command_api::{CommandFlags, KeyRights, RegisteredCommand};
use crate::config::PasswordHash;
use crate::resp::Request;

#[derive(Clone, PartialEq)]
pub struct User {
    pub name: Vec<u8>,
    is_enabled: bool,
    is_nopass: bool,
    /// Stored only for display. `RESTORE` validates every payload.
    skips_sanitizing: bool,
    passwords: Vec<PasswordHash>,
    pub root: Selector,
    pub selectors: Vec<Selector>,
}

/// A rejected rule.
pub struct InvalidRule {
    pub rule: Vec<u8>,
    /// The zero-based index of the rule's first argument.
    pub index: usize,
    pub error: RuleError,
}

pub const UNMATCHED_PARENTHESIS_ERROR: RuleError = "Unmatched parenthesis in acl selector";

fn parse_hash(text: &[u8]) -> Result<PasswordHash, RuleError> {
    PasswordHash::from_hex(text).ok_or(
        "The password hash must be exactly 64 characters and contain only lowercase hexadecimal characters",
    )
}

impl User {
    /// A disabled user with no permissions. `has_all_channels` is `acl-pubsub-default`.
    pub fn new(name: &[u8], has_all_channels: bool) -> Self {
        Self {
            name: name.into(),
            is_enabled: false,
            is_nopass: false,
            skips_sanitizing: false,
            passwords: Vec::new(),
            root: Selector::new(has_all_channels),
            selectors: Vec::new(),
        }
    }

    /// Applies rules in order. A selector may span several arguments.
    pub fn with_rules<'a>(
        mut self,
        args: impl IntoIterator<Item = &'a [u8]>,
        has_all_channels: bool,
    ) -> Result<Self, InvalidRule> {
        let mut args = args.into_iter().enumerate();
        while let Some((index, first)) = args.next() {
            let mut rule = first.to_vec();
            while rule.starts_with(b"(") && !rule.ends_with(b")") {
                let build_unmatched_error =
                    || InvalidRule { rule: first.into(), index, error: UNMATCHED_PARENTHESIS_ERROR };
                rule.push(b' ');
                rule.extend(args.next().ok_or_else(build_unmatched_error)?.1);
            }
            self.apply_rule(&rule, has_all_channels).map_err(|error| InvalidRule { rule, index, error })?;
        }
        Ok(self)
    }

    fn apply_rule(&mut self, rule: &[u8], has_all_channels: bool) -> Result<(), RuleError> {
        match &rule.to_ascii_lowercase()[..] {
            b"" => {}
            b"on" => self.is_enabled = true,
            b"off" => self.is_enabled = false,
            b"nopass" => (self.is_nopass, self.passwords) = (true, Vec::new()),
            b"resetpass" => (self.is_nopass, self.passwords) = (false, Vec::new()),
            b"sanitize-payload" => self.skips_sanitizing = false,
            b"skip-sanitize-payload" => self.skips_sanitizing = true,
            b"clearselectors" => self.selectors.clear(),
            b"reset" => *self = Self::new(&self.name, has_all_channels),
            [b'>', ..] => self.add_password(PasswordHash::from_password(&rule[1..])),
            [b'#', ..] => self.add_password(parse_hash(&rule[1..])?),
            [b'<', ..] => self.remove_password(PasswordHash::from_password(&rule[1..]))?,
            [b'!', ..] => self.remove_password(parse_hash(&rule[1..])?)?,
            [b'(', .., b')'] => {
                let mut selector = Selector::new(has_all_channels);
                let args = rule[1..rule.len() - 1].split(|&byte| byte == b' ');
                args.filter(|token| !token.is_empty()).try_for_each(|token| selector.apply_rule(token))?;
                self.selectors.push(selector);
            }
            _ => self.root.apply_rule(rule)?,
        }
        Ok(())
    }

    fn add_password(&mut self, hash: PasswordHash) {
        self.is_nopass = false;
        if !self.passwords.contains(&hash) {
            self.passwords.push(hash);
        }
    }

    fn remove_password(&mut self, hash: PasswordHash) -> Result<(), RuleError> {
        let missing_error = "The password you are trying to remove from the user does not exist";
        self.passwords.remove(self.passwords.iter().position(|stored| *stored == hash).ok_or(missing_error)?);
        Ok(())
    }

    /// Makes `hash` the only password, as `requirepass` does. `None` means `nopass`.
    pub fn with_password(self, hash: Option<PasswordHash>) -> Self {
        Self { is_nopass: hash.is_none(), passwords: hash.into_iter().collect(), ..self }
    }

    pub fn accepts_password(&self, password: &[u8]) -> bool {
        let given_hash = PasswordHash::from_password(password);
        let is_known = self.passwords.iter().fold(false, |found, stored| found | (*stored == given_hash));
        self.is_enabled && (self.is_nopass || is_known)
    }

    pub fn is_nopass(&self) -> bool {
        self.is_nopass
    }

    pub fn allows_unauthenticated(&self) -> bool {
        self.is_enabled && self.is_nopass
    }

    fn iter_selectors(&self) -> impl Iterator<Item = &Selector> {
        iter::once(&self.root).chain(&self.selectors)
    }

    pub fn is_restricted(&self) -> bool {
        !self.iter_selectors().any(Selector::allows_everything)
    }

    pub fn allows_key(&self, key: &[u8], rights: KeyRights) -> bool {
        self.iter_selectors().any(|selector| selector.allows_key(key, rights))
    }

    pub fn allows_channel(&self, name: &[u8], is_pattern: bool) -> bool {
        self.iter_selectors().any(|selector| selector.allows_channel(name, is_pattern))
    }

    /// If no selector allows the request, returns the denial of the selector that came closest to allowing it.
    pub fn find_denial<'a>(&self, command: &RegisteredCommand, request: Request<'a>) -> Option<Denial<'a>> {
        let mut closest_denial = Denial::Command;
        for selector in self.iter_selectors() {
            match selector.find_denial(command, request)? {
                Denial::Command => {}
                denial => closest_denial = denial,
            }
        }
        (!command.has_flag(CommandFlags::NO_AUTH)).then_some(closest_denial)
    }

    pub fn list_flags(&self) -> Vec<&'static str> {
        let enabled_flag = if self.is_enabled { "on" } else { "off" };
        let sanitize_flag = if self.skips_sanitizing { "skip-sanitize-payload" } else { "sanitize-payload" };
        [Some(enabled_flag), self.is_nopass.then_some("nopass"), Some(sanitize_flag)]
            .into_iter()
            .flatten()
            .collect()
    }

    pub fn list_password_hashes(&self) -> impl ExactSizeIterator<Item = String> {
        self.passwords.iter().map(PasswordHash::to_string)
    }

    /// The user's name, then the rules that recreate it from a new user.
    pub fn build_declaration(&self) -> Vec<Vec<u8>> {
        let mut args = vec![self.name.clone()];
        args.extend(self.list_flags().into_iter().map(Vec::from));
        args.extend(self.list_password_hashes().map(|hash| format!("#{hash}").into_bytes()));
        args.extend(self.root.list_rules());
        let format_selector =
            |selector: &Selector| [&b"("[..], &selector.list_rules().join(&b' '), b")"].concat();
        args.extend(self.selectors.iter().map(format_selector));
        args
    }

    /// The user's line in `ACL LIST` and the ACL file.
    pub fn format_line(&self) -> Vec<u8> {
        [b"user ".to_vec(), self.build_declaration().join(&b' ')].concat()
    }
}

//! One set of permissions: commands, keys and channels. A single selector must allow the whole request.

use super::User;
use crate::command_api::{
    Categories, ChannelSpec, KeyRights, RegisteredCommand, escape_arg, get_command_table,
};
use crate::glob;
use crate::resp::Request;

/// Why a rule was rejected, with Redis's text. It never quotes the rule, which may contain a password.
pub type RuleError = &'static str;

pub const SYNTAX_ERROR: RuleError = "Syntax error";
const UNKNOWN_NAME_ERROR: RuleError = "Unknown command or category name in ACL";
const AFTER_ALL_KEYS_ERROR: RuleError = "Adding a pattern after the * pattern (or the 'allkeys' flag) is not valid and \
    does not have any effect. Try 'resetkeys' to start with an empty list of patterns";
const AFTER_ALL_CHANNELS_ERROR: RuleError = "Adding a pattern after the * pattern (or the 'allchannels' flag) is not \
    valid and does not have any effect. Try 'resetchannels' to start with an empty list of channels";

#[derive(Clone, Copy)]
pub enum Denial<'a> {
    Command,
    Key(&'a [u8]),
    Channel(&'a [u8]),
    /// The name of an option that reads keys through a pattern.
    KeyPattern(&'static str),
}

impl Denial<'_> {
    /// The message names the key or the channel only with `includes_object`.
    pub fn format_message(self, user: &User, command: &RegisteredCommand, includes_object: bool) -> String {
        let format_action =
            |action: String| format!("User {} has no permissions to {action}", escape_arg(&user.name));
        match self {
            Self::Command => format_action(format!("run the '{}' command", command.full_name)),
            Self::Key(key) if includes_object => {
                format_action(format!("access the '{}' key", escape_arg(key)))
            }
            Self::Channel(name) if includes_object => {
                format_action(format!("access the '{}' channel", escape_arg(name)))
            }
            Self::Key(_) => "No permissions to access a key".into(),
            Self::Channel(_) => "No permissions to access a channel".into(),
            Self::KeyPattern(option) => {
                format!("{option} option of SORT denied due to insufficient ACL permissions.")
            }
        }
    }
}

#[derive(Clone, PartialEq)]
pub struct Selector {
    /// By [`RegisteredCommand::id`].
    commands: Vec<bool>,
    /// Commands that are allowed only with a given first argument, as in `+select|0`.
    first_arguments: Vec<(usize, Vec<u8>)>,
    /// The rules that produced `commands` and `first_arguments`, starting with `+@all` or `-@all`.
    command_rules: Vec<Vec<u8>>,
    keys: Vec<(Vec<u8>, KeyRights)>,
    channels: Vec<Vec<u8>>,
}

/// Whether `text` can be one token in a line of rules.
pub fn is_single_token(text: &[u8]) -> bool {
    !text.iter().any(|&byte| byte == 0 || byte == 0x0b || byte.is_ascii_whitespace())
}

pub fn find_category(name: &[u8]) -> Option<Categories> {
    Categories::from_name(&str::from_utf8(name).ok()?.to_ascii_uppercase())
}

/// Whether `name` is `command`, or one of its subcommands.
fn is_command_or_subcommand(name: &[u8], command: &[u8]) -> bool {
    matches!(name.strip_prefix(command), Some([] | [b'|', ..]))
}

impl Selector {
    pub fn new(has_all_channels: bool) -> Self {
        Self {
            commands: vec![false; get_command_table().get_id_count()],
            first_arguments: Vec::new(),
            command_rules: vec![b"-@all".into()],
            keys: Vec::new(),
            channels: has_all_channels.then(|| b"*".into()).into_iter().collect(),
        }
    }

    pub fn apply_rule(&mut self, rule: &[u8]) -> Result<(), RuleError> {
        match &rule.to_ascii_lowercase()[..] {
            _ if !is_single_token(rule) => return Err(SYNTAX_ERROR),
            b"allkeys" | b"~*" => self.keys = vec![(b"*".into(), KeyRights::all())],
            b"resetkeys" => self.keys.clear(),
            b"allchannels" | b"&*" => self.channels = vec![b"*".into()],
            b"resetchannels" => self.channels.clear(),
            // Valkey writes this rule for every user. Its rules that restrict the databases are rejected.
            b"alldbs" => {}
            b"allcommands" | b"+@all" => self.reset_commands(true),
            b"nocommands" | b"-@all" => self.reset_commands(false),
            [b'~' | b'%', ..] => self.add_key_pattern(rule)?,
            [b'&', ..] if self.has_all_channels() => return Err(AFTER_ALL_CHANNELS_ERROR),
            [b'&', pattern @ ..] if !glob::is_within_length_limit(pattern) => {
                return Err(glob::PATTERN_TOO_LONG_MESSAGE);
            }
            [b'&', ..] if self.channels.iter().any(|existing| *existing == rule[1..]) => {}
            [b'&', ..] => self.channels.push(rule[1..].into()),
            rule @ [b'+' | b'-', ..] => self.apply_command_rule(rule)?,
            _ => return Err(SYNTAX_ERROR),
        }
        Ok(())
    }

    fn add_key_pattern(&mut self, rule: &[u8]) -> Result<(), RuleError> {
        if self.has_all_keys(KeyRights::all()) {
            return Err(AFTER_ALL_KEYS_ERROR);
        }
        let tilde_index = rule.iter().position(|&byte| byte == b'~').unwrap_or(rule.len());
        let rights = match &rule[..tilde_index].to_ascii_uppercase()[..] {
            b"" | b"%RW" | b"%WR" => KeyRights::all(),
            b"%R" => KeyRights::READ,
            b"%W" => KeyRights::WRITE,
            _ => return Err(SYNTAX_ERROR),
        };
        let pattern = rule.get(tilde_index + 1..).unwrap_or_default();
        match self.keys.iter_mut().find(|(existing, _)| existing == pattern) {
            Some((_, granted)) => *granted |= rights,
            None if !glob::is_within_length_limit(pattern) => return Err(glob::PATTERN_TOO_LONG_MESSAGE),
            None => self.keys.push((pattern.into(), rights)),
        }
        Ok(())
    }

    fn reset_commands(&mut self, allows: bool) {
        self.commands.fill(allows);
        self.first_arguments.clear();
        self.command_rules = vec![if allows { b"+@all" } else { b"-@all" }.into()];
    }

    fn apply_command_rule(&mut self, rule: &[u8]) -> Result<(), RuleError> {
        let (allows, name) = (rule[0] == b'+', &rule[1..]);
        let selected_commands: Vec<&RegisteredCommand> = if let Some(name) = name.strip_prefix(b"@") {
            let category = find_category(name).ok_or(UNKNOWN_NAME_ERROR)?;
            get_command_table()
                .list_all()
                .filter(|command| command.get_categories().contains(category))
                .collect()
        } else if let Some(command) = get_command_table().find_declared(name) {
            [command].into_iter().chain(&command.children).collect()
        } else if get_command_table().is_unimplemented(name) {
            Vec::new()
        } else {
            let separator_index =
                name.iter().rposition(|&byte| byte == b'|').filter(|_| allows).ok_or(UNKNOWN_NAME_ERROR)?;
            self.allow_first_argument(&name[..separator_index], &name[separator_index + 1..])?;
            Vec::new()
        };
        for command in selected_commands {
            self.commands[command.id] = allows;
            self.first_arguments.retain(|(id, _)| *id != command.id);
        }
        self.command_rules.retain(|old_rule| !is_command_or_subcommand(&old_rule[1..], name));
        self.command_rules.push(rule.into());
        Ok(())
    }

    fn allow_first_argument(&mut self, name: &[u8], argument: &[u8]) -> Result<(), RuleError> {
        match get_command_table().find_declared(name).ok_or(UNKNOWN_NAME_ERROR)? {
            command if command.name_arg_count > 1 => {
                Err("Allowing first-arg of a subcommand is not supported")
            }
            _ if argument.is_empty() => Err(SYNTAX_ERROR),
            command if !command.children.is_empty() => Err(UNKNOWN_NAME_ERROR),
            command => {
                self.first_arguments.push((command.id, argument.into()));
                Ok(())
            }
        }
    }

    fn has_all_keys(&self, rights: KeyRights) -> bool {
        self.keys.iter().any(|(pattern, granted)| pattern == b"*" && granted.contains(rights))
    }

    fn has_all_channels(&self) -> bool {
        self.channels == [b"*"]
    }

    pub fn allows_everything(&self) -> bool {
        self.has_all_keys(KeyRights::all()) && self.has_all_channels() && !self.commands.contains(&false)
    }

    pub fn allows_key(&self, key: &[u8], rights: KeyRights) -> bool {
        self.keys.iter().any(|(pattern, granted)| granted.contains(rights) && glob::matches_key(pattern, key))
    }

    /// A subscription pattern is allowed only by an identical pattern.
    pub fn allows_channel(&self, name: &[u8], is_pattern: bool) -> bool {
        let covers =
            |existing: &Vec<u8>| if is_pattern { existing == name } else { glob::matches(existing, name) };
        self.has_all_channels() || self.channels.iter().any(covers)
    }

    pub fn find_denial<'a>(&self, command: &RegisteredCommand, request: Request<'a>) -> Option<Denial<'a>> {
        let matches_first_argument = |(id, argument): &(usize, Vec<u8>)| {
            *id == command.id
                && request.get_arg_count() > 1
                && request.get_arg(1).eq_ignore_ascii_case(argument)
        };
        if !self.commands[command.id] && !self.first_arguments.iter().any(matches_first_argument) {
            return Some(Denial::Command);
        }
        if !self.has_all_keys(KeyRights::all()) {
            let mut denied_key = None;
            command.keys.for_each_required_right(request, |key, rights| {
                denied_key = denied_key.or_else(|| (!self.allows_key(key, rights)).then_some(key));
            });
            if let Some(key) = denied_key {
                return Some(Denial::Key(key));
            }
            let find_option = command.find_key_pattern_option.filter(|_| !self.has_all_keys(KeyRights::READ));
            if let Some(option) = find_option.and_then(|find_option| find_option(request)) {
                return Some(Denial::KeyPattern(option));
            }
        }
        let channel_count = match command.channels {
            ChannelSpec::None => return None,
            ChannelSpec::First => 1,
            ChannelSpec::All | ChannelSpec::AllPatterns => usize::MAX,
        };
        let is_pattern = command.channels == ChannelSpec::AllPatterns;
        request
            .iter()
            .skip(1)
            .take(channel_count)
            .find(|name| !self.allows_channel(name, is_pattern))
            .map(Denial::Channel)
    }

    pub fn get_command_rules(&self) -> &[Vec<u8>] {
        &self.command_rules
    }

    pub fn list_key_rules(&self) -> Vec<Vec<u8>> {
        let get_prefix = |rights: KeyRights| match rights {
            KeyRights::READ => "%R~",
            KeyRights::WRITE => "%W~",
            _ => "~",
        };
        self.keys.iter().map(|(pattern, rights)| [get_prefix(*rights).as_bytes(), pattern].concat()).collect()
    }

    pub fn list_channel_rules(&self) -> Vec<Vec<u8>> {
        self.channels.iter().map(|pattern| [&b"&"[..], pattern].concat()).collect()
    }

    /// The rules that recreate this selector from a new one.
    pub fn list_rules(&self) -> Vec<Vec<u8>> {
        let mut rules = self.list_key_rules();
        // `~*` would replace the patterns before it, and none may follow it.
        if self.has_all_keys(KeyRights::all()) {
            rules = vec![b"~*".into()];
        }
        rules.extend((!self.has_all_channels()).then(|| b"resetchannels".into()));
        [rules, self.list_channel_rules(), self.command_rules.clone()].concat()
    }
}

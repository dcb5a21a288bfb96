//! All declared commands, found by name in a few nanoseconds.
//!
//! A command that `rename-command` has hidden is not in the hash index, and its new name is searched only after a miss
//! there. The AOF, a primary and ACL rules always use the declared names.

use std::ops::{Deref, Range};
use std::sync::OnceLock;

use super::flags::{
    ADMIN, BLOCKING, BOUNDED_TIME, FAST, GLOBAL_LOCK, NOT_CACHEABLE, READ_ONLY, REPLAY_ONLY, VARIABLE_TIME,
    WRITE,
};
use super::{Categories, CommandFlags, CommandSpec, Cost, Family, FamilyInfo, Handler, KeyPositions};
use crate::config::CommandRename;
use crate::resp::Request;

const INDEX_BITS: u32 = 11;
const INDEX_LEN: usize = 1 << INDEX_BITS;

/// A dense index for arrays with an element for each command.
pub type CommandId = usize;

pub struct RegisteredCommand {
    spec: CommandSpec<()>,
    pub id: CommandId,
    /// `get`, or `client|list`.
    pub full_name: &'static str,
    /// One, or two for a subcommand.
    pub name_arg_count: usize,
    /// Clients call it by another name, or cannot call it.
    pub is_hidden: bool,
    arg_counts: Range<usize>,
    pub family: FamilyInfo,
    pub children: Vec<RegisteredCommand>,
}

impl Deref for RegisteredCommand {
    type Target = CommandSpec<()>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.spec
    }
}

impl RegisteredCommand {
    /// Whether it has at least one of `flags`.
    #[inline(always)]
    pub fn has_flag(&self, flags: CommandFlags) -> bool {
        self.flags.intersects(flags)
    }

    #[inline]
    pub fn accepts_arity(&self, request: Request) -> bool {
        self.arg_counts.contains(&request.get_arg_count())
    }

    /// Whether `request` holds the core thread only briefly. One with a declared cost does if it `can_offload`.
    #[inline]
    pub fn has_bounded_time(&self, request: Request, can_offload: bool) -> bool {
        const MAX_ARG_COUNT: usize = 32;
        let is_bounded = if matches!(self.cost, Cost::RequestSize) {
            self.has_flag(FAST | BOUNDED_TIME) && !self.has_flag(VARIABLE_TIME)
        } else {
            can_offload
        };
        is_bounded && request.get_arg_count() <= MAX_ARG_COUNT && !request.is_large()
    }

    /// The arguments of `request`, with the declared name in place of a `rename-command` name.
    pub fn list_canonical_args<'a>(
        &self,
        request: Request<'a>,
    ) -> impl ExactSizeIterator<Item = &'a [u8]> + use<'a> {
        let name = self.is_hidden.then(|| self.full_name.split('|').next()).flatten();
        request
            .iter()
            .enumerate()
            .map(move |(index, arg)| name.filter(|_| index == 0).map_or(arg, str::as_bytes))
    }

    /// The subcommand that `request` names, or else this command.
    #[inline(always)]
    fn resolve_subcommand(&self, request: Request) -> &Self {
        if self.children.is_empty() || request.get_arg_count() == 1 {
            return self;
        }
        self.find_child(request.get_arg(1)).unwrap_or(self)
    }

    fn find_child(&self, name: &[u8]) -> Option<&Self> {
        self.children.iter().find(|child| child.has_name(name))
    }

    #[inline]
    fn has_name(&self, name: &[u8]) -> bool {
        name.eq_ignore_ascii_case(self.name.as_bytes())
    }

    /// The declared categories, and those that its flags and its family imply.
    pub fn get_categories(&self) -> Categories {
        let implied = [
            (WRITE, Categories::WRITE),
            (READ_ONLY, Categories::READ),
            (ADMIN, Categories::ADMIN | Categories::DANGEROUS),
            (BLOCKING, Categories::BLOCKING),
        ];
        let speed = if self.has_flag(FAST) { Categories::FAST } else { Categories::SLOW };
        let family = if matches!(self.handler, Handler::Container) {
            Categories::empty()
        } else {
            self.family.categories
        };
        // The commands that a script calls decide what it may read.
        let implied = implied.into_iter().filter(|(flag, _)| self.has_flag(*flag) && self.script.is_none());
        implied.fold(self.categories | family | speed, |all, (_, categories)| all | categories)
    }

    /// Whether `request` may access undeclared keys, or needs a moment with no running job for another reason.
    pub fn requires_global_lock(&self, request: Request) -> bool {
        self.has_flag(GLOBAL_LOCK) || self.needs_global_lock.is_some_and(|condition| condition(request))
    }

    /// The part of the time due to the size of `request` that a worker could take over. A string is stored without a
    /// copy, and locking many keys would take as long as using them.
    pub fn estimate_request_cost_ns(&self, request: Request) -> usize {
        const NS_PER_ARG: usize = 60;
        let is_on_one_collection = matches!(self.keys.positions, KeyPositions::First)
            && !self.family.categories.intersects(Categories::STRING | Categories::KEYSPACE);
        if is_on_one_collection {
            request.get_arg_count() * NS_PER_ARG + request.get_size_bytes() / 4
        } else {
            0
        }
    }

    pub fn is_on_data(&self) -> bool {
        matches!(self.handler, Handler::Data(_))
    }

    /// Whether a tracking client may keep the reply until it gets an invalidation.
    pub fn is_cacheable(&self) -> bool {
        self.has_flag(READ_ONLY) && !self.has_flag(NOT_CACHEABLE)
    }
}

/// Assigns ids, and separates each server handler of type `H` from its declaration.
pub struct CommandTableBuilder<'a, H: 'static> {
    renames: &'a [CommandRename],
    help: CommandSpec<H>,
    commands: Vec<RegisteredCommand>,
    server_handlers: Vec<Option<H>>,
}

impl<'a, H: Copy> CommandTableBuilder<'a, H> {
    /// `help` becomes the last subcommand of every command that has subcommands.
    pub fn new(renames: &'a [CommandRename], help: CommandSpec<H>) -> Self {
        Self { renames, help, commands: Vec::new(), server_handlers: Vec::new() }
    }

    pub fn add_family<F: Copy>(&mut self, family: &Family<F>, convert_handler: fn(F) -> H) {
        for spec in family.commands {
            let mut parent = self.register_command(spec, family.info, None, convert_handler);
            for child in spec.subcommands {
                let child = self.register_command(child, family.info, Some(&parent), convert_handler);
                parent.children.push(child);
            }
            if !parent.children.is_empty() {
                let help =
                    self.register_command(&{ self.help }, family.info, Some(&parent), |handler| handler);
                parent.children.push(help);
            }
            self.commands.push(parent);
        }
    }

    fn register_command<F: Copy>(
        &mut self,
        declaration: &CommandSpec<F>,
        family: FamilyInfo,
        parent: Option<&RegisteredCommand>,
        convert_handler: fn(F) -> H,
    ) -> RegisteredCommand {
        let (id, mut spec) = (self.server_handlers.len(), declaration.erase_server_handler());
        self.server_handlers.push(match declaration.handler {
            Handler::Server(handler) => Some(convert_handler(handler)),
            _ => None,
        });
        let min_count = spec.arity.unsigned_abs() as usize;
        let arg_counts = match spec.handler {
            Handler::Container => 0..0,
            // With more arguments, the request names an unknown subcommand.
            _ if spec.arity > 0 || !declaration.subcommands.is_empty() => min_count..min_count + 1,
            _ => min_count..usize::MAX,
        };
        let is_renamed =
            self.renames.iter().any(|rename| rename.command.eq_ignore_ascii_case(spec.name.as_bytes()));
        let (full_name, name_arg_count, is_hidden) = match parent {
            None => (spec.name, 1, is_renamed),
            Some(parent) => {
                (spec.flags, spec.categories) =
                    (spec.flags | parent.flags, spec.categories | parent.categories);
                (&*format!("{}|{}", parent.name, spec.name).leak(), 2, parent.is_hidden)
            }
        };
        RegisteredCommand {
            spec,
            id,
            full_name,
            name_arg_count,
            is_hidden,
            arg_counts,
            family,
            children: Vec::new(),
        }
    }

    /// Returns the table, and the server handlers by [`CommandId`]. ACL rules and `rename-command` may name the
    /// commands in `unimplemented_names`, with no effect.
    pub fn build(
        self,
        unimplemented_names: &'static [&'static str],
    ) -> Result<(CommandTable, Vec<Option<H>>), String> {
        let mut table = CommandTable {
            commands: self.commands.leak(),
            command_count: self.server_handlers.len(),
            unindexed: Vec::new(),
            new_names: Vec::new(),
            unimplemented_names,
            index: Box::new([None; _]),
        };
        for command in table.commands {
            assert!(
                table.find_command(command.name.as_bytes()).is_none(),
                "{} is declared twice",
                command.name
            );
            if command.is_hidden || command.has_flag(REPLAY_ONLY) {
                table.unindexed.push(command);
                continue;
            }
            let signature = compute_signature(command.name.as_bytes());
            let mut slots = (get_home_slot(signature)..).map(|slot| slot % INDEX_LEN);
            let free_slot = slots.find(|&slot| table.index[slot].is_none()).expect("the index is sparse");
            table.index[free_slot] = Some((signature, command));
        }
        table.add_new_names(self.renames)?;
        Ok((table, self.server_handlers))
    }
}

pub struct CommandTable {
    commands: &'static [RegisteredCommand],
    command_count: usize,
    /// The hidden and the replay-only commands.
    unindexed: Vec<&'static RegisteredCommand>,
    new_names: Vec<(Vec<u8>, &'static RegisteredCommand)>,
    unimplemented_names: &'static [&'static str],
    /// Open addressing on [`compute_signature`].
    index: Box<[Option<(u64, &'static RegisteredCommand)>; INDEX_LEN]>,
}

static COMMAND_TABLE: OnceLock<CommandTable> = OnceLock::new();

/// Makes `table` the command table of the process. The engine calls this once.
pub fn install_command_table(table: CommandTable) {
    assert!(COMMAND_TABLE.set(table).is_ok(), "the command table is already installed");
}

#[inline(always)]
pub fn get_command_table() -> &'static CommandTable {
    COMMAND_TABLE.get().expect("the engine installs the command table before any request is parsed")
}

/// Up to eight bytes of `name`, with letters in lower case.
#[inline]
fn compute_signature(name: &[u8]) -> u64 {
    let bytes = match *name {
        [a, b, c] => u64::from(u32::from_le_bytes([a, b, c, 0])),
        [a, b, c, d, ..] if name.len() < 8 => {
            let tail = u32::from_le_bytes(*name.last_chunk().expect("the name has four bytes"));
            u64::from(u32::from_le_bytes([a, b, c, d])) | u64::from(tail) << 32
        }
        _ => name.first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes)),
    };
    bytes | 0x2020_2020_2020_2020
}

#[inline]
fn get_home_slot(signature: u64) -> usize {
    (signature.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - INDEX_BITS)) as usize
}

impl CommandTable {
    fn add_new_names(&mut self, renames: &[CommandRename]) -> Result<(), String> {
        for (index, CommandRename { location, command, new_name }) in renames.iter().enumerate() {
            // No message shows the new name, which may be a secret.
            let reject =
                |reason| Err(format!("{location}: rename-command '{}': {reason}", command.escape_ascii()));
            if renames[..index].iter().any(|earlier| earlier.command.eq_ignore_ascii_case(command)) {
                return reject("it has been renamed already");
            }
            if command.contains(&b'|') {
                return reject("a subcommand cannot be renamed, but an ACL rule can forbid it");
            }
            if self.find_command(new_name).or(self.find_unindexed(new_name)).is_some() {
                return reject("the new name is that of a command");
            }
            match self.find_declared(command) {
                Some(hidden) if !new_name.is_empty() => self.new_names.push((new_name.clone(), hidden)),
                None if !self.is_unimplemented(command) => return reject("there is no such command"),
                _ => {}
            }
        }
        Ok(())
    }

    /// One more than the largest [`CommandId`].
    pub fn get_id_count(&self) -> usize {
        self.command_count
    }

    /// The top-level commands that clients can call by their declared names.
    pub fn list_visible(&self) -> impl Iterator<Item = &'static RegisteredCommand> + use<> {
        self.commands.iter().filter(|command| !command.is_hidden && !command.has_flag(REPLAY_ONLY))
    }

    /// All commands and subcommands for clients, in the order of their ids.
    pub fn list_all(&self) -> impl Iterator<Item = &'static RegisteredCommand> + use<> {
        let commands = self.commands.iter().filter(|command| !command.has_flag(REPLAY_ONLY));
        commands.flat_map(|command| [command].into_iter().chain(&command.children))
    }

    /// Whether `full_name` is a command of Redis that Ringside lacks, or a subcommand of one.
    pub fn is_unimplemented(&self, full_name: &[u8]) -> bool {
        let full_name = full_name.to_ascii_lowercase();
        let mut suffixes =
            self.unimplemented_names.iter().filter_map(|name| full_name.strip_prefix(name.as_bytes()));
        suffixes.any(|suffix| matches!(suffix, [] | [b'|', ..]))
    }

    /// The command that clients call by `name`.
    #[inline(always)]
    pub fn find_command(&self, name: &[u8]) -> Option<&'static RegisteredCommand> {
        let (expected, mut distance) = (compute_signature(name), 0);
        loop {
            let Some((signature, command)) = self.index[(get_home_slot(expected) + distance) % INDEX_LEN]
            else {
                return self.find_renamed(name);
            };
            // A short name has only letters, so its signature and its length identify it.
            let is_short = name.len() < 7 && name.len() == command.name.len();
            if signature == expected && (is_short || command.has_name(name)) {
                return Some(command);
            }
            distance += 1;
        }
    }

    #[cold]
    #[inline(never)]
    fn find_renamed(&self, name: &[u8]) -> Option<&'static RegisteredCommand> {
        self.new_names
            .iter()
            .find(|(new_name, _)| new_name.eq_ignore_ascii_case(name))
            .map(|&(_, command)| command)
    }

    fn find_unindexed(&self, name: &[u8]) -> Option<&'static RegisteredCommand> {
        self.unindexed.iter().copied().find(|command| command.has_name(name))
    }

    /// Finds `get` or `client|list`, even if it has been renamed.
    pub fn find_declared(&self, full_name: &[u8]) -> Option<&'static RegisteredCommand> {
        let mut parts = full_name.splitn(2, |&byte| byte == b'|');
        let name = parts.next()?;
        let command = self
            .find_command(name)
            .filter(|command| command.has_name(name))
            .or_else(|| self.find_unindexed(name));
        let command = command.filter(|command| !command.has_flag(REPLAY_ONLY))?;
        parts.next().map_or(Some(command), |child| command.find_child(child))
    }

    /// The command or subcommand that `request` names. An unknown subcommand resolves to its container.
    #[inline(always)]
    pub fn resolve_command(&self, request: Request) -> Option<&'static RegisteredCommand> {
        Some(self.find_command(request.get_arg(0))?.resolve_subcommand(request))
    }

    /// Like [`resolve_command`](Self::resolve_command), but an unknown subcommand gives `None`.
    pub fn resolve_exact_command(&self, request: Request) -> Option<&'static RegisteredCommand> {
        self.resolve_command(request)
            .filter(|command| command.children.is_empty() || request.get_arg_count() == 1)
    }

    /// For a request from an AOF or a primary that did not resolve: a hidden or a replay-only command.
    pub fn resolve_replayed_command(&self, request: Request) -> Option<&'static RegisteredCommand> {
        let command = self.find_unindexed(request.get_arg(0))?.resolve_subcommand(request);
        command.accepts_arity(request).then_some(command)
    }
}

//! The declaration of a command. Dispatch, admission, ACL, prefetching, `COMMAND` and the manual all derive from it.

use std::convert::Infallible;

use super::flags::{ALLOW_FROM_PRIMARY, ALLOW_IN_SCRIPT, READ_ONLY, RUNS_SCRIPT, WRITE};
use super::{Categories, CommandFlags, DataHandler, KeyPermission, KeyPositions, KeySpec, LockMode};
use crate::resp::Request;
use crate::types::End;

/// `H` is the type of a handler that needs the whole server, which this module cannot name.
#[derive(Clone, Copy)]
pub enum Handler<H> {
    Data(DataHandler),
    Server(H),
    /// The command has only subcommands.
    Container,
}

/// How long a command takes, which decides where it runs. An estimate may be wrong by a small factor.
#[derive(Clone, Copy)]
pub enum Cost {
    /// Proportional to the size of the request.
    RequestSize,
    /// Proportional to the total size of its keys' values.
    ValueSize { ns_per_kb: usize },
    /// The handler estimates it, and calls [`charge_cost`](super::ExecutionBudget::charge_cost).
    HandlerEstimate,
    /// It scans the database, which cannot move to a worker, so it runs on the core thread in slices.
    KeyScan,
}

/// Which arguments are Pub/Sub channels, for ACL.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ChannelSpec {
    None,
    First,
    All,
    AllPatterns,
}

/// How argument one identifies the script that the command runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ScriptReference {
    Source,
    Digest,
    FunctionName,
}

/// What AOF replay does with a command that [a primary may send](ALLOW_FROM_PRIMARY).
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReplayMode {
    Run,
    /// It changes no data.
    Skip,
    SelectDatabase,
}

/// Which arguments are members of the collection at the first key.
#[derive(Clone, Copy)]
pub struct MemberPositions {
    first: usize,
    step: usize,
}

impl MemberPositions {
    /// At least one. A shift approximates the division by `step`.
    #[inline]
    pub fn estimate_count(self, request: Request) -> usize {
        (request.get_arg_count().saturating_sub(self.first) >> (self.step - 1).min(1)).max(1)
    }

    #[inline]
    pub fn list_indices(self, request: Request) -> impl Iterator<Item = usize> + use<> {
        let end = request.get_arg_count();
        (0..).map(move |number| self.first + number * self.step).take_while(move |&index| index < end)
    }
}

#[derive(Clone, Copy)]
pub struct CommandSpec<H: 'static = Infallible> {
    pub name: &'static str,
    /// The number of arguments, including the name. A negative value is a minimum.
    pub arity: i32,
    pub flags: CommandFlags,
    pub keys: KeySpec,
    pub cost: Cost,
    pub handler: Handler<H>,
    pub subcommands: &'static [Self],
    pub prefetched_members: Option<MemberPositions>,
    /// The end of the list or stream at the first key that the command usually accesses.
    pub prefetched_end: Option<End>,
    /// Those beyond the ones that its flags and its family imply.
    pub categories: Categories,
    pub channels: ChannelSpec,
    pub script: Option<ScriptReference>,
    pub replay_mode: ReplayMode,
    /// Decides for each request what the flag `GLOBAL_LOCK` decides for all.
    pub needs_global_lock: Option<fn(Request) -> bool>,
    /// Finds an option that reads undeclared keys through a pattern, and returns its name.
    pub find_key_pattern_option: Option<fn(Request) -> Option<&'static str>>,
    /// Whether `MONITOR` and the slow log must hide the argument at an index.
    pub is_secret_arg: Option<fn(Request, usize) -> bool>,
    /// The arguments, as in `key [NX | XX] member [member ...]`.
    pub usage: &'static str,
    pub summary: &'static str,
}

/// What related commands have in common.
#[derive(Clone, Copy)]
pub struct FamilyInfo {
    /// The group in `COMMAND DOCS`.
    pub group: &'static str,
    /// The heading in the manual.
    pub title: &'static str,
    pub categories: Categories,
}

pub struct Family<H: 'static = Infallible> {
    pub info: FamilyInfo,
    pub commands: &'static [CommandSpec<H>],
}

impl<H> Family<H> {
    pub const fn new(
        group: &'static str,
        title: &'static str,
        categories: Categories,
        commands: &'static [CommandSpec<H>],
    ) -> Self {
        Self { info: FamilyInfo { group, title, categories }, commands }
    }
}

impl<H: Copy> CommandSpec<H> {
    const fn new(name: &'static str, arity: i32, handler: Handler<H>) -> Self {
        Self {
            name,
            arity,
            flags: CommandFlags::empty(),
            keys: KeySpec {
                positions: KeyPositions::None,
                lock: LockMode::ReadAll,
                permission: KeyPermission::ReadWrite,
            },
            cost: Cost::RequestSize,
            handler,
            subcommands: &[],
            prefetched_members: None,
            prefetched_end: None,
            categories: Categories::empty(),
            channels: ChannelSpec::None,
            script: None,
            replay_mode: if matches!(handler, Handler::Data(_)) { ReplayMode::Run } else { ReplayMode::Skip },
            needs_global_lock: None,
            find_key_pattern_option: None,
            is_secret_arg: None,
            usage: "",
            summary: "",
        }
    }

    const fn on_data(name: &'static str, arity: i32, keys: KeyPositions, handler: DataHandler) -> Self {
        Self::new(name, arity, Handler::Data(handler))
            .with_keys(keys)
            .with_flags(&[ALLOW_FROM_PRIMARY, ALLOW_IN_SCRIPT])
    }

    pub const fn read(name: &'static str, arity: i32, keys: KeyPositions, handler: DataHandler) -> Self {
        Self::on_data(name, arity, keys, handler).with_flags(&[READ_ONLY])
    }

    pub const fn write(name: &'static str, arity: i32, keys: KeyPositions, handler: DataHandler) -> Self {
        Self::on_data(name, arity, keys, handler).with_flags(&[WRITE]).with_lock(LockMode::WriteAll)
    }

    pub const fn server(name: &'static str, arity: i32, handler: H) -> Self {
        Self::new(name, arity, Handler::Server(handler))
    }

    /// The subcommands inherit its flags and categories, and get a `HELP`.
    pub const fn container(name: &'static str, subcommands: &'static [Self]) -> Self {
        Self { subcommands, ..Self::new(name, -2, Handler::Container) }
    }

    pub const fn with_docs(self, usage: &'static str, summary: &'static str) -> Self {
        Self { usage, summary, ..self }
    }

    pub const fn with_flags(self, flags: &[CommandFlags]) -> Self {
        match flags {
            [] => self,
            [first, rest @ ..] => Self { flags: self.flags.union(*first), ..self }.with_flags(rest),
        }
    }

    pub const fn with_categories(self, categories: Categories) -> Self {
        Self { categories: self.categories.union(categories), ..self }
    }

    pub const fn with_cost(self, cost: Cost) -> Self {
        Self { cost, ..self }
    }

    pub const fn with_keys(self, positions: KeyPositions) -> Self {
        Self { keys: KeySpec { positions, ..self.keys }, ..self }
    }

    pub const fn with_lock(self, lock: LockMode) -> Self {
        Self { keys: KeySpec { lock, ..self.keys }, ..self }
    }

    pub const fn with_permission(self, permission: KeyPermission) -> Self {
        Self { keys: KeySpec { permission, ..self.keys }, ..self }
    }

    pub const fn with_channels(self, channels: ChannelSpec) -> Self {
        Self { channels, ..self }
    }

    pub const fn with_script(self, reference: ScriptReference) -> Self {
        Self { script: Some(reference), ..self }.with_flags(&[RUNS_SCRIPT])
    }

    /// Accepts it from a primary and in an AOF.
    pub const fn with_replay(self, replay_mode: ReplayMode) -> Self {
        Self { replay_mode, ..self }.with_flags(&[ALLOW_FROM_PRIMARY])
    }

    pub const fn with_global_lock_if(self, condition: fn(Request) -> bool) -> Self {
        Self { needs_global_lock: Some(condition), ..self }
    }

    pub const fn with_key_patterns(self, find_option: fn(Request) -> Option<&'static str>) -> Self {
        Self { find_key_pattern_option: Some(find_option), ..self }
    }

    pub const fn with_secret_args(self, is_secret: fn(Request, usize) -> bool) -> Self {
        Self { is_secret_arg: Some(is_secret), ..self }
    }

    pub const fn with_end_prefetch(self, end: End) -> Self {
        Self { prefetched_end: Some(end), ..self }
    }

    /// Every `step`-th argument from index `first` is a member to prefetch.
    pub const fn with_member_prefetch(self, first: usize, step: usize) -> Self {
        Self { prefetched_members: Some(MemberPositions { first, step }), ..self }
    }

    /// The same declaration without its server handler and its subcommands.
    pub(super) fn erase_server_handler(&self) -> CommandSpec<()> {
        let handler = match self.handler {
            Handler::Data(handler) => Handler::Data(handler),
            Handler::Server(_) => Handler::Server(()),
            Handler::Container => Handler::Container,
        };
        CommandSpec {
            name: self.name,
            arity: self.arity,
            flags: self.flags,
            keys: self.keys,
            cost: self.cost,
            handler,
            subcommands: &[],
            prefetched_members: self.prefetched_members,
            prefetched_end: self.prefetched_end,
            categories: self.categories,
            channels: self.channels,
            script: self.script,
            replay_mode: self.replay_mode,
            needs_global_lock: self.needs_global_lock,
            find_key_pattern_option: self.find_key_pattern_option,
            is_secret_arg: self.is_secret_arg,
            usage: self.usage,
            summary: self.summary,
        }
    }
}

//! What a command is written against: its declaration, its arguments, its context and its result.
//!
//! A handler on data sees one database and a reply buffer, and no client or server. So the same handler runs on the
//! core thread, on a worker and during AOF replay.

mod args;
mod block_request;
mod budget;
mod data_context;
mod effects;
mod error;
pub mod flags;
mod key_spec;
mod resolve;
mod spec;
mod table;

pub use args::{Args, Keyword, parse_database_index, resolve_range, treat_zero_as_unlimited};
pub use block_request::{BlockRequest, Timeout, WakeCondition};
pub use budget::ExecutionBudget;
pub use data_context::{DataContext, DataHandler, run_data_handler};
pub(crate) use effects::propagate;
pub use effects::{CommandEffects, EffectArg, encode_command};
pub use error::{
    CommandError, CommandResult, EarlyExit, IoJob, MAX_REPLY_BYTES, check_pattern, ensure, ensure_reply_fits,
    escape_arg, escape_name,
};
pub use flags::{Categories, CommandFlags};
pub use key_spec::{KeyAccess, KeyPermission, KeyPositions, KeyRights, KeySpec, LockMode};
pub use resolve::{MAX_PREFETCHED_KEYS, ResolvedRequest, ResolvedRequests, resolve_request};
pub use spec::{ChannelSpec, CommandSpec, Cost, Family, FamilyInfo, Handler, ReplayMode, ScriptReference};
pub use table::{
    CommandId, CommandTable, CommandTableBuilder, RegisteredCommand, get_command_table, install_command_table,
};

//! Turns the arguments of `redis.call` into a request for the [host](super::ScriptHost).

use std::cell::{Cell, RefCell};

use either::Either;

use super::ffi::{LuaStack, StackValue};
use super::{BUILD_LIMIT_BYTES, HOST};
use crate::command_api::{CommandError, RegisteredCommand, ensure, get_command_table};
use crate::resp::{Batch, Protocol, ReplyBuffer, Request, format_double};

thread_local! {
    /// The protocol of the running script's commands, which `redis.setresp` sets.
    pub static PROTOCOL: Cell<Protocol> = const { Cell::new(Protocol::Resp2) };
    pub static COMMAND_BUFFERS: RefCell<CommandBuffers> = RefCell::default();
}

/// The request and the reply of the latest command.
#[derive(Default)]
pub struct CommandBuffers {
    batch: Batch,
    reply: ReplyBuffer,
}

impl CommandBuffers {
    pub fn get_reply(&mut self) -> &[u8] {
        self.reply.make_contiguous()
    }
}

/// Replaces the contents of `batch` with one request of `args`.
pub fn build_request<'a>(
    args: impl ExactSizeIterator<Item = StackValue<'a>>,
    batch: &mut Batch,
) -> Result<(), CommandError> {
    let (arg_count, mut converted_count, mut size_bytes) = (args.len(), 0, 0);
    ensure(arg_count > 0, "ERR Please specify at least one argument for this redis lib call")?;
    batch.clear();
    batch.push_args(args.map_while(|arg| {
        let arg = match arg {
            StackValue::Text(text) => Either::Left(text),
            // Adding zero turns negative zero into zero.
            StackValue::Number(number) => Either::Right(format_double(number + 0.0)),
            _ => return None,
        };
        size_bytes += AsRef::<[u8]>::as_ref(&arg).len();
        converted_count += 1;
        (size_bytes <= BUILD_LIMIT_BYTES.get()).then_some(arg)
    }));
    ensure(size_bytes <= BUILD_LIMIT_BYTES.get(), "ERR Lua redis lib command is too large")?;
    ensure(converted_count == arg_count, "ERR Lua redis lib command arguments must be strings or integers")
}

pub fn resolve_command(request: Request) -> Result<&'static RegisteredCommand, CommandError> {
    let command = get_command_table().resolve_exact_command(request);
    let command = command.ok_or(CommandError::new("ERR Unknown Redis command called from script"))?;
    ensure(command.accepts_arity(request), "ERR Wrong number of args calling Redis command from script")?;
    Ok(command)
}

/// Runs the command whose arguments are on the stack, and leaves its reply in [`COMMAND_BUFFERS`]. Returns whether the
/// reply is an error.
pub fn run_command(stack: &LuaStack) -> bool {
    COMMAND_BUFFERS.with_borrow_mut(|CommandBuffers { batch, reply }| {
        reply.clear();
        reply.protocol = PROTOCOL.get();
        let build_result = build_request((1..stack.get_top_index() + 1).map(|index| stack.get(index)), batch);
        let call = build_result.and_then(|()| Ok((resolve_command(batch.get(0))?, batch.get(0))));
        HOST.with(|host| host.run_command(call, reply));
        reply.make_contiguous().starts_with(b"-")
    })
}

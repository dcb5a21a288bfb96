//! The effects of one command: the commands that repeat its changes in the AOF and on replicas.
//!
//! By default the effect is the request itself. If the result depends on the time or on randomness, the handler gives
//! deterministic commands with [`propagate!`].

use std::borrow::Cow;

use bytes::Bytes;

use super::RegisteredCommand;
use crate::resp::{ReplyBuffer, Request};
use crate::table::Key;
use crate::types::string::MIN_SHARED_BYTES;

/// Adds an effect: `propagate!(context, "PEXPIREAT", key, expire_at_ms)`. An iterator of further arguments can follow
/// a semicolon. Nothing is evaluated if there is no AOF and no replica.
macro_rules! propagate {
    ($context:expr, $($arg:expr),+ $(,)? $(; $more_args:expr)?) => {
        if $context.effects.is_enabled() {
            $context.effects.add_command(
                [$($crate::command_api::EffectArg::to_arg(&$arg)),+]
                    .into_iter()
                    $(.chain($more_args.into_iter().map(|arg| -> std::borrow::Cow<[u8]> { arg.into() })))?
            );
        }
    };
}
pub(crate) use propagate;

pub trait EffectArg {
    fn to_arg(&self) -> Cow<'_, [u8]>;
}

macro_rules! implement_effect_arg {
    ($($type:ty => |$value:ident| $bytes:expr;)*) => {
        $(impl EffectArg for $type {
            fn to_arg(&self) -> Cow<'_, [u8]> {
                let $value = self;
                $bytes.into()
            }
        })*
    };
}

implement_effect_arg! {
    &[u8] => |bytes| *bytes;
    &str => |text| text.as_bytes();
    String => |text| text.as_bytes();
    Key<'_> => |key| key.bytes;
    u64 => |number| number.to_string().into_bytes();
}

/// A long argument that lies in `request_buffer` is shared and not copied.
#[inline]
pub fn encode_command(
    args: impl Iterator<Item = impl AsRef<[u8]>>,
    request_buffer: Option<&Bytes>,
    output: &mut ReplyBuffer,
) {
    let write_arg = |output: &mut ReplyBuffer, arg: &[u8]| match request_buffer {
        Some(buffer) if arg.len() >= MIN_SHARED_BYTES && buffer.as_ptr_range().contains(&arg.as_ptr()) => {
            output.write_shared_bulk(buffer.slice_ref(arg));
        }
        _ => output.write_bulk(arg),
    };
    match args.size_hint() {
        (min_count, Some(max_count)) if min_count == max_count => {
            output.write_array_header(min_count);
            args.for_each(|arg| write_arg(output, arg.as_ref()));
        }
        _ => output.write_array_with(|output| args.map(|arg| write_arg(output, arg.as_ref())).count()),
    }
}

#[derive(Default)]
pub struct CommandEffects {
    is_enabled: bool,
    commands: ReplyBuffer,
    command_count: usize,
    /// The request is not propagated, even if no other command is.
    is_request_suppressed: bool,
    /// The buffer of the running request, if that is large.
    request_buffer: Option<Bytes>,
}

impl CommandEffects {
    #[inline]
    pub fn is_enabled(&self) -> bool {
        self.is_enabled
    }

    #[inline]
    pub fn set_enabled(&mut self, is_enabled: bool) {
        self.is_enabled = is_enabled;
    }

    #[inline]
    pub(super) fn begin_command(&mut self, request: Request) {
        if self.is_enabled && request.is_large() {
            self.request_buffer = request.get_large_buffer().cloned();
        }
    }

    /// Propagates only the commands that the handler adds.
    pub fn suppress_propagation(&mut self) {
        self.is_request_suppressed = self.is_enabled;
    }

    pub fn add_command(&mut self, args: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        if self.is_enabled {
            encode_command(args.into_iter(), self.request_buffer.as_ref(), &mut self.commands);
            self.command_count += 1;
        }
    }

    /// Encodes the default effect now, so that a worker does the encoding.
    pub fn encode_default(&mut self, command: &RegisteredCommand, request: Request) {
        if !self.is_request_suppressed && self.command_count == 0 {
            self.add_command(command.list_canonical_args(request));
        }
    }

    /// How many commands [`write_commands`](Self::write_commands) will write.
    #[inline]
    pub fn count_commands(&self) -> usize {
        self.command_count.max(usize::from(!self.is_request_suppressed))
    }

    #[inline]
    pub fn write_commands(
        &mut self,
        command: &RegisteredCommand,
        request: Request,
        output: &mut ReplyBuffer,
    ) {
        if self.command_count > 0 {
            output.move_from(&mut self.commands);
        } else if command.is_hidden {
            encode_renamed_command(command, request, output);
        } else {
            encode_command(request.iter(), request.get_large_buffer(), output);
        }
    }

    /// Prepares it for the next command.
    #[inline]
    pub fn clear(&mut self) {
        if self.command_count > 0 {
            self.commands.clear();
        }
        (self.command_count, self.is_request_suppressed, self.request_buffer) = (0, false, None);
    }
}

#[cold]
#[inline(never)]
fn encode_renamed_command(command: &RegisteredCommand, request: Request, output: &mut ReplyBuffer) {
    encode_command(command.list_canonical_args(request), request.get_large_buffer(), output);
}

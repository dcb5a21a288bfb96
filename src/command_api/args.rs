//! A cursor over a command's arguments.

use std::ops::{Deref, Range, RangeInclusive};

use super::{CommandError, RegisteredCommand, escape_name};
use crate::resp::Request;
use crate::table::Key;
use crate::text::parse_integer;

#[derive(Clone)]
pub struct Args<'a> {
    request: &'a Request<'a>,
    position: usize,
    command: &'static RegisteredCommand,
    first_key_hash: Option<u64>,
}

/// An argument in lower case, for matching option names. An argument too long to be a name becomes empty.
pub struct Keyword {
    bytes: [u8; 24],
    len: usize,
}

impl Keyword {
    #[inline(always)]
    pub fn new(arg: &[u8]) -> Self {
        let mut keyword = Self { bytes: [0; 24], len: 0 };
        if let Some(bytes) = keyword.bytes.get_mut(..arg.len()) {
            bytes.copy_from_slice(arg);
            keyword.len = arg.len();
        }
        keyword.bytes.make_ascii_lowercase();
        keyword
    }
}

impl Deref for Keyword {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

impl<'a> Iterator for Args<'a> {
    type Item = &'a [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        let arg = self.peek()?;
        self.position += 1;
        Some(arg)
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        let remaining_count = self.request.get_arg_count() - self.position;
        (remaining_count, Some(remaining_count))
    }
}

impl ExactSizeIterator for Args<'_> {}

/// A missing required argument is a syntax error.
impl<'a> Args<'a> {
    #[inline(always)]
    pub fn new(
        request: &'a Request<'a>,
        command: &'static RegisteredCommand,
        first_key_hash: Option<u64>,
    ) -> Self {
        Self { request, position: command.name_arg_count, command, first_key_hash }
    }

    pub fn get_request(&self) -> Request<'a> {
        *self.request
    }

    /// The whole request, as it is propagated.
    pub fn list_canonical_args(&self) -> impl ExactSizeIterator<Item = &'a [u8]> + use<'a> {
        self.command.list_canonical_args(*self.request)
    }

    pub fn get_command(&self) -> &'static RegisteredCommand {
        self.command
    }

    /// The command's name, in lower case.
    pub fn get_command_name(&self) -> &'static str {
        self.command.full_name
    }

    pub fn create_arity_error(&self) -> CommandError {
        CommandError::for_wrong_arity(self.get_command_name())
    }

    /// Fails with Redis's error for a subcommand if more than `max_count` arguments remain.
    pub fn ensure_at_most(&self, max_count: usize) -> Result<(), CommandError> {
        if self.len() <= max_count { Ok(()) } else { Err(self.create_subcommand_error()) }
    }

    /// Redis's error for a subcommand with invalid arguments.
    pub fn create_subcommand_error(&self) -> CommandError {
        let (container, name) =
            (escape_name(self.request.get_arg(0)).to_uppercase(), escape_name(self.request.get_arg(1)));
        format!("ERR unknown subcommand or wrong number of arguments for '{name}'. Try {container} HELP.")
            .into()
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        self.position >= self.request.get_arg_count()
    }

    #[inline(always)]
    pub fn peek(&self) -> Option<&'a [u8]> {
        if self.is_done() { None } else { Some(self.request.get_arg(self.position)) }
    }

    /// The indices in the request of the arguments that are left.
    #[inline]
    pub fn get_remaining_indices(&self) -> Range<usize> {
        self.position..self.position + self.len()
    }

    /// Fails if any argument is left.
    #[inline]
    pub fn ensure_done(&self) -> Result<(), CommandError> {
        if self.is_done() { Ok(()) } else { Err(CommandError::SYNTAX) }
    }

    #[inline(always)]
    pub fn next_bytes(&mut self) -> Result<&'a [u8], CommandError> {
        self.next().ok_or(CommandError::SYNTAX)
    }

    #[inline(always)]
    pub fn next_key(&mut self) -> Result<Key<'a>, CommandError> {
        let bytes = self.next_bytes()?;
        Ok(match self.first_key_hash {
            Some(hash) if self.position == 2 => Key { bytes, hash },
            _ => Key::new(bytes),
        })
    }

    /// The remaining arguments, as keys.
    #[inline]
    pub fn take_keys(&mut self) -> impl ExactSizeIterator<Item = Key<'a>> {
        self.map(Key::new)
    }

    /// The remaining arguments in pairs. An odd number is an arity error.
    pub fn take_pairs(
        &mut self,
    ) -> Result<impl Iterator<Item = (&'a [u8], &'a [u8])> + Clone + use<'a>, CommandError> {
        if !self.len().is_multiple_of(2) {
            return Err(self.create_arity_error());
        }
        let (request, start) =
            (self.request, std::mem::replace(&mut self.position, self.request.get_arg_count()));
        Ok((start..request.get_arg_count())
            .step_by(2)
            .map(move |index| (request.get_arg(index), request.get_arg(index + 1))))
    }

    #[inline]
    pub fn next_keyword(&mut self) -> Option<Keyword> {
        self.next().map(Keyword::new)
    }

    /// Consumes the next argument if it equals `name`, ignoring case.
    #[inline]
    pub fn consume_keyword(&mut self, name: &str) -> bool {
        let is_found = self.peek().is_some_and(|arg| arg.eq_ignore_ascii_case(name.as_bytes()));
        self.position += usize::from(is_found);
        is_found
    }

    #[inline]
    pub fn next_integer(&mut self) -> Result<i64, CommandError> {
        parse_integer(self.next_bytes()?).ok_or(CommandError::NOT_INTEGER)
    }

    pub fn next_integer_in(&mut self, range: RangeInclusive<i64>) -> Result<i64, CommandError> {
        let (number, min, max) = (self.next_integer()?, range.start(), range.end());
        let error = || format!("ERR value is out of range, value must between {min} and {max}").into();
        range.contains(&number).then_some(number).ok_or_else(error)
    }

    /// Fails with `error` unless the next argument is an integer of at least `min`.
    pub fn next_at_least(&mut self, min: usize, error: CommandError) -> Result<usize, CommandError> {
        let number = parse_integer(self.next_bytes()?).and_then(|number| usize::try_from(number).ok());
        number.filter(|&number| number >= min).ok_or(error)
    }
}

pub fn treat_zero_as_unlimited(limit: usize) -> usize {
    if limit == 0 { usize::MAX } else { limit }
}

/// The indices from `start` to `stop`, inclusive. A negative index counts from the end.
pub fn resolve_range(start: i64, stop: i64, len: usize) -> Range<usize> {
    let [start, stop] = [start, stop].map(|index| if index < 0 { index + len as i64 } else { index });
    let start = start.clamp(0, len as i64);
    start as usize..stop.saturating_add(1).clamp(start, len as i64) as usize
}

pub fn parse_database_index(args: &mut Args, database_count: usize) -> Result<usize, CommandError> {
    let index = args.next_integer_in(i32::MIN.into()..=i32::MAX.into())?;
    usize::try_from(index).ok().filter(|&index| index < database_count).ok_or(CommandError::BAD_DATABASE)
}

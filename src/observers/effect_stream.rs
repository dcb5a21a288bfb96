//! The stream of commands that repeats every change, for the AOF and for replicas.

use std::mem;

use crate::command_api::{CommandEffects, RegisteredCommand, encode_command};
use crate::resp::{Chunk, ReplyBuffer, Request};

/// The effects of a running transaction or script. They join the stream together when it commits.
pub struct TransactionEffects {
    commands: ReplyBuffer,
    /// The databases of its first and its latest effect.
    databases: Option<(usize, usize)>,
}

#[derive(Default)]
pub struct EffectStream {
    /// `None` while there is no AOF and no replication backlog.
    output: Option<ReplyBuffer>,
    selected_database: Option<usize>,
    /// The next transaction reuses this memory.
    spare_buffer: ReplyBuffer,
}

fn write_select(output: &mut ReplyBuffer, database: usize) {
    output.write_bulk_array(["SELECT", itoa::Buffer::new().format(database)]);
}

impl EffectStream {
    #[inline]
    pub fn is_enabled(&self) -> bool {
        self.output.is_some()
    }

    /// An enabled stream starts with `SELECT`, so it can be read from here on without what came before.
    pub fn reset_stream(&mut self, is_enabled: bool) {
        self.output = is_enabled.then(|| self.output.take().unwrap_or_default());
        self.selected_database = None;
    }

    #[inline]
    pub fn get_unflushed_bytes(&self) -> usize {
        self.output.as_ref().map_or(0, ReplyBuffer::get_size_bytes)
    }

    #[inline]
    pub fn take_chunk(&mut self) -> Option<Chunk> {
        self.output.as_mut()?.take_chunk()
    }

    pub fn reserve_capacity(&mut self, size_bytes: usize) {
        self.output.iter_mut().for_each(|output| output.reserve_bytes(size_bytes));
    }

    /// The buffer for the next effect, with `database` selected.
    #[inline]
    fn select_output<'a>(
        &'a mut self,
        database: usize,
        transaction: Option<&'a mut TransactionEffects>,
    ) -> Option<&'a mut ReplyBuffer> {
        let stream = self.output.as_mut()?;
        let (output, selected_database) = match transaction {
            None => (stream, self.selected_database.replace(database)),
            Some(TransactionEffects { commands, databases }) => {
                let (_, latest) = databases.get_or_insert((database, database));
                (commands, Some(mem::replace(latest, database)))
            }
        };
        if selected_database != Some(database) {
            write_select(output, database);
        }
        Some(output)
    }

    /// Appends one command that is not the effect of a handler on data, such as the `DEL` of an expired key.
    pub fn append_args(
        &mut self,
        database: usize,
        args: &mut dyn Iterator<Item = &[u8]>,
        transaction: Option<&mut TransactionEffects>,
    ) {
        if let Some(output) = self.select_output(database, transaction) {
            encode_command(args, None, output);
        }
    }

    /// Appends the effects of a command that has changed data.
    #[inline]
    pub fn append_command(
        &mut self,
        database: usize,
        (command, request): (&RegisteredCommand, Request),
        effects: &mut CommandEffects,
        transaction: Option<&mut TransactionEffects>,
    ) {
        match effects.count_commands() {
            0 => {}
            // A truncated AOF must not keep a part of a command's effects.
            2.. if transaction.is_none() => self.append_as_transaction(database, (command, request), effects),
            _ => {
                if let Some(output) = self.select_output(database, transaction) {
                    effects.write_commands(command, request, output);
                }
            }
        }
    }

    #[inline(never)]
    fn append_as_transaction(
        &mut self,
        database: usize,
        call: (&RegisteredCommand, Request),
        effects: &mut CommandEffects,
    ) {
        let mut transaction = self.begin_transaction();
        self.append_command(database, call, effects, Some(&mut transaction));
        self.commit_transaction(transaction);
    }

    pub fn begin_transaction(&mut self) -> TransactionEffects {
        TransactionEffects { commands: mem::take(&mut self.spare_buffer), databases: None }
    }

    pub fn commit_transaction(&mut self, TransactionEffects { mut commands, databases }: TransactionEffects) {
        if let (Some((first, latest)), Some(output)) = (databases, &mut self.output) {
            output.write_bulk_array(["MULTI"]);
            if self.selected_database.replace(latest) != Some(first) {
                write_select(output, first);
            }
            output.move_from(&mut commands);
            output.write_bulk_array(["EXEC"]);
        }
        commands.clear();
        self.spare_buffer = commands;
    }
}

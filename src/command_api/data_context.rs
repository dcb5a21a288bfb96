//! `DataContext`, and the only function that calls a handler on data.

use fastrand::Rng;

use super::{Args, BlockRequest, CommandEffects, CommandResult, EarlyExit, ExecutionBudget};
use crate::config::Config;
use crate::keyspace::Db;
use crate::resp::ReplyBuffer;

pub type DataHandler = fn(&mut DataContext, &mut Args) -> CommandResult;

pub struct DataContext<'a> {
    pub db: Db<'a>,
    pub reply: &'a mut ReplyBuffer,
    pub budget: &'a mut ExecutionBudget,
    pub effects: &'a mut CommandEffects,
    pub random: &'a mut Rng,
    pub config: &'a Config,
    is_in_script: bool,
}

impl DataContext<'_> {
    pub fn is_in_script(&self) -> bool {
        self.is_in_script
    }

    /// A replayed command has already passed the limit of the server on which it first ran.
    pub fn get_max_string_bytes(&self) -> usize {
        if self.db.is_replayed() { u32::MAX as usize } else { self.config.proto_max_bulk_len }
    }

    /// Blocks the client. Where a command cannot block, `write_timeout_reply` writes its reply at once.
    pub fn block_client(
        &mut self,
        request: BlockRequest,
        write_timeout_reply: fn(&mut ReplyBuffer),
    ) -> CommandResult {
        if self.budget.can_block() {
            return Err(EarlyExit::Block(Box::new(request)));
        }
        write_timeout_reply(self.reply);
        Ok(())
    }
}

/// After an early exit, `reply` is as it was before the call.
#[inline(always)]
#[expect(clippy::too_many_arguments, reason = "they are the fields of the context")]
pub fn run_data_handler<'a>(
    handler: DataHandler,
    args: &mut Args,
    db: Db<'a>,
    reply: &'a mut ReplyBuffer,
    budget: &'a mut ExecutionBudget,
    effects: &'a mut CommandEffects,
    random: &'a mut Rng,
    config: &'a Config,
    is_in_script: bool,
) -> CommandResult {
    let reply_start = reply.get_position();
    effects.begin_command(args.get_request());
    let mut context = DataContext { db, reply, budget, effects, random, config, is_in_script };
    // Returning the result whole would load more bytes than `Ok` has stored. Such a load waits for all earlier stores.
    let Err(exit) = handler(&mut context, args) else { return Ok(()) };
    context.reply.rewind_to(reply_start);
    Err(exit)
}

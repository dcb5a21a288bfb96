//! Users and their permissions.
//!
//! The permissions that a request needs come from its command's [declaration](crate::command_api::CommandSpec).

mod log;
mod selector;
mod user;
mod users;

pub use selector::{Denial, Selector, find_category};
pub use user::{InvalidRule, UNMATCHED_PARENTHESIS_ERROR, User};
pub use users::{DEFAULT_USER_NAME, Users};

pub use self::log::{AclLog, DenialContext, DenialReason, DeniedRequest};
use crate::config::Config;

pub struct Acl {
    pub users: Users,
    pub log: AclLog,
}

impl Acl {
    pub fn new(config: &Config) -> Self {
        Self { users: Users::new(config), log: AclLog::default() }
    }
}

//! Which arguments of a request are keys, how each is locked, and which ACL permission each needs.

use crate::resp::Request;
use crate::text::parse_integer;

#[derive(Clone, Copy)]
pub struct KeySpec {
    pub positions: KeyPositions,
    pub lock: LockMode,
    pub permission: KeyPermission,
}

/// The indices of a request's keys. The command name has index zero.
#[derive(Clone, Copy)]
pub enum KeyPositions {
    None,
    First,
    /// A negative `last` counts from the end.
    Range {
        first: usize,
        last: isize,
        step: usize,
    },
    /// The argument at `count_index` gives the number of keys that follow it. With `has_destination`, argument one
    /// is a key too.
    Counted {
        count_index: usize,
        has_destination: bool,
    },
    Computed(fn(Request) -> Vec<usize>),
}

/// Which keys the command may modify.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LockMode {
    ReadAll,
    WriteAll,
    WriteFirst,
    WriteAllButFirst,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeyAccess {
    Read,
    Write,
}

bitflags::bitflags! {
    /// What an ACL key pattern grants, or a command needs. If it needs neither, any matching pattern is enough.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct KeyRights: u8 {
        const READ = 1;
        const WRITE = 1 << 1;
    }
}

/// A key that is only read needs read permission, unless the variant says otherwise.
#[derive(Clone, Copy)]
pub enum KeyPermission {
    /// A modified key needs both permissions, because the reply may reveal its value. This is the default.
    ReadWrite,
    /// A modified key needs only write permission.
    WriteOnly,
    /// Data moves out of the first key, which needs both permissions. The others are as in `WriteOnly`.
    ReadWriteFirst,
    /// Every key needs only read permission.
    ReadOnly,
    /// The reply reveals only metadata, so either permission is enough.
    Any,
    Computed(fn(Request) -> KeyRights),
}

impl KeyPositions {
    pub const ALL: Self = Self::Range { first: 1, last: -1, step: 1 };
    pub const FIRST_TWO: Self = Self::Range { first: 1, last: 2, step: 1 };
    pub const BEFORE_TIMEOUT: Self = Self::Range { first: 1, last: -2, step: 1 };
    pub const SECOND: Self = Self::Range { first: 2, last: 2, step: 1 };

    /// Visits up to `limit` keys with their indices. `request` must have the right arity, and may be otherwise invalid.
    #[inline(always)]
    pub fn for_each<'a>(self, request: Request<'a>, limit: usize, mut visit: impl FnMut(usize, &'a [u8])) {
        let (indices, step) = match self {
            Self::None => return,
            Self::First => return visit(1, request.get_arg(1)),
            Self::Range { first, last: last @ 0.., step } => (first..last as usize + 1, step),
            Self::Range { first, last, step } => {
                (first..request.get_arg_count() + 1 - last.unsigned_abs(), step)
            }
            Self::Counted { count_index, has_destination } => {
                if has_destination {
                    visit(1, request.get_arg(1));
                }
                let count =
                    parse_integer(request.get_arg(count_index)).and_then(|count| usize::try_from(count).ok());
                let count = count.filter(|count| count_index + count < request.get_arg_count()).unwrap_or(0);
                (count_index + 1..count_index + 1 + count, 1)
            }
            Self::Computed(find_indices) => {
                let indices = find_indices(request).into_iter().take(limit);
                return indices.for_each(|index| visit(index, request.get_arg(index)));
            }
        };
        indices.step_by(step).take(limit).for_each(|index| visit(index, request.get_arg(index)));
    }
}

impl KeySpec {
    #[inline(always)]
    pub fn for_each_key<'a>(&self, request: Request<'a>, mut visit: impl FnMut(&'a [u8])) {
        self.positions.for_each(request, usize::MAX, |_, key| visit(key));
    }

    pub fn for_each_access<'a>(&self, request: Request<'a>, mut visit: impl FnMut(&'a [u8], KeyAccess)) {
        let mut partial_mode = LockMode::WriteFirst;
        self.for_each_key(request, |key| {
            let is_written = self.lock == LockMode::WriteAll || self.lock == partial_mode;
            visit(key, if is_written { KeyAccess::Write } else { KeyAccess::Read });
            partial_mode = LockMode::WriteAllButFirst;
        });
    }

    pub fn for_each_required_right<'a>(
        &self,
        request: Request<'a>,
        mut visit: impl FnMut(&'a [u8], KeyRights),
    ) {
        let mut is_first = true;
        self.for_each_access(request, |key, access| {
            let rights = match (self.permission, access) {
                (KeyPermission::Any, _) => KeyRights::empty(),
                (KeyPermission::Computed(get_rights), _) => get_rights(request),
                (KeyPermission::ReadOnly, _) | (_, KeyAccess::Read) => KeyRights::READ,
                (KeyPermission::ReadWrite, _) => KeyRights::all(),
                (KeyPermission::ReadWriteFirst, _) if is_first => KeyRights::all(),
                (KeyPermission::ReadWriteFirst | KeyPermission::WriteOnly, _) => KeyRights::WRITE,
            };
            visit(key, rights);
            is_first = false;
        });
    }
}

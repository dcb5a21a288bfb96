//! The guard through which commands modify a value.

use std::mem;
use std::ops::{Deref, DerefMut};

use super::entry::{Boxed, Entry, StoredValue};
use super::write::OldEntry;
use super::{ChangeCause, Db, KeyspaceEvent, WrongType};
use crate::table::{Key, NEVER};
use crate::types::ValueType;

enum WriterValue<T> {
    /// A copy of a packed value, or a new value.
    Owned(T),
    Boxed(Boxed),
}

/// A value detached from the keyspace for modification. Dropping the writer stores the value again, or removes the
/// key if the value is empty, and notifies the observer.
///
/// Any mutable access counts as a change, unless [`mark_changed_if`](Self::mark_changed_if) overrides it.
pub struct ValueWriter<'a, 'db, T: ValueType> {
    db: &'a mut Db<'db>,
    key: Key<'a>,
    old_entry: Option<OldEntry>,
    value: WriterValue<T>,
    is_changed: bool,
    /// Whether the `new` event, which precedes every other event, has not been sent yet.
    is_new_event_pending: bool,
}

impl<'db> Db<'db> {
    #[inline]
    pub fn get_mut<'a, T: ValueType>(
        &'a mut self,
        key: Key<'a>,
    ) -> Result<Option<ValueWriter<'a, 'db, T>>, WrongType> {
        Ok(Some(self.get_or_create_mut::<T>(key)?).filter(|writer| !writer.is_new()))
    }

    /// For a missing key, the writer starts with an empty value, and creates the key only if that value is changed.
    #[inline]
    pub fn get_or_create_mut<'a, T: ValueType>(
        &'a mut self,
        key: Key<'a>,
    ) -> Result<ValueWriter<'a, 'db, T>, WrongType> {
        let unpacked = |entry: Entry| {
            entry
                .check_type::<T>()
                .map(|()| entry.get_boxed().is_none().then(|| T::unpack(entry.get_packed())))
        };
        let (old_entry, value) = match self.detach_key(key, unpacked)? {
            None => (None, WriterValue::Owned(T::default())),
            Some((old_entry, Some(boxed), _)) => (Some(old_entry), WriterValue::Boxed(boxed)),
            Some((old_entry, None, unpacked)) => {
                (Some(old_entry), WriterValue::Owned(unpacked.expect("an entry is boxed or packed")))
            }
        };
        Ok(ValueWriter {
            db: self,
            key,
            old_entry,
            value,
            is_changed: false,
            is_new_event_pending: old_entry.is_none(),
        })
    }
}

impl<T: ValueType> ValueWriter<'_, '_, T> {
    pub fn is_new(&self) -> bool {
        self.old_entry.is_none()
    }

    /// Sends the keyspace notification `event` for the key.
    #[inline]
    pub fn notify_event(&mut self, event: KeyspaceEvent) {
        self.notify_if_new();
        self.db.notify_event(self.key, event);
    }

    /// Sets whether the command changed the value, for a change that has no event.
    pub fn set_changed(&mut self, is_changed: bool) {
        self.is_changed = is_changed;
    }

    /// Sets whether the command changed the value, and sends `event` if `is_changed`.
    #[inline]
    pub fn mark_changed_if(&mut self, is_changed: bool, event: KeyspaceEvent) {
        self.is_changed = is_changed;
        if is_changed {
            self.notify_event(event);
        }
    }

    #[inline]
    fn notify_if_new(&mut self) {
        if mem::take(&mut self.is_new_event_pending) {
            self.db.notify_event(self.key, KeyspaceEvent::NEW);
        }
    }

    #[inline]
    fn store_value(&mut self, value: StoredValue) {
        match self.old_entry {
            Some(old_entry) if !self.is_changed => {
                let stamp = self.db.compute_stamp(Some(old_entry.header));
                self.db.attach_entry(
                    self.key,
                    self.old_entry,
                    value,
                    old_entry.expire_at_ms,
                    old_entry.header.is_tracked(),
                    stamp,
                );
            }
            old_entry => {
                self.notify_if_new();
                self.db.commit_entry(
                    self.key,
                    old_entry,
                    value,
                    old_entry.map_or(NEVER, |old_entry| old_entry.expire_at_ms),
                );
            }
        }
    }
}

impl<T: ValueType> Deref for ValueWriter<'_, '_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        match &self.value {
            WriterValue::Owned(value) => value,
            WriterValue::Boxed(value) => T::from_value(value),
        }
    }
}

impl<T: ValueType> DerefMut for ValueWriter<'_, '_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        self.is_changed = true;
        match &mut self.value {
            WriterValue::Owned(value) => value,
            WriterValue::Boxed(value) => T::from_value_mut(value),
        }
    }
}

impl<T: ValueType> Drop for ValueWriter<'_, '_, T> {
    #[inline]
    fn drop(&mut self) {
        if self.is_new() && (!self.is_changed || self.is_removable()) {
            return;
        }
        let (is_removable, writer_value) =
            (self.is_removable(), mem::replace(&mut self.value, WriterValue::Owned(T::default())));
        let value = match &writer_value {
            WriterValue::Owned(value) => value,
            WriterValue::Boxed(value) => T::from_value(value),
        };
        if let Some(old_entry) = self.old_entry.filter(|_| is_removable) {
            self.db.erase_entry(self.key, old_entry, ChangeCause::Command);
            self.db.notify_event(self.key, KeyspaceEvent::DEL);
        } else if let Some(bytes) = value.get_packed() {
            self.store_value(StoredValue::Packed(T::KIND, bytes));
        } else {
            let mut boxed = match writer_value {
                WriterValue::Owned(value) => Boxed::new(value.into()),
                WriterValue::Boxed(value) => value,
            };
            T::from_value_mut(&mut boxed).finish_write();
            self.store_value(StoredValue::Boxed(T::KIND, boxed));
        }
    }
}

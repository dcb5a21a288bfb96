//! The events of keyspace notifications, and their classes.

/// The event classes of `notify-keyspace-events`. Each discriminant is the class's letter in that setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum EventClass {
    Generic = b'g',
    String = b'$',
    List = b'l',
    Set = b's',
    Hash = b'h',
    SortedSet = b'z',
    Stream = b't',
    Expired = b'x',
    Evicted = b'e',
    Miss = b'm',
    New = b'n',
}

/// An operation on a key, with its name in keyspace notifications.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyspaceEvent {
    pub class: EventClass,
    pub name: &'static str,
}

impl EventClass {
    pub const fn create_event(self, name: &'static str) -> KeyspaceEvent {
        KeyspaceEvent { class: self, name }
    }
}

impl KeyspaceEvent {
    pub const DEL: Self = EventClass::Generic.create_event("del");
    pub const EXPIRE: Self = EventClass::Generic.create_event("expire");
    pub const PERSIST: Self = EventClass::Generic.create_event("persist");
    pub(super) const EXPIRED: Self = EventClass::Expired.create_event("expired");
    pub(super) const FIELD_EXPIRED: Self = EventClass::Hash.create_event("hexpired");
    pub(super) const EVICTED: Self = EventClass::Evicted.create_event("evicted");
    pub(super) const MISS: Self = EventClass::Miss.create_event("keymiss");
    pub(super) const NEW: Self = EventClass::New.create_event("new");
}

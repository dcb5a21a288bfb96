//! Function libraries and the operations that change them, for both the core thread and AOF replay.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use super::sandbox::{LazySandbox, ScriptKind};
use super::{Script, shebang};
use crate::background::FreeJob;
use crate::command_api::{CommandError, ensure};
use crate::storage::rdb::Payload;

pub struct Library {
    pub name: String,
    pub source: Vec<u8>,
    /// Keyed by lower-case name.
    pub functions: BTreeMap<Vec<u8>, Arc<Script>>,
}

/// Limits on a library's top-level code while it is being loaded.
#[derive(Clone, Copy)]
pub struct LoadLimits {
    pub memory_bytes: usize,
    pub timeout: Option<Duration>,
}

impl LoadLimits {
    /// For a library that has been loaded successfully before.
    pub const UNLIMITED: Self = Self { memory_bytes: isize::MAX as usize, timeout: None };

    pub fn for_client(memory_bytes: usize) -> Self {
        Self { memory_bytes, timeout: Some(Duration::from_millis(500)) }
    }
}

/// What `FUNCTION RESTORE` does with the existing libraries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RestorePolicy {
    Append,
    Replace,
    Flush,
}

#[derive(Default)]
pub struct Libraries {
    by_name: BTreeMap<String, Library>,
    /// Each function with the name of its library.
    functions: HashMap<Vec<u8>, (Arc<Script>, String), foldhash::fast::RandomState>,
    pub(super) sandbox: LazySandbox,
}

impl From<Libraries> for FreeJob {
    fn from(Libraries { by_name, functions, sandbox }: Libraries) -> Self {
        sandbox.into_free_job((by_name, functions))
    }
}

impl Libraries {
    pub fn from_sources(sources: &[Vec<u8>], limits: LoadLimits) -> Result<Self, CommandError> {
        let mut libraries = Self::default();
        libraries.add_libraries(sources, false, limits)?;
        Ok(libraries)
    }

    pub fn list_sources(&self) -> Vec<Vec<u8>> {
        self.iter().map(|library| library.source.clone()).collect()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Library> {
        self.by_name.values()
    }

    pub fn get_function_count(&self) -> usize {
        self.functions.len()
    }

    pub fn get_used_bytes(&self) -> usize {
        self.sandbox.get_used_bytes()
    }

    pub fn find(&self, name: &[u8]) -> Option<Arc<Script>> {
        let found = self.functions.get(name).or_else(|| self.functions.get(&name.to_ascii_lowercase()));
        found.map(|(function, _)| function.clone())
    }

    /// Returns the library's name. After an error nothing has changed.
    pub fn load_library(
        &mut self,
        source: &[u8],
        replaces: bool,
        limits: LoadLimits,
    ) -> Result<String, CommandError> {
        let (name, _) = shebang::parse_library(source)?;
        if !replaces && self.by_name.contains_key(&name) {
            return Err(format!("ERR Library '{name}' already exists").into());
        }
        self.add_libraries(&[source], replaces, limits).map(|()| name)
    }

    /// Returns the libraries that `policy` has flushed. After an error nothing has changed.
    pub fn restore_libraries(
        &mut self,
        payload: &[u8],
        policy: RestorePolicy,
        limits: LoadLimits,
    ) -> Result<Option<Self>, CommandError> {
        let payload = Payload::verify(payload).ok_or("ERR DUMP payload version or checksum are wrong")?;
        let sources =
            payload.decode_libraries(limits.memory_bytes).ok_or("ERR given type is not a function")?;
        if policy == RestorePolicy::Flush {
            return Ok(Some(mem::replace(self, Self::from_sources(&sources, limits)?)));
        }
        self.add_libraries(&sources, policy == RestorePolicy::Replace, limits).map(|()| None)
    }

    fn add_libraries(
        &mut self,
        sources: &[impl AsRef<[u8]>],
        replaces: bool,
        limits: LoadLimits,
    ) -> Result<(), CommandError> {
        let mut added = BTreeMap::new();
        for source in sources.iter().map(AsRef::as_ref) {
            let (name, code) = shebang::parse_library(source)?;
            if added.contains_key(&name) || !replaces && self.by_name.contains_key(&name) {
                return Err(format!("ERR Library {name} already exists").into());
            }
            let functions = self.sandbox.get(ScriptKind::Function).load_library(code, limits)?;
            ensure(!functions.is_empty(), "ERR No functions registered")?;
            added.insert(name.clone(), Library { name, source: source.to_vec(), functions });
        }
        let mut seen_keys = HashSet::new();
        for (key, function) in added.values().flat_map(|library| &library.functions) {
            let is_in_other_library =
                self.functions.get(key).is_some_and(|(_, library)| !added.contains_key(library));
            if is_in_other_library || !seen_keys.insert(key) {
                return Err(format!("ERR Function {} already exists", function.name).into());
            }
        }
        added.keys().for_each(|name| _ = self.remove(name));
        for (name, library) in added {
            for (key, function) in &library.functions {
                self.functions.insert(key.clone(), (function.clone(), name.clone()));
            }
            self.by_name.insert(name, library);
        }
        Ok(())
    }

    pub fn remove(&mut self, name: &str) -> bool {
        let Some(library) = self.by_name.remove(name) else { return false };
        library.functions.keys().for_each(|key| _ = self.functions.remove(key));
        true
    }
}

//! The live objects, what each depends on, the rules that were broken and the calls to fail.

use std::any::{Any, type_name};
use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use crate::c::*;
use crate::{common, memory, wire};

pub type Outcome<T = ()> = Result<T, doca_error_t>;

/// A handle. Never reused.
pub type Id = usize;

struct Object {
    kind: &'static str,
    parents: Vec<Id>,
    state: Box<dyn Any>,
}

/// Makes `call` return `code` `times` times, after `skip` calls of it have gone through.
pub struct Fault {
    pub call: String,
    pub skip: u32,
    pub times: u32,
    pub code: doca_error_t,
}

#[derive(Default)]
pub struct Sdk {
    objects: BTreeMap<Id, Object>,
    last_id: Id,
    pub calls: Vec<&'static str>,
    pub faults: Vec<Fault>,
    pub violations: Vec<String>,
    pub machine: common::Machine,
    pub gpus: memory::Gpus,
    pub wire: wire::Wire,
}

// SAFETY: the pointers inside are used only under the lock.
unsafe impl Send for Sdk {}

pub fn sdk() -> MutexGuard<'static, Sdk> {
    static SDK: LazyLock<Mutex<Sdk>> = LazyLock::new(Mutex::default);
    SDK.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The last part of a path, before any closure.
fn short_name<T>() -> &'static str {
    let path = type_name::<T>().trim_end_matches("::{{closure}}");
    path.rsplit("::").next().unwrap_or(path).trim_end_matches("_v1")
}

/// Runs the body of the exported function that `body` was written in, unless it is to fail.
pub fn call<F: FnOnce(&mut Sdk) -> Outcome>(body: F) -> doca_error_t {
    let name = short_name::<F>();
    let mut sdk = sdk();
    let outcome = match sdk.fault(name) {
        Some(code) => {
            common::log(DOCA_LOG_LEVEL_ERROR, &format!("{name} was told to fail"));
            Err(code)
        }
        None => body(&mut sdk),
    };
    sdk.look_at_watched();
    outcome.err().unwrap_or(DOCA_SUCCESS)
}

/// [`call`], for a function that cannot fail.
pub fn infallible<T, F: FnOnce(&mut Sdk) -> Outcome<T>>(body: F) -> Option<T> {
    let mut sdk = sdk();
    sdk.calls.push(short_name::<F>());
    let value = body(&mut sdk).ok();
    sdk.look_at_watched();
    value
}

pub fn handle<T>(id: Id) -> *mut T {
    std::ptr::without_provenance_mut(id)
}

impl Sdk {
    /// Forgets everything but which handles were used.
    pub fn reset(&mut self) {
        *self = Self { last_id: self.last_id, ..Self::default() };
    }

    /// Notes a call, and says how it is to fail.
    pub fn fault(&mut self, name: &'static str) -> Option<doca_error_t> {
        self.calls.push(name);
        let fault = self.faults.iter_mut().find(|fault| fault.call == name && fault.times > 0)?;
        if fault.skip > 0 {
            fault.skip -= 1;
            return None;
        }
        fault.times -= 1;
        Some(fault.code)
    }

    /// Unless `holds`, the caller has broken `rule`, and the call fails with `code`.
    pub fn require(&mut self, holds: bool, code: doca_error_t, rule: &str) -> Outcome {
        if holds { Ok(()) } else { Err(self.violation(code, rule)) }
    }

    pub fn violation(&mut self, code: doca_error_t, rule: &str) -> doca_error_t {
        self.violations.push(format!("{}: {rule}", self.calls.last().unwrap_or(&"")));
        code
    }

    pub fn create<T: Any>(&mut self, state: T, parents: &[Id]) -> Id {
        self.last_id += 16;
        let (kind, parents) = (short_name::<T>(), parents.to_vec());
        self.objects.insert(self.last_id, Object { kind, parents, state: Box::new(state) });
        self.last_id
    }

    pub fn peek<T: Any>(&self, id: Id) -> Option<&T> {
        self.objects.get(&id)?.state.downcast_ref()
    }

    pub fn peek_mut<T: Any>(&mut self, id: Id) -> Option<&mut T> {
        self.objects.get_mut(&id)?.state.downcast_mut()
    }

    pub fn get<T: Any>(&mut self, id: Id) -> Outcome<&mut T> {
        if self.peek::<T>(id).is_none() {
            let rule = format!("the handle is not a live {}", short_name::<T>());
            return Err(self.violation(DOCA_ERROR_INVALID_VALUE, &rule));
        }
        self.peek_mut(id).ok_or(DOCA_ERROR_INVALID_VALUE)
    }

    pub fn all<T: Any>(&self) -> impl Iterator<Item = (Id, &T)> {
        self.objects.iter().filter_map(|(&id, object)| Some((id, object.state.downcast_ref()?)))
    }

    pub fn parents(&mut self, id: Id) -> &mut Vec<Id> {
        &mut self.objects.get_mut(&id).expect("the handle was checked").parents
    }

    /// Refuses with `in_use` while anything depends on the object.
    pub fn destroy<T: Any>(&mut self, id: Id, in_use: doca_error_t) -> Outcome<T> {
        self.get::<T>(id)?;
        if let Some(child) = self.objects.values().find(|object| object.parents.contains(&id)) {
            let rule = format!("a {} still uses this {}", child.kind, short_name::<T>());
            return Err(self.violation(in_use, &rule));
        }
        self.discard(id).ok_or(DOCA_ERROR_INVALID_VALUE)
    }

    /// For objects that nothing can depend on.
    pub fn discard<T: Any>(&mut self, id: Id) -> Option<T> {
        self.objects.remove(&id)?.state.downcast().ok().map(|state| *state)
    }

    pub fn live(&self) -> Vec<&'static str> {
        let descriptors = self.gpus.open_descriptors().map(|_| "DmaBuf");
        self.objects.values().map(|object| object.kind).chain(descriptors).collect()
    }
}

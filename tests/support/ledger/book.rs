//! One ledger's records, and the rules that they are checked against.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

use wharfage::sys::urma::*;

use crate::support::raw::{is_marker, null_with};
use crate::support::resources::Mapping;

pub const FAIL: urma_status_t = URMA_FAIL as urma_status_t;

/// The book of each handle, by address. Deleted ones stay, so that their use can be reported.
static OWNERS: Mutex<BTreeMap<usize, &'static Book>> = Mutex::new(BTreeMap::new());

type Interlude = Box<dyn FnOnce() + Send>;

pub struct Posted {
    pub user_ctx: u64,
    /// The segments and imports that it names.
    pub names: Vec<usize>,
}

#[derive(Default)]
pub struct Object {
    pub made_by: &'static str,
    pub parents: Vec<usize>,
    /// The target of a jetty in RC mode, which is among its parents too.
    pub bound: Option<usize>,
    pub is_refused: bool,
    /// Shared by a `lock_free` Jfc and its queues.
    pub turn: Option<Arc<Mutex<()>>>,
    /// A Jfc's records that no queue has claimed.
    pub room: i64,
    pub unacknowledged: i64,
    /// Whether a Jfc's queue has been put in the error state.
    pub is_draining: bool,
    /// A queue's Jfc, and how many records it can put there.
    pub claim: Option<(usize, i64)>,
    /// Whether a completion retires the earlier requests too.
    pub is_sender: bool,
    /// By the serial that the device sees as `user_ctx`.
    pub in_flight: BTreeMap<u64, Posted>,
    pub ever_named: BTreeSet<usize>,
    pub memory: Option<Mapping>,
}

#[derive(Default)]
pub struct State {
    pub objects: BTreeMap<usize, Object>,
    pub breaches: Vec<String>,
    pub calls: BTreeMap<&'static str, usize>,
    pub fault: Option<(&'static str, usize)>,
    pub has_failed: bool,
    pub interlude: Option<(&'static str, Interlude)>,
    pub unregistered: Vec<Mapping>,
    serial: u64,
}

impl State {
    /// Counts a call, and says whether it is to fail.
    pub fn fails(&mut self, call: &'static str) -> bool {
        let made = self.calls.entry(call).or_default();
        *made += 1;
        let fails = self.fault == Some((call, *made - 1));
        self.has_failed |= fails;
        fails
    }

    pub fn are_live(&mut self, call: &str, handles: &[usize]) -> bool {
        let live = handles.iter().all(|handle| self.objects.contains_key(handle));
        if !live {
            self.breaches.push(format!("{call}: use after delete"));
        }
        live
    }

    pub fn object(&mut self, handle: usize) -> &mut Object {
        self.objects.get_mut(&handle).unwrap()
    }

    /// Records a request, and returns its serial.
    pub fn post(&mut self, queue: usize, request: Posted) -> u64 {
        self.serial += 1;
        let (serial, queue) = (self.serial, self.object(queue));
        queue.ever_named.extend(&request.names);
        queue.in_flight.insert(serial, request);
        serial
    }

    /// Retires what a record reports, and gives it the caller's `user_ctx` again.
    pub fn retire(&mut self, record: &mut urma_cr_t) {
        let serial = record.user_ctx;
        let mut queues = self.objects.values_mut().filter(|_| !is_marker(record.status));
        if let Some(queue) = queues.find(|queue| queue.in_flight.contains_key(&serial)) {
            record.user_ctx = queue.in_flight.remove(&serial).unwrap().user_ctx;
            if queue.is_sender {
                queue.in_flight = queue.in_flight.split_off(&serial);
            }
        }
    }

    fn why_not_destroy(&self, handle: usize) -> Option<String> {
        if self.objects[&handle].unacknowledged != 0 {
            return Some("its events are unacknowledged".into());
        }
        if self.objects[&handle].bound.is_some() {
            return Some("it is bound".into());
        }
        self.objects.values().find_map(|other| {
            let names = |request: &Posted| request.names.contains(&handle);
            if other.parents.contains(&handle) {
                Some(format!("a child from {} is live", other.made_by))
            } else {
                other.in_flight.values().any(names).then(|| "a request in flight names it".into())
            }
        })
    }

    /// The live objects that no refused one can reach.
    pub fn needless(&self) -> Vec<&'static str> {
        let refused = self.objects.iter().filter(|object| object.1.is_refused);
        let (mut next, mut needed): (Vec<_>, _) =
            (refused.map(|object| *object.0).collect(), BTreeSet::new());
        while let Some(handle) = next.pop() {
            if let Some(object) = self.objects.get(&handle).filter(|_| needed.insert(handle)) {
                next.extend(object.parents.iter().chain(&object.ever_named));
            }
        }
        let others = self.objects.iter().filter(|object| !needed.contains(object.0));
        others.map(|object| object.1.made_by).collect()
    }
}

pub struct Book {
    pub inner: &'static Api,
    inner_device: usize,
    state: Mutex<State>,
}

impl Book {
    pub fn new(inner: &'static Api, device: *mut urma_device_t) -> Self {
        Self { inner, inner_device: device.expose_provenance(), state: Mutex::default() }
    }

    pub fn of<T>(handle: *mut T) -> &'static Self {
        OWNERS.lock().unwrap().get(&handle.addr()).expect("no ledger made this handle")
    }

    pub fn inner_device(&self) -> *mut urma_device_t {
        std::ptr::with_exposed_provenance_mut(self.inner_device)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn create<T>(
        &'static self,
        mut object: Object,
        make: impl FnOnce(&Api) -> *mut T,
    ) -> *mut T {
        let (call, mut state) = (object.made_by, self.state());
        if !state.are_live(call, &object.parents) || state.fails(call) {
            return null_with(libc::ENOMEM);
        }
        let handle = make(self.inner);
        if handle.is_null() {
            return handle;
        }
        if let Some((jfc, records)) = object.claim {
            let jfc = state.object(jfc);
            jfc.room -= records;
            object.turn = jfc.turn.clone();
            if jfc.room < 0 {
                state.breaches.push(format!("{call}: the Jfc is too small"));
            }
        }
        state.objects.insert(handle.addr(), object);
        OWNERS.lock().unwrap().insert(handle.addr(), self);
        handle
    }

    /// Runs `action` if the handle is live, and alone if it is `lock_free`.
    pub fn using<R>(&self, call: &str, handle: usize, action: impl FnOnce() -> R) -> Option<R> {
        let mut state = self.state();
        state.are_live(call, &[handle]).then_some(())?;
        let turn = state.object(handle).turn.clone();
        drop(state);
        let _turn = turn.as_ref().map(|turn| {
            turn.try_lock().unwrap_or_else(|_| {
                self.state().breaches.push(format!("{call}: overlapping use of a lock_free queue"));
                turn.lock().unwrap()
            })
        });
        Some(action())
    }

    /// [`using`](Self::using), for a call that can fail.
    pub fn call(
        &self,
        call: &'static str,
        handle: usize,
        failure: i32,
        action: impl FnOnce() -> i32,
    ) -> i32 {
        let interlude = self.state().interlude.take_if(|interlude| interlude.0 == call);
        if let Some((_, interlude)) = interlude {
            interlude();
        }
        let attempt = || if self.state().fails(call) { failure } else { action() };
        self.using(call, handle, attempt).unwrap_or(failure)
    }

    /// Notes that an asynchronous event was taken or acknowledged, if it names a handle.
    pub fn count_event(&self, element: usize, change: i64) {
        if let Some(object) = self.state().objects.get_mut(&element) {
            object.unacknowledged += change;
        }
    }

    pub fn bind(&self, jetty: usize, target: usize, bind: impl FnOnce() -> i32) -> i32 {
        let mut state = self.state();
        let status = if state.are_live("binding", &[target]) { bind() } else { FAIL };
        if status == 0 {
            state.object(jetty).bound = Some(target);
            state.object(jetty).parents.push(target);
        }
        status
    }

    /// A jetty that stays bound cannot be deleted, so a failure counts as a refusal.
    pub fn unbind(&self, jetty: usize, unbind: impl FnOnce() -> i32) -> i32 {
        let status = self.call("urma_unbind_jetty", jetty, FAIL, unbind);
        if let Some(jetty) = self.state().objects.get_mut(&jetty) {
            jetty.is_refused = status != 0;
            let target = jetty.bound.take_if(|_| status == 0);
            jetty.parents.retain(|&parent| Some(parent) != target);
        }
        status
    }

    pub fn destroy(&self, call: &'static str, handle: usize, delete: impl FnOnce() -> i32) -> i32 {
        let attempt = || {
            // Held throughout, as the address may be reused at once.
            let mut state = self.state();
            if let Some(reason) = state.why_not_destroy(handle) {
                state.breaches.push(format!("{call}: {reason}"));
                return FAIL;
            }
            if state.fails(call) {
                state.object(handle).is_refused = true;
                return FAIL;
            }
            let status = delete();
            if status != 0 {
                state.breaches.push(format!("{call}: the device itself refused"));
                return status;
            }
            let object = state.objects.remove(&handle).unwrap();
            if let Some((jfc, records)) = object.claim {
                state.object(jfc).room += records;
            }
            state.unregistered.extend(object.memory);
            status
        };
        self.using(call, handle, attempt).unwrap_or(FAIL)
    }
}

//! Queues of every kind: creating, sharing and asking about them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::c_void;
use std::time::{Duration, Instant};

use crate::queue_between::Link;
use crate::state::World;
use crate::sys::*;
use crate::{Code, Outcome, pid, require, wait_while, world};

/// The device's id, and the queue's.
pub type Key = (u32, u32);

pub const FIRST_LOCAL_ID: u32 = 4096;
pub const MANAGE: u32 = 1;
pub const READ: u32 = 2;
pub const WRITE: u32 = 4;

pub enum Item {
    Mbuf(usize),
    Copied { bytes: Vec<u8>, context: Vec<u8> },
    Address { address: u64, len: usize },
}

#[derive(Default)]
pub struct Queue {
    /// Tells it from a later queue with the same id.
    pub serial: u64,
    pub creator: i32,
    pub capacity: usize,
    pub overwrite: bool,
    pub max_age: Option<Duration>,
    pub items: VecDeque<(Instant, Item)>,
    pub drops: QUEUE_DROP_PKT_STAT,
    pub grants: BTreeMap<i32, u32>,
    pub attached: BTreeSet<i32>,
    /// Those of `READ` and `WRITE` that a call is using.
    pub busy: u32,
    pub used: bool,
    pub subscriptions: BTreeSet<u32>,
    pub export: Option<Link>,
    pub import: Option<Link>,
}

impl Queue {
    pub fn points_to(&self, memory: u64) -> bool {
        self.items
            .iter()
            .any(|it| matches!(it.1, Item::Address { address, .. } if address == memory))
    }

    pub fn is_full(&self) -> bool {
        self.items.len() >= self.capacity && !self.overwrite
    }
}

impl World {
    pub fn queues_are_ready(&mut self, device: u32) -> Outcome {
        require(self.process().queues_ready.contains(&device), Code::DRV_ERROR_UNINIT)
    }

    /// A queue on which the caller has these rights.
    pub fn queue(&mut self, key: Key, rights: u32) -> Outcome<&mut Queue> {
        self.queues_are_ready(key.0)?;
        let reachable = key.1 < FIRST_LOCAL_ID || self.process().local_queues;
        require(reachable, Code::DRV_ERROR_INVALID_VALUE)?;
        self.send_imported();
        let queue = self.queues.get_mut(&key).ok_or(Code::DRV_ERROR_NOT_EXIST)?;
        let granted = queue.grants.get(&pid()).is_some_and(|given| given & rights == rights);
        let allowed = queue.creator == pid() || granted && queue.attached.contains(&pid());
        require(allowed, Code::DRV_ERROR_OPER_NOT_PERMITTED).map(|()| queue)
    }

    /// Gives it the first free id, so that ids are reused.
    pub fn add_queue(&mut self, device: u32, local: bool, queue: Queue) -> Outcome<u32> {
        if local {
            require(self.process().buffers_ready, Code::DRV_ERROR_UNINIT)?;
        } else {
            require(self.setting("device_process") == 1, Code::DRV_ERROR_INNER_ERR)?;
        }
        let first = if local { FIRST_LOCAL_ID } else { 0 };
        // Consumers take turns by id across the real machine, so tests that run at once differ in it.
        let mut ids = (0..4096).map(|step| first + (pid() as u32 + step) % 4096);
        let id = ids.find(|&id| !self.queues.contains_key(&(device, id)));
        let id = id.ok_or(Code::DRV_ERROR_NO_RESOURCES)?;
        let queue = Queue { serial: self.serial(), creator: pid(), ..queue };
        self.queues.insert((device, id), queue);
        Ok(id)
    }

    pub fn discard(&mut self, items: impl IntoIterator<Item = (Instant, Item)>) {
        for (_, item) in items {
            if let Item::Mbuf(handle) = item {
                self.free_mbuf(handle);
            }
        }
    }

    pub fn remove_queue(&mut self, key: Key) {
        self.cut_off(key);
        let queue = self.queues.remove(&key).unwrap();
        self.discard(queue.items);
    }
}

/// Stores a result whose length the caller must have given exactly.
unsafe fn store<T>(out: *mut c_void, len: u32, value: T) -> Outcome {
    require(len as usize == size_of::<T>(), Code::DRV_ERROR_INVALID_VALUE)?;
    // SAFETY: the caller has that much room.
    unsafe { out.cast::<T>().write(value) };
    Ok(())
}

hal! {
    fn halQueueInit(device: u32) {
        let mut world = world();
        world.is_open(device)?;
        require(world.process().queues_ready.insert(device), Code::DRV_ERROR_REPEATED_INIT)
    }

    fn halQueueSet(_device: u32, command: QueueSetCmdType, input: *mut QueueSetInputPara) {
        let mut world = world();
        let known = command == QueueSetCmdType::QUEUE_ENABLE_LOCAL_QUEUE;
        require(known && !input.is_null(), Code::DRV_ERROR_INVALID_VALUE)?;
        world.process().local_queues |= world.setting("no_local_queues") == 0;
        Ok(())
    }

    fn halQueueCreate(device: u32, attributes: *const QueueAttr, id: *mut u32) {
        let (mut world, wanted) = (world(), *attributes);
        world.queues_are_ready(device)?;
        let fits = (2..=8192).contains(&wanted.depth) && matches!(wanted.workMode, 1 | 2);
        require(fits && wanted.name.contains(&0), Code::DRV_ERROR_INVALID_VALUE)?;
        let local = wanted.deploy_type() == LOCAL_QUEUE_DEPLOY && world.process().local_queues;
        let age = Duration::from_millis(wanted.flowCtrlDropTime.into());
        let queue = Queue {
            capacity: wanted.depth as usize - 1,
            overwrite: wanted.overWriteFlag,
            max_age: wanted.flowCtrlFlag.then_some(age),
            ..Default::default()
        };
        *id = world.add_queue(device, local, queue)?;
        Ok(())
    }

    fn halQueueDestroy(device: u32, id: u32) {
        let mut world = world();
        match world.queue((device, id), MANAGE).map(|queue| queue.import.is_some()) {
            Ok(true) => return Err(Code::DRV_ERROR_PARA_ERROR),
            Ok(false) => world.remove_queue((device, id)),
            Err(code) => return Err(world.misuse(format!("destroyed queue {id}: code {}", code.0))),
        }
        Ok(())
    }

    fn halQueueReset(device: u32, id: u32) {
        let mut world = world();
        let items = std::mem::take(&mut world.queue((device, id), MANAGE)?.items);
        world.discard(items);
        Ok(())
    }

    fn halQueueGrant(device: u32, id: i32, worker: i32, given: QueueShareAttr) {
        require(worker > 0, Code::DRV_ERROR_INVALID_VALUE)?;
        let rights = given.manage() * MANAGE + given.read() * READ + given.write() * WRITE;
        world().queue((device, id as u32), MANAGE)?.grants.insert(worker, rights);
        Ok(())
    }

    fn halQueueAttach(device: u32, id: u32, milliseconds: i32) {
        require(milliseconds >= -1, Code::DRV_ERROR_INVALID_VALUE)?;
        wait_while(Code::DRV_ERROR_WAIT_TIMEOUT, milliseconds.into(), || {
            let mut world = world();
            world.queues_are_ready(device)?;
            let queue = world.queues.get(&(device, id)).ok_or(Code::DRV_ERROR_NOT_EXIST)?;
            let granted = queue.creator == pid() || queue.grants.contains_key(&pid());
            require(granted, Code::DRV_ERROR_WAIT_TIMEOUT)?;
            let same_group = world.group_of(queue.creator) == world.group_of(pid());
            require(id < FIRST_LOCAL_ID || same_group, Code::DRV_ERROR_OPER_NOT_PERMITTED)?;
            let imported = queue.export.as_ref().is_none_or(|link| link.other_end.is_some());
            require(imported, Code::DRV_ERROR_RESUME)?;
            world.queues.get_mut(&(device, id)).unwrap().attached.insert(pid());
            Ok(())
        })
    }

    fn halQueueQueryInfo(device: u32, id: u32, info: *mut QueueInfo) {
        (*info).size = world().queue((device, id), 0)?.items.len() as i32;
        Ok(())
    }

    fn halQueueGetStatus(device: u32, id: u32, item: QUEUE_QUERY_ITEM, len: u32, out: *mut c_void) {
        let mut world = world();
        let queue = world.queue((device, id), 0)?;
        let state = match queue.items.len() {
            0 => QUEUE_STATUS::QUEUE_EMPTY,
            len if len >= queue.capacity => QUEUE_STATUS::QUEUE_FULL,
            _ => QUEUE_STATUS::QUEUE_NORMAL,
        };
        match item {
            QUEUE_QUERY_ITEM::QUERY_QUEUE_STATUS => store(out, len, state),
            QUEUE_QUERY_ITEM::QUERY_QUEUE_DROP_STAT => store(out, len, queue.drops),
            _ => Err(Code::DRV_ERROR_NOT_SUPPORT),
        }
    }
}

//! Enqueueing and dequeueing.

use std::ffi::c_void;
use std::slice;
use std::time::{Duration, Instant};

use crate::mbuf::Holder;
use crate::memory::is_on_device;
use crate::queue::{FIRST_LOCAL_ID, Item, Key, READ, WRITE};
use crate::state::World;
use crate::sys::*;
use crate::{Code, Outcome, pid, require, wait_while, world};

const FULL: Code = Code::DRV_ERROR_QUEUE_FULL;
const EMPTY: Code = Code::DRV_ERROR_QUEUE_EMPTY;

impl World {
    pub fn push(&mut self, key: Key, item: Item) -> Outcome {
        let queue = self.queues.get_mut(&key).unwrap();
        require(!queue.is_full(), FULL)?;
        let oldest =
            (queue.items.len() == queue.capacity).then(|| queue.items.pop_front()).flatten();
        queue.drops.enqueDropCnt += u64::from(oldest.is_some());
        queue.items.push_back((Instant::now(), item));
        queue.used = true;
        self.discard(oldest);
        Ok(())
    }

    /// The next item that is not too old.
    fn head(&mut self, key: Key) -> Outcome<&Item> {
        let queue = self.queue(key, READ)?;
        let is_old =
            |(since, _): &(Instant, _)| queue.max_age.is_some_and(|it| since.elapsed() > it);
        let count = queue.items.partition_point(is_old);
        queue.drops.dequeDropCnt += count as u64;
        queue.used = true;
        let old: Vec<_> = queue.items.drain(..count).collect();
        self.discard(old);
        self.queues[&key].items.front().map(|(_, item)| item).ok_or(EMPTY)
    }

    fn head_mbuf(&mut self, key: Key) -> Outcome<usize> {
        let queue = self.queue(key, READ)?;
        require(key.1 >= FIRST_LOCAL_ID && queue.import.is_none(), Code::DRV_ERROR_NOT_SUPPORT)?;
        require(queue.export.is_none() || queue.attached.contains(&pid()), Code::DRV_ERROR_UNINIT)?;
        let Item::Mbuf(handle) = self.head(key)? else { unreachable!("it is a local queue") };
        Ok(*handle)
    }

    fn pop(&mut self, key: Key) -> Item {
        self.queues.get_mut(&key).unwrap().items.pop_front().unwrap().1
    }

    fn enqueue_mbuf(&mut self, key: Key, mbuf: usize) -> Outcome {
        let queue = self.queue(key, WRITE)?;
        require(key.1 >= FIRST_LOCAL_ID && queue.export.is_none(), Code::DRV_ERROR_NOT_SUPPORT)?;
        self.owned(mbuf)?;
        self.may_send(key, mbuf)?;
        self.push(key, Item::Mbuf(mbuf))?;
        self.owned(mbuf)?.holder = Holder::Queue;
        Ok(())
    }
}

/// Leaves time for another thread or process to come between.
fn dwell() {
    let time = world().setting("dwell_microseconds");
    if time > 0 {
        std::thread::sleep(Duration::from_micros(time as u64));
    }
}

/// Runs `action` as the queue's only producer, or its only consumer.
fn alone<T>(key: Key, side: u32, action: impl FnOnce(&mut World) -> Outcome<T>) -> Outcome<T> {
    {
        let mut world = world();
        let queue = world.queue(key, side)?;
        if queue.busy & side != 0 {
            world.count("busy");
            return Err(Code::DRV_ERROR_BUSY);
        }
        queue.busy |= side;
    }
    dwell();
    let mut world = world();
    world.queue(key, side)?.busy &= !side;
    action(&mut world)
}

/// Waits on a queue of a device. Both expiry and the queue's destruction give `code`.
fn wait_on<T>(key: Key, code: Code, limit: i32, attempt: impl Fn() -> Outcome<T>) -> Outcome<T> {
    require(key.1 < FIRST_LOCAL_ID, Code::DRV_ERROR_NOT_SUPPORT)?;
    let event = if code == FULL { 1 } else { 0 };
    let (serial, subscribed) =
        world().queue(key, 0).map(|queue| (queue.serial, queue.subscriptions.contains(&event)))?;
    world().count("wait");
    let outcome = wait_while(code, if subscribed { 0 } else { limit.into() }, || {
        require(world().queue(key, 0)?.serial == serial, Code::DRV_ERROR_NOT_EXIST)?;
        attempt()
    });
    outcome.map_err(|it| if it == Code::DRV_ERROR_NOT_EXIST { code } else { it })
}

/// The context and the entries, if they are valid.
unsafe fn open<'a>(vector: *mut buff_iovec) -> Outcome<(*mut [u8], &'a [iovec_info])> {
    // SAFETY: the caller passes a vector with as many entries as it says.
    let (vector, entries) = unsafe {
        let first = (&raw const (*vector).ptr).cast::<iovec_info>();
        (&*vector, slice::from_raw_parts(first, (*vector).count as usize))
    };
    let (context, len) = (vector.context_base.cast::<u8>(), vector.context_len as usize);
    let valid = context.is_null() == (len == 0)
        && len <= 256
        && !entries.is_empty()
        && entries.iter().all(|entry| !entry.iovec_base.is_null() && entry.len > 0);
    require(valid, Code::DRV_ERROR_INVALID_VALUE)?;
    let context = if len == 0 { std::ptr::dangling_mut() } else { context };
    Ok((std::ptr::slice_from_raw_parts_mut(context, len), entries))
}

/// Made to fail, it keeps the mbuf if the queue is imported, as after a failed first send.
#[unsafe(no_mangle)]
extern "C" fn halQueueEnQueue(device: u32, id: u32, mbuf: *mut c_void) -> i32 {
    let key = (device, id);
    let injected = world().enter("halQueueEnQueue");
    let is_imported = world().queues.get(&key).is_some_and(|queue| queue.import.is_some());
    let enqueue = || alone(key, WRITE, |world| world.enqueue_mbuf(key, mbuf as usize));
    let outcome = match injected {
        Err(code) if is_imported && !matches!(code.0, 76 | 89 | 96) => enqueue().and(Err(code)),
        _ => injected.and_then(|()| enqueue()),
    };
    outcome.err().map_or(0, |code| code.0 as i32)
}

hal! {
    fn halQueueDeQueue(device: u32, id: u32, out: *mut *mut c_void) {
        alone((device, id), READ, |world| {
            let mbuf = world.head_mbuf((device, id))?;
            world.pop((device, id));
            world.mbufs.get_mut(&mbuf).unwrap().holder = Holder::Process(pid());
            *out = mbuf as _;
            Ok(())
        })
    }

    fn halQueuePeekData(device: u32, id: u32, flag: u32, how: u32, out: *mut *mut c_void) {
        require((flag, how) == (0, 0), Code::DRV_ERROR_INVALID_VALUE)?;
        let mut world = world();
        let mbuf = world.head_mbuf((device, id))?;
        *out = world.copy_reference(mbuf) as _;
        Ok(())
    }

    fn halQueueEnQueueBuff(device: u32, id: u32, vector: *mut buff_iovec, milliseconds: i32) {
        let (key, (context, entries)) = ((device, id), open(vector)?);
        let enqueue = |world: &mut World| {
            require(!world.queues[&key].is_full(), FULL)?;
            let mut bytes = Vec::new();
            for entry in entries {
                let (address, len) = (entry.iovec_base as u64, entry.len as usize);
                let source = world.reach(address, len)?;
                if entries.len() == 1 && is_on_device(address) {
                    return world.push(key, Item::Address { address, len });
                }
                bytes.extend_from_slice(slice::from_raw_parts(source, len));
            }
            world.push(key, Item::Copied { bytes, context: (*context).to_vec() })
        };
        wait_on(key, FULL, milliseconds, || alone(key, WRITE, enqueue))
    }

    fn halQueuePeek(device: u32, id: u32, out: *mut u64, milliseconds: i32) {
        *out = wait_on((device, id), EMPTY, milliseconds, || match world().head((device, id))? {
            Item::Copied { bytes, .. } => Ok(bytes.len()),
            Item::Address { len, .. } => Ok(*len),
            Item::Mbuf(_) => unreachable!("it is a queue of a device"),
        })? as u64;
        dwell();
        Ok(())
    }

    fn halQueueDeQueueBuff(device: u32, id: u32, vector: *mut buff_iovec, milliseconds: i32) {
        let (key, (context, entries)) = ((device, id), open(vector)?);
        let to_device = entries.iter().any(|entry| is_on_device(entry.iovec_base as u64));
        require(entries.len() == 1 || !to_device, Code::DRV_ERROR_INVALID_VALUE)?;
        let dequeue = |world: &mut World| {
            world.head(key)?;
            let (bytes, mut private) = match world.pop(key) {
                Item::Copied { bytes, context } => (bytes, context),
                Item::Address { address, len } => {
                    (slice::from_raw_parts(world.reach(address, len)?, len).to_vec(), Vec::new())
                }
                Item::Mbuf(_) => unreachable!("it is a queue of a device"),
            };
            private.resize(context.len(), 0);
            (*context).copy_from_slice(&private);
            let mut rest = &bytes[..];
            for entry in entries {
                let part = rest.split_off(..rest.len().min(entry.len as usize)).unwrap();
                world.reach(entry.iovec_base as u64, part.len())?.copy_from(part.as_ptr(), part.len());
            }
            if !rest.is_empty() {
                // The caller is not told.
                world.misuse(format!("cut {} bytes off an item", rest.len()));
            }
            Ok(())
        };
        wait_on(key, EMPTY, milliseconds, || alone(key, READ, dequeue))
    }
}

//! Receive queues: their settings, their states, and the NIC's side of their rings.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::c::*;
use crate::common::Device;
use crate::ledger::{Id, Outcome, Sdk, call, handle, infallible};
use crate::memory::{Block, Gpu, Mmap};
use crate::wire::Fate;

const MAX_BURST: u32 = 32768;
const MAX_PACKET: u32 = 16384;
/// An estimate has this much more than the slots need, since none is known to be exact.
const SPARE_BYTES: u32 = 4096;

pub type Handler = doca_eth_rxq_event_managed_recv_handler_cb_t;

/// A frame that waits for the progress engine. One that failed has no bytes.
pub struct Completion {
    pub bytes: Option<Range<usize>>,
    pub timestamp_ns: u64,
}

pub struct Rxq {
    pub nic: usize,
    pub id: Option<u16>,
    pub state: doca_ctx_states,
    pub engine: Option<Id>,
    pub handlers: Option<(doca_data, Handler, Handler)>,
    pub has_timestamps: bool,
    pub completions: VecDeque<Completion>,
    /// The addresses of the slots that the NIC may fill.
    pub free: Vec<usize>,
    /// Buffers that the program holds.
    pub lent: usize,
    kind: doca_eth_rxq_type,
    burst: usize,
    packet_size: usize,
    buffer: Range<usize>,
    is_buffer_on_gpu: bool,
    is_on_gpu: bool,
    has_flush_queue: bool,
    /// A `doca_gpu_eth_rxq`, then its completions.
    ring: Option<Block>,
}

impl Rxq {
    /// Takes a frame off the wire.
    pub fn receive(&mut self, frame: &[u8], timestamp_ns: u64, fails: bool) -> Fate {
        let fits = frame.len() <= self.packet_size;
        let taken = Fate::Queue(self.id.unwrap_or(0));
        if let Some(ring) = &self.ring {
            // One that is too long is cut, but reported at its full length.
            let completion = doca_stand_in_completion {
                timestamp_ns,
                bytes: frame.len() as u32,
                failed: fails.into(),
            };
            let kept = &frame[..frame.len().min(self.packet_size)];
            // SAFETY: `start` made the ring, and those bytes fit a slot.
            let has_room = unsafe { produce(ring.start.cast(), kept, completion) };
            return if has_room { taken } else { Fate::NoRoom };
        }
        if self.completions.len() == self.burst || self.free.is_empty() {
            return Fate::NoRoom;
        }
        let slot = if fits && !fails { self.free.pop() } else { None };
        if let Some(slot) = slot {
            // SAFETY: the slot is in the mapped range, and is the NIC's.
            unsafe { (slot as *mut u8).copy_from(frame.as_ptr(), frame.len()) };
        }
        let bytes = slot.map(|slot| slot..slot + frame.len());
        self.completions.push_back(Completion { bytes, timestamp_ns });
        if fits { taken } else { Fate::TooLong }
    }

    /// Has a ring in GPU memory, which must be empty, leave out its next slot.
    pub fn skip_slot(&mut self) {
        let Some(ring) = &self.ring else { return };
        let ring = ring.start.cast::<doca_gpu_eth_rxq>();
        // SAFETY: `start` made the ring.
        for count in unsafe { [&raw mut (*ring).consumed, &raw mut (*ring).produced] } {
            // SAFETY: as above.
            unsafe { AtomicU64::from_ptr(count) }.fetch_add(1, Ordering::Release);
        }
    }

    pub fn is_quiet(&self) -> bool {
        self.completions.is_empty() && self.lent == 0
    }
}

unsafe fn produce(
    ring: *mut doca_gpu_eth_rxq,
    frame: &[u8],
    completion: doca_stand_in_completion,
) -> bool {
    let produced = AtomicU64::from_ptr(&raw mut (*ring).produced);
    let consumed = AtomicU64::from_ptr(&raw mut (*ring).consumed).load(Ordering::Acquire);
    let (next, slots) = (produced.load(Ordering::Relaxed), u64::from((*ring).pkt_num));
    if next - consumed == slots {
        return false;
    }
    let address = (*ring).pkt_addr + next % slots * u64::from((*ring).max_pkt_sz);
    (address as *mut u8).copy_from(frame.as_ptr(), frame.len());
    (*ring).completions.add((next % slots) as usize).write_volatile(completion);
    produced.store(next + 1, Ordering::Release);
    true
}

impl Sdk {
    /// The queue, which must be in `state`. A queue is its own context.
    pub fn rxq_in(&mut self, id: Id, state: doca_ctx_states) -> Outcome<&mut Rxq> {
        let actual = self.get::<Rxq>(id)?.state;
        let rule = format!("the queue is in state {actual}, not {state}");
        self.require(actual == state, DOCA_ERROR_BAD_STATE, &rule)?;
        self.get(id)
    }

    pub fn idle_rxq(&mut self, id: Id) -> Outcome<&mut Rxq> {
        self.rxq_in(id, DOCA_CTX_STATE_IDLE)
    }

    pub fn rxq_with_id(&self, nic: usize, id: u16) -> Option<Id> {
        let found = self.all::<Rxq>().find(|(_, rxq)| rxq.nic == nic && rxq.id == Some(id));
        found.map(|(handle, _)| handle)
    }

    unsafe fn make_ring(&mut self, id: Id) -> Outcome {
        let halves_rings = self.wire.halves_rings;
        let rxq = self.get::<Rxq>(id)?;
        let slot_size = rxq.packet_size.next_power_of_two();
        let slots = if halves_rings { rxq.burst / 2 } else { rxq.burst };
        // Nothing says that the first frame goes to the first slot.
        let first = slots as u64 * 2 / 3;
        let (header, each) = (size_of::<doca_gpu_eth_rxq>(), size_of::<doca_stand_in_completion>());
        let block = self.gpus.allocate(header + slots * each)?;
        block.start.write_bytes(0, header + slots * each);
        let rxq = self.get::<Rxq>(id)?;
        block.start.cast::<doca_gpu_eth_rxq>().write(doca_gpu_eth_rxq {
            pkt_addr: rxq.buffer.start as u64,
            pkt_num: slots as u32,
            max_pkt_sz: slot_size as u32,
            completions: block.start.add(header).cast(),
            produced: first,
            consumed: first,
            has_flush_queue: rxq.has_flush_queue.into(),
            receives: 0,
        });
        rxq.ring = Some(block);
        Ok(())
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_eth_rxq_cap_is_type_supported(
    info: *const doca_devinfo,
    kind: doca_eth_rxq_type,
    path: doca_eth_rxq_data_path_type,
) -> doca_error_t {
    call(|sdk| {
        sdk.nic_of(info)?;
        match (kind, path) {
            (DOCA_ETH_RXQ_TYPE_CYCLIC, DOCA_ETH_RXQ_DATA_PATH_TYPE_GPU)
            | (DOCA_ETH_RXQ_TYPE_MANAGED_MEMPOOL, DOCA_ETH_RXQ_DATA_PATH_TYPE_CPU) => Ok(()),
            _ => Err(DOCA_ERROR_NOT_SUPPORTED),
        }
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_eth_rxq_cap_get_max_burst_size(
    info: *const doca_devinfo,
    max: *mut u32,
) -> doca_error_t {
    call(|sdk| sdk.nic_of(info).map(|_| *max = MAX_BURST))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_eth_rxq_cap_get_max_packet_size(
    info: *const doca_devinfo,
    max: *mut u32,
) -> doca_error_t {
    call(|sdk| sdk.nic_of(info).map(|_| *max = MAX_PACKET))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_eth_rxq_estimate_packet_buf_size(
    _: doca_eth_rxq_type,
    rate: u32,
    max_time: u16,
    packet_size: u32,
    burst: u32,
    _log_lro: u8,
    _headroom: u16,
    _tailroom: u16,
    size: *mut u32,
) -> doca_error_t {
    call(|sdk| {
        let is_valid = packet_size <= MAX_PACKET && burst <= MAX_BURST;
        sdk.require(is_valid, DOCA_ERROR_INVALID_VALUE, "the packet size or burst is too large")?;
        *size = packet_size.next_power_of_two() * burst + rate * u32::from(max_time) + SPARE_BYTES;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_eth_rxq_create(
    dev: *mut doca_dev,
    burst: u32,
    packet_size: u32,
    rxq: *mut *mut doca_eth_rxq,
) -> doca_error_t {
    call(|sdk| {
        let is_valid = (1..=MAX_PACKET).contains(&packet_size) && (1..=MAX_BURST).contains(&burst);
        sdk.require(is_valid, DOCA_ERROR_INVALID_VALUE, "bad packet size or burst")?;
        let new = Rxq {
            nic: sdk.get::<Device>(dev.addr())?.nic,
            id: None,
            state: DOCA_CTX_STATE_IDLE,
            engine: None,
            handlers: None,
            has_timestamps: false,
            completions: VecDeque::new(),
            free: Vec::new(),
            lent: 0,
            kind: DOCA_ETH_RXQ_TYPE_REGULAR,
            burst: burst as usize,
            packet_size: packet_size as usize,
            buffer: 0..0,
            is_buffer_on_gpu: false,
            is_on_gpu: false,
            has_flush_queue: false,
            ring: None,
        };
        *rxq = handle(sdk.create(new, &[dev.addr()]));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_eth_rxq_destroy(rxq: *mut doca_eth_rxq) -> doca_error_t {
    call(|sdk| {
        sdk.idle_rxq(rxq.addr())?;
        sdk.destroy::<Rxq>(rxq.addr(), DOCA_ERROR_IN_USE).map(drop)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_eth_rxq_set_type(
    rxq: *mut doca_eth_rxq,
    kind: doca_eth_rxq_type,
) -> doca_error_t {
    call(|sdk| sdk.idle_rxq(rxq.addr()).map(|rxq| rxq.kind = kind))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_eth_rxq_set_timestamp(
    rxq: *mut doca_eth_rxq,
    enable: u8,
) -> doca_error_t {
    call(|sdk| sdk.idle_rxq(rxq.addr()).map(|rxq| rxq.has_timestamps = enable != 0))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_eth_rxq_gpu_enable_mcst_qp(rxq: *mut doca_eth_rxq) -> doca_error_t {
    call(|sdk| sdk.idle_rxq(rxq.addr()).map(|rxq| rxq.has_flush_queue = true))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_eth_rxq_event_managed_recv_register(
    rxq: *mut doca_eth_rxq,
    data: doca_data,
    received: Handler,
    failed: Handler,
) -> doca_error_t {
    call(|sdk| sdk.idle_rxq(rxq.addr()).map(|rxq| rxq.handlers = Some((data, received, failed))))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_eth_rxq_set_pkt_buf(
    rxq: *mut doca_eth_rxq,
    mmap: *mut doca_mmap,
    offset: u32,
    len: u32,
) -> doca_error_t {
    call(|sdk| {
        let nic = sdk.idle_rxq(rxq.addr())?.nic;
        let map = sdk.get::<Mmap>(mmap.addr())?;
        let (range, is_on_gpu) = (map.range.clone().unwrap_or_default(), map.is_on_gpu);
        let buffer = range.start + offset as usize..range.start + offset as usize + len as usize;
        let is_valid = map.is_started && map.nic == Some(nic) && buffer.end <= range.end;
        sdk.require(is_valid, DOCA_ERROR_INVALID_VALUE, "the NIC cannot reach the buffer")?;
        sdk.parents(rxq.addr()).push(mmap.addr());
        let rxq = sdk.idle_rxq(rxq.addr())?;
        (rxq.buffer, rxq.is_buffer_on_gpu) = (buffer, is_on_gpu);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_eth_rxq_as_doca_ctx(rxq: *mut doca_eth_rxq) -> *mut doca_ctx {
    handle(infallible(|sdk| sdk.get::<Rxq>(rxq.addr()).map(|_| rxq.addr())).unwrap_or(0))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_ctx_set_datapath_on_gpu(
    ctx: *mut doca_ctx,
    gpu: *mut doca_gpu,
) -> doca_error_t {
    call(|sdk| {
        sdk.get::<Gpu>(gpu.addr())?;
        sdk.idle_rxq(ctx.addr())?.is_on_gpu = true;
        sdk.parents(ctx.addr()).push(gpu.addr());
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_ctx_start(ctx: *mut doca_ctx) -> doca_error_t {
    call(|sdk| {
        let rxq = sdk.idle_rxq(ctx.addr())?;
        let is_on_gpu = rxq.is_on_gpu;
        let is_connected = is_on_gpu != rxq.engine.is_some();
        let has_room = rxq.buffer.len() >= rxq.burst * rxq.packet_size;
        let suits = rxq.is_buffer_on_gpu == is_on_gpu
            && match rxq.kind {
                DOCA_ETH_RXQ_TYPE_CYCLIC => is_on_gpu,
                DOCA_ETH_RXQ_TYPE_MANAGED_MEMPOOL => !is_on_gpu && rxq.handlers.is_some(),
                _ => false,
            };
        sdk.require(is_connected, DOCA_ERROR_NOT_CONNECTED, "no GPU or progress engine")?;
        sdk.require(has_room, DOCA_ERROR_INVALID_VALUE, "the buffer is too small")?;
        sdk.require(suits, DOCA_ERROR_NOT_SUPPORTED, "type, buffer and data path disagree")?;
        if is_on_gpu {
            sdk.make_ring(ctx.addr())?;
        }
        let rxq = sdk.idle_rxq(ctx.addr())?;
        let slots = rxq.buffer.len() / rxq.packet_size;
        rxq.free = rxq.buffer.clone().step_by(rxq.packet_size).take(slots).collect();
        rxq.state = DOCA_CTX_STATE_RUNNING;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_ctx_stop(ctx: *mut doca_ctx) -> doca_error_t {
    call(|sdk| {
        let is_named = sdk.is_forwarded_to(ctx.addr());
        sdk.require(!is_named, DOCA_ERROR_IN_USE, "a pipe still forwards to the queue")?;
        let rxq = sdk.rxq_in(ctx.addr(), DOCA_CTX_STATE_RUNNING)?;
        (rxq.id, rxq.ring) = (None, None);
        // The samples allow for a stop that takes time, so on the CPU every one does.
        if rxq.is_on_gpu {
            rxq.state = DOCA_CTX_STATE_IDLE;
            return Ok(());
        }
        rxq.state = DOCA_CTX_STATE_STOPPING;
        Err(DOCA_ERROR_IN_PROGRESS)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_ctx_get_state(
    ctx: *const doca_ctx,
    state: *mut doca_ctx_states,
) -> doca_error_t {
    call(|sdk| sdk.get::<Rxq>(ctx.addr()).map(|rxq| *state = rxq.state))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_eth_rxq_apply_queue_id(
    rxq: *mut doca_eth_rxq,
    id: u16,
) -> doca_error_t {
    call(|sdk| {
        let &mut Rxq { nic, id: old, .. } = sdk.rxq_in(rxq.addr(), DOCA_CTX_STATE_RUNNING)?;
        sdk.require(old.is_none(), DOCA_ERROR_ALREADY_EXIST, "the queue already has an id")?;
        sdk.require(sdk.rxq_with_id(nic, id).is_none(), DOCA_ERROR_IN_USE, "the id is taken")?;
        sdk.get::<Rxq>(rxq.addr()).map(|rxq| rxq.id = Some(id))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_eth_rxq_get_gpu_handle(
    rxq: *const doca_eth_rxq,
    ring: *mut *mut doca_gpu_eth_rxq,
) -> doca_error_t {
    call(|sdk| {
        let rxq = sdk.rxq_in(rxq.addr(), DOCA_CTX_STATE_RUNNING)?;
        *ring = rxq.ring.as_ref().ok_or(DOCA_ERROR_NOT_SUPPORTED)?.start.cast();
        Ok(())
    })
}

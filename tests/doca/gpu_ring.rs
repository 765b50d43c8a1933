//! Queues in GPU memory, with this test in the place of the kernel. `src/packet/doca` includes it.

#[path = "../../crates/doca-stand-in/control.rs"]
mod stand_in;
#[path = "sweep.rs"]
mod sweep;

use std::sync::{Arc, Mutex};

use self::stand_in::{DRIVER, Fate, NIC_PCI, NOT_SUPPORTED, Sdk};
use crate::packet::gpu_queue::{GpuQueue, GpuTally, GpuTarget};
use crate::packet::{Action, Backend, FlowPipe, Match, Port, Result, RxQueue};

const SLOTS: u64 = 64;

/// As in `doca_stand_in_ring.h`.
#[repr(C)]
struct Ring {
    slots_at: *const u8,
    slots: u32,
    slot_size: u32,
    completions: *const u8,
    produced: u64,
    consumed: u64,
    has_flush_queue: u32,
}

struct Kernel {
    queue: GpuQueue,
    tally: Arc<Mutex<GpuTally>>,
}

impl Kernel {
    fn new(port: &Port, needs_flush: bool, context: &Arc<()>) -> Result<Self> {
        let pci_address = "0000:ca:00.0".into();
        let target = GpuTarget { pci_address, needs_flush, context: Arc::clone(context) as _ };
        let tally = Arc::new(Mutex::new(GpuTally::default()));
        let read = Arc::clone(&tally);
        let queue = GpuQueue::new(port, &target, Box::new(move || *read.lock().unwrap()))?.unwrap();
        Ok(Self { queue, tally })
    }

    fn ring(&mut self) -> &mut Ring {
        // SAFETY: the stand-in's GPU memory is the host's, and frames come only from this thread.
        unsafe { &mut *(self.queue.ring().handle as *mut Ring) }
    }

    /// The last byte of each waiting frame.
    fn drain(&mut self) -> Vec<u8> {
        let (geometry, ring) = (self.queue.ring(), self.ring());
        assert_eq!((geometry.slots, geometry.slot_size), (ring.slots, ring.slot_size));
        assert_eq!(geometry.start, ring.slots_at as u64);
        let slot = |number| (number % u64::from(ring.slots) * u64::from(ring.slot_size)) as usize;
        // SAFETY: the slot is in the ring.
        let mark = |number| unsafe { *ring.slots_at.add(slot(number) + 63) };
        let marks: Vec<_> = (ring.consumed..ring.produced).map(mark).collect();
        ring.consumed = ring.produced;
        let mut tally = self.tally.lock().unwrap();
        tally.delivered += marks.len() as u64;
        tally.drains += 1;
        marks
    }
}

fn open() -> Result<Port> {
    Port::builder(NIC_PCI).backend(Backend::Doca).depth(SLOTS as usize).slot_size(1600).open()
}

fn catch_all(port: &Port, context: &Arc<()>) -> Result<Kernel> {
    let kernel = Kernel::new(port, true, context)?;
    FlowPipe::root(port).set_miss(Action::Queue(kernel.queue.id()))?;
    Ok(kernel)
}

fn scenario(sdk: &Sdk) -> std::result::Result<(), String> {
    let run = || -> Result<()> {
        let port = open()?;
        let mut kernel = catch_all(&port, &Arc::default())?;
        sdk.inject(&[7; 64]);
        let (marks, stats) = (kernel.drain(), port.stats()?);
        kernel.queue.end().transpose()?;
        assert_eq!((marks, stats.delivered), (vec![7], 1));
        Ok(())
    };
    run().map_err(|error| error.to_string())
}

#[test]
fn each_call_fails_in_turn() {
    let without = [
        "doca_log_backend_create_with_buf_sdk",
        "doca_log_backend_set_sdk_level",
        "doca_devinfo_get_iface_name",
        "doca_flow_entries_process",
        "doca_pe_request_notification",
        "doca_pe_clear_notification",
        // The counters are also read when the queue closes.
        "doca_flow_resource_query_entry",
        // nvidia-peermem takes over.
        "doca_gpu_dmabuf_fd",
        "doca_mmap_create",
        "doca_mmap_add_dev",
        "doca_mmap_set_dmabuf_memrange",
        "doca_mmap_set_permissions",
        "doca_mmap_start",
    ];
    sweep::each_call(scenario, &without);
}

#[test]
fn a_failed_destructor_leaks_only_what_the_nic_may_still_use() {
    const QUEUE: &[&str] = &["Device", "DmaBuf", "Flow", "Gpu", "GpuMemory", "Mmap", "Rxq"];
    sweep::each_destructor(
        scenario,
        &[
            ("doca_ctx_stop", QUEUE),
            ("doca_eth_rxq_destroy", QUEUE),
            ("doca_mmap_destroy", &["Device", "DmaBuf", "Flow", "Gpu", "GpuMemory", "Mmap"]),
            ("doca_gpu_mem_free", &["Gpu", "GpuMemory"]),
            ("doca_gpu_destroy", &["Gpu"]),
        ],
    );
}

#[test]
fn memory_is_mapped_by_dma_buf_or_else_by_peermem() {
    let sdk = Sdk::take();
    let (port, context) = (open().unwrap(), Arc::default());
    let ranges = || sdk.calls().into_iter().filter(|call| call.ends_with("memrange"));
    drop(Kernel::new(&port, false, &context).unwrap());
    sdk.fail("doca_gpu_dmabuf_fd", 0, 2, NOT_SUPPORTED);
    drop(Kernel::new(&port, false, &context).unwrap());
    assert!(ranges().eq(["doca_mmap_set_dmabuf_memrange", "doca_mmap_set_memrange"]));

    sdk.fail("doca_mmap_start", 0, 1, DRIVER);
    let error = Kernel::new(&port, false, &context).err().unwrap().to_string();
    assert!(error.contains("modprobe nvidia-peermem"), "{error}");
}

#[test]
fn only_gpus_before_hopper_get_the_flush_queue() {
    let _sdk = Sdk::take();
    let port = open().unwrap();
    for needs_flush in [false, true] {
        let mut kernel = Kernel::new(&port, needs_flush, &Arc::default()).unwrap();
        assert_eq!(kernel.ring().has_flush_queue != 0, needs_flush);
        assert_eq!(kernel.queue.ring().has_flush_queue, needs_flush);
    }
}

#[test]
fn queues_on_the_cpu_and_the_gpu_share_a_port() {
    let sdk = Sdk::take();
    let port = open().unwrap();
    let (mut on_cpu, mut kernel) =
        (RxQueue::new(&port).unwrap(), catch_all(&port, &Arc::default()).unwrap());
    FlowPipe::root(&port).add(0, Match::any().ether_type(0x0909), Action::queue(&on_cpu)).unwrap();
    assert_eq!([sdk.inject(&[8; 64]), sdk.inject(&[9; 64])], [Fate::Queue(1), Fate::Queue(0)]);
    assert_eq!(kernel.drain(), [8]);
    assert_eq!(on_cpu.recv().unwrap().unwrap().iter().next().unwrap().data, [9; 64]);
    let stats = port.stats().unwrap();
    assert_eq!((stats.frames, stats.delivered), (2, 2));
}

#[test]
fn frames_count_as_waiting_until_they_are_shown_lost() {
    let sdk = Sdk::take();
    let port = open().unwrap();
    let mut kernel = catch_all(&port, &Arc::default()).unwrap();
    let counts =
        || port.stats().map(|it| [it.delivered, it.waiting, it.dropped.ring_full]).unwrap();
    let send = |count| (0..count).filter(|_| sdk.inject(&[1; 64]) == Fate::NoRoom).count();

    assert_eq!((send(SLOTS), counts()), (0, [0, SLOTS, 0]));
    // The kernel has taken those and handed their slots back, but is slow to count them.
    kernel.ring().consumed += SLOTS;
    assert_eq!((send(SLOTS + 6), counts()), (6, [0, 2 * SLOTS, 6]));
    kernel.tally.lock().unwrap().delivered = SLOTS;
    kernel.drain();
    assert_eq!(counts(), [2 * SLOTS, 0, 6]);

    // Fewer are lost than the ring could hide, so only finding it empty shows it.
    assert_eq!(send(SLOTS + 3), 3);
    kernel.drain();
    assert_eq!(counts(), [3 * SLOTS, 3, 6]);
    sweep::eventually("the loss is counted", || {
        kernel.drain();
        counts() == [3 * SLOTS, 0, 9]
    });
}

#[test]
fn a_ring_and_its_cuda_context_last_while_a_rule_names_it() {
    let sdk = Sdk::take();
    let (port, context) = (open().unwrap(), Arc::default());
    let mut kernel = catch_all(&port, &context).unwrap();
    let send = |count| (0..count).for_each(|_| assert_ne!(sdk.inject(&[1; 64]), Fate::Kernel));
    send(5);
    kernel.drain();
    send(3);
    drop(kernel);
    send(100);
    let stats = port.stats().unwrap();
    assert_eq!((stats.frames, stats.delivered, stats.dropped.queue_closed), (108, 5, 103));
    assert_eq!(Arc::strong_count(&context), 2);

    FlowPipe::root(&port).set_miss(Action::Pass).unwrap();
    sweep::eventually("the ring is freed", || {
        assert_eq!(port.stats().unwrap(), stats);
        Arc::strong_count(&context) == 1
    });
}

//! All that this library allocates lies in one mapping, at one address in every process of a test.
//! So they can share ordinary collections.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::UnsafeCell;
use std::ffi::CStr;
use std::io::Write;
use std::ops::{Deref, DerefMut};
use std::sync::Once;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::state::World;

/// Far from where the kernel, or AddressSanitizer, puts anything.
const BASE: usize = 0x3000_0000_0000;
const SIZE: usize = 16 << 30;
const PAGE: usize = 4096;
/// Holds the number of the mapping's descriptor, which child processes inherit.
const VARIABLE: &CStr = c"WHARFAGE_HAL_STAND_IN_FD";

/// The start of the mapping. All zeros is its first state.
struct Root {
    heap: Lock<Heap>,
    world: Lock<*mut World>,
}

struct Heap {
    used: usize,
    /// For each power of two, a list that is linked through the freed blocks.
    free: [*mut u8; 64],
}

/// The standard library's locks work within one process only.
struct Lock<T> {
    held: AtomicBool,
    value: UnsafeCell<T>,
}

pub struct Guard<T: 'static>(&'static AtomicBool, &'static mut T);

impl<T> Lock<T> {
    fn lock(&'static self) -> Guard<T> {
        while self.held.swap(true, Acquire) {
            std::thread::yield_now();
        }
        // SAFETY: the lock is ours.
        Guard(&self.held, unsafe { &mut *self.value.get() })
    }
}

impl<T> Deref for Guard<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.1
    }
}

impl<T> DerefMut for Guard<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.1
    }
}

impl<T> Drop for Guard<T> {
    fn drop(&mut self) {
        self.0.store(false, Release);
    }
}

fn root() -> &'static Root {
    static MAPPED: Once = Once::new();
    // SAFETY: the mapping replaces nothing. A test's first call comes before its other threads.
    MAPPED.call_once(|| unsafe {
        let inherited = libc::getenv(VARIABLE.as_ptr());
        let fd = if inherited.is_null() {
            let (fd, mut number) = (libc::memfd_create(c"hal-stand-in".as_ptr(), 0), [0; 16]);
            libc::ftruncate(fd, SIZE as i64);
            let _ = write!(&mut number[..], "{fd}");
            libc::setenv(VARIABLE.as_ptr(), number.as_ptr().cast(), 1);
            fd
        } else {
            libc::atoi(inherited)
        };
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_FIXED_NOREPLACE);
        if libc::mmap(BASE as *mut _, SIZE, access, flags, fd, 0) as usize != BASE {
            // A panic would allocate.
            libc::perror(c"the HAL stand-in cannot map its state".as_ptr());
            libc::abort();
        }
    });
    // SAFETY: it is mapped for good, and zeros are a valid `Root`.
    unsafe { &*(BASE as *const Root) }
}

/// The simulated machine, locked.
pub fn world() -> Guard<World> {
    let mut pointer = root().world.lock();
    if pointer.is_null() {
        *pointer = Box::into_raw(Box::default());
    }
    let mut pointer = std::mem::ManuallyDrop::new(pointer);
    // SAFETY: the lock passes to the new guard.
    Guard(pointer.0, unsafe { &mut **pointer.1 })
}

struct Shared;

#[global_allocator]
static ALLOCATOR: Shared = Shared;

fn block_size(layout: Layout) -> usize {
    layout.size().max(layout.align()).max(size_of::<usize>()).next_power_of_two()
}

// SAFETY: blocks are disjoint, and aligned to their size up to a page, which nothing here exceeds.
unsafe impl GlobalAlloc for Shared {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (size, mut heap) = (block_size(layout), root().heap.lock());
        let list = &mut heap.free[size.ilog2() as usize];
        if !list.is_null() {
            // SAFETY: a freed block holds the address of the next.
            return std::mem::replace(list, unsafe { list.cast::<*mut u8>().read() });
        }
        let start = heap.used.max(PAGE).next_multiple_of(size.min(PAGE));
        if size > SIZE - start {
            return std::ptr::null_mut();
        }
        heap.used = start + size;
        (BASE + start) as *mut u8
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let mut heap = root().heap.lock();
        let next = std::mem::replace(&mut heap.free[block_size(layout).ilog2() as usize], block);
        // SAFETY: the block is ours again, and has room for an address.
        unsafe { block.cast::<*mut u8>().write(next) };
    }
}

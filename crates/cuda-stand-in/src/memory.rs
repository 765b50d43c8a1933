//! Device and pinned memory, both of which are this process's own, and copies between them.

use std::time::Duration;
use std::{ptr, slice, thread};

use crate::book::{Object, book};
use crate::device::put;
use crate::stream::{Stream, synchronize_all};
use crate::{Outcome, calls};

const PAGE: usize = 65536;
const ALIGNMENT: usize = 256;
const RUBBISH: u8 = 0xcd;
/// Long enough that work which fails to wait for a copy will overtake it.
const COPY_DELAY: Duration = Duration::from_micros(300);

const NO_ACCESS: i32 = 0;
const READ_WRITE: i32 = 3;
const PRIVATE_ANONYMOUS: i32 = 0x22;
const FIXED: i32 = 0x10;

unsafe extern "C" {
    fn mmap(at: usize, len: usize, access: i32, flags: i32, fd: i32, offset: i64) -> usize;
}

/// Memory that ends at a page that faults, and faults itself once dropped: its addresses are never
/// used again.
pub struct Mapping {
    pages: (usize, usize),
    start: usize,
    len: usize,
}

impl Mapping {
    fn new(len: usize) -> Self {
        let span = len.max(1).next_multiple_of(PAGE);
        unsafe {
            let base = mmap(0, span + PAGE, NO_ACCESS, PRIVATE_ANONYMOUS, -1, 0);
            assert_eq!(mmap(base, span, READ_WRITE, PRIVATE_ANONYMOUS | FIXED, -1, 0), base);
            let start = base + span - len.next_multiple_of(ALIGNMENT);
            ptr::write_bytes(start as *mut u8, RUBBISH, len);
            Self { pages: (base, span), start, len }
        }
    }

    unsafe fn allocate(out: *mut usize, len: usize, kind: fn(Self) -> Object) -> Outcome {
        let mapping = Self::new(len);
        let start = mapping.start;
        book().live.insert(start, kind(mapping));
        unsafe { put(out, start) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        unsafe { mmap(self.pages.0, self.pages.1, NO_ACCESS, PRIVATE_ANONYMOUS | FIXED, -1, 0) };
    }
}

/// Device memory for the stand-in of another library, outside any context.
#[unsafe(no_mangle)]
pub extern "C" fn stand_in_allocate(len: usize) -> usize {
    let mut start = 0;
    let _ = unsafe { Mapping::allocate(&mut start, len, Object::Device) };
    start
}

#[unsafe(no_mangle)]
pub extern "C" fn stand_in_free(at: usize) {
    let _ = book().remove(at, "device memory");
}

fn is_pinned(at: usize, len: usize) -> bool {
    matches!(book().live.range(..=at).next_back(),
        Some((_, Object::Pinned(it))) if at + len <= it.start + it.len)
}

fn require_device(at: usize, len: usize) -> Outcome {
    let mut book = book();
    match book.live.range(..=at).next_back() {
        Some((_, Object::Device(it))) if at + len <= it.start + it.len => Ok(()),
        _ if len == 0 || crate::module::is_global(at) => Ok(()),
        _ => Err(book.breach(format!("{len} bytes at {at:#x} are not device memory"))),
    }
}

/// Queues a copy. `keep` is dropped when it is done.
fn copy(stream: &Stream, to: usize, from: usize, len: usize, keep: Vec<u8>) -> Outcome {
    stream.push(move || {
        thread::sleep(COPY_DELAY);
        unsafe { ptr::copy(from as *const u8, to as *mut u8, len) };
        drop(keep);
    })
}

fn fill<T: Copy + Send + 'static>(stream: usize, at: usize, value: T, count: usize) -> Outcome {
    require_device(at, count * size_of::<T>())?;
    Stream::find(stream)?
        .push(move || unsafe { slice::from_raw_parts_mut(at as *mut T, count) }.fill(value))
}

calls! {
    Work fn cuMemAllocAsync(out: *mut usize, len: usize, stream: usize) {
        Stream::find(stream)?;
        Mapping::allocate(out, len, Object::Device)
    }
    Release fn cuMemFreeAsync(at: usize, stream: usize) {
        let memory = book().remove(at, "device memory")?;
        Stream::find(stream)?.push(|| drop(memory))
    }
    Work fn cuMemHostAlloc(out: *mut usize, len: usize, _flags: u32) {
        synchronize_all();
        Mapping::allocate(out, len, Object::Pinned)
    }
    Release fn cuMemFreeHost(at: usize) {
        synchronize_all();
        book().remove(at, "pinned memory").map(drop)
    }
    Work fn cuMemHostGetDevicePointer_v2(out: *mut usize, at: usize, _flags: u32) {
        if is_pinned(at, 1) { put(out, at) } else { Err(crate::INVALID_VALUE) }
    }
    Work fn cuMemcpyHtoDAsync_v2(to: usize, from: usize, len: usize, stream: usize) {
        require_device(to, len)?;
        let stream = Stream::find(stream)?;
        if is_pinned(from, len) {
            return copy(&stream, to, from, len, Vec::new());
        }
        // Other memory is read before the call returns.
        let staged = slice::from_raw_parts(from as *const u8, len).to_vec();
        copy(&stream, to, staged.as_ptr() as usize, len, staged)
    }
    Work fn cuMemcpyDtoHAsync_v2(to: usize, from: usize, len: usize, stream: usize) {
        require_device(from, len)?;
        let stream = Stream::find(stream)?;
        copy(&stream, to, from, len, Vec::new())?;
        if is_pinned(to, len) { Ok(()) } else { stream.mark().wait() }
    }
    Work fn cuMemcpyDtoDAsync_v2(to: usize, from: usize, len: usize, stream: usize) {
        require_device(to, len).and(require_device(from, len))?;
        copy(&*Stream::find(stream)?, to, from, len, Vec::new())
    }
    Work fn cuMemsetD8Async(at: usize, value: u8, count: usize, stream: usize) {
        fill(stream, at, value, count)
    }
    Work fn cuMemsetD32Async(at: usize, value: u32, count: usize, stream: usize) {
        fill(stream, at, value, count)
    }
}

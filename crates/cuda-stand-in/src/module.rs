//! Modules, and launching their kernels' builds for the CPU.

use std::ffi::{CStr, c_char};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{slice, thread};

use crate::book::{Object, book};
use crate::device::put;
use crate::stream::{Stream, health, synchronize_all};
use crate::{INVALID_PTX, INVALID_VALUE, LAUNCH_FAILED, NOT_FOUND, Outcome, calls};

/// `Symbol` in `device/block.h`.
#[repr(C)]
struct Symbol {
    address: usize,
    /// Of a variable, or of each of a kernel's parameters; then zeros.
    sizes: [usize; 16],
}

/// An argument's copy, aligned for any type.
type Argument = Vec<u128>;

unsafe extern "C" {
    fn stand_in_find_symbol(name: *const c_char) -> Option<&'static Symbol>;
    fn stand_in_run_block(kernel: &Symbol, arguments: *const usize, shape: &[u32; 3]) -> bool;
}

static RESIDENT_BLOCKS: AtomicU32 = AtomicU32::new(8);
/// Each function's module and symbol. Its handle is its place here, from 1.
static FUNCTIONS: Mutex<Vec<(usize, &'static Symbol)>> = Mutex::new(Vec::new());
static GLOBALS: Mutex<Vec<usize>> = Mutex::new(Vec::new());

/// How many blocks of a launch run at once.
#[unsafe(no_mangle)]
pub extern "C" fn stand_in_set_resident_blocks(blocks: u32) {
    RESIDENT_BLOCKS.store(blocks, Ordering::Relaxed);
}

pub fn is_global(at: usize) -> bool {
    GLOBALS.lock().unwrap().contains(&at)
}

/// The whole of a cubin, a fat binary or PTX.
unsafe fn read_image(image: *const u8) -> Outcome<Vec<u8>> {
    unsafe {
        let wide = |at| image.add(at).cast::<u64>().read_unaligned() as usize;
        let narrow = |at| usize::from(image.add(at).cast::<u16>().read_unaligned());
        let text = CStr::from_ptr(image.cast());
        let len = match text.to_bytes() {
            // Up to the section headers, which follow the names.
            [0x7f, b'E', b'L', b'F', ..] => wide(0x28),
            [0x50, 0xed, 0x55, 0xba, ..] => narrow(6) + wide(8),
            _ if text.to_string_lossy().contains("\n.target sm_") => text.count_bytes(),
            _ => return Err(INVALID_PTX),
        };
        Ok(slice::from_raw_parts(image, len).to_vec())
    }
}

unsafe fn find(module: usize, name: *const c_char) -> Outcome<&'static Symbol> {
    let wanted = unsafe { CStr::from_ptr(name) }.to_bytes();
    let mut book = book();
    let Some(Object::Module(image)) = book.live.get(&module) else {
        return Err(book.breach("used a module that is not live".into()));
    };
    if !image.windows(wanted.len()).any(|bytes| bytes == wanted) {
        return Err(NOT_FOUND);
    }
    let missing = format!("{} is not in device/kernels.cpp", String::from_utf8_lossy(wanted));
    unsafe { stand_in_find_symbol(name) }.ok_or_else(|| book.breach(missing))
}

fn run(kernel: &'static Symbol, arguments: &[Argument], blocks: u32, threads: u32) {
    let addresses: Vec<_> = arguments.iter().map(|argument| argument.as_ptr() as usize).collect();
    let started = AtomicU32::new(0);
    let multiprocessor = || {
        // From the last, so that nothing can count on the order of blocks.
        while let Some(block) = blocks.checked_sub(started.fetch_add(1, Ordering::Relaxed) + 1) {
            let shape = [block, blocks, threads];
            if health().is_ok()
                && !unsafe { stand_in_run_block(kernel, addresses.as_ptr(), &shape) }
            {
                book().fault = Some(LAUNCH_FAILED);
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..blocks.min(RESIDENT_BLOCKS.load(Ordering::Relaxed)) {
            scope.spawn(multiprocessor);
        }
    });
}

calls! {
    Work fn cuModuleLoadData(out: *mut usize, image: *const u8) {
        let module = Object::Module(read_image(image)?);
        synchronize_all();
        put(out, book().add(module))
    }
    Release fn cuModuleUnload(module: usize) {
        synchronize_all();
        book().remove(module, "module").map(drop)
    }
    Work fn cuModuleGetFunction(out: *mut usize, module: usize, name: *const c_char) {
        let function = (module, find(module, name)?);
        // As when it is loaded lazily.
        synchronize_all();
        let mut functions = FUNCTIONS.lock().unwrap();
        functions.push(function);
        put(out, functions.len())
    }
    Work fn cuModuleGetGlobal_v2(out: *mut usize, len: *mut usize, module: usize, name: *const c_char) {
        let variable = find(module, name)?;
        GLOBALS.lock().unwrap().push(variable.address);
        put(len, variable.sizes[0]).and(put(out, variable.address))
    }
    Work fn cuLaunchKernel(
        function: usize, blocks: u32, blocks_y: u32, blocks_z: u32, threads: u32, threads_y: u32,
        threads_z: u32, shared_bytes: u32, stream: usize, arguments: *const *const u8, extra: usize
    ) {
        let (module, kernel) = FUNCTIONS.lock().unwrap()[function - 1];
        let stream = Stream::find(stream)?;
        let mut book = book();
        if !book.live.contains_key(&module) {
            return Err(book.breach("launched a kernel of a module that is not live".into()));
        }
        let is_plain = [blocks_y, blocks_z, threads_y, threads_z] == [1; 4] && shared_bytes == 0;
        if !is_plain || extra != 0 || blocks == 0 || !(1..=1024).contains(&threads) {
            return Err(INVALID_VALUE);
        }
        book.launches += 1;
        let copy = |(at, &size): (usize, &usize)| {
            let mut argument: Argument = vec![0; size.div_ceil(16)];
            argument.as_mut_ptr().cast::<u8>().copy_from(*arguments.add(at), size);
            argument
        };
        let sizes = kernel.sizes.iter().take_while(|&&size| size > 0);
        let arguments: Vec<_> = sizes.enumerate().map(copy).collect();
        stream.push(move || run(kernel, &arguments, blocks, threads))
    }
}

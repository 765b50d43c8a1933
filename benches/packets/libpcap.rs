//! The peer: libpcap's compiled filter over a capture file, loaded at run time.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{io, ptr};

use libloading::Library;

use crate::{Outcome, Tally};

const NETMASK_UNKNOWN: u32 = u32::MAX;
/// As much as a port reads at once.
const BUFFER_LEN: usize = 256 * 1024;

type Handle = *mut c_void;
type Stream = *mut libc::FILE;
type Callback = unsafe extern "C" fn(*mut c_void, *const RecordHeader, *const u8);

/// `struct pcap_pkthdr`.
#[repr(C)]
struct RecordHeader {
    time: libc::timeval,
    captured_len: u32,
    original_len: u32,
}

/// `struct bpf_program`.
#[repr(C)]
struct Program {
    len: c_uint,
    instructions: *mut c_void,
}

struct Consumer {
    tally: Tally,
    /// `pcap_dump`, and the file that it writes to.
    saver: Option<(Callback, *mut c_void)>,
}

unsafe extern "C" fn on_frame(consumer: *mut c_void, header: *const RecordHeader, data: *const u8) {
    // SAFETY: libpcap passes back the consumer that `filter` lent it, with a valid header and that
    // header's number of captured bytes.
    unsafe {
        let Consumer { tally, saver } = &mut *consumer.cast();
        tally.add(std::slice::from_raw_parts(data, (*header).captured_len as usize));
        if let Some((dump, file)) = *saver {
            dump(file, header, data);
        }
    }
}

/// Opens a file as libpcap is fastest with it: a large buffer, and no lock for each call.
///
/// # Safety
///
/// `buffer` must outlive the stream, which only this thread may use.
unsafe fn stream(path: &Path, mode: &CStr, buffer: &mut [c_char]) -> io::Result<Stream> {
    const LOCKED_BY_CALLER: c_int = 2;
    unsafe extern "C" {
        fn __fsetlocking(stream: Stream, kind: c_int) -> c_int;
    }
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: both strings end with a 0, and the rest is the caller's promise.
    unsafe {
        let stream = libc::fopen(path.as_ptr(), mode.as_ptr());
        if stream.is_null() {
            return Err(io::Error::last_os_error());
        }
        libc::setvbuf(stream, buffer.as_mut_ptr(), libc::_IOFBF, buffer.len());
        __fsetlocking(stream, LOCKED_BY_CALLER);
        Ok(stream)
    }
}

pub struct Libpcap(Library);

impl Libpcap {
    pub fn load() -> Option<Self> {
        ["libpcap.so.1", "libpcap.so.0.8", "libpcap.so"]
            .into_iter()
            // SAFETY: libpcap's initialisers have no preconditions.
            .find_map(|name| unsafe { Library::new(name) }.ok())
            .map(Self)
    }

    /// Tallies the frames of a capture that pass a filter expression, and saves them in `output`.
    pub fn filter(
        &self,
        capture: &Path,
        expression: &str,
        output: Option<PathBuf>,
        tally: Tally,
    ) -> Outcome<Tally> {
        let expression = CString::new(expression)?;
        let [mut read_buffer, mut write_buffer] = [(); 2].map(|()| vec![0; BUFFER_LEN]);
        let mut message = [0; 256];
        let mut program = Program { len: 0, instructions: ptr::null_mut() };
        // SAFETY: the signatures are those of pcap.h, `message` has PCAP_ERRBUF_SIZE bytes, every
        // pointer outlives its call, and the handle is used only between its open and its close,
        // which closes the streams before their buffers go.
        unsafe {
            let open = self
                .0
                .get::<unsafe extern "C" fn(Stream, *mut c_char) -> Handle>("pcap_fopen_offline")?;
            let compile = self.0.get::<unsafe extern "C" fn(
                Handle,
                *mut Program,
                *const c_char,
                c_int,
                u32,
            ) -> c_int>("pcap_compile")?;
            let set_filter = self
                .0
                .get::<unsafe extern "C" fn(Handle, *mut Program) -> c_int>("pcap_setfilter")?;
            let run =
                self.0.get::<unsafe extern "C" fn(Handle, c_int, Callback, *mut c_void) -> c_int>(
                    "pcap_loop",
                )?;
            let last_error =
                self.0.get::<unsafe extern "C" fn(Handle) -> *const c_char>("pcap_geterr")?;
            let free = self.0.get::<unsafe extern "C" fn(*mut Program)>("pcap_freecode")?;
            let close = self.0.get::<unsafe extern "C" fn(Handle)>("pcap_close")?;
            let create = self
                .0
                .get::<unsafe extern "C" fn(Handle, Stream) -> *mut c_void>("pcap_dump_fopen")?;
            let dump = *self.0.get::<Callback>("pcap_dump")?;
            let finish = self.0.get::<unsafe extern "C" fn(*mut c_void)>("pcap_dump_close")?;
            let failure =
                |message| format!("libpcap: {}", CStr::from_ptr(message).to_string_lossy());

            let input = stream(capture, c"r", &mut read_buffer)?;
            let output = output.map(|it| stream(&it, c"w", &mut write_buffer)).transpose();
            let output = output.inspect_err(|_| _ = libc::fclose(input))?;
            let handle = open(input, message.as_mut_ptr());
            if handle.is_null() {
                output.into_iter().chain([input]).for_each(|it| _ = libc::fclose(it));
                return Err(failure(message.as_ptr()).into());
            }
            let file = output.map(|stream| create(handle, stream));
            let mut consumer = Consumer { tally, saver: file.map(|file| (dump, file)) };
            let succeeded = file != Some(ptr::null_mut())
                && compile(handle, &mut program, expression.as_ptr(), 1, NETMASK_UNKNOWN) == 0
                && set_filter(handle, &mut program) == 0
                && run(handle, -1, on_frame, (&raw mut consumer).cast()) == 0;
            let outcome = if succeeded {
                Ok(consumer.tally)
            } else {
                Err(failure(last_error(handle)).into())
            };
            file.filter(|file| !file.is_null()).inspect(|&file| finish(file));
            free(&mut program);
            close(handle);
            outcome
        }
    }
}

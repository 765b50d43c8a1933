//! DOCA Core: errors, the version, logs and devices.

use std::ffi::{CStr, c_char};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::c::*;
use crate::ledger::{Id, Outcome, Sdk, call, handle, infallible, sdk};

pub struct Nic {
    pub pci_address: String,
    pub interface: String,
}

pub struct Machine {
    pub nics: Vec<Nic>,
    pub version: &'static CStr,
}

impl Default for Machine {
    fn default() -> Self {
        let nic = Nic { pci_address: "0000:17:00.0".into(), interface: "doca0".into() };
        Self { nics: vec![nic], version: c"3.3.0000" }
    }
}

struct DeviceList(Vec<Id>);

struct DeviceInfo {
    nic: usize,
}

pub struct Device {
    pub nic: usize,
}

impl Sdk {
    /// An open device is its own info.
    pub fn nic_of(&mut self, info: *const doca_devinfo) -> Outcome<usize> {
        match self.peek::<Device>(info.addr()) {
            Some(device) => Ok(device.nic),
            None => Ok(self.get::<DeviceInfo>(info.addr())?.nic),
        }
    }
}

unsafe fn write_text(text: &str, buffer: *mut c_char, capacity: usize) {
    let len = text.len().min(capacity - 1);
    buffer.copy_from(text.as_ptr().cast(), len);
    buffer.add(len).write(0);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_error_get_name(error: doca_error_t) -> *const c_char {
    match error {
        DOCA_SUCCESS => c"DOCA_SUCCESS",
        DOCA_ERROR_NOT_PERMITTED => c"DOCA_ERROR_NOT_PERMITTED",
        DOCA_ERROR_IN_USE => c"DOCA_ERROR_IN_USE",
        DOCA_ERROR_NOT_SUPPORTED => c"DOCA_ERROR_NOT_SUPPORTED",
        DOCA_ERROR_INVALID_VALUE => c"DOCA_ERROR_INVALID_VALUE",
        DOCA_ERROR_NO_MEMORY => c"DOCA_ERROR_NO_MEMORY",
        DOCA_ERROR_BAD_STATE => c"DOCA_ERROR_BAD_STATE",
        DOCA_ERROR_DRIVER => c"DOCA_ERROR_DRIVER",
        _ => c"DOCA_ERROR_UNKNOWN",
    }
    .as_ptr()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_error_get_descr(_: doca_error_t) -> *const c_char {
    c"reported by the stand-in SDK".as_ptr()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_version_runtime() -> *const c_char {
    sdk().machine.version.as_ptr()
}

/// It has no destructor, so it outlives a reset.
struct LogBackend {
    buffer: usize,
    capacity: usize,
    flush: unsafe extern "C" fn(*mut c_char),
    level: AtomicU32,
}

static LOG: OnceLock<LogBackend> = OnceLock::new();

/// The caller holds the SDK's lock, which guards the buffer.
pub fn log(level: u32, message: &str) {
    let Some(log) = LOG.get().filter(|log| level <= log.level.load(Ordering::Relaxed)) else {
        return;
    };
    let tag = if level == DOCA_LOG_LEVEL_ERROR { "ERR" } else { "INF" };
    let line = format!("[00:00:00:000000][1][DOCA][{tag}][stand_in] {message}\n");
    // SAFETY: the buffer was given for this use.
    unsafe {
        write_text(&line, log.buffer as *mut c_char, log.capacity);
        (log.flush)(log.buffer as *mut c_char);
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_log_backend_create_with_buf_sdk(
    buffer: *mut c_char,
    capacity: usize,
    flush: Option<unsafe extern "C" fn(*mut c_char)>,
    backend: *mut *mut doca_log_backend,
) -> doca_error_t {
    call(|sdk| {
        let flush = flush.ok_or(DOCA_ERROR_INVALID_VALUE)?;
        let new = LogBackend { buffer: buffer as usize, capacity, flush, level: 0.into() };
        sdk.require(LOG.set(new).is_ok(), DOCA_ERROR_NO_MEMORY, "one log back end is the limit")?;
        *backend = handle(1);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_log_backend_set_sdk_level(
    _: *mut doca_log_backend,
    level: u32,
) -> doca_error_t {
    call(|_| {
        LOG.get().ok_or(DOCA_ERROR_INVALID_VALUE)?.level.store(level, Ordering::Relaxed);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_devinfo_create_list(
    list: *mut *mut *mut doca_devinfo,
    count: *mut u32,
) -> doca_error_t {
    call(|sdk| {
        let nics = sdk.machine.nics.len();
        let mut infos: Vec<_> = (0..nics).map(|nic| sdk.create(DeviceInfo { nic }, &[])).collect();
        (*list, *count) = (infos.as_mut_ptr().cast(), nics as u32);
        sdk.create(DeviceList(infos), &[]);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_devinfo_destroy_list(list: *mut *mut doca_devinfo) -> doca_error_t {
    call(|sdk| {
        let found = sdk.all::<DeviceList>().find(|(_, it)| it.0.as_ptr().addr() == list.addr());
        let id = found.map_or(0, |(id, _)| id);
        for info in sdk.destroy::<DeviceList>(id, DOCA_ERROR_IN_USE)?.0 {
            sdk.discard::<DeviceInfo>(info);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_devinfo_get_pci_addr_str(
    info: *const doca_devinfo,
    address: *mut c_char,
) -> doca_error_t {
    call(|sdk| {
        let nic = sdk.nic_of(info)?;
        write_text(&sdk.machine.nics[nic].pci_address, address, DOCA_DEVINFO_PCI_ADDR_SIZE as _);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_devinfo_get_iface_name(
    info: *const doca_devinfo,
    name: *mut c_char,
    size: u32,
) -> doca_error_t {
    call(|sdk| {
        let nic = sdk.nic_of(info)?;
        let fits = size >= DOCA_DEVINFO_IFACE_NAME_SIZE;
        sdk.require(fits, DOCA_ERROR_INVALID_VALUE, "the buffer is too small")?;
        write_text(&sdk.machine.nics[nic].interface, name, size as usize);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_dev_open(
    info: *mut doca_devinfo,
    dev: *mut *mut doca_dev,
) -> doca_error_t {
    call(|sdk| {
        let nic = sdk.nic_of(info)?;
        *dev = handle(sdk.create(Device { nic }, &[]));
        log(DOCA_LOG_LEVEL_INFO, "a device was opened");
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_dev_close(dev: *mut doca_dev) -> doca_error_t {
    call(|sdk| sdk.destroy::<Device>(dev.addr(), DOCA_ERROR_IN_USE).map(drop))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn doca_dev_as_devinfo(dev: *const doca_dev) -> *mut doca_devinfo {
    handle(infallible(|sdk| sdk.get::<Device>(dev.addr()).map(|_| dev.addr())).unwrap_or(0))
}

//! Finding and opening a NIC.

use std::slice;

use super::error::{call, text};
use super::handle::Handle;
use crate::packet::{Error, Result};
use crate::sys::doca::{self as c, doca_dev, doca_devinfo};

pub struct Device {
    handle: Handle<doca_dev, ()>,
    pub names: Names,
}

pub struct Names {
    pub pci_address: String,
    /// `None` if the kernel has none for it in this network namespace.
    pub interface: Option<String>,
}

impl Names {
    /// # Safety
    /// `info` must be live.
    unsafe fn of(info: *mut doca_devinfo) -> Result<Self> {
        const NAME_SIZE: u32 = c::DOCA_DEVINFO_IFACE_NAME_SIZE;
        let mut address = [0; c::DOCA_DEVINFO_PCI_ADDR_SIZE as usize + 1];
        let mut name = [0; NAME_SIZE as usize + 1];
        // SAFETY: the buffers have the sizes that DOCA asks for, and a NUL beyond.
        unsafe {
            call!(doca_devinfo_get_pci_addr_str(info, address.as_mut_ptr()))?;
            let named = call!(doca_devinfo_get_iface_name(info, name.as_mut_ptr(), NAME_SIZE));
            let interface = named.ok().map(|()| text(name.as_ptr()));
            Ok(Self { pci_address: text(address.as_ptr()), interface })
        }
    }

    /// A PCI address may leave out domain 0.
    fn include(&self, name: &str) -> bool {
        self.interface.as_deref() == Some(name)
            || self.pci_address.eq_ignore_ascii_case(name)
            || self.pci_address.eq_ignore_ascii_case(&format!("0000:{name}"))
    }

    fn describe(&self) -> String {
        match &self.interface {
            Some(interface) => format!("{interface} ({})", self.pci_address),
            None => self.pci_address.clone(),
        }
    }
}

impl Device {
    /// Opens the NIC with this interface name or PCI address.
    pub fn open(name: &str) -> Result<Self> {
        check_version()?;
        let mut count = 0;
        // SAFETY: a list has no parents, and devices that are opened from it outlive it.
        let list = unsafe {
            Handle::create(
                (),
                |(), list| call!(doca_devinfo_create_list(list, &mut count)),
                |list, ()| call!(doca_devinfo_destroy_list(list)),
            )?
        };
        let infos: &[_] = match count {
            0 => &[],
            // SAFETY: the list has that many items.
            _ => unsafe { slice::from_raw_parts(list.as_ptr(), count as usize) },
        };
        let mut known = Vec::new();
        for &info in infos {
            // SAFETY: the list is live.
            let names = unsafe { Names::of(info)? };
            if names.include(name) {
                // SAFETY: as above.
                let handle = unsafe {
                    Handle::create(
                        (),
                        |(), dev| call!(doca_dev_open(info, dev)),
                        |dev, ()| call!(doca_dev_close(dev)),
                    )?
                };
                return Ok(Self { handle, names });
            }
            known.push(names.describe());
        }
        Err(Error::UnknownInterface { name: name.into(), known })
    }

    pub fn as_ptr(&self) -> *mut doca_dev {
        self.handle.as_ptr()
    }
}

/// Libraries older than the headers may read our structs differently.
fn check_version() -> Result<()> {
    // SAFETY: it gives a static string.
    let loaded = unsafe { text(c::doca_version_runtime()) };
    let mut numbers = loaded.split('.').map_while(|number| number.parse::<u32>().ok());
    let (major, minor) = (c::DOCA_VERSION_MAJOR, c::DOCA_VERSION_MINOR);
    match numbers.next().zip(numbers.next()) {
        Some(version) if version < (major, minor) => Err(Error::Unsupported(format!(
            "this program was built for DOCA {major}.{minor}, but loaded DOCA {loaded}: \
             upgrade DOCA, or put the right libraries first in LD_LIBRARY_PATH"
        ))),
        _ => Ok(()),
    }
}

//! Reading URMA's C structs.

use std::ffi::c_int;

use wharfage::sys::urma::*;

/// Fails in the manner of a call that returns a pointer.
pub fn null_with<T>(errno: c_int) -> *mut T {
    // SAFETY: the location is this thread's `errno`.
    unsafe { *libc::__errno_location() = errno };
    std::ptr::null_mut()
}

/// # Safety
/// The array must live for `'a`.
pub unsafe fn entries<'a>(list: &urma_sg_t) -> &'a [urma_sge_t] {
    if list.num_sge == 0 {
        return &[];
    }
    // SAFETY: the caller vouches for the array.
    unsafe { std::slice::from_raw_parts(list.sge, list.num_sge as usize) }
}

/// A request's local entries, and its remote one unless it is a SEND.
///
/// # Safety
/// The request must be valid.
pub unsafe fn ends(wr: &urma_jfs_wr_t) -> (&[urma_sge_t], Option<urma_sge_t>) {
    // SAFETY: the opcode says which form the union has.
    unsafe {
        let (rw, send) = (&wr.__bindgen_anon_1.rw, &wr.__bindgen_anon_1.send);
        match wr.opcode {
            urma_opcode::URMA_OPC_SEND | urma_opcode::URMA_OPC_SEND_IMM => {
                (entries(&send.src), None)
            }
            urma_opcode::URMA_OPC_READ => (entries(&rw.dst), Some(entries(&rw.src)[0])),
            _ if is_atomic(wr) => {
                let atomic = &wr.__bindgen_anon_1.cas;
                (std::slice::from_ref(&*atomic.src), Some(*atomic.dst))
            }
            _ => (entries(&rw.src), Some(entries(&rw.dst)[0])),
        }
    }
}

pub fn is_atomic(wr: &urma_jfs_wr_t) -> bool {
    matches!(wr.opcode, urma_opcode::URMA_OPC_CAS | urma_opcode::URMA_OPC_FADD)
}

pub fn flags(wr: &urma_jfs_wr_t) -> u32 {
    // SAFETY: the flags are plain bits.
    unsafe { wr.flag.value }
}

/// Whether a record with this status belongs to no request.
pub fn is_marker(status: urma_cr_status) -> bool {
    matches!(
        status,
        urma_cr_status::URMA_CR_WR_SUSPEND_DONE | urma_cr_status::URMA_CR_WR_FLUSH_ERR_DONE
    )
}

//! The completion statuses of this device, by what causes them.

use crate::sys::urma::urma_cr_status as Status;

pub(super) const OK: Status = Status::URMA_CR_SUCCESS;
/// A wrong token, a missing right, or an address outside every registered segment.
pub(super) const DENIED: Status = Status::URMA_CR_REM_ACCESS_ABORT_ERR;
/// The peer or its queue is gone, or is silent.
pub(super) const NO_ANSWER: Status = Status::URMA_CR_ACK_TIMEOUT_ERR;
/// No receive was posted in time.
pub(super) const NOT_READY: Status = Status::URMA_CR_RNR_RETRY_CNT_EXC_ERR;
/// The receive was too short, or named memory that it may not write.
pub(super) const BAD_RECEIVE: Status = Status::URMA_CR_REM_OPERATION_ERR;
pub(super) const MISALIGNED: Status = Status::URMA_CR_REM_OPERATION_ERR;
/// This process is out of descriptors or memory.
pub(super) const NO_RESOURCES: Status = Status::URMA_CR_LOC_OPERATION_ERR;
pub(super) const FLUSHED: Status = Status::URMA_CR_WR_FLUSH_ERR;

/// The failure that a peer names by `code`, if it is one that a peer can report.
pub(super) fn failure(code: u64) -> Option<Status> {
    [DENIED, NO_ANSWER, NOT_READY, BAD_RECEIVE].into_iter().find(|it| u64::from(it.0) == code)
}

//! The table of HAL functions that a library fills.

use std::ffi::{c_char, c_int, c_void};

use libloading::os::unix::Library;

use super::functions;
use super::types::*;

macro_rules! table {
    ($(fn $name:ident($($argument:ty),*) -> $result:ty;)*) => {
        /// The HAL functions that wharfage calls, under their C names. Which of them a driver has
        /// depends on its version and its chip.
        #[derive(Clone, Copy, Debug)]
        #[allow(non_snake_case)]
        pub struct Api {
            $(
                #[doc = concat!("`", stringify!($name), "`.")]
                pub $name: Option<unsafe extern "C" fn($($argument),*) -> $result>,
            )*
        }

        $(const _: unsafe extern "C" fn($($argument),*) -> $result = functions::$name;)*

        impl Api {
            /// # Safety
            /// `library` must be the HAL, and must stay loaded.
            pub(super) unsafe fn resolve(library: &Library) -> Self {
                Self {
                    // SAFETY: the caller vouches for the signatures.
                    $($name: unsafe { library.get(stringify!($name)) }.ok().and_then(|it| *it),)*
                }
            }
        }
    };
}

table! {
    fn drvGetDevNum(*mut u32) -> drvError_t;
    fn drvGetDevIDs(*mut u32, u32) -> drvError_t;
    fn halGetHostID(*mut u32) -> drvError_t;
    fn halGetChipInfo(u32, *mut halChipInfo) -> drvError_t;
    fn halGetDeviceInfo(u32, i32, i32, *mut i64) -> drvError_t;
    fn halDeviceOpen(u32, *mut halDevOpenIn, *mut halDevOpenOut) -> drvError_t;
    fn halDeviceClose(u32, *mut halDevCloseIn) -> drvError_t;

    fn halMemAlloc(*mut *mut c_void, u64, u64) -> drvError_t;
    fn halMemFree(*mut c_void) -> drvError_t;
    fn drvMemGetAttribute(u64, *mut DVattribute) -> drvError_t;
    fn drvMemcpy(u64, usize, u64, usize) -> drvError_t;
    fn drvMemsetD8(u64, usize, u8, usize) -> drvError_t;

    fn halGrpCreate(*const c_char, *mut GroupCfg) -> c_int;
    fn halGrpAddProc(*const c_char, c_int, GroupShareAttr) -> c_int;
    fn halGrpAttach(*const c_char, c_int) -> c_int;
    fn halGrpQuery(GroupQueryCmdType, *mut c_void, u32, *mut c_void, *mut u32) -> c_int;
    fn halBuffInit(*mut BuffCfg) -> c_int;

    fn halBuffAlloc(u64, *mut *mut c_void) -> c_int;
    fn halBuffFree(*mut c_void) -> c_int;
    fn halMbufAlloc(u64, *mut *mut Mbuf) -> c_int;
    fn halMbufAllocEx(u64, u32, u64, c_int, *mut *mut Mbuf) -> c_int;
    fn halMbufFree(*mut Mbuf) -> c_int;
    fn halMbufBuild(*mut c_void, u64, *mut *mut Mbuf) -> c_int;
    fn halMbufUnBuild(*mut Mbuf, *mut *mut c_void, *mut u64) -> c_int;
    fn halMbufCopyRef(*mut Mbuf, *mut *mut Mbuf) -> c_int;
    fn halMbufGetBuffAddr(*mut Mbuf, *mut *mut c_void) -> c_int;
    fn halMbufGetDataLen(*mut Mbuf, *mut u64) -> c_int;
    fn halMbufSetDataLen(*mut Mbuf, u64) -> c_int;
    fn halMbufGetPrivInfo(*mut Mbuf, *mut *mut c_void, *mut u32) -> c_int;
    fn halMbufChainAppend(*mut Mbuf, *mut Mbuf) -> c_int;
    fn halMbufChainGetMbufNum(*mut Mbuf, *mut u32) -> c_int;
    fn halMbufChainGetMbuf(*mut Mbuf, u32, *mut *mut Mbuf) -> c_int;

    fn halQueueInit(u32) -> drvError_t;
    fn halQueueSet(u32, QueueSetCmdType, *mut QueueSetInputPara) -> drvError_t;
    fn halQueueCreate(u32, *const QueueAttr, *mut u32) -> drvError_t;
    fn halQueueDestroy(u32, u32) -> drvError_t;
    fn halQueueReset(u32, u32) -> drvError_t;
    fn halQueueGrant(u32, c_int, c_int, QueueShareAttr) -> drvError_t;
    fn halQueueAttach(u32, u32, c_int) -> drvError_t;
    fn halQueueQueryInfo(u32, u32, *mut QueueInfo) -> drvError_t;
    fn halQueueGetStatus(u32, u32, QUEUE_QUERY_ITEM, u32, *mut c_void) -> drvError_t;
    fn halQueueEnQueue(u32, u32, *mut c_void) -> drvError_t;
    fn halQueueDeQueue(u32, u32, *mut *mut c_void) -> drvError_t;
    fn halQueuePeekData(u32, u32, u32, QueuePeekDataType, *mut *mut c_void) -> drvError_t;
    fn halQueueEnQueueBuff(u32, u32, *mut buff_iovec, c_int) -> drvError_t;
    fn halQueueDeQueueBuff(u32, u32, *mut buff_iovec, c_int) -> drvError_t;
    fn halQueuePeek(u32, u32, *mut u64, c_int) -> drvError_t;
    fn halQueueExport(u32, u32, *mut shareQueInfo) -> drvError_t;
    fn halQueueUnexport(u32, u32, *mut shareQueInfo) -> drvError_t;
    fn halQueueImport(u32, *mut shareQueInfo, *mut u32) -> drvError_t;
    fn halQueueUnimport(u32, u32, *mut shareQueInfo) -> drvError_t;
    fn halQueueSubEvent(*mut QueueSubPara) -> drvError_t;
    fn halQueueUnsubEvent(*mut QueueUnsubPara) -> drvError_t;
    fn halEschedAttachDevice(u32) -> drvError_t;
    fn halEschedCreateGrpEx(u32, *mut esched_grp_para, *mut u32) -> drvError_t;

    fn prof_drv_get_channels(u32, *mut channel_list_t) -> c_int;
    fn prof_drv_start(u32, u32, *mut prof_start_para) -> c_int;
    fn prof_stop(u32, u32) -> c_int;
    fn prof_channel_read(u32, u32, *mut c_char, u32) -> c_int;
    fn prof_channel_poll(*mut prof_poll_info, c_int, c_int) -> c_int;
    fn halProfDataFlush(u32, u32, *mut u32) -> c_int;
}

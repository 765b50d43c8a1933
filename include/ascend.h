/* The part of the Ascend HAL interface (driver 8.5.0 and later) that wharfage calls: names, order,
 * widths and values only. tests/abi checks all of it against the vendor's headers. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/time.h>

#define RECORD(name, ...) typedef struct { __VA_ARGS__ } name
#define TAGGED(tag, name, ...) typedef struct tag { __VA_ARGS__ } name
#define CHOICE(tag, name, ...) typedef enum tag { __VA_ARGS__ } name
#define WIDE unsigned long long

/* ---- Results ---- */

CHOICE(tagDrvError, drvError_t,
    DRV_ERROR_NONE = 0, DRV_ERROR_NO_DEVICE = 1, DRV_ERROR_INVALID_DEVICE = 2,
    DRV_ERROR_INVALID_VALUE = 3, DRV_ERROR_INVALID_HANDLE = 4, DRV_ERROR_INVALID_MALLOC_TYPE = 5,
    DRV_ERROR_OUT_OF_MEMORY = 6, DRV_ERROR_INNER_ERR = 7, DRV_ERROR_PARA_ERROR = 8,
    DRV_ERROR_UNINIT = 9, DRV_ERROR_REPEATED_INIT = 10, DRV_ERROR_NOT_EXIST = 11,
    DRV_ERROR_REPEATED_USERD = 12, DRV_ERROR_BUSY = 13, DRV_ERROR_NO_RESOURCES = 14,
    DRV_ERROR_WAIT_TIMEOUT = 16, DRV_ERROR_IOCRL_FAIL = 17, DRV_ERROR_STATUS_FAIL = 30,
    DRV_ERROR_WAIT_INTERRUPT = 32, DRV_ERROR_BUS_DOWN = 33, DRV_ERROR_DEVICE_NOT_READY = 34,
    DRV_ERROR_OVER_LIMIT = 37, DRV_ERROR_FILE_OPS = 38, DRV_ERROR_MALLOC_FAIL = 40,
    DRV_ERROR_REPEATED_SUBSCRIBED = 41, DRV_ERROR_PROCESS_EXIT = 42,
    DRV_ERROR_DEV_PROCESS_HANG = 43, DRV_ERROR_HOT_RESET_IN_PROGRESS = 45,
    DRV_ERROR_OPER_NOT_PERMITTED = 46, DRV_ERROR_TRY_AGAIN = 51, DRV_ERROR_MEMORY_OPT_FAIL = 58,
    DRV_ERROR_NO_PROCESS = 62, DRV_ERROR_NO_GROUP = 65, DRV_ERROR_GROUP_EXIST = 66,
    DRV_ERROR_PROCESS_REPEAT_ADD = 71, DRV_ERROR_COPY_USER_FAIL = 74, DRV_ERROR_QUEUE_EMPTY = 75,
    DRV_ERROR_QUEUE_FULL = 76, DRV_ERROR_BAD_ADDRESS = 79, DRV_ERROR_RESOURCE_OCCUPIED = 87,
    DRV_ERROR_PERMISSION = 88, DRV_ERROR_RESUME = 89, DRV_ERROR_NET_UNREACH = 95,
    DRV_ERROR_TRANS_LINK_ABNORMAL = 96, DRV_ERROR_TRANS_LINK_ACK_TIMEOUT_ERR = 97,
    DRV_ERROR_NOT_SUPPORT = 65534);

/* ---- Devices ---- */

#define HOST_DEVICE_CONNECT_TYPE_PCIE 0
#define HOST_DEVICE_CONNECT_TYPE_HCCS 1
#define HOST_DEVICE_CONNECT_TYPE_UB 2

CHOICE(, DEV_MODULE_TYPE, MODULE_TYPE_SYSTEM = 0);
CHOICE(, DEV_INFO_TYPE, INFO_TYPE_HD_CONNECT_TYPE = 40);
TAGGED(hal_chip_info, halChipInfo, uint8_t type[32], name[32], version[32];);
TAGGED(hal_dev_open_in, halDevOpenIn, uint64_t reserve[8];);
TAGGED(hal_dev_open_out, halDevOpenOut, uint64_t reserve[8];);
TAGGED(hal_dev_close_in, halDevCloseIn, uint32_t close_type, reserve0; uint64_t reserve[7];);

drvError_t drvGetDevNum(uint32_t *);
drvError_t drvGetDevIDs(uint32_t *, uint32_t);
drvError_t halGetHostID(uint32_t *);
drvError_t halGetChipInfo(uint32_t, halChipInfo *);
drvError_t halGetDeviceInfo(uint32_t, int32_t, int32_t, int64_t *);
drvError_t halDeviceOpen(uint32_t, halDevOpenIn *, halDevOpenOut *);
drvError_t halDeviceClose(uint32_t, halDevCloseIn *);

/* ---- Memory ---- */

#define MEM_DEV 1024
#define MEM_HOST 2048
#define MEM_DVPP 3072
#define MEM_TYPE_HBM 16384
#define MEM_PAGE_HUGE 131072
#define MEM_MODULE_ID_BIT 56
#define DV_MEM_SVM 1
#define DV_MEM_SVM_HOST 2
#define DV_MEM_SVM_DEVICE 4
#define DV_MEM_LOCK_HOST 8
#define DV_MEM_LOCK_DEV 16
#define DV_MEM_LOCK_DEV_DVPP 32
#define DV_MEM_USER_MALLOC 128

typedef uint8_t UINT8;
typedef WIDE DVdeviceptr;
typedef drvError_t DVresult;
enum { APP_MODULE_ID = 33 };
struct DVattribute { uint32_t memType, resv1, resv2, devId, pageSize, resv[8]; };

drvError_t halMemAlloc(void **, WIDE, WIDE);
drvError_t halMemFree(void *);
DVresult drvMemGetAttribute(DVdeviceptr, struct DVattribute *);
DVresult drvMemcpy(DVdeviceptr, size_t, DVdeviceptr, size_t);
DVresult drvMemsetD8(DVdeviceptr, size_t, UINT8, size_t);

/* ---- Groups ---- */

#define BUFF_GRP_MAX_NUM 1024

CHOICE(, GroupQueryCmdType, GRP_QUERY_GROUPS_OF_PROCESS = 1);
RECORD(GroupCfg,
    WIDE maxMemSize; uint32_t cacheAllocFlag, privMbufFlag, addGrpTimeout; int rsv[29];);
RECORD(GroupShareAttr, uint32_t admin : 1, read : 1, write : 1, alloc : 1, rsv : 28;);
RECORD(GrpQueryGroupsOfProc, int pid;);
RECORD(GrpQueryGroupsOfProcInfo, char groupName[32]; GroupShareAttr attr;);
RECORD(memZoneCfg,
    uint32_t cfg_id; WIDE total_size; uint32_t blk_size; WIDE max_buf_size; uint32_t page_type;
    int elasticEnable, elasticRate, elasticRateMax, elasticHighLevel, elasticLowLevel, rsv[8];);
RECORD(BuffCfg, memZoneCfg cfg[64];);

int halGrpCreate(const char *, GroupCfg *);
int halGrpAddProc(const char *, int, GroupShareAttr);
int halGrpAttach(const char *, int);
int halGrpQuery(GroupQueryCmdType, void *, uint32_t, void *, uint32_t *);
int halBuffInit(BuffCfg *);

/* ---- Blocks and mbufs ---- */

typedef struct Mbuf Mbuf;

int halBuffAlloc(uint64_t, void **);
int halBuffFree(void *);
int halMbufAlloc(uint64_t, Mbuf **);
int halMbufAllocEx(uint64_t, uint32_t, unsigned long, int, Mbuf **);
int halMbufFree(Mbuf *);
int halMbufBuild(void *, uint64_t, Mbuf **);
int halMbufUnBuild(Mbuf *, void **, uint64_t *);
int halMbufCopyRef(Mbuf *, Mbuf **);
int halMbufGetBuffAddr(Mbuf *, void **);
int halMbufGetDataLen(Mbuf *, uint64_t *);
int halMbufSetDataLen(Mbuf *, uint64_t);
int halMbufGetPrivInfo(Mbuf *, void **, uint32_t *);
int halMbufChainAppend(Mbuf *, Mbuf *);
int halMbufChainGetMbufNum(Mbuf *, uint32_t *);
int halMbufChainGetMbuf(Mbuf *, uint32_t, Mbuf **);

/* ---- Queues ---- */

#define CLIENT_QUEUE_DEPLOY 0
#define LOCAL_QUEUE_DEPLOY 1

CHOICE(queue_work_mode, QUEUE_WORK_MODE, QUEUE_MODE_PUSH = 1, QUEUE_MODE_PULL);
CHOICE(queue_status, QUEUE_STATUS, QUEUE_NORMAL, QUEUE_EMPTY, QUEUE_FULL);
CHOICE(queue_type, QUEUE_TYPE, QUEUE_TYPE_SINGLE = 2);
CHOICE(queue_query_item, QUEUE_QUERY_ITEM, QUERY_QUEUE_STATUS = 1, QUERY_QUEUE_DROP_STAT);
CHOICE(queue_event_type, QUEUE_EVENT_TYPE, QUEUE_ENQUE_EVENT, QUEUE_F2NF_EVENT);
CHOICE(group_type, GROUP_TYPE, GRP_TYPE_BIND_CP_CPU = 2);
CHOICE(, QueueSetCmdType, QUEUE_ENABLE_LOCAL_QUEUE = 1);
CHOICE(, QueuePeekDataType, QUEUE_PEEK_DATA_COPY_REF);

RECORD(QueueAttr,
    char name[128]; uint32_t depth, workMode; bool flowCtrlFlag; uint32_t flowCtrlDropTime;
    bool overWriteFlag; uint32_t deploy_type : 1, queue_entity_type : 2, resv : 29;);
RECORD(QueueStat,
    WIDE enqueCnt, dequeCnt, enqueFailCnt, dequeFailCnt;
    WIDE enqueEventOk, enqueEventFail, f2nfEventOk, f2nfEventFail;
    struct timeval lastEnqueTime, lastDequeTime; int reserve[8];);
RECORD(QueueInfo,
    int id; char name[128];
    int size, depth, status, workMode, type, subGroupId, subPid, subF2NFGroupId, subF2NFPid;
    void *headDataPtr; uint32_t entity_type; int reserve[7]; QueueStat stat;);
RECORD(QUEUE_DROP_PKT_STAT, WIDE enqueDropCnt, dequeDropCnt;);
RECORD(QueueShareAttr, uint32_t manage : 1, read : 1, write : 1, rsv : 29;);
RECORD(QueueSetInputPara, void *inBuff; uint32_t inLen;);
RECORD(QueueSetWorkMode, uint32_t qid, workMode;);

struct iovec_info { void *iovec_base; WIDE len; };
struct buff_iovec {
    void *context_base; WIDE context_len; uint32_t count; struct iovec_info ptr[];
};
struct shareQueInfo { uint32_t peerDevId; char shareQueName[64]; uint32_t rsv[8]; };
struct esched_grp_para { GROUP_TYPE type; uint32_t threadNum; char grp_name[16]; int rsv[3]; };
struct QueueSubPara {
    uint32_t devId, qid; QUEUE_TYPE queType; QUEUE_EVENT_TYPE eventType;
    uint32_t groupId, flag, threadId, dstDevId; int rev[7];
};
struct QueueUnsubPara { uint32_t devId, qid; QUEUE_EVENT_TYPE eventType; int rev[8]; };

drvError_t halQueueInit(uint32_t);
drvError_t halQueueSet(uint32_t, QueueSetCmdType, QueueSetInputPara *);
drvError_t halQueueCreate(uint32_t, const QueueAttr *, uint32_t *);
drvError_t halQueueDestroy(uint32_t, uint32_t);
drvError_t halQueueReset(uint32_t, uint32_t);
drvError_t halQueueGrant(uint32_t, int, int, QueueShareAttr);
drvError_t halQueueAttach(uint32_t, uint32_t, int);
drvError_t halQueueQueryInfo(uint32_t, uint32_t, QueueInfo *);
drvError_t halQueueGetStatus(uint32_t, uint32_t, QUEUE_QUERY_ITEM, uint32_t, void *);
drvError_t halQueueEnQueue(uint32_t, uint32_t, void *);
drvError_t halQueueDeQueue(uint32_t, uint32_t, void **);
drvError_t halQueuePeekData(uint32_t, uint32_t, uint32_t, QueuePeekDataType, void **);
drvError_t halQueueEnQueueBuff(uint32_t, uint32_t, struct buff_iovec *, int);
drvError_t halQueueDeQueueBuff(uint32_t, uint32_t, struct buff_iovec *, int);
drvError_t halQueuePeek(uint32_t, uint32_t, uint64_t *, int);
drvError_t halQueueExport(uint32_t, uint32_t, struct shareQueInfo *);
drvError_t halQueueUnexport(uint32_t, uint32_t, struct shareQueInfo *);
drvError_t halQueueImport(uint32_t, struct shareQueInfo *, uint32_t *);
drvError_t halQueueUnimport(uint32_t, uint32_t, struct shareQueInfo *);
drvError_t halQueueSubEvent(struct QueueSubPara *);
drvError_t halQueueUnsubEvent(struct QueueUnsubPara *);
drvError_t halEschedAttachDevice(uint32_t);
drvError_t halEschedCreateGrpEx(uint32_t, struct esched_grp_para *, uint32_t *);

/* ---- Profiling ---- */

#define PROF_ERROR -1
#define PROF_TIMEOUT -2
#define PROF_STARTED_ALREADY -3
#define PROF_STOPPED_ALREADY -4
#define PROF_ERESTARTSYS -5
#define PROF_REAL 1
#define PROF_CHANNEL_NUM_MAX 160

CHOICE(prof_channel_type, PROF_CHANNEL_TYPE, PROF_TS_TYPE, PROF_PERIPHERAL_TYPE);
struct channel_info { char channel_name[32]; uint32_t channel_type, channel_id; };
TAGGED(channel_list, channel_list_t,
    uint32_t chip_type, channel_num; struct channel_info channel[160];);
struct prof_start_para {
    PROF_CHANNEL_TYPE channel_type; uint32_t sample_period, real_time;
    void *user_data; uint32_t user_data_size;
};
struct prof_poll_info { uint32_t device_id, channel_id; };

int prof_drv_get_channels(uint32_t, channel_list_t *);
int prof_drv_start(uint32_t, uint32_t, struct prof_start_para *);
int prof_stop(uint32_t, uint32_t);
int prof_channel_read(uint32_t, uint32_t, char *, uint32_t);
int prof_channel_poll(struct prof_poll_info *, int, int);
int halProfDataFlush(uint32_t, uint32_t, uint32_t *);

#undef RECORD
#undef TAGGED
#undef CHOICE
#undef WIDE

/* What bindgen reads, one interface at a time: the vendor's headers if the build was pointed at
 * them, else ours. */
#if defined(WHARFAGE_VENDOR_URMA_24_12)
#include "include/urma_24_12.h"
#elif defined(WHARFAGE_VENDOR_URMA)
#include <urma_api.h>
#elif defined(WHARFAGE_URMA)
#include "include/urma.h"
#elif defined(WHARFAGE_VENDOR_ASCEND)
#include <ascend_hal.h>
#elif defined(WHARFAGE_ASCEND)
#include "include/ascend.h"
#elif defined(WHARFAGE_DOCA)
#include "src/sys/doca/shim.h"
#endif

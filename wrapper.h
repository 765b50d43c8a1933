/* What bindgen reads: the vendor's headers if the build was pointed at them, else ours. */
#ifdef WHARFAGE_VENDOR_URMA
#include <urma_api.h>
#else
#include "include/urma.h"
#endif

/* The subset of DOCA that wharfage calls, for the stand-in SDK and for building the docs. Layouts
 * and most values are our own, so these headers must never be used with NVIDIA's libraries. */
#pragma once

#define DOCA_VERSION_MAJOR 3
#define DOCA_VERSION_MINOR 3
#define DOCA_VERSION_PATCH 0

const char *doca_version_runtime(void);

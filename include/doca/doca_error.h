/* Status codes. */
#pragma once

typedef enum doca_error {
    DOCA_SUCCESS = 0,
    DOCA_ERROR_NOT_PERMITTED = 2,
    DOCA_ERROR_IN_USE = 3,
    DOCA_ERROR_NOT_SUPPORTED = 4,
    DOCA_ERROR_AGAIN = 5,
    DOCA_ERROR_INVALID_VALUE = 6,
    DOCA_ERROR_NO_MEMORY = 7,
    DOCA_ERROR_NOT_CONNECTED = 14,
    DOCA_ERROR_NOT_FOUND = 16,
    DOCA_ERROR_BAD_STATE = 18,
    DOCA_ERROR_DRIVER = 21,
    DOCA_ERROR_ALREADY_EXIST = 23,
    DOCA_ERROR_IN_PROGRESS = 26,
} doca_error_t;

const char *doca_error_get_name(doca_error_t error);
const char *doca_error_get_descr(doca_error_t error);

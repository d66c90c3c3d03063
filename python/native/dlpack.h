/* The part of the DLPack 1.3 ABI that a consumer reads (https://dmlc.github.io/dlpack/). A test
 * holds these layouts against the header that PyTorch ships. */
#ifndef PYTHON_DLPACK_H
#define PYTHON_DLPACK_H

#include <stdint.h>

enum { PACK_MAJOR_VERSION = 1, PACK_READ_ONLY = 1, PACK_COPIED = 2, PACK_PADDED = 4 };
enum { PACK_CPU = 1, PACK_CUDA = 2, PACK_CUDA_HOST = 3, PACK_CUDA_MANAGED = 13 };
enum {
    PACK_INT = 0,
    PACK_UINT = 1,
    PACK_FLOAT = 2,
    PACK_BFLOAT = 4,
    PACK_BOOL = 6,
    PACK_E4M3 = 10,
    PACK_E5M2 = 12,
    PACK_E8M0 = 14,
    PACK_E2M1 = 17
};

/* An unversioned capsule, "dltensor", starts with one of these. */
typedef struct {
    void *data;
    int32_t device_type, device_id;
    int32_t rank;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *extents;
    int64_t *strides; /* in elements; NULL if dense */
    uint64_t byte_offset;
} PackTensor;

/* In a capsule named "dltensor_versioned". */
typedef struct {
    uint32_t major, minor;
    void *manager;
    void (*deleter)(void *);
    uint64_t flags;
    PackTensor tensor;
} PackVersioned;

/* In an array type's `__dlpack_c_exchange_api__`. The functions return 0, or raise. */
typedef struct {
    uint32_t major, minor;
    void *previous_version;
    void (*unused[3])(void);
    int (*describe)(void *array, PackTensor *tensor); /* may be NULL */
    int (*current_stream)(int32_t device_type, int32_t device_id, void **stream);
} PackExchange;

#endif

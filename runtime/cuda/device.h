/* GPUs, their memory, and the context that a piece of work runs in. */
#ifndef RUNTIME_CUDA_DEVICE_H
#define RUNTIME_CUDA_DEVICE_H

#include "runtime/cuda/driver.h"

enum { ANY_DEVICE = -1, MAX_DEVICES = 64 };

/* A context that is current from guard_enter() to guard_leave(). */
typedef struct {
    CUcontext context;
    unsigned long long id; /* never reused, as a handle may be */
    int device;
    bool pushed;
} ContextGuard;

/* Enters the stream's context; for a default stream `current`, or else the primary one of `device`.
 * Only a stream can lead to another GPU than `device`. After a failure there is nothing to leave.
 */
TileStatus guard_enter(ContextGuard *guard, CUcontext current, void *stream, int device,
                       TileError *error);
/* Returns `status`, or its own failure if that was TILE_OK. */
TileStatus guard_leave(ContextGuard *guard, TileStatus status, TileError *error);

bool stream_is_default(const void *stream);
/* The GPU's primary context if the library has retained it, else NULL. */
CUcontext retained_context(int device);

typedef struct {
    int capability, sm_count, shared_per_block, threads_per_block, max_blocks;
    int has_clusters;
} Limits;

TileStatus device_limits(int device, Limits *limits, TileError *error);

/* The allocation that holds an address. */
typedef struct {
    unsigned type; /* CU_MEMORYTYPE_DEVICE or _HOST; 0 if the driver does not know it */
    int device;
    CUdeviceptr start;
    size_t size;
} Allocation;

/* Checks that the bytes from `begin` to `end` lie in one allocation on a GPU, and sets `found` to
 * it. `found` comes in zeroed, or as the last array's: a pool's arrays then cost one query in all.
 */
TileStatus check_device_bytes(const char *name, uint64_t begin, uint64_t end, Allocation *found,
                              TileError *error);

#endif

/* GPUs, their memory, and the context that a piece of work runs in. */
#ifndef RUNTIME_CUDA_DEVICE_H
#define RUNTIME_CUDA_DEVICE_H

#include "backend/target/target.h"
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

/* Whether the context that had this id has been destroyed, or is out of a forked child's reach. */
bool context_is_gone(CUcontext context, unsigned long long id);
bool stream_is_default(const void *stream);
/* The GPU's primary context if the library has retained it, else NULL. */
CUcontext retained_context(int device);

/* While any stream is being captured, allocating spoils the capture, unless the thread has said
 * that its calls are no work for the graph. These two bracket such calls. Restoring returns
 * `status`, or its own failure. */
TileStatus relax_capture(CUstreamCaptureMode *saved, TileError *error);
TileStatus restore_capture(CUstreamCaptureMode saved, TileStatus status, TileError *error);
/* Sets `made` to a graph of what `queue` puts on the stream, even if only cleaning up then fails.
 */
TileStatus capture_graph(CUstream stream, TileStatus (*queue)(void *data, CUstream, TileError *),
                         void *data, CUgraphExec *made, TileError *error);

typedef struct {
    char name[128];
    int capability, sm_count, shared_per_block, threads_per_block, max_blocks;
    int has_clusters;
    int memory_speed;     /* GB/s, at its peak */
    const Target *target; /* the best for it; NULL if it is too old for any */
} Limits;

/* Those of its GPU, but for the SMs, of which a green context has only some. */
TileStatus context_limits(const ContextGuard *guard, Limits *limits, TileError *error);

/* The allocation that holds an address. */
typedef struct {
    unsigned type; /* CU_MEMORYTYPE_DEVICE or _HOST; 0 if the driver does not know it */
    int device;
    CUdeviceptr start;
    size_t size;
} Allocation;

/* `found` comes in zeroed, or as the last array's: a pool's arrays then cost one query in all. */
TileStatus find_allocation(uint64_t address, Allocation *found, TileError *error);
/* Checks that the driver knows `found`, and that it holds all the bytes from `begin` to `end`. */
TileStatus check_allocation(const char *name, uint64_t begin, uint64_t end, const Allocation *found,
                            TileError *error);
/* For an address that the driver does not know. */
bool may_be_graph_memory(uint64_t address, void *stream);
/* Checks that kernels of the current context reach pinned host memory at the host's own address. */
TileStatus check_mapped(const char *name, uint64_t address, TileError *error);

#endif

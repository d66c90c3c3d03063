/* Choosing a context, and leaving the thread as it was found. */
#include "runtime/cuda/device.h"

#include "runtime/locks.h"

#include <stdatomic.h>

/* Each is retained once and kept: releasing the last reference would free its memory. */
static _Atomic(CUcontext) primaries[MAX_DEVICES];

bool stream_is_default(const void *stream)
{
    return (uintptr_t)stream <= 2; /* NULL, CU_STREAM_LEGACY and CU_STREAM_PER_THREAD */
}

CUcontext retained_context(int device)
{
    return atomic_load(&primaries[device]);
}

/* Gives NULL if it was never retained, or has been reset since. */
static TileStatus live_primary(int device, CUcontext *context, TileError *error)
{
    unsigned long long id;
    *context = retained_context(device);
    CUresult result = *context ? driver.cuCtxGetId(*context, &id) : CUDA_SUCCESS;
    if (result != CUDA_ERROR_CONTEXT_IS_DESTROYED && result != CUDA_ERROR_INVALID_CONTEXT)
        return driver_check(error, result, "cuCtxGetId", "finding the context of GPU %d", device);
    *context = NULL;
    return TILE_OK;
}

static TileStatus retain_primary(int device, CUcontext *context, TileError *error)
{
    CUdevice handle;
    TRY(live_primary(device, context, error));
    if (*context)
        return TILE_OK;
    TRY(DRIVER(error, cuDeviceGet, (&handle, device), "finding GPU %d", device));
    TRY(DRIVER(error, cuDevicePrimaryCtxRetain, (context, handle), "starting GPU %d", device));
    atomic_store(&primaries[device], *context);
    return TILE_OK;
}

static TileStatus primary_context(int device, CUcontext *context, TileError *error)
{
    if (device < 0 || device >= MAX_DEVICES)
        return error_set(error, TILE_ERROR_NO_GPU, "there is no GPU %d", device);
    TRY(live_primary(device, context, error));
    if (*context)
        return TILE_OK;
    lock_acquire(&driver_lock);
    TileStatus status = retain_primary(device, context, error);
    lock_release(&driver_lock);
    return status;
}

/* Sets the id and device of the guard's context, which is current. No id is used twice, so the last
 * answer about one spares the usual launch a call. */
static CUresult identify(ContextGuard *guard, const char **call)
{
    static _Atomic uint64_t last; /* 1 + id, times MAX_DEVICES, plus the device */
    *call = "cuCtxGetId";
    CUresult result = driver.cuCtxGetId(guard->context, &guard->id);
    uint64_t known = atomic_load_explicit(&last, memory_order_relaxed);
    guard->device = (int)(known % MAX_DEVICES);
    if (result != CUDA_SUCCESS || known / MAX_DEVICES == 1 + guard->id)
        return result;
    *call = "cuCtxGetDevice";
    result = driver.cuCtxGetDevice(&guard->device);
    if (result == CUDA_SUCCESS && guard->device < MAX_DEVICES)
        atomic_store_explicit(&last, (1 + guard->id) * MAX_DEVICES + guard->device,
                              memory_order_relaxed);
    return result;
}

TileStatus guard_enter(ContextGuard *guard, CUcontext current, void *stream, int device,
                       TileError *error)
{
    const char *call = NULL;
    *guard = (ContextGuard){.context = current};
    if (stream_is_default(stream) && current) {
        /* A context that another thread has destroyed stays current here, and counts as none. */
        CUresult result = identify(guard, &call);
        if (result != CUDA_ERROR_CONTEXT_IS_DESTROYED && result != CUDA_ERROR_INVALID_CONTEXT) {
            TRY(driver_check(error, result, call, "identifying the current context"));
            if (device == ANY_DEVICE || device == guard->device)
                return TILE_OK;
        }
    }
    if (stream_is_default(stream))
        TRY(primary_context(device == ANY_DEVICE ? 0 : device, &guard->context, error));
    else
        TRY(DRIVER(error, cuStreamGetCtx, (stream, &guard->context),
                   "finding the context of stream %p", stream));
    if (guard->context != current) {
        TRY(DRIVER(error, cuCtxPushCurrent, (guard->context), "entering the context"));
        guard->pushed = true;
    }
    CUresult result = identify(guard, &call);
    TileStatus status = driver_check(error, result, call, "identifying the context");
    return status ? guard_leave(guard, status, error) : TILE_OK;
}

TileStatus guard_leave(ContextGuard *guard, TileStatus status, TileError *error)
{
    if (!guard->pushed)
        return status;
    CUcontext popped;
    CUresult result = driver.cuCtxPopCurrent(&popped);
    guard->pushed = false;
    return status ? status : driver_check(error, result, "cuCtxPopCurrent", "leaving the context");
}

bool context_is_gone(CUcontext context, unsigned long long id)
{
    unsigned long long now = id;
    CUresult result = driver.cuCtxGetId(context, &now);
    return now != id || result == CUDA_ERROR_CONTEXT_IS_DESTROYED ||
           result == CUDA_ERROR_INVALID_CONTEXT || result == CUDA_ERROR_NOT_INITIALIZED ||
           result == CUDA_ERROR_DEINITIALIZED || result == CUDA_ERROR_INVALID_VALUE;
}

/* Device memory: checking a caller's pointers, and allocating and copying for those with no other
 * CUDA code. */
#include "runtime/cuda/device.h"
#include "runtime/internal.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

/* One query serves all kinds of allocation. Its range is a whole reservation, where
 * cuMemGetAddressRange would give one mapped piece and so refuse a good array. */
TileStatus find_allocation(uint64_t address, Allocation *found, TileError *error)
{
    if (address - found->start < found->size)
        return TILE_OK;
    CUpointer_attribute asked[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    void *answers[] = {&found->type, &found->device, &found->start, &found->size};
    *found = (Allocation){0};
    return DRIVER(error, cuPointerGetAttributes, (COUNT_OF(asked), asked, answers, address),
                  "looking up address %#" PRIx64, address);
}

TileStatus memory_device(const void *data, int *device, TileError *error)
{
    CUcontext current;
    Allocation found = {0};
    TRY(driver_start(&current, error));
    TRY(find_allocation((uintptr_t)data, &found, error));
    *device = found.type ? found.device : ANY_DEVICE;
    return TILE_OK;
}

TileStatus check_allocation(const char *name, uint64_t begin, uint64_t end, const Allocation *found,
                            TileError *error)
{
    if (!found->type)
        return error_set(error, TILE_ERROR_ARGUMENT,
                         "`%s` starts at %#" PRIx64 ", which is host memory, or has been freed\n"
                         "pass memory that is allocated on a GPU",
                         name, begin);
    uint64_t room = found->start + found->size - begin;
    if (end - begin > room)
        return error_set(error, TILE_ERROR_ARGUMENT,
                         "`%s` spans %" PRIu64
                         " bytes, but its buffer is too short: it has %" PRIu64 " from there on\n"
                         "check the element type, extents and strides, or allocate more",
                         name, end - begin, room);
    return TILE_OK;
}

/* Memory that a graph allocates has only an address until the graph runs, so during a capture the
 * driver knows no more of it than of pageable memory. But the host cannot read it, and a system
 * call that is given it as a string says so, where reading it here would crash. */
bool may_be_graph_memory(uint64_t address, void *stream)
{
    return stream_is_captured(stream) && access((const char *)(uintptr_t)address, F_OK) != 0 &&
           errno == EFAULT;
}

TileStatus check_mapped(const char *name, uint64_t address, TileError *error)
{
    CUpointer_attribute asked = CU_POINTER_ATTRIBUTE_DEVICE_POINTER;
    CUdeviceptr on_device = 0;
    TRY(DRIVER(error, cuPointerGetAttributes, (1, &asked, (void *[]){&on_device}, address),
               "looking up pinned address %#" PRIx64, address));
    if (on_device == address)
        return TILE_OK;
    return error_set(error, TILE_ERROR_ARGUMENT,
                     "`%s` is pinned host memory that the GPU does not see at %#" PRIx64 "\n"
                     "allocate it with cuMemHostAlloc, or copy it to the GPU",
                     name, address);
}

static TileStatus finish(const char *step, TileError *error)
{
    return DRIVER(error, cuStreamSynchronize, (NULL), "%s", step);
}

static TileStatus allocate_zeroed(int device, size_t size, CUdeviceptr *address, TileError *error)
{
    CUcontext current;
    ContextGuard guard;
    if (device < 0)
        return error_set(error, TILE_ERROR_NO_GPU, "there is no GPU %d", device);
    TRY(driver_start(&current, error));
    TRY(guard_enter(&guard, current, NULL, device, error));
    TileStatus status =
        DRIVER(error, cuMemAlloc, (address, size), "allocating %zu bytes on GPU %d", size, device);
    bool allocated = !status;
    if (!status)
        status = DRIVER(error, cuMemsetD8, (*address, 0, size), "zeroing %zu bytes", size);
    if (!status)
        status = finish("zeroing new memory", error);
    if (status && allocated)
        driver.cuMemFree(*address);
    TileStatus left = guard_leave(&guard, status, error);
    if (left && !status)
        tile_device_free((void *)(uintptr_t)*address, NULL);
    return left;
}

void *tile_device_alloc(int device, size_t size, TileError *error)
{
    CUdeviceptr address = 0;
    error_clear(error);
    return allocate_zeroed(device, MAX(size, 1), &address, error) ? NULL
                                                                  : (void *)(uintptr_t)address;
}

/* Enters a context of the GPU that holds these bytes. */
static TileStatus enter_owner(ContextGuard *guard, const char *name, const void *data, size_t size,
                              TileError *error)
{
    CUcontext current;
    Allocation found = {0};
    TRY(driver_start(&current, error));
    TRY(find_allocation((uintptr_t)data, &found, error));
    TRY(check_allocation(name, (uintptr_t)data, (uintptr_t)data + size, &found, error));
    if (found.type != CU_MEMORYTYPE_DEVICE)
        return error_set(error, TILE_ERROR_ARGUMENT,
                         "`%s` starts at %p, which is pinned host memory\n"
                         "pass memory that is allocated on a GPU",
                         name, data);
    return guard_enter(guard, current, NULL, found.device, error);
}

TileStatus tile_device_free(void *data, TileError *error)
{
    ContextGuard guard = {0};
    if (!data)
        return error_clear(error);
    TileStatus status = enter_owner(&guard, "data", data, 0, error);
    /* If only the way there failed, the memory is still worth giving back. */
    if (status != TILE_ERROR_ARGUMENT && driver_is_open()) {
        CUresult result = driver.cuMemFree((uintptr_t)data);
        if (!status && result == CUDA_ERROR_INVALID_VALUE)
            status = driver_fail(error, TILE_ERROR_ARGUMENT, result, "cuMemFree",
                                 "`data` is %p, which is not the start of an allocation", data);
        else if (!status)
            status = driver_check(error, result, "cuMemFree", "freeing %p", data);
    }
    return error_conclude(error, guard_leave(&guard, status, error), __func__);
}

static TileStatus copy(void *to, const void *from, size_t size, bool to_device, TileError *error)
{
    ContextGuard guard;
    if (size == 0)
        return TILE_OK;
    if (!to || !from)
        return error_set(error, TILE_ERROR_USAGE, "`%s` is NULL",
                         !to == to_device ? "device_data" : "host_data");
    TRY(enter_owner(&guard, "device_data", to_device ? to : from, size, error));
    TileStatus status =
        to_device
            ? DRIVER(error, cuMemcpyHtoD, ((uintptr_t)to, from, size), "copying %zu bytes", size)
            : DRIVER(error, cuMemcpyDtoH, (to, (uintptr_t)from, size), "copying %zu bytes", size);
    /* From pageable memory the call returns once the bytes are staged, not once they arrive. */
    if (!status && to_device)
        status = finish("waiting for the copy", error);
    return guard_leave(&guard, status, error);
}

TileStatus tile_copy_to_device(void *device_data, const void *host_data, size_t size,
                               TileError *error)
{
    return error_conclude(error, copy(device_data, host_data, size, true, error), __func__);
}

TileStatus tile_copy_to_host(void *host_data, const void *device_data, size_t size,
                             TileError *error)
{
    return error_conclude(error, copy(host_data, device_data, size, false, error), __func__);
}

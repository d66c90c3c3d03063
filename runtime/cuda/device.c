/* What the driver says of itself, of a GPU, and of a caller's function. */
#include "runtime/cuda/device.h"

#include "runtime/internal.h"

TileStatus driver_version(int *version, TileError *error)
{
    error_clear(error);
    TRY(driver_open(error));
    return DRIVER(error, cuDriverGetVersion, (version), "asking for the driver's version");
}

TileStatus tile_device_count(int *count, TileError *error)
{
    CUcontext current;
    if (!count)
        return error_null(error, __func__, "count");
    *count = 0;
    TRY(driver_start(&current, error));
    TRY(DRIVER(error, cuDeviceGetCount, (count), "counting GPUs"));
    if (*count == 0)
        return driver_check(error, CUDA_ERROR_NO_DEVICE, "cuDeviceGetCount", "counting GPUs");
    return error_clear(error);
}

static TileStatus device_limits(int device, Limits *limits, TileError *error)
{
    int major, minor, memory_khz, bus_bits, version;
    const struct {
        unsigned attribute;
        int *value;
    } queries[] = {
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &major},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &minor},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &limits->sm_count},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &limits->shared_per_block},
        {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, &limits->threads_per_block},
        {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, &limits->max_blocks},
        {CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, &limits->has_clusters},
        {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, &memory_khz},
        {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, &bus_bits},
    };
    for (int i = 0; i < COUNT_OF(queries); i++)
        TRY(DRIVER(error, cuDeviceGetAttribute, (queries[i].value, queries[i].attribute, device),
                   "asking for attribute %u of GPU %d", queries[i].attribute, device));
    TRY(driver_version(&version, error));
    limits->capability = 10 * major + minor;
    limits->target = target_for_gpu(limits->capability, version);
    limits->memory_speed = MAX((int)(2LL * memory_khz * (bus_bits / 8) / 1000000), 1);
    memset(limits->name, 0, sizeof limits->name);
    return DRIVER(error, cuDeviceGetName, (limits->name, sizeof limits->name - 1, device),
                  "asking for the name of GPU %d", device);
}

TileStatus context_limits(const ContextGuard *guard, Limits *limits, TileError *error)
{
    CUdevResource resource = {0};
    TRY(device_limits(guard->device, limits, error));
    CUresult result =
        driver.cuCtxGetDevResource(guard->context, &resource, CU_DEV_RESOURCE_TYPE_SM);
    if (result == CUDA_ERROR_NOT_SUPPORTED) /* the GPU cannot be partitioned */
        return TILE_OK;
    limits->sm_count = (int)resource.sm.smCount;
    return driver_check(error, result, "cuCtxGetDevResource", "counting the context's SMs");
}

TileStatus device_info(int device, DeviceInfo *info, TileError *error)
{
    CUcontext current;
    CUdevice handle;
    Limits limits;
    TRY(driver_start(&current, error));
    TRY(DRIVER(error, cuDeviceGet, (&handle, device), "finding GPU %d", device));
    TRY(device_limits(handle, &limits, error));
    *info = (DeviceInfo){.capability = limits.capability,
                         .arch = limits.target ? limits.target->name : NULL,
                         .caveat = limits.target ? limits.target->caveat : NULL,
                         .sm_count = limits.sm_count,
                         .shared_per_block = limits.shared_per_block};
    memcpy(info->name, limits.name, sizeof info->name);
    TRY(DRIVER(error, cuDeviceTotalMem, (&info->memory_bytes, handle),
               "asking for the memory of GPU %d", device));
    return error_clear(error);
}

/* Each kind of handle is refused by the other's query, which then writes nothing. */
static TileStatus query_either(void *handle, unsigned attribute, int device, int *value,
                               TileError *error)
{
    const char *step = "querying a CUfunction or CUkernel";
    CUresult result = driver.cuFuncGetAttribute(value, attribute, handle);
    if (result != CUDA_ERROR_INVALID_HANDLE)
        return driver_check(error, result, "cuFuncGetAttribute", "%s", step);
    return DRIVER(error, cuKernelGetAttribute, (value, attribute, handle, device), "%s", step);
}

TileStatus tile_function_query(void *function, TileFunctionProperty property, int *value,
                               TileError *error)
{
    static const unsigned attributes[] = {
        [TILE_FUNCTION_REGISTERS] = CU_FUNC_ATTRIBUTE_NUM_REGS,
        [TILE_FUNCTION_SHARED_BYTES] = CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
        [TILE_FUNCTION_LOCAL_BYTES] = CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES,
        [TILE_FUNCTION_MAX_THREADS] = CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
        [TILE_FUNCTION_ARCH] = CU_FUNC_ATTRIBUTE_BINARY_VERSION,
    };
    if (!function || !value)
        return error_null(error, __func__, function ? "value" : "function");
    if (property < TILE_FUNCTION_REGISTERS || property > TILE_FUNCTION_ARCH)
        return error_set(error, TILE_ERROR_USAGE, "%s: %d is not a property", __func__, property);

    CUcontext current;
    ContextGuard guard;
    int answer = 0;
    TRY(driver_start(&current, error));
    TRY(guard_enter(&guard, current, NULL, ANY_DEVICE, error));
    TileStatus status = query_either(function, attributes[property], guard.device, &answer, error);
    TRY(guard_leave(&guard, status, error));
    *value = answer;
    return error_clear(error);
}

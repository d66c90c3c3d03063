/* What the library does while a CUDA graph is being captured leaves the capture intact. */
#include "tests/runtime/harness.h"

enum { COUNT = 256, GLOBAL_MODE = 0 };

static CUstream begin_capture(unsigned stream_flags)
{
    CUstream stream;
    OK(driver.cuStreamCreate(&stream, stream_flags));
    OK(driver.cuStreamBeginCapture(stream, GLOBAL_MODE));
    return stream;
}

static void end_and_replay(CUstream stream)
{
    CUgraph graph;
    CUgraphExec executable;
    OK(driver.cuStreamEndCapture(stream, &graph));
    OK(driver.cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(driver.cuGraphLaunch(executable, stream));
    OK(driver.cuStreamSynchronize(stream));
    OK(driver.cuGraphExecDestroy(executable));
    OK(driver.cuGraphDestroy(graph));
}

static TileArg floats(const void *data)
{
    return tile_array_1d(data, TILE_F32, COUNT);
}

TEST(capture_refuses_to_tune_or_wait)
{
    use_gpu(0);
    TileModule *module = open_text(scale_source);
    TileKernel *kernel = only_kernel(module);
    float *y = device_ramp(0, COUNT);
    TileArg args[] = {floats(device_ramp(0, COUNT)), floats(y)};
    CUstream stream = begin_capture(0);
    /* The default stream waits for one that was made with no flags. */
    CUstream streams[] = {stream, NULL};
    for (int i = 0; i < COUNT_OF(streams); i++) {
        FAILS_NULL(tile_kernel_tune(kernel, args, 2, streams[i], NULL, NULL, &error),
                   TILE_ERROR_USAGE, "scale: ", "being captured");
        FAILS(tile_synchronize(module, streams[i], &error), TILE_ERROR_USAGE, "being captured");
    }
    OK(tile_launch(kernel, args, 2, stream, &error));
    end_and_replay(stream);
    EXPECT(read_float(y, 5) == 10);
    tile_module_close(module);
}

TEST(capture_outlasts_tuning_on_another_stream)
{
    use_gpu(0);
    TileModule *module = open_text(scale_source);
    float *y = device_ramp(0, COUNT);
    TileArg args[] = {floats(device_ramp(0, COUNT)), floats(y)};
    CUstream other;
    OK(driver.cuStreamCreate(&other, CU_STREAM_NON_BLOCKING));
    if (simulator())
        simulator()->machine->launch_microseconds = 600;
    CUstream stream = begin_capture(CU_STREAM_NON_BLOCKING);
    TileKernel *best = tile_kernel_tune(only_kernel(module), args, 2, other, NULL, NULL, &error);
    OK(tile_launch(best, args, 2, stream, &error));
    end_and_replay(stream);
    EXPECT(read_float(y, 5) == 10);
    tile_module_close(module);
}

TEST(capture_takes_memory_that_the_graph_allocates)
{
    static float host[COUNT];
    use_gpu(0);
    TileModule *module = open_text(scale_source);
    TileKernel *kernel = only_kernel(module);
    float *x = device_ramp(0, COUNT), *y = device_ramp(0, COUNT);
    CUstream stream = begin_capture(CU_STREAM_NON_BLOCKING);
    CUdeviceptr address;
    OK(more.allocate_async(&address, sizeof host, stream));
    TileArg between = floats((void *)(uintptr_t)address);
    OK(tile_launch(kernel, ARGS(floats(x), between), stream, &error));
    OK(tile_launch(kernel, ARGS(between, floats(y)), stream, &error));
    FAILS(tile_launch(kernel, ARGS(floats(host), between), stream, &error), TILE_ERROR_ARGUMENT,
          "`x`", "host memory");
    end_and_replay(stream);
    EXPECT(read_float(y, COUNT - 1) == 4 * (COUNT - 1));
    tile_module_close(module);
}

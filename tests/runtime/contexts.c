/* Whatever the thread's context, a launch finds the right one, and leaves the thread as it was. */
#include "tests/runtime/harness.h"

static CUstream new_stream(void)
{
    CUstream stream;
    OK(driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

TEST(context_is_not_needed)
{
    TileModule *module = open_text("kernel k(y: out f32[n]) grid(1) { store(y[0], 1); }");
    OK(tile_launch(only_kernel(module), ARGS(tile_array_1d(NULL, TILE_F32, 0)), NULL, &error));
    OK(tile_synchronize(module, NULL, &error));
    tile_module_close(module);
    for (Form form = 0; form < FORM_COUNT; form++) {
        module = open_as(form, scale_source);
        expect_scale_works(module, 0, NULL);
        tile_module_close(module);
    }
    EXPECT(!current_context());
    if (simulator()) {
        SimcudaCounts counts = simulator()->counts();
        EXPECT(counts.retains == 1 && !counts.pushes && !counts.modules && !counts.allocations);
    }
}

typedef struct {
    TileModule *module;
    CUstream stream;
} Errand;

static void *run_errand(void *data)
{
    Errand *errand = data;
    expect_scale_works(errand->module, 0, errand->stream);
    EXPECT(!current_context());
    return NULL;
}

TEST(context_of_a_new_thread)
{
    use_gpu(0);
    TileModule *module = open_text(scale_source);
    CUstream streams[] = {NULL, new_stream(), (CUstream)1, (CUstream)2};
    for (int i = 0; i < COUNT_OF(streams); i++) {
        pthread_t thread;
        Errand errand = {module, streams[i]};
        OK(pthread_create(&thread, NULL, run_errand, &errand));
        OK(pthread_join(thread, NULL));
    }
    tile_module_close(module);
}

TEST(context_destroyed_and_made_again)
{
    start_cuda();
    for (Form form = 0; form < FORM_COUNT; form++) {
        TileModule *module = open_as(form, scale_source);
        for (int round = 0; round < 3; round++) {
            CUcontext context;
            OK(more.create_context(&context, 0, 0));
            expect_scale_works(module, 0, NULL);
            EXPECT(current_context() == context);
            OK(more.destroy_context(context));
        }
        OK(tile_synchronize(module, NULL, &error));
        tile_module_close(module);
    }
    EXPECT(!current_context());
}

TEST(context_that_is_primary_can_be_reset)
{
    start_cuda();
    TileModule *module = open_text(scale_source);
    for (int round = 0; round < 2; round++) {
        expect_scale_works(module, 0, NULL);
        OK(more.reset_primary(0));
    }
    tile_module_close(module);
}

TEST(context_of_the_stream_wins)
{
    CUcontext first, second;
    start_cuda();
    OK(more.create_context(&first, 0, 0));
    CUstream stream = new_stream();
    float *x = device_ramp(0, 8);
    OK(more.create_context(&second, 0, 0));
    TileModule *module = open_text(scale_source);
    expect_scale_works(module, 0, NULL);
    TileArg array = tile_array_1d(x, TILE_F32, 8);
    OK(tile_launch(only_kernel(module), ARGS(array, array), stream, &error));
    OK(tile_synchronize(module, stream, &error));
    tile_module_close(module);
    EXPECT(current_context() == second && (!simulator() || !simulator()->counts().modules));
    OK(more.set_context(first));
    EXPECT(read_float(x, 7) == 14);
}

TEST(context_follows_the_arrays_to_their_gpu)
{
    need_two_gpus();
    TileModule *module = open_text(scale_source);
    expect_scale_works(module, 1, NULL);
    EXPECT(!current_context());
    CUcontext zero = use_gpu(0);
    expect_scale_works(module, 1, NULL);
    expect_scale_works(module, 0, NULL);

    TileArg here = tile_array_1d(device_ramp(0, 4), TILE_F32, 4);
    TileArg there = tile_array_1d(device_ramp(1, 4), TILE_F32, 4);
    FAILS(tile_launch(only_kernel(module), ARGS(here, there), NULL, &error), TILE_ERROR_ARGUMENT,
          "`y` is on GPU 1", "`x` is on GPU 0");
    FAILS(tile_launch(only_kernel(module), ARGS(there, there), new_stream(), &error),
          TILE_ERROR_ARGUMENT, "`x` is on GPU 1", "stream is on GPU 0");
    tile_module_close(module);
    EXPECT(current_context() == zero);
}

static const char checked_source[] = "kernel add(total: inout f32[1], limit: i32) grid(2, 3) {\n"
                                     "    atomic_add(total[0], 1.0);\n"
                                     "    assert(bid(0) + bid(1) < limit, \"too far out\");\n"
                                     "}\n";

TEST(context_is_captured_on_the_first_launch)
{
    use_gpu(0);
    CUstream stream = new_stream();
    for (Form form = 0; form < FORM_COUNT; form++) {
        CUgraph graph;
        CUgraphExec replay;
        float *total = device_ramp(0, 1);
        TileModule *module = open_as(form, checked_source);
        OK(driver.cuStreamBeginCapture(stream, 0)); /* the strictest mode */
        OK(tile_launch(only_kernel(module), ARGS(tile_array_1d(total, TILE_F32, 1), tile_int(9)),
                       stream, &error));
        OK(driver.cuStreamEndCapture(stream, &graph));
        EXPECT(read_float(total, 0) == 0);
        OK(driver.cuGraphInstantiateWithFlags(&replay, graph, 0));
        OK(driver.cuGraphLaunch(replay, stream));
        OK(driver.cuGraphLaunch(replay, stream));
        OK(tile_synchronize(module, stream, &error));
        EXPECT(read_float(total, 0) == 12);
        OK(driver.cuGraphExecDestroy(replay));
        OK(driver.cuGraphDestroy(graph));
        tile_module_close(module);
    }
}

TEST(context_survives_a_failed_assert)
{
    static const char report[] = "test.tile:3: assertion failed in block (1, 2, 0) of add: too far";
    for (Form form = 0; form < FORM_COUNT; form++) {
        float *total = device_ramp(0, 1);
        TileArg array = tile_array_1d(total, TILE_F32, 1);
        TileModule *module = open_as(form, checked_source);
        TileKernel *add = only_kernel(module);
        OK(tile_launch(add, ARGS(array, tile_int(3)), NULL, &error));
        FAILS(tile_synchronize(module, NULL, &error), TILE_ERROR_ASSERT, report);
        OK(tile_synchronize(module, NULL, &error));

        OK(tile_launch(add, ARGS(array, tile_int(3)), NULL, &error));
        OK(tile_synchronize(NULL, NULL, &error));
        FAILS(tile_launch(add, ARGS(array, tile_int(9)), NULL, &error), TILE_ERROR_ASSERT, report,
              "an earlier launch");
        OK(tile_launch(add, ARGS(array, tile_int(9)), NULL, &error));
        OK(tile_synchronize(module, NULL, &error));
        EXPECT(read_float(total, 0) == 18);
        if (form == FROM_SOURCE)
            FAILS(tile_interpret(add, ARGS(tile_array_1d(&(float){0}, TILE_F32, 1), tile_int(3)),
                                 NULL, NULL, &error),
                  TILE_ERROR_ASSERT, report);
        tile_module_close(module);
    }
}

TEST(context_is_not_needed_to_wait)
{
    CUdeviceptr total;
    use_gpu(0); /* as a framework would, so that the library has retained nothing */
    OK(driver.cuMemAlloc(&total, sizeof(float)));
    TileModule *module = open_text(checked_source);
    OK(tile_launch(only_kernel(module),
                   ARGS(tile_array_1d((void *)(uintptr_t)total, TILE_F32, 1), tile_int(3)), NULL,
                   &error));
    OK(more.set_context(NULL));
    FAILS(tile_synchronize(module, NULL, &error), TILE_ERROR_ASSERT, "too far out");
    tile_module_close(module);
}

TEST(context_that_is_green_counts_its_own_sms)
{
    enum { ASKED = 16, DEFAULT_STREAM = 1 };
    if (simulator())
        simulator()->machine->sms = 4 * ASKED;
    use_gpu(0);
    TileModule *module = open_text("kernel k(y: out f32[1]) grid(1) { store(y[0], num_sms); }");
    float *y = device_ramp(0, 1);
    CUdevResource all = {0}, part = {0};
    unsigned parts = 1;
    void *descriptor, *green;
    CUcontext context;
    OK(more.device_resource(0, &all, CU_DEV_RESOURCE_TYPE_SM));
    OK(tile_launch(only_kernel(module), ARGS(tile_array_1d(y, TILE_F32, 1)), NULL, &error));
    EXPECT(read_float(y, 0) == (float)all.sm.smCount);

    OK(more.split_sms(&part, &parts, &all, NULL, 0, ASKED));
    OK(more.describe_resources(&descriptor, &part, 1));
    OK(more.create_green(&green, descriptor, 0, DEFAULT_STREAM));
    OK(more.context_of_green(&context, green));
    OK(more.set_context(context));
    OK(tile_launch(only_kernel(module), ARGS(tile_array_1d(y, TILE_F32, 1)), NULL, &error));
    OK(tile_synchronize(module, NULL, &error));
    EXPECT(read_float(y, 0) == (float)part.sm.smCount && part.sm.smCount < all.sm.smCount);
    tile_module_close(module);
}

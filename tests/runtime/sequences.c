/* Sequences, and preparing a range of calls. What their entries do is for the `linked` devices of
 * the other suites to show. */
#include "tests/runtime/harness.h"

#include <pthread.h>

enum { COUNT = 256, GLOBAL_MODE = 0, THREADS = 4 };

static const char checked_source[] =
    "kernel check(x: f32[n], limit: f32) grid(1) { assert(load(x[1]) < limit, \"too large\"); }";

static const char split_source[] = "fn add(a, b) { return a + b; }\n"
                                   "kernel total(x: f32[m, 64], y: out f32[64])\n"
                                   "    grid(1) hint(split = 4, cluster = 1) {\n"
                                   "    var acc = zeros([64]);\n"
                                   "    for i in range(m) { acc += load(x[i]); }\n"
                                   "    store(y, merge(acc, add));\n"
                                   "}\n";

static TileArg floats(const void *data)
{
    return tile_array_1d(data, TILE_F32, COUNT);
}

/* Each replay multiplies `x` by 6, by way of `y`. */
typedef struct {
    TileModule *module;
    TileSequence *sequence;
    float *x, *y;
} Loop;

static Loop record_loop(Form form)
{
    Loop loop = {open_as(form, scale_source), tile_sequence_new(&error), device_ramp(0, COUNT),
                 device_ramp(0, COUNT)};
    TileKernel *scale = only_kernel(loop.module);
    OK(tile_sequence_add(loop.sequence, scale, ARGS(floats(loop.x), floats(loop.y)), &error));
    OK(tile_sequence_add(loop.sequence, scale, ARGS(floats(loop.y), floats(loop.x), tile_int(3)),
                         &error));
    return loop;
}

static void end_loop(const Loop *loop)
{
    tile_module_close(loop->module);
    tile_sequence_free(loop->sequence);
}

static bool plan_has(TileSequence *sequence, size_t index, const char *phrase)
{
    TileExplanation *explanation = tile_sequence_explain(sequence, index, &error);
    EXPECT(explanation);
    bool has = strstr(explanation->plan, phrase);
    free(explanation);
    return has;
}

TEST(sequence_replays_source_and_compiled_modules)
{
    for (Form form = 0; form < FORM_COUNT; form++) {
        Loop loop = record_loop(form);
        OK(tile_sequence_prepare(loop.sequence, NULL, &error));
        EXPECT(read_float(loop.x, 1) == 1 && read_float(loop.y, 1) == 1);
        long allocations = allocation_count();
        OK(tile_sequence_launch(loop.sequence, NULL, &error));
        OK(tile_sequence_launch(loop.sequence, NULL, &error));
        EXPECT(allocation_count() == allocations);
        OK(tile_sequence_synchronize(loop.sequence, NULL, &error));
        EXPECT(read_float(loop.x, COUNT - 1) == 36 * (COUNT - 1));
        EXPECT(plan_has(loop.sequence, 1, "start early") == (form == FROM_SOURCE));
        EXPECT(!current_context());
        end_loop(&loop);
    }
}

TEST(sequence_refuses_misuse)
{
    Loop loop = record_loop(FROM_SOURCE);
    TileKernel *scale = only_kernel(loop.module);
    TileSequence *s = loop.sequence;
    FAILS(tile_sequence_add(NULL, scale, NULL, 0, &error), TILE_ERROR_USAGE, "`sequence`");
    FAILS(tile_sequence_add(s, NULL, NULL, 0, &error), TILE_ERROR_USAGE, "`kernel`");
    FAILS(tile_sequence_launch(NULL, NULL, &error), TILE_ERROR_USAGE, "`sequence`");
    FAILS(tile_sequence_add(s, scale, ARGS(floats(loop.x), tile_array_1d(loop.y, TILE_F32, 3)),
                            &error),
          TILE_ERROR_ARGUMENT, "scale: ", "`y`");
    FAILS_NULL(tile_sequence_explain(s, 0, &error), TILE_ERROR_USAGE, "prepare");
    OK(tile_sequence_launch(s, NULL, &error));
    FAILS_NULL(tile_sequence_explain(s, 2, &error), TILE_ERROR_USAGE, "the sequence has 2");
    FAILS(tile_sequence_add(s, scale, ARGS(floats(loop.x), floats(loop.y)), &error),
          TILE_ERROR_USAGE, "takes no more");

    CUcontext other;
    start_cuda();
    OK(more.create_context(&other, 0, 0));
    FAILS(tile_sequence_launch(s, NULL, &error), TILE_ERROR_USAGE, "another context");
    OK(more.destroy_context(other));
    EXPECT(read_float(loop.x, 1) == 6);
    end_loop(&loop);
    tile_sequence_free(NULL);
}

TEST(sequence_names_the_launch_whose_memory_is_wrong)
{
    static float host[COUNT];
    Loop loop = record_loop(FROM_SOURCE);
    OK(tile_sequence_add(loop.sequence, only_kernel(loop.module),
                         ARGS(floats(host), floats(loop.y)), &error));
    FAILS(tile_sequence_launch(loop.sequence, NULL, &error), TILE_ERROR_ARGUMENT, "scale: `x`",
          "host memory", "launch 2 of the sequence");
    EXPECT(read_float(loop.x, 1) == 1);
    end_loop(&loop);
}

TEST(sequence_stays_on_one_gpu)
{
    need_two_gpus();
    Loop loop = record_loop(FROM_SOURCE);
    OK(tile_sequence_add(loop.sequence, only_kernel(loop.module),
                         ARGS(floats(device_ramp(1, COUNT)), floats(device_ramp(1, COUNT))),
                         &error));
    FAILS(tile_sequence_prepare(loop.sequence, NULL, &error), TILE_ERROR_ARGUMENT, "on GPU 1");
    end_loop(&loop);
}

/* A launch with no blocks must not stand in the chain, where it would wait for nothing. */
TEST(sequence_passes_over_empty_grids)
{
    TileModule *module = open_text(scale_source);
    TileSequence *s = tile_sequence_new(&error);
    OK(tile_sequence_launch(s, NULL, &error));
    float *x = device_ramp(0, COUNT), *y = device_ramp(0, COUNT);
    TileArg none = tile_array_1d(NULL, TILE_F32, 0);
    for (int i = 0; i < 2; i++) {
        OK(tile_sequence_add(s, only_kernel(module), ARGS(none, none), &error));
        OK(tile_sequence_add(s, only_kernel(module), ARGS(floats(i ? y : x), floats(i ? x : y)),
                             &error));
    }
    OK(tile_sequence_launch(s, NULL, &error));
    EXPECT(read_float(x, 1) == 4);
    EXPECT(!plan_has(s, 1, "start early") && plan_has(s, 3, "start early"));
    tile_sequence_free(s);
    tile_module_close(module);
}

TEST(sequence_reports_a_failed_assert_of_any_module)
{
    Loop loop = record_loop(FROM_SOURCE);
    TileModule *checker = open_text(checked_source);
    TileSequence *s = loop.sequence;
    OK(tile_sequence_add(s, only_kernel(checker), ARGS(floats(loop.x), tile_int(10)), &error));
    OK(tile_sequence_add(s, only_kernel(loop.module), ARGS(floats(loop.x), floats(loop.y)),
                         &error));
    OK(tile_sequence_launch(s, NULL, &error));
    OK(tile_sequence_synchronize(s, NULL, &error));
    OK(tile_sequence_launch(s, NULL, &error));
    FAILS(tile_sequence_synchronize(s, NULL, &error), TILE_ERROR_ASSERT, "too large");
    OK(tile_sequence_launch(s, NULL, &error));
    EXPECT(read_float(loop.x, 1) == 216);
    FAILS(tile_sequence_launch(s, NULL, &error), TILE_ERROR_ASSERT, "too large", "not launched");
    EXPECT(read_float(loop.x, 1) == 216);
    tile_module_close(checker);
    end_loop(&loop);
}

/* The first replay compiles during the capture, and the caller's graph outlasts the sequence. */
TEST(sequence_in_a_capture_with_a_workspace)
{
    use_gpu(0);
    TileModule *module = open_text(split_source);
    TileSequence *s = tile_sequence_new(&error);
    float *x = device_ramp(0, (size_t)8 * 64);
    for (int row = 4; row < 7; row++)
        OK(tile_sequence_add(s, only_kernel(module),
                             ARGS(tile_array_2d(x, TILE_F32, row, 64),
                                  tile_array_1d(x + (size_t)row * 64, TILE_F32, 64)),
                             &error));
    CUstream stream;
    CUgraph graph;
    CUgraphExec executable;
    OK(driver.cuStreamCreate(&stream, 0));
    OK(driver.cuStreamBeginCapture(stream, GLOBAL_MODE));
    OK(tile_sequence_launch(s, stream, &error));
    OK(tile_sequence_launch(s, stream, &error));
    FAILS(tile_sequence_synchronize(s, stream, &error), TILE_ERROR_USAGE, "being captured");
    OK(driver.cuStreamEndCapture(stream, &graph));
    EXPECT(plan_has(s, 1, "workspace") && plan_has(s, 1, "start early"));
    tile_sequence_free(s);

    OK(driver.cuGraphInstantiateWithFlags(&executable, graph, 0));
    EXPECT(read_float(x, (size_t)6 * 64) == 6 * 64);
    OK(driver.cuGraphLaunch(executable, stream));
    OK(driver.cuStreamSynchronize(stream));
    EXPECT(read_float(x, (size_t)6 * 64) == 4 * 6 * 64);
    OK(driver.cuGraphExecDestroy(executable));
    OK(driver.cuGraphDestroy(graph));
    tile_module_close(module);
}

TEST(sequence_outlives_its_context)
{
    CUcontext context;
    start_cuda();
    OK(more.create_context(&context, 0, 0));
    Loop loop = record_loop(FROM_SOURCE);
    OK(tile_sequence_launch(loop.sequence, NULL, &error));
    OK(more.destroy_context(context));
    FAILS(tile_sequence_launch(loop.sequence, NULL, &error), TILE_ERROR_USAGE, "another context");
    end_loop(&loop);
}

static void *replay(void *sequence)
{
    OK(tile_sequence_launch(sequence, NULL, &error));
    return NULL;
}

TEST(threads_share_a_sequence)
{
    Loop loop = record_loop(FROM_SOURCE);
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        OK(pthread_create(&threads[i], NULL, replay, loop.sequence));
    for (int i = 0; i < THREADS; i++)
        OK(pthread_join(threads[i], NULL));
    EXPECT(read_float(loop.x, 1) == 6 * 6 * 6 * 6);
    end_loop(&loop);
}

TEST(threads_prepare_a_range_of_calls)
{
    const Simcuda *sim = need_simulator();
    float *x = device_ramp(0, COUNT), *y = device_ramp(0, COUNT);
    for (Form form = 0; form < FORM_COUNT; form++) {
        TileModule *module = open_as(form, scale_source);
        TileKernel *scale = only_kernel(module);
        TileArg calls[COUNT];
        for (int n = 0; n < COUNT; n++)
            calls[n] = tile_array_1d(NULL, TILE_F32, n);
        long before = sim->counts().loads;
        OK(tile_kernel_prepare(scale, calls, 1, COUNT, 0, &error));
        SimcudaCounts prepared = sim->counts();
        EXPECT(prepared.loads - before > 1 && prepared.loads - before <= count_loaded(module));
        int entries = count_loaded(module);
        for (int n = 0; n < COUNT; n++)
            OK(tile_launch(scale,
                           ARGS(tile_array_1d(x, TILE_F32, n), tile_array_1d(y, TILE_F32, n)), NULL,
                           &error));
        EXPECT(sim->counts().loads == prepared.loads && count_loaded(module) == entries);

        calls[7].type = TILE_I32;
        FAILS(tile_kernel_prepare(scale, calls, 1, COUNT, 0, &error), TILE_ERROR_ARGUMENT,
              "scale: ", "call 7");
        FAILS(tile_kernel_prepare(scale, calls, 1, 1, TILE_NO_DEVICE, &error), TILE_ERROR_NO_GPU,
              "no GPU");
        tile_module_close(module);
    }
}

static TileStatus live(TileModule *module, TileSequence **s, float *x)
{
    if (!(*s = tile_sequence_new(&error)))
        return error.code;
    for (int i = 0; i < 3; i++)
        TRY(tile_sequence_add(*s, &module->kernels[0], ARGS(floats(x), floats(x)), &error));
    TRY(tile_sequence_launch(*s, NULL, &error));
    TRY(tile_kernel_prepare(&module->kernels[0], ARGS(floats(NULL)), 1, 0, &error));
    return tile_sequence_synchronize(*s, NULL, &error);
}

/* What fails on a compiling thread is done again by the caller's, so the replay may still be right.
 */
TEST(sweep_of_a_sequence)
{
    const Simcuda *sim = need_simulator();
    for (int of_driver = 0; of_driver < 2; of_driver++) {
        long n = 0;
        for (bool injected = true; injected;) {
            sim->reset();
            TileModule *module = open_text(scale_source);
            TileSequence *s = NULL;
            float *x = device_ramp(0, COUNT);
            of_driver ? sim->fail_nth(++n, 999) : (void)fail_allocation(++n);
            TileStatus status = live(module, &s, x);
            injected = of_driver ? sim->counts().injected : !fail_allocation(0);
            sim->fail_nth(0, 0);
            if (status)
                EXPECT(injected &&
                       status == (of_driver ? TILE_ERROR_DRIVER : TILE_ERROR_HOST_MEMORY));
            else
                EXPECT(read_float(x, 1) == 8);
            tile_sequence_free(s);
            tile_module_close(module);
            OK(tile_device_free(x, &error));
            SimcudaCounts left = sim->counts();
            EXPECT(!left.modules && !left.allocations && !left.streams && !left.graphs);
        }
        EXPECT(n > (of_driver ? 50 : 10));
    }
}

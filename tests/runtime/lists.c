/* Lists of arrays: their checks, their facts, and the tables that take them to the GPU. */
#include "tests/runtime/harness.h"

#include <pthread.h>

enum { COUNT = 40, LONGEST = 64, GLOBAL_MODE = 0, THREADS = 4 };

static const char source[] =
    "kernel bump(xs: f32[count][n], ys: out f32[count][n], by: f32) grid(cdiv(n, 32), count) {\n"
    "    store(ys[bid(1)][32 * bid(0) +: 32], load(xs[bid(1)][32 * bid(0) +: 32]) + by);\n"
    "}\n";

/* Its members are cut from two buffers, and it takes the first `count`. */
typedef struct {
    TileKernel *kernel;
    TileArg xs[COUNT], ys[COUNT];
    size_t count;
    CUstream stream;
} Job;

static Job new_job(TileModule *module)
{
    Job job = {.kernel = only_kernel(module), .count = COUNT};
    float *x = device_ramp(0, (size_t)COUNT * LONGEST),
          *y = device_ramp(0, (size_t)COUNT * LONGEST);
    for (int i = 0; i < COUNT; i++, x += LONGEST, y += LONGEST) {
        job.xs[i] = tile_array_1d(x, TILE_F32, LONGEST - i / 4 * 4);
        job.ys[i] = tile_array_1d(y, TILE_F32, LONGEST - i / 4 * 4);
    }
    OK(driver.cuStreamCreate(&job.stream, 0));
    return job;
}

#define ARGS_OF(job, by) \
    ARGS(tile_list((job)->xs, (job)->count), tile_list((job)->ys, (job)->count), tile_float(by))

static TileStatus launch(const Job *job, float by)
{
    return tile_launch(job->kernel, ARGS_OF(job, by), job->stream, &error);
}

static void expect_bumped(const Job *job, size_t member, float by)
{
    OK(driver.cuStreamSynchronize(job->stream));
    size_t last = (size_t)job->xs[member].extents[0] - 1;
    EXPECT(read_float(job->ys[member].value.data, last) ==
           read_float(job->xs[member].value.data, last) + by);
}

static CUgraphExec capture(const Job *job, float by)
{
    CUgraph graph;
    CUgraphExec executable;
    OK(driver.cuStreamBeginCapture(job->stream, GLOBAL_MODE));
    OK(launch(job, by));
    OK(launch(job, by));
    OK(driver.cuStreamEndCapture(job->stream, &graph));
    OK(driver.cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(driver.cuGraphDestroy(graph));
    return executable;
}

TEST(lists_that_change_take_turns_in_a_few_tables)
{
    use_gpu(0);
    for (Form form = 0; form < FORM_COUNT; form++) {
        TileModule *module = open_as(form, source);
        Job job = new_job(module);
        long before = simulator() ? simulator()->counts().allocations : 0;
        for (job.count = COUNT; job.count > 0; job.count--)
            OK(launch(&job, (float)job.count));
        for (size_t i = 0; i < COUNT; i++)
            expect_bumped(&job, i, (float)i + 1);
        EXPECT(!simulator() || simulator()->counts().allocations == before + 8);
        tile_module_close(module);
        EXPECT(!simulator() || simulator()->counts().allocations == before);
    }
}

TEST(lists_that_repeat_are_not_copied_again)
{
    const Simcuda *sim = need_simulator();
    use_gpu(0);
    TileModule *module = open_text(source);
    Job job = new_job(module);
    OK(launch(&job, 1));
    sim->fail_named("cuMemcpyHtoDAsync", CUDA_ERROR_INVALID_VALUE);
    OK(launch(&job, 2));
    job.count--;
    FAILS(launch(&job, 3), TILE_ERROR_DRIVER, "copying a table");
    sim->fail_named(NULL, 0);
    OK(launch(&job, 4));
    expect_bumped(&job, 0, 4);
    tile_module_close(module);
}

TEST(lists_of_a_graph_outlast_their_arguments_and_later_launches)
{
    use_gpu(0);
    TileModule *module = open_text(source);
    Job job = new_job(module), other = new_job(module);
    other.stream = job.stream;
    CUgraphExec kept = capture(&job, 5);
    long before = simulator() ? simulator()->counts().allocations : 0;
    for (other.count = 1; other.count < 12; other.count++) {
        CUgraphExec graph = capture(&other, 7);
        OK(driver.cuGraphLaunch(graph, job.stream));
        expect_bumped(&other, other.count - 1, 7);
        OK(driver.cuGraphExecDestroy(graph));
    }
    EXPECT(!simulator() || simulator()->counts().allocations == before + 1);
    OK(driver.cuGraphLaunch(kept, job.stream));
    expect_bumped(&job, COUNT - 1, 5);
    OK(driver.cuGraphExecDestroy(kept));
    tile_module_close(module);
}

static void *launch_shorter_lists(void *data)
{
    Job *job = data;
    for (job->count = COUNT; job->count > COUNT - 12; job->count--)
        OK(launch(job, (float)job->count));
    return NULL;
}

TEST(threads_launch_lists_on_one_stream)
{
    use_gpu(0);
    TileModule *module = open_text(source);
    Job jobs[THREADS];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        jobs[i] = new_job(module);
        jobs[i].stream = jobs[0].stream;
    }
    for (int i = 0; i < THREADS; i++)
        OK(pthread_create(&threads[i], NULL, launch_shorter_lists, &jobs[i]));
    for (int i = 0; i < THREADS; i++) {
        OK(pthread_join(threads[i], NULL));
        for (size_t member = COUNT - 12; member < COUNT; member++)
            expect_bumped(&jobs[i], member, (float)member + 1);
    }
    tile_module_close(module);
}

static bool assumes(const Job *job, const char *fact)
{
    TileExplanation *found =
        tile_kernel_explain(job->kernel, ARGS_OF(job, 1), TILE_NO_DEVICE, &error);
    EXPECT(found != NULL);
    bool holds = strstr(found->plan, fact);
    free(found);
    return holds;
}

TEST(lists_have_the_facts_that_hold_of_every_member)
{
    use_gpu(0);
    TileModule *module = open_text(source);
    Job job = new_job(module);
    EXPECT(assumes(&job, "noalias") && assumes(&job, "xs: stride 1 on axis 1, 16-byte aligned"));
    job.xs[7].value.u += sizeof(float);
    EXPECT(assumes(&job, "xs: stride 1 on axis 1, 4-byte aligned"));
    job.xs[9].strides[0] = 0;
    EXPECT(!assumes(&job, "xs: stride 1"));
    job.xs[30].value.data = job.ys[3].value.data;
    EXPECT(!assumes(&job, "noalias"));
    tile_module_close(module);
}

TEST(lists_are_checked_member_by_member)
{
    use_gpu(0);
    TileModule *module = open_text(source);
    Job job = new_job(module);
    float host[LONGEST];
    job.ys[21].value.data = host;
    FAILS(launch(&job, 1), TILE_ERROR_ARGUMENT, "`ys[21]` starts at", "host memory");
    job.xs[2].value.data = NULL;
    FAILS(launch(&job, 1), TILE_ERROR_ARGUMENT, "`xs[2]` is f32[64], but its pointer is null");
    job.count = TILE_MAX_LIST + 1;
    FAILS(launch(&job, 1), TILE_ERROR_ARGUMENT, "at most 1048576 arrays");
    FAILS(tile_launch(job.kernel, ARGS(tile_list(NULL, 1), tile_list(NULL, 1), tile_int(1)), NULL,
                      &error),
          TILE_ERROR_ARGUMENT, "`xs` must be a list");
    tile_module_close(module);
}

TEST(lists_are_tuned_on_copies)
{
    use_gpu(0);
    TileModule *module = open_text(source);
    Job job = new_job(module);
    job.count = 3;
    EXPECT(tile_kernel_tune(job.kernel, ARGS_OF(&job, 9), NULL, NULL, NULL, &error) != NULL);
    expect_bumped(&job, 2, 0);
    tile_module_close(module);
}

/* The workspace of a split loop, which the caller never sees. */
#include "tests/runtime/harness.h"

#include <pthread.h>

enum { WIDTH = 64, ROWS = 40, GLOBAL_MODE = 0, THREADS = 4 };

static const char source[] = "fn add(a, b) { return a + b; }\n"
                             "kernel total(x: f32[m, 64], y: out f32[copies, 64])\n"
                             "    grid(copies) hint(split = 6, cluster = 2) {\n"
                             "    var acc = zeros([64]);\n"
                             "    for i in range(m) { acc += load(x[i]); }\n"
                             "    store(y[bid(0)], merge(acc, add));\n"
                             "}\n";

typedef struct {
    TileKernel *kernel;
    float *x, *y;
    int rows, copies;
    CUstream stream;
} Job;

static Job new_job(TileModule *module, int rows, int copies)
{
    Job job = {only_kernel(module),
               device_ramp(0, (size_t)rows * WIDTH),
               device_ramp(0, (size_t)copies * WIDTH),
               rows,
               copies,
               NULL};
    OK(driver.cuStreamCreate(&job.stream, 0));
    return job;
}

static TileStatus launch(const Job *job)
{
    return tile_launch(job->kernel,
                       ARGS(tile_array_2d(job->x, TILE_F32, job->rows, WIDTH),
                            tile_array_2d(job->y, TILE_F32, job->copies, WIDTH)),
                       job->stream, &error);
}

/* Spoils the result too, so that the next check needs another launch. */
static void expect_totals(const Job *job)
{
    OK(driver.cuStreamSynchronize(job->stream));
    size_t count = (size_t)job->copies * WIDTH;
    int first = WIDTH * job->rows * (job->rows - 1) / 2;
    EXPECT(read_float(job->y, 0) == (float)first);
    EXPECT(read_float(job->y, count - 1) == (float)(first + job->rows * (WIDTH - 1)));
    OK(driver.cuMemsetD8((uintptr_t)job->y, 0, count * sizeof(float)));
}

static CUgraphExec capture(const Job *job)
{
    CUgraph graph;
    CUgraphExec executable;
    OK(driver.cuStreamBeginCapture(job->stream, GLOBAL_MODE));
    OK(launch(job));
    OK(launch(job));
    OK(driver.cuStreamEndCapture(job->stream, &graph));
    OK(driver.cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(driver.cuGraphDestroy(graph));
    return executable;
}

TEST(workspace_is_one_for_each_stream_and_grows)
{
    const Simcuda *sim = need_simulator();
    use_gpu(0);
    for (Form form = 0; form < FORM_COUNT; form++) {
        TileModule *module = open_as(form, source);
        Job jobs[] = {new_job(module, ROWS, 2), new_job(module, 3, 1), new_job(module, 7, 600)};
        long before = sim->counts().allocations;
        for (int i = 0; i < 4; i++) {
            OK(launch(&jobs[i % 2]));
            expect_totals(&jobs[i % 2]);
        }
        EXPECT(sim->counts().allocations == before + 2);
        jobs[2].stream = jobs[0].stream;
        OK(launch(&jobs[2]));
        expect_totals(&jobs[2]);
        EXPECT(sim->counts().allocations == before + 3);
        tile_module_close(module);
        EXPECT(sim->counts().allocations == before);
    }
}

TEST(workspace_serves_a_first_launch_that_is_captured)
{
    use_gpu(0);
    TileModule *module = open_text(source);
    Job jobs[] = {new_job(module, ROWS, 3), new_job(module, ROWS - 1, 3)};
    CUstream other = jobs[1].stream;
    jobs[1].stream = jobs[0].stream;
    CUgraphExec graphs[] = {capture(&jobs[0]), capture(&jobs[1])};
    jobs[1].stream = other;
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < 2 * (simulator() ? 1 : 200); i++)
            OK(driver.cuGraphLaunch(graphs[i % 2], jobs[i % 2].stream));
        expect_totals(&jobs[0]);
        expect_totals(&jobs[1]);
    }
    OK(driver.cuGraphExecDestroy(graphs[0]));
    tile_module_close(module);
    OK(driver.cuGraphExecDestroy(graphs[1]));
}

TEST(workspace_of_a_graph_is_taken_over_once_it_is_gone)
{
    const Simcuda *sim = need_simulator();
    use_gpu(0);
    TileModule *module = open_text(source);
    Job job = new_job(module, ROWS, 1);
    long before = sim->counts().allocations;
    CUgraphExec kept = capture(&job);
    for (int i = 0; i < 3; i++) {
        CUgraphExec graph = capture(&job);
        OK(driver.cuGraphLaunch(graph, job.stream));
        expect_totals(&job);
        OK(driver.cuGraphExecDestroy(graph));
        EXPECT(sim->counts().allocations == before + 2);
    }
    OK(driver.cuGraphExecDestroy(kept));
    tile_module_close(module);
}

TEST(workspace_that_cannot_be_made_is_an_error)
{
    static const char *const calls[] = {"cuMemAlloc", "cuMemsetD8Async", "cuStreamGetId"};
    const Simcuda *sim = need_simulator();
    use_gpu(0);
    TileModule *module = open_text(source);
    Job job = new_job(module, ROWS, 1);
    long before = sim->counts().allocations;
    for (int i = 0; i < COUNT_OF(calls); i++) {
        sim->fail_named(calls[i], 999);
        FAILS(launch(&job), TILE_ERROR_DRIVER, "workspace", calls[i]);
        EXPECT(sim->counts().allocations == before);
    }
    sim->fail_named(NULL, 0);
    OK(launch(&job));
    expect_totals(&job);
    tile_module_close(module);
}

static void *launch_often(void *job)
{
    for (int i = 0; i < (simulator() ? 3 : 500); i++)
        OK(launch(job));
    return NULL;
}

TEST(threads_have_a_workspace_for_each_stream)
{
    use_gpu(0);
    TileModule *module = open_text(source);
    Job jobs[THREADS];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        jobs[i] = new_job(module, ROWS + i, 2);
    for (int i = 0; i < THREADS; i++)
        OK(pthread_create(&threads[i], NULL, launch_often, &jobs[i]));
    for (int i = 0; i < THREADS; i++)
        OK(pthread_join(threads[i], NULL));
    for (int i = 0; i < THREADS; i++)
        expect_totals(&jobs[i]);
    tile_module_close(module);
}

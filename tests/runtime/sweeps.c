/* A whole life, from opening to closing, with the Nth driver call or the Nth allocation failing,
 * for every N. Each run gives an error, and leaves nothing behind; LeakSanitizer sees to the host's
 * memory. */
#include "tests/runtime/harness.h"

#include <unistd.h>

enum { COUNT = 256 };

static const char source[] =
    "kernel k[B = auto(128, 256)](x: f32[n], y: out f32[n]) grid(cdiv(n, B)) {\n"
    "    assert(n > 0, \"empty\");\n"
    "    store(y[bid(0) * B +: B], load(x[bid(0) * B +: B]));\n"
    "}\n";

typedef struct {
    TileModule *source, *compiled;
    Build build;
    char *summary;
    float *x, *y;
    char tuning[32];
} Life;

#define NEED(pointer) TRY((pointer) ? TILE_OK : error.code)

static TileStatus use(TileModule *module, Life *life, bool timed)
{
    TileArg args[] = {tile_array_1d(life->x, TILE_F32, COUNT), tile_none()};
    TileKernel *kernel = tile_module_kernel(module, "k", &error);
    NEED(kernel);
    TRY(tile_kernel_infer(kernel, args, 2, &error));
    args[1].value.data = life->y;
    TRY(tile_launch(kernel, args, 2, NULL, &error));
    TRY(tile_synchronize(module, NULL, &error));
    TileExplanation *explanation = tile_kernel_explain(kernel, args, 2, 0, &error);
    NEED(explanation);
    free(explanation);
    if (!timed)
        return TILE_OK;
    NEED(kernel = tile_kernel_tune(kernel, args, 2, NULL, NULL, NULL, &error));
    TRY(tile_kernel_save_tuning(kernel, life->tuning, &error));
    TRY(tile_module_load_tuning(module, life->tuning, &error));
    return kernel_benchmark(kernel, args, 2, &(Benchmark){0}, &error);
}

static TileStatus live(Life *life, bool on_host_too)
{
    static float host[COUNT], slopes[COUNT];
    strcpy(life->tuning, "/tmp/tilec-XXXXXX");
    close(mkstemp(life->tuning));
    NEED(life->source = tile_module_open_memory(source, strlen(source), NULL, NULL, &error));
    if (on_host_too) {
        TileArg array = tile_array_1d(host, TILE_F32, COUNT);
        TRY(tile_interpret(&life->source->kernels[0], ARGS(array, array), NULL, NULL, &error));
        TileKernel *gradient =
            tile_kernel_grad(life->source->kernels, (const char *[]){"x"}, 1, &error);
        NEED(gradient);
        NEED(gradient = tile_kernel_fix(gradient, (const char *[]){"B=128"}, 1, &error));
        TRY(tile_interpret(gradient, ARGS(array, array, tile_array_1d(slopes, TILE_F32, COUNT)),
                           NULL, NULL, &error));
        NEED(life->summary = module_describe(life->source, &error));
        TRY(module_build(life->source, &(BuildOptions){.report = true}, &life->build, &error));
        NEED(life->compiled =
                 tile_module_open_memory(life->build.text, life->build.size, NULL, NULL, &error));
    }
    NEED(life->x = tile_device_alloc(0, sizeof host, &error));
    NEED(life->y = tile_device_alloc(0, sizeof host, &error));
    TRY(tile_copy_to_device(life->x, host, sizeof host, &error));
    TRY(use(life->source, life, true));
    if (life->compiled)
        TRY(use(life->compiled, life, false));
    return tile_copy_to_host(host, life->y, sizeof host, &error);
}

static void end(Life *life, const Simcuda *sim)
{
    tile_module_close(life->source);
    tile_module_close(life->compiled);
    build_release(&life->build);
    free(life->summary);
    unlink(life->tuning);
    tile_device_free(life->x, NULL);
    tile_device_free(life->y, NULL);
    SimcudaCounts left = sim->counts();
    EXPECT(!left.modules && !left.allocations && !left.events && !left.streams && !left.graphs);
    EXPECT(!left.pushes && left.retains <= 1);
}

/* With no work to do and a millisecond for each launch, graphs stay short. */
static void restart(const Simcuda *sim)
{
    sim->reset();
    sim->machine->execute = 0;
    sim->machine->launch_microseconds = 600;
}

TEST(sweep_of_driver_calls)
{
    const Simcuda *sim = need_simulator();
    long n = 0;
    for (bool injected = true; injected;) {
        Life life = {0};
        restart(sim);
        sim->fail_nth(++n, 999);
        TileStatus status = live(&life, false);
        /* The benchmark closes a module of its own, and closing tells nobody of a failure. */
        if (sim->counts().injected && !status)
            EXPECT(strstr("cuCtxGetId cuCtxPushCurrent_v2 cuCtxSynchronize cuModuleUnload "
                          "cuCtxPopCurrent_v2",
                          sim->failed_call()));
        else if (sim->counts().injected)
            FAILS(status, TILE_ERROR_DRIVER, "failed with CUDA_ERROR_UNKNOWN (999)");
        else
            OK(status);
        end(&life, sim);
        injected = sim->counts().injected;
    }
    EXPECT(n > 300);
}

TEST(sweep_of_allocations)
{
    const Simcuda *sim = need_simulator();
    long n = 0;
    for (bool injected = true; injected;) {
        Life life = {0};
        restart(sim);
        fail_allocation(++n);
        TileStatus status = live(&life, true);
        injected = !fail_allocation(0);
        if (injected)
            FAILS(status, TILE_ERROR_HOST_MEMORY, "out of host memory");
        else
            OK(status);
        end(&life, sim);
    }
    EXPECT(n > 20);
}

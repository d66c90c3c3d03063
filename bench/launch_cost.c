/* The host's time for a checked launch, beside a bare cuLaunchKernel of the same function with the
 * same parameters. Batches of the two alternate, each on an idle stream, and medians are compared.
 *
 *     launch_cost [kernels/softmax.tile] */
#include "bench/clock.h"
#include "runtime/module.h"

enum { ROUNDS = 201, BATCH = 200, ROWS = 4, COLUMNS = 1024 };

static TileError error;

typedef struct {
    TileKernel *kernel;
    TileArg args[2];
    CUstream stream;
    const Loaded *loaded;
    uint64_t words[MAX_RECIPES];
    void *params[MAX_RECIPES];
} Launch;

/* The softmax has arrays [b, s] and nothing else, and this call takes one block. */
static void make_params(Launch *l)
{
    const Entry *entry = l->loaded->entry;
    for (int i = 0; i < entry->recipe_count; i++) {
        const Recipe *recipe = &entry->recipes[i];
        const TileArg *array = &l->args[recipe->index];
        l->words[i] = recipe->kind == RECIPE_POINTER  ? array->value.u
                      : recipe->kind == RECIPE_STRIDE ? (uint64_t)array->strides[recipe->axis]
                      : recipe->kind == RECIPE_SYMBOL ? (uint64_t)array->extents[recipe->index]
                                                      : (uint64_t)l->loaded->state->limits.sm_count;
        l->params[i] = &l->words[i];
    }
}

static TileStatus launch_bare(Launch *l)
{
    const Entry *entry = l->loaded->entry;
    CUresult result =
        driver.cuLaunchKernel(l->loaded->function, entry->cluster, 1, 1, entry->threads, 1, 1,
                              entry->shared_bytes, l->stream, l->params, NULL);
    return result ? driver_check(&error, result, "cuLaunchKernel", "launching") : TILE_OK;
}

static TileStatus launch_checked(Launch *l)
{
    return tile_launch(l->kernel, l->args, 2, l->stream, &error);
}

static double time_batch(TileStatus (*launch)(Launch *), Launch *l)
{
    need(tile_synchronize(NULL, l->stream, &error) == TILE_OK, &error);
    double start = now();
    for (int i = 0; i < BATCH; i++)
        need(launch(l) == TILE_OK, &error);
    return (now() - start) / BATCH;
}

static void compare(const char *label, Launch *l)
{
    double bare[ROUNDS], checked[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        bare[round] = time_batch(launch_bare, l);
        checked[round] = time_batch(launch_checked, l);
    }
    double floor = median(bare, ROUNDS), cost = median(checked, ROUNDS);
    printf("%-16s cuLaunchKernel %.0f ns, tile_launch %.0f ns: %.3f times\n", label, floor * 1e9,
           cost * 1e9, cost / floor);
}

int main(int argc, char **argv)
{
    static Launch l;
    TileModule *module =
        tile_module_open(argc > 1 ? argv[1] : "kernels/softmax.tile", NULL, &error);
    need(module, &error);
    l.kernel = tile_module_kernel(module, "softmax", &error);
    need(l.kernel, &error);
    for (int i = 0; i < 2; i++) {
        void *data = tile_device_alloc(0, sizeof(float[ROWS][COLUMNS]), &error);
        need(data, &error);
        l.args[i] = tile_array_2d(data, TILE_F32, ROWS, COLUMNS);
    }
    need(!DRIVER(&error, cuCtxPushCurrent, (retained_context(0)), "entering the context"), &error);
    need(launch_checked(&l) == TILE_OK, &error);
    l.loaded = atomic_load(&module->states)->all;
    make_params(&l);

    compare("default stream:", &l);
    need(!DRIVER(&error, cuStreamCreate, (&l.stream, CU_STREAM_NON_BLOCKING), "making a stream"),
         &error);
    compare("created stream:", &l);
    tile_module_close(module);
    return 0;
}

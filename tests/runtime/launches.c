/* Remembering calls never picks the wrong code, and costs no compiling and no allocation. */
#include "tests/runtime/harness.h"

static const char copy_source[] =
    "kernel copy(x: f32[b, s], y: out f32[b, s]) require(s <= 64)\n"
    "    grid(b) hint(warps = 1) { store(y[bid(0), :64], load(x[bid(0), :64]) + 1); }";

typedef struct {
    int offset, down, across;
} Placement;

static TileArg place(float *base, Placement at, int rows, int columns)
{
    return tile_array(base + at.offset, TILE_F32, 2, (int64_t[]){rows, columns},
                      (int64_t[]){at.down, at.across});
}

/* Calls that differ in one fact at a time, each made twice, against the interpreter. */
TEST(launch_never_takes_a_fast_path_wrongly)
{
    enum { SIZE = 1024, ROWS = 3 };
    static const Placement placements[] = {{0, 64, 1},  {1, 64, 1},   {2, 64, 1},    {0, 65, 1},
                                           {0, 128, 2}, {0, 1, ROWS}, {700, -64, -1}};
    static float ramp[SIZE], wanted[SIZE], got[SIZE];
    float *x = device_ramp(0, SIZE), *y = device_ramp(0, SIZE);
    OK(tile_copy_to_host(ramp, x, sizeof ramp, &error));
    TileModule *reference = open_text(copy_source);
    int count = COUNT_OF(placements);
    for (Form form = 0; form < FORM_COUNT; form++) {
        TileModule *module = open_as(form, copy_source);
        for (int i = 0; i < 2 * 2 * 3 * count; i++) {
            Placement one = placements[i % count], first = placements[0];
            int side = i / count % 3, columns = i / count / 3 % 2 ? 61 : 64;
            Placement in = side == 1 ? first : one, out = side == 2 ? first : one;
            memcpy(wanted, ramp, sizeof ramp);
            OK(tile_copy_to_device(y, ramp, sizeof ramp, &error));
            OK(tile_interpret(
                only_kernel(reference),
                ARGS(place(ramp, in, ROWS, columns), place(wanted, out, ROWS, columns)), NULL, NULL,
                &error));
            OK(tile_launch(only_kernel(module),
                           ARGS(place(x, in, ROWS, columns), place(y, out, ROWS, columns)), NULL,
                           &error));
            OK(tile_copy_to_host(got, y, sizeof got, &error));
            for (int j = 0; j < SIZE; j++)
                EXPECT(got[j] == wanted[j]);
        }
        tile_module_close(module);
    }
    tile_module_close(reference);
}

TEST(launch_notices_arrays_that_come_to_overlap)
{
    TileModule *module = open_text(scale_source);
    float *x = device_ramp(0, 512);
    TileArg in = tile_array_1d(x, TILE_F32, 128);
    OK(tile_launch(only_kernel(module), ARGS(in, tile_array_1d(x + 128, TILE_F32, 128)), NULL,
                   &error));
    EXPECT(last_loaded(module)->entry->facts.arrays[1].noalias);
    OK(tile_launch(only_kernel(module), ARGS(in, tile_array_1d(x + 96, TILE_F32, 128)), NULL,
                   &error));
    EXPECT(!last_loaded(module)->entry->facts.arrays[1].noalias);
    EXPECT(read_float(x, 96 + 127) == 2 * 127);
    tile_module_close(module);
}

TEST(launch_follows_scalars_that_decide)
{
    static const char source[] = "kernel k[V in {1, 2}](y: inout f32[2], n: i32, step: i64)\n"
                                 "    require(n < 4 * V) grid(n)\n"
                                 "{ atomic_add(y[0], step); store(y[1], V); }\n";
    for (Form form = 0; form < FORM_COUNT; form++) {
        TileModule *module = open_as(form, source);
        float *y = device_ramp(0, 2), total = 0;
        for (int step = 0; step < 24; step++) {
            int n = 1 + step % 7;
            OK(tile_launch(only_kernel(module),
                           ARGS(tile_array_1d(y, TILE_F32, 2), tile_int(n), tile_int(step)), NULL,
                           &error));
            total += (float)(n * step);
            EXPECT(read_float(y, 0) == total && read_float(y, 1) == (n < 4 ? 1 : 2));
        }
        tile_module_close(module);
    }
}

TEST(launch_of_a_loaded_entry_compiles_and_allocates_nothing)
{
    static const char open_source[] =
        "kernel copy[T, W = next_pow2(s)](x: T[b, s], y: out T[b, s], z: T[s] = none) grid(b)\n"
        "hint(warps = 1) { store(y[bid(0), :W], load(x[bid(0), :W])); }";
    enum { MOST_ROWS = 400 };
    float *x = device_ramp(0, MOST_ROWS * 64), *y = device_ramp(0, MOST_ROWS * 64);
    if (simulator())
        simulator()->machine->execute = 0;
    TileModule *modules[] = {open_as(FROM_SOURCE, copy_source), open_as(FROM_PTX, copy_source),
                             open_text(open_source)};
    for (int i = 0; i < COUNT_OF(modules); i++) {
        long before = 0;
        for (int rows = 1; rows <= MOST_ROWS; rows++) { /* more shapes than are remembered */
            OK(tile_launch(
                only_kernel(modules[i]),
                ARGS(tile_array_2d(x, TILE_F32, rows, 64), tile_array_2d(y, TILE_F32, rows, 64)),
                NULL, &error));
            before = rows == 1 ? allocation_count() : before;
        }
        EXPECT(allocation_count() == before && count_loaded(modules[i]) == 1);
        tile_module_close(modules[i]);
    }
}

/* An axis of extent 1 has no stride, but its tensor map must still be legal. */
TEST(launch_makes_tensor_maps)
{
    enum { DEPTH = 128, WIDTH = 64, MOST = 2 * 70 * DEPTH, BF16_ONE = 0x3f80 };
    static const char source[] = "kernel product(a: bf16[g, m, k], b: bf16[n, k], c: out f32[g, m, "
                                 "n]) grid(g, cdiv(m, 64)) {\n"
                                 "    var acc = zeros([64, 64]);\n"
                                 "    for p in range(0, k, 64) {\n"
                                 "        let left = load(a[bid(0), bid(1) * 64 +: 64, p +: 64]);\n"
                                 "        acc = mma(left, transpose(load(b[:64, p +: 64])), acc);\n"
                                 "    }\n"
                                 "    store(c[bid(0), bid(1) * 64 +: 64, :64], acc);\n"
                                 "}\n";
    static uint16_t ones[MOST];
    DeviceInfo info;
    OK(device_info(0, &info, &error));
    if (info.capability != 90)
        skip("tensor maps are for sm_90a");
    for (int i = 0; i < MOST; i++)
        ones[i] = BF16_ONE;
    void *in = tile_device_alloc(0, sizeof ones, &error);
    OK(tile_copy_to_device(in, ones, sizeof ones, &error));
    TileModule *module = open_text(source);
    for (int i = 0; i < 4; i++) {
        int64_t groups = 1 + i % 2, rows = i / 2 ? 70 : 1;
        float *c = device_ramp(0, groups * rows * WIDTH);
        OK(tile_launch(only_kernel(module),
                       ARGS(tile_array(in, TILE_BF16, 3, (int64_t[]){groups, rows, DEPTH}, NULL),
                            tile_array_2d(in, TILE_BF16, WIDTH, DEPTH),
                            tile_array(c, TILE_F32, 3, (int64_t[]){groups, rows, WIDTH}, NULL)),
                       NULL, &error));
        EXPECT(read_float(c, 0) == DEPTH && read_float(c, groups * rows * WIDTH - 1) == DEPTH);
    }
    const Entry *entry = last_loaded(module)->entry;
    bool mapped = false;
    for (int i = 0; i < entry->recipe_count; i++)
        mapped |= entry->recipes[i].kind == RECIPE_TENSOR_MAP;
    EXPECT(mapped && count_loaded(module) == 1);
    tile_module_close(module);
}

static Driver real_driver;
static const TileModule *watched;
static bool launched_with_bit;

/* The simulator sets bit 85 of every map, as a real driver may. */
static CUresult look_at_map(CUfunction function, unsigned x, unsigned y, unsigned z,
                            unsigned threads, unsigned rows, unsigned planes, unsigned shared,
                            CUstream stream, void **params, void **extra)
{
    const Entry *entry = last_loaded(watched)->entry;
    for (int i = 0; i < entry->recipe_count; i++)
        if (entry->recipes[i].kind == RECIPE_TENSOR_MAP)
            launched_with_bit = ((const CUtensorMap *)params[i])->opaque[1] >> 21 & 1;
    return real_driver.cuLaunchKernel(function, x, y, z, threads, rows, planes, shared, stream,
                                      params, extra);
}

TEST(launch_mends_small_tensor_maps_on_blackwell)
{
    static const char source[] = "kernel k(a: bf16[m, 64], c: out f32[64, 64]) grid(1) {\n"
                                 "    var acc = zeros([64, 64]);\n"
                                 "    for i in range(0, m, 64) {\n"
                                 "        let t = load(a[i +: 64]);\n"
                                 "        acc = mma(t, transpose(t), acc);\n"
                                 "    }\n"
                                 "    store(c, acc);\n"
                                 "}\n";
    need_simulator();
    DeviceInfo info;
    OK(device_info(0, &info, &error));
    real_driver = driver;
    driver.cuLaunchKernel = look_at_map;
    TileModule *module = open_text(source);
    watched = module;
    void *a = tile_device_alloc(0, 128 << 10, &error);
    TileArg c = tile_array_2d(device_ramp(0, (size_t)64 * 64), TILE_F32, 64, 64);
    for (int rows = 1023; rows <= 1024; rows++) { /* the latter are 128 KB */
        OK(tile_launch(only_kernel(module), ARGS(tile_array_2d(a, TILE_BF16, rows, 64), c), NULL,
                       &error));
        EXPECT(launched_with_bit == (info.capability < 100 || rows == 1024));
    }
    tile_module_close(module);
}

typedef struct {
    int timed, skipped, stop_at;
    double seconds[4];
    char why[4][512];
} Trials;

static bool observe(void *user, const TileTrial *trial)
{
    Trials *trials = user;
    EXPECT(trial->count == 4 && (int)trial->index == trials->timed + trials->skipped);
    EXPECT(!trial->skipped == !trial->status && !trial->skipped == (trial->seconds > 0));
    ++*(trial->skipped ? &trials->skipped : &trials->timed);
    trials->seconds[trial->index] = trial->seconds;
    snprintf(trials->why[trial->index], sizeof *trials->why, "%.400s",
             trial->skipped ? trial->skipped : trial->statics);
    return (int)trial->index + 1 != trials->stop_at;
}

TEST(launch_after_tuning_finds_the_arrays_untouched)
{
    static const char source[] =
        "kernel count[SPINS in {300, 1, 2, 3}, TS = 128](x: f32[n], total: inout f32[1])\n"
        "    require(SPINS != 2 or n > 1000) grid(1) {\n"
        "    var v = load(x[:TS]);\n"
        "    for i in range(SPINS * (n - 119)) { v = sqrt_rn(v + 1); }\n"
        "    assert(SPINS != 3, \"three is unlucky\");\n"
        "    atomic_add(total[0], sum(where(v >= 0, 1.0, 0.0), mask = in_bounds(x[:TS])));\n"
        "}\n";
    for (Form form = 0; form < FORM_COUNT; form++) {
        TileModule *module = open_as(form, source);
        float *total = device_ramp(0, 1);
        TileArg args[] = {tile_array_1d(device_ramp(0, 120), TILE_F32, 120),
                          tile_array_1d(total, TILE_F32, 1)};
        Trials trials = {0};
        TileKernel *best =
            tile_kernel_tune(only_kernel(module), args, 2, NULL, observe, &trials, &error);
        EXPECT(best && trials.timed == 2 && trials.seconds[0] > trials.seconds[1]);
        EXPECT(!strcmp(trials.why[1], "SPINS=1 TS=128") && strstr(trials.why[2], "n = 120"));
        EXPECT(strstr(trials.why[3], "three is unlucky"));
        EXPECT(!strcmp(tile_kernel_static(best, 0)->values, "1"));
        EXPECT(!tile_kernel_static(best, 1)->values);
        OK(tile_launch(best, args, 2, NULL, &error));
        OK(tile_synchronize(module, NULL, &error));
        EXPECT(read_float(total, 0) == 120);

        trials = (Trials){.stop_at = 1};
        FAILS_NULL(tile_kernel_tune(only_kernel(module), args, 2, NULL, observe, &trials, &error),
                   TILE_ERROR_CANCELLED, "count: ");
        FAILS_NULL(tile_kernel_tune(tile_kernel_fix(best, DEFINES("SPINS=3"), NULL), args, 2, NULL,
                                    NULL, NULL, &error),
                   TILE_ERROR_ASSERT, "unlucky");
        tile_module_close(module);
    }
}

TEST(launch_is_benchmarked_against_a_copy)
{
    size_t count = simulator() ? 1 << 16 : 1 << 27;
    TileModule *module = open_text(
        "kernel twice(x: f32[n], y: inout f32[n]) grid(cdiv(n, 1024))\n"
        "{ let i = bid(0) * 1024; store(y[i +: 1024], load(x[i +: 1024]) + load(y[i +: 1024])); }");
    float *x = tile_device_alloc(0, 4 * count, &error),
          *y = tile_device_alloc(0, 4 * count, &error);
    Benchmark result;
    OK(tile_copy_to_device(x, &(float){1}, sizeof(float), &error));
    if (simulator())
        simulator()->machine->execute = 0;
    OK(kernel_benchmark(only_kernel(module),
                        ARGS(tile_array_1d(x, TILE_F32, count), tile_array_1d(y, TILE_F32, count)),
                        &result, &error));
    double share = result.bytes / result.seconds / result.copy_speed;
    if (!simulator())
        printf("  %.0f GB/s copy, share %.3f\n", result.copy_speed * 1e-9, share);
    EXPECT(result.bytes == 12.0 * count && result.launches * result.seconds > 0.9e-3);
    EXPECT(share > 0.8 && share < 1.2 && read_float(y, 0) == 0);
    tile_module_close(module);
}

TEST(launch_that_was_made_before_follows_tuning_that_is_loaded_later)
{
    const char *path = "tests/runtime/kept/version1.tuning";
    need_simulator();
    char *text = read_whole(path, NULL);
    bool is_fresh = strstr(text, tile_version());
    TileModule *module = tile_module_open("tests/runtime/kept/version1_tuned.tile", NULL, &error);
    int32_t *y = tile_device_alloc(0, sizeof *y, &error), before, after;
    TileArg args[] = {tile_array_1d(device_ramp(0, 5), TILE_F32, 5), tile_array_1d(y, TILE_I32, 1)};
    FAILS(tile_module_load_tuning(module, "README.md", &error), TILE_ERROR_FILE, "not a tuning");
    FAILS(tile_module_load_tuning(module, NULL, &error), TILE_ERROR_USAGE, "path");
    OK(tile_launch(only_kernel(module), args, 2, NULL, &error));
    OK(tile_copy_to_host(&before, y, sizeof before, &error));
    OK(tile_module_load_tuning(module, path, &error));
    OK(tile_launch(only_kernel(module), args, 2, NULL, &error));
    OK(tile_copy_to_host(&after, y, sizeof after, &error));
    EXPECT(before == 1 && after == (is_fresh ? 3 : 1) && !tile_module_note(module, 0) == is_fresh);
    tile_module_close(module);
    free(text);
}

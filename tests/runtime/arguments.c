/* Arguments that do not fit are refused by name, with what was passed and what would fit. */
#include "tests/runtime/harness.h"

static const char rows_source[] =
    "kernel rows[T in {f32, f16}, TS in {64, 256}](x: T[b, s], y: out T[b, s], repeat: i8 = 1)\n"
    "    require(s <= TS, \"use the looped kernel\") grid(b)\n"
    "{ store(y[bid(0), :TS], load(x[bid(0), :TS]) * repeat); }\n";

#define REFUSED(arguments, ...) \
    FAILS(tile_launch(kernel, arguments, NULL, &error), TILE_ERROR_ARGUMENT, __VA_ARGS__)

static TileArg strided(const void *data, int64_t rows, int64_t columns, int64_t down,
                       int64_t across)
{
    return tile_array(data, TILE_F32, 2, (int64_t[]){rows, columns}, (int64_t[]){down, across});
}

TEST(arguments_that_break_the_signature)
{
    float *in = device_ramp(0, 1024), *out = device_ramp(0, 1024);
    TileArg x = tile_array_2d(in, TILE_F32, 2, 100), y = tile_array_2d(out, TILE_F32, 2, 100);
    for (Form form = 0; form < FORM_COUNT; form++) {
        TileModule *module = open_as(form, rows_source);
        TileKernel *kernel = only_kernel(module);
        REFUSED(ARGS(x), "rows: `y` is missing", "1 passed", "3 (x, y, repeat)");
        REFUSED(ARGS(x, y, tile_int(1), tile_int(1)), "too many", "4 passed");
        REFUSED(ARGS(x, tile_none()), "`y` is missing");
        REFUSED(ARGS(x, tile_int(1)), "`y` is a number", "rank 2");
        REFUSED(ARGS(x, y, y), "`repeat` is an array");
        REFUSED(ARGS(tile_array_1d(in, TILE_F32, 200), y), "`x` is f32[200]", "must have rank 2");
        REFUSED(ARGS(tile_array_2d(in, TILE_I32, 2, 100), y), "`x` is i32[2, 100]", "f32, f16");
        REFUSED(ARGS(x, tile_array_2d(out, TILE_F16, 2, 100)), "`y` is f16[2, 100]", "be f32\n");
        REFUSED(ARGS(x, tile_array_2d(out, TILE_F32, 2, 99)), "`y` is f32[2, 99]", "axis 1", "100");
        REFUSED(ARGS(tile_array_2d(in, TILE_F32, -2, 100), y), "`x`", "negative extent -2");
        REFUSED(ARGS(tile_array_2d(in, (TileType)99, 2, 100), y), "`x`", "99");
        REFUSED(ARGS(tile_array(in, TILE_F32, 7, NULL, NULL), y), "`x` has rank 7");
        REFUSED(ARGS(tile_array_2d(in, TILE_F32, 1, 300), tile_array_2d(out, TILE_F32, 1, 300)),
                "require(s <= TS)", "s = 300", "`x`", "64, 256", "use the looped kernel");
        /* The buffer is too short for this as well, but the type is what is wrong. */
        REFUSED(ARGS(tile_array_2d(in, TILE_I64, 8, 100), y), "`x` is i64[8, 100]", "f32, f16");
        TileArg junk = x;
        junk.reserved[2] = 1;
        REFUSED(ARGS(junk, y), "`x` is not a valid TileArg");

        OK(tile_launch(kernel, ARGS(x, y, tile_int(-128)), NULL, &error));
        EXPECT(read_float(out, 150) == 150 * -128);
        REFUSED(ARGS(x, y, tile_int(128)), "`repeat` is 128", "i8");
        REFUSED(ARGS(x, y, tile_int(-129)), "`repeat` is -129", "i8");
        REFUSED(ARGS(x, y, tile_uint(UINT64_MAX)), "`repeat` is 18446744073709551615");
        REFUSED(ARGS(x, y, tile_float(1.5)), "`repeat` is 1.5", "integer");
        tile_module_close(module);
    }
}

TEST(arguments_with_bad_memory)
{
    use_gpu(0);
    float *in = device_ramp(0, 200), *out = device_ramp(0, 200), *freed = device_ramp(0, 1 << 20);
    static float host[200];
    TileArg x = tile_array_2d(in, TILE_F32, 2, 100), y = tile_array_2d(out, TILE_F32, 2, 100);
    TileModule *module = open_text(rows_source);
    TileKernel *kernel = only_kernel(module);
    OK(tile_launch(kernel, ARGS(x, y), NULL, &error)); /* so that these shapes are remembered */
    OK(tile_synchronize(module, NULL, &error));
    OK(tile_device_free(freed, &error));

    REFUSED(ARGS(x, strided(NULL, 2, 100, 100, 1)), "`y`", "null");
    REFUSED(ARGS(strided(host, 2, 100, 100, 1), y), "`x`", "host memory");
    REFUSED(ARGS(x, strided(freed, 2, 100, 100, 1)), "`y`", "freed");
    REFUSED(ARGS(x, strided(out + 1, 2, 100, 100, 1)), "`y` spans 800 bytes", "too short", "796");
    REFUSED(ARGS(strided(in, 2, 100, 101, 1), y), "`x` spans 804 bytes");
    REFUSED(ARGS(strided(in + 99, 2, 100, -100, 1), y), "`x`");
    REFUSED(ARGS(strided((char *)in + 2, 2, 100, 100, 1), y), "`x`", "aligned to 4 bytes");
    REFUSED(ARGS(strided(in, 2, 100, INT64_MAX, 1), y), "`x`", "address space");
    REFUSED(ARGS(strided(in, 2, 100, INT64_MIN, 1), y), "`x`", "address space");
    REFUSED(ARGS(x, strided(out, 2, 100, 0, 1)), "`y` is written", "stride 0 on axis 0");
    FAILS(tile_interpret(kernel, ARGS(x, y), NULL, NULL, &error), TILE_ERROR_ARGUMENT,
          "`x` is on a GPU");

    OK(tile_launch(kernel, ARGS(strided(in + 199, 2, 100, -100, -1), y), NULL, &error));
    EXPECT(read_float(out, 0) == 199 && read_float(out, 199) == 0);
    OK(tile_launch(kernel, ARGS(strided(in + 7, 2, 100, 0, 0), y), NULL, &error));
    EXPECT(read_float(out, 0) == 7 && read_float(out, 199) == 7);
    OK(tile_launch(kernel, ARGS(strided(in, 1, 100, 0, 1), strided(out, 1, 100, 0, 1)), NULL,
                   &error));
    EXPECT(read_float(out, 99) == 99 && read_float(out, 100) == 7);
    tile_module_close(module);
}

TEST(arguments_that_are_empty_launch_nothing)
{
    TileModule *module = open_text(rows_source);
    TileArg empty = tile_array_2d(NULL, TILE_F32, 0, 100);
    OK(tile_launch(only_kernel(module), ARGS(empty, empty), NULL, &error));
    EXPECT(!simulator() || simulator()->counts().launches == 0);
    empty = tile_array_2d(NULL, TILE_F32, 3, 0); /* three blocks with nothing to do */
    OK(tile_launch(only_kernel(module), ARGS(empty, empty), NULL, &error));
    OK(tile_synchronize(module, NULL, &error));
    tile_module_close(module);
}

TEST(arguments_decide_the_out_arrays)
{
    static const char source[] = "kernel k[T in {f16, e4m3}](x: T[b + 1, 2 * d], y: out T[d, b], "
                                 "groups: out f32[cdiv(d, 4)],\n"
                                 "                           extra: out f32[b] = none) grid(1) {}\n"
                                 "kernel free(x: f32[n], y: out f32[m]) grid(1) {}\n"
                                 "kernel square(x: f32[n], y: out f32[n * n]) grid(1) {}\n";
    for (Form form = 0; form < FORM_COUNT; form++) {
        TileModule *module = open_as(form, source);
        TileKernel *kernel = tile_module_kernel(module, "k", &error);
        TileArg args[4] = {tile_array_2d(NULL, TILE_E4M3, 4, 18)};
        OK(tile_kernel_infer(kernel, args, 4, &error));
        EXPECT(args[1].kind == TILE_ARG_ARRAY && args[1].type == TILE_E4M3 && args[1].rank == 2);
        EXPECT(args[1].extents[0] == 9 && args[1].extents[1] == 3 && args[1].strides[0] == 3);
        EXPECT(args[2].type == TILE_F32 && args[2].extents[0] == 3 && !args[2].value.data);
        EXPECT(args[3].kind == TILE_ARG_NONE);

#define NOT_INFERRED(name, first, ...)                                                   \
    FAILS(tile_kernel_infer(tile_module_kernel(module, name, NULL), (TileArg[3]){first}, \
                            2 + !strcmp(name, "k"), &error),                             \
          TILE_ERROR_ARGUMENT, __VA_ARGS__)
        NOT_INFERRED("k", tile_array_2d(NULL, TILE_F16, 4, 17), "axis 1 must be 2 * d");
        NOT_INFERRED("k", tile_array_2d(NULL, TILE_F16, 0, 18), "axis 0 must be b + 1");
        NOT_INFERRED("free", tile_array_1d(NULL, TILE_F32, 4), "`y`", "`m`", "pass the array");
        NOT_INFERRED("square", tile_array_1d(NULL, TILE_F32, 1LL << 32), "`y`", "`n * n`");
        tile_module_close(module);
    }
    EXPECT(!driver_is_open());
}

TEST(arguments_decide_open_statics)
{
    TileModule *module =
        open_text("kernel width[T, TS = next_pow2(n)](x: T[n], y: out i32[1], bias: T[n] = none)\n"
                  "    grid(1) { store(y[0], TS); if bias != none { store(y[0], -TS); } }\n");
    TileKernel *kernel = only_kernel(module);
    static const float x[64];
    static const int lengths[] = {5, 33, 8, 3, 5, 64};
    int32_t y = 0;
    for (int i = 0; i < 2 * COUNT_OF(lengths); i++) {
        int length = lengths[i / 2], width = 1;
        while (width < length)
            width *= 2;
        TileArg in = tile_array_1d(x, i % 3 ? TILE_F32 : TILE_U8, length);
        OK(tile_interpret(kernel,
                          ARGS(in, tile_array_1d(&y, TILE_I32, 1), i % 2 ? in : tile_none()), NULL,
                          NULL, &error));
        EXPECT(y == (i % 2 ? -width : width));
    }
    kernel = tile_kernel_fix(kernel, DEFINES("TS=16"), &error);
    FAILS(tile_interpret(kernel,
                         ARGS(tile_array_1d(x, TILE_F32, 5), tile_array_1d(&y, TILE_I32, 1)), NULL,
                         NULL, &error),
          TILE_ERROR_ARGUMENT, "TS == next_pow2(n)", "n = 5", "TS = 16");
    tile_module_close(module);
}

TEST(arguments_of_a_grid_that_is_too_large)
{
    float *y = device_ramp(0, 1);
    for (Form form = 0; form < FORM_COUNT; form++) {
        TileModule *module = open_as(form, "kernel k(y: out f32[1], a: i64, b: i64)\n"
                                           "    grid(a * a, b) { store(y[0], b); }\n");
        TileKernel *kernel = only_kernel(module);
        TileArg out = tile_array_1d(y, TILE_F32, 1);
        FAILS(tile_launch(kernel, ARGS(out, tile_int(1 << 15), tile_int(2)), NULL, &error),
              TILE_ERROR_GRID_LIMIT, "k: ", "1073741824 x 2 x 1", "2147483647");
        FAILS(tile_launch(kernel, ARGS(out, tile_int(1LL << 32), tile_int(1)), NULL, &error),
              TILE_ERROR_GRID_LIMIT, "overflows");
        OK(tile_launch(kernel, ARGS(out, tile_int(2), tile_int(3)), NULL, &error));
        OK(tile_launch(kernel, ARGS(out, tile_int(2), tile_int(-1)), NULL, &error));
        EXPECT(read_float(y, 0) == 3);
        tile_module_close(module);
    }
}

TEST(arguments_in_pinned_host_memory)
{
    enum { COUNT = 200 };
    use_gpu(0);
    void *memory;
    OK(driver.cuMemHostAlloc(&memory, sizeof(float) * 2 * COUNT, 0));
    float *pinned = memory, *ramp = device_ramp(0, COUNT);
    TileArg first = tile_array_1d(pinned, TILE_F32, COUNT);
    TileModule *module = open_text(scale_source);
    TileKernel *kernel = only_kernel(module);
    OK(tile_launch(kernel, ARGS(tile_array_1d(ramp, TILE_F32, COUNT), first), NULL, &error));
    OK(more.set_context(NULL));
    OK(tile_launch(kernel, ARGS(first, tile_array_1d(pinned + COUNT, TILE_F32, COUNT)), NULL,
                   &error));
    OK(tile_synchronize(module, NULL, &error));
    for (int i = 0; i < COUNT; i++)
        EXPECT(pinned[i] == 2.0F * (float)i && pinned[COUNT + i] == 4.0F * (float)i);
    TileArg too_long = tile_array_1d(pinned, TILE_F32, 1 << 24);
    REFUSED(ARGS(too_long, too_long), "`x`", "too short");
    FAILS(tile_device_free(pinned, &error), TILE_ERROR_ARGUMENT, "pinned host memory");
    tile_module_close(module);
}

/* The extent that `y` is given when x and z have these, or -1 if they are refused. */
static int64_t inferred(const char *extents, int64_t x, int64_t z)
{
    char source[200];
    snprintf(source, sizeof source, "kernel k(%s) grid(1) {}", extents);
    TileModule *module = open_text(source);
    TileArg args[] = {tile_array_1d(NULL, TILE_F32, x), tile_array_1d(NULL, TILE_F32, z),
                      tile_none()};
    TileStatus status = tile_kernel_infer(only_kernel(module), args, 3, &error);
    tile_module_close(module);
    return status ? -1 : args[2].extents[0];
}

TEST(arguments_settle_an_output_through_a_sum)
{
    EXPECT(inferred("x: f32[a + b], z: f32[b], y: out f32[a]", 10, 3) == 7);
    EXPECT(inferred("x: f32[b * a + 2], z: f32[b], y: out f32[2 * a]", 14, 3) == 8);
    EXPECT(inferred("x: f32[b - a], z: f32[b], y: out f32[a]", 1, 3) == 2);
    EXPECT(inferred("x: f32[a + b], z: f32[b], y: out f32[a]", 2, 3) == -1);
    EXPECT(strstr(error.message, "for a whole `a` that is 0 or more"));
    static const char *const unsettled[] = {"x: f32[cdiv(a, 4) + b], z: f32[b], y: out f32[a]",
                                            "x: f32[a * a], z: f32[b], y: out f32[a]",
                                            "x: f32[c], z: f32[b], y: out f32[a]"};
    for (int i = 0; i < COUNT_OF(unsettled); i++) {
        EXPECT(inferred(unsettled[i], 4, 3) == -1 && !strstr(error.message, "overflow"));
        EXPECT(strstr(error.message, "`y` is none, but its extent `a` does not follow"));
    }
    EXPECT(inferred("x: f32[a], z: f32[b], y: out f32[a - b]", 2, 3) == -1);
    EXPECT(strstr(error.message, "`a - b` would be -1"));
    EXPECT(inferred("x: f32[a], z: f32[b], y: out f32[a * b]", 1LL << 40, 1LL << 40) == -1);
    EXPECT(strstr(error.message, "`a * b` overflows"));
}

/* What has been compiled, loaded or listed once is not done again, and is found at once. */
#include "tests/runtime/harness.h"

#include <time.h>
#include <unistd.h>

static TileKernel *shipped(TileModule *module, const char *name)
{
    EXPECT(module);
    if (simulator())
        simulator()->machine->execute = 0;
    return tile_module_kernel(module, name, &error);
}

TEST(reuse_of_an_entry_for_every_batch_size)
{
    enum { MOST = 40, WIDTH = 1024 };
    TileModule *module = tile_module_open("kernels/layer_norm.tile", NULL, &error);
    TileKernel *kernel = shipped(module, "layer_norm");
    float *x = device_ramp(0, (size_t)MOST * WIDTH), *y = device_ramp(0, (size_t)MOST * WIDTH);
    float *statistics = device_ramp(0, (size_t)2 * MOST);
    TileArg weight = tile_array_1d(device_ramp(0, WIDTH), TILE_F32, WIDTH);
    for (int rows = 1; rows <= MOST; rows++)
        OK(tile_launch(kernel,
                       ARGS(tile_array_2d(x, TILE_F32, rows, WIDTH), weight, weight,
                            tile_array_2d(y, TILE_F32, rows, WIDTH),
                            tile_array_1d(statistics, TILE_F32, rows),
                            tile_array_1d(statistics + rows, TILE_F32, rows)),
                       NULL, &error));
    EXPECT(count_loaded(module) == 1);
    const Facts *facts = &last_loaded(module)->entry->facts;
    EXPECT(facts->arrays[0].align_log2 == 4 && facts->arrays[0].stride_log2[0] == 2);
    EXPECT(facts->symbols[1].multiple_log2 == 4);
    tile_module_close(module);
}

/* Here tiles lie along the batch, but only small ones. */
TEST(reuse_of_two_entries_for_a_scale_of_each_row)
{
    enum { MOST = 40, WIDTH = 64 };
    TileModule *module = tile_module_open("kernels/layer_norm.tile", NULL, &error);
    TileKernel *kernel = shipped(module, "layer_norm_backward_weights");
    float *x = device_ramp(0, (size_t)MOST * WIDTH);
    TileArg first = tile_array_1d(device_ramp(0, WIDTH), TILE_F32, WIDTH);
    TileArg second = tile_array_1d(device_ramp(0, WIDTH), TILE_F32, WIDTH);
    for (int rows = 2; rows <= MOST; rows++) {
        TileArg matrix = tile_array_2d(x, TILE_F32, rows, WIDTH);
        TileArg column = tile_array_1d(x, TILE_F32, rows);
        OK(tile_launch(kernel, ARGS(matrix, matrix, column, column, first, second), NULL, &error));
    }
    EXPECT(count_loaded(module) == 2 &&
           last_loaded(module)->entry->facts.symbols[0].multiple_log2 == 2);
    tile_module_close(module);
}

/* A product's thin operand is small too, but its copies need every width that they can get. */
TEST(reuse_does_not_narrow_a_thin_operand)
{
    TileModule *module =
        open_text("kernel k(a: f32[m, k], b: f32[k, n], c: out f32[m, n]) grid(1)\n"
                  "{ store(c[:2, :64], mma(load(a[:2, :32]), load(b[:32, :64]))); }");
    float *x = device_ramp(0, (size_t)30 * 64);
    OK(tile_launch(shipped(module, "k"),
                   ARGS(tile_array_2d(x, TILE_F32, 2, 30), tile_array_2d(x, TILE_F32, 30, 64),
                        tile_array_2d(device_ramp(0, 128), TILE_F32, 2, 64)),
                   NULL, &error));
    EXPECT(last_loaded(module)->entry->facts.symbols[1].multiple_log2 == 1);
    tile_module_close(module);
}

TEST(reuse_of_code_for_facts_that_change_nothing)
{
    TileModule *module = open_text(scale_source);
    float *x = device_ramp(0, 64), *y = device_ramp(0, 64);
    const SharedCode *code[2];
    for (int i = 0; i < 2; i++) { /* each is a whole number of vectors */
        int count = 4 << i;
        OK(tile_launch(only_kernel(module),
                       ARGS(tile_array_1d(x, TILE_F32, count), tile_array_1d(y, TILE_F32, count)),
                       NULL, &error));
        code[i] = last_loaded(module)->code;
    }
    EXPECT(count_loaded(module) == 2 && code[0] == code[1] && read_float(y, 7) == 14);
    tile_module_close(module);
}

TEST(reuse_of_code_by_modules_of_one_source)
{
    for (Form form = 0; form < FORM_COUNT; form++) {
        TileModule *first = open_as(form, scale_source), *second = open_as(form, scale_source);
        expect_scale_works(first, 0, NULL);
        expect_scale_works(second, 0, NULL);
        EXPECT(last_loaded(first)->function == last_loaded(second)->function);
        EXPECT(!simulator() || simulator()->counts().modules == 1);
        tile_module_close(first);
        expect_scale_works(second, 0, NULL);
        tile_module_close(second);
        EXPECT(!simulator() || simulator()->counts().modules == 0);
    }
}

TEST(reuse_of_code_keeps_asserts_apart)
{
    static const char source[] = "kernel k(n: i32) grid(1) { assert(n > 0, \"positive\"); }";
    TileModule *good = open_text(source), *bad = open_text(source);
    OK(tile_launch(only_kernel(bad), ARGS(tile_int(0)), NULL, &error));
    OK(tile_launch(only_kernel(good), ARGS(tile_int(1)), NULL, &error));
    EXPECT(last_loaded(good)->code == last_loaded(bad)->code);
    OK(tile_synchronize(good, NULL, &error));
    FAILS(tile_synchronize(bad, NULL, &error), TILE_ERROR_ASSERT, "positive");
    tile_module_close(good);
    tile_module_close(bad);
}

static TileModule *open_with_import(const char *folder, int imported, const char *define,
                                    uint64_t flags, float wanted)
{
    static const char source[] = "import \"part.tile\"; const B = 0;\n"
                                 "kernel k(y: out f32[1]) grid(1) { store(y[0], A + B); }";
    char path[100];
    snprintf(path, sizeof path, "%s/part.tile", folder);
    FILE *file = fopen(path, "w");
    EXPECT(file && fprintf(file, "const A = %d;", imported) > 0 && fclose(file) == 0);
    char *name = replaced(path, "part.tile", "whole.tile");
    TileOptions options = {sizeof options, &define, 1, .flags = flags};
    TileModule *module = tile_module_open_memory(source, strlen(source), name, &options, &error);
    free(name);
    OK(unlink(path));
    float *y = device_ramp(0, 1);
    OK(tile_launch(only_kernel(module), ARGS(tile_array_1d(y, TILE_F32, 1)), NULL, &error));
    EXPECT(read_float(y, 0) == wanted);
    return module;
}

TEST(reuse_of_code_heeds_imports_defines_and_flags)
{
    char folder[] = "/tmp/tilec-test-XXXXXX";
    EXPECT(mkdtemp(folder));
    TileModule *modules[] = {
        open_with_import(folder, 1, "B=10", 0, 11), open_with_import(folder, 1, "B=10", 0, 11),
        open_with_import(folder, 2, "B=10", 0, 12), open_with_import(folder, 1, "B=20", 0, 21),
        open_with_import(folder, 1, "B=10", TILE_LINEINFO, 11)};
    OK(rmdir(folder));
    for (int i = COUNT_OF(modules) - 1; i >= 0; i--) {
        EXPECT((last_loaded(modules[i])->code == last_loaded(modules[0])->code) == (i < 2));
        tile_module_close(modules[i]);
    }
}

static void choose_width(TileKernel *kernel, int width)
{
    TileArg args[] = {tile_array_2d(NULL, TILE_F32, 2, width), tile_none()};
    OK(tile_kernel_infer(kernel, args, 2, &error));
    EXPECT(args[1].extents[1] == width);
}

/* The processor time of the best of several rounds, in each of which no width is a recent one. */
static double time_old_widths(TileKernel *kernel)
{
    clock_t best = 0;
    for (int round = 0; round < 10; round++) {
        clock_t start = clock();
        for (int i = 0; i < 400; i++)
            choose_width(kernel, 1 + i % (2 * RECENT_LISTS));
        clock_t taken = clock() - start;
        best = round && best < taken ? best : taken;
    }
    return (double)best / CLOCKS_PER_SEC;
}

TEST(reuse_of_variants_does_not_slow_as_they_gather)
{
    enum { WIDTHS = 5000 };
    TileModule *module = open_text("kernel k[D](x: f32[m, D], y: out f32[m, D]) grid(m) {}");
    TileKernel *kernel = only_kernel(module);
    double among_few = time_old_widths(kernel);
    for (int width = 1; width <= WIDTHS; width++)
        choose_width(kernel, width);
    /* A search of them all would take a hundred times as long; the sum covers a coarse clock. */
    EXPECT(time_old_widths(kernel) < 4 * among_few + 0.01);
    EXPECT(kernel->lists.count == WIDTHS);
    tile_module_close(module);
}

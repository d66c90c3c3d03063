/* An explanation is of the very entry that a launch gets, and needs no GPU. */
#include "tests/runtime/harness.h"

static TileExplanation *explain(TileModule *module, TileArg x, int device)
{
    TileExplanation *explanation = tile_kernel_explain(only_kernel(module), &x, 1, device, &error);
    EXPECT(explanation);
    return explanation;
}

static void expect_plan(TileExplanation *explanation, const char *has, const char *lacks)
{
    if (!strstr(explanation->plan, has) || (lacks && strstr(explanation->plan, lacks)))
        fail(__FILE__, __LINE__, explanation->plan);
    free(explanation);
}

static TileArg at(uintptr_t address, int64_t count)
{
    return tile_array_1d((void *)address, TILE_F32, count);
}

TEST(explain_needs_no_driver)
{
    TileOptions options = {.size = sizeof options, .arch = "sm_120"};
    TileModule *plain = open_text(scale_source);
    TileModule *named =
        tile_module_open_memory(scale_source, strlen(scale_source), NULL, &options, &error);
    expect_plan(explain(plain, at(0, 256), TILE_NO_DEVICE), "x: stride 1 on axis 0, 16-byte", NULL);
    expect_plan(explain(plain, at(4100, 256), TILE_NO_DEVICE), "x: stride 1 on axis 0, 4-byte",
                NULL);
    expect_plan(explain(plain, at(0, 300), TILE_NO_DEVICE), "a grid of 3 x 1 x 1", "GPU 0");
    expect_plan(explain(plain, at(0, 0), TILE_NO_DEVICE), "nothing runs", NULL);
    TileExplanation *explanation = explain(named, at(0, 256), TILE_NO_DEVICE);
    EXPECT(strstr(explanation->ptx, ".target sm_120") &&
           strstr(explanation->ptx, ".entry scale_0"));
    expect_plan(explanation, "scale [] for sm_120", NULL);
    EXPECT(!driver_is_open());
    tile_module_close(plain);
    tile_module_close(named);
}

TEST(explain_refuses_what_a_launch_would)
{
    TileModule *module = open_text(scale_source);
    TileKernel *kernel = only_kernel(module);
    TileArg x = at(0, 4);
    FAILS_NULL(tile_kernel_explain(NULL, &x, 1, 0, &error), TILE_ERROR_USAGE, "`kernel` is NULL");
    FAILS_NULL(tile_kernel_explain(kernel, NULL, 1, -1, &error), TILE_ERROR_USAGE,
               "`args` is NULL");
    FAILS_NULL(tile_kernel_explain(kernel, NULL, 0, -1, &error), TILE_ERROR_ARGUMENT,
               "`x` is missing");
    FAILS_NULL(tile_kernel_explain(kernel, ARGS(x, x, x, x), -1, &error), TILE_ERROR_ARGUMENT,
               "too many");
    FAILS_NULL(tile_kernel_explain(kernel, ARGS(x, at(0, 5)), -1, &error), TILE_ERROR_ARGUMENT,
               "scale: `y`");
    FAILS_NULL(tile_kernel_explain(kernel, &x, 1, 60, &error), TILE_ERROR_NO_GPU, "GPU 60");
    FAILS_NULL(tile_kernel_explain(kernel, &x, 1, -2, &error), TILE_ERROR_NO_GPU, "GPU -2");
    tile_module_close(module);
}

/* The GPU's cluster limit shows only when an entry is loaded, and shapes this one. */
TEST(explain_gives_the_code_that_is_launched)
{
    enum { COUNT = 32000 };
    static const char source[] = "kernel k(x: f32[n], y: out f32[n]) grid(1)\n"
                                 "{ let v = load(x[:32768]); store(y[:32768], v - max(v)); }";
    for (Form form = 0; form < FORM_COUNT; form++) {
        if (simulator())
            simulator()->machine->max_cluster = form == FROM_SOURCE ? 2 : 16;
        TileModule *module = open_as(form, source);
        TileArg args[] = {at((uintptr_t)device_ramp(0, COUNT), COUNT),
                          at((uintptr_t)device_ramp(0, COUNT), COUNT)};
        TileExplanation *explanation = explain(module, args[0], 0);
        int loaded = count_loaded(module);
        OK(tile_launch(only_kernel(module), args, 2, NULL, &error));
        const SharedCode *code = last_loaded(module)->code;
        EXPECT(count_loaded(module) == loaded && strlen(explanation->ptx) == code->size);
        EXPECT(memcmp(explanation->ptx, code->bytes, code->size) == 0);
        expect_plan(explanation, "on GPU 0", NULL);
        tile_module_close(module);
    }
}

TEST(explain_says_why_faster_entries_are_passed_over)
{
    TileModule *module = open_as(FROM_PTX, scale_source);
    TileArg strided = tile_array(NULL, TILE_F32, 1, (int64_t[]){256}, (int64_t[]){2});
    expect_plan(explain(module, at(0, 256), TILE_NO_DEVICE), ": scale_0\n", "passes over");
    expect_plan(explain(module, at(0, 255), TILE_NO_DEVICE),
                "passes over scale_0: `n` is 255, not a multiple of 4", "over scale_1");
    expect_plan(explain(module, at(4100, 256), TILE_NO_DEVICE),
                "passes over scale_1: `y` is not aligned like `x`", NULL);
    expect_plan(explain(module, strided, TILE_NO_DEVICE), "`x` has stride 2 on axis 0, not 1",
                NULL);
    module->image.description.kernels->variants->entries[0].shared_bytes = 1 << 20;
    expect_plan(explain(module, at(0, 256), 0), "passes over scale_0: it needs 1048576 bytes",
                "over scale_1");
    tile_module_close(module);
}

TEST(warnings_are_notes_from_the_start)
{
    TileModule *module = open_text("kernel k(y: out f32[n]) grid(1) { let v = bid(0); }");
    const char *first = tile_module_note(module, 0), *second = tile_module_note(module, 1);
    EXPECT(first && strstr(first, ":1:10: warning: `y`") && !strstr(first, "`v`"));
    EXPECT(second && strstr(second, ":1:39: warning: the value of `v`") &&
           !tile_module_note(module, 2));
    tile_module_close(module);
}

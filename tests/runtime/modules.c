/* Opening modules, their handles, and misuse of the API. */
#include "tests/runtime/harness.h"

static const char two_kernels[] =
    "const N = 4;\n"
    "kernel fill[V in {1, 2, 4096}, W in {0.5, 1e-5}](y: out f32[2], eps: f32 = 1) grid(1)\n"
    "{ store(y[0], V * N); store(y[1], W); }\n"
    "kernel other[T in {f32, i32}](x: T[n], z: inout u8[n, 2], w: f16[] = none) grid(1) {}\n";

static TileModule *open_with(const char *text, const TileOptions *options)
{
    return tile_module_open_memory(text, strlen(text), "test.tile", options, &error);
}

TEST(module_misuse_is_an_error)
{
    int value;
    FAILS_NULL(tile_module_open(NULL, NULL, &error), TILE_ERROR_USAGE, "`path` is NULL");
    FAILS_NULL(tile_module_open("no/such.tile", NULL, &error), TILE_ERROR_FILE, "no/such.tile");
    FAILS_NULL(tile_module_open(".", NULL, &error), TILE_ERROR_FILE, "directory");
    FAILS_NULL(tile_module_open_memory(NULL, 1, NULL, NULL, &error), TILE_ERROR_USAGE, "`data`");
    FAILS_NULL(tile_module_kernel(NULL, "k", &error), TILE_ERROR_USAGE, "`module`");
    FAILS_NULL(tile_kernel_fix(NULL, NULL, 0, &error), TILE_ERROR_USAGE, "`kernel`");
    FAILS_NULL(tile_kernel_tune(NULL, NULL, 0, NULL, NULL, NULL, &error), TILE_ERROR_USAGE, "NULL");
    FAILS(tile_launch(NULL, NULL, 0, NULL, &error), TILE_ERROR_USAGE, "`kernel`");
    FAILS(tile_interpret(NULL, NULL, 0, NULL, NULL, &error), TILE_ERROR_USAGE, "`kernel`");
    FAILS(tile_kernel_infer(NULL, NULL, 0, &error), TILE_ERROR_USAGE, "`kernel`");
    FAILS(tile_device_count(NULL, &error), TILE_ERROR_USAGE, "`count`");
    FAILS(tile_function_query(NULL, TILE_FUNCTION_ARCH, &value, &error), TILE_ERROR_USAGE, "NULL");
    FAILS(tile_function_query(&value, 99, &value, &error), TILE_ERROR_USAGE, "99");
    FAILS(tile_copy_to_host(NULL, &value, 4, &error), TILE_ERROR_USAGE, "`host_data`");
    FAILS(tile_copy_to_device(NULL, &value, 4, &error), TILE_ERROR_USAGE, "`device_data`");
    EXPECT(!tile_module_open("no/such.tile", NULL, NULL));
    EXPECT(!tile_kernel_name(NULL) && !tile_kernel_param(NULL, 0) && !tile_kernel_static(NULL, 0));
    EXPECT(!tile_module_kernel_name(NULL, 0) && !tile_type_name(99) && !tile_type_size(-1));
    tile_module_close(NULL);

    TileModule *module = open_as(FROM_PTX, scale_source);
    FAILS(tile_launch(only_kernel(module), NULL, 2, NULL, &error), TILE_ERROR_USAGE, "`args`");
    FAILS(tile_interpret(only_kernel(module), NULL, 0, NULL, NULL, &error), TILE_ERROR_USAGE,
          "needs source");
    EXPECT(tile_launch(only_kernel(module), NULL, 0, NULL, NULL) == TILE_ERROR_ARGUMENT);
    tile_module_close(module);
}

TEST(module_options_can_grow)
{
    struct {
        TileOptions known;
        size_t later;
    } newer = {.known.size = sizeof newer};
    size_t older = sizeof older;
    TileModule *modules[] = {open_with(scale_source, &newer.known),
                             open_with(scale_source, (const void *)&older)};
    EXPECT(modules[0] && modules[1]);
    tile_module_close(modules[0]);
    tile_module_close(modules[1]);
    newer.later = 1;
    FAILS_NULL(open_with(scale_source, &newer.known), TILE_ERROR_USAGE, "does not know");
    FAILS_NULL(open_with(scale_source, &(TileOptions){0}), TILE_ERROR_USAGE, "sizeof");
    FAILS_NULL(open_with(scale_source, &(TileOptions){sizeof(TileOptions), .arch = "sm_75"}),
               TILE_ERROR_USAGE, "sm_75", "sm_90a");
    FAILS_NULL(
        open_with(scale_source, &(TileOptions){sizeof(TileOptions), DEFINES("N"), .flags = 0}),
        TILE_ERROR_USAGE, "NAME=VALUE");
    FAILS_NULL(
        open_with(two_kernels, &(TileOptions){sizeof(TileOptions), DEFINES("Q=1"), .flags = 0}),
        TILE_ERROR_NOT_FOUND, "`Q`", "V, W, T");
}

TEST(shipped_kernels_are_found_by_name)
{
    const char *name, *previous = "";
    for (size_t i = 0; (name = tile_shipped_kernel_name(i)); i++, previous = name) {
        TileModule *module = tile_module_open_shipped(name, NULL, NULL);
        EXPECT(strcmp(previous, name) < 0 && tile_module_kernel(module, name, NULL));
        tile_module_close(module);
    }
    EXPECT(*previous && !tile_shipped_kernel_name(SIZE_MAX));
    FAILS_NULL(tile_module_open_shipped("sofmax", NULL, &error), TILE_ERROR_NOT_FOUND, "softmax");
    FAILS_NULL(tile_module_open_shipped(NULL, NULL, &error), TILE_ERROR_USAGE, "name");
    FAILS_NULL(open_with(scale_source, &(TileOptions){sizeof(TileOptions), .import_dir_count = 1}),
               TILE_ERROR_USAGE, "imports");
}

TEST(module_lists_its_kernels_and_parameters)
{
    for (Form form = 0; form < FORM_COUNT; form++) {
        TileModule *module = open_as(form, two_kernels);
        EXPECT(!strcmp(tile_module_kernel_name(module, 1), "other"));
        EXPECT(!tile_module_kernel_name(module, 2));
        FAILS_NULL(tile_module_kernel(module, NULL, &error), TILE_ERROR_NOT_FOUND, "fill, other");
        FAILS_NULL(tile_module_kernel(module, "k", &error), TILE_ERROR_NOT_FOUND, "`k`", "fill");
        const TileKernel *other = tile_module_kernel(module, "other", &error);
        const TileParam *x = tile_kernel_param(other, 0), *z = tile_kernel_param(other, 1),
                        *w = tile_kernel_param(other, 2);
        EXPECT(!strcmp(x->name, "x") && x->kind == TILE_PARAM_IN && x->type == TILE_NO_TYPE);
        EXPECT(z->kind == TILE_PARAM_INOUT && z->type == TILE_U8 && z->rank == 2 && !z->optional);
        EXPECT(w->type == TILE_F16 && w->rank == 0 && w->optional && !tile_kernel_param(other, 3));
        EXPECT(!strcmp(tile_kernel_static(other, 0)->name, "T"));
        EXPECT(!tile_kernel_static(other, 0)->values && !tile_kernel_static(other, 1));
        char *summary = module_describe(module, &error);
        EXPECT(summary && strstr(summary, "kernel fill: 6 variants") && strstr(summary, "V=4096"));
        free(summary);
        tile_module_close(module);
    }
}

static void expect_fill(TileKernel *kernel, float first, float second)
{
    float *y = device_ramp(0, 2);
    OK(tile_launch(kernel, ARGS(tile_array_1d(y, TILE_F32, 2)), NULL, &error));
    EXPECT(read_float(y, 0) == first && read_float(y, 1) == second);
}

TEST(module_statics_are_fixed_in_a_new_handle)
{
    for (Form form = 0; form < FORM_COUNT; form++) {
        TileModule *module = open_as(form, two_kernels);
        TileKernel *fill = tile_module_kernel(module, "fill", &error);
        TileKernel *big = tile_kernel_fix(fill, DEFINES("V=0x1_000"), &error);
        TileKernel *both = tile_kernel_fix(big, DEFINES("W=0.00001", "V=2"), &error);
        EXPECT(both && both == tile_kernel_fix(fill, DEFINES("V=2", "W=0.00001"), &error));
        EXPECT(!strcmp(tile_kernel_static(both, 0)->values, "2"));
        EXPECT(tile_kernel_fix(fill, NULL, 0, &error) == fill);
        expect_fill(big, 4096 * 4, 0.5F);
        expect_fill(both, 8, 1e-5F);
        expect_fill(fill, 4, 0.5F);
        FAILS_NULL(tile_kernel_fix(fill, DEFINES("T=f32"), &error), TILE_ERROR_NOT_FOUND,
                   "fill: ", "`T`", "V, W");
        if (form == FROM_PTX)
            FAILS_NULL(tile_kernel_fix(fill, DEFINES("V=3"), &error), TILE_ERROR_NOT_FOUND, "V=3",
                       "1, 2, 4096");
        else
            expect_fill(tile_kernel_fix(fill, DEFINES("V=3"), &error), 12, 0.5F);
        tile_module_close(module);
    }
}

TEST(module_bodies_are_checked_when_they_run)
{
    TileModule *module = open_text("kernel k(y: out f32[1]) grid(1) {\n  store(y[0], oops);\n}\n");
    float host, *y = device_ramp(0, 1);
    FAILS(tile_launch(only_kernel(module), ARGS(tile_array_1d(y, TILE_F32, 1)), NULL, &error),
          TILE_ERROR_COMPILE, "oops");
    EXPECT(strstr(error.message, "test.tile:2:15: error: ") == error.message);
    FAILS(tile_interpret(only_kernel(module), ARGS(tile_array_1d(&host, TILE_F32, 1)), NULL, NULL,
                         &error),
          TILE_ERROR_COMPILE, "test.tile:2:15: error: ");
    tile_module_close(module);
    FAILS_NULL(open_with("kernel k(", NULL), TILE_ERROR_COMPILE, "test.tile:1:");
}

TEST(module_error_that_is_too_long_says_so)
{
    static char path[20001];
    for (int shift = 0; shift < 3; shift++) {
        memset(path, 'a', 3);
        for (size_t at = shift; at + 3 < sizeof path; at += 3)
            memcpy(path + at, "\xe2\x82\xac", sizeof "\xe2\x82\xac");
        FAILS_NULL(tile_module_open(path, NULL, &error), TILE_ERROR_FILE, "is cut here]");
        int leads = 0, followers = 0;
        for (const char *at = error.message; *at; at++) {
            leads += (*at & 0xc0) == 0xc0;
            followers += (*at & 0xc0) == 0x80;
        }
        EXPECT(followers == 2 * leads);
    }
}

TEST(module_memory_functions)
{
    int count = 0;
    char bytes[4] = "abc";
    OK(tile_device_count(&count, &error));
    FAILS_NULL(tile_device_alloc(count, 4, &error), TILE_ERROR_NO_GPU, "GPU");
    FAILS_NULL(tile_device_alloc(-1, 4, &error), TILE_ERROR_NO_GPU, "GPU -1");
    FAILS_NULL(tile_device_alloc(0, (size_t)1 << 46, &error), TILE_ERROR_DEVICE_MEMORY,
               "70368744177664 bytes", "CUDA_ERROR_OUT_OF_MEMORY");
    char *nothing = tile_device_alloc(0, 0, &error), *data = tile_device_alloc(0, 4, &error);
    EXPECT(nothing && data);
    OK(tile_copy_to_host(bytes, data, 4, &error));
    EXPECT(!memcmp(bytes, "\0\0\0", 4));
    FAILS(tile_copy_to_device(data + 1, bytes, 4, &error), TILE_ERROR_ARGUMENT, "too short");
    FAILS(tile_device_free(bytes, &error), TILE_ERROR_ARGUMENT, "host memory");
    FAILS(tile_device_free(data + 1, &error), TILE_ERROR_ARGUMENT, "not the start");
    OK(tile_device_free(data, &error));
    OK(tile_device_free(nothing, &error));
    OK(tile_device_free(NULL, &error));
    EXPECT(!current_context());
}

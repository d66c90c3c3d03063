/* What has been released goes on working: modules that an earlier tilec wrote, and the layouts and
 * numbers that callers have compiled into their programs. */
#include "tests/runtime/harness.h"

#define AT(type, member, offset) _Static_assert(offsetof(type, member) == (offset), #member)

AT(TileError, driver_code, 4);
AT(TileError, message, 64);
AT(TileArg, type, 4);
AT(TileArg, rank, 8);
AT(TileArg, value, 32);
AT(TileArg, extents, 40);
AT(TileArg, strides, 88);
AT(TileOptions, defines, 8);
AT(TileOptions, define_count, 16);
AT(TileOptions, arch, 24);
AT(TileOptions, flags, 32);
AT(TileOptions, import_dirs, 40);
AT(TileOptions, import_dir_count, 48);
AT(TileParam, kind, 8);
AT(TileParam, type, 12);
AT(TileParam, rank, 16);
AT(TileParam, optional, 20);
AT(TileParam, extents, 24);
AT(TileStatic, values, 8);
AT(TileTrial, statics, 16);
AT(TileTrial, status, 24);
AT(TileTrial, skipped, 32);
AT(TileTrial, seconds, 40);

enum { ROWS = 3, WIDTH = 40 };

TEST(kept_types_have_their_numbers)
{
    static const char *const names[] = {"bool", "i8",  "u8",  "i16", "u16",  "i32",  "u32",
                                        "i64",  "u64", "f32", "f16", "bf16", "e4m3", "e5m2"};
    for (int i = 0; i < COUNT_OF(names); i++)
        EXPECT(strcmp(tile_type_name(1 + i), names[i]) == 0);
}

static TileModule *open_kept(const char *path)
{
    TileModule *module = tile_module_open(path, NULL, &error);
    EXPECT(module);
    TileArg args[] = {tile_array_2d(NULL, TILE_F32, ROWS, 2L * WIDTH), tile_none()};
    OK(tile_kernel_infer(only_kernel(module), args, 2, &error));
    EXPECT(args[1].type == TILE_F32 && args[1].extents[0] == ROWS && args[1].extents[1] == WIDTH);
    args[0].extents[1] = 130;
    args[1] = tile_none();
    FAILS(tile_kernel_infer(only_kernel(module), args, 2, &error), TILE_ERROR_ARGUMENT, "too wide",
          "d = 65");
    return module;
}

/* Each step takes another entry: aligned, only contiguous, and strided. */
static void run_kept(TileModule *module)
{
    TileKernel *affine = only_kernel(module);
    float *ramp = device_ramp(0, 1024), *y = device_ramp(0, 1024);
    for (int step = 0; step < 3; step++) {
        int64_t stride = step == 2 ? 2 : 1, shift = step > 0;
        TileArg in = tile_array(ramp + shift, TILE_F32, 2, (int64_t[]){ROWS, 2L * WIDTH},
                                (int64_t[]){stride * 2 * WIDTH, stride});
        TileArg out = tile_array_2d(y + shift, TILE_F32, ROWS, WIDTH);
        float last = (float)(shift + stride * (ROWS * 2 * WIDTH - 1));
        OK(tile_launch(affine, ARGS(in, out), NULL, &error));
        OK(tile_launch(
            affine, ARGS(in, out, tile_array_1d(ramp, TILE_F32, WIDTH), tile_float(2), tile_int(1)),
            NULL, &error));
        EXPECT(read_float(y + shift, ROWS * WIDTH - 1) == 3 * last);
        EXPECT(read_float(y + shift, 1) == 2 * (shift + stride * (WIDTH + 1)) + 1);
        OK(tile_launch(affine, ARGS(in, out, tile_none(), tile_float(-1), tile_int(2)), NULL,
                       &error));
        FAILS(tile_synchronize(module, NULL, &error), TILE_ERROR_ASSERT,
              "version1.tile:9:", "block (0, 0, 0)", "must be positive");
    }
    tile_module_close(module);
}

TEST(kept_source_runs)
{
    run_kept(open_kept("tests/runtime/kept/version1.tile"));
}

TEST(kept_ptx_runs)
{
    run_kept(open_kept("tests/runtime/kept/version1.ptx"));
}

TEST(kept_cubin_opens_only_whole)
{
    size_t size;
    char *bytes = read_whole("tests/runtime/kept/version1.cubin", &size);
    TileModule *module = open_kept("tests/runtime/kept/version1.cubin");
    EXPECT(strcmp(module->image.arch.name, "sm_90") == 0);
    tile_module_close(module);
    for (size_t cut = 1; cut < size; cut += 211)
        FAILS_NULL(tile_module_open_memory(bytes, size - cut, "cut.cubin", NULL, &error),
                   TILE_ERROR_MODULE, "cut.cubin: ");
    free(bytes);
}

TEST(kept_cubin_runs)
{
    DeviceInfo info;
    OK(device_info(0, &info, &error));
    if (simulator() || info.capability != 90)
        skip("a cubin runs only on the GPU that it is for, and not on the simulator");
    run_kept(open_kept("tests/runtime/kept/version1.cubin"));
}

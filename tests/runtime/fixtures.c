/* The kernels and arrays that harness.h offers. */
#include "tests/runtime/harness.h"

enum { SCALE_COUNT = 300 };

const char scale_source[] = "kernel scale(x: f32[n], y: out f32[n], factor: f32 = 2)\n"
                            "    grid(cdiv(n, 128)) hint(warps = 1)\n"
                            "{\n"
                            "    let i = bid(0) * 128;\n"
                            "    store(y[i +: 128], load(x[i +: 128]) * factor);\n"
                            "}\n";

char *compile_to_ptx(const char *source, const char *arch)
{
    TileOptions options = {.size = sizeof options, .arch = arch};
    TileModule *module =
        tile_module_open_memory(source, strlen(source), "test.tile", &options, &error);
    Build build;
    EXPECT(module);
    OK(module_build(module, &(BuildOptions){0}, &build, &error));
    char *ptx = strdup(build.text);
    build_release(&build);
    tile_module_close(module);
    return ptx;
}

TileModule *open_text(const char *text)
{
    TileModule *module = tile_module_open_memory(text, strlen(text), "test.tile", NULL, &error);
    EXPECT(module);
    return module;
}

TileModule *open_as(Form form, const char *source)
{
    char *ptx = form == FROM_PTX ? compile_to_ptx(source, NULL) : NULL;
    TileModule *module = open_text(ptx ? ptx : source);
    free(ptx);
    return module;
}

TileKernel *only_kernel(TileModule *module)
{
    TileKernel *kernel = tile_module_kernel(module, NULL, &error);
    EXPECT(kernel);
    return kernel;
}

const Loaded *last_loaded(const TileModule *module)
{
    return atomic_load(&module->states)->all;
}

int count_loaded(const TileModule *module)
{
    int count = 0;
    for (const Loaded *at = last_loaded(module); at; at = at->next_of_context)
        count++;
    return count;
}

char *read_whole(const char *path, size_t *size)
{
    enum { MOST = 1 << 20 };
    FILE *file = fopen(path, "rb");
    char *bytes = calloc(MOST, 1);
    EXPECT(file && bytes);
    size_t count = fread(bytes, 1, MOST - 1, file);
    EXPECT(feof(file) && fclose(file) == 0);
    if (size)
        *size = count;
    return bytes;
}

char *replaced(const char *text, const char *from, const char *to)
{
    char *result = NULL;
    size_t size;
    FILE *out = open_memstream(&result, &size);
    EXPECT(out && strstr(text, from));
    for (const char *at; (at = strstr(text, from)); text = at + strlen(from))
        fprintf(out, "%.*s%s", (int)(at - text), text, to);
    fputs(text, out);
    fclose(out);
    return result;
}

float *device_ramp(int device, size_t count)
{
    float *host = malloc(count * sizeof *host);
    float *data = tile_device_alloc(device, count * sizeof *data, &error);
    EXPECT(host && data);
    for (size_t i = 0; i < count; i++)
        host[i] = (float)i;
    OK(tile_copy_to_device(data, host, count * sizeof *host, &error));
    free(host);
    return data;
}

float read_float(const float *device_data, size_t index)
{
    float value;
    OK(tile_copy_to_host(&value, device_data + index, sizeof value, &error));
    return value;
}

static TileStatus launch_scale(TileModule *module, const float *x, float *y, void *stream)
{
    return tile_launch(
        only_kernel(module),
        ARGS(tile_array_1d(x, TILE_F32, SCALE_COUNT), tile_array_1d(y, TILE_F32, SCALE_COUNT)),
        stream, &error);
}

void expect_scale_works(TileModule *module, int device, void *stream)
{
    float *x = device_ramp(device, SCALE_COUNT), *y = device_ramp(device, SCALE_COUNT);
    float result[SCALE_COUNT];
    OK(launch_scale(module, x, y, stream));
    EXPECT(error.code == TILE_OK && !error.message[0]);
    OK(tile_synchronize(module, stream, &error));
    OK(tile_copy_to_host(result, y, sizeof result, &error));
    for (int i = 0; i < SCALE_COUNT; i++)
        EXPECT(result[i] == 2.0F * (float)i);
    OK(tile_device_free(x, &error));
    OK(tile_device_free(y, &error));
}

TileStatus try_scale(TileModule *module)
{
    float *x = device_ramp(0, SCALE_COUNT), *y = device_ramp(0, SCALE_COUNT);
    TileStatus status = launch_scale(module, x, y, NULL);
    tile_synchronize(module, NULL, NULL);
    tile_device_free(x, NULL);
    tile_device_free(y, NULL);
    return status;
}

/* The module reader. An input that starts with a zero byte is a description's pool, and is given a
 * good header, since no fuzzer would guess a checksum; any other is a whole file. What opens is
 * then used as far as it can be without a GPU. */
#include "runtime/module.h"
#include "runtime/internal.h"

#include <stdlib.h>

static void bind_to(const TileKernel *kernel, const KernelVariant *variant, int64_t number)
{
    const Signature *signature = variant->signature;
    const int64_t extents[MAX_RANK] = {number, number, number, number, number, number};
    TileArg args[MAX_PARAMS];
    Arguments arguments;
    TileError error;
    Call call = {.num_sms = 1};
    Facts facts;
    int64_t blocks;
    for (int i = 0; i < signature->param_count; i++) {
        const Param *param = &signature->params[i];
        args[i] = param->kind == PARAM_SCALAR ? tile_int(number)
                  : param->absent             ? tile_none()
                                  : tile_array((void *)4096, type_of_elem(param->elem), param->rank,
                                               extents, NULL);
    }
    if (!read_arguments(&arguments, kernel->params, kernel->param_count, args, kernel->param_count,
                        false, &error) &&
        !bind_arguments(signature, &arguments, &call).kind) {
        count_blocks(&call, &blocks, &error);
        ArrayUses uses = {0};
        memset(uses.axes, AXIS_MAJOR, sizeof uses.axes);
        facts_of_call(signature, &uses, &arguments, &call, &facts);
        if (!facts_hold(&facts, signature, &arguments, &call, NULL))
            abort();
        for (int i = 0; i < variant->entry_count; i++)
            facts_hold(&variant->entries[i].facts, signature, &arguments, &call, &(TextBuffer){0});
    }
    for (int i = 0; i < signature->param_count; i++)
        if (signature->params[i].kind == PARAM_OUT || (number == 1 && i == 0))
            args[i] = tile_none();
    free(tile_kernel_explain((TileKernel *)kernel, args, kernel->param_count, TILE_NO_DEVICE,
                             &error));
    tile_kernel_infer((TileKernel *)kernel, args, kernel->param_count, &error);
}

static void cut(Context *c, void *data)
{
    const Image *image = data;
    const KernelVariant *variant = image->description.kernels->variants;
    for (int i = 0; i < MIN(variant->entry_count, 4); i++)
        cut_entry(c, image, variant->entries[i].name);
}

static void use(TileModule *module)
{
    static const int64_t numbers[] = {0, 1, 48, 1LL << 40};
    Context c = {0};
    free(module_describe(module, NULL));
    for (int i = 0; i < MIN(module->kernel_count, 4); i++) {
        TileKernel *kernel = &module->kernels[i];
        const VariantList *list = kernel->compiled;
        for (int j = 0; j < MIN(list->count, 4) * COUNT_OF(numbers); j++)
            bind_to(kernel, list->items[j / COUNT_OF(numbers)], numbers[j % COUNT_OF(numbers)]);
        tile_kernel_fix(kernel, (const char *const[]){"V=1,0.5,f32"}, 1, &(TileError){0});
    }
    if (module->kernel_count && module->image.kind == IMAGE_PTX)
        protect(&c, cut, &module->image);
    arena_release(&c.arena);
}

static Text wrap(Context *c, const uint8_t *pool, size_t size)
{
    const uint32_t header[] = {FORMAT_VERSION, (uint32_t)size, description_checksum(pool, size)};
    Text description = {.c = c}, file = {.c = c};
    text_put(&description, DESCRIPTION_MAGIC);
    text_put_bytes(&description, (const char *)header, sizeof header);
    text_put_bytes(&description, (const char *)pool, size);
    text_put(&file, ".version 8.4\n.target sm_90\n");
    write_description(&file, description);
    return file;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Context c = {0};
    TileError error;
    Text file = {.data = (char *)data, .length = size};
    if (size && data[0] == 0)
        file = wrap(&c, data + 1, size - 1);
    TileModule *module = tile_module_open_memory(file.data, file.length, "fuzz.ptx", NULL, &error);
    if (module)
        use(module);
    else if (error.code != TILE_ERROR_MODULE)
        abort();
    tile_module_close(module);
    arena_release(&c.arena);
    return 0;
}

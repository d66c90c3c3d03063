/* Finding the shipped kernels by name. */
#include "frontend/shipped.h"
#include "runtime/error.h"
#include "runtime/internal.h"

const char *tile_shipped_kernel_name(size_t index)
{
    const ShippedKernel *kernel = shipped_kernels;
    for (; kernel->name && index; index--)
        kernel++;
    return kernel->name;
}

const char *shipped_kernel_file(size_t index, const char **text)
{
    *text = shipped_kernels[index].file->text;
    return shipped_kernels[index].file->path;
}

TileModule *tile_module_open_shipped(const char *name, const TileOptions *options, TileError *error)
{
    if (!name) {
        error_null(error, __func__, "name");
        return NULL;
    }
    for (const ShippedKernel *kernel = shipped_kernels; kernel->name; kernel++) {
        const ShippedFile *file = kernel->file;
        if (strcmp(kernel->name, name) == 0)
            return module_open_with(file->text, file->size, file->path, options, NULL, error);
    }
    error_set(error, TILE_ERROR_NOT_FOUND, "no shipped kernel is named `%.200s`; there are", name);
    for (const ShippedKernel *kernel = shipped_kernels; kernel->name; kernel++)
        error_append(error, "%s %s", kernel == shipped_kernels ? "" : ",", kernel->name);
    return NULL;
}

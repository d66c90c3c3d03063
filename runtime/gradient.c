/* The handles of gradients. From source, a gradient is one more kernel of the module, which is made
 * when it is first asked for. A compiled module has it under its name, or not at all. */
#include "runtime/module.h"

#include "runtime/formatting.h"
#include "runtime/internal.h"

struct DerivedKernel {
    const DerivedKernel *next;
    const char *origin; /* the name of the kernel that it is the gradient of */
    KernelOutline outline;
    TileKernel kernel;
};

static const DerivedKernel *derived_at(const TileModule *module, int index)
{
    const DerivedKernel *at = atomic_load(&module->gradients);
    while (at->kernel.index != index)
        at = at->next;
    return at;
}

TileKernel *kernel_at(const TileModule *module, int index)
{
    return index < module->kernel_count ? &module->kernels[index]
                                        : (TileKernel *)&derived_at(module, index)->kernel;
}

typedef struct {
    TileKernel *forward;
    int count, wanted[MAX_PARAMS];
    const char *name;
    const char **defines; /* those that `forward` has beyond the module's */
    TileKernel *found;
} Request;

static TileStatus add_wanted(Request *r, const char *name, TileError *error)
{
    const TileKernel *kernel = r->forward;
    TextBuffer names = {0};
    for (int i = 0; i < kernel->param_count; i++) {
        const TileParam *param = &kernel->params[i];
        if (is_written(param) || (param->type && !elem_is_float(elem_of_type(param->type))))
            continue;
        buffer_add_once(&names, param->name);
        if (!name || strcmp(name, param->name) != 0)
            continue;
        for (int j = 0; j < r->count; j++)
            if (r->wanted[j] == i)
                return error_set(error, TILE_ERROR_USAGE, "`%s` is named twice", name);
        r->wanted[r->count++] = i;
        return TILE_OK;
    }
    return error_set(error, TILE_ERROR_NOT_FOUND,
                     "a gradient is of floats that the kernel only reads, and `%s` is not among "
                     "those; it has %s",
                     name ? name : "NULL", names.length ? names.text : "none");
}

static void spell_request(Context *c, void *data)
{
    Request *r = data;
    const TileKernel *kernel = r->forward;
    r->name = format_string(c, "%s_grad", kernel->name);
    for (int i = 0; i < r->count; i++)
        r->name = format_string(c, "%s_%s", r->name, kernel->params[r->wanted[i]].name);
    r->defines = NEW_ARRAY(c, const char *, kernel->defines.count);
    for (int i = 0; i < kernel->defines.count; i++)
        r->defines[i] = format_string(c, "%s=%s", kernel->defines.items[i].name,
                                      kernel->defines.items[i].values);
}

/* The name alone would take `x_w` for `x` and `w`. */
static bool answers(const TileKernel *kernel, const Request *r)
{
    bool same = strcmp(kernel->name, r->name) == 0 && kernel->param_count > r->count;
    for (int i = 0; same && i < r->count; i++) {
        const char *name = kernel->params[kernel->param_count - r->count + i].name;
        same =
            strncmp(name, "d_", 2) == 0 && !strcmp(name + 2, r->forward->params[r->wanted[i]].name);
    }
    return same;
}

static void find_or_derive(Context *c, void *data)
{
    Request *r = data;
    TileModule *module = r->forward->module;
    const DerivedKernel *newest = atomic_load(&module->gradients);
    for (const DerivedKernel *at = newest; at; at = at->next)
        if (answers(&at->kernel, r)) {
            r->found = (TileKernel *)&at->kernel;
            return;
        }
    DerivedKernel *derived = NEW(c, DerivedKernel);
    derived->next = newest;
    derived->origin = r->forward->name;
    derived->outline = outline_gradient(c, r->forward->outline, format_string(c, "%s", r->name),
                                        r->wanted, r->count);
    r->found = &derived->kernel;
    r->found->outline = &derived->outline;
    init_kernel(c, r->found, module, newest ? newest->kernel.index + 1 : module->kernel_count,
                module->defines);
    atomic_store(&module->gradients, derived);
}

static TileStatus find_gradient(Request *r, TileError *error)
{
    TileModule *module = r->forward->module;
    if (module->program) {
        lock_acquire(&module->lock);
        TileStatus status = module_attempt(module, find_or_derive, r, error);
        lock_release(&module->lock);
        return status;
    }
    for (r->found = module->kernels; r->found < module->kernels + module->kernel_count; r->found++)
        if (answers(r->found, r))
            return TILE_OK;
    return error_set(error, TILE_ERROR_NOT_FOUND,
                     "%s has no gradient `%s`\ncompile it with that --grad, or open its source",
                     module->name, r->name);
}

static TileStatus make_gradient(Context *c, Request *r, const char *const *names, size_t count,
                                TileError *error)
{
    const TileKernel *kernel = r->forward;
    if (!count || !names)
        return error_set(error, TILE_ERROR_USAGE, "name the parameters to take the gradient of");
    if (kernel->outline && kernel->outline->derivation)
        return error_set(error, TILE_ERROR_USAGE, "a gradient has no gradient of its own");
    for (size_t i = 0; i < count; i++)
        TRY(add_wanted(r, names[i], error));
    TRY(attempt(c, spell_request, r, error));
    TRY(find_gradient(r, error));
    int shared = kernel->module->defines.count;
    return fix_kernel(r->found, r->defines + shared, kernel->defines.count - shared, &r->found,
                      error);
}

TileKernel *tile_kernel_grad(TileKernel *kernel, const char *const *names, size_t count,
                             TileError *error)
{
    if (!kernel) {
        error_null(error, __func__, "kernel");
        return NULL;
    }
    Context c = {0};
    Request request = {.forward = kernel};
    TileStatus status = make_gradient(&c, &request, names, count, error);
    arena_release(&c.arena);
    return error_conclude(error, status, kernel->name) ? NULL : request.found;
}

const char *kernel_origin(const TileKernel *kernel)
{
    const TileModule *module = kernel->module;
    return kernel->index < module->kernel_count ? NULL : derived_at(module, kernel->index)->origin;
}

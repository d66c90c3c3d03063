/* The handles of gradients. From source, a gradient is one more kernel of the module, which is made
 * when it is first asked for. A compiled module has it under its name, or not at all.
 *
 * One launch has one grid, and the gradients of a product's two operands want different ones. So a
 * variant may write only some of its results, and is followed by the gradient of the *rest*. */
#include "runtime/module.h"

#include "runtime/formatting.h"
#include "runtime/internal.h"

struct DerivedKernel {
    const DerivedKernel *next;
    KernelOutline outline;
    TileKernel kernel;
};

TileKernel *kernel_at(const TileModule *module, int index)
{
    if (index < module->kernel_count)
        return &module->kernels[index];
    const DerivedKernel *at = atomic_load(&module->gradients);
    while (at->kernel.index != index)
        at = at->next;
    return (TileKernel *)&at->kernel;
}

typedef struct {
    const TileKernel *forward;
    Defines fixed;
    int count, wanted[MAX_PARAMS];
    const char *name;
    const char **defines; /* `fixed`, as text */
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
    r->defines = NEW_ARRAY(c, const char *, r->fixed.count);
    for (int i = 0; i < r->fixed.count; i++)
        r->defines[i] = format_string(c, "%s=%s", r->fixed.items[i].name, r->fixed.items[i].values);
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

static TileStatus make_gradient(Request *r, const char *const *names, size_t count,
                                TileError *error)
{
    for (size_t i = 0; i < count; i++)
        TRY(add_wanted(r, names[i], error));
    Context c = {0};
    int shared = r->forward->module->defines.count;
    TileStatus status = attempt(&c, spell_request, r, error);
    if (!status)
        status = find_gradient(r, error);
    if (!status)
        status =
            fix_kernel(r->found, r->defines + shared, r->fixed.count - shared, &r->found, error);
    arena_release(&c.arena);
    return status;
}

TileKernel *tile_kernel_grad(TileKernel *kernel, const char *const *names, size_t count,
                             TileError *error)
{
    if (!kernel) {
        error_null(error, __func__, "kernel");
        return NULL;
    }
    Request request = {kernel, .fixed = kernel->defines};
    TileStatus status =
        !count || !names
            ? error_set(error, TILE_ERROR_USAGE, "name the parameters to take the gradient of")
        : kernel_origin(kernel)
            ? error_set(error, TILE_ERROR_USAGE, "a gradient has no gradient of its own")
            : make_gradient(&request, names, count, error);
    return error_conclude(error, status, kernel->name) ? NULL : request.found;
}

/* By the name, which is all that a compiled module has. NULL if there is none. */
static const TileKernel *forward_of(const TileKernel *gradient)
{
    const TileModule *module = gradient->module;
    size_t length = strlen(gradient->name) - strlen("_grad");
    for (int i = 0; i < gradient->param_count; i++)
        if (gradient->params[i].kind == TILE_PARAM_OUT)
            length -= strlen(gradient->params[i].name) - strlen("d");
    for (const TileKernel *at = module->kernels; at < module->kernels + module->kernel_count; at++)
        if (strlen(at->name) == length && strncmp(at->name, gradient->name, length) == 0)
            return at;
    return NULL;
}

const char *kernel_origin(const TileKernel *kernel)
{
    return kernel->index < kernel->module->kernel_count ? NULL : forward_of(kernel)->name;
}

TileStatus find_rest(const TileKernel *kernel, const Signature *signature, TileKernel **rest,
                     TileError *error)
{
    const char *names[MAX_PARAMS];
    size_t count = 0;
    *rest = NULL;
    for (int i = 0; is_gradient(signature) && i < signature->param_count; i++) {
        const Param *param = &signature->params[i];
        if (param->kind == PARAM_OUT && !param->formula && strncmp(param->name, "d_", 2) == 0)
            names[count++] = param->name + 2;
    }
    if (!count)
        return TILE_OK;
    Request request = {forward_of(kernel), .fixed = kernel->defines};
    if (!request.forward)
        return error_set(error, TILE_ERROR_MODULE,
                         "%s lacks the kernel that this is the gradient of", kernel->module->name);
    TRY(make_gradient(&request, names, count, error));
    *rest = request.found;
    return TILE_OK;
}

void arguments_of_rest(const Arguments *arguments, const TileKernel *rest, TileArg *args)
{
    int count = 0;
    for (int i = 0; i < arguments->count && count < rest->param_count; i++)
        if (strcmp(arguments->params[i].name, rest->params[count].name) == 0)
            args[count++] = arguments->args[i].given ? arguments->passed[i] : tile_none();
    while (count < rest->param_count)
        args[count++] = tile_none();
}

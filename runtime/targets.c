/* The targets that a user names, and the choice among those that a compiled module has code for. */
#include "runtime/module.h"

#include "runtime/formatting.h"
#include "runtime/internal.h"

TileStatus check_arch(const char *arch, TileError *error)
{
    TextBuffer names = {0};
    if (target_named(arch))
        return TILE_OK;
    for (const Target *target = targets; target->name; target++)
        buffer_add_once(&names, target->name);
    return error_set(error, TILE_ERROR_USAGE, "there is no architecture `%s`; there are %s%s", arch,
                     names.text,
                     strchr(arch, ',') ? "\nonly compiling to a file takes several" : "");
}

TileStatus read_arches(const char *list, Arches *arches, TileError *error)
{
    bool is_named[COUNT_OF(arches->names)] = {0};
    do {
        TextBuffer name = {0};
        list += strspn(list, " ");
        buffer_printf(&name, "%.*s", (int)strcspn(list, ","), list);
        TRY(check_arch(name.text, error));
        is_named[target_named(name.text) - targets] = true;
        list += strcspn(list, ",");
    } while (*list++);
    arches->count = 0;
    for (int i = 0; targets[i].name; i++)
        if (is_named[i])
            arches->names[arches->count++] = targets[i].name;
    return TILE_OK;
}

/* PTX for a target past the GPU's best is too new for its driver. */
static bool runs_on(const Image *part, const Limits *limits)
{
    const Target *target = part->kind == IMAGE_PTX ? target_named(part->arch.name) : NULL;
    if (limits && limits->target && target && target > limits->target)
        return false;
    return arch_runs_on(&part->arch, limits ? limits->capability : default_target()->capability);
}

/* A cubin does not say whether it is for sm_90 or for sm_90a, so there the later part is taken. */
static bool is_as_good(const Arch *arch, const Arch *other)
{
    return arch->capability != other->capability ? arch->capability > other->capability
                                                 : arch->reach >= other->reach;
}

const Image *best_part(const TileModule *module, const Limits *limits)
{
    const Image *best = NULL;
    for (const Image *part = &module->image; part; part = part->next) {
        if (module->target && strcmp(module->target->name, part->arch.name) == 0)
            return part;
        if (runs_on(part, limits) && (!best || is_as_good(&part->arch, &best->arch)))
            best = part;
    }
    return best ? best : &module->image;
}

TileKernel *kernel_for_gpu(TileKernel *kernel, const Limits *limits)
{
    const Image *part = best_part(kernel->module, limits);
    for (TileKernel *own = kernel->for_part; own; own = own->for_part)
        if (own->part == part)
            return own;
    return kernel;
}

/* Under --reproducible, `auto` values may not depend on the call or the card, and source must get
 * those that a compiled module would. So there is no search. The kernel's variants are settled
 * once, as the ones that a module would carry, and a call takes the first that it fits. */
#include "runtime/choose/ahead.h"

struct Settled {
    const Settled *next;
    const char *arch;
    VariantList list;
};

typedef struct {
    TileKernel *kernel;
    BackendOptions options;
    const Settled *found;
} Settling;

static void settle(Context *c, void *data)
{
    Settling *s = data;
    Cargo cargo = choose_cargo(c, s->kernel, &s->options, &(Text){.c = c});
    Settled *settled = NEW(c, Settled);
    settled->next = atomic_load(&s->kernel->settled);
    settled->arch = s->options.target.name;
    settled->list.count = cargo.count;
    settled->list.items = NEW_ARRAY(c, KernelVariant *, cargo.count);
    for (int i = 0; i < cargo.count; i++) {
        KernelVariant *variant = settled->list.items[i] = NEW(c, KernelVariant);
        variant->source = cargo.items[i].variant;
        variant->signature = &variant->source->signature;
    }
    atomic_store(&s->kernel->settled, s->found = settled);
}

static bool find_settled(Settling *s)
{
    s->found = atomic_load(&s->kernel->settled);
    while (s->found && s->found->arch != s->options.target.name)
        s->found = s->found->next;
    return s->found;
}

/* Fixes what -D must give ahead of time, and the types, so that no other type is planned for. */
static TileStatus close_kernel(TileKernel *kernel, const Signature *signature, TileKernel **closed,
                               TileError *error)
{
    const KernelOutline *outline = kernel->outline;
    *closed = kernel;
    for (int i = 0; i < signature->static_count; i++) {
        const StaticValue *value = &signature->statics[i];
        TextBuffer text = {0};
        const char *define = buffer_printf(&text, "%s=%s", value->name, value->text);
        if (outline->open >> i & 1 || (outline->listed >> i & 1 && value->kind == STATIC_TYPE))
            TRY(fix_kernel(*closed, &define, 1, closed, error));
    }
    return TILE_OK;
}

TileStatus choose_settled(TileKernel *kernel, Arguments *arguments, int num_sms,
                          const Limits *limits, Choice *choice, TileError *error)
{
    TileModule *module = kernel->module;
    TRY(choose_variant(kernel, arguments, num_sms, choice, error));
    if (!kernel->auto_count)
        return TILE_OK;
    bool has_target = limits && (module->target || limits->target);
    Settling s = {.options = backend_options(module, has_target ? limits : NULL)};
    s.options.target = *target_named(s.options.target.name);
    TRY(close_kernel(kernel, choice->variant->signature, &s.kernel, error));

    lock_acquire(&module->lock);
    TileStatus status = find_settled(&s) ? TILE_OK : module_attempt(module, settle, &s, error);
    if (!status)
        use_variant_list(kernel, &s.found->list);
    lock_release(&module->lock);
    TRY(status);
    const VariantList *list = &s.found->list;
    return search_list(list, arguments, choice)
               ? TILE_OK
               : explain_mismatch(list->items, list->count, arguments, num_sms, error);
}

/* A module in words, for `tilec info`. Variants that have the same parameters share a line. */
#include "runtime/internal.h"

#include "runtime/choose/ahead.h"
#include "runtime/formatting.h"

#include <stdlib.h>

typedef struct {
    const TileModule *module;
    const TileKernel *kernel;
    Text text;
    TextBuffer heading;
} Summary;

static void put_variant(Summary *s, const Signature *signature)
{
    TextBuffer heading = {0};
    buffer_printf(&heading, "  %s", signature->kernel);
    format_params(&heading, signature);
    for (int i = 0; i < signature->requirement_count; i++)
        buffer_printf(&heading, " require(%s)", signature->requirements[i].text);
    if (strcmp(heading.text, s->heading.text) != 0)
        text_printf(&s->text, "%s\n", heading.text);
    s->heading = heading;
    if (signature->static_count)
        text_printf(&s->text, "    %s\n", format_statics(&(TextBuffer){0}, signature));
}

static void put_title(Summary *s, int count)
{
    text_printf(&s->text, "kernel %s", s->kernel->name);
    if (s->module->image.next)
        text_printf(&s->text, " for %s", s->kernel->part->arch.name);
    text_printf(&s->text, ": %d variant%s\n", count, count == 1 ? "" : "s");
}

static void put_compiled_kernel(Summary *s)
{
    const VariantList *list = s->kernel->compiled;
    put_title(s, list ? list->count : 0);
    s->heading.text[0] = '\0';
    for (int i = 0; list && i < list->count; i++) {
        const KernelVariant *variant = list->items[i];
        put_variant(s, variant->signature);
        for (int j = 0; j < variant->entry_count; j++) {
            const Entry *entry = &variant->entries[j];
            text_printf(&s->text, "      entry %s: %s; assumes %s\n", entry->name,
                        format_launch(&(TextBuffer){0}, entry),
                        format_facts(&(TextBuffer){0}, variant->signature, &entry->facts));
        }
    }
}

/* Its ladders may come to a great many variants, so those of a compiled module stand for them. */
static void put_auto_kernel(Context *c, Summary *s)
{
    BackendOptions options = backend_options(s->module, NULL);
    Cargo cargo = choose_cargo(c, s->kernel, &options, &(Text){.c = c});
    TextBuffer names = {0};
    for (int i = 0; i < s->kernel->auto_count; i++)
        buffer_add_once(&names, s->kernel->autos[i].name);
    text_printf(&s->text, "kernel %s: each call chooses %s; a module for %s has %d variant%s\n",
                s->kernel->name, names.text, options.target.name, cargo.count,
                cargo.count == 1 ? "" : "s");
    for (int i = 0; i < cargo.count; i++)
        put_variant(s, &cargo.items[i].variant->signature);
}

static void put_source_kernel(Context *c, void *data)
{
    Summary *s = data;
    if (s->kernel->auto_count) {
        put_auto_kernel(c, s);
        return;
    }
    Variants variants = list_source_variants(c, s->kernel, NULL);
    put_title(s, variants.count);
    for (int i = 0; i < variants.count; i++)
        put_variant(s, &variants.items[i].signature);
}

/* With no arguments to take the open static parameters from, there is only the outline to show. */
static void put_open_kernel(Summary *s)
{
    const KernelOutline *outline = &s->module->program->kernels[s->kernel->index];
    text_printf(&s->text, "kernel %s: its variants depend on the arguments, or on -D\n  %s[",
                outline->name, outline->name);
    for (int i = 0; i < outline->static_count; i++)
        text_printf(&s->text, "%s%s", i ? ", " : "", outline->static_names[i]);
    text_put(&s->text, "](");
    for (int i = 0; i < outline->param_count; i++)
        text_printf(&s->text, "%s%s", i ? ", " : "", outline->params[i].name);
    text_put(&s->text, ")\n");
}

static void summarise(Context *c, void *data)
{
    Summary *s = data;
    const TileModule *module = s->module;
    if (module->program)
        text_printf(&s->text, "%s: source\n", module->name);
    else
        text_printf(&s->text, "%s: %s for %s%s\n", module->name,
                    module->image.kind == IMAGE_PTX ? "PTX" : "cubin", module->arches,
                    module->flags & TILE_REPRODUCIBLE ? ", reproducible" : "");
    for (const Image *part = &module->image; part; part = part->next) {
        const Target *target = target_named(part->arch.name);
        if (target && target->caveat)
            text_printf(&s->text, "%s: %s\n", target->name, target->caveat);
    }
    for (int i = 0; i < module->kernel_count; i++) {
        s->kernel = &module->kernels[i];
        if (!module->program) {
            for (s->kernel = s->kernel->for_part ? s->kernel->for_part : s->kernel; s->kernel;
                 s->kernel = s->kernel->for_part)
                put_compiled_kernel(s);
            continue;
        }
        Failure failure = protect(c, put_source_kernel, s);
        if (failure && (failure != FAILURE_SOURCE || !module->program->kernels[i].open))
            unwind(c, failure);
        forget_failure(c);
        if (failure)
            put_open_kernel(s);
    }
}

char *module_describe(TileModule *module, TileError *error)
{
    Context c = {.color = module->flags & TILE_COLOR};
    Summary summary = {.module = module, .text.c = &c};
    char *text = NULL;
    if (attempt(&c, summarise, &summary, error) == TILE_OK) {
        text = malloc(summary.text.length + 1);
        if (text)
            memcpy(text, summary.text.data, summary.text.length + 1);
        text ? error_clear(error) : error_no_memory(error);
    }
    arena_release(&c.arena);
    return text;
}

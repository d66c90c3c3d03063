/* The back end from outside: plan, lower, and wrap the instructions as an entry. */
#include "backend/lower/lower.h"
#include "ir/passes.h"

#include <string.h>

#define VERSION_LINE ".version %d.%d\n"

void write_preamble(Text *out, const BackendOptions *options, const Source *const *sources,
                    int source_count)
{
    text_printf(out, VERSION_LINE ".target %s\n.address_size 64\n\n",
                options->target.ptx_version / 10, options->target.ptx_version % 10,
                options->target.name);
    for (int i = 0; options->lineinfo && i < source_count; i++) {
        text_printf(out, ".file %d \"", sources[i]->index + 1);
        text_put_escaped(out, sources[i]->name);
        text_put(out, "\"\n");
    }
    text_put(out,
             ".extern .func (.param .b32 status) vprintf(.param .b64 format, .param .b64 values);\n"
             ".extern .shared .align 1024 .b8 " SHARED_MEMORY "[];\n");
}

void raise_version(Text *module, const Entry *entry)
{
    const char *line =
        format_string(module->c, VERSION_LINE, entry->ptx_version / 10, entry->ptx_version % 10);
    if (memcmp(module->data, line, strlen(line)) < 0)
        memcpy(module->data, line, strlen(line));
}

static int version_needed(const Lowering *l)
{
    int version = MAX(l->options->target.ptx_version, l->ptx_version);
    for (const Instruction *at = l->p->first; at; at = at->next) {
        int own = at->pure || !at->mnemonic ? 0 : instruction_version(at->mnemonic, at->suffix);
        version = MAX(version, own);
    }
    return version;
}

static const char *print_entry(Lowering *l, const Entry *entry)
{
    Text *out = &l->globals;
    text_printf(out, ".visible .entry %s(", entry->name);
    for (int i = 0; i < l->recipes.count; i++) {
        text_printf(out,
                    is_map(l->recipes.items[i].kind) ? "%s\n\t.param .align 128 .b8 %s[128]"
                                                     : "%s\n\t.param .b64 %s",
                    i ? "," : "", l->param_names.items[i]);
    }
    text_printf(out, ")\n.reqntid %d\n", entry->threads);
    if (entry->cluster > 1)
        text_printf(out, ".reqnctapercluster %d\n", entry->cluster);
    if (l->plan->blocks_per_sm || l->plan->is_alone)
        text_printf(out, ".minnctapersm %d\n", MAX(l->plan->blocks_per_sm, 1));
    text_put(out, "{\n");
    ptx_do(l->p, "ret");
    ptx_print(l->p, out);
    text_put(out, "}\n");
    return out->data;
}

Entry *compile_entry(Context *c, const Function *f, const Facts *facts, const char *name,
                     const BackendOptions *options)
{
    Function *rounded = ir_clone(c, f);
    choose_roundings(rounded, options->strict_fp);
    Plan *plan = plan_entry(c, rounded, facts, options);
    Lowering l = {.c = c,
                  .plan = plan,
                  .p = ptx_new(c, f->loc, options->target.features),
                  .options = options,
                  .name = name,
                  .globals.c = c};
    lower_function(&l);

    Entry *entry = NEW(c, Entry);
    *entry = (Entry){
        .name = name,
        .report = options->report ? report_plan(plan) : NULL,
        .ptx_version = version_needed(&l),
        .facts = *facts,
        .heeds_grid = plan->heeds_grid || plan->packing.heeds_grid,
        .reproducible = options->reproducible,
        .keeps_axes = plan->scheduler.keeps_axes,
        .pack_limits = plan->packing.limits,
        .packed = plan->packing.count,
        .pack_axis = plan->packing.axis,
        .threads = (plan->warps + plan->producer.warps) * WARP_SIZE,
        .cluster = cluster_size(plan),
        .resident = plan->scheduler.persistent ? plan->blocks_per_sm : 0,
        .shared_bytes = plan->shared_bytes,
        .clusters = plan->split.shares / plan->split.cluster,
        .workspace = plan->split.slots * plan->split.slot_bytes,
        .recipe_count = l.recipes.count,
        .recipes = l.recipes.items,
        .assert_count = l.asserts.count,
        .asserts = l.asserts.items,
    };
    entry->ptx = !options->print_ir ? print_entry(&l, entry)
                 : plan->printed    ? plan->printed
                                    : print_plan(plan);
    return entry;
}

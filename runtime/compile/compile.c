/* The steps from a variant to PTX, which a launch, an explanation and a compiled module share. */
#include "runtime/module.h"

#include "ir/passes.h"
#include "runtime/formatting.h"

BackendOptions backend_options(const TileModule *module, const Limits *limits)
{
    const Target *best = limits ? limits->target : default_target();
    BackendOptions options = {.target = module->target ? *module->target : *best,
                              .lineinfo = module->flags & TILE_LINEINFO,
                              .native_scales = module->flags & TILE_NATIVE_SCALES,
                              .strict_fp = module->flags & TILE_STRICT_FP,
                              .reproducible = module->flags & TILE_REPRODUCIBLE};
    Target *target = &options.target;
    if (limits) {
        target->shared_per_block = MIN(target->shared_per_block, limits->shared_per_block);
        target->max_cluster = limits->has_clusters ? target->max_cluster : 1;
    }
    return options;
}

Function *optimized_function(Context *c, const Variant *variant)
{
    Function *f = elaborate(c, variant);
    optimize(f);
    return f;
}

/* The name must be a PTX identifier, so a value of -0.5 becomes m0p5. */
static Entry *compile_named(Context *c, const Function *f, const Facts *facts, const char *suffix,
                            const BackendOptions *options)
{
    char *name = format_string(c, "%.200s_%.200s", f->signature->kernel, suffix);
    for (char *at = name; *at; at++)
        if (*at & 0x80 || strchr(" =+-.", *at))
            *at = (char)(*at == '-' ? 'm' : *at == '.' ? 'p' : '_');
    Entry *entry = compile_entry(c, f, facts, name, options);
    int maps = 0;
    for (int i = 0; i < entry->recipe_count; i++)
        maps += is_map(entry->recipes[i].kind);
    CHECK(c, entry->recipe_count <= MAX_RECIPES && maps <= MAX_TENSOR_MAPS);
    entry->cluster = MAX(entry->cluster, 1);
    return entry;
}

Entry *compile_numbered(Context *c, const Function *f, const Facts *facts, int number,
                        const BackendOptions *options)
{
    return compile_named(c, f, facts, format_string(c, "%d", number), options);
}

Entry *compile_alone(Context *c, const Function *f, const Facts *facts,
                     const BackendOptions *options)
{
    TextBuffer statics = {0};
    format_statics(&statics, f->signature);
    return compile_named(c, f, facts, statics.length ? statics.text : "0", options);
}

const char *standalone_ptx(Context *c, const TileModule *module, const Entry *entry,
                           const BackendOptions *options)
{
    Text text = {.c = c};
    write_preamble(&text, options, module->program->sources, module->program->source_count);
    text_put(&text, entry->ptx);
    raise_version(&text, entry);
    return text.data;
}

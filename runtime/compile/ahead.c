/* Compiling ahead of time: every variant of every kernel, for each set of facts that the back end
 * proposes. Three arenas keep the memory flat: the result's, one for a kernel's variant list, and
 * the top of that one, which is rewound after each entry. */
#include "runtime/internal.h"

#include "ir/passes.h"
#include "runtime/formatting.h"
#include "runtime/module.h"

Entry *compile_numbered(Context *c, const Function *f, const Facts *facts, int number,
                        const BackendOptions *options)
{
    char *name = format_string(c, "%.200s_%d", f->signature->kernel, number);
    for (char *at = name; *at; at++)
        if (*at & 0x80)
            *at = '_';
    Entry *entry = compile_entry(c, f, facts, name, options);
    int maps = 0;
    for (int i = 0; i < entry->recipe_count; i++)
        maps += entry->recipes[i].kind == RECIPE_TENSOR_MAP;
    CHECK(c, entry->recipe_count <= MAX_RECIPES && maps <= MAX_TENSOR_MAPS);
    entry->cluster = MAX(entry->cluster, 1);
    return entry;
}

typedef struct {
    const TileModule *module;
    const BuildOptions *options;
    BackendOptions backend;
    Context *result, *work;
    Text text;
    Describer *describer;
    LIST(BuiltEntry) entries;
    size_t counted; /* the text up to here has `lines` */
    int lines;
    const Function *function; /* and what is being compiled now */
    const Facts *facts;
} Builder;

static void record_entry(Builder *b, const Entry *entry)
{
    Context *c = b->result;
    const Function *f = b->function;
    b->lines += count_lines(b->text.data + b->counted, b->text.length - b->counted);
    b->counted = b->text.length;
    BuiltEntry built = {
        .name = format_string(c, "%s", entry->name),
        .kernel = format_string(c, "%s", f->signature->kernel),
        .statics = format_string(c, "%s", format_statics(&(TextBuffer){0}, f->signature)),
        .facts =
            format_string(c, "%s", format_facts(&(TextBuffer){0}, f->signature, &entry->facts)),
        .report = entry->report ? format_string(c, "%s", entry->report) : NULL,
        .file = format_string(c, "%s", f->loc.source->name),
        .line = loc_line(f->loc),
        .first_ptx_line = b->lines + 1};
    PUSH(c, b->entries, built);
}

static void build_entry(Context *c, void *data)
{
    Builder *b = data;
    Entry *entry = compile_numbered(c, b->function, b->facts, b->entries.count, &b->backend);
    record_entry(b, entry);
    write_entry(&b->text, b->function->signature, entry);
    describe_entry(b->describer, b->function->signature, entry);
}

static void build_variant(Context *c, Builder *b, const Variant *variant)
{
    Function *f = elaborate(c, variant);
    optimize(f);
    if (b->options->emit_ir && !b->options->report) {
        text_printf(&b->text, "%s%s", b->text.length ? "\n" : "", ir_print(f));
        return;
    }
    Facts facts[MAX_AHEAD_ENTRIES];
    int count = facts_ahead_of_time(c, f, facts);
    describe_variant(b->describer, f->signature);
    b->function = f;
    for (int i = 0; i < count; i++) {
        Arena mark = c->arena;
        b->facts = &facts[i];
        Failure failure = protect(c, build_entry, b);
        /* Only the last entry is needed: it takes all the calls that the others would. */
        if (failure && (failure != FAILURE_FIT || i == count - 1))
            unwind(c, failure);
        forget_failure(c);
        arena_rewind(&c->arena, mark);
    }
}

static void build_kernels(Context *c, void *data)
{
    Builder *b = data;
    for (int i = 0; i < b->module->kernel_count; i++) {
        const TileKernel *kernel = &b->module->kernels[i];
        if (b->options->kernel && strcmp(b->options->kernel, kernel->name) != 0)
            continue;
        Arena before_list = c->arena;
        Variants variants = list_source_variants(c, kernel, NULL);
        describe_kernel(b->describer, &variants.items[0].signature);
        for (int j = 0; j < variants.count; j++) {
            Arena mark = c->arena;
            build_variant(c, b, &variants.items[j]);
            arena_rewind(&c->arena, mark);
        }
        arena_rewind(&c->arena, before_list);
    }
}

static void build_module(Context *c, void *data)
{
    Builder *b = data;
    const Program *program = b->module->program;
    b->describer = describer_new(c);
    text_put(&b->text, "");
    if (!b->options->emit_ir)
        write_preamble(&b->text, &b->backend, program->sources, program->source_count);
    Failure failure = protect(b->work, build_kernels, b);
    if (failure) {
        memcpy(c->message, b->work->message, sizeof c->message);
        unwind(c, failure);
    }
    if (!b->options->emit_ir)
        write_description(&b->text, describer_finish(b->describer));
}

TileStatus module_build(TileModule *module, const BuildOptions *options, Build *build,
                        TileError *error)
{
    const Target *target = module->target ? module->target : &targets[0];
    TileError spare;
    error = error ? error : &spare;
    *build = (Build){.arch = target->name};
    if (!module->program)
        return error_set(error, TILE_ERROR_USAGE, "%s is compiled already", module->name);
    if ((options->kernel || !module->kernel_count) &&
        !tile_module_kernel(module, options->kernel, error))
        return error->code;

    Context result = {0}, work = {.color = module->flags & TILE_COLOR};
    Builder builder = {.module = module,
                       .options = options,
                       .backend = {.target = *target,
                                   .lineinfo = module->flags & TILE_LINEINFO,
                                   .strict_fp = module->flags & TILE_STRICT_FP,
                                   .report = options->report,
                                   .print_ir = options->emit_ir},
                       .result = &result,
                       .work = &work,
                       .text.c = &result};
    TileStatus status = attempt(&result, build_module, &builder, error);
    arena_release(&work.arena);
    build->arena = result.arena;
    TRY(status);
    build->text = builder.text.data;
    build->size = builder.text.length;
    build->entries = builder.entries.items;
    build->entry_count = builder.entries.count;
    return error_clear(error);
}

const BuiltEntry *build_entry_at(const Build *build, int ptx_line)
{
    for (int i = build->entry_count - 1; i >= 0; i--)
        if (build->entries[i].first_ptx_line <= ptx_line)
            return &build->entries[i];
    return NULL;
}

void build_release(Build *build)
{
    arena_release(&build->arena);
    *build = (Build){0};
}

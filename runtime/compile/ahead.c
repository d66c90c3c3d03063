/* Compiling ahead of time: the variants that each kernel carries, for each set of facts that the
 * back end proposes. Three arenas keep the memory flat: the result's, one for a kernel's variant
 * list, and the top of that one, which is rewound after each entry. */
#include "runtime/internal.h"

#include "runtime/choose/ahead.h"
#include "runtime/formatting.h"

typedef struct {
    const TileModule *module;
    const BuildOptions *options;
    BackendOptions backend;
    Context *result, *work;
    Text text;
    Describer *describer;
    LIST(BuiltEntry) entries;
    LIST(const TileKernel *) gradients; /* the one asked for, and those that follow it */
    Text warnings;
    bool uses_tensor_cores;
    size_t counted; /* the text up to here has `lines` */
    int lines;
    int wrong_kernels;
    const TileKernel *kernel; /* and what is being compiled now */
    const Carried *carried;
    const Function *function;
    const Facts *aligned; /* the first of its facts */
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

static void describe_choice(Context *c, Builder *b)
{
    const Carried *carried = b->carried;
    if (carried->automatic)
        describe_family(b->describer, carried->family, carried->automatic);
    if (b->facts != b->aligned)
        return;
    if (carried->has_rivals)
        describe_profile(b->describer, profile_ahead(c, b->function, &b->backend));
    for (int i = 0; i < carried->tuned.count; i++)
        describe_record(b->describer, carried->tuned.items[i]);
}

static void build_entry(Context *c, void *data)
{
    Builder *b = data;
    Entry *entry = compile_numbered(c, b->function, b->facts, b->entries.count, &b->backend);
    if (b->facts->pack_limit && entry->packed == 1)
        return;
    record_entry(b, entry);
    write_entry(&b->text, b->function->signature, entry);
    if (!b->options->emit_ir)
        raise_version(&b->text, entry);
    describe_choice(c, b);
    describe_entry(b->describer, b->function->signature, entry);
}

/* False if the entry does not fit. The reason then replaces the context's diagnostics. */
static bool try_entry(Context *c, Builder *b, const Facts *facts)
{
    Arena mark = c->arena;
    forget_failure(c);
    b->facts = facts;
    Failure failure = protect(c, build_entry, b);
    if (failure && failure != FAILURE_FIT)
        unwind(c, failure);
    arena_rewind(&c->arena, mark);
    return !failure;
}

/* False if that is assumed already. */
static bool assume_noalias(const Signature *signature, Facts *facts)
{
    bool changed = false;
    for (int i = 0; i < signature->param_count; i++) {
        bool is_array = signature->params[i].kind != PARAM_SCALAR && !signature->params[i].absent;
        changed |= is_array && !facts->arrays[i].noalias;
        facts->arrays[i].noalias = is_array;
    }
    return changed;
}

/* The words of the context's first diagnostic, without its place and its label. */
static const char *reason_of_failure(Context *c)
{
    const char *label = strstr(c->message, "error:"), *words = label ? strchr(label, ' ') : NULL;
    CHECK(c, words);
    return format_string(c, "%.*s", (int)strcspn(words + 1, "\n"), words + 1);
}

static void warn_of_gap(Builder *b, const char *reason)
{
    const BuiltEntry *widest = &b->entries.items[b->entries.count - 1];
    text_printf(&b->warnings,
                "%s:%d: warning: `%s`%s%s will refuse some calls, as code for all does not fit %s\n"
                "note: its most general entry assumes %s\n"
                "note: with nothing assumed, %s\n",
                widest->file, widest->line, widest->kernel, *widest->statics ? " with " : "",
                widest->statics, b->backend.target.name, widest->facts, reason);
}

static void build_split_entries(Context *c, Builder *b, Facts facts)
{
    for (int i = 0; i < b->carried->splits.count; i++) {
        facts.split = (uint8_t)b->carried->splits.items[i];
        try_entry(c, b, &facts);
    }
}

/* Entries for ever smaller grids, which a launch passes over if they would leave SMs idle. */
static void build_packed_entries(Context *c, Builder *b, Facts facts)
{
    enum { STEP = 16, WORTHWHILE = 4 };
    int count = most_packed(b->function, &b->backend);
    for (facts.pack_limit = MAX_PACK_LIMIT; count > 1 && facts.pack_limit >= WORTHWHILE;) {
        try_entry(c, b, &facts);
        facts.pack_limit = (uint16_t)(MIN(facts.pack_limit, count) / STEP);
    }
}

/* An entry that does not fit is tried again for arrays that do not overlap, where a tile can be
 * read twice in place of being kept. Failing that it is left out, unless the variant would have
 * none. */
static void build_entries(Context *c, Builder *b)
{
    Facts facts[MAX_AHEAD_ENTRIES];
    int count = facts_ahead_of_time(c, b->function, facts), first = b->entries.count;
    const char *reason = NULL; /* why the last entry, which takes every call, does not fit */
    b->aligned = &facts[0];
    build_split_entries(c, b, facts[0]);
    for (int i = 0; i < (b->carried->is_general ? count : 1); i++) {
        /* With no stride known to be 1, nothing is fast. Reproducible code is always packed. */
        if ((i < count - 1 || count < 3) && !b->backend.reproducible)
            build_packed_entries(c, b, facts[i]);
        reason = try_entry(c, b, &facts[i]) ? NULL : reason_of_failure(c);
        if (reason && assume_noalias(b->function->signature, &facts[i]))
            try_entry(c, b, &facts[i]);
    }
    if (b->entries.count == first)
        unwind(c, FAILURE_FIT);
    forget_failure(c);
    b->aligned = NULL;
    if (reason && b->carried->is_general)
        warn_of_gap(b, reason);
}

static void build_variant(Context *c, Builder *b, const Carried *carried)
{
    const Function *f = b->function = optimized_function(c, carried->variant);
    b->carried = carried;
    if (b->options->emit_ir && !b->options->report && !b->options->print_after) {
        text_printf(&b->text, "%s%s", b->text.length ? "\n" : "", ir_print(f));
        return;
    }
    b->uses_tensor_cores |= find_array_uses(c, f)->uses_tensor_cores;
    describe_variant(b->describer, f->signature);
    build_entries(c, b);
}

static void add_gradient(Builder *b, const TileKernel *kernel)
{
    for (int i = 0; i < b->gradients.count; i++)
        if (b->gradients.items[i] == kernel)
            return;
    PUSH(b->result, b->gradients, kernel);
}

static void build_kernel(Context *c, void *data)
{
    Builder *b = data;
    const TileKernel *kernel = b->kernel;
    Arena before_list = c->arena;
    Cargo cargo = choose_cargo(c, kernel, &b->backend, &b->warnings);
    describe_kernel(b->describer, &cargo.items[0].variant->signature);
    for (int i = 0; i < cargo.count; i++) {
        Arena mark = c->arena;
        TileKernel *rest;
        build_variant(c, b, &cargo.items[i]);
        arena_rewind(&c->arena, mark);
        if (find_rest(kernel, &cargo.items[i].variant->signature, &rest, NULL))
            unwind(c, FAILURE_MEMORY);
        if (rest)
            add_gradient(b, rest);
    }
    arena_rewind(&c->arena, before_list);
}

/* Moves the work's errors to the result, unless they begin with one that it has, as from a `fn`
 * that two kernels call, or would not fit. */
static void keep_errors(Context *result, Context *work)
{
    char *first_end = work->message + strcspn(work->message, "\n"), end = *first_end;
    *first_end = '\0';
    bool is_new = !strstr(result->message, work->message);
    *first_end = end;
    if (is_new && result->message_length + work->message_length < MESSAGE_SIZE) {
        memcpy(result->message + result->message_length, work->message, work->message_length + 1);
        result->message_length += work->message_length;
    }
    forget_failure(work);
}

/* A wrong kernel does not hide the errors of the next few. */
static void try_kernel(Builder *b, const TileKernel *kernel)
{
    enum { MAX_WRONG_KERNELS = 6 };
    Arena mark = b->work->arena;
    b->kernel = kernel;
    Failure failure = protect(b->work, build_kernel, b);
    if (!failure)
        return;
    keep_errors(b->result, b->work);
    arena_rewind(&b->work->arena, mark);
    if (failure != FAILURE_SOURCE || ++b->wrong_kernels == MAX_WRONG_KERNELS)
        unwind(b->result, failure);
}

static void build_kernels(Builder *b)
{
    for (int i = 0; i < b->module->kernel_count; i++)
        if (!b->options->kernel || strcmp(b->options->kernel, b->module->kernels[i].name) == 0)
            try_kernel(b, &b->module->kernels[i]);
    if (b->options->gradient)
        add_gradient(b, b->options->gradient);
    for (int i = 0; i < b->gradients.count && !b->wrong_kernels; i++)
        try_kernel(b, b->gradients.items[i]);
    if (b->wrong_kernels)
        unwind(b->result, FAILURE_SOURCE);
}

static void build_module(Context *c, void *data)
{
    Builder *b = data;
    const Program *program = b->module->program;
    b->describer = describer_new(c);
    text_put(&b->text, "");
    if (!b->options->emit_ir)
        write_preamble(&b->text, &b->backend, program->sources, program->source_count);
    build_kernels(b);
    if (!b->options->emit_ir)
        write_description(&b->text, describer_finish(b->describer));
}

/* Finds a name among those that `name_of` counts out, or lists them in the error. */
static TileStatus find_name(const char *name, const char *(*name_of)(int), const char *kind,
                            int *index, TileError *error)
{
    for (*index = 0; name_of(*index); ++*index)
        if (strcmp(name_of(*index), name) == 0)
            return TILE_OK;
    error_set(error, TILE_ERROR_USAGE, "no %s is called `%s`; there are", kind, name);
    for (int i = 0; name_of(i); i++)
        error_append(error, "%s %s", i ? "," : "", name_of(i));
    return TILE_ERROR_USAGE;
}

static TileStatus set_debugging(BackendOptions *backend, const BuildOptions *options,
                                TileError *error)
{
    int index = 0;
    backend->report = options->report;
    backend->print_ir = options->emit_ir;
    backend->print_after = options->print_after;
    if (options->print_after)
        TRY(find_name(options->print_after, pass_name, "pass", &index, error));
    for (int i = 0; i < options->disabled_count; i++) {
        TRY(find_name(options->disabled[i], optimization_name, "optimisation", &index, error));
        backend->disabled |= 1ULL << index;
    }
    return TILE_OK;
}

TileStatus module_build(TileModule *module, const BuildOptions *options, Build *build,
                        TileError *error)
{
    const Target *target = options->arch ? target_named(options->arch) : module->target;
    target = target ? target : default_target();
    TileError spare;
    error = error ? error : &spare;
    *build = (Build){.arch = target->name, .caveat = target->caveat};
    if (!module->program)
        return error_set(error, TILE_ERROR_USAGE, "%s is compiled already", module->name);
    if ((options->kernel || !module->kernel_count) &&
        !tile_module_kernel(module, options->kernel, error))
        return error->code;

    Context result = {0}, work = {.color = module->flags & TILE_COLOR};
    Builder builder = {.module = module,
                       .options = options,
                       .backend = backend_options(module, NULL),
                       .result = &result,
                       .work = &work,
                       .text.c = &result,
                       .warnings.c = &result};
    builder.backend.target = *target;
    TRY(set_debugging(&builder.backend, options, error));
    TileStatus status = attempt(&result, build_module, &builder, error);
    arena_release(&work.arena);
    build->arena = result.arena;
    TRY(status);
    build->text = builder.text.data;
    build->size = builder.text.length;
    build->warnings = builder.warnings.data;
    build->uses_tensor_cores = builder.uses_tensor_cores;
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

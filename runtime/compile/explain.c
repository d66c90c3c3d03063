/* What a call would run, in words. A module keeps neither plans nor PTX of what it has compiled, so
 * this compiles the entry again, which takes a millisecond and gives the same code.
 *
 *     softmax [T=bf16 TS=1024] for sm_90a on GPU 0: softmax_0
 *       launch: a grid of 4 x 1 x 1, 32 threads, 0 bytes of shared memory
 *       assumes: input: stride 1 on axis 1, 16-byte aligned, ...
 *       ... */
#include "runtime/module.h"

#include <inttypes.h>
#include <stdlib.h>

/* An H100's. With no GPU it decides whether the grid counts as small. */
enum { TYPICAL_NUM_SMS = 132 };

typedef struct {
    TileKernel *kernel;
    TileArg args[MAX_PARAMS];
    Arguments arguments;
    Link link;
    Choice choice;
    int64_t blocks;
    const ContextState *state; /* NULL with no GPU */
    const Loaded *loaded;      /* on that GPU */
    const Entry *entry;
    Text plan;
    const char *ptx;
    TileExplanation *rest; /* of the gradient that follows */
} Explainer;

static void own_lists(Context *c, void *args)
{
    copy_lists(c, args, MAX_PARAMS);
}

/* The addresses are aligned, and above all real memory. */
TileStatus imagine_arguments(Context *c, TileKernel *kernel, const TileArg *args, size_t count,
                             TileArg complete[MAX_PARAMS], Arguments *arguments, TileError *error)
{
    size_t all = (size_t)kernel->param_count;
    if (count > all || (count && !args)) /* for the usual message */
        return read_arguments(arguments, kernel->params, (int)all, args, count, true, error);
    for (size_t i = 0; i < MAX_PARAMS; i++)
        complete[i] = i < count ? args[i] : tile_none();
    TRY(read_arguments(arguments, kernel->params, (int)all, complete, all, true, error));
    for (int round = 0; round < 2; round++) { /* a missing list gets its length, then its members */
        TRY(attempt(c, own_lists, complete, error));
        TRY(infer_outputs(kernel, complete, all, error));
    }
    for (uint64_t i = 0; i < all; i++) {
        bool is_list = complete[i].kind == TILE_ARG_LIST;
        TileArg *arrays = is_list ? complete[i].value.data : &complete[i];
        for (uint64_t j = 0; j < (is_list ? (uint64_t)complete[i].extents[0] : 1); j++)
            if (arrays[j].kind == TILE_ARG_ARRAY && !arrays[j].value.data)
                arrays[j].value.u = (MAX_PARAMS + i) << 55 | j << 35;
    }
    return read_arguments(arguments, kernel->params, (int)all, complete, all, false, error);
}

static TileStatus choose(Explainer *e, int num_sms, TileError *error)
{
    TRY(choose_schedule(e->kernel, &e->arguments, num_sms, e->state ? &e->state->limits : NULL,
                        &e->choice, error));
    e->choice.link = e->link;
    return count_blocks(&e->choice.call, &e->blocks, error);
}

/* Only loading an entry shows whether the GPU takes it. */
static TileStatus load_in(Explainer *e, const ContextGuard *guard, TileError *error)
{
    ContextState *state;
    TRY(need_state(e->kernel->module, guard, &state, error));
    e->state = state;
    TRY(choose(e, state->limits.sm_count, error));
    TRY(find_entry(e->kernel, state, &e->choice, &e->arguments, &e->loaded, error));
    e->entry = e->loaded->entry;
    return TILE_OK;
}

static TileStatus choose_on_gpu(Explainer *e, int device, TileError *error)
{
    CUcontext current;
    ContextGuard guard;
    TRY(driver_start(&current, error));
    TRY(guard_enter(&guard, current, NULL, device, error));
    return guard_leave(&guard, load_in(e, &guard, error), error);
}

static bool can_take_call(const Explainer *e, const Entry *entry, TextBuffer *why)
{
    if (!is_split_as_chosen(entry, &e->choice)) {
        if (why)
            buffer_printf(why, "it splits a loop %d ways", entry->facts.split);
        return false;
    }
    return facts_hold(&entry->facts, e->choice.variant->signature, &e->arguments, &e->choice.call,
                      why);
}

static TileStatus choose_without_gpu(Explainer *e, TileError *error)
{
    TRY(choose(e, TYPICAL_NUM_SMS, error));
    const KernelVariant *variant = e->choice.variant;
    for (int i = 0; i < variant->entry_count && !e->entry; i++)
        if (can_take_call(e, &variant->entries[i], NULL))
            e->entry = &variant->entries[i];
    if (e->entry || variant->source)
        return TILE_OK;
    return explain_missing_entry(e->kernel->module, NULL, &e->choice, &e->arguments, error);
}

static void put_indented(Text *out, const char *lines)
{
    while (*lines) {
        int length = (int)strcspn(lines, "\n");
        text_printf(out, "  %.*s\n", length, lines);
        lines += length + (lines[length] == '\n');
    }
}

static void put_heading(Explainer *e, const char *arch)
{
    const Signature *signature = e->choice.variant->signature;
    const int64_t *grid = e->choice.call.grid;
    text_printf(&e->plan, "%s [%s] for %s", signature->kernel,
                format_statics(&(TextBuffer){0}, signature), arch);
    if (e->state)
        text_printf(&e->plan, " on GPU %d", e->state->device);
    text_printf(&e->plan, " with %" PRId64 " SMs: %s\n", e->choice.call.num_sms, e->entry->name);
    text_printf(&e->plan, "  launch: a grid of %" PRId64 " x %" PRId64 " x %" PRId64 ", %s\n",
                grid[0], grid[1], grid[2],
                e->blocks ? format_launch(&(TextBuffer){0}, e->entry) : "so nothing runs");
    if (e->choice.record)
        text_printf(&e->plan, "  tuned: this choice was the fastest, at %s\n",
                    e->choice.record->fields[FIELD_TIME]);
    if (e->choice.seconds > 0)
        text_printf(&e->plan, "  estimate: %.1f microseconds\n", 1e6 * e->choice.seconds);
    if (e->link.is_held_back)
        text_put(&e->plan,
                 "  held back: if it started early, its long blocks could crowd some SMs\n");
    text_printf(&e->plan, "  assumes: %s\n",
                format_facts(&(TextBuffer){0}, signature, &e->entry->facts));
}

static void explain_source(Context *c, void *data)
{
    Explainer *e = data;
    const TileModule *module = e->kernel->module;
    BackendOptions options = backend_options(module, e->state ? &e->state->limits : NULL);
    options.report = true;
    if (e->loaded)
        options.target.max_cluster = e->loaded->cluster_limit;
    const Function *f = optimized_function(c, e->choice.variant->source);
    Facts facts;
    facts_of_choice(&e->choice, find_array_uses(c, f), &e->arguments, &facts);
    e->entry = compile_alone(c, f, &facts, &options);
    e->ptx = standalone_ptx(c, module, e->entry, &options);
    put_heading(e, options.target.name);
    put_indented(&e->plan, e->entry->report);
}

static void explain_compiled(Context *c, void *data)
{
    Explainer *e = data;
    const Image *image = best_part(e->kernel->module, e->state ? &e->state->limits : NULL);
    put_heading(e, image->arch.name);
    for (const Entry *faster = e->choice.variant->entries; faster < e->entry; faster++) {
        TextBuffer unmet = {0};
        const char *why =
            can_take_call(e, faster, &unmet) ? find_loaded(e->state, faster)->misfit : unmet.text;
        put_indented(&e->plan, format_string(c, "passes over %s: %s", faster->name, why));
    }
    if (e->choice.variant->has_newer_entries)
        put_indented(&e->plan, "passes over entries that need a later tilec");
    put_indented(&e->plan, "a compiled module keeps no plan; its source gives one");
    e->ptx = image->kind == IMAGE_PTX ? cut_entry(c, image, e->entry->name).text : NULL;
}

/* One block, so that free() releases it. */
static TileExplanation *pack(const Explainer *e)
{
    size_t plan_size = e->plan.length + 1, ptx_size = e->ptx ? strlen(e->ptx) + 1 : 0;
    TileExplanation *result = malloc(sizeof *result + plan_size + ptx_size);
    if (!result)
        return NULL;
    char *texts = (char *)(result + 1);
    result->plan = memcpy(texts, e->plan.data, plan_size);
    result->ptx = e->ptx ? memcpy(texts + plan_size, e->ptx, ptx_size) : NULL;
    return result;
}

static void add_rest(Context *c, void *data)
{
    (void)c;
    Explainer *e = data;
    text_printf(&e->plan, "and then %s", e->rest->plan);
}

static TileStatus explain_rest(Context *c, Explainer *e, int device, TileError *error)
{
    TileKernel *rest;
    TileArg args[MAX_PARAMS];
    TRY(find_rest(e->kernel, e->choice.variant->signature, &rest, error));
    if (!rest)
        return TILE_OK;
    arguments_of_rest(&e->arguments, rest, args);
    TRY(explain_launch(rest, args, rest->param_count, device, (Link){0}, &e->rest, error));
    TileStatus status = attempt(c, add_rest, e, error);
    free(e->rest);
    return status;
}

TileStatus explain_launch(TileKernel *kernel, const TileArg *args, size_t count, int device,
                          Link link, TileExplanation **result, TileError *error)
{
    Context c = {.color = kernel->module->flags & TILE_COLOR};
    Explainer e = {.kernel = kernel, .link = link, .plan.c = &c};
    TileStatus status = imagine_arguments(&c, kernel, args, count, e.args, &e.arguments, error);
    if (!status)
        status = device == TILE_NO_DEVICE ? choose_without_gpu(&e, error)
                                          : choose_on_gpu(&e, device, error);
    if (!status)
        status =
            attempt(&c, kernel->module->program ? explain_source : explain_compiled, &e, error);
    if (!status)
        status = explain_rest(&c, &e, device, error);
    *result = status ? NULL : pack(&e);
    arena_release(&c.arena);
    return status || *result ? status : error_no_memory(error);
}

TileExplanation *tile_kernel_explain(TileKernel *kernel, const TileArg *args, size_t count,
                                     int device, TileError *error)
{
    TileExplanation *result = NULL;
    if (kernel)
        error_conclude(error,
                       explain_launch(kernel, args, count, device, (Link){0}, &result, error),
                       kernel->name);
    else
        error_null(error, __func__, "kernel");
    return result;
}

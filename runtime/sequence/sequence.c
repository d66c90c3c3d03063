/* Recording, preparing and replaying: see sequence.h. */
#include "runtime/sequence/sequence.h"

#include "runtime/choose/choose.h"
#include "runtime/internal.h"

#include <stdlib.h>

enum { MAX_STEPS = 1 << 16 };

struct TileSequence {
    Lock lock; /* held through every call, as threads cannot share a CUDA graph */
    Context store;
    LIST(Step *) steps;
    LIST(TileModule *) modules;
    bool is_prepared;
    ContextGuard home; /* the context that it was prepared in, unless it has no steps */
    CUgraphExec graph; /* NULL until a replay outside a capture may need it */
};

TileSequence *tile_sequence_new(TileError *error)
{
    TileSequence *sequence = calloc(1, sizeof *sequence);
    if (!sequence) {
        error_no_memory(error);
        return NULL;
    }
    lock_init(&sequence->lock, &sequence->store);
    error_clear(error);
    return sequence;
}

/* A garbage collector may ask for this in the middle of a capture, which it must not spoil. */
static void destroy_graph(CUgraphExec graph)
{
    CUstreamCaptureMode mode;
    bool is_relaxed = relax_capture(&mode, NULL) == TILE_OK;
    driver.cuGraphExecDestroy(graph);
    if (is_relaxed)
        restore_capture(mode, TILE_OK, NULL);
}

void tile_sequence_free(TileSequence *sequence)
{
    if (!sequence)
        return;
    if (sequence->graph && !context_is_gone(sequence->home.context, sequence->home.id))
        destroy_graph(sequence->graph);
    lock_destroy(&sequence->lock);
    arena_release(&sequence->store.arena);
    free(sequence);
}

/* ---- Recording ---- */

typedef struct {
    TileSequence *sequence;
    TileKernel *kernel;
    const TileArg *args;
    size_t count;
} Adding;

static TileArg *copy_args(Context *c, const TileArg *args, size_t count)
{
    TileArg *copy = NEW_ARRAY(c, TileArg, count);
    for (size_t i = 0; i < count; i++)
        copy[i] = args[i];
    copy_lists(c, copy, count);
    return copy;
}

static void add_step(Context *c, void *data)
{
    const Adding *a = data;
    TileSequence *s = a->sequence;
    Step *step = NEW(c, Step);
    *step = (Step){.kernel = a->kernel, .args = copy_args(c, a->args, a->count), .count = a->count};
    int known = 0;
    while (known < s->modules.count && s->modules.items[known] != a->kernel->module)
        known++;
    if (known == s->modules.count)
        PUSH(c, s->modules, a->kernel->module);
    PUSH(c, s->steps, step);
}

static TileStatus add(Adding *a, TileError *error)
{
    Arguments arguments;
    Choice choice;
    TileKernel *kernel = a->kernel;
    if (a->sequence->is_prepared)
        return error_set(error, TILE_ERROR_USAGE,
                         "the sequence is prepared, and takes no more launches\n"
                         "add them all before the first replay, or start another sequence");
    if (a->sequence->steps.count == MAX_STEPS)
        return error_set(error, TILE_ERROR_USAGE, "a sequence holds no more than %d launches",
                         MAX_STEPS);
    TRY(read_arguments(&arguments, kernel->params, kernel->param_count, a->args, a->count, false,
                       error));
    TRY(choose_variant(kernel, &arguments, typical_card.sms, &choice, error));
    return attempt(&a->sequence->store, add_step, a, error);
}

TileStatus tile_sequence_add(TileSequence *sequence, TileKernel *kernel, const TileArg *args,
                             size_t count, TileError *error)
{
    if (!sequence || !kernel)
        return error_null(error, __func__, sequence ? "kernel" : "sequence");
    lock_acquire(&sequence->lock);
    TileStatus status = add(&(Adding){sequence, kernel, args, count}, error);
    lock_release(&sequence->lock);
    return error_conclude(error, status, kernel->name);
}

/* ---- Preparing ---- */

/* What is done with each step in turn. Its arguments have been read, and are not bound. */
typedef TileStatus Visit(TileSequence *s, Step *step, Arguments *arguments, void *data,
                         TileError *error);

static TileStatus each_step(TileSequence *s, Visit *visit, void *data, TileError *error)
{
    Arguments arguments;
    for (int i = 0; i < s->steps.count; i++) {
        Step *step = s->steps.items[i];
        TRY(read_step(step, &arguments, error));
        TileStatus status = visit(s, step, &arguments, data, error);
        if (status) {
            error_append(error, "\nthat is launch %d of the sequence, counted from 0", i);
            return error_conclude(error, status, step->kernel->name);
        }
    }
    return TILE_OK;
}

static TileStatus choose_step(TileSequence *s, Step *step, Arguments *arguments, void *stream,
                              TileError *error)
{
    ContextGuard guard;
    TRY(enter_for_arguments(&guard, step->kernel, arguments, stream, error));
    TRY(guard_leave(&guard, TILE_OK, error));
    if (guard.id != s->home.id)
        return error_set(error, TILE_ERROR_ARGUMENT,
                         "its arrays are on GPU %d, but the sequence starts on GPU %d\n"
                         "make a sequence for each GPU",
                         guard.device, s->home.device);
    TRY(need_state(step->kernel->module, &s->home, &step->state, error));
    const Limits *limits = &step->state->limits;
    return choose_schedule(step->kernel, arguments, limits->sm_count, limits, &step->choice, error);
}

static TileStatus want_step(TileSequence *s, Step *step, Arguments *arguments, void *batch,
                            TileError *error)
{
    (void)s;
    return want_entry(batch, 0, step->kernel, step->state, &step->choice, arguments, error);
}

static TileStatus plan_step(TileSequence *s, Step *step, Arguments *arguments, void *data,
                            TileError *error)
{
    (void)s, (void)data;
    TRY(plan_launch(step->kernel, step->state, &step->choice, arguments, &step->plan, error));
    return hold_back_if_crowded(step, arguments, error);
}

static TileStatus plan_steps(TileSequence *s, void *stream, TileError *error)
{
    TRY(each_step(s, choose_step, stream, error));
    TRY(link_steps(s->steps.items, s->steps.count, error));
    Batch batch = {0};
    TileStatus status = each_step(s, want_step, &batch, error);
    if (!status) {
        batch_compile(&batch, &s->home);
        status = each_step(s, plan_step, NULL, error);
    }
    batch_release(&batch);
    s->is_prepared = !status;
    return status;
}

static TileStatus start_step(TileSequence *s, Step *step, Arguments *arguments, void *stream,
                             TileError *error)
{
    (void)s;
    if (step->plan.blocks)
        bind_scalars(step->plan.loaded->signature, step->plan.symbols, arguments);
    return start_launch(step->kernel, &step->plan, arguments, stream, error);
}

static TileStatus start_steps(void *sequence, CUstream stream, TileError *error)
{
    return each_step(sequence, start_step, stream, error);
}

static TileStatus make_graph(TileSequence *s, TileError *error)
{
    const char *step = "making the sequence's graph";
    CUstream stream;
    TRY(DRIVER(error, cuStreamCreate, (&stream, CU_STREAM_NON_BLOCKING), "%s", step));
    TileStatus status = capture_graph(stream, start_steps, s, &s->graph, error);
    CUresult destroyed = driver.cuStreamDestroy(stream);
    TRY(status);
    return driver_check(error, destroyed, "cuStreamDestroy", "%s", step);
}

/* In the sequence's context. */
static TileStatus prepare(TileSequence *s, void *stream, TileError *error)
{
    CUstreamCaptureMode mode;
    if (s->graph)
        return TILE_OK;
    TRY(relax_capture(&mode, error));
    TileStatus status = s->is_prepared ? TILE_OK : plan_steps(s, stream, error);
    if (!status && !stream_is_captured(stream))
        status = make_graph(s, error);
    return restore_capture(mode, status, error);
}

/* Enters the sequence's context, which until it is prepared is that of its first launch. */
static TileStatus enter(TileSequence *s, ContextGuard *guard, void *stream, TileError *error)
{
    if (!s->is_prepared) {
        Arguments arguments;
        Step *first = s->steps.items[0];
        TRY(read_step(first, &arguments, error));
        TileStatus status = enter_for_arguments(guard, first->kernel, &arguments, stream, error);
        if (!status)
            s->home = *guard;
        return error_conclude(error, status, first->kernel->name);
    }
    CUcontext current;
    TRY(driver_start(&current, error));
    TRY(guard_enter(guard, current, stream, s->home.device, error));
    if (guard->id == s->home.id)
        return TILE_OK;
    error_set(error, TILE_ERROR_USAGE,
              "the sequence was prepared in another context, on GPU %d\n"
              "pass a stream of that context, or make another sequence",
              s->home.device);
    return guard_leave(guard, TILE_ERROR_USAGE, error);
}

/* ---- Replaying ---- */

static TileStatus collect_all_asserts(TileSequence *s, TileError *error)
{
    for (int i = 0; i < s->modules.count; i++) {
        ContextState *state = find_state(s->modules.items[i], s->home.id);
        if (state)
            TRY(collect_asserts(state, error));
    }
    return TILE_OK;
}

static TileStatus replay(TileSequence *s, void *stream, TileError *error)
{
    TRY(prepare(s, stream, error));
    if (collect_all_asserts(s, error)) {
        error_append(error, "\nthat was an earlier launch; the sequence is not launched now");
        return TILE_ERROR_ASSERT;
    }
    if (stream_is_captured(stream))
        return start_steps(s, stream, error);
    return DRIVER(error, cuGraphLaunch, (s->graph, stream), "replaying a sequence of %d launches",
                  s->steps.count);
}

static TileStatus wait(TileSequence *s, void *stream, TileError *error)
{
    TRY(wait_for_stream(s->steps.items[s->steps.count - 1]->kernel->module, stream, error));
    return collect_all_asserts(s, error);
}

static TileStatus in_context(TileSequence *s, void *stream,
                             TileStatus (*body)(TileSequence *, void *stream, TileError *),
                             const char *function, TileError *error)
{
    ContextGuard guard;
    if (!s)
        return error_null(error, function, "sequence");
    lock_acquire(&s->lock);
    TileStatus status = s->steps.count ? enter(s, &guard, stream, error) : TILE_OK;
    if (s->steps.count && !status)
        status = guard_leave(&guard, body(s, stream, error), error);
    lock_release(&s->lock);
    return status ? status : error_clear(error);
}

TileStatus tile_sequence_prepare(TileSequence *sequence, void *stream, TileError *error)
{
    return in_context(sequence, stream, prepare, __func__, error);
}

TileStatus tile_sequence_launch(TileSequence *sequence, void *stream, TileError *error)
{
    return in_context(sequence, stream, replay, __func__, error);
}

TileStatus tile_sequence_synchronize(TileSequence *sequence, void *stream, TileError *error)
{
    return in_context(sequence, stream, wait, __func__, error);
}

static TileStatus explain(TileSequence *s, size_t index, TileExplanation **result, TileError *error)
{
    if (index >= (size_t)s->steps.count)
        return error_set(error, TILE_ERROR_USAGE, "there is no launch %zu: the sequence has %d",
                         index, s->steps.count);
    if (!s->is_prepared)
        return error_set(error, TILE_ERROR_USAGE, "prepare the sequence first");
    const Step *step = s->steps.items[index];
    return explain_launch(step->kernel, step->args, step->count, s->home.device, step->choice.link,
                          result, error);
}

TileExplanation *tile_sequence_explain(TileSequence *sequence, size_t index, TileError *error)
{
    TileExplanation *result = NULL;
    if (!sequence) {
        error_null(error, __func__, "sequence");
        return NULL;
    }
    lock_acquire(&sequence->lock);
    error_conclude(error, explain(sequence, index, &result, error), __func__);
    lock_release(&sequence->lock);
    return result;
}

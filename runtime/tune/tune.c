/* The two uses of timing: tuning, which races a kernel's variants, and the benchmark, which races
 * one of them against a copy of as many bytes. */
#include "runtime/internal.h"

#include "runtime/formatting.h"
#include "runtime/tune/timing.h"
#include "support/format.h"

#include <math.h>

typedef struct {
    TileKernel *kernel;
    Arguments arguments;
    ContextGuard guard;
    bool relaxed; /* so that its allocations spoil no capture of another stream */
    CUstreamCaptureMode saved_mode;
    Choice choice;
    Stopwatch watch;
    Workload workloads[MAX_WORKLOADS];
} Race;

static TileStatus prepare_race(Race *race, void *stream, TileError *error)
{
    TileModule *module = race->kernel->module;
    ContextState *site;
    int64_t blocks;
    TRY(need_state(module, &race->guard, &site, error));
    TRY(choose_schedule(race->kernel, &race->arguments, site->limits.sm_count, &site->limits,
                        &race->choice, error));
    TRY(count_blocks(&race->choice.call, &blocks, error));
    if (blocks == 0)
        return error_set(error, TILE_ERROR_ARGUMENT,
                         "the grid is empty, so there is nothing to time");
    TRY(relax_capture(&race->saved_mode, error));
    race->relaxed = true;
    TRY(wait_for_stream(module, stream, error));
    TRY(stopwatch_open(&race->watch, error));
    return workload_open(&race->workloads[0], &race->arguments, error);
}

/* `race` is zero but for its kernel, and is to be ended even if this fails. */
static TileStatus begin_race(Race *race, const TileArg *args, size_t count, void *stream,
                             TileError *error)
{
    TileKernel *kernel = race->kernel;
    Arguments *arguments = &race->arguments;
    TRY(read_arguments(arguments, kernel->params, kernel->param_count, args, count, false, error));
    TRY(enter_for_arguments(&race->guard, kernel, arguments, stream, error));
    return prepare_race(race, stream, error);
}

static TileStatus end_race(Race *race, TileStatus status, TileError *error)
{
    status = stopwatch_close(&race->watch, status, error);
    for (int i = 0; i < MAX_WORKLOADS; i++)
        status = workload_close(&race->workloads[i], status, error);
    if (race->relaxed)
        status = restore_capture(race->saved_mode, status, error);
    return guard_leave(&race->guard, status, error);
}

/* ---- Tuning ---- */

typedef struct {
    const VariantList *list;
    const Signature *signature;
    LIST(const char *) texts;
} Pinning;

/* Defines for the values that set this variant apart from the rest of its list. */
static void pin(Context *c, void *data)
{
    Pinning *pinning = data;
    for (int i = 0; i < pinning->signature->static_count; i++) {
        const StaticValue *value = &pinning->signature->statics[i];
        bool differs = false;
        for (int j = 0; j < pinning->list->count; j++)
            differs |=
                strcmp(pinning->list->items[j]->signature->statics[i].text, value->text) != 0;
        if (differs)
            PUSH(c, pinning->texts, format_string(c, "%s=%s", value->name, value->text));
    }
}

static TileStatus fix_variant(Race *race, const Signature *signature, TileError *error)
{
    Context c = {0};
    Pinning pinning = {.list = race->choice.list, .signature = signature};
    TileStatus status = attempt(&c, pin, &pinning, error);
    if (!status)
        status = fix_kernel(race->kernel, pinning.texts.items, pinning.texts.count,
                            &race->workloads[0].kernel, error);
    arena_release(&c.arena);
    return status;
}

static TileStatus time_variant(Race *race, KernelVariant *variant, TileError *error)
{
    Call call = {.num_sms = race->choice.call.num_sms};
    if (bind_arguments(variant->signature, &race->arguments, &call).kind)
        return explain_mismatch(&variant, 1, &race->arguments, (int)call.num_sms, error);
    TRY(fix_variant(race, variant->signature, error));
    return time_workloads(&race->watch, race->workloads, 1, error);
}

/* Whether the failure is this variant's own, so that others may still do. */
static bool is_skippable(TileStatus status)
{
    return status == TILE_ERROR_ARGUMENT || status == TILE_ERROR_COMPILE ||
           status == TILE_ERROR_SHARED_LIMIT || status == TILE_ERROR_THREAD_LIMIT ||
           status == TILE_ERROR_GRID_LIMIT || status == TILE_ERROR_ASSERT;
}

static TileStatus tune(Race *race, TileTrialObserver *observe, void *user, TileKernel **best,
                       TileError *error)
{
    const VariantList *list = race->choice.list;
    const Workload *workload = &race->workloads[0];
    double fastest = INFINITY;
    TileError outcome;
    for (int i = 0; i < list->count; i++) {
        TextBuffer statics = {0};
        TileTrial trial = {.index = i, .count = list->count};
        trial.statics = format_statics(&statics, list->items[i]->signature);
        trial.status = time_variant(race, list->items[i], &outcome);
        /* If none can be timed, the one that a launch would take says why. */
        if (trial.status && (list->items[i] == race->choice.variant || !is_skippable(trial.status)))
            *error = outcome;
        if (trial.status && !is_skippable(trial.status))
            return trial.status;
        trial.skipped = trial.status ? outcome.message : NULL;
        trial.seconds = trial.status ? 0 : workload->seconds;
        if (!trial.status && trial.seconds < fastest) {
            fastest = trial.seconds;
            *best = workload->kernel;
        }
        if (observe && !observe(user, &trial))
            return error_set(error, TILE_ERROR_CANCELLED, "tuning was cancelled");
    }
    return *best ? TILE_OK : error->code;
}

TileKernel *tile_kernel_tune(TileKernel *kernel, const TileArg *args, size_t count, void *stream,
                             TileTrialObserver *observe, void *user, TileError *error)
{
    TileError spare;
    if (!kernel) {
        error_null(error, __func__, "kernel");
        return NULL;
    }
    error = error ? error : &spare;
    Race race = {.kernel = kernel};
    TileKernel *best = NULL;
    TileStatus status = begin_race(&race, args, count, stream, error);
    if (!status)
        status = tune(&race, observe, user, &best, error);
    return error_conclude(error, end_race(&race, status, error), kernel->name) ? NULL : best;
}

/* ---- The benchmark ---- */

static const char copy_source[] =
    "kernel copy(from: u32[n], to: out u32[n]) grid(cdiv(n, 1024)) {\n"
    "    let i = bid(0) * 1024;\n"
    "    store(to[i +: 1024], load(from[i +: 1024]));\n"
    "}\n";

/* An array that is broadcast counts for the bytes that it has, not for its elements. */
static double count_bytes(const Arguments *arguments)
{
    double total = 0;
    for (int i = 0; i < arguments->count; i++) {
        const Argument *array = &arguments->args[i];
        double bytes = elem_size(array->elem);
        for (int axis = 0; axis < array->rank; axis++)
            bytes *= (double)array->extents[axis];
        bytes = fmin(bytes, (double)(arguments->spans[i].end - arguments->spans[i].begin));
        total += arguments->params[i].kind == TILE_PARAM_INOUT ? 2 * bytes : bytes;
    }
    return total;
}

typedef struct {
    TileModule *module;
    char *buffer;
    TileArg args[2];
    Arguments arguments;
} Copier;

static TileStatus race_copy(Race *race, Copier *copier, Benchmark *result, TileError *error)
{
    /* Beyond a gigabyte, a copy's speed does not change. */
    int64_t words = 64 * (int64_t)ceil(fmax(fmin(result->bytes, 1 << 30), 1) / 512);
    size_t size = words * sizeof(uint32_t);
    copier->module = tile_module_open_memory(copy_source, strlen(copy_source), "copy", NULL, error);
    if (copier->module)
        copier->buffer = tile_device_alloc(race->guard.device, 2 * size, error);
    if (!copier->buffer)
        return error->code;
    TileKernel *copy = &copier->module->kernels[0];
    copier->args[0] = tile_array_1d(copier->buffer, TILE_U32, words);
    copier->args[1] = tile_array_1d(copier->buffer + size, TILE_U32, words);
    TRY(read_arguments(&copier->arguments, copy->params, 2, copier->args, 2, false, error));
    TRY(workload_open(&race->workloads[1], &copier->arguments, error));
    race->workloads[0].kernel = race->kernel;
    race->workloads[1].kernel = copy;
    TRY(time_workloads(&race->watch, race->workloads, 2, error));

    result->seconds = race->workloads[0].seconds;
    result->copy_speed = 2.0 * (double)size / race->workloads[1].seconds;
    result->launches = race->workloads[0].launches;
    result->sets = MIN(race->workloads[0].sets, result->launches);
    return TILE_OK;
}

TileStatus kernel_benchmark(TileKernel *kernel, const TileArg *args, size_t count,
                            Benchmark *result, TileError *error)
{
    TileError spare;
    error = error ? error : &spare;
    Race race = {.kernel = kernel};
    Copier copier = {0};
    TileStatus status = begin_race(&race, args, count, NULL, error);
    if (!status) {
        *result = (Benchmark){.bytes = count_bytes(&race.arguments), .replays = REPLAYS};
        format_into(result->statics, sizeof result->statics, "%s",
                    format_statics(&(TextBuffer){0}, race.choice.variant->signature));
        status = race_copy(&race, &copier, result, error);
    }
    status = end_race(&race, status, error);
    TileStatus freed = tile_device_free(copier.buffer, status ? NULL : error);
    tile_module_close(copier.module);
    return error_conclude(error, status ? status : freed, kernel->name);
}

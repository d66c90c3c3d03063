/* The two uses of timing: tuning, which races a kernel's choices, and the benchmark, which races
 * one of them against a copy of as many bytes. */
#include "runtime/internal.h"

#include "runtime/formatting.h"
#include "runtime/tune/records.h"
#include "runtime/tune/timing.h"
#include "support/format.h"

#include <math.h>

typedef struct {
    TileKernel *kernel;
    Arguments arguments;
    ContextGuard guard;
    bool relaxed; /* so that its allocations spoil no capture of another stream */
    CUstreamCaptureMode saved_mode;
    const Limits *limits;
    Stopwatch watch;
    Workload workloads[MAX_WORKLOADS];
} Race;

static TileStatus prepare_race(Race *race, void *stream, TileError *error)
{
    TileModule *module = race->kernel->module;
    ContextState *site;
    Choice choice;
    int64_t blocks;
    TRY(need_state(module, &race->guard, &site, error));
    TRY(choose_variant(race->kernel, &race->arguments, site->limits.sm_count, &choice, error));
    race->limits = &site->limits;
    TRY(count_blocks(&choice.call, &blocks, error));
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

/* The model's best so many settings of the `auto` values race; and the first few of all that race
 * do so with other splits too. */
enum { BEST_FEW = 8, RESPLIT_FEW = 2 };

typedef struct {
    TileKernel *kernel; /* with its `auto` values fixed */
    const VariantList *list;
    KernelVariant *variant;
    int split;
    bool binds;
} Contender;

typedef struct {
    Race *race;
    LIST(Contender) contenders;
    int resplit;
    TileStatus status;
    TileError *error;
} Lineup;

static void add_split(Context *c, Lineup *lineup, Contender contender, int split)
{
    const Contender *all = lineup->contenders.items;
    for (int i = 0; i < lineup->contenders.count; i++)
        if (all[i].variant == contender.variant && all[i].split == split)
            return;
    contender.split = split;
    PUSH(c, lineup->contenders, contender);
}

/* A variant that does not compile races unsplit, and its trial says what is wrong. */
static void add_source_variant(Context *c, Lineup *lineup, Contender contender, Choice *choice)
{
    const Race *race = lineup->race;
    const Profile *profile;
    BackendOptions options = backend_options(race->kernel->module, race->limits);
    Card card = {race->limits->sm_count, race->limits->memory_speed};
    TileStatus status =
        find_profile(race->kernel, choice, &race->arguments, &options, &profile, lineup->error);
    if (status == TILE_ERROR_HOST_MEMORY)
        unwind(c, FAILURE_MEMORY);
    int split =
        status ? 1 : estimate(profile, &choice->call, 0, &card, options.target.tuning).split;
    add_split(c, lineup, contender, split);
    int64_t blocks;
    if (status || profile->most_shares == 1 || count_blocks(&choice->call, &blocks, NULL) ||
        blocks > card.sms || lineup->resplit++ >= RESPLIT_FEW)
        return;
    add_split(c, lineup, contender, 1);
    add_split(c, lineup, contender, MAX(split / 2, 1));
    add_split(c, lineup, contender, MIN(split * 2, profile->most_shares));
}

/* With no `auto` value, a variant that is not for these arguments is in the list too, to say why.
 */
static void add_variants(Context *c, Lineup *lineup, TileKernel *kernel)
{
    Race *race = lineup->race;
    Choice choice;
    lineup->status = choose_variant(kernel_for_gpu(kernel, race->limits), &race->arguments,
                                    race->limits->sm_count, &choice, lineup->error);
    for (int i = 0; !lineup->status && i < choice.list->count; i++) {
        KernelVariant *variant = choice.variant = choice.list->items[i];
        Contender contender = {kernel, choice.list, variant, .split = 1};
        contender.binds = !bind_arguments(variant->signature, &race->arguments, &choice.call).kind;
        if (contender.binds && variant->source)
            add_source_variant(c, lineup, contender, &choice);
        else if (contender.binds || !race->kernel->auto_count)
            add_split(c, lineup, contender, 1);
        for (int j = 0; contender.binds && j < variant->entry_count; j++)
            if (entry_suits(&variant->entries[j], &choice, &race->arguments, race->limits))
                add_split(c, lineup, contender, MAX(variant->entries[j].facts.split, 1));
    }
}

static void line_up(Context *c, void *data)
{
    Lineup *lineup = data;
    Race *race = lineup->race;
    if (!race->kernel->auto_count) {
        add_variants(c, lineup, race->kernel);
        return;
    }
    Search *search = NEW(c, Search);
    bool *is_taken = NEW_ARRAY(c, bool, MAX_PLANS);
    begin_search(search, race->kernel, &race->arguments, race->limits->sm_count, race->limits,
                 lineup->error);
    const Candidate *next = run_search(search);
    lineup->status = next ? TILE_OK : search->worst;
    for (int taken = 0; next && taken < BEST_FEW && !lineup->status; taken++) {
        is_taken[next - search->tried] = true;
        add_variants(c, lineup, next->kernel);
        next = NULL;
        for (const Candidate *at = search->tried; at < search->tried + search->count; at++)
            if (!at->status && !is_taken[at - search->tried] && (!next || at->score < next->score))
                next = at;
    }
}

static bool differs(const KernelVariant *a, const KernelVariant *b, int index)
{
    return strcmp(a->signature->statics[index].text, b->signature->statics[index].text) != 0;
}

typedef struct {
    const Contender *winner;
    LIST(const char *) texts;
} Pinning;

/* Defines for the values that set the winner apart from the rest of its list. */
static void pin(Context *c, void *data)
{
    Pinning *pinning = data;
    const Contender *winner = pinning->winner;
    for (int i = 0; i < winner->kernel->static_count; i++) {
        const StaticValue *value = &winner->variant->signature->statics[i];
        bool is_apart = false;
        for (int j = 0; j < winner->list->count; j++)
            is_apart |= differs(winner->list->items[j], winner->variant, i);
        if (is_apart)
            PUSH(c, pinning->texts, format_string(c, "%s=%s", value->name, value->text));
    }
}

static TileStatus crown(Context *c, const Lineup *lineup, const Contender *winner, double seconds,
                        TileKernel **best, TileError *error)
{
    Race *race = lineup->race;
    Pinning pinning = {.winner = winner};
    TRY(attempt(c, pin, &pinning, error));
    TRY(fix_kernel(winner->kernel, pinning.texts.items, pinning.texts.count, best, error));
    Choice choice = {.variant = winner->variant, .split = winner->split};
    Measurement m = {race->kernel, *best, &race->arguments, race->limits, &choice, seconds, 0};
    for (int i = 0; i < race->kernel->static_count; i++) {
        bool varies = winner->kernel->statics[i].values && !race->kernel->statics[i].values;
        for (int j = 0; j < lineup->contenders.count; j++)
            varies |= lineup->contenders.items[j].binds &&
                      differs(lineup->contenders.items[j].variant, winner->variant, i);
        m.varied |= (uint64_t)varies << i;
    }
    choice.call.num_sms = race->limits->sm_count;
    bind_arguments(winner->variant->signature, &race->arguments, &choice.call);
    return record_measurement(&m, error);
}

static TileStatus time_contender(Race *race, const Contender *contender, TileError *error)
{
    Choice choice = {.list = contender->list,
                     .variant = contender->variant,
                     .call.num_sms = race->limits->sm_count,
                     .split = contender->split};
    if (!contender->binds)
        return explain_mismatch(&choice.variant, 1, &race->arguments, race->limits->sm_count,
                                error);
    bind_arguments(choice.variant->signature, &race->arguments, &choice.call);
    weigh_blocks(race->kernel, &race->arguments, race->limits, &choice);
    race->workloads[0].kernel = contender->kernel;
    race->workloads[0].choice = &choice;
    TileStatus status = time_workloads(&race->watch, race->workloads, 1, error);
    race->workloads[0].choice = NULL;
    return status;
}

/* Whether the failure is this variant's own, so that others may still do. */
static bool is_skippable(TileStatus status)
{
    return status == TILE_ERROR_ARGUMENT || status == TILE_ERROR_COMPILE ||
           status == TILE_ERROR_SHARED_LIMIT || status == TILE_ERROR_THREAD_LIMIT ||
           status == TILE_ERROR_GRID_LIMIT || status == TILE_ERROR_ASSERT;
}

static TileStatus tune(Context *c, Race *race, TileTrialObserver *observe, void *user,
                       TileKernel **best, TileError *error)
{
    TileError outcome;
    Lineup lineup = {.race = race, .error = error};
    TRY(attempt(c, line_up, &lineup, error));
    TRY(lineup.status);
    const Contender *winner = NULL;
    double fastest = INFINITY;
    TileStatus excuse = TILE_OK;
    for (int i = 0; i < lineup.contenders.count; i++) {
        const Contender *contender = &lineup.contenders.items[i];
        TextBuffer statics = {0};
        TileTrial trial = {.index = i, .count = lineup.contenders.count};
        trial.statics = format_statics(&statics, contender->variant->signature);
        if (contender->split > 1)
            buffer_printf(&statics, "%ssplit:%d", statics.length ? " " : "", contender->split);
        trial.status = time_contender(race, contender, &outcome);
        /* If none can be timed, the first that takes the arguments says why. */
        if (trial.status && ((contender->binds && !excuse) || !is_skippable(trial.status))) {
            *error = outcome;
            excuse = trial.status;
        }
        if (trial.status && !is_skippable(trial.status))
            return trial.status;
        trial.skipped = trial.status ? outcome.message : NULL;
        trial.seconds = trial.status ? 0 : race->workloads[0].seconds;
        if (!trial.status && trial.seconds < fastest) {
            fastest = trial.seconds;
            winner = contender;
        }
        if (observe && !observe(user, &trial))
            return error_set(error, TILE_ERROR_CANCELLED, "tuning was cancelled");
    }
    return winner ? crown(c, &lineup, winner, fastest, best, error) : excuse;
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
    Context c = {0};
    TileStatus status = kernel->module->flags & TILE_REPRODUCIBLE
                            ? error_set(error, TILE_ERROR_USAGE,
                                        "a reproducible kernel cannot be tuned, as that could "
                                        "change its bits\ngive its static values yourself, or "
                                        "open it without asking for that")
                            : begin_race(&race, args, count, stream, error);
    if (!status)
        status = tune(&c, &race, observe, user, &best, error);
    arena_release(&c.arena);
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
    for (int i = 0; i < arguments->count; i++)
        for (int64_t j = 0; j < count_arrays(arguments, i); j++) {
            const TileArg *array = array_at(arguments, i, j);
            Span span = span_at(arguments, i, j);
            double bytes = (double)tile_type_bits(array->type) / 8;
            for (int axis = 0; axis < array->rank; axis++)
                bytes *= (double)array->extents[axis];
            bytes = fmin(bytes, (double)(span.end - span.begin));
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
    Choice choice;
    if (!status)
        status = choose_schedule(kernel, &race.arguments, race.limits->sm_count, race.limits,
                                 &choice, error);
    if (!status) {
        *result = (Benchmark){.bytes = count_bytes(&race.arguments), .replays = REPLAYS};
        format_into(result->statics, sizeof result->statics, "%s",
                    format_statics(&(TextBuffer){0}, choice.variant->signature));
        status = race_copy(&race, &copier, result, error);
    }
    status = end_race(&race, status, error);
    TileStatus freed = tile_device_free(copier.buffer, status ? NULL : error);
    tile_module_close(copier.module);
    return error_conclude(error, status ? status : freed, kernel->name);
}

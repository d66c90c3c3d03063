/* The search climbs each ladder in turn while that lowers the estimate, first by powers of two and
 * then by the rungs between. It plans about thirty candidates for a matrix product, and remembers
 * each plan, so the next shape costs far less. */
#include "runtime/choose/choose.h"

#include "runtime/tune/records.h"

enum { START_VALUE = 64, MAX_ROUNDS = 8 };

const Card typical_card = {.sms = 132, .memory_speed = 3352};

void begin_search(Search *search, TileKernel *kernel, Arguments *arguments, int num_sms,
                  const Limits *limits, TileError *error)
{
    const TileModule *module = kernel->module;
    if (limits && !module->target && !target_for_gpu(limits->capability))
        limits = NULL; /* Loading will say that the GPU is too old. */
    search->kernel = kernel;
    search->arguments = arguments;
    search->num_sms = num_sms;
    search->options = backend_options(module, limits);
    search->card = limits ? (Card){limits->sm_count, limits->memory_speed} : typical_card;
    search->count = 0;
    search->error = error;
    search->worst = TILE_OK;
    search->binds_only = false;
}

static const Ladder *ladder_at(const Search *search, int axis)
{
    return &search->kernel->autos[axis].ladder;
}

static int64_t value_at(const Search *search, const Rungs *rungs, int axis)
{
    return ladder_at(search, axis)->values[rungs->of[axis]];
}

const char *format_rungs(TextBuffer *text, const TileKernel *kernel, const Rungs *rungs, int axis)
{
    const Auto *item = &kernel->autos[axis];
    return buffer_printf(text, "%s=%lld", item->name,
                         (long long)item->ladder.values[rungs->of[axis]]);
}

TileStatus fix_rungs(TileKernel *kernel, const Rungs *rungs, TileKernel **fixed, TileError *error)
{
    TextBuffer texts[MAX_AUTOS];
    const char *defines[MAX_AUTOS];
    *fixed = kernel;
    for (int axis = 0; axis < kernel->auto_count; axis++) {
        texts[axis].length = 0;
        defines[axis] = format_rungs(&texts[axis], kernel, rungs, axis);
    }
    return kernel->auto_count ? fix_kernel(kernel, defines, kernel->auto_count, fixed, error)
                              : TILE_OK;
}

static bool is_power(int64_t value)
{
    return (value & (value - 1)) == 0;
}

static TileStatus price(Search *search, Candidate *candidate, TileError *error)
{
    Choice choice;
    const Profile *profile;
    const Tuning *knobs = search->options.target.tuning;
    TRY(fix_rungs(search->kernel, &candidate->rungs, &candidate->kernel, error));
    TRY(choose_variant(candidate->kernel, search->arguments, search->num_sms, &choice, error));
    candidate->binds = true;
    if (search->binds_only)
        return TILE_OK;
    TRY(find_profile(search->kernel, &choice, search->arguments, &search->options, &profile,
                     error));
    candidate->estimate = estimate(profile, &choice.call, 0, &search->card, knobs);
    candidate->score = candidate->estimate.seconds;
    for (int axis = 0; axis < search->kernel->auto_count; axis++)
        if (!is_power(value_at(search, &candidate->rungs, axis)))
            candidate->score *= 1 + knobs->odd_value_percent / 100.0;
    atomic_fetch_or(&search->kernel->deciding_scalars, profile_scalars(profile));
    return TILE_OK;
}

static bool is_fatal(TileStatus status)
{
    return status && status != TILE_ERROR_ARGUMENT && status != TILE_ERROR_COMPILE;
}

/* NULL if it is unusable, or the search has spent its budget. */
static const Candidate *try_rungs(Search *search, const Rungs *rungs)
{
    for (const Candidate *at = search->tried; at < search->tried + search->count; at++)
        if (memcmp(&at->rungs, rungs, sizeof *rungs) == 0)
            return at->status ? NULL : at;
    if (search->count == MAX_PLANS || is_fatal(search->worst))
        return NULL;
    TileError error;
    Candidate candidate = {.rungs = *rungs};
    candidate.status = price(search, &candidate, &error);
    /* The first candidate that takes the arguments has the most to say. */
    if (candidate.status &&
        (!search->worst || is_fatal(candidate.status) || (candidate.binds && !search->count))) {
        search->worst = candidate.status;
        if (search->error)
            *search->error = error;
    }
    if (!candidate.binds)
        return NULL;
    search->tried[search->count] = candidate;
    return search->tried[search->count++].status ? NULL : &search->tried[search->count - 1];
}

bool only_pads(const Estimate *a, const Estimate *b)
{
    return !a->multiplies && a->steps == b->steps;
}

static bool move_to(Search *search, const Candidate **best, const Rungs *rungs)
{
    const Candidate *other = try_rungs(search, rungs);
    bool is_better = other && (only_pads(&other->estimate, &(*best)->estimate)
                                   ? memcmp(rungs, &(*best)->rungs, sizeof *rungs) < 0
                                   : other->score < (*best)->score);
    *best = is_better ? other : *best;
    return is_better;
}

bool step_rung(const TileKernel *kernel, Rungs *rungs, int axis, int direction)
{
    const Ladder *ladder = &kernel->autos[axis].ladder;
    int next = rungs->of[axis] + direction;
    if (next < 0 || next >= ladder->count)
        return false;
    for (int at = next; at >= 0 && at < ladder->count; at += direction)
        if (is_power(ladder->values[at])) {
            next = at;
            break;
        }
    rungs->of[axis] = (uint8_t)next;
    return true;
}

/* One step for each parameter, so that tiles grow evenly. */
static bool climb(Search *search, const Candidate **best)
{
    bool moved = false;
    for (int axis = 0; axis < search->kernel->auto_count; axis++)
        for (int direction = 1; direction >= -1; direction -= 2) {
            Rungs rungs = (*best)->rungs;
            if (step_rung(search->kernel, &rungs, axis, direction) &&
                move_to(search, best, &rungs)) {
                moved = true;
                break;
            }
        }
    return moved;
}

/* Where tiles are as large as can be, one must shrink for another to grow. */
static bool exchange(Search *search, const Candidate **best)
{
    for (int up = 0; up < search->kernel->auto_count; up++)
        for (int down = 0; down < search->kernel->auto_count; down++) {
            Rungs rungs = (*best)->rungs;
            if (up != down && step_rung(search->kernel, &rungs, up, 1) &&
                step_rung(search->kernel, &rungs, down, -1) && move_to(search, best, &rungs))
                return true;
        }
    return false;
}

static void refine(Search *search, const Candidate **best, int axis, int direction)
{
    const Ladder *ladder = ladder_at(search, axis);
    Rungs rungs = (*best)->rungs;
    for (int at = rungs.of[axis] + direction; at >= 0 && at < ladder->count; at += direction) {
        rungs.of[axis] = (uint8_t)at;
        const Candidate *other = is_power(ladder->values[at]) ? NULL : try_rungs(search, &rungs);
        if (!other ||
            (!move_to(search, best, &rungs) && only_pads(&other->estimate, &(*best)->estimate)))
            break;
    }
}

Rungs usual_rungs(const TileKernel *kernel)
{
    Rungs usual = {0};
    for (int axis = 0; axis < kernel->auto_count; axis++) {
        const Ladder *ladder = &kernel->autos[axis].ladder;
        while (usual.of[axis] + 1 < ladder->count && ladder->values[usual.of[axis]] < START_VALUE)
            usual.of[axis]++;
    }
    return usual;
}

bool next_rungs(const TileKernel *kernel, Rungs *rungs)
{
    for (int axis = kernel->auto_count - 1; axis >= 0; axis--) {
        if (++rungs->of[axis] < kernel->autos[axis].ladder.count)
            return true;
        rungs->of[axis] = 0;
    }
    return false;
}

/* A `require` may rule out the usual start. Then the nearest rung of one ladder will do, or else
 * any rungs at all. */
static const Candidate *find_start(Search *search)
{
    int count = search->kernel->auto_count;
    Rungs usual = usual_rungs(search->kernel);
    const Candidate *start = try_rungs(search, &usual);
    for (int distance = 1; !start && distance < MAX_LADDER; distance++)
        for (int i = 0; !start && i < 2 * count; i++) {
            Rungs rungs = usual;
            int rung = usual.of[i / 2] + (i % 2 ? distance : -distance);
            rungs.of[i / 2] = (uint8_t)rung;
            if (rung >= 0 && rung < ladder_at(search, i / 2)->count)
                start = try_rungs(search, &rungs);
        }
    Rungs rungs = {0};
    for (int probes = 0; !start && count > 1 && probes < MAX_PROBES; probes++) {
        start = try_rungs(search, &rungs);
        if (!next_rungs(search->kernel, &rungs))
            break;
    }
    return start;
}

static void say_what_was_tried(const Search *search)
{
    const TileKernel *kernel = search->kernel;
    if (!kernel->auto_count || is_fatal(search->worst))
        return;
    TextBuffer text = {0};
    for (int i = 0; i < search->count; i++)
        for (int axis = 0; axis < kernel->auto_count; axis++) {
            buffer_printf(&text, "%s", axis ? " " : i ? ", " : "");
            format_rungs(&text, kernel, &search->tried[i].rungs, axis);
        }
    for (int axis = 0; !search->count && axis < kernel->auto_count; axis++) {
        const Ladder *ladder = ladder_at(search, axis);
        buffer_printf(&text, "%s%s from %lld to %lld", axis ? ", " : "", kernel->autos[axis].name,
                      (long long)ladder->values[0], (long long)ladder->values[ladder->count - 1]);
    }
    error_append(search->error, "\nno `auto` value %s; tried %s",
                 search->count ? "that takes these arguments compiles and fits"
                               : "takes these arguments",
                 text.text);
}

const Candidate *run_search(Search *search)
{
    const Candidate *best = find_start(search);
    if (!best || search->binds_only) {
        if (!best)
            say_what_was_tried(search);
        return best;
    }
    for (int round = 0; round < MAX_ROUNDS; round++)
        if (!climb(search, &best) && !exchange(search, &best))
            break;
    for (int axis = 0; axis < search->kernel->auto_count; axis++)
        for (int direction = -1; direction <= 1; direction += 2)
            refine(search, &best, axis, direction);
    if (is_fatal(search->worst))
        return NULL;
    error_clear(search->error);
    return best;
}

TileStatus take_candidate(Search *search, const Candidate *candidate, Choice *choice)
{
    TileKernel *kernel = search->kernel;
    if (!candidate)
        return search->worst;
    TRY(choose_variant(candidate->kernel, search->arguments, search->num_sms, choice,
                       search->error));
    choice->split = MAX(candidate->estimate.split, 1); /* it has none if it only binds */
    choice->seconds = candidate->estimate.seconds;
    if (candidate->kernel != kernel) {
        lock_acquire(&kernel->module->lock);
        use_variant_list(kernel, choice->list);
        lock_release(&kernel->module->lock);
    }
    return TILE_OK;
}

TileStatus choose_any_values(TileKernel *kernel, Arguments *arguments, int num_sms, Choice *choice,
                             TileError *error)
{
    Search search;
    begin_search(&search, kernel, arguments, num_sms, NULL, error);
    search.binds_only = true;
    return take_candidate(&search, run_search(&search), choice);
}

/* With no `auto` value, there is something to choose only for a grid that leaves SMs idle. */
TileStatus choose_schedule(TileKernel *kernel, Arguments *arguments, int num_sms,
                           const Limits *limits, Choice *choice, TileError *error)
{
    TRY(follow_records(kernel, arguments, limits, choice, error));
    if (choice->record)
        return TILE_OK;
    if (!kernel->module->program)
        return choose_compiled(kernel, arguments, num_sms, limits, choice, error);
    if (kernel->module->flags & TILE_REPRODUCIBLE)
        return choose_settled(kernel, arguments, num_sms, limits, choice, error);
    if (!kernel->auto_count) {
        int64_t blocks;
        TRY(choose_variant(kernel, arguments, num_sms, choice, error));
        TRY(count_blocks(&choice->call, &blocks, error));
        if (!blocks || 2 * blocks > num_sms)
            return TILE_OK;
    }
    Search search;
    begin_search(&search, kernel, arguments, num_sms, limits, error);
    return take_candidate(&search, run_search(&search), choice);
}

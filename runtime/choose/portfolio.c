/* A few candidates that between them come close to the best for every sample call.
 *
 * All the samples climb the ladders at once: a candidate's neighbours are planned if it is the best
 * so far for any of them. Then choices are taken greedily, each the one that saves the most on top
 * of those before it, until another would not repay its entry. */
#include "runtime/choose/portfolio.h"

#include <math.h>

enum { SAMPLE_COUNT = 160, POOL_SIZE = 80, SHORT_LADDER = 8, PORTABLE_SHARES = 8 };

static const int splits[] = {1, 2, 4, 8, 16};
/* A call that is much shorter than this counts for little. */
static const double short_seconds = 10e-6;
/* Of mean_loss(). */
static const double least_gain = 0.003;

typedef struct {
    Rungs rungs;
    bool is_usable, is_explored, is_too_narrow;
    Estimate work;                              /* over all the samples */
    float cost[COUNT_OF(splits)][SAMPLE_COUNT]; /* in seconds */
} Option;

typedef struct {
    Portfolio *portfolio;
    int count, samples;
    Option *options, *trying;
    int leaders[SAMPLE_COUNT]; /* the best option for each sample, once one is usable */
    float least[SAMPLE_COUNT]; /* and its cost */
    bool has_leaders;
} Pool;

static void price_option(Context *c, void *data)
{
    Pool *pool = data;
    const Portfolio *p = pool->portfolio;
    Option *option = pool->trying;
    const Variant *variant = variant_of_family(c, p->kernel, &option->rungs, p->family);
    if (!variant)
        return;
    const Function *f = optimized_function(c, variant);
    const Profile *profile = profile_ahead(c, f, p->options);
    const Tuning *knobs = p->options->target.tuning;
    /* A reproducible kernel has one choice for every call, and that is the best for large ones. */
    const Call *calls = p->options->reproducible
                            ? NULL
                            : sample_calls(c, f->signature, typical_card.sms, SAMPLE_COUNT);
    for (int i = 0; i < pool->samples; i++) {
        const Call *call = calls ? &calls[i] : NULL;
        Estimate best = estimate(profile, call, 0, &typical_card, knobs);
        option->work.steps += best.steps;
        option->work.multiplies = best.multiplies;
        for (int j = 0; j < COUNT_OF(splits); j++) {
            double seconds = best.split == splits[j] ? best.seconds : INFINITY;
            if (best.split > splits[j])
                seconds = estimate(profile, call, splits[j], &typical_card, knobs).seconds;
            /* Later GPUs run this code too, and may have no larger clusters. */
            bool is_portable =
                p->options->target.reach != REACH_LATER || splits[j] <= PORTABLE_SHARES;
            option->cost[j][i] = is_portable ? (float)seconds : INFINITY;
        }
    }
    option->is_usable = true;
}

static void add_option(Context *c, Pool *pool, const Rungs *rungs)
{
    for (int i = 0; i < pool->count; i++)
        if (memcmp(&pool->options[i].rungs, rungs, sizeof *rungs) == 0)
            return;
    if (pool->count == POOL_SIZE)
        return;
    Option *option = pool->trying = &pool->options[pool->count++];
    option->rungs = *rungs;
    TextBuffer values = {0};
    for (int axis = 0; axis < pool->portfolio->kernel->auto_count; axis++) {
        buffer_printf(&values, "%s", axis ? " " : "");
        format_rungs(&values, pool->portfolio->kernel, rungs, axis);
    }
    buffer_add_once(pool->portfolio->tried, values.text);
    pool->portfolio->is_too_large |= probe(c, price_option, pool) == FAILURE_FIT;
    for (int i = 0; option->is_usable && i < pool->samples; i++)
        for (int j = 0; j < COUNT_OF(splits); j++)
            if (option->cost[j][i] < pool->least[i]) {
                pool->least[i] = option->cost[j][i];
                pool->leaders[i] = pool->count - 1;
                pool->has_leaders = true;
            }
}

/* A long ladder is climbed by its powers of two. */
static void explore(Context *c, Pool *pool, Option *option)
{
    const TileKernel *kernel = pool->portfolio->kernel;
    option->is_explored = true;
    for (int axis = 0; axis < kernel->auto_count; axis++) {
        const Ladder *ladder = &kernel->autos[axis].ladder;
        for (int direction = -1; direction <= 1; direction += 2) {
            Rungs rungs = option->rungs;
            if (pool->portfolio->fixed >> axis & 1 || !step_rung(kernel, &rungs, axis, direction))
                continue;
            if (ladder->count <= SHORT_LADDER)
                rungs.of[axis] = (uint8_t)(option->rungs.of[axis] + direction);
            add_option(c, pool, &rungs);
        }
    }
}

/* Until some option is usable, any will do. */
static Option *next_to_explore(const Pool *pool)
{
    for (int i = 0; i < (pool->has_leaders ? pool->samples : pool->count); i++) {
        Option *option = &pool->options[pool->has_leaders ? pool->leaders[i] : i];
        if (!option->is_explored)
            return option;
    }
    return NULL;
}

/* What the samples lose against their best, if each takes the lower of `costs` and `more`. It is a
 * weighted mean of squared ratios, so that a few large losses count for more than many small. */
static double mean_loss(const Pool *pool, const float *costs, const float *more)
{
    double sum = 0, weights = 0;
    for (int i = 0; i < pool->samples; i++) {
        double weight = pool->least[i] / (pool->least[i] + short_seconds);
        double ratio = MIN(costs[i], more[i]) / pool->least[i];
        sum += weight * ratio * ratio;
        weights += weight;
    }
    return sqrt(sum / weights);
}

static void plan_for_any_array(Context *c, void *data)
{
    const Pool *pool = data;
    const Portfolio *p = pool->portfolio;
    const Variant *variant = variant_of_family(c, p->kernel, &pool->trying->rungs, p->family);
    profile_entry(c, optimized_function(c, variant), &(Facts){0}, p->options);
}

/* The best alone, of those that also fit with nothing assumed; failing that, of all. */
static const Option *choose_general(Context *c, Pool *pool)
{
    for (const Option *first = NULL;;) {
        Option *best = NULL;
        double least = INFINITY;
        for (Option *at = pool->options; at < pool->options + pool->count; at++) {
            bool is_open = at->is_usable && !at->is_too_narrow;
            double cost = is_open ? mean_loss(pool, at->cost[0], at->cost[0]) : INFINITY;
            best = cost < least ? at : best;
            least = fmin(cost, least);
        }
        if (!best)
            return first;
        first = first ? first : best;
        pool->trying = best;
        best->is_too_narrow = pool->count > 1 && probe(c, plan_for_any_array, pool);
        if (!best->is_too_narrow)
            return best;
    }
}

static void take_choices(Context *c, Pool *pool, int most)
{
    Portfolio *p = pool->portfolio;
    const Option *taken = choose_general(c, pool);
    float costs[SAMPLE_COUNT];
    for (int split = 0; taken;) {
        for (int i = 0; i < pool->samples; i++)
            costs[i] = p->count ? MIN(costs[i], taken->cost[split][i]) : taken->cost[split][i];
        p->work = taken->work;
        p->choices[p->count].rungs = taken->rungs;
        p->choices[p->count++].split = splits[split];
        double least = mean_loss(pool, costs, costs) - least_gain;
        taken = NULL;
        for (const Option *at = pool->options; at < pool->options + pool->count; at++)
            for (int j = 0; at->is_usable && p->count < most && j < COUNT_OF(splits); j++) {
                double cost = mean_loss(pool, costs, at->cost[j]);
                if (cost < least) {
                    least = cost;
                    taken = at;
                    split = j;
                }
            }
    }
}

void fill_portfolio(Context *c, Portfolio *portfolio, const Rungs *start, int most)
{
    Arena mark = c->arena;
    Pool pool = {.portfolio = portfolio, .options = NEW_ARRAY(c, Option, POOL_SIZE)};
    pool.samples = portfolio->options->reproducible ? 1 : SAMPLE_COUNT;
    for (int i = 0; i < pool.samples; i++)
        pool.least[i] = INFINITY;
    add_option(c, &pool, start);
    for (Option *option; (option = next_to_explore(&pool));)
        explore(c, &pool, option);
    take_choices(c, &pool, most);
    arena_rewind(&c->arena, mark);
}

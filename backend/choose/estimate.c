/* Prices a call from a Profile, from the inside out:
 *
 *     an iteration   takes what the busiest unit of the SM needs for all the blocks on it, or else
 *                    what one block needs for its work and its waits, one after the other
 *     a block        takes its iterations, which a few sample blocks are asked for
 *     the grid       takes its waves of blocks, or else the time that memory needs for its bytes
 *
 * Wherever two limits compete, the larger counts in full and the smaller in part, so that a search
 * finds a slope to follow even where it is far from any limit. */
#include "backend/choose/cost.h"

#include <math.h>

enum { SAMPLES = 5, SCHEDULERS = 4, LARGE_EXTENT = 4096 };

typedef struct {
    const Profile *profile;
    const Call *call;
    const Card *card;
    const Tuning *knobs;
    double blocks;
    double bytes[MAX_REGIONS];          /* that one execution moves */
    double trips[SAMPLES][MAX_REGIONS]; /* for each execution of the parent */
    double memory_cycles;
} Model;

static double soft_max(double a, double b, int percent)
{
    return fmax(a, b) + fmin(a, b) * fmin(a, b) / fmax(fmax(a, b), 1) * percent / 100;
}

/* ---- What the call makes of the profile ---- */

static Bits leaf_value(const Model *m, const Term *term, const int64_t block[3])
{
    switch (term->code) {
    case OP_CONST:
        return term->bits;
    case OP_BID:
        return (Bits)block[term->bits];
    case OP_NUM_SMS:
        return (Bits)m->card->sms;
    case OP_SYMBOL:
        return m->call ? (Bits)m->call->symbols[term->bits] : LARGE_EXTENT;
    default:
        return m->call ? m->call->args[term->bits].bits
                       : elem_convert(ELEM_I64, term->elem, LARGE_EXTENT);
    }
}

static void evaluate(const Model *m, const int64_t block[3], Bits *values)
{
    const Term *terms = m->profile->terms;
    for (int i = 0; i < m->profile->term_count; i++) {
        int arity = op_info[terms[i].code].arity;
        Bits operands[3] = {0};
        for (int j = 0; j < arity; j++)
            operands[j] = values[terms[i].args[j]];
        values[i] = arity ? ir_evaluate(terms[i].code, terms[terms[i].args[arity - 1]].elem,
                                        terms[i].elem, operands)
                          : leaf_value(m, &terms[i], block);
    }
}

static double number(const Bits *values, int term, double otherwise)
{
    return term == UNKNOWN_TERM ? otherwise : (double)(int64_t)values[term];
}

/* A bound that is loaded from memory is taken to be a typical length away. */
static double count_trips(const Model *m, const Region *region, const Bits *values)
{
    double step = number(values, region->step, 1);
    if (region->start == UNKNOWN_TERM || region->stop == UNKNOWN_TERM)
        return fmin(ceil(m->knobs->unknown_length / fmax(fabs(step), 1)), m->knobs->unknown_trips);
    double span = number(values, region->stop, 0) - number(values, region->start, 0);
    return step == 0 ? 0 : fmax(ceil(span / step), 0);
}

/* The samples lie evenly along the grid's diagonal. */
static void sample_blocks(Model *m)
{
    const Profile *profile = m->profile;
    Bits values[MAX_PROFILE_TERMS];
    int64_t block[3] = {0};
    double grid[3];
    evaluate(m, block, values);
    m->blocks = 1;
    for (int axis = 0; axis < 3; axis++)
        m->blocks *= grid[axis] = fmin(fmax(number(values, profile->grid[axis], 1), 1), INT32_MAX);
    for (int sample = 0; sample < SAMPLES; sample++) {
        for (int axis = 0; axis < 3; axis++)
            block[axis] = llround((grid[axis] - 1) * sample / (SAMPLES - 1));
        if (profile->region_count > 1)
            evaluate(m, block, values);
        for (int i = 1; i < profile->region_count; i++)
            m->trips[sample][i] = count_trips(m, &profile->regions[i], values);
    }
}

static double executions(const Model *m, int sample, int region, int split)
{
    const Region *at = &m->profile->regions[region];
    if (region == 0)
        return 1;
    double trips = at->is_split ? ceil(m->trips[sample][region] / split) : m->trips[sample][region];
    return executions(m, sample, at->parent, split) * trips * at->percent / 100;
}

/* Windows that hang over an array's edge move less than their size. */
static double share_inside(const Model *m, const Traffic *traffic)
{
    const Argument *array = m->call ? &m->call->args[traffic->param] : NULL;
    double share = 1;
    for (int axis = 0; array && axis < array->rank; axis++) {
        double boxes = (double)array->extents[axis] / traffic->box[axis];
        share *= boxes > 0 ? boxes / ceil(boxes) : 0;
    }
    return share;
}

static double array_bytes(const Argument *array)
{
    double bytes = elem_size(array->elem);
    for (int axis = 0; axis < array->rank; axis++)
        bytes *= array->strides[axis] ? (double)array->extents[axis] : 1;
    return bytes;
}

/* Each byte comes from memory once, and from L2 after that. */
static void count_bytes(Model *m)
{
    const Profile *profile = m->profile;
    double moved[MAX_PARAMS] = {0}, total = 0;
    for (const Traffic *at = profile->traffic; at < profile->traffic + profile->traffic_count;
         at++) {
        double inside = share_inside(m, at), bytes = (double)at->bytes * at->percent / 100;
        m->bytes[at->region] += bytes * (inside + (1 - inside) * m->knobs->padding_percent / 100);
        for (int sample = 0; sample < SAMPLES; sample++)
            moved[at->param] += bytes * inside * executions(m, sample, at->region, 1) / SAMPLES;
    }
    for (int i = 0; m->call && i < MAX_PARAMS; i++)
        if (moved[i] > 0)
            total +=
                fmin(moved[i] * m->blocks * profile->cluster * 2, array_bytes(&m->call->args[i]));
    double bytes_a_cycle =
        10.0 * m->card->memory_speed * m->knobs->memory_percent / m->knobs->clock;
    m->memory_cycles = total / bytes_a_cycle;
}

/* ---- Time, in cycles ---- */

static double work_of(const Region *region, Work kind)
{
    return (double)region->work[kind] / 100;
}

/* One execution of a region by each of `together` blocks on an SM. */
static double region_cycles(const Model *m, int index, double together)
{
    const Region *region = &m->profile->regions[index];
    const Tuning *knobs = m->knobs;
    double tensor =
        soft_max(work_of(region, WORK_WGMMA) / knobs->wgmma_rate +
                     work_of(region, WORK_MMA_SYNC) / knobs->mma_sync_rate,
                 work_of(region, WORK_OPERAND_BYTES) / knobs->shared_rate, knobs->operand_percent);
    double issue = work_of(region, WORK_INSTRUCTIONS) +
                   work_of(region, WORK_COPIES) * knobs->copy_instructions;
    double arithmetic =
        soft_max(issue * knobs->issue_percent / 100,
                 work_of(region, WORK_SPECIAL) * knobs->special_cycles, knobs->overlap_percent) /
        SCHEDULERS;
    double fetching = m->bytes[index] / (index ? knobs->fetch_rate : knobs->store_rate);
    double busy = soft_max(soft_max(tensor, arithmetic, knobs->mixing_percent), fetching,
                           knobs->overlap_percent);

    /* Warpgroups drift apart, so that each has the SM to itself for its own share of the work. */
    double own = region->overlaps ? fmax(tensor / 2, arithmetic) + tensor / 2 : tensor + arithmetic;
    own /= (double)m->profile->warps / SCHEDULERS;
    double alone = own + work_of(region, WAIT_MEMORY) * knobs->memory_latency +
                   work_of(region, WAIT_PRODUCT) * knobs->product_latency +
                   work_of(region, WAIT_THREADS) * knobs->sync_latency;
    /* A stage comes round again once it has been refilled and used. */
    if (region->stages > 1)
        alone = soft_max(alone, (knobs->pipeline_latency + fetching + own) / (region->stages - 1),
                         knobs->overlap_percent);
    else if (region->stages && index)
        alone += knobs->pipeline_latency + fetching;
    double spilling = 1 + (double)m->profile->spills * knobs->spill_percent / 100;
    return soft_max(busy * together, alone, knobs->overlap_percent) * spilling;
}

/* A persistent block's producer hides the start of each tile but the first. */
static double block_cycles(const Model *m, int sample, int split, double together)
{
    const Profile *profile = m->profile;
    const Tuning *knobs = m->knobs;
    double cycles = knobs->block_cycles * together;
    for (int i = 0; i < profile->region_count; i++) {
        const Region *region = &profile->regions[i];
        cycles += executions(m, sample, i, split) * region_cycles(m, i, together);
        if (i && region->stages && !profile->persistent)
            cycles += knobs->pipeline_latency / together;
        if (region->is_split && split > 1)
            cycles += knobs->merge_latency + (double)region->state_bytes / knobs->merge_rate +
                      (double)split * knobs->share_cycles;
    }
    return cycles;
}

/* Clusters cannot straddle the groups that SMs come in, so larger ones leave more SMs out. */
static double usable_sms(const Model *m, int cluster)
{
    double groups = ceil((double)m->card->sms / m->knobs->group_sms);
    if (cluster <= 2)
        return m->card->sms;
    return groups * fmax(floor(m->card->sms / groups / cluster), 1) * cluster;
}

static double grid_cycles(const Model *m, int split)
{
    const Profile *profile = m->profile;
    int cluster = profile->cluster * split;
    double share = m->blocks * cluster / usable_sms(m, cluster), turns = ceil(share);
    double together = fmin(turns, profile->blocks_per_sm), mean = 0, longest = 0;
    for (int sample = 0; sample < SAMPLES; sample++) {
        double cycles = block_cycles(m, sample, split, together);
        mean += cycles / SAMPLES;
        longest = fmax(longest, cycles);
    }
    /* Blocks of different lengths fill in each other's gaps, and end raggedly. */
    if (longest > 1.1 * mean)
        return fmax(longest, mean * share / together + (longest - mean) / 2);
    double rest = fmod(turns, together);
    return floor(turns / together) * mean +
           (rest > 0 ? block_cycles(m, SAMPLES / 2, split, rest) : 0);
}

static double seconds_with(const Model *m, int split)
{
    double cycles =
        soft_max(grid_cycles(m, split), m->memory_cycles, m->knobs->memory_overlap_percent);
    return (cycles + m->knobs->launch_cycles) / (1e6 * m->knobs->clock);
}

Estimate estimate(const Profile *profile, const Call *call, int split, const Card *card,
                  const Tuning *knobs)
{
    static const int shares[] = {2, 3, 4, 5, 6, 8, 12, 16, 24, 32, 48, 64};
    Model m = {.profile = profile, .call = call, .card = card, .knobs = knobs};
    sample_blocks(&m);
    count_bytes(&m);
    Estimate best = {.seconds = seconds_with(&m, MAX(split, 1)), .split = MAX(split, 1)};
    for (int i = 0; i < profile->region_count; i++) {
        best.steps += m.blocks * executions(&m, SAMPLES / 2, i, 1);
        best.multiplies |=
            profile->regions[i].work[WORK_WGMMA] || profile->regions[i].work[WORK_MMA_SYNC];
    }
    for (int i = 0; call && !split && i < COUNT_OF(shares); i++) {
        if (shares[i] > profile->most_shares || m.blocks * shares[i] > 2.0 * card->sms)
            break;
        double seconds = seconds_with(&m, shares[i]);
        best.split = seconds < best.seconds ? shares[i] : best.split;
        best.seconds = fmin(seconds, best.seconds);
    }
    return best;
}

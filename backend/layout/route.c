/* Finds a route by looking at every element, which asks nothing of the layouts' radices or of the
 * index map, and takes a few nanoseconds an element. */
#include "backend/layout/route.h"

#include "backend/ptx/arith.h"

#include <string.h>

/* Rough costs. Shared memory takes as long over each word, written or read, as over
 * a shuffle, but it moves vectors and so issues less. Its fixed cost is barriers and addresses. */
enum { SHUFFLE_COST = 4, SELECT_COST = 2, SHARED_WORD_COST = 3, SHARED_FIXED_COST = 48 };
enum {
    INDEXED_READ_COST = 8, /* of an element that is read alone, at an address of its own */
    PREDICATE_COST = 6,    /* that tells the lanes of one hop from the others */
};

/* A holder is one number for a register of a thread: (reg * 32 + warp) * 32 + lane. */
enum { WARP_WEIGHT = WARP_SIZE, REG_WEIGHT = WARP_SIZE * WARP_SIZE, NO_HOLDER = -1 };

static int weight_of(const Layout *layout, const Digit *digit)
{
    int weight = digit->level == LEVEL_REG    ? REG_WEIGHT
                 : digit->level == LEVEL_WARP ? WARP_WEIGHT
                                              : 1;
    for (const Digit *earlier = layout->digits; earlier < digit; earlier++)
        weight *= earlier->level == digit->level ? earlier->size : 1;
    return weight;
}

/* The first holder of each element. Each digit, from the lowest, repeats the table so far. */
static const int *find_holders(Context *c, const Layout *layout, Shape shape)
{
    int *holders = NEW_ARRAY(c, int, shape_size(shape));
    for (int axis = shape.rank - 1, below = 1; axis >= 0; below *= shape.dims[axis--])
        for (int stride = 1; stride < shape.dims[axis];) {
            const Digit *digit = layout_digit_at(layout, axis, stride);
            CHECK(c, digit);
            int weight = weight_of(layout, digit), done = stride * below;
            stride = MIN(stride * digit->size, shape.dims[axis]);
            for (int i = done; i < stride * below; i++)
                holders[i] = holders[i - done] + weight;
        }
    return holders;
}

/* Of the lanes, or of the warps: the first that holds the same elements as each, and how far from
 * a first one each of its copies is. */
typedef struct {
    int first[WARP_SIZE];
    int count, distances[WARP_SIZE];
} Copies;

static Copies find_copies(const Layout *layout, Level level)
{
    Copies copies = {0};
    for (int i = 0; i < layout_size(layout, level); i++) {
        int weight = 1;
        EACH_DIGIT(digit, layout)
            if (digit->level == level) {
                copies.first[i] += digit->axis == COPY ? 0 : i / weight % digit->size * weight;
                weight *= digit->size;
            }
        if (copies.first[i] == 0)
            copies.distances[copies.count++] = i;
    }
    return copies;
}

/* Both ends of a move, and what each lane reads for each register of the result so far. */
typedef struct {
    int size;
    const int *index_map, *sources, *targets;
    Copies lanes, warps; /* of the source */
    int *reads;          /* holders in warp 0, by register of the result and lane */
} Survey;

/* Takes in the copy of the result that is `distance` from its first holders. Of the copies of the
 * source, a lane reads the one in its own place. Returns why there is no route, or NULL. */
static const char *survey_copy(const Survey *survey, int distance, bool *has_gaps)
{
    const Survey s = *survey;
    for (int i = 0; i < s.size; i++) {
        int element = s.index_map ? s.index_map[i] : i;
        if (element == NO_ELEMENT) {
            *has_gaps = true;
            continue;
        }
        unsigned target = s.targets[i] + distance, lane = target % WARP_SIZE;
        int read = s.sources[element] -
                   s.warps.first[target / WARP_WEIGHT % WARP_SIZE] * WARP_WEIGHT + (int)lane -
                   s.lanes.first[lane];
        int *known = &s.reads[target / REG_WEIGHT * WARP_SIZE + lane];
        if (read & (REG_WEIGHT - WARP_WEIGHT))
            return "elements pass between warps";
        if (*known != read && *known != NO_HOLDER)
            return "each warp would move its elements in another way";
        *known = read;
    }
    return NULL;
}

static const char *find_reads(Context *c, Route *route, const int *index_map, int *reads)
{
    const Move *move = &route->move;
    Survey survey = {
        .size = shape_size(move->to_shape),
        .index_map = index_map,
        .sources = find_holders(c, move->from, move->from_shape),
        .lanes = find_copies(move->from, LEVEL_LANE),
        .warps = find_copies(move->from, LEVEL_WARP),
    };
    survey.reads = reads;
    bool alike = move->from == move->to && shape_equal(move->from_shape, move->to_shape);
    survey.targets = alike ? survey.sources : find_holders(c, move->to, move->to_shape);
    Copies lanes = find_copies(move->to, LEVEL_LANE), warps = find_copies(move->to, LEVEL_WARP);
    const char *why = NULL;
    for (int i = 0; !why && i < warps.count * lanes.count; i++)
        why = survey_copy(&survey,
                          warps.distances[i / lanes.count] * WARP_WEIGHT +
                              lanes.distances[i % lanes.count],
                          &route->has_gaps);
    return why;
}

static Path group_hops(Context *c, const int reads[WARP_SIZE], bool may_merge)
{
    Hop hops[WARP_SIZE];
    Path path = {0};
    for (int lane = 0; lane < WARP_SIZE; lane++) {
        if (reads[lane] == NO_HOLDER)
            continue;
        int reg = reads[lane] / REG_WEIGHT, at = 0;
        while (at < path.count && hops[at].reg != reg)
            at++;
        if (at == path.count)
            hops[path.count++] = (Hop){.reg = reg};
        path.lanes[lane] = reads[lane] % WARP_SIZE;
        hops[at].readers |= 1U << lane;
        hops[at].senders |= 1U << path.lanes[lane];
        hops[at].crosses |= path.lanes[lane] != lane;
    }
    uint32_t senders = 0, asked_twice = 0;
    int crossings = 0;
    for (int i = 0; i < path.count; i++) {
        asked_twice |= senders & hops[i].senders;
        senders |= hops[i].senders;
        crossings += hops[i].crosses;
    }
    path.senders_select = may_merge && crossings > 1 && !asked_twice;
    path.hops = memcpy(NEW_ARRAY(c, Hop, path.count + 1), hops, path.count * sizeof(Hop));
    return path;
}

/* Narrow elements that share a word, and go to the same lanes, go in one shuffle. */
static bool rides_along(const Route *route, int reg, const Hop *hop)
{
    int each = MAX(4 / route->move.elem_size, 1);
    const Path *path = &route->paths[reg];
    for (const Path *other = path - reg % each; other < path; other++)
        for (int i = 0; i < other->count; i++)
            if (other->hops[i].reg / each == hop->reg / each &&
                memcmp(other->lanes, path->lanes, WARP_SIZE) == 0)
                return true;
    return false;
}

static void count_instructions(Route *route)
{
    const Move *move = &route->move;
    bool indexed = move->indexed_axis != COPY;
    int words = ceil_div(move->elem_size, 4);
    int candidates = indexed ? layout_span(move->from, LEVEL_REG, move->indexed_axis) : 1;
    bool crosses = indexed && layout_span(move->from, LEVEL_LANE, move->indexed_axis) > 1;
    for (int reg = 0; reg < layout_size(move->to, LEVEL_REG); reg++) {
        const Path *path = &route->paths[reg];
        for (const Hop *hop = path->hops; hop < path->hops + path->count; hop++) {
            bool shuffles = path->senders_select ? hop == path->hops : crosses || hop->crosses;
            if (shuffles && (indexed || !rides_along(route, reg, hop)))
                route->shuffles += (route->senders_index ? 1 : candidates) * words;
            /* A choice among candidates needs a comparison too. */
            route->selects += (hop > path->hops) * words + (candidates - 1) * (words + 1);
        }
    }
}

/* Paths mostly have their predicates in common. */
static int64_t route_cost(const Route *route)
{
    int most_hops = 1;
    for (int reg = 0; reg < layout_size(route->move.to, LEVEL_REG); reg++)
        most_hops = MAX(most_hops, route->paths[reg].count);
    return (int64_t)route->shuffles * SHUFFLE_COST + (int64_t)route->selects * SELECT_COST +
           (int64_t)(most_hops - 1) * PREDICATE_COST;
}

static int shared_cost(const Move *move, bool amortized)
{
    int written = amortized ? 0 : layout_size(move->from, LEVEL_REG);
    int read = layout_size(move->to, LEVEL_REG);
    return ceil_div((written + read) * move->elem_size, 4) * SHARED_WORD_COST +
           (amortized ? 0 : SHARED_FIXED_COST) +
           (move->indexed_axis == COPY ? 0 : read * INDEXED_READ_COST) + SHUFFLE_COST;
}

static const char *layout_obstacle(const Layout *layout)
{
    return layout_is_rolled(layout)  ? "the tile is walked in a loop, and is not in registers"
           : layout->peel            ? "the rows are shifted at run time, to align them"
           : layout_is_split(layout) ? "the tile is split over a cluster"
                                     : NULL;
}

const char *route_obstacle(const Move *move)
{
    if (move->indexed_axis != COPY && layout_span(move->from, LEVEL_WARP, move->indexed_axis) > 1)
        return "the index is known only at run time, and the axis lies over several warps";
    const char *why = layout_obstacle(move->from);
    return why ? why : layout_obstacle(move->to);
}

const Route *find_route(Context *c, const Move *move, const int *index_map, bool amortized)
{
    Route *route = NEW(c, Route);
    *route = (Route){.move = *move, .grade = GRADE_SHARED, .why = route_obstacle(move)};
    if (route->why)
        return route;
    int count = layout_size(move->to, LEVEL_REG), axis = move->indexed_axis;
    int *reads = NEW_ARRAY(c, int, (size_t)count *WARP_SIZE);
    memset(reads, NO_HOLDER, (size_t)count * WARP_SIZE * sizeof *reads);
    route->why = find_reads(c, route, index_map, reads);
    if (route->why)
        return route;

    route->paths = NEW_ARRAY(c, Path, count);
    for (int reg = 0; reg < count; reg++)
        route->paths[reg] = group_hops(c, reads + (ptrdiff_t)reg * WARP_SIZE, axis == COPY);
    route->senders_index = axis != COPY && move->to_shape.dims[axis] == 1 &&
                           layout_equal(layout_drop(c, move->from, axis), move->to);
    count_instructions(route);
    if (route_cost(route) > shared_cost(move, amortized)) {
        route->why = format_string(c, "%d shuffles and %d selects a thread would cost more",
                                   route->shuffles, route->selects);
        return route;
    }
    route->grade = route->shuffles ? GRADE_SHUFFLES : GRADE_REGISTERS;
    route->why = route->shuffles ? "elements pass between lanes" : NULL;
    return route;
}

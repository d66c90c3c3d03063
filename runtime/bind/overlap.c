/* Whether two strided arrays share a byte. Their spans settle most calls, but the halves of a
 * matrix's columns lie in the same span and share nothing.
 *
 * Count the bytes of `a` up from its lowest and those of `b` down from its highest. They share one
 * exactly if the distance between those two ends is a sum of strides, each taken fewer times than
 * its axis has elements, where an element's own bytes count as one more axis. That is a knapsack
 * problem, so the search is bounded, and says "overlap" when it gives up. Views that were cut from
 * one dense array take a few steps. */
#include "runtime/bind/arguments.h"

enum { MAX_STEPS = 256 };

typedef struct {
    uint64_t stride, last; /* in bytes; and the highest index */
} Axis;

/* No sum overflows, as each array spans less than 2^63 bytes. */
typedef struct {
    int count, steps;
    Axis axes[2 * (MAX_RANK + 1)]; /* by rising stride */
} Search;

static void add_axis(Search *s, uint64_t stride, uint64_t last)
{
    if (stride == 0 || last == 0)
        return;
    int at = s->count++;
    for (; at > 0 && s->axes[at - 1].stride > stride; at--)
        s->axes[at] = s->axes[at - 1];
    s->axes[at] = (Axis){stride, last};
}

static void add_array(Search *s, const TileArg *array)
{
    uint64_t size = tile_type_size(array->type);
    add_axis(s, 1, size - 1);
    for (int axis = 0; axis < array->rank; axis++) {
        int64_t stride = array->strides[axis];
        add_axis(s, size * (stride < 0 ? -(uint64_t)stride : (uint64_t)stride),
                 (uint64_t)array->extents[axis] - 1);
    }
}

/* An axis that fills the gaps of the next one makes a single, longer axis with it. */
static void merge_axes(Search *s)
{
    int kept = 0;
    for (int i = 0; i < s->count; i++) {
        Axis axis = s->axes[i], *inner = kept ? &s->axes[kept - 1] : NULL;
        if (inner && axis.stride % inner->stride == 0 &&
            axis.stride / inner->stride <= inner->last + 1)
            inner->last += axis.stride / inner->stride * axis.last;
        else
            s->axes[kept++] = axis;
    }
    s->count = kept;
}

/* Whether the first `count` axes may add up to `distance`. */
static bool may_reach(Search *s, int count, uint64_t distance)
{
    if (count == 0)
        return distance == 0;
    Axis outer = s->axes[count - 1];
    uint64_t inner_reach = 0;
    for (int i = 0; i < count - 1; i++)
        inner_reach += s->axes[i].stride * s->axes[i].last;
    uint64_t first = distance > inner_reach ? (distance - inner_reach - 1) / outer.stride + 1 : 0;
    for (uint64_t i = first; i <= MIN(distance / outer.stride, outer.last); i++)
        if (++s->steps > MAX_STEPS || may_reach(s, count - 1, distance - i * outer.stride))
            return true;
    return false;
}

static bool may_share_bytes(const Arguments *arguments, int a, int b)
{
    Search s = {0};
    add_array(&s, &arguments->passed[a]);
    add_array(&s, &arguments->passed[b]);
    merge_axes(&s);
    return may_reach(&s, s.count, arguments->spans[b].end - 1 - arguments->spans[a].begin);
}

uint64_t find_overlaps(const Arguments *arguments)
{
    const Span *spans = arguments->spans;
    uint64_t overlapping = 0;
    for (int i = 0; i < arguments->count; i++)
        for (int j = 0; j < i; j++)
            if (spans[i].begin < spans[j].end && spans[j].begin < spans[i].end &&
                (is_written(&arguments->params[i]) || is_written(&arguments->params[j])) &&
                (spans[i].begin == spans[j].begin || may_share_bytes(arguments, i, j)))
                overlapping |= 1ULL << i | 1ULL << j;
    return overlapping;
}

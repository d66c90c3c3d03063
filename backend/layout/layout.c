#include "backend/layout/layout.h"

#include "backend/ptx/arith.h"

#include <string.h>

void layout_add(Layout *layout, Level level, int axis, int size, int stride)
{
    bool needs_thread = level > LEVEL_LOOP;
    if (size > 1 && (axis != COPY || needs_thread))
        layout->digits[layout->count++] = (Digit){level, axis, size, axis == COPY ? 0 : stride};
}

/* Threads' digits keep their order, which has a meaning. That of registers has none, so they are
 * sorted, with the lanes' axis first: a vector is then consecutive registers. */
static bool goes_before(Digit a, Digit b, int lane_axis)
{
    if (a.level != b.level)
        return a.level < b.level;
    if (a.level > LEVEL_LOOP)
        return false;
    if (a.axis != b.axis)
        return a.axis == lane_axis || (b.axis != lane_axis && a.axis > b.axis);
    return a.stride < b.stride;
}

const Layout *layout_finish(Context *c, const Layout *draft)
{
    Layout *layout = NEW(c, Layout);
    *layout = *draft;
    Digit *digits = layout->digits;
    int lane_axis = layout_lane_axis(draft);
    for (int i = 1; i < draft->count; i++)
        for (int j = i; j > 0 && goes_before(digits[j], digits[j - 1], lane_axis); j--) {
            Digit earlier = digits[j];
            digits[j] = digits[j - 1];
            digits[j - 1] = earlier;
        }

    layout->count = 0;
    for (int i = 0; i < draft->count; i++) {
        Digit *last = layout->count ? &digits[layout->count - 1] : NULL;
        if (last && last->level == digits[i].level && last->axis == digits[i].axis &&
            last->stride * last->size == digits[i].stride)
            last->size *= digits[i].size;
        else
            digits[layout->count++] = digits[i];
    }
    return layout;
}

bool layout_equal(const Layout *a, const Layout *b)
{
    return a->count == b->count && a->peel == b->peel && a->peel_axis == b->peel_axis &&
           memcmp(a->digits, b->digits, a->count * sizeof(Digit)) == 0;
}

const char *layout_string(Context *c, const Layout *layout)
{
    static const char letters[] = "RILWB";
    Text out = {.c = c};
    text_put(&out, "");
    EACH_DIGIT(digit, layout) {
        text_printf(&out, "%s%c%d:", out.length ? " " : "", letters[digit->level], digit->size);
        if (digit->axis == COPY)
            text_put(&out, "*");
        else
            text_printf(&out, "%d@%d", digit->axis, digit->stride);
    }
    return out.data;
}

int layout_size(const Layout *layout, Level level)
{
    int size = 1;
    EACH_DIGIT(digit, layout)
        if (digit->level == level)
            size *= digit->size;
    return size;
}

int layout_span(const Layout *layout, Level level, int axis)
{
    int size = 1;
    EACH_DIGIT(digit, layout)
        if (digit->level == level && digit->axis == axis)
            size *= digit->size;
    return size;
}

int layout_slots(const Layout *layout)
{
    int slots = 1;
    EACH_DIGIT(digit, layout)
        slots *= digit->axis == COPY ? 1 : digit->size;
    return slots;
}

const Digit *layout_digit_at(const Layout *layout, int axis, int stride)
{
    EACH_DIGIT(digit, layout)
        if (digit->axis == axis && digit->stride == stride)
            return digit;
    return NULL;
}

int layout_period(const Layout *layout, int axis)
{
    int period = 1;
    EACH_DIGIT(digit, layout)
        if (digit->axis == axis && digit->level > LEVEL_LOOP)
            period = MAX(period, digit->stride * digit->size);
    return period;
}

int layout_words(const Layout *layout, Elem elem)
{
    return layout_size(layout, LEVEL_REG) * elem_size(elem) / 4;
}

bool layout_is_rolled(const Layout *layout)
{
    return layout_size(layout, LEVEL_LOOP) > 1;
}

bool layout_is_split(const Layout *layout)
{
    return layout_size(layout, LEVEL_BLOCK) > layout_span(layout, LEVEL_BLOCK, COPY);
}

bool layout_is_plain(const Layout *layout)
{
    return !layout->peel && !layout_is_rolled(layout) && !layout_is_split(layout);
}

bool layout_has_copies(const Layout *layout)
{
    return layout_span(layout, LEVEL_LANE, COPY) * layout_span(layout, LEVEL_WARP, COPY) > 1;
}

int layout_lane_axis(const Layout *layout)
{
    EACH_DIGIT(digit, layout)
        if (digit->level == LEVEL_LANE && digit->axis != COPY)
            return digit->axis;
    return COPY;
}

int layout_run(const Layout *layout, int axis)
{
    EACH_DIGIT(digit, layout)
        if (digit->level == LEVEL_REG && digit->axis == axis && digit->stride == 1)
            return power_dividing(digit->size, 16);
    return 1;
}

void layout_offsets(const Layout *layout, int reg, int offsets[MAX_RANK])
{
    memset(offsets, 0, MAX_RANK * sizeof(int));
    for (const Digit *digit = layout->digits; reg; digit++) {
        offsets[digit->axis] += reg % digit->size * digit->stride;
        reg /= digit->size;
    }
}

int layout_register(const Layout *layout, const int offsets[MAX_RANK])
{
    int reg = 0, weight = 1;
    EACH_DIGIT(digit, layout) {
        if (digit->level != LEVEL_REG)
            break;
        reg += offsets[digit->axis] / digit->stride % digit->size * weight;
        weight *= digit->size;
    }
    return reg;
}

const Layout *layout_map(Context *c, const Layout *layout, const int to[MAX_RANK])
{
    Layout draft = {0};
    EACH_DIGIT(digit, layout)
        layout_add(&draft, digit->level, digit->axis == COPY ? COPY : to[digit->axis], digit->size,
                   digit->stride);
    if (layout->peel && to[layout->peel_axis] != COPY) {
        draft.peel = layout->peel;
        draft.peel_axis = to[layout->peel_axis];
    }
    return layout_finish(c, &draft);
}

const Layout *layout_drop(Context *c, const Layout *layout, int axis)
{
    int to[MAX_RANK];
    for (int a = 0; a < MAX_RANK; a++)
        to[a] = a == axis ? COPY : a;
    return layout_map(c, layout, to);
}

const Layout *layout_drop_units(Context *c, const Layout *layout, Shape shape)
{
    int to[MAX_RANK];
    for (int a = 0; a < shape.rank; a++)
        to[a] = shape.dims[a] == 1 ? COPY : a;
    return layout_map(c, layout, to);
}

/* A finished layout, from a draft that may have digits of size 1. */
static const Layout *tidy(Context *c, const Layout *draft)
{
    Layout kept = {0};
    EACH_DIGIT(digit, draft)
        layout_add(&kept, digit->level, digit->axis, digit->size, digit->stride);
    return layout_finish(c, &kept);
}

const Layout *layout_resize(Context *c, const Layout *layout, int axis, int extent)
{
    if (extent == 1)
        return layout_drop(c, layout, axis);
    Layout draft = *layout;
    int covered = 1;
    for (const Digit *old = layout_digit_at(layout, axis, 1); old;
         old = layout_digit_at(layout, axis, old->stride * old->size)) {
        Digit *digit = &draft.digits[old - layout->digits];
        if (digit->level == LEVEL_REG)
            digit->size = MIN(digit->size, ceil_div(extent, covered));
        digit->stride = covered;
        covered *= digit->size;
    }
    layout_add(&draft, LEVEL_REG, axis, ceil_div(extent, covered), covered);
    return tidy(c, &draft);
}

const Layout *layout_thin(Context *c, const Layout *layout, int axis, int step)
{
    const Digit *lowest = layout_digit_at(layout, axis, 1);
    if (!lowest || lowest->level != LEVEL_REG || lowest->size % step)
        return NULL;
    Layout draft = *layout;
    for (Digit *digit = draft.digits; digit < draft.digits + draft.count; digit++)
        if (digit->axis == axis)
            *(digit->stride == 1 ? &digit->size : &digit->stride) /= step;
    return tidy(c, &draft);
}

const Layout *layout_interleave(Context *c, const Layout *layout, int axis, int step)
{
    Layout draft = *layout;
    for (Digit *digit = draft.digits; digit < draft.digits + draft.count; digit++)
        digit->stride *= digit->axis == axis ? step : 1;
    layout_add(&draft, LEVEL_REG, axis, step, 1);
    return layout_finish(c, &draft);
}

bool match_axes(Shape from, Shape to, int map[MAX_RANK])
{
    int next = 0;
    for (int a = 0; a < from.rank; a++) {
        map[a] = COPY;
        if (from.dims[a] == 1)
            continue;
        while (next < to.rank && to.dims[next] == 1)
            next++;
        if (next == to.rank || to.dims[next] != from.dims[a])
            return false;
        map[a] = next++;
    }
    return true;
}

/* Adds a digit whose stride is in the flattened tile, cut where it crosses an axis of `shape`. */
static bool add_flat_digit(Layout *draft, Digit digit, Shape shape)
{
    int below = 1; /* the flat stride of axis a */
    for (int a = shape.rank - 1; a >= 0 && digit.size > 1; below *= shape.dims[a--]) {
        int above = below * shape.dims[a];
        if (digit.stride >= above)
            continue;
        int room = above / digit.stride, size = MIN(room, digit.size);
        if (digit.stride % below || above % digit.stride || room % size || digit.size % size)
            return false;
        layout_add(draft, digit.level, a, size, digit.stride / below);
        digit.size /= size;
        digit.stride *= size;
    }
    return true;
}

const Layout *layout_reshape(Context *c, const Layout *layout, Shape from, Shape to)
{
    int map[MAX_RANK];
    if (match_axes(from, to, map))
        return layout_map(c, layout, map);

    if (layout_slots(layout) != shape_size(from) || !layout_is_plain(layout))
        return NULL;

    Layout draft = {0};
    EACH_DIGIT(digit, layout) {
        Digit flat = *digit;
        for (int a = digit->axis + 1; a < from.rank; a++)
            flat.stride *= from.dims[a];
        if (digit->axis == COPY)
            layout_add(&draft, digit->level, COPY, digit->size, 0);
        else if (!add_flat_digit(&draft, flat, to))
            return NULL;
    }
    return layout_finish(c, &draft);
}

/* `sort`, `argsort` and `topk`. Each element becomes an unsigned key that orders as it does, and
 * its position breaks ties, which makes the order stable. The IR sorts those.
 *
 * `topk` does not sort a long row. Cut the row into groups of neighbours, and rank each by its best
 * element: the k best elements then lie in the k best groups. So it keeps k groups, cuts each into
 * smaller ones, and goes on until a group is one element. For the best 64 of 262,144,
 *
 *     1,024 groups of 256  ->  64 x 16 groups of 16  ->  64 x 16 elements
 *
 * takes one maximum over the row and three sorts of 1,024, whatever the data. */
#include "frontend/builtins/builtins.h"

#include <inttypes.h>

typedef struct {
    Elaborator *e;
    Item tile;
    Elem wide;
    int axis;
    bool descending;
    int key_bits;
} Ranking;

static int bits_to_count(int count)
{
    return count > 1 ? 32 - __builtin_clz(count - 1) : 0;
}

/* Of a widened element, those that can tell it from another. A bf16 holds every 8-bit float. */
static int significant_bits(Elem elem)
{
    enum { F16_IN_F32 = 19 };
    return elem == ELEM_F16 ? F16_IN_F32 : 8 * MAX(elem_size(elem), elem_is_float(elem) ? 2 : 1);
}

static Ranking new_ranking(Elaborator *e, const BuiltinCall *call, const Item *axis,
                           bool descending)
{
    Ranking r = {.e = e, .tile = own_tile(e, &call->args[0]), .descending = descending};
    Type type = r.tile.value->type;
    r.wide = common_elem(e, &r.tile, 1, TAKES_NUMBERS, call->name);
    r.axis = expect_axis(e, call, axis, type.shape.rank);
    r.key_bits = significant_bits(type.elem);
    return r;
}

static Bits worst_key(const Ranking *r)
{
    return UINT64_MAX >> (64 - r->key_bits);
}

/* The better an element, the lower its key. */
static Value *key_of(const Ranking *r, Value *x)
{
    Builder *b = &r->e->b;
    Elem elem = r->key_bits > 32 ? ELEM_U64 : ELEM_U32;
    Value *key;
    if (elem_is_float(r->wide)) {
        int top = elem_bits(elem) - 1;
        Value *bits = ir_bitcast(b, x, elem == ELEM_U64 ? ELEM_I64 : ELEM_I32);
        Value *flips = ir_convert(b, ir_with(b, OP_SHR, bits, top), elem);
        key = ir_binary(b, OP_XOR, ir_convert(b, bits, elem),
                        ir_with(b, OP_OR, flips, (Bits)1 << top));
        key = ir_ternary(b, OP_SELECT, ir_binary(b, OP_NE, x, x),
                         ir_splat(b, key->type, elem_max(elem)), key);
        key = ir_with(b, OP_SHR, key, elem_bits(elem) - r->key_bits);
    } else {
        Bits bias = elem_is_signed(r->tile.value->type.elem) ? worst_key(r) / 2 + 1 : 0;
        key = ir_with(b, OP_ADD, ir_convert(b, x, elem), bias);
    }
    return r->descending ? ir_with(b, OP_XOR, key, worst_key(r)) : key;
}

/* The names of the `count` lowest keys, in order. A name is an i64 below `limit`. It shares a word
 * with its key if there is room. */
static Value *lowest_names(const Ranking *r, Value *keys, Value *names, int limit, int count)
{
    Builder *b = &r->e->b;
    int name_bits = bits_to_count(limit);
    names = ir_convert(b, names, ELEM_U32);
    if (r->key_bits + name_bits > 32) {
        names = ir_sort(b, keys, names, r->axis, count);
    } else {
        Value *words = ir_binary(b, OP_OR, ir_with(b, OP_SHL, keys, name_bits), names);
        names = ir_with(b, OP_AND, ir_sort(b, words, NULL, r->axis, count), (1U << name_bits) - 1);
    }
    /* The minimum changes nothing, but shows the range. */
    return ir_with(b, OP_MIN, ir_convert(b, names, ELEM_I64), limit - 1);
}

/* The names of the `size` parts of each group, side by side along the axis. */
static Value *parts_of(const Ranking *r, Value *groups, int size)
{
    Builder *b = &r->e->b;
    Shape flat = groups->type.shape, split = shape_with_axis(flat, r->axis + 1, size);
    Value *firsts =
        ir_reshape(b, ir_with(b, OP_MUL, groups, size), shape_with_axis(flat, r->axis + 1, 1));
    Value *parts =
        ir_binary(b, OP_ADD, ir_broadcast(b, firsts, split), ir_positions(b, split, r->axis + 1));
    flat.dims[r->axis] *= size;
    return ir_reshape(b, parts, flat);
}

/* The key of each group's best element. A group's name times `size` is its first position, and it
 * may pass the row's end. With `are_all`, the names are 0, 1, 2 and so on. */
static Value *best_keys(const Ranking *r, Value *groups, int size, int widest, bool are_all)
{
    Builder *b = &r->e->b;
    int extent = r->tile.value->type.shape.dims[r->axis];
    bool overhangs = extent % widest;
    Value *positions = size > 1 ? parts_of(r, groups, size) : groups;
    Item members =
        are_all && !overhangs ? r->tile : take_from_tile(r->e, &r->tile, positions, r->axis);
    Shape shape = groups->type.shape;
    Shape split = size > 1 ? shape_with_axis(shape, r->axis + 1, size) : shape;
    members = reshaped(r->e, members, split);

    /* Floats have a maximum that ranks them as their keys do, and saves making a key of each. */
    bool by_value = elem_is_float(r->wide) && r->descending;
    Value *x = to_elem(r->e, &members, r->wide);
    x = by_value ? x : key_of(r, x);
    if (overhangs) {
        Bits worst = by_value ? ir_identity(OP_MAX, r->wide) : worst_key(r);
        x = ir_ternary(b, OP_SELECT, ir_with(b, OP_LT, ir_reshape(b, positions, split), extent), x,
                       ir_splat(b, x->type, worst));
    }
    if (size > 1)
        x = ir_combine(b, OP_REDUCE, by_value ? OP_MAX : OP_MIN, x, r->axis + 1);
    x = ir_reshape(b, x, shape);
    return by_value ? key_of(r, x) : x;
}

/* Each round sorts `count` times some power of two of groups, and those powers multiply to
 * 2^`halvings`. More rounds sort less, but each has to gather its groups. */
static int count_rounds(Shape shape, int axis, int count, int halvings)
{
    enum { LEAST_GATHER_COST = 96, ROW_SHARE = 128 };
    int64_t gather = MAX(LEAST_GATHER_COST, shape.dims[axis] / ROW_SHARE), least = INT64_MAX;
    int best = 1;
    int64_t padded = (int64_t)shape_size(shape) / shape.dims[axis] * count << halvings;
    if (shape.rank == MAX_RANK || padded > MAX_TILE_ELEMENTS)
        return 1;
    for (int rounds = 1; rounds <= halvings; rounds++) {
        int64_t sorted = (int64_t)count << halvings / rounds;
        int64_t cost = rounds * gather + (rounds + halvings % rounds) * sorted;
        best = cost < least ? rounds : best;
        least = MIN(least, cost);
    }
    return best;
}

/* The positions of the `count` best elements, in order. */
static Value *best_positions(const Ranking *r, int count)
{
    Shape shape = r->tile.value->type.shape;
    int extent = shape.dims[r->axis], halvings = bits_to_count(extent) - bits_to_count(count);
    int rounds = count_rounds(shape, r->axis, 1 << bits_to_count(count), halvings);
    int widest = 1 << (halvings - (halvings + rounds - 1) / rounds);
    shape.dims[r->axis] = (extent + widest - 1) / widest;
    Value *groups = ir_positions(&r->e->b, shape, r->axis);
    for (int size = widest;;) {
        Value *keys = best_keys(r, groups, size, widest, size == widest);
        int limit = size > 1 ? shape.dims[r->axis] * (widest / size) : extent;
        groups = lowest_names(r, keys, groups, limit, count);
        if (--rounds == 0)
            return groups;
        int parts = 1 << (bits_to_count(size) + rounds - 1) / rounds;
        groups = parts_of(r, groups, parts);
        size /= parts;
    }
}

/* What a `sort` or an `argsort` gave, in case only its start is wanted. */
struct Sorted {
    const Sorted *earlier;
    const Value *result;
    Ranking ranking;
    bool gives_positions;
};

static Item first_of(const Sorted *sorted, int count)
{
    const Ranking *r = &sorted->ranking;
    Value *order = best_positions(r, count);
    return sorted->gives_positions ? tile_item(order)
                                   : take_from_tile(r->e, &r->tile, order, r->axis);
}

Item builtin_sort(Elaborator *e, const BuiltinCall *call)
{
    Ranking r = new_ranking(e, call, &call->args[1], expect_flag(e, &call->args[2]));
    Sorted *sorted = NEW(e->c, Sorted);
    *sorted = (Sorted){e->sorted, NULL, r, call->code};
    Item result = first_of(sorted, r.tile.value->type.shape.dims[r.axis]);
    sorted->result = result.value;
    e->sorted = sorted;
    return result;
}

Item start_of_tile(Elaborator *e, Item tile, int axis, int count)
{
    enum { REMEMBERED = 16 };
    const Sorted *sorted = e->sorted;
    for (int i = 0; sorted && i < REMEMBERED; i++, sorted = sorted->earlier)
        if (sorted->result == tile.value && sorted->ranking.axis == axis &&
            4 * count <= tile.value->type.shape.dims[axis])
            return first_of(sorted, count);
    return tile;
}

Item builtin_topk(Elaborator *e, const BuiltinCall *call)
{
    const Item *largest = &call->args[3];
    Ranking r = new_ranking(e, call, &call->args[2], !given(largest) || expect_flag(e, largest));
    int64_t count = expect_integer(e, &call->args[1]);
    int extent = r.tile.value->type.shape.dims[r.axis];
    if (count < 1 || count > extent)
        reject(e, call->args[1].at,
               "`k` is %" PRId64 ", but must be from 1 to the axis's extent, %d", count, extent);
    Item *results = NEW_ARRAY(e->c, Item, 2);
    results[1] = tile_item(best_positions(&r, (int)count));
    results[0] = take_from_tile(e, &r.tile, results[1].value, r.axis);
    results[0].at = results[1].at = call->node;
    return make_list(e, call->node, results, 2);
}

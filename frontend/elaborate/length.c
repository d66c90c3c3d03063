/* Lengths that must be static, and are written with run-time values. The two ends of a slice may
 * differ by a constant:
 *
 *     x[i:i + 128]    x[128 * j:128 * (j + 1)]
 *
 * Such a slice still has a run-time extent, so `shape` gives an i64 of it as of any other. Its
 * length is worked out only where nothing but a static integer will do. */
#include "frontend/elaborate/elaborator.h"

#include <string.h>

enum { MAX_SUM_TERMS = 8, MAX_LEVELS = 8 };

struct Slice {
    Value *extent, *low, *high;
    int64_t step;
    const Slice *before;
};

/* constant + factors[0] * values[0] + ... The arithmetic wraps. */
typedef struct {
    Elaborator *e;
    Bits constant, factors[MAX_SUM_TERMS];
    Value *values[MAX_SUM_TERMS];
    int count;
    bool overflows; /* it has more terms than that */
} Sum;

static bool are_same(Elaborator *e, const Value *a, const Value *b, int levels)
{
    spend(e, NULL, 1);
    if (a == b)
        return true;
    const Op *x = a->op, *y = b->op;
    if (!x || !y || !levels || x->code != y->code || !type_equal(a->type, b->type) ||
        !(op_info[x->code].flags & ELEMENTWISE || x->code == OP_CONST || x->code == OP_BID) ||
        memcmp(&x->bits, &y->bits, ATTRIBUTES_SIZE) != 0)
        return false;
    for (int i = 0; i < x->arg_count; i++)
        if (!are_same(e, x->args[i], y->args[i], levels - 1))
            return false;
    return true;
}

static void add_term(Sum *sum, Value *value, Bits factor)
{
    int i = 0;
    while (i < sum->count && !are_same(sum->e, sum->values[i], value, MAX_LEVELS))
        i++;
    if (i == MAX_SUM_TERMS) {
        sum->overflows = true;
        return;
    }
    sum->count = MAX(sum->count, i + 1);
    sum->values[i] = value;
    sum->factors[i] += factor;
}

static bool is_constant(const Value *value, Bits *wide)
{
    Bits bits;
    if (!ir_constant(value, &bits))
        return false;
    *wide = elem_convert(value->type.elem, ELEM_I64, bits);
    return true;
}

static bool widens_integer(const Op *op)
{
    Elem from = op->args[0]->type.elem;
    return elem_is_integer(from) && elem_bits(from) < elem_bits(op->results[0]->type.elem);
}

static void add_value(Sum *sum, Value *value, Bits factor, int levels)
{
    const Op *op = value->op;
    OpCode code = op && levels-- ? op->code : OP_COUNT;
    Bits number;
    spend(sum->e, NULL, 1);
    if (is_constant(value, &number)) {
        sum->constant += factor * number;
    } else if (code == OP_ADD || code == OP_SUB) {
        add_value(sum, op->args[0], factor, levels);
        add_value(sum, op->args[1], code == OP_ADD ? factor : -factor, levels);
    } else if (code == OP_MUL && is_constant(op->args[0], &number)) {
        add_value(sum, op->args[1], factor * number, levels);
    } else if (code == OP_MUL && is_constant(op->args[1], &number)) {
        add_value(sum, op->args[0], factor * number, levels);
    } else if (code == OP_CONVERT && widens_integer(op)) {
        add_value(sum, op->args[0], factor, levels);
    } else {
        add_term(sum, value, factor);
    }
}

/* high - low, without the terms that cancel. A NULL `low` is 0. */
static Sum difference(Elaborator *e, Value *low, Value *high)
{
    Sum all = {.e = e};
    add_value(&all, high, 1, MAX_LEVELS);
    if (low)
        add_value(&all, low, (Bits)-1, MAX_LEVELS);
    Sum left = {.e = e, .constant = all.constant, .overflows = all.overflows};
    for (int i = 0; i < all.count; i++)
        if (all.factors[i])
            add_term(&left, all.values[i], all.factors[i]);
    return left;
}

bool constant_distance(Elaborator *e, Value *low, Value *high, int64_t *distance)
{
    Sum sum = difference(e, low, high);
    *distance = (int64_t)sum.constant;
    return !sum.count && !sum.overflows;
}

void remember_slice(Elaborator *e, Value *extent, Value *low, Value *high, int64_t step)
{
    Slice *slice = NEW(e->c, Slice);
    *slice = (Slice){extent, low, high, step, e->slices};
    e->slices = slice;
}

static const Slice *slice_with_extent(Elaborator *e, const Item *item)
{
    const Slice *slice = item->kind == ITEM_TILE ? e->slices : NULL;
    for (; slice && slice->extent != item->value; slice = slice->before)
        spend(e, NULL, 1);
    return slice;
}

bool static_length(Elaborator *e, const Item *item, int64_t *length)
{
    if (static_integer(item, length))
        return true;
    const Slice *slice = slice_with_extent(e, item);
    if (!slice || !constant_distance(e, slice->low, slice->high, length))
        return false;
    *length = *length > 0 ? (*length - 1) / slice->step + 1 : 0;
    return true;
}

void blame_parameter(Elaborator *e, const Node *at, const Item *item)
{
    if (item->kind != ITEM_TILE || item->value->type.shape.rank ||
        !elem_is_integer(item->value->type.elem))
        return;
    const Slice *slice = slice_with_extent(e, item);
    Sum sum = slice ? difference(e, slice->low, slice->high) : difference(e, NULL, item->value);
    const Op *scalar = sum.count == 1 ? defined_by(sum.values[0], OP_SCALAR) : NULL;
    if (!scalar)
        return;
    const Node *param = e->kernel->params.items[scalar->index].name;
    complain(e, at,
             "%s must be known at compile time, but `%s` is a run-time parameter; make it a static "
             "one, as in `kernel %s[%s = 128](...)`",
             slice ? "a tile's extents" : "this", param->name->text, e->kernel->name->name->text,
             param->name->text);
    note_at(e->c, param->loc, "it is declared here");
    give_up(e);
}

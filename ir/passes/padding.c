/* Selects that choose by position, turned into what the back end is best at:
 *
 *     where(i < n, load(x[i]), c)      becomes  load(x[i], mask = i < n, pad = c)
 *     where(i < n, f(load(x[i])), c)   becomes  where(in_bounds(x[i]), f(load(x[i])), c)
 */
#include "ir/passes/pass.h"

/* How far back from a select its load may be, in ops and in loads of its shape. */
enum { MAX_DISTANCE = 64, MAX_LOADS = 3 };

typedef struct {
    Indices *x;
    int *uses; /* by id, below `value_count`; NULL until needed */
    int value_count;
} Pass;

static bool has_one_use(const Pass *pass, const Value *value)
{
    return value->id < pass->value_count && pass->uses[value->id] == 1;
}

/* Whether the load would read the same if it stood where `later` does. */
static bool can_sink(const Op *load, const Op *later)
{
    const Op *op = load;
    for (int i = 0; op && op != later && i < MAX_DISTANCE; i++, op = op->next)
        if (op->block_count || op_is(op, WRITES))
            return false;
    return op == later;
}

/* Whether `goals` hold at each element of the select that matters and where `given` hold. */
static bool implies(Indices *x, const Op *select, Conditions given, const Conditions *goals)
{
    Shape shape = select->results[0]->type.shape;
    if (proves_all(x, goals, shape, &given))
        return true;
    add_conditions(&given, demand_of(x, select->results[0]));
    return proves_all(x, goals, shape, &given);
}

/* Makes a load give its tile already permuted, if it is a plain window. */
static bool permute_window(Op *load, const Op *permute)
{
    Access *access = &load->access;
    Shape shape = access->shape = permute->results[0]->type.shape;
    for (int axis = 0; axis < access->rank; axis++) {
        if (AXIS_ARG(load, axis, AXIS_INDEX))
            return false;
        int along = shape.rank - 1;
        while (along >= 0 && permute->order[along] != access->tile_axis[axis])
            along--;
        access->tile_axis[axis] = (int8_t)along;
    }
    return !load->args[ARG_MASK];
}

/* `chosen` are the conditions under which the select takes operand `side`. */
static Value *pad_load(Pass *pass, Builder *b, const Op *select, int side, const Conditions *chosen)
{
    Value *tile = select->args[side];
    const Op *convert = defined_by(tile, OP_CONVERT);
    Value *narrow = convert ? convert->args[0] : tile;
    const Op *permute = defined_by(narrow, OP_PERMUTE);
    const Op *original = defined_by(permute ? permute->args[0] : narrow, OP_LOAD);
    Bits wanted;
    if (!original || !ir_constant(select->args[3 - side], &wanted))
        return NULL;
    Op view = *original, *load = &view;
    if (permute && !permute_window(load, permute))
        return NULL;
    Type type = narrow->type;
    Bits pad = convert ? elem_convert(tile->type.elem, type.elem, wanted) : wanted;
    if (convert && elem_convert(type.elem, tile->type.elem, pad) != wanted)
        return NULL;

    const Value *old_pad = load->args[ARG_VALUE];
    bool pads_alike = old_pad && old_pad->op->bits == pad;
    Conditions read = {0};
    bool is_known = add_bounds_conditions(pass->x, &read, load) &&
                    add_mask_conditions(pass->x, &read, load->args[ARG_MASK], false);
    if (pads_alike && implies(pass->x, select, read, chosen))
        return tile;
    for (int i = 0; i < chosen->count; i++)
        if (affine_varies(chosen->items[i]) && affine_axis(chosen->items[i]) < 0)
            return NULL;
    if (!has_one_use(pass, tile) || !has_one_use(pass, narrow) ||
        !has_one_use(pass, load->results[0]) || !can_sink(original, select) ||
        !(pads_alike || !old_pad || (is_known && implies(pass->x, select, *chosen, &read))))
        return NULL;

    Value *mask = side == 1 ? select->args[0] : ir_unary(b, OP_NOT, select->args[0]);
    if (load->args[ARG_MASK])
        mask = ir_binary(b, OP_AND, mask, load->args[ARG_MASK]);
    Value *constant = ir_const(b, type.elem, pad);
    Op *padded = ir_copy_access(b, OP_LOAD, load, type);
    padded->args[ARG_MASK] = mask;
    padded->args[ARG_VALUE] = constant;
    padded->loc = load->loc;
    return ir_convert(b, padded->results[0], tile->type.elem);
}

/* A test of a load's bounds serves a whole vector, and is known in the loops that the load guides.
 */
static Value *select_by_bounds(Indices *x, Builder *b, const Op *select, int side,
                               const Conditions *chosen)
{
    const Op *load = select;
    for (int i = 0, tried = 0; i < MAX_DISTANCE && tried < MAX_LOADS && (load = load->prev); i++) {
        if (load->code != OP_LOAD || !shape_equal(load->access.shape, select->args[0]->type.shape))
            continue;
        Conditions read = {0};
        tried++;
        if (!add_bounds_conditions(x, &read, load) || !implies(x, select, read, chosen) ||
            !implies(x, select, *chosen, &read))
            continue;
        Op *inside = ir_copy_access(b, OP_INSIDE, load, select->args[0]->type);
        inside->args[ARG_MASK] = inside->args[ARG_VALUE] = NULL;
        return ir_ternary(b, OP_SELECT, inside->results[0], select->args[side],
                          select->args[3 - side]);
    }
    return NULL;
}

static Value *rewrite_select(Pass *pass, Builder *b, const Op *select)
{
    for (int side = 1; side <= 2; side++) {
        Conditions chosen = {0};
        if (!add_mask_conditions(pass->x, &chosen, select->args[0], side == 2))
            continue;
        if (!pass->uses) {
            pass->uses = ir_count_uses(b->f);
            pass->value_count = b->f->value_count;
            demand_of(pass->x, select->results[0]); /* before any use is replaced */
        }
        Value *value = pad_load(pass, b, select, side, &chosen);
        if (!value && !defined_by(select->args[0], OP_INSIDE))
            value = select_by_bounds(pass->x, b, select, side, &chosen);
        if (value)
            return value;
    }
    return NULL;
}

static Value *rewrite_padding(Builder *b, Op *op, void *data)
{
    Pass *pass = data;
    if (op->code == OP_SELECT && op->results[0]->type.shape.rank)
        return rewrite_select(pass, b, op);
    return NULL;
}

bool find_padding(Function *f, Indices *x)
{
    return ir_rewrite(f, rewrite_padding, &(Pass){.x = x});
}

/* Three ways to write what lies past an edge, turned into the one that the back end is best at:
 *
 *     where(i < n, load(x[i]), c)      becomes  load(x[i], mask = i < n, pad = c)
 *     where(i < n, f(load(x[i])), c)   becomes  where(in_bounds(x[i]), f(load(x[i])), c)
 *     load(x[minimum(i, last)])        becomes  where(i <= last, load(x[i]), load(x[last]))
 *
 * The last is for clamps along rows, which would otherwise be read an element at a time. */
#include "ir/passes/pass.h"

/* How far back from a select its load may be. */
enum { MAX_DISTANCE = 64 };

typedef struct {
    Indices *x;
    int *uses; /* by id, below `value_count`; NULL until needed */
    int value_count;
} Pass;

static void count_uses(int *uses, const Block *block)
{
    EACH_OP(op, block) {
        for (int i = 0; i < op->arg_count; i++)
            if (op->args[i])
                uses[op->args[i]->id]++;
        for (int i = 0; i < op->block_count; i++)
            count_uses(uses, op->blocks[i]);
    }
}

static bool has_one_use(const Pass *pass, const Value *value)
{
    return value->id < pass->value_count && pass->uses[value->id] == 1;
}

static Op *copy_access(Builder *b, OpCode code, const Op *load, Type type)
{
    Op *copy = ir_op(b, code, load->args, load->arg_count, &type, 1);
    copy->access = load->access;
    copy->access.shape = type.shape;
    return copy;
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

/* `chosen` are the conditions under which the select takes operand `side`. */
static Value *pad_load(Pass *pass, Builder *b, const Op *select, int side, const Conditions *chosen)
{
    Value *tile = select->args[side];
    const Op *convert = defined_by(tile, OP_CONVERT);
    const Op *load = defined_by(convert ? convert->args[0] : tile, OP_LOAD);
    Bits wanted;
    if (!load || !ir_constant(select->args[3 - side], &wanted))
        return NULL;
    Type type = load->results[0]->type;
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
    if (!has_one_use(pass, tile) || !has_one_use(pass, load->results[0]) ||
        !can_sink(load, select) ||
        !(pads_alike || !old_pad || (is_known && implies(pass->x, select, *chosen, &read))))
        return NULL;

    Value *mask = side == 1 ? select->args[0] : ir_unary(b, OP_NOT, select->args[0]);
    if (load->args[ARG_MASK])
        mask = ir_binary(b, OP_AND, mask, load->args[ARG_MASK]);
    Value *constant = ir_const(b, type.elem, pad);
    Op *padded = copy_access(b, OP_LOAD, load, type);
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
    for (int i = 0; i < MAX_DISTANCE && (load = load->prev); i++) {
        Conditions read = {0};
        if (load->code != OP_LOAD ||
            !shape_equal(load->access.shape, select->args[0]->type.shape) ||
            !add_bounds_conditions(x, &read, load) || !implies(x, select, read, chosen) ||
            !implies(x, select, *chosen, &read))
            continue;
        Op *inside = copy_access(b, OP_INSIDE, load, select->args[0]->type);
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
            pass->uses = NEW_ARRAY(b->f->c, int, b->f->value_count);
            pass->value_count = b->f->value_count;
            count_uses(pass->uses, b->f->body);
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

/* The tile's operand that is one scalar everywhere, if it is a clamp or a select; or -1. */
static int uniform_side(const Op *op)
{
    if (!op || (op->code != OP_MIN && op->code != OP_MAX && op->code != OP_SELECT))
        return -1;
    for (int side = op->arg_count - 2; side < op->arg_count; side++) {
        const Op *spread = defined_by(op->args[side], OP_BROADCAST);
        if (spread && !spread->args[0]->type.shape.rank)
            return side;
    }
    return -1;
}

static Value *split_clamped_load(Indices *x, Builder *b, const Op *load)
{
    int unit = x->facts->arrays[load->access.param].unit_axis - 1;
    Value *index = unit < 0 ? NULL : AXIS_ARG(load, unit, AXIS_INDEX);
    if (!index || load->args[ARG_MASK])
        return NULL;
    for (int axis = 0; axis < load->access.rank; axis++)
        if (axis != unit && AXIS_ARG(load, axis, AXIS_INDEX))
            return NULL;
    const Form *form = form_of(x, index);
    int along = affine_axis(&form->affine);
    const Path *path = NULL;
    index = look_through(b->f->c, index, &path);
    if (defined_by(index, OP_CONVERT))
        index = look_through(b->f->c, index->op->args[0], &path);
    const Op *clamp = index->op;
    int side = uniform_side(clamp);
    if (form->affine.unknown || along < 0 || form->affine.steps[along] != 1 || side < 0)
        return NULL;
    for (int axis = 0; axis < load->access.rank; axis++)
        if (load->access.tile_axis[axis] == along)
            return NULL;

    Value *limit = clamp->args[side], *ramp = clamp->args[2 * clamp->arg_count - 3 - side];
    if (form_of(x, ramp)->provisos.count)
        return NULL;
    Value *unclamped = clamp->code == OP_MIN   ? ir_binary(b, OP_LE, ramp, limit)
                       : clamp->code == OP_MAX ? ir_binary(b, OP_LE, limit, ramp)
                       : side == 2             ? clamp->args[0]
                                               : ir_unary(b, OP_NOT, clamp->args[0]);
    unclamped = ir_follow(b, unclamped, path);
    ramp = ir_convert(b, ir_follow(b, ramp, path), ELEM_I64);
    Value *last = ir_binary(b, OP_ADD, AXIS_ARG(load, unit, AXIS_START),
                            ir_convert(b, limit->op->args[0], ELEM_I64));
    Type type = load->results[0]->type, thin = type;
    for (int axis = 0; axis < type.shape.rank; axis++)
        if (access_axis_along(&load->access, axis) < 0)
            thin.shape.dims[axis] = 1;
    Op *window = copy_access(b, OP_LOAD, load, type), *edge = copy_access(b, OP_LOAD, load, thin);
    AXIS_ARG(window, unit, AXIS_INDEX) = ramp;
    window->args[ARG_MASK] = unclamped;
    AXIS_ARG(edge, unit, AXIS_INDEX) = NULL;
    AXIS_ARG(edge, unit, AXIS_START) = last;
    return ir_ternary(b, OP_SELECT, unclamped, window->results[0],
                      ir_broadcast(b, edge->results[0], type.shape));
}

static Value *rewrite_padding(Builder *b, Op *op, void *data)
{
    Pass *pass = data;
    if (op->code == OP_SELECT && op->results[0]->type.shape.rank)
        return rewrite_select(pass, b, op);
    return NULL;
}

static Value *rewrite_clamp(Builder *b, Op *op, void *data)
{
    return op->code == OP_LOAD ? split_clamped_load(data, b, op) : NULL;
}

bool split_clamps(Function *f, Indices *x)
{
    return ir_rewrite(f, rewrite_clamp, x);
}

bool find_padding(Function *f, Indices *x)
{
    return ir_rewrite(f, rewrite_padding, &(Pass){.x = x});
}

/* Holds a function to the rules in ir.h and ops.def, in one walk. It runs in release builds too: a
 * wrong pass should end in an internal error, never in wrong code. */
#include "ir/signature.h"

typedef struct {
    const Function *f;
    const char *stage;
    const Value **visible; /* by id */
    const Op *op;          /* being checked */
    int depth;
    bool combining; /* inside the block of a reduce, scan or merge */
} Verifier;

static noreturn void reject(const Verifier *v, const char *rule)
{
    fail_internal(v->f->c, "after %s, `%s` does not hold for\n    %s", v->stage, rule,
                  v->op ? ir_print_op(v->f, v->op) : "the function");
}

#define REQUIRE(rule) ((rule) ? (void)0 : reject(v, #rule))

static bool is_scalar(const Value *value, Elem elem)
{
    return value && value->type.elem == elem && value->type.shape.rank == 0;
}

static bool has_type(const Value *value, Elem elem, Shape shape)
{
    return value && value->type.elem == elem && shape_equal(value->type.shape, shape);
}

static bool same_types(Value *const *a, int a_count, Value *const *b, int b_count)
{
    for (int i = 0; i < a_count && i < b_count; i++)
        if (!type_equal(a[i]->type, b[i]->type))
            return false;
    return a_count == b_count;
}

static bool is_valid_shape(Shape shape)
{
    int64_t size = 1;
    for (int axis = 0; axis < MAX_RANK; axis++) {
        size *= axis < shape.rank ? shape.dims[axis] : 1;
        if (size < 1 || size > MAX_TILE_ELEMENTS)
            return false;
    }
    return shape.rank >= 0 && shape.rank <= MAX_RANK;
}

static bool belongs(Elem elem, ElemClass elems)
{
    bool integer = elem_is_integer(elem) && elem_info[elem].wide == elem;
    return elems == ANY || (integer && elems != FLOATS) ||
           (elem_is_wide_float(elem) && (elems == NUMERIC || elems == FLOATS)) ||
           (elem == ELEM_BOOL && elems == LOGICAL);
}

static Shape with_extent(Shape shape, int axis, int extent)
{
    shape.dims[axis] = extent;
    return shape;
}

static void check_leaf(const Verifier *v, const Op *op, Type type)
{
    const Signature *signature = v->f->signature;
    REQUIRE(type.shape.rank == (op->code == OP_IOTA));
    if (op->code == OP_CONST) {
        REQUIRE(op->bits == elem_wrap(type.elem, op->bits));
    } else if (op->code == OP_SCALAR) {
        REQUIRE(op->index >= 0 && op->index < signature->param_count);
        REQUIRE(signature->params[op->index].kind == PARAM_SCALAR);
        REQUIRE(signature->params[op->index].elem == type.elem);
    } else {
        REQUIRE(type.elem == ELEM_I64);
        REQUIRE(op->code != OP_SYMBOL || (op->index >= 0 && op->index < signature->symbol_count));
        REQUIRE(op->code != OP_BID || (op->axis >= 0 && op->axis < 3));
    }
}

static void check_member_op(const Verifier *v, const Op *op)
{
    REQUIRE(is_scalar(op->args[0], ELEM_I64) && is_scalar(op->args[1], ELEM_I64));
    REQUIRE(is_scalar(op->results[0], ELEM_I64));
    REQUIRE((unsigned)op->index < MAX_SYMBOLS && v->f->signature->own_symbols >> op->index & 1);
}

static void check_elementwise(const Verifier *v, const Op *op, Type type)
{
    Elem elem = op->args[op->arg_count - 1]->type.elem;
    REQUIRE(belongs(elem, op_info[op->code].elems));
    for (int i = 0; i < op->arg_count; i++) {
        bool is_condition = op->code == OP_SELECT && i == 0;
        REQUIRE(has_type(op->args[i], is_condition ? ELEM_BOOL : elem, type.shape));
    }
    if (op->code == OP_BITCAST)
        REQUIRE(elem_bits(elem) == elem_bits(type.elem) && type.elem != ELEM_BOOL);
    else if (op->code != OP_CONVERT && op->code != OP_EMBED)
        REQUIRE(type.elem == (op_is(op, COMPARES) ? ELEM_BOOL : elem));
}

static void check_ptx(const Verifier *v, const Op *op, Type type)
{
    REQUIRE(op->ptx && op->arg_count >= 1);
    for (int i = 0; i < op->arg_count; i++)
        REQUIRE(shape_equal(op->args[i]->type.shape, type.shape));
}

static void check_moved_axis(const Verifier *v, const Op *op, Shape from, Shape to, int axis)
{
    if (op->code == OP_BROADCAST) {
        REQUIRE(from.dims[axis] == 1 || from.dims[axis] == to.dims[axis]);
    } else if (op->code == OP_PERMUTE) {
        REQUIRE(op->order[axis] >= 0 && op->order[axis] < from.rank);
        REQUIRE(to.dims[axis] == from.dims[op->order[axis]]);
        for (int earlier = 0; earlier < axis; earlier++)
            REQUIRE(op->order[earlier] != op->order[axis]);
    } else if (op->code == OP_SLICE) {
        int64_t last = op->first[axis] + (int64_t)(to.dims[axis] - 1) * op->step[axis];
        REQUIRE(op->first[axis] >= 0 && op->first[axis] < from.dims[axis]);
        REQUIRE(last >= 0 && last < from.dims[axis]);
    } else if (op->code == OP_TO_SHARED || op->code == OP_CONVERT_LAYOUT || axis != op->axis) {
        REQUIRE(to.dims[axis] == from.dims[axis]);
    }
}

static void check_move(const Verifier *v, const Op *op, Type type)
{
    Shape from = op->args[0]->type.shape;
    Shape to = type.shape;
    REQUIRE(op->args[0]->type.elem == type.elem);
    if (op->code == OP_RESHAPE) {
        REQUIRE(shape_size(from) == shape_size(to));
        return;
    }
    REQUIRE(from.rank == to.rank || (op->code == OP_BROADCAST && from.rank == 0));
    for (int axis = 0; axis < from.rank; axis++)
        check_moved_axis(v, op, from, to, axis);
    if (op->code == OP_CAT || op->code == OP_TAKE)
        REQUIRE(op->axis >= 0 && op->axis < to.rank);
    if (op->code == OP_CAT) {
        Shape rest = with_extent(to, op->axis, to.dims[op->axis] - from.dims[op->axis]);
        REQUIRE(has_type(op->args[1], type.elem, rest));
    }
    if (op->code == OP_TAKE)
        REQUIRE(has_type(op->args[1], ELEM_I64, to));
}

static void check_repacking(const Verifier *v, const Op *op, Type type)
{
    Type from = op->args[0]->type;
    int before = elem_bits(from.elem), after = elem_bits(type.elem);
    REQUIRE(op->code == OP_PACK ? before < after : before > after);
    REQUIRE(from.elem != ELEM_BOOL && type.elem != ELEM_BOOL);
    REQUIRE(op->axis >= 0 && op->axis < type.shape.rank);
    REQUIRE(from.shape.dims[op->axis] * before == type.shape.dims[op->axis] * after);
    REQUIRE(shape_equal(with_extent(from.shape, op->axis, type.shape.dims[op->axis]), type.shape));
}

static void check_along(const Verifier *v, const Op *op, Type type)
{
    Shape from = op->args[0]->type.shape, to = type.shape;
    const Value *last = op->args[op->arg_count - 1];
    REQUIRE(from.rank == to.rank && op->axis >= 0 && op->axis < to.rank);
    for (int axis = 0; axis < to.rank; axis++)
        REQUIRE(axis == op->axis || to.dims[axis] == from.dims[axis] ||
                (to.dims[axis] == 1 && op->code == OP_HISTOGRAM));
    if (op->code == OP_HISTOGRAM) {
        REQUIRE(type.elem == ELEM_I32 && belongs(last->type.elem, INTEGERS));
    } else if (op->code == OP_TAKE_TO_SHARED) {
        REQUIRE(type.elem == op->args[0]->type.elem && to.dims[op->axis] == 1);
        REQUIRE(last->type.elem == ELEM_I64 && shape_size(last->type.shape) == 1);
    } else {
        REQUIRE(op->arg_count <= 2 && has_type(last, type.elem, from));
        REQUIRE(to.dims[op->axis] <= from.dims[op->axis]);
        REQUIRE(op->args[0]->type.elem == ELEM_U32 || op->args[0]->type.elem == ELEM_U64);
        REQUIRE(op->arg_count == 1 || type.elem == ELEM_U32);
    }
}

static void check_combine(const Verifier *v, const Op *op)
{
    int count = op->arg_count;
    REQUIRE(count >= 1 && op->result_count == count);
    Shape from = op->args[0]->type.shape;
    REQUIRE(op->axis >= 0 && op->axis < from.rank);
    Shape to = op->code == OP_REDUCE ? with_extent(from, op->axis, 1) : from;
    for (int i = 0; i < count; i++) {
        REQUIRE(shape_equal(op->args[i]->type.shape, from));
        REQUIRE(has_type(op->results[i], op->args[i]->type.elem, to));
    }
    if (!op->block_count) {
        REQUIRE(count == 1 && op->combine < OP_COUNT && op_info[op->combine].flags & COMMUTES);
        REQUIRE(belongs(op->args[0]->type.elem, op_info[op->combine].elems));
        return;
    }
    const Block *block = op->blocks[0];
    REQUIRE(op->block_count == 1);
    REQUIRE(block->param_count == 2 * count && block->last->arg_count == count);
    for (int i = 0; i < count; i++) {
        Elem elem = op->args[i]->type.elem;
        REQUIRE(is_scalar(block->params[i], elem) && is_scalar(block->params[count + i], elem));
        REQUIRE(is_scalar(block->last->args[i], elem));
    }
}

static void check_merge(const Verifier *v, const Op *op)
{
    int count = op->arg_count;
    REQUIRE(count >= 1 && op->block_count == 1);
    const Block *block = op->blocks[0];
    REQUIRE(block->param_count == 2 * count);
    REQUIRE(same_types(op->args, count, op->results, op->result_count));
    REQUIRE(same_types(op->args, count, block->params, count));
    REQUIRE(same_types(op->args, count, block->params + count, count));
    REQUIRE(same_types(op->args, count, block->last->args, block->last->arg_count));
}

static void check_mma(const Verifier *v, const Op *op, Type type)
{
    REQUIRE(op->arg_count >= 3 && op->arg_count <= 5);
    Type a = op->args[0]->type;
    Type b = op->args[1]->type;
    int rank = type.shape.rank;
    REQUIRE(rank >= 2 && type_equal(op->args[2]->type, type));
    int depth = a.shape.dims[rank - 1];
    REQUIRE(shape_equal(a.shape, with_extent(type.shape, rank - 1, depth)));
    REQUIRE(shape_equal(b.shape, with_extent(type.shape, rank - 2, depth)));
    bool has_fp4 = op->arg_count == 5 && (a.elem == ELEM_E2M1 || b.elem == ELEM_E2M1);
    REQUIRE(a.elem == b.elem || (elem_size(a.elem) == 1 && elem_size(b.elem) == 1) || has_fp4);
    REQUIRE(elem_is_float(a.elem) == elem_is_float(b.elem));
    REQUIRE(type.elem == (op->arg_count > 3 ? ELEM_F32 : elem_info[a.elem].wide));
    REQUIRE(op->arg_count != 4 || type_equal(op->args[3]->type, type));
    for (int which = 0; op->arg_count == 5 && which < 2; which++) {
        Type scale = op->args[3 + which]->type;
        REQUIRE(elem_is_float(scale.elem) && scale.shape.rank == rank);
        REQUIRE(scale.shape.dims[rank - 1 - which] == op->args[3]->type.shape.dims[rank - 1]);
        for (int axis = 0; axis < rank; axis++) {
            int extent = op->args[which]->type.shape.dims[axis];
            REQUIRE(axis < rank - 2 ? scale.shape.dims[axis] == extent
                                    : extent % scale.shape.dims[axis] == 0);
        }
    }
}

static void check_subscripts(const Verifier *v, const Op *op)
{
    const Access *access = &op->access;
    for (int axis = 0; axis < access->rank; axis++) {
        const Value *index = AXIS_ARG(op, axis, AXIS_INDEX);
        for (int which = AXIS_START; which <= AXIS_EXTENT; which++)
            REQUIRE(is_scalar(AXIS_ARG(op, axis, which), ELEM_I64));
        REQUIRE(!index ||
                (has_type(index, ELEM_I64, access->shape) && access->tile_axis[axis] < 0));
        REQUIRE(access->tile_axis[axis] >= -1 && access->tile_axis[axis] < access->shape.rank);
        for (int earlier = 0; access->tile_axis[axis] >= 0 && earlier < axis; earlier++)
            REQUIRE(access->tile_axis[earlier] != access->tile_axis[axis]);
    }
}

static void check_access(const Verifier *v, const Op *op)
{
    const Access *access = &op->access;
    REQUIRE(access->param >= 0 && access->param < v->f->signature->param_count);
    const Param *array = &v->f->signature->params[access->param];
    REQUIRE(array->kind != PARAM_SCALAR && !array->absent && array->rank == access->rank);
    REQUIRE(op->arg_count == ARG_FIRST_AXIS + access->rank * ARGS_PER_AXIS);
    REQUIRE(is_valid_shape(access->shape));
    REQUIRE(!array->list || (access->tile_axis[0] < 0 && !AXIS_ARG(op, 0, AXIS_INDEX)));
    check_subscripts(v, op);

    REQUIRE(!access->in_pairs || elem_is_packed(array->elem));
    Elem elem = access->in_pairs ? ELEM_U8 : array->elem;
    const Value *mask = op->args[ARG_MASK];
    const Value *value = op->args[ARG_VALUE];
    REQUIRE(!mask || (op->code != OP_INSIDE && has_type(mask, ELEM_BOOL, access->shape)));
    if (op->code == OP_ASYNC_COPY)
        REQUIRE(defined_by(value, OP_STAGE_TILE) && has_type(value, elem, access->shape));
    else if (op_is(op, WRITES))
        REQUIRE(array->kind != PARAM_IN && has_type(value, elem, access->shape));
    else
        REQUIRE(!value || (is_scalar(value, elem) && defined_by(value, OP_CONST)));
    if (op->code == OP_ATOMIC && access->atomic == ATOMIC_CAS)
        REQUIRE(has_type(op->args[ARG_EXPECTED], elem, access->shape));
    else
        REQUIRE(!op->args[ARG_EXPECTED]);
    REQUIRE(op->result_count == (op->code != OP_STORE && op->code != OP_ASYNC_COPY));
    elem = op->code == OP_INSIDE ? ELEM_BOOL : elem;
    REQUIRE(!op->result_count || has_type(op->results[0], elem, access->shape));
}

static bool matches_results(const Op *op, Value *const *values, int count, int skipped)
{
    return count >= skipped &&
           same_types(op->results, op->result_count, values + skipped, count - skipped);
}

static void check_control(const Verifier *v, const Op *op)
{
    REQUIRE(op->block_count == (op->code == OP_IF ? 2 : 1));
    const Block *body = op->blocks[0];
    const Op *yield = body->last;
    if (op->code == OP_IF) {
        const Op *other = op->blocks[1]->last;
        REQUIRE(is_scalar(op->args[0], ELEM_BOOL));
        REQUIRE(!body->param_count && !op->blocks[1]->param_count);
        REQUIRE(matches_results(op, yield->args, yield->arg_count, 0));
        REQUIRE(matches_results(op, other->args, other->arg_count, 0));
    } else if (op->code == OP_FOR) {
        REQUIRE(matches_results(op, op->args, op->arg_count, 3));
        REQUIRE(matches_results(op, body->params, body->param_count, 1));
        REQUIRE(matches_results(op, yield->args, yield->arg_count, 0));
        for (int i = 0; i < 3; i++)
            REQUIRE(is_scalar(op->args[i], ELEM_I64));
        REQUIRE(is_scalar(body->params[0], ELEM_I64));
    } else {
        REQUIRE(matches_results(op, op->args, op->arg_count, 1));
        REQUIRE(same_types(op->results, op->result_count, body->params, body->param_count));
        REQUIRE(matches_results(op, yield->args, yield->arg_count, 1));
        REQUIRE(is_scalar(op->args[0], ELEM_BOOL) && is_scalar(yield->args[0], ELEM_BOOL));
    }
}

static void check_report(const Verifier *v, const Op *op)
{
    REQUIRE(op->text && !op->result_count);
    for (int i = 0; i < op->arg_count; i++) {
        Type type = op->args[i]->type;
        REQUIRE(type.elem == ELEM_BOOL || (op->code == OP_PRINT && belongs(type.elem, NUMERIC)));
        REQUIRE(shape_equal(type.shape, op->args[0]->type.shape));
    }
}

static void check_types(const Verifier *v, const Op *op)
{
    if (op->code == OP_IF || op->code == OP_FOR || op->code == OP_WHILE) {
        check_control(v, op);
    } else if (op->code == OP_REDUCE || op->code == OP_SCAN) {
        check_combine(v, op);
    } else if (op->code == OP_MERGE) {
        check_merge(v, op);
    } else if (op->code == OP_YIELD) {
        REQUIRE(!op->next && !op->result_count);
    } else if (op_is(op, ACCESSES)) {
        check_access(v, op);
    } else if (op_is(op, REPORTS)) {
        check_report(v, op);
    } else if (op->code == OP_ASSIGN) {
        REQUIRE(matches_results(op, op->args, op->arg_count, 0));
    } else if (op->code == OP_STAGE_PAD) {
        REQUIRE(defined_by(op->args[0], OP_STAGE_TILE) && op->axis < op->args[0]->type.shape.rank);
    } else if (op_is(op, SCHEDULES)) {
        REQUIRE(!op->arg_count || is_scalar(op->args[0], ELEM_I32));
    } else {
        REQUIRE(op->result_count == 1 && !op->block_count);
        Type type = op->results[0]->type;
        if (op->code == OP_PTX)
            check_ptx(v, op, type);
        else if (op_is(op, ELEMENTWISE))
            check_elementwise(v, op, type);
        else if (op->code == OP_MMA || op->code == OP_MMA_ASYNC)
            check_mma(v, op, type);
        else if (op->code == OP_SORT || op->code == OP_HISTOGRAM || op->code == OP_TAKE_TO_SHARED)
            check_along(v, op, type);
        else if (is_repacking(op))
            check_repacking(v, op, type);
        else if (op->code == OP_OWN_SYMBOL || op->code == OP_OWNER)
            check_member_op(v, op);
        else if (op->arg_count)
            check_move(v, op, type);
        else
            check_leaf(v, op, type);
    }
}

static bool is_visible(const Verifier *v, const Value *value)
{
    return value && value->id < v->f->value_count && v->visible[value->id] == value;
}

static void show(Verifier *v, Value *const *values, int count, const Op *op, const Block *block)
{
    for (int i = 0; i < count; i++) {
        const Value *value = values[i];
        REQUIRE(value->id < v->f->value_count && !v->visible[value->id]);
        REQUIRE(value->op == op && value->block == block);
        REQUIRE(value->type.elem < ELEM_COUNT && is_valid_shape(value->type.shape));
        v->visible[value->id] = value;
    }
}

static void hide(Verifier *v, const Block *block)
{
    for (int i = 0; i < block->param_count; i++)
        v->visible[block->params[i]->id] = NULL;
    EACH_OP(op, block)
        for (int i = 0; i < op->result_count; i++)
            v->visible[op->results[i]->id] = NULL;
}

static void check_block(Verifier *v, const Block *block, const Op *owner);

static void check_op(Verifier *v, const Op *op)
{
    v->op = op;
    REQUIRE(op_info[op->code].arity == VARIES || op_info[op->code].arity == op->arg_count);
    REQUIRE(!v->combining || !op_is(op, READS | WRITES | REPORTS));
    for (int i = 0; i < op->arg_count; i++)
        REQUIRE(is_visible(v, op->args[i]) || (!op->args[i] && op_is(op, ACCESSES)));
    bool was_combining = v->combining;
    v->combining |= op->code == OP_REDUCE || op->code == OP_SCAN || op->code == OP_MERGE;
    for (int i = 0; i < op->block_count; i++) {
        check_block(v, op->blocks[i], op);
        hide(v, op->blocks[i]);
        v->op = op;
    }
    v->combining = was_combining;
    show(v, op->results, op->result_count, op, op->parent);
    check_types(v, op);
}

static void check_block(Verifier *v, const Block *block, const Op *owner)
{
    REQUIRE(v->depth <= MAX_BLOCK_DEPTH);
    REQUIRE(block->owner == owner && block->last && block->last->code == OP_YIELD);
    show(v, block->params, block->param_count, NULL, block);
    v->depth++;
    EACH_OP(op, block) {
        v->op = op;
        REQUIRE(op->parent == block && (op->next ? op->next->prev : block->last) == op);
        check_op(v, op);
    }
    v->depth--;
}

void ir_verify(const Function *f, const char *stage)
{
    Arena mark = f->c->arena;
    Verifier *v = &(Verifier){.f = f, .stage = stage};
    v->visible = NEW_ARRAY(f->c, const Value *, f->value_count);
    check_block(v, f->body, NULL);
    v->op = NULL;
    REQUIRE(!f->body->param_count && !f->body->last->arg_count);
    for (int axis = 0; axis < COUNT_OF(f->grid); axis++)
        REQUIRE(is_visible(v, f->grid[axis]) && is_scalar(f->grid[axis], ELEM_I64));
    arena_rewind(&f->c->arena, mark);
}

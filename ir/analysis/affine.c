/* The algebra of affine expressions. Anything that would overflow becomes unknown. */
#include "ir/analysis/affine.h"

/* Factors and steps stay below this, so that no bound of an expression can overflow 128 bits. */
static const int64_t max_factor = (int64_t)1 << 40;

Affine affine_atom(Value *atom)
{
    return (Affine){.count = 1, .summands = {{atom, 1}}};
}

/* *sum += factor * x */
static bool accumulate(int64_t *sum, int64_t factor, int64_t x)
{
    return !__builtin_mul_overflow(factor, x, &x) && !__builtin_add_overflow(*sum, x, sum);
}

static bool is_moderate(int64_t factor)
{
    return factor > -max_factor && factor < max_factor;
}

Affine affine_add(Affine a, int64_t factor, Affine b)
{
    Affine sum = a;
    if (a.unknown || b.unknown || !accumulate(&sum.constant, factor, b.constant))
        return NOT_AFFINE;
    for (int axis = 0; axis < MAX_RANK; axis++)
        if (!accumulate(&sum.steps[axis], factor, b.steps[axis]) || !is_moderate(sum.steps[axis]))
            return NOT_AFFINE;
    sum.count = 0;
    for (int i = 0, j = 0; i < a.count || j < b.count;) {
        bool from_a =
            j == b.count || (i < a.count && a.summands[i].atom->id <= b.summands[j].atom->id);
        Summand next = from_a ? a.summands[i++] : (Summand){b.summands[j].atom, 0};
        if (j < b.count && b.summands[j].atom == next.atom &&
            !accumulate(&next.factor, factor, b.summands[j++].factor))
            return NOT_AFFINE;
        if (!next.factor)
            continue;
        if (!is_moderate(next.factor) || sum.count == MAX_SUMMANDS)
            return NOT_AFFINE;
        sum.summands[sum.count++] = next;
    }
    return sum;
}

Affine affine_plus(Affine a, int64_t constant)
{
    return accumulate(&a.constant, 1, constant) ? a : NOT_AFFINE;
}

Affine affine_times(Affine a, int64_t factor)
{
    return affine_add((Affine){0}, factor, a);
}

bool affine_equal(const Affine *a, const Affine *b)
{
    return !a->unknown && !b->unknown && a->constant == b->constant && a->count == b->count &&
           memcmp(a->steps, b->steps, sizeof a->steps) == 0 &&
           memcmp(a->summands, b->summands, (size_t)a->count * sizeof(Summand)) == 0;
}

bool affine_is_constant(const Affine *a)
{
    return !a->unknown && !a->count && !affine_varies(a);
}

bool affine_varies(const Affine *a)
{
    for (int axis = 0; axis < MAX_RANK; axis++)
        if (a->steps[axis])
            return true;
    return false;
}

int affine_axis(const Affine *a)
{
    int found = -1;
    for (int axis = 0; axis < MAX_RANK; axis++) {
        if (a->steps[axis] && found >= 0)
            return -1;
        found = a->steps[axis] ? axis : found;
    }
    return found;
}

Affine affine_base(Affine a)
{
    memset(a.steps, 0, sizeof a.steps);
    return a;
}

bool is_rearrangement(const Op *op)
{
    return op->code == OP_BROADCAST || op->code == OP_RESHAPE || op->code == OP_PERMUTE ||
           op->code == OP_SLICE;
}

/* An axis can always be split. Two can be merged if the outer one's step continues the inner. */
static Affine reshaped(Affine a, Shape from, Shape to)
{
    Affine result = affine_base(a);
    int next = to.rank - 1;
    int pending = 1; /* elements of `from`, `step` apart, that no axis of `to` has taken yet */
    int64_t step = 0;
    for (int axis = from.rank - 1; axis >= 0; axis--) {
        if (from.dims[axis] == 1)
            continue;
        if (pending == 1)
            step = a.steps[axis];
        else if (a.steps[axis] != step * pending)
            return NOT_AFFINE;
        for (pending *= from.dims[axis]; next >= 0 && pending % to.dims[next] == 0; next--) {
            result.steps[next] = to.dims[next] > 1 ? step : 0;
            if (!is_moderate(result.steps[next]))
                return NOT_AFFINE;
            step *= to.dims[next];
            pending /= to.dims[next];
        }
    }
    return result;
}

Affine affine_forward(Affine a, const Op *op)
{
    Shape to = op->results[0]->type.shape;
    if (op->code == OP_RESHAPE)
        return reshaped(a, op->args[0]->type.shape, to);
    Affine result = a;
    for (int axis = 0; op->code == OP_PERMUTE && axis < to.rank; axis++)
        result.steps[axis] = a.steps[op->order[axis]];
    for (int axis = 0; op->code == OP_SLICE && axis < to.rank; axis++) {
        result.steps[axis] = to.dims[axis] > 1 ? a.steps[axis] * op->step[axis] : 0;
        if (!is_moderate(result.steps[axis]) ||
            !accumulate(&result.constant, a.steps[axis], op->first[axis]))
            return NOT_AFFINE;
    }
    return result;
}

Affine affine_backward(Affine a, const Op *op)
{
    Shape from = op->args[0]->type.shape, to = op->results[0]->type.shape;
    if (op->code == OP_RESHAPE)
        return reshaped(a, to, from);
    Affine result = a;
    for (int axis = 0; axis < to.rank; axis++) {
        if (op->code == OP_PERMUTE) {
            result.steps[op->order[axis]] = a.steps[axis];
        } else if (op->code == OP_SLICE && op->step[axis] == 1) {
            if (!accumulate(&result.constant, -a.steps[axis], op->first[axis]))
                return NOT_AFFINE;
        } else if (a.steps[axis] && (op->code == OP_SLICE || from.dims[axis] <= 1)) {
            return NOT_AFFINE;
        }
    }
    return result;
}

Value *ir_affine(Builder *b, const Affine *a)
{
    CHECK(b->f->c, !a->unknown);
    Value *sum = ir_i64(b, 0);
    for (int sign = 1; sign >= -1; sign -= 2)
        for (const Summand *s = a->summands; s < a->summands + a->count; s++)
            if (s->factor * sign > 0)
                sum = ir_binary(b, sign > 0 ? OP_ADD : OP_SUB, sum,
                                ir_binary(b, OP_MUL, ir_convert(b, s->atom, ELEM_I64),
                                          ir_i64(b, s->factor * sign)));
    return ir_binary(b, OP_ADD, sum, ir_i64(b, a->constant));
}

bool has_condition(const Conditions *conditions, const Affine *condition)
{
    for (int i = 0; i < conditions->count; i++)
        if (affine_equal(conditions->items[i], condition))
            return true;
    return false;
}

bool add_condition(Context *c, Conditions *conditions, Affine condition)
{
    if (condition.unknown)
        return false;
    Affine *kept = NEW(c, Affine);
    *kept = condition;
    return add_conditions(conditions, &(Conditions){1, {kept}});
}

bool add_conditions(Conditions *conditions, const Conditions *more)
{
    for (int i = 0; i < more->count; i++) {
        if (has_condition(conditions, more->items[i]))
            continue;
        if (conditions->count == MAX_CONDITIONS)
            return false;
        conditions->items[conditions->count++] = more->items[i];
    }
    return true;
}

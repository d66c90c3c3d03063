/* Proves that an affine expression is not negative. If the ranges of its atoms do not show it, an
 * assumption is subtracted, or an atom gives way to a bound that its definition implies:
 *
 *     m - 1 - 128 * bid  >=  m - 1 - 128 * (cdiv(m, 128) - 1)  >=  m - 1 - (m + 127) + 128  =  0
 *
 * The search is cut short after a fixed number of steps, and then nothing is proved. */
#include "ir/analysis/indices.h"

enum { MAX_STEPS = 64, MAX_BOUNDS = 2, MAX_ZEROS = 32 };

typedef struct {
    Indices *x;
    Shape shape;
    int steps_left;
} Prover;

/* divisor * atom is at least, or at most, each of `items`; or else the atom is one of them. */
typedef struct {
    int count;
    bool are_cases;
    int64_t divisor;
    Affine items[MAX_BOUNDS];
} Bounds;

/* The least multiple in the range if `sign` is positive, else the greatest. */
static int64_t range_end(Range range, int64_t sign)
{
    return sign > 0 ? range.min : (int64_t)((uint64_t)range.max >> range.zeros << range.zeros);
}

static Int128 extreme(const Indices *x, const Affine *a, Shape shape, int sign)
{
    Int128 sum = a->constant;
    for (int axis = 0; axis < shape.rank; axis++)
        if (a->steps[axis] * sign < 0)
            sum += (Int128)a->steps[axis] * (shape.dims[axis] - 1);
    for (const Summand *s = a->summands; s < a->summands + a->count; s++)
        sum += (Int128)s->factor * range_end(range_of_value(x, s->atom), s->factor * sign);
    return sum;
}

Int128 affine_least(const Indices *x, const Affine *a, Shape shape)
{
    return extreme(x, a, shape, 1);
}

Int128 affine_greatest(const Indices *x, const Affine *a, Shape shape)
{
    return extreme(x, a, shape, -1);
}

bool affine_fits(const Indices *x, const Affine *a, Shape shape, Elem elem)
{
    Range type = range_of_type(elem);
    return !a->unknown && affine_least(x, a, shape) >= (elem_is_signed(elem) ? type.min : 0) &&
           affine_greatest(x, a, shape) <= type.max;
}

int affine_zeros(const Indices *x, const Affine *a)
{
    uint64_t bits = (uint64_t)a->constant | (uint64_t)1 << MAX_ZEROS | a->unknown;
    for (int axis = 0; axis < MAX_RANK; axis++)
        bits |= (uint64_t)a->steps[axis];
    for (const Summand *s = a->summands; s < a->summands + a->count; s++)
        bits |= (uint64_t)s->factor << range_of_value(x, s->atom).zeros;
    return __builtin_ctzll(bits);
}

static void add_bound(Indices *x, Bounds *bounds, Value *scalar, int64_t offset)
{
    bounds->items[bounds->count++] = affine_plus(form_of(x, scalar)->affine, offset);
}

static void bound_counter(Indices *x, Bounds *bounds, const Op *loop, bool below)
{
    Range step = range_of_value(x, loop->args[2]);
    if (step.min < 0 && step.max > 0)
        return;
    bool rises = step.max > 0;
    if (rises == below)
        add_bound(x, bounds, loop->args[0], 0);
    else
        add_bound(x, bounds, loop->args[1], rises ? -1 : 1);
}

static void bound_operation(Indices *x, Bounds *bounds, const Op *op, bool below)
{
    for (int i = op->code == OP_SELECT; i < op->arg_count; i++)
        if (!range_is_ordered(op->args[i]->type.elem, range_of_value(x, op->args[i])))
            return;
    Range last = range_of_value(x, op->args[op->arg_count - 1]);
    switch (op->code) {
    case OP_MIN:
    case OP_MAX:
    case OP_SELECT:
        bounds->are_cases = op->code == OP_SELECT || (op->code == OP_MIN) == below;
        add_bound(x, bounds, op->args[op->arg_count - 2], 0);
        add_bound(x, bounds, op->args[op->arg_count - 1], 0);
        break;
    case OP_MOD:
        if (!below && last.min > 0)
            add_bound(x, bounds, op->args[1], -1);
        break;
    case OP_FLOORDIV:
    case OP_CEILDIV:
        if (last.min <= 0 || last.min != last.max)
            break;
        bounds->divisor = last.min;
        if (op->code == OP_FLOORDIV)
            add_bound(x, bounds, op->args[0], below ? 1 - last.min : 0);
        else
            add_bound(x, bounds, op->args[0], below ? 0 : last.min - 1);
        break;
    default:
        break;
    }
}

/* What a summand's atom can give way to without making the sum greater. */
static Bounds bounds_of(Indices *x, Summand summand)
{
    const Value *atom = summand.atom;
    bool below = summand.factor > 0;
    Bounds bounds;
    bounds.count = 0;
    bounds.are_cases = false;
    bounds.divisor = 1;
    if (!atom->op && atom->block->owner->code == OP_FOR && atom == atom->block->params[0])
        bound_counter(x, &bounds, atom->block->owner, below);
    else if (defined_by(atom, OP_BID) && !below)
        add_bound(x, &bounds, x->f->grid[atom->op->axis], -1);
    else if (atom->op && op_is(atom->op, ELEMENTWISE))
        bound_operation(x, &bounds, atom->op, below);
    return bounds;
}

/* divisor * goal, with `value` in place of divisor * atom. */
static Affine substitute(Affine goal, Summand summand, int64_t divisor, Affine value)
{
    Affine rest = affine_add(goal, -summand.factor, affine_atom(summand.atom));
    return affine_add(affine_times(rest, divisor), summand.factor, value);
}

/* Takes the worst element. Then, if all that is left but the constant is a multiple of g, the
 * constant can be raised to 1 below a multiple: n - j - 64 >= 0 if n - j - 1 >= 0, for g = 64. */
static Affine weaken(const Prover *p, Affine goal)
{
    for (int axis = 0; axis < p->shape.rank; axis++)
        goal = affine_plus(goal, MIN(goal.steps[axis], 0) * (p->shape.dims[axis] - 1));
    Affine atoms = goal = affine_base(goal);
    atoms.constant = 0;
    goal.constant |= ((int64_t)1 << affine_zeros(p->x, &atoms)) - 1;
    return goal;
}

static bool is_relevant(const Affine *assumption, const Affine *goal)
{
    if (memcmp(assumption->steps, goal->steps, sizeof goal->steps) != 0)
        return false;
    for (int i = 0; i < assumption->count; i++)
        for (int j = 0; j < goal->count; j++)
            if (assumption->summands[i].atom == goal->summands[j].atom)
                return true;
    return affine_varies(goal);
}

static bool search(Prover *p, Affine goal, const Conditions *given);

/* Takes out the latest atom that has bounds, since those are in terms of earlier ones. */
static bool eliminate_atom(Prover *p, Affine goal)
{
    for (int i = goal.count - 1; i >= 0; i--) {
        Summand summand = goal.summands[i];
        Bounds bounds = bounds_of(p->x, summand);
        if (!bounds.count)
            continue;
        for (int j = 0; j < bounds.count; j++)
            if (search(p, substitute(goal, summand, bounds.divisor, bounds.items[j]), NULL))
                return true;
        Affine end = {.constant = range_end(range_of_value(p->x, summand.atom), summand.factor)};
        return search(p, substitute(goal, summand, 1, end), NULL);
    }
    return false;
}

static bool search(Prover *p, Affine goal, const Conditions *given)
{
    if (goal.unknown || --p->steps_left < 0)
        return false;
    if (affine_least(p->x, &goal, p->shape) >= 0)
        return true;
    if (affine_greatest(p->x, &goal, p->shape) < 0)
        return false;
    for (int i = 0; given && i < given->count; i++)
        if (is_relevant(given->items[i], &goal) &&
            search(p, affine_add(goal, -1, *given->items[i]), NULL))
            return true;
    for (int i = goal.count - 1; i >= 0; i--) {
        Bounds bounds = bounds_of(p->x, goal.summands[i]);
        if (bounds.are_cases)
            return search(p, substitute(goal, goal.summands[i], 1, bounds.items[0]), given) &&
                   search(p, substitute(goal, goal.summands[i], 1, bounds.items[1]), given);
    }
    return eliminate_atom(p, weaken(p, goal));
}

bool proves(Indices *x, Affine goal, Shape shape, const Conditions *given)
{
    return (given && has_condition(given, &goal)) ||
           search(&(Prover){x, shape, MAX_STEPS}, goal, given);
}

bool proves_all(Indices *x, const Conditions *goals, Shape shape, const Conditions *given)
{
    for (int i = 0; i < goals->count; i++)
        if (!proves(x, *goals->items[i], shape, given))
            return false;
    return true;
}

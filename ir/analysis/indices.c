/* The form of an integer, from the forms of its operands. Sums and multiples are right modulo the
 * type's width, so wrapping is left open until a value is compared, divided or widened further. */
#include "ir/analysis/indices.h"

static const Form no_form = {.affine.unknown = true, .wraps = ELEM_I64};

Indices analyze_indices(const Function *f, const Facts *facts)
{
    return (Indices){
        .f = f, .facts = facts, .ranges = analyze_ranges(f, facts), .range_count = f->value_count};
}

/* The expressions that passes make are shallow. */
static Range range_within(const Indices *x, const Value *value, int depth)
{
    const Op *op = value->op;
    if (value->id < x->range_count)
        return x->ranges[value->id];
    if (op && op->code == OP_CONST)
        return range_of_constant(value->type.elem, op->bits);
    if (!op || !depth || !(is_evaluable(op) || is_rearrangement(op)))
        return range_of_type(value->type.elem);
    Range args[3] = {0};
    for (int i = 0; i < op->arg_count; i++)
        args[i] = range_within(x, op->args[i], depth - 1);
    return is_rearrangement(op) ? args[0]
                                : range_evaluate(op->code, op->args[op->arg_count - 1]->type.elem,
                                                 value->type.elem, args);
}

Range range_of_value(const Indices *x, const Value *value)
{
    enum { NEW_OPS_DEEP = 8 };
    return range_within(x, value, NEW_OPS_DEEP);
}

static void provide(Indices *x, Form *form, Affine condition, Shape shape)
{
    if (condition.unknown || affine_least(x, &condition, shape) < 0)
        form->affine.unknown |= !add_condition(x->f->c, &form->provisos, condition);
}

static void inherit(Form *form, const Form *operand)
{
    form->affine.unknown |=
        operand->affine.unknown || !add_conditions(&form->provisos, &operand->provisos);
}

Form exact_form(Indices *x, Value *value)
{
    /* A 64-bit type is asked for less than its room, so that a proof has some left to work in. */
    const int64_t far = (int64_t)1 << 62;
    Form form = *form_of(x, value);
    Shape shape = value->type.shape;
    if (form.affine.unknown || affine_fits(x, &form.affine, shape, form.wraps))
        return form;
    Range type = range_of_type(form.wraps);
    int64_t least = elem_is_signed(form.wraps) ? MAX(type.min, -far) : 0;
    provide(x, &form, affine_plus(form.affine, -least), shape);
    provide(x, &form, affine_plus(affine_times(form.affine, -1), MIN(type.max, far)), shape);
    return form;
}

/* A form that wraps, if at all, as the type `elem` does. */
static Form wrapping_as(Indices *x, Value *value, Elem elem)
{
    Form form = *form_of(x, value);
    if (elem_size(form.wraps) < elem_size(elem))
        form = exact_form(x, value);
    form.wraps = elem;
    return form;
}

static Form sum_form(Indices *x, const Op *op, int sign)
{
    Elem elem = op->results[0]->type.elem;
    Form left = wrapping_as(x, op->args[0], elem), right = wrapping_as(x, op->args[1], elem);
    left.affine = affine_add(left.affine, sign, right.affine);
    inherit(&left, &right);
    return left;
}

static Form scaled_form(Indices *x, Value *value, int64_t factor, int64_t constant)
{
    Form form = wrapping_as(x, value, value->type.elem);
    form.affine = affine_plus(affine_times(form.affine, factor), constant);
    return form;
}

/* Whether `low` fits in the zeros at the bottom of `high`, so that an `or` of them is a sum. */
static bool fits_below(Range low, Range high)
{
    return low.min >= 0 && low.max >> high.zeros == 0;
}

/* Moves to `quotient` the parts of `a` that are multiples of the divisor. */
static void take_multiples(Affine *a, int64_t divisor, Affine *quotient)
{
    for (int axis = 0; axis < MAX_RANK; axis++)
        quotient->steps[axis] = a->steps[axis] % divisor ? 0 : a->steps[axis] / divisor;
    for (const Summand *s = a->summands; s < a->summands + a->count; s++)
        if (s->factor % divisor == 0)
            quotient->summands[quotient->count++] = (Summand){s->atom, s->factor / divisor};
    quotient->constant = a->constant % divisor ? 0 : a->constant / divisor;
    *a = affine_add(*a, -divisor, *quotient);
}

/* A dividend is a plain multiple of the divisor plus a rest, provided that the rest is the
 * remainder: at least 0, and less than the divisor. */
static Form divided_form(Indices *x, const Op *op, Form divisor)
{
    Shape shape = op->results[0]->type.shape;
    Form form = exact_form(x, op->args[0]);
    form.wraps = op->results[0]->type.elem;
    Affine quotient = {0};
    if (affine_is_constant(&divisor.affine) && divisor.affine.constant > 0)
        take_multiples(&form.affine, divisor.affine.constant, &quotient);
    inherit(&form, &divisor);
    provide(x, &form, form.affine, shape);
    provide(x, &form, affine_add(affine_plus(divisor.affine, -1), -1, form.affine), shape);
    if (!form.affine.unknown && (op->code == OP_FLOORDIV || op->code == OP_SHR))
        form.affine = quotient;
    return form;
}

static Form power_form(int exponent)
{
    return (Form){.affine.constant = (int64_t)1 << exponent};
}

static Form product_form(Indices *x, const Op *op)
{
    for (int side = 0; side < 2; side++) {
        Form factor = wrapping_as(x, op->args[side], op->results[0]->type.elem);
        if (!affine_is_constant(&factor.affine))
            continue;
        Form form = scaled_form(x, op->args[!side], factor.affine.constant, 0);
        inherit(&form, &factor);
        return form;
    }
    return no_form;
}

/* Adds the provisos under which a mask, or its negation, is true. */
static Form provide_mask(Indices *x, Form form, Value *mask, bool negated)
{
    Conjunction all;
    split_mask(x, mask, negated, &all);
    for (const Conjunct *term = all.items; term < all.items + all.count; term++)
        if (!term->is_affine || !add_conditions(&form.provisos, &term->provisos) ||
            !add_conditions(&form.provisos, &term->tests))
            return no_form;
    return form;
}

/* A comparison that is used as a number, as in `i * (i < n)`, has its value for the first elements.
 */
static Form truth_form(Indices *x, Value *mask, Elem elem)
{
    Form form = provide_mask(x, (Form){.affine.constant = 1, .wraps = elem}, mask, false);
    const Affine *test = form.provisos.count ? form.provisos.items[0] : NULL;
    bool rises = test && affine_axis(test) >= 0 && test->steps[affine_axis(test)] > 0;
    return rises ? provide_mask(x, (Form){.wraps = elem}, mask, true) : form;
}

/* A clamp is the operand that varies, provided that is the one chosen. */
static Form clamped_form(Indices *x, const Op *op)
{
    Form sides[] = {exact_form(x, op->args[0]), exact_form(x, op->args[1])};
    int side = affine_varies(&sides[1].affine);
    if (affine_varies(&sides[0].affine) == side)
        return no_form;
    Form *form = &sides[side], *limit = &sides[!side];
    inherit(form, limit);
    Affine excess = affine_add(form->affine, -1, limit->affine);
    provide(x, form, affine_times(excess, op->code == OP_MAX ? 1 : -1), op->results[0]->type.shape);
    return *form;
}

/* So is a select. If both sides vary, as in `where(i < n, i, i - n)`, it is the plainer one. */
static Form selected_form(Indices *x, const Op *op)
{
    const Affine *then = &form_of(x, op->args[1])->affine;
    const Affine *otherwise = &form_of(x, op->args[2])->affine;
    bool negated =
        !then->unknown && affine_varies(then)
            ? !otherwise->unknown && affine_varies(otherwise) && otherwise->count < then->count
            : true;
    Form form = *form_of(x, op->args[1 + negated]);
    if (form.affine.unknown || !affine_varies(&form.affine))
        return no_form;
    return provide_mask(x, form, op->args[0], negated);
}

static Form rearranged_form(Indices *x, const Op *op)
{
    const Form *operand = form_of(x, op->args[0]);
    Form form = {affine_forward(operand->affine, op), operand->wraps, {0}};
    for (int i = 0; i < operand->provisos.count; i++)
        provide(x, &form, affine_forward(*operand->provisos.items[i], op),
                op->results[0]->type.shape);
    return form;
}

static Form binary_form(Indices *x, const Op *op)
{
    Value *left = op->args[0], *right = op->args[1];
    Range first = range_of_value(x, left), second = range_of_value(x, right);
    bool by_constant = second.min == second.max && second.min >= 0;
    bool is_shift = by_constant && second.min < 32;
    bool is_low_bits = by_constant && second.min <= UINT32_MAX && !(second.min & (second.min + 1));
    switch (op->code) {
    case OP_ADD:
    case OP_SUB:
        return sum_form(x, op, op->code == OP_ADD ? 1 : -1);
    case OP_OR:
    case OP_XOR:
        return fits_below(first, second) || fits_below(second, first) ? sum_form(x, op, 1)
                                                                      : no_form;
    case OP_MUL:
        return product_form(x, op);
    case OP_SHL:
        return is_shift ? scaled_form(x, left, (int64_t)1 << second.min, 0) : no_form;
    case OP_SHR:
        return is_shift ? divided_form(x, op, power_form((int)second.min)) : no_form;
    case OP_FLOORDIV:
    case OP_MOD:
        return divided_form(x, op, exact_form(x, right));
    case OP_AND:
        return is_low_bits ? divided_form(x, op, power_form(__builtin_popcountll(second.min)))
                           : no_form;
    case OP_MIN:
    case OP_MAX:
        return clamped_form(x, op);
    default:
        return no_form;
    }
}

static Form derive_form(Indices *x, const Op *op)
{
    Elem elem = op->results[0]->type.elem;
    switch (op->code) {
    case OP_IOTA:
        return (Form){.affine.steps = {1}, .wraps = ELEM_I64};
    case OP_NEG:
    case OP_NOT:
        return scaled_form(x, op->args[0], -1, -(op->code == OP_NOT));
    case OP_CONVERT:
    case OP_BITCAST:
        if (op->args[0]->type.elem == ELEM_BOOL)
            return truth_form(x, op->args[0], elem);
        return elem == ELEM_I64 && elem_size(form_of(x, op->args[0])->wraps) < 8
                   ? *form_of(x, op->args[0])
                   : wrapping_as(x, op->args[0], elem);
    case OP_SELECT:
        return selected_form(x, op);
    default:
        if (is_rearrangement(op))
            return rearranged_form(x, op);
        return is_evaluable(op) && op->arg_count == 2 ? binary_form(x, op) : no_form;
    }
}

static Form find_form(Indices *x, Value *value)
{
    Type type = value->type;
    Range range = range_of_value(x, value);
    if (range.min == range.max)
        return (Form){.affine.constant = range.min, .wraps = type.elem};
    Form form = value->op ? derive_form(x, value->op) : no_form;
    if (type.shape.rank)
        return form;
    bool is_exact = !form.affine.unknown && !form.provisos.count &&
                    affine_fits(x, &form.affine, type.shape, form.wraps);
    return (Form){is_exact ? form.affine : affine_atom(value), type.elem, {0}};
}

static bool is_known(Indices *x, const Value *value)
{
    while (x->forms.count <= value->id)
        PUSH(x->f->c, x->forms, NULL);
    return x->forms.items[value->id] || elem_is_float(value->type.elem);
}

/* One whose form the value's may depend on, through a mask perhaps, and is not yet known. */
static Value *unknown_operand(Indices *x, const Value *value)
{
    const Op *op = value->op;
    if (op && (op_is(op, ELEMENTWISE) || is_rearrangement(op) || op->code == OP_INSIDE))
        for (int i = 0; i < op->arg_count; i++)
            if (op->args[i] && !is_known(x, op->args[i]))
                return op->args[i];
    return NULL;
}

static void settle_form(Indices *x, Value *value)
{
    Form found = value->type.elem == ELEM_BOOL ? no_form : find_form(x, value);
    Form *kept = found.affine.unknown ? NULL : NEW(x->f->c, Form);
    if (kept)
        *kept = found;
    x->forms.items[value->id] = kept ? kept : &no_form;
}

/* Operands are settled first, from a stack of our own, since a chain of ops may be very long. */
const Form *form_of(Indices *x, Value *value)
{
    if (!elem_is_integer(value->type.elem))
        return &no_form;
    int bottom = x->pending.count;
    if (!is_known(x, value))
        PUSH(x->f->c, x->pending, value);
    while (x->pending.count > bottom) {
        Value *operand = unknown_operand(x, x->pending.items[x->pending.count - 1]);
        if (operand)
            PUSH(x->f->c, x->pending, operand);
        else
            settle_form(x, x->pending.items[--x->pending.count]);
    }
    return x->forms.items[value->id];
}

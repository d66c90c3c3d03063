/* The form of an integer, from the forms of its operands. Sums and multiples are right modulo the
 * type's width, so wrapping is left open until a value is compared, divided or widened further. */
#include "ir/analysis/indices.h"

/* Past this many ops that have not been asked about before, a scalar is an atom. */
enum { MAX_DEPTH = 48 };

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
    if (!op || !depth || !(op_is(op, ELEMENTWISE) || is_rearrangement(op)))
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

/* A remainder is its dividend, provided that is from 0 to `last`. */
static Form remainder_form(Indices *x, Value *dividend, Value *divisor, int last)
{
    Form form = exact_form(x, dividend), limit = exact_form(x, divisor);
    if (!affine_varies(&form.affine))
        return no_form;
    inherit(&form, &limit);
    provide(x, &form, form.affine, dividend->type.shape);
    provide(x, &form, affine_add(affine_plus(limit.affine, last), -1, form.affine),
            dividend->type.shape);
    return form;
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
    const Conjunction *mask = split_mask(x, op->args[0], negated);
    for (const Conjunct *term = mask->items; term < mask->items + mask->count; term++)
        if (!term->is_affine || !add_conditions(&form.provisos, &term->provisos) ||
            !add_conditions(&form.provisos, &term->tests))
            return no_form;
    return form;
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
    bool by_constant = second.min == second.max;
    switch (op->code) {
    case OP_ADD:
    case OP_SUB:
        return sum_form(x, op, op->code == OP_ADD ? 1 : -1);
    case OP_OR:
    case OP_XOR:
        return fits_below(first, second) || fits_below(second, first) ? sum_form(x, op, 1)
                                                                      : no_form;
    case OP_MUL:
        if (first.min == first.max)
            return scaled_form(x, right, first.min, 0);
        return by_constant ? scaled_form(x, left, second.min, 0) : no_form;
    case OP_SHL:
        return by_constant && second.min >= 0 && second.min < 32
                   ? scaled_form(x, left, (int64_t)1 << second.min, 0)
                   : no_form;
    case OP_MOD:
        return remainder_form(x, left, right, -1);
    case OP_AND:
        return by_constant && second.min > 0 && !(second.min & ((uint64_t)second.min + 1))
                   ? remainder_form(x, left, right, 0)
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
        return elem == ELEM_I64 && elem_size(form_of(x, op->args[0])->wraps) < 8
                   ? *form_of(x, op->args[0])
                   : wrapping_as(x, op->args[0], elem);
    case OP_SELECT:
        return selected_form(x, op);
    default:
        if (is_rearrangement(op))
            return rearranged_form(x, op);
        return op_is(op, ELEMENTWISE) && op->arg_count == 2 ? binary_form(x, op) : no_form;
    }
}

static Form find_form(Indices *x, Value *value)
{
    Type type = value->type;
    Range range = range_of_value(x, value);
    if (range.min == range.max)
        return (Form){.affine.constant = range.min, .wraps = type.elem};
    x->depth++;
    Form form = value->op && x->depth < MAX_DEPTH ? derive_form(x, value->op) : no_form;
    x->depth--;
    if (type.shape.rank)
        return form;
    bool is_exact = !form.affine.unknown && !form.provisos.count &&
                    affine_fits(x, &form.affine, type.shape, form.wraps);
    return (Form){is_exact ? form.affine : affine_atom(value), type.elem, {0}};
}

const Form *form_of(Indices *x, Value *value)
{
    if (!elem_is_integer(value->type.elem))
        return &no_form;
    while (x->forms.count <= value->id)
        PUSH(x->f->c, x->forms, NULL);
    if (!x->forms.items[value->id]) {
        Form found = find_form(x, value);
        Form *kept = found.affine.unknown ? NULL : NEW(x->f->c, Form);
        if (kept)
            *kept = found;
        x->forms.items[value->id] = kept ? kept : &no_form;
    }
    return x->forms.items[value->id];
}

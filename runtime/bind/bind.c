/* Holding arguments against one signature: solve the named extents, run the signature's terms, and
 * compare. The terms wrap as the language's integers do, but a value that has wrapped is marked as
 * doubtful, and is never taken for an extent or a grid. */
#include "runtime/bind/arguments.h"

#include <inttypes.h>

typedef struct {
    Bits values[MAX_TERMS];
    bool doubtful[MAX_TERMS];
} Results;

static const Mismatch fits = {.kind = MISMATCH_NONE};

static Mismatch mismatch(MismatchKind kind, int index, int axis)
{
    return (Mismatch){.kind = kind, .index = index, .axis = axis};
}

static bool convert_scalar(const TileArg *passed, Elem to, Bits *bits)
{
    if (passed->kind == TILE_ARG_FLOAT) {
        *bits = elem_is_float(to) ? elem_from_double(to, passed->value.f) : 0;
        return elem_is_float(to);
    }
    bool negative = passed->kind == TILE_ARG_INT && passed->value.i < 0;
    *bits = passed->value.u;
    if (elem_is_float(to)) {
        *bits = elem_convert(negative ? ELEM_I64 : ELEM_U64, to, *bits);
        return true;
    }
    if (negative)
        return elem_is_signed(to) && passed->value.i >= (int64_t)elem_min(to);
    return *bits <= elem_max(to);
}

static Bits default_of(const Signature *signature, const Param *param, const Argument *args,
                       const int64_t *symbols)
{
    if (!param->formula)
        return param->fallback;
    Call call = {.args = args};
    memcpy(call.symbols, symbols, signature->symbol_count * sizeof *symbols);
    return (Bits)term_value(signature, &call, param->formula_term);
}

Mismatch bind_scalars(const Signature *signature, const int64_t *symbols, Arguments *arguments)
{
    for (int i = 0; i < signature->param_count; i++) {
        const Param *param = &signature->params[i];
        Argument *arg = &arguments->args[i];
        if (param->kind != PARAM_SCALAR)
            continue;
        arg->elem = param->elem;
        if (!arg->given)
            arg->bits = default_of(signature, param, arguments->args, symbols);
        else if (!convert_scalar(&arguments->passed[i], param->elem, &arg->bits))
            return mismatch(MISMATCH_SCALAR, i, 0);
    }
    return fits;
}

/* The axes that a given argument has extents for. An empty list has only its length. */
static int known_axes(const Param *param, const Argument *arg)
{
    return !arg->given ? 0 : param->list && arg->extents[0] == 0 ? 1 : arg->rank;
}

static Mismatch check_arrays(const Signature *signature, const Argument *args)
{
    const Param *params = signature->params;
    for (int i = 0; i < signature->param_count; i++)
        if (params[i].kind != PARAM_SCALAR && params[i].optional &&
            params[i].absent == args[i].given)
            return mismatch(MISMATCH_PRESENCE, i, 0);
    for (int i = 0; i < signature->param_count; i++)
        if (params[i].kind != PARAM_SCALAR && args[i].given && args[i].elem != params[i].elem &&
            !(params[i].list && args[i].extents[0] == 0))
            return mismatch(MISMATCH_TYPE, i, 0);
    return fits;
}

static bool solve(const Extent *form, int64_t extent, int64_t *symbol)
{
    int64_t scaled;
    if (!form->scale || __builtin_sub_overflow(extent, form->offset, &scaled) ||
        scaled == INT64_MIN)
        return false;
    *symbol = form->scale == 1 ? scaled : scaled / form->scale;
    return *symbol >= 0 && *symbol * form->scale == scaled;
}

/* Each symbol takes its value from the first extent that declares it. */
static Mismatch solve_symbols(const Signature *signature, Call *call, uint64_t *solved)
{
    for (int i = 0; i < signature->symbol_count; i++)
        call->symbols[i] = *solved >> i & 1 ? call->symbols[i] : 0;
    for (int i = 0; i < signature->param_count; i++) {
        const Argument *arg = &call->args[i];
        for (int axis = 0, known = known_axes(&signature->params[i], arg); axis < known; axis++) {
            const Extent *form = &signature->params[i].extents[axis];
            if (form->symbol < 0 || *solved >> form->symbol & 1)
                continue;
            if (!solve(form, arg->extents[axis], &call->symbols[form->symbol]))
                return (Mismatch){MISMATCH_FORM, i, axis, .symbol = form->symbol};
            *solved |= 1ULL << form->symbol;
        }
    }
    return fits;
}

static bool has_wrapped(const Term *term, const Bits *operands, Bits result)
{
    int64_t a = (int64_t)operands[0], b = (int64_t)operands[1], exact;
    if (!elem_is_signed(term->elem))
        return false;
    switch (term->code) {
    case OP_ADD:
        return __builtin_add_overflow(a, b, &exact) || exact != (int64_t)result;
    case OP_SUB:
        return __builtin_sub_overflow(a, b, &exact) || exact != (int64_t)result;
    case OP_MUL:
        return __builtin_mul_overflow(a, b, &exact) || exact != (int64_t)result;
    case OP_SHL:
        return a && (operands[1] >= 64 || (int64_t)result >> b != a);
    default:
        return false;
    }
}

static void evaluate_op(const Signature *signature, int index, Results *results)
{
    const Term *term = &signature->terms[index];
    int arity = op_info[term->code].arity;
    Bits operands[3] = {0};
    bool doubtful = false;
    for (int i = 0; i < arity; i++) {
        bool unused = term->code == OP_SELECT && i == (operands[0] ? 2 : 1);
        operands[i] = results->values[term->args[i]];
        doubtful |= !unused && results->doubtful[term->args[i]];
    }
    Elem operand = signature->terms[term->args[arity - 1]].elem;
    results->values[index] = ir_evaluate(term->code, operand, term->elem, operands);
    results->doubtful[index] = doubtful || has_wrapped(term, operands, results->values[index]);
}

static void evaluate(const Signature *signature, int count, const Call *call, Results *results)
{
    for (int i = 0; i < count; i++) {
        const Term *term = &signature->terms[i];
        results->doubtful[i] = false;
        if (term->code == OP_CONST)
            results->values[i] = term->bits;
        else if (term->code == OP_SCALAR)
            results->values[i] = call->args[term->bits].bits;
        else if (term->code == OP_SYMBOL)
            results->values[i] = (Bits)call->symbols[term->bits];
        else if (term->code == OP_NUM_SMS)
            results->values[i] = (Bits)call->num_sms;
        else
            evaluate_op(signature, i, results);
    }
}

/* A term's slope is what it gains for each 1 that a symbol gains: 0 if it does not depend on the
 * symbol, and NONLINEAR if there is no such number. */
#define NONLINEAR INT64_MIN

static int64_t slope_of_op(const Term *term, const int64_t *slopes, const Results *results)
{
    int64_t of[3] = {0}, slope;
    for (int i = 0; i < op_info[term->code].arity; i++)
        of[i] = slopes[term->args[i]];
    if (!of[0] && !of[1] && !of[2])
        return 0;
    bool failed = true;
    if (term->elem != ELEM_I64 || of[0] == NONLINEAR || of[1] == NONLINEAR)
        return NONLINEAR;
    if (term->code == OP_ADD)
        failed = __builtin_add_overflow(of[0], of[1], &slope);
    else if (term->code == OP_SUB)
        failed = __builtin_sub_overflow(of[0], of[1], &slope);
    else if (term->code == OP_NEG)
        failed = __builtin_sub_overflow(0, of[0], &slope);
    else if (term->code == OP_MUL && !(of[0] && of[1]))
        failed = __builtin_mul_overflow(of[0] + of[1],
                                        (int64_t)results->values[term->args[of[0] != 0]], &slope);
    return failed ? NONLINEAR : slope;
}

static int64_t slope_of(const Signature *signature, int term, int symbol, const Results *results)
{
    int64_t slopes[MAX_TERMS];
    for (int i = 0; i <= term; i++) {
        const Term *step = &signature->terms[i];
        slopes[i] = step->code == OP_SYMBOL ? step->bits == (Bits)symbol
                                            : slope_of_op(step, slopes, results);
    }
    return slopes[term];
}

/* Finds a given extent that is linear in one of the `unknown` symbols and mentions no other, such
 * as `a + b` once `b` is known, and takes that symbol out of them. Each of them is 0 in `results`.
 */
static Mismatch solve_one_more(const Signature *signature, Call *call, const Results *results,
                               uint64_t *unknown)
{
    for (int i = 0; i < signature->param_count; i++) {
        const Argument *arg = &call->args[i];
        for (int axis = 0; axis < known_axes(&signature->params[i], arg); axis++) {
            int term = signature->params[i].extents[axis].term;
            uint64_t symbols = 0, scalars = 0;
            term_inputs(signature, term, &symbols, &scalars);
            if (__builtin_popcountll(symbols & *unknown) != 1)
                continue;
            int symbol = __builtin_ctzll(symbols & *unknown);
            Extent form = {.scale = slope_of(signature, term, symbol, results),
                           .offset = (int64_t)results->values[term]};
            if (form.scale == 0 || form.scale == NONLINEAR)
                continue;
            *unknown ^= 1ULL << symbol;
            return solve(&form, arg->extents[axis], &call->symbols[symbol])
                       ? fits
                       : (Mismatch){MISMATCH_FORM, i, axis, .symbol = symbol};
        }
    }
    return fits;
}

/* The symbols that only missing `out` arrays declare. Sets `blame` to one such extent. */
static uint64_t find_unknown(const Signature *signature, const Call *call, uint64_t solved,
                             Mismatch *blame)
{
    uint64_t unknown = 0;
    for (int i = 0; i < signature->param_count; i++) {
        const Param *param = &signature->params[i];
        int length = param->list && !param->absent ? param->extents[0].term : -1;
        int rank = length >= 0 && !term_value(signature, call, length) ? 1 : param->rank;
        for (int axis = 0; !param->absent && axis < rank; axis++) {
            int symbol = param->extents[axis].symbol;
            if (symbol < 0 || solved >> symbol & 1)
                continue;
            unknown |= 1ULL << symbol;
            *blame = mismatch(MISMATCH_UNKNOWN, i, axis);
        }
    }
    return unknown;
}

/* For inferring outputs: settles their symbols from the other arrays, and brings `results` up to
 * date. */
static Mismatch solve_for_outputs(const Signature *signature, Call *call, uint64_t solved,
                                  Results *results)
{
    Mismatch blame = fits;
    for (uint64_t unknown; (unknown = find_unknown(signature, call, solved, &blame));) {
        uint64_t left = unknown;
        Mismatch found = solve_one_more(signature, call, results, &left);
        if (found.kind || left == unknown)
            return found.kind ? found : blame;
        solved |= unknown ^ left;
        evaluate(signature, signature->term_count, call, results);
    }
    return fits;
}

static Mismatch check_extents(const Signature *signature, Argument *args, const Results *results)
{
    for (int i = 0; i < signature->param_count; i++) {
        const Param *param = &signature->params[i];
        Argument *arg = &args[i];
        if (param->kind == PARAM_SCALAR || param->absent)
            continue;
        arg->elem = param->elem;
        arg->rank = param->rank;
        for (int axis = 0, rank = arg->given ? known_axes(param, arg) : param->rank; axis < rank;
             axis++) {
            int term = param->extents[axis].term;
            int64_t expected = (int64_t)results->values[term];
            if (results->doubtful[term])
                return mismatch(MISMATCH_OVERFLOW, i, axis);
            if (!arg->given && expected < 0)
                return (Mismatch){MISMATCH_NEGATIVE, i, axis, .expected = expected};
            if (arg->given && arg->extents[axis] != expected)
                return (Mismatch){MISMATCH_EXTENT, i, axis, .expected = expected};
            arg->extents[axis] = expected;
        }
    }
    return fits;
}

static bool are_small(const Signature *signature, const Results *results)
{
    for (int i = 0; i < signature->term_count; i++)
        if (signature->terms[i].code != OP_CONST && elem_is_integer(signature->terms[i].elem) &&
            results->values[i] >= I32_EXTENT_LIMIT)
            return false;
    return true;
}

Mismatch bind_arrays(const Signature *signature, Arguments *arguments, bool is_first, Call *call)
{
    Results results;
    uint64_t solved = is_first ? 0 : ~signature->own_symbols;
    call->args = arguments->args;
    Mismatch found = is_first ? check_arrays(signature, arguments->args) : fits;
    if (!found.kind)
        found = solve_symbols(signature, call, &solved);
    if (!found.kind && is_first)
        found = bind_scalars(signature, call->symbols, arguments);
    if (found.kind)
        return found;

    /* A symbol that only absent arrays declare is 0. */
    evaluate(signature, signature->term_count, call, &results);
    if (arguments->shapes_only)
        found = solve_for_outputs(signature, call, solved, &results);
    if (!found.kind)
        found = check_extents(signature, arguments->args, &results);
    if (found.kind)
        return found;
    for (int i = 0; i < signature->requirement_count; i++)
        if (!results.values[signature->requirements[i].term])
            return mismatch(MISMATCH_REQUIRE, i, 0);
    for (int axis = 0; axis < 3; axis++) {
        int term = signature->grid[axis];
        call->grid[axis] = results.doubtful[term] ? INT64_MAX : (int64_t)results.values[term];
    }
    call->small_terms = are_small(signature, &results);
    for (int i = 0; i < signature->param_count; i++)
        call->scalar_digests[i] = scalar_digest(arguments->args[i].bits);
    return fits;
}

Mismatch bind_arguments(const Signature *signature, Arguments *arguments, Call *call)
{
    return arguments->lists ? bind_lists(signature, arguments, call, NULL)
                            : bind_arrays(signature, arguments, true, call);
}

TileStatus count_blocks(const Call *call, int64_t *blocks, TileError *error)
{
    const int64_t *grid = call->grid;
    *blocks = 0;
    if (grid[0] <= 0 || grid[1] <= 0 || grid[2] <= 0)
        return TILE_OK;
    if (grid[0] == INT64_MAX || grid[1] == INT64_MAX || grid[2] == INT64_MAX)
        return error_set(error, TILE_ERROR_GRID_LIMIT,
                         "the grid overflows its integer type, and the limit is %d blocks\n"
                         "give each block more of the work",
                         INT32_MAX);
    if (__builtin_mul_overflow(grid[0], grid[1], blocks) ||
        __builtin_mul_overflow(*blocks, grid[2], blocks) || *blocks > INT32_MAX)
        return error_set(error, TILE_ERROR_GRID_LIMIT,
                         "the grid is %" PRId64 " x %" PRId64 " x %" PRId64
                         " blocks, and the limit is %d in all\n"
                         "give each block more of the work",
                         grid[0], grid[1], grid[2], INT32_MAX);
    return TILE_OK;
}

int64_t term_value(const Signature *signature, const Call *call, int term)
{
    Results results;
    evaluate(signature, term + 1, call, &results);
    return (int64_t)results.values[term];
}

void term_inputs(const Signature *signature, int term, uint64_t *symbols, uint64_t *scalars)
{
    bool needed[MAX_TERMS];
    memset(needed, 0, (size_t)term);
    needed[term] = true;
    for (int i = term; i >= 0; i--) {
        const Term *step = &signature->terms[i];
        if (!needed[i])
            continue;
        if (step->code == OP_SYMBOL)
            *symbols |= 1ULL << step->bits;
        if (step->code == OP_SCALAR)
            *scalars |= 1ULL << step->bits;
        for (int operand = 0; operand < op_info[step->code].arity; operand++)
            needed[step->args[operand]] = true;
    }
}

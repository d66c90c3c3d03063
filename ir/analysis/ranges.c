/* A forward walk gives every value a range. A loop's variable is bounded by its start and stop. A
 * carried value, except in a search, keeps only its divisibility, which is guessed from its initial
 * value and lowered until the loop's body preserves it. */
#include "ir/analysis/ranges.h"

enum { MAX_CONJUNCTS = 16, MAX_GRID_DEPTH = 4, MAX_WALKS = 16 };

typedef struct {
    const Function *f;
    Range *ranges;
    Range symbols[MAX_SYMBOLS], scalars[MAX_PARAMS];
    int *terms;        /* by id: 1 + the signature's term that it is; NULL unless they are small */
    uint64_t *factors; /* by id: the symbols whose product it is from 0 up to, a bit each; or 0 */
    uint64_t small[MAX_PARAMS]; /* the symbols that are extents of each small array */
    int64_t ops_left;           /* to visit before the guessing stops */
} Analysis;

static Range *range_at(const Analysis *a, const Value *value)
{
    return &a->ranges[value->id];
}

/* Where the two contradict each other, the kernel never runs. */
static void narrow(Range *range, int64_t min, int64_t max, int zeros)
{
    if (min <= range->max && max >= range->min)
        *range = range_make(ELEM_I64, MAX(range->min, min), MIN(range->max, max),
                            MAX(range->zeros, zeros));
}

/* The range of the named extent or the integer parameter that a term is, or NULL. */
static Range *subject(Analysis *a, const Term *terms, const Term *term)
{
    if (term->code == OP_CONVERT && elem_is_signed(term->elem) &&
        elem_size(term->elem) > elem_size(terms[term->args[0]].elem))
        term = &terms[term->args[0]];
    if (term->code == OP_SCALAR && elem_is_integer(term->elem) && term->elem != ELEM_U64)
        return &a->scalars[term->bits];
    return term->code == OP_SYMBOL ? &a->symbols[term->bits] : NULL;
}

/* Understands `n <= 4096`, `0 < n`, `n % 64 == 0` and their like, joined by `and`. */
static void assume(Analysis *a, const Term *terms, const Term *condition, int depth)
{
    if (op_info[condition->code].arity != 2 || depth > MAX_CONJUNCTS)
        return;
    const Term *x = &terms[condition->args[0]];
    const Term *y = &terms[condition->args[1]];
    Range *left = subject(a, terms, x), *right = subject(a, terms, y);
    bool strict = condition->code == OP_LT;
    if (condition->code == OP_AND) {
        assume(a, terms, x, depth + 1);
        assume(a, terms, y, depth + 1);
    } else if (strict || condition->code == OP_LE) {
        if (left && y->code == OP_CONST && (int64_t)y->bits > INT64_MIN)
            narrow(left, INT64_MIN, (int64_t)y->bits - strict, 0);
        if (right && x->code == OP_CONST && (int64_t)x->bits < INT64_MAX)
            narrow(right, (int64_t)x->bits + strict, INT64_MAX, 0);
    } else if (condition->code == OP_EQ && y->code == OP_CONST) {
        if (left)
            narrow(left, (int64_t)y->bits, (int64_t)y->bits, 0);
        if (x->code != OP_MOD || y->bits != 0)
            return;
        Range *dividend = subject(a, terms, &terms[x->args[0]]);
        const Term *divisor = &terms[x->args[1]];
        if (dividend && divisor->code == OP_CONST && divisor->bits)
            narrow(dividend, INT64_MIN, INT64_MAX, __builtin_ctzll(divisor->bits));
    }
}

/* An extent of the grid is at least 1, and so is what it counts: `n`, in `4 * cdiv(n, 64)`. */
static void assume_positive(const Analysis *a, const Value *value, int depth)
{
    const Op *op = value->op;
    narrow(range_at(a, value), 1, INT64_MAX, 0);
    if (!op || !depth)
        return;
    Range first = op->arg_count ? *range_at(a, op->args[0]) : (Range){0};
    bool divides = op->code == OP_CEILDIV || op->code == OP_FLOORDIV;
    bool widens = op->code == OP_CONVERT && op->args[0]->type.elem == ELEM_I32;
    if (widens ||
        ((divides || (op->code == OP_MUL && first.min >= 0)) && range_at(a, op->args[1])->min >= 0))
        for (int i = 0; i < op->arg_count; i++)
            assume_positive(a, op->args[i], depth - 1);
}

/* 1 + the term of the signature that works out the same scalar as `op`, or 0. */
static int find_term(const Analysis *a, const Op *op)
{
    const Signature *signature = a->f->signature;
    Type type = op->results[0]->type;
    if (type.shape.rank || (op->arg_count && !is_evaluable(op)))
        return 0;
    Term wanted = {.code = op->code, .elem = type.elem};
    if (!op->arg_count)
        wanted.bits = op->code == OP_CONST ? op->bits : (Bits)op->index;
    for (int i = 0; i < op->arg_count; i++)
        if ((wanted.args[i] = a->terms[op->args[i]->id] - 1) < 0)
            return 0;
    for (int i = 0; i < signature->term_count; i++)
        if (terms_equal(&signature->terms[i], &wanted))
            return 1 + i;
    return 0;
}

static void assume_small(const Analysis *a, const Op *op)
{
    const Value *value = op->results[0];
    a->terms[value->id] = find_term(a, op);
    if (a->terms[value->id] && op->code != OP_CONST && elem_is_integer(value->type.elem))
        narrow(range_at(a, value), 0, I32_EXTENT_LIMIT - 1, 0);
}

/* A product of a small array's extents is small, and stays so if some are divided: the steps of a
 * loop over `r * s * cdiv(c, 64)` of a filter [r, s, c] fit in 32 bits. */
static void bound_product(const Analysis *a, const Op *op)
{
    const Value *value = op->results[0];
    uint64_t *factors = &a->factors[value->id];
    if (op->code == OP_SYMBOL)
        *factors = 1ULL << op->index;
    if ((op->code == OP_FLOORDIV || op->code == OP_CEILDIV) && range_at(a, op->args[1])->min > 0)
        *factors = a->factors[op->args[0]->id];
    if (op->code != OP_MUL)
        return;
    uint64_t left = a->factors[op->args[0]->id], right = a->factors[op->args[1]->id];
    for (int i = 0; left && right && !(left & right) && i < a->f->signature->param_count; i++)
        if (!((left | right) & ~a->small[i])) {
            *factors = left | right;
            narrow(range_at(a, value), 0, I32_EXTENT_LIMIT - 1, 0);
        }
}

static uint64_t plain_extents(const Param *param)
{
    uint64_t symbols = 0;
    for (const Extent *at = param->extents; at < param->extents + param->rank; at++)
        if (at->symbol >= 0 && at->scale > 0 && at->offset >= 0)
            symbols |= 1ULL << at->symbol;
    return symbols;
}

static Range block_index(const Analysis *a, int axis)
{
    /* A grid that the walk has not reached has the range 0..0. */
    int64_t count = range_at(a, a->f->grid[axis])->max;
    return range_make(ELEM_I64, 0, (count > 0 ? MIN(count, INT32_MAX) : INT32_MAX) - 1, 0);
}

/* Looks under a conversion that keeps every value. */
static const Value *unconverted(const Analysis *a, const Value *value)
{
    const Op *convert = defined_by(value, OP_CONVERT);
    if (!convert || !elem_is_integer(convert->args[0]->type.elem))
        return value;
    Range from = *range_at(a, convert->args[0]);
    return from.min >= 0 && from.max <= INT32_MAX && elem_size(value->type.elem) >= 4
               ? convert->args[0]
               : value;
}

/* In a grid of rows * columns blocks, bid // columns is below rows. */
static Range flat_grid_row(const Analysis *a, const Op *op, Range quotient)
{
    const Op *bid = defined_by(unconverted(a, op->args[0]), OP_BID);
    const Op *grid = bid ? defined_by(unconverted(a, a->f->grid[bid->axis]), OP_MUL) : NULL;
    for (int side = 0; grid && side < 2; side++) {
        Range rows = *range_at(a, grid->args[side]), columns = *range_at(a, grid->args[!side]);
        if (rows.min > 0 && columns.min > 0 &&
            unconverted(a, op->args[1]) == unconverted(a, grid->args[!side]))
            narrow(&quotient, 0, rows.max - 1, 0);
    }
    return quotient;
}

static Range combined(const Analysis *a, const Op *op)
{
    Type type = op->args[0]->type;
    Range x = *range_at(a, op->args[0]);
    if (op->combine == OP_MAX || op->combine == OP_MIN || type.elem == ELEM_BOOL)
        return x;
    if (op->combine != OP_ADD)
        return range_of_type(type.elem);
    Range terms = {1, type.shape.dims[op->axis], 0};
    return range_evaluate(OP_MUL, type.elem, type.elem, (Range[]){x, terms});
}

static Range result_range(const Analysis *a, const Op *op)
{
    Type type = op->results[0]->type;
    if (elem_is_float(type.elem))
        return range_of_type(type.elem);
    if (is_evaluable(op)) {
        Range args[3];
        for (int i = 0; i < op->arg_count; i++)
            args[i] = *range_at(a, op->args[i]);
        Range range =
            range_evaluate(op->code, op->args[op->arg_count - 1]->type.elem, type.elem, args);
        return op->code == OP_FLOORDIV ? flat_grid_row(a, op, range) : range;
    }
    switch (op->code) {
    case OP_CONST:
        return range_of_constant(type.elem, op->bits);
    case OP_SYMBOL:
        return a->symbols[op->index];
    case OP_OWN_SYMBOL:
        return range_union(a->symbols[op->index], range_of_constant(ELEM_I64, 0));
    case OP_OWNER:
        return (Range){0, INT32_MAX, 0};
    case OP_SCALAR:
        return a->scalars[op->index];
    case OP_NUM_SMS:
        return (Range){1, MAX_SMS, 0};
    case OP_SHARE:
        return (Range){0, op->index - 1, 0};
    case OP_BID:
        return block_index(a, op->axis);
    case OP_IOTA:
        return range_make(ELEM_I64, 0, type.shape.dims[0] - 1, 0);
    case OP_BROADCAST:
    case OP_RESHAPE:
    case OP_PERMUTE:
    case OP_SLICE:
    case OP_TO_SHARED:
        return *range_at(a, op->args[0]);
    case OP_CAT:
        return range_union(*range_at(a, op->args[0]), *range_at(a, op->args[1]));
    case OP_TAKE:
        return range_union(*range_at(a, op->args[0]), range_of_constant(type.elem, 0));
    case OP_SORT:
        return *range_at(a, op->args[op->arg_count - 1]);
    case OP_HISTOGRAM:
        return range_make(ELEM_I32, 0, shape_size(op->args[0]->type.shape), 0);
    case OP_REDUCE:
    case OP_SCAN:
        return combined(a, op);
    default:
        return range_of_type(type.elem);
    }
}

static void walk(Analysis *a, const Block *block);

static Range loop_variable(Range start, Range stop, Range step)
{
    bool rises = step.max > 0 && start.min < stop.max;
    bool falls = step.min < 0 && start.max > stop.min;
    int64_t min = falls ? MIN(stop.min + 1, rises ? start.min : INT64_MAX) : start.min;
    int64_t max = rises ? MAX(stop.max - 1, falls ? start.max : INT64_MIN) : start.max;
    return range_make(ELEM_I64, min, max, MIN(start.zeros, step.zeros));
}

/* Lowers each carried value's divisibility to that of its next value. Tells whether any fell. */
static bool lower_guesses(Analysis *a, const Op *op, bool gives_up)
{
    const Block *body = op->blocks[0];
    bool fell = false;
    for (int i = 1; i <= op->result_count; i++) {
        Range *guess = range_at(a, body->params[body->param_count - i]);
        int zeros = range_at(a, body->last->args[body->last->arg_count - i])->zeros;
        fell |= zeros < guess->zeros;
        guess->zeros = gives_up ? 0 : MIN(guess->zeros, zeros);
    }
    return fell;
}

enum { MAX_TESTS = 8 };

/* Lists the comparisons `<` that must hold for a condition to. */
static void find_tests(const Value *condition, const Op *tests[MAX_TESTS], int *count, int depth)
{
    for (int i = 0; depth && defined_by(condition, OP_AND) && i < 2; i++)
        find_tests(condition->op->args[i], tests, count, depth - 1);
    if (defined_by(condition, OP_LT) && *count < MAX_TESTS)
        tests[(*count)++] = condition->op;
}

/* A `for` with a `break` has become a `while`, which starts if start < stop, and goes on only if
 * its first carried value is more than a step short of that stop. Returns the stop, or NULL. */
static const Value *stop_of(const Analysis *a, const Op *loop)
{
    const Block *body = loop->blocks[0];
    const Op *tests[MAX_TESTS],
        *next = loop->result_count ? defined_by(body->last->args[1], OP_ADD) : NULL;
    const Value *stop = NULL;
    Bits step, least;
    int count = 0;
    if (!next || next->args[0] != body->params[0] || next->args[0]->type.shape.rank ||
        next->args[0]->type.elem != ELEM_I64 || !ir_constant(next->args[1], &step) ||
        (int64_t)step <= 0)
        return NULL;
    find_tests(body->last->args[0], tests, &count, MAX_TESTS);
    for (int i = 0; i < count; i++) {
        const Op *room = defined_by(tests[i]->args[1], OP_CONVERT);
        const Op *rest = room ? defined_by(room->args[0], OP_SUB) : NULL;
        if (rest && rest->args[1] == body->params[0] && rest->args[0]->block != body &&
            room->results[0]->type.elem == ELEM_U64 && ir_constant(tests[i]->args[0], &least) &&
            least == step)
            stop = rest->args[0];
    }
    bool starts_below = stop && range_at(a, loop->args[1])->max < range_at(a, stop)->min;
    count = 0;
    find_tests(loop->args[0], tests, &count, MAX_TESTS);
    for (int i = 0; i < count; i++)
        starts_below |= tests[i]->args[0] == loop->args[1] && tests[i]->args[1] == stop;
    return starts_below ? stop : NULL;
}

static bool contains(Range outer, Range inner)
{
    return outer.min <= inner.min && outer.max >= inner.max && outer.zeros <= inner.zeros;
}

/* Tries the range that all a `while` loop's integers start in, which holds if its body never leaves
 * that, as in a binary search. */
static bool walk_search(Analysis *a, const Op *op)
{
    const Block *body = op->blocks[0];
    if (op->code != OP_WHILE || op->result_count < 2 || a->ops_left <= 0)
        return false;
    Range all = *range_at(a, op->args[1]);
    for (int i = 0; i < op->result_count; i++) {
        if (op->results[i]->type.elem != ELEM_I64)
            return false;
        all = range_union(all, *range_at(a, op->args[1 + i]));
    }
    all.zeros = 0;
    for (int i = 0; i < op->result_count; i++)
        *range_at(a, body->params[i]) = *range_at(a, op->results[i]) = all;
    walk(a, body);
    for (int i = 0; i < op->result_count; i++)
        if (!contains(all, *range_at(a, body->last->args[1 + i])))
            return false;
    return true;
}

static void walk_loop(Analysis *a, const Op *op)
{
    const Block *body = op->blocks[0];
    Value *const *initial = op->args + op->arg_count - op->result_count;
    Value *const *yielded = body->last->args + body->last->arg_count - op->result_count;
    if (walk_search(a, op))
        return;
    if (op->code == OP_FOR)
        *range_at(a, body->params[0]) = loop_variable(
            *range_at(a, op->args[0]), *range_at(a, op->args[1]), *range_at(a, op->args[2]));
    for (int i = 0; i < op->result_count; i++) {
        const Value *param = body->params[body->param_count - op->result_count + i];
        *range_at(a, param) = range_of_type(param->type.elem);
        range_at(a, param)->zeros = a->ops_left > 0 ? range_at(a, initial[i])->zeros : 0;
    }
    const Value *stop = op->code == OP_WHILE ? stop_of(a, op) : NULL;
    if (stop) {
        Range bounds =
            loop_variable(*range_at(a, initial[0]), *range_at(a, stop), (Range){1, 1, 0});
        range_at(a, body->params[0])->min = bounds.min;
        range_at(a, body->params[0])->max = bounds.max;
    }
    do
        walk(a, body);
    while (lower_guesses(a, op, a->ops_left <= 0));
    for (int i = 0; i < op->result_count; i++)
        *range_at(a, op->results[i]) =
            range_union(*range_at(a, initial[i]), *range_at(a, yielded[i]));
}

/* Tries the operands' own ranges, which hold if the block never leaves them, as in an argmax. */
static bool walk_combiner(Analysis *a, const Op *op, bool hopeful)
{
    const Block *block = op->blocks[0];
    for (int i = 0; i < op->arg_count; i++) {
        Range range = hopeful ? *range_at(a, op->args[i]) : range_of_type(op->args[i]->type.elem);
        *range_at(a, block->params[i]) = *range_at(a, block->params[op->arg_count + i]) = range;
        *range_at(a, op->results[i]) = range;
    }
    walk(a, block);
    for (int i = 0; i < op->arg_count; i++)
        if (!contains(*range_at(a, op->results[i]), *range_at(a, block->last->args[i])))
            return false;
    return true;
}

static void walk_if(Analysis *a, const Op *op)
{
    walk(a, op->blocks[0]);
    walk(a, op->blocks[1]);
    for (int i = 0; i < op->result_count; i++)
        *range_at(a, op->results[i]) = range_union(*range_at(a, op->blocks[0]->last->args[i]),
                                                   *range_at(a, op->blocks[1]->last->args[i]));
}

static void walk(Analysis *a, const Block *block)
{
    EACH_OP(op, block) {
        a->ops_left--;
        if (op->code == OP_IF)
            walk_if(a, op);
        else if (op->code == OP_FOR || op->code == OP_WHILE)
            walk_loop(a, op);
        else if (op->block_count && !walk_combiner(a, op, true))
            walk_combiner(a, op, false);
        else if (!op->block_count && op->result_count)
            *range_at(a, op->results[0]) = result_range(a, op);
        if (op->result_count && !op->block_count)
            bound_product(a, op);
        if (a->terms && op->result_count && !op->block_count)
            assume_small(a, op);
        for (int axis = 0; op->result_count && axis < COUNT_OF(a->f->grid); axis++)
            if (op->results[0] == a->f->grid[axis]) {
                assume_positive(a, op->results[0], MAX_GRID_DEPTH);
                narrow(range_at(a, op->results[0]), 1, INT32_MAX, 0);
            }
    }
}

Range *analyze_ranges(const Function *f, const Facts *facts)
{
    const Signature *signature = f->signature;
    Analysis a = {.f = f,
                  .ranges = NEW_ARRAY(f->c, Range, f->value_count),
                  .terms = facts->small_terms ? NEW_ARRAY(f->c, int, f->value_count) : NULL,
                  .factors = NEW_ARRAY(f->c, uint64_t, f->value_count),
                  .ops_left = (int64_t)MAX_WALKS * f->value_count};
    for (int i = 0; i < signature->symbol_count; i++) {
        SymbolFacts known = facts->symbols[i];
        a.symbols[i] =
            range_make(ELEM_I64, known.at_least, known.fits_i32 ? I32_EXTENT_LIMIT - 1 : INT64_MAX,
                       known.multiple_log2);
    }
    for (int i = 0; i < signature->param_count; i++) {
        ScalarFacts known = facts->scalars[i];
        Elem elem = signature->params[i].elem;
        a.small[i] = facts->arrays[i].is_small ? plain_extents(&signature->params[i]) : 0;
        a.scalars[i] = range_of_type(elem);
        a.scalars[i].zeros = known.multiple_log2;
        if (known.value)
            a.scalars[i] = range_of_constant(elem, known.value);
    }
    for (int i = 0; i < signature->requirement_count; i++)
        assume(&a, signature->terms, &signature->terms[signature->requirements[i].term], 0);
    walk(&a, f->body);
    return a.ranges;
}

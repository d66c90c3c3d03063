/* Puts loops in one form, so that a position is a function of a `for` loop's counter:
 *
 *     a tile that grows by scalars     becomes  its initial value plus a carried scalar
 *     a `while` that counts            becomes  a `for`
 *     a scalar that grows steadily     becomes  a multiple of the counter
 *     a loop over cdiv(n, 64) tiles    becomes  one over every 64th position below n
 *
 * The value that was carried is then read only after the loop, and is usually dead. */
#include "ir/passes/pass.h"

enum { MAX_INCREMENTS = 16 };

/* A carried value whose next value is itself, plus or minus some scalars. */
typedef struct {
    Value *param, *initial, *next;
    int count;
    Value *increments[MAX_INCREMENTS];
    OpCode codes[MAX_INCREMENTS];
} Induction;

typedef struct {
    Indices *x;
    bool changed;
} Pass;

static Value *scalar_of(Value *value)
{
    const Op *spread = defined_by(value, OP_BROADCAST);
    value = spread ? spread->args[0] : value;
    return value->type.shape.rank ? NULL : value;
}

static bool find_increments(Induction *v, const Value *sum, int *budget)
{
    const Op *op = sum->op;
    if (sum == v->param)
        return true;
    if (!op || (op->code != OP_ADD && op->code != OP_SUB) || --*budget < 0)
        return false;
    for (int side = 0; side < 1 + (op->code == OP_ADD); side++) {
        Value *increment = scalar_of(op->args[!side]);
        if (increment && find_increments(v, op->args[side], budget)) {
            v->codes[v->count] = op->code;
            v->increments[v->count++] = increment;
            return true;
        }
    }
    return false;
}

/* What a loop with a `merge` carries starts afresh in each share, so it has no closed form. */
static bool find_induction(Induction *v, const Op *loop, int i)
{
    const Block *body = loop->blocks[0];
    int from_end = loop->result_count - i;
    *v = (Induction){.param = body->params[body->param_count - from_end],
                     .initial = loop->args[loop->arg_count - from_end],
                     .next = body->last->args[body->last->arg_count - from_end]};
    return elem_is_integer(v->param->type.elem) && !loop->has_merge &&
           find_increments(v, v->next, &(int){MAX_INCREMENTS}) && v->count;
}

static Value *add_increments(Builder *b, const Induction *v, Value *sum)
{
    for (int i = 0; i < v->count; i++)
        sum = ir_binary(b, v->codes[i], sum, v->increments[i]);
    return sum;
}

static Value *offset_tile(Function *f, Op *before, Value *tile, Value *offset)
{
    Builder b = ir_builder_before(f, before);
    return ir_binary(&b, OP_ADD, tile, ir_broadcast(&b, offset, tile->type.shape));
}

/* A branch that yields a tile on one side, and that tile plus scalars on the other. */
static bool yield_offset(Builder *b, Op *op, int i)
{
    Type type = op->results[i]->type;
    for (int side = 0; side < 2 && type.shape.rank && elem_is_integer(type.elem); side++) {
        Op *grown = op->blocks[side]->last, *same = op->blocks[!side]->last;
        Induction v = {.param = same->args[i]};
        if (!find_increments(&v, grown->args[i], &(int){MAX_INCREMENTS}) || !v.count)
            continue;
        Builder end = ir_builder_before(b->f, grown);
        Value *zero = ir_const(b, type.elem, 0);
        ir_add_arg(b->f, grown, add_increments(&end, &v, zero));
        ir_add_arg(b->f, same, zero);
        grown->args[i] = v.param;
        Value *offset = ir_add_result(b->f, op, zero->type);
        ir_replace(b, op->results[i], offset_tile(b->f, op->next, v.param, offset));
        return true;
    }
    return false;
}

static Value *carry_offsets(Builder *b, Op *op, void *data)
{
    Pass *pass = data;
    Induction v;
    for (int i = 0; op->code == OP_IF && i < op->result_count; i++)
        pass->changed |= yield_offset(b, op, i);
    for (int i = 0; (op->code == OP_FOR || op->code == OP_WHILE) && i < op->result_count; i++) {
        if (!op->results[i]->type.shape.rank || !find_induction(&v, op, i))
            continue;
        Block *body = op->blocks[0];
        Type type = {.elem = v.param->type.elem};
        Builder end = ir_builder_before(b->f, body->last);
        Value *offset = ir_add_param(b->f, body, type);
        ir_add_arg(b->f, op, ir_const(b, type.elem, 0));
        ir_add_arg(b->f, body->last, add_increments(&end, &v, offset));
        ir_replace(b, v.param, offset_tile(b->f, body->first, v.initial, offset));
        ir_replace(b, op->results[i],
                   offset_tile(b->f, op->next, v.initial, ir_add_result(b->f, op, type)));
        pass->changed = true;
    }
    return NULL;
}

/* What a scalar gains in each iteration, made before the loop; NULL if that is not constant. */
static Value *steady_step(Builder *b, Op *loop, const Induction *v)
{
    for (int i = 0; i < v->count; i++)
        if (!hoist_invariant(b->f, loop, v->increments[i], NULL))
            return NULL;
    return add_increments(b, v, ir_const(b, v->param->type.elem, 0));
}

static Value *unwidened(Value *value)
{
    const Op *convert = defined_by(value, OP_CONVERT);
    return convert && value->type.elem == ELEM_I64 && elem_size(convert->args[0]->type.elem) < 8
               ? convert->args[0]
               : value;
}

/* Whether a scalar bool is true just if `test` is at least 0. */
static bool is_test(Indices *x, Value *condition, Affine test)
{
    Conditions tests = {0};
    Bits bits;
    if (ir_constant(condition, &bits))
        return bits && proves(x, test, (Shape){0}, NULL);
    return add_mask_conditions(x, &tests, condition, false) && tests.count == 1 &&
           affine_equal(tests.items[0], &test);
}

/* Finds the start, stop and step of a `while` whose every test compares `v` with one limit. The
 * counter must not wrap on its last step, since a `for` would stop there and this would not. */
static bool find_count(Indices *x, Builder *b, Op *loop, const Induction *v, Value *range[3])
{
    const Op *again = loop->blocks[0]->last->args[0]->op;
    if (!again || (again->code != OP_LT && again->code != OP_LE))
        return false;
    bool rises = unwidened(again->args[0]) == v->next;
    Value *limit = again->args[rises], *step = NULL;
    Elem elem = v->param->type.elem;
    if (unwidened(again->args[!rises]) != v->next || elem == ELEM_U64 ||
        !hoist_invariant(b->f, loop, limit, NULL) || !(step = steady_step(b, loop, v)))
        return false;
    int sign = rises ? 1 : -1;
    Range steps = range_of_value(x, step);
    Affine start = form_of(x, v->initial)->affine;
    Affine stop = affine_plus(form_of(x, limit)->affine, again->code == OP_LE ? sign : 0);
    Affine last = affine_add(affine_plus(stop, -sign), 1, form_of(x, step)->affine);
    Affine enters = affine_plus(affine_times(affine_add(stop, -1, start), sign), -1);
    Range type = range_of_type(elem);
    if ((rises ? steps.min <= 0 : steps.max >= 0) || last.unknown ||
        !affine_fits(x, &stop, (Shape){0}, ELEM_I64) || !is_test(x, loop->args[0], enters) ||
        (rises ? affine_greatest(x, &last, (Shape){0}) > type.max
               : affine_least(x, &last, (Shape){0}) < type.min))
        return false;
    range[0] = ir_convert(b, v->initial, ELEM_I64);
    range[1] = ir_affine(b, &stop);
    range[2] = ir_convert(b, step, ELEM_I64);
    return true;
}

/* while (enter, initial...) becomes for (start, stop, step, initial...). */
static void turn_into_for(Function *f, Op *op, Value *const range[3])
{
    Block *body = op->blocks[0];
    op->code = OP_FOR;
    ir_add_arg(f, op, NULL);
    ir_add_arg(f, op, NULL);
    memmove(op->args + 3, op->args + 1, (size_t)op->result_count * sizeof *op->args);
    memcpy(op->args, range, 3 * sizeof *range);
    Value *counter = ir_add_param(f, body, range[0]->type);
    memmove(body->params + 1, body->params, (size_t)op->result_count * sizeof *body->params);
    body->params[0] = counter;
    memmove(body->last->args, body->last->args + 1, (size_t)op->result_count * sizeof *op->args);
    body->last->arg_count--;
}

/* initial + iterations * step, or NULL if the count of iterations would take a real division. */
static Value *closed_form(Indices *x, Op *loop, const Induction *v, Value *step)
{
    Block *body = loop->blocks[0];
    Builder b = ir_builder_before((Function *)x->f, body->first);
    Elem elem = v->param->type.elem;
    const Affine *gain = &form_of(x, step)->affine, *stride = &form_of(x, loop->args[2])->affine;
    Affine covered =
        affine_add(affine_atom(body->params[0]), -1, form_of(x, loop->args[0])->affine);
    bool is_static = affine_is_constant(stride) && stride->constant != 0;
    int64_t ratio = affine_equal(gain, stride);
    if (!ratio && is_static && affine_is_constant(gain) && gain->constant != INT64_MIN &&
        gain->constant % stride->constant == 0)
        ratio = gain->constant / stride->constant;
    Affine value = affine_add(form_of(x, v->initial)->affine, ratio, covered);
    if (ratio && !value.unknown)
        return ir_convert(&b, ir_affine(&b, &value), elem);
    if (!is_static || !affine_fits(x, &covered, (Shape){0}, ELEM_I64))
        return NULL;
    Value *iterations = ir_binary(&b, OP_FLOORDIV, ir_affine(&b, &covered), loop->args[2]);
    return ir_binary(&b, OP_ADD, v->initial,
                     ir_binary(&b, OP_MUL, ir_convert(&b, iterations, elem), step));
}

static Value *count_loop(Builder *b, Op *op, void *data)
{
    Pass *pass = data;
    Induction v;
    Value *range[3];
    for (int i = 0; op->code == OP_WHILE && i < op->result_count; i++)
        if (!op->results[i]->type.shape.rank && find_induction(&v, op, i) &&
            find_count(pass->x, b, op, &v, range)) {
            turn_into_for(b->f, op, range);
            pass->changed = true;
        }
    return NULL;
}

static Value *close_scalars(Builder *b, Op *op, void *data)
{
    Pass *pass = data;
    Induction v;
    for (int i = 0; op->code == OP_FOR && i < op->result_count; i++) {
        if (op->results[i]->type.shape.rank || !find_induction(&v, op, i))
            continue;
        Value *step = steady_step(b, op, &v);
        Value *value = step ? closed_form(pass->x, op, &v, step) : NULL;
        if (value)
            ir_replace(b, v.param, value);
        pass->changed |= value != NULL;
    }
    return NULL;
}

/* Whether the op multiplies the counter by `size`, or by a multiple of that. */
static bool is_multiple(Indices *x, const Op *op, Value *counter, int64_t size)
{
    if ((op->code != OP_MUL && op->code != OP_SHL) || op->results[0]->type.shape.rank)
        return false;
    const Affine *value = &form_of(x, op->results[0])->affine;
    return value->count == 1 && value->summands[0].atom == counter &&
           value->summands[0].factor % size == 0;
}

/* If the loop counts the tiles in some length from 0, their size; else 0. */
static int64_t counted_tiles(const Indices *x, const Op *loop)
{
    const Op *count = loop->code == OP_FOR ? unwidened(loop->args[1])->op : NULL;
    Bits start, step, size;
    if (!count || (count->code != OP_CEILDIV && count->code != OP_FLOORDIV) ||
        !ir_constant(count->args[1], &size) || !ir_constant(loop->args[0], &start) ||
        !ir_constant(loop->args[2], &step) || start != 0 || step != 1 || size > MAX_TILE_ELEMENTS)
        return 0;
    Range length = range_of_value(x, count->args[0]);
    return length.min > INT64_MIN / 2 && length.max < INT64_MAX / 2 ? (int64_t)size : 0;
}

/* The old counter becomes a quotient of the new one, and is dead if only its multiples were used.
 */
static Value *scale_loop(Builder *b, Op *op, void *data)
{
    Pass *pass = data;
    int64_t size = counted_tiles(pass->x, op);
    if (size < 2)
        return NULL;
    Block *body = op->blocks[0];
    Value *counter = body->params[0], *position = NULL;
    EACH_OP(multiple, body) {
        if (!is_multiple(pass->x, multiple, counter, size))
            continue;
        if (!position) {
            position = ir_add_param(b->f, body, counter->type);
            body->params[0] = body->params[--body->param_count];
        }
        Affine value = form_of(pass->x, multiple->results[0])->affine;
        value.summands[0] = (Summand){position, value.summands[0].factor / size};
        Builder at = ir_builder_before(b->f, multiple);
        Value *old = multiple->results[0];
        ir_replace(b, old, ir_convert(&at, ir_affine(&at, &value), old->type.elem));
    }
    if (!position)
        return NULL;
    const Op *count = unwidened(op->args[1])->op;
    int zeros = MIN(range_of_value(pass->x, count->args[0]).zeros, 32);
    bool is_exact = count->code == OP_CEILDIV || ((int64_t)1 << zeros) % size == 0;
    op->args[2] = ir_i64(b, size);
    op->args[1] = is_exact ? ir_convert(b, count->args[0], ELEM_I64)
                           : ir_binary(b, OP_MUL, op->args[1], op->args[2]);
    Builder top = ir_builder_before(b->f, body->first);
    ir_replace(b, counter, ir_binary(&top, OP_FLOORDIV, position, op->args[2]));
    pass->changed = true;
    return NULL;
}

static bool run(Function *f, Indices *x, RewriteRule *rule)
{
    Pass pass = {x, false};
    ir_rewrite(f, rule, &pass);
    return pass.changed;
}

/* An outer loop's tile grows by a scalar only once that of a loop or branch within it does. */
bool carry_scalars(Function *f, Indices *x)
{
    enum { MAX_NESTING = 4 };
    int rounds = 0;
    while (rounds < MAX_NESTING && run(f, x, carry_offsets))
        rounds++;
    return rounds > 0;
}

bool count_loops(Function *f, Indices *x)
{
    return run(f, x, count_loop);
}

bool close_inductions(Function *f, Indices *x)
{
    return run(f, x, close_scalars);
}

bool scale_loops(Function *f, Indices *x)
{
    return run(f, x, scale_loop);
}

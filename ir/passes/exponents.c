/* Leaves one fma for each of a product's scores on the way to an exponential, however the scaling
 * and the shift are spelled:
 *
 *     exp2(t * r - peak)    exp((t - peak) * r)     become    exp2(fma(t, a, c))
 *
 * That moves an exponent by about a unit in the last place of c, as the scores' own rounding does,
 * and is done only if the exponentials are summed, as for a softmax, and none is kept as an f32.
 * But on a row that is masked with -1e30, such a unit overflows the exponential. So a row whose c
 * is past 2^24 is measured from its highest score m, with a power of two for `a`: m * a is then
 * exact, and cancels. That changes the weights only of scores a few units in the last place below
 * m.
 *
 * Scores are often scaled before their maximum is taken. A positive scale can as well come after:
 *
 *     s = where(seen, t * r, -inf);  max(s)     becomes     u = where(seen, t, -inf);  max(u) * r
 */
#include "ir/passes/pass.h"
#include "ir/passes/sensitivity.h"

#include <math.h>

enum { LEAST_ROW = 64, LEAST_SCORES = 64 * 64, MAX_MASKS = 8 };

typedef struct {
    const unsigned *sensitivity;
    int *uses, count; /* by id, for the values that were there at first */
    Value **scales;   /* likewise: what its readers must now multiply it by */
    bool *is_summed;  /* likewise */
    bool *is_seen;    /* likewise: all its bits may reach something but a sum or a product */
    Value **peaks;    /* likewise: the maxima of its rows */
} Pass;

/* Rows long enough to pay for their own arithmetic. */
static bool are_scores(const Pass *pass, const Value *value)
{
    Shape shape = value->type.shape;
    return value->id < pass->count && pass->sensitivity[value->id] & FROM_MMA &&
           value->type.elem == ELEM_F32 && shape_size(shape) >= LEAST_SCORES &&
           shape.dims[shape.rank - 1] >= LEAST_ROW;
}

/* What is broadcast along the rows to make the value; else NULL. */
static Value *row_constant(const Value *value)
{
    const Op *spread = defined_by(value, OP_BROADCAST);
    return spread && is_constant_along(value, value->type.shape.rank - 1) ? spread->args[0] : NULL;
}

static bool is_maximum(const Op *op)
{
    return op->code == OP_REDUCE && !op->block_count && op->combine == OP_MAX;
}

static Value *is_below(Builder *b, Value *x, float limit)
{
    return ir_with(b, OP_LT, ir_unary(b, OP_ABS, x), f32_to_bits(limit));
}

/* ---- Scales that come before a maximum ---- */

static bool is_minus_infinity(const Value *value)
{
    Bits bits;
    return ir_constant(value, &bits) && bits == f32_to_bits(-INFINITY);
}

typedef struct {
    int count;
    const Value *values[2 * MAX_MASKS]; /* each as often as it is read on the way */
} Reads;

/* The product by a scalar of which `value` is a masked copy; else NULL. */
static Op *scaling_under(const Value *value, Reads *reads)
{
    Op *op = value->op, *found = NULL;
    Value *sources[2] = {0};
    if (!op || op->code == OP_MUL)
        return op;
    for (int side = 0; side < 2; side++) {
        if (op->code == OP_SELECT && is_minus_infinity(op->args[2 - side]))
            sources[0] = op->args[1 + side];
        for (int i = 0; op->code == OP_IF && i < op->result_count; i++)
            sources[side] =
                op->results[i] == value ? op->blocks[side]->last->args[i] : sources[side];
    }
    for (int side = 0; side < 2 && sources[side]; side++) {
        if (reads->count == COUNT_OF(reads->values))
            return NULL;
        reads->values[reads->count++] = sources[side];
        Op *scaling = scaling_under(sources[side], reads);
        if (!scaling || (found && scaling != found))
            return NULL;
        found = scaling;
    }
    return found;
}

static bool are_all_reads(const Pass *pass, const Reads *reads)
{
    for (int i = 0; i < reads->count; i++) {
        int count = 0;
        for (int j = 0; j < reads->count; j++)
            count += reads->values[j] == reads->values[i];
        if (reads->values[i]->id >= pass->count || count != pass->uses[reads->values[i]->id])
            return false;
    }
    return true;
}

/* The product stays only in a branch, for a scale that cannot wait. Returns the scale that does. */
static Value *take_scale_out(Function *f, Op *product, int side)
{
    Builder b = ir_builder_before(f, product);
    Value *tile = product->args[!side], *spread = product->args[side], *scale = spread->op->args[0];
    Value *is_positive = ir_binary(&b, OP_LT, ir_const(&b, ELEM_F32, 0), scale);
    Value *waits = ir_binary(&b, OP_AND, is_positive, is_below(&b, scale, INFINITY));
    Value *later = ir_ternary(&b, OP_SELECT, waits, scale, ir_const(&b, ELEM_F32, f32_to_bits(1)));
    product->code = OP_IF;
    product->args[0] = waits;
    product->arg_count = 1;
    for (int is_now = 0; is_now < 2; is_now++) {
        b = (Builder){.f = f, .block = ir_add_block(f, product, NULL, 0), .loc = b.loc};
        ir_yield(&b, &(Value *){is_now ? ir_binary(&b, OP_MUL, tile, spread) : tile}, 1);
    }
    return later;
}

static bool find_early_scales(Function *f, Pass *pass, const Block *block)
{
    bool found = false;
    EACH_OP(op, block) {
        for (int i = 0; i < op->block_count; i++)
            found |= find_early_scales(f, pass, op->blocks[i]);
        const Value *scores = is_maximum(op) ? op->args[0] : NULL;
        if (!scores || !are_scores(pass, scores) || pass->uses[scores->id] != 2 ||
            !(pass->sensitivity[scores->id] & TO_EXPONENT))
            continue;
        Reads reads = {0};
        Op *product = scaling_under(scores, &reads);
        for (int side = 1; product && side >= 0 && !pass->scales[scores->id]; side--) {
            const Value *scale = row_constant(product->args[side]);
            if (scale && !scale->type.shape.rank && are_all_reads(pass, &reads))
                pass->scales[scores->id] = take_scale_out(f, product, side);
        }
        found |= pass->scales[scores->id] != NULL;
    }
    return found;
}

static Value *apply_scales(Builder *b, Op *op, void *data)
{
    const Pass *pass = data;
    for (int i = 0; i < op->arg_count; i++) {
        Value *tile = op->args[i];
        Value *scale = tile && tile->id < pass->count ? pass->scales[tile->id] : NULL;
        if (!scale)
            continue;
        tile = is_maximum(op) ? ir_combine(b, OP_REDUCE, OP_MAX, tile, op->axis) : tile;
        tile = ir_binary(b, OP_MUL, tile, ir_broadcast(b, scale, tile->type.shape));
        if (is_maximum(op))
            return tile;
        op->args[i] = tile;
    }
    return NULL;
}

/* ---- Exponents ---- */

/* An exponent as (tile * scale + shift), or as (tile + shift) * scale. */
typedef struct {
    Value *tile, *scale, *shift;
    bool subtracts, scales_shift;
} Exponent;

/* Takes one more step off the tile, if nothing else needs what that step makes. */
static bool peel_step(const Pass *pass, Exponent *e)
{
    const Op *op = e->tile->op;
    if (!op || (e->tile->id < pass->count && pass->uses[e->tile->id] != 1) ||
        (op->code != OP_MUL && op->code != OP_ADD && op->code != OP_SUB))
        return false;
    Value **part = op->code == OP_MUL ? &e->scale : &e->shift;
    int side = op->code == OP_SUB || row_constant(op->args[1]);
    if (*part || !row_constant(op->args[side]))
        return false;
    *part = row_constant(op->args[side]);
    e->tile = op->args[!side];
    e->subtracts |= op->code == OP_SUB;
    e->scales_shift |= op->code != OP_MUL && e->scale;
    return true;
}

/* What has the value's sign, and is no more than it and over half as much. */
static Value *power_of_two(Builder *b, Value *x)
{
    return ir_bitcast(b, ir_with(b, OP_AND, ir_bitcast(b, x, ELEM_U32), 0xff800000), ELEM_F32);
}

/* Each of these gives the slope and the intercept for a row that is far from 0. */
static void line_after_shift(Builder *b, const Exponent *e, Value *line[2])
{
    Value *slope = power_of_two(b, e->scale);
    Value *gentle = ir_with(b, OP_MAX, ir_with(b, OP_MIN, slope, f32_to_bits(1)), f32_to_bits(-1));
    Value *fits = is_below(b, ir_binary(b, OP_MUL, e->shift, slope), INFINITY);
    line[0] = ir_ternary(b, OP_SELECT, fits, slope, gentle);
    line[1] = ir_ternary(b, OP_FMA, e->shift, line[0], ir_with(b, OP_MUL, e->scale, 0));
}

/* At the peak, the exponent is as it was written. So it is throughout a row that is all -inf. */
static void line_through_peak(Builder *b, const Exponent *e, Value *peak, Value *unit,
                              Value *line[2])
{
    Value *top = ir_binary(b, OP_MUL, peak, e->scale),
          *written = ir_binary(b, OP_ADD, top, e->shift);
    line[0] = power_of_two(b, e->scale);
    Value *offset = ir_unary(b, OP_NEG, ir_binary(b, OP_MUL, peak, line[0]));
    line[1] = ir_ternary(b, OP_SELECT, is_below(b, top, INFINITY),
                         ir_ternary(b, OP_FMA, written, unit, offset), written);
}

static Value *fuse_exponent(Builder *b, Op *op, void *data)
{
    const Pass *pass = data;
    if (is_maximum(op) && op->args[0]->id < pass->count &&
        op->axis == op->args[0]->type.shape.rank - 1)
        pass->peaks[op->args[0]->id] = op->results[0];
    if ((op->code != OP_EXP && op->code != OP_EXP2) || !are_scores(pass, op->results[0]) ||
        !pass->is_summed[op->results[0]->id] || pass->is_seen[op->results[0]->id] ||
        pass->sensitivity[op->results[0]->id] & (TO_TEST | TO_THRESHOLD))
        return NULL;
    Exponent e = {.tile = op->args[0]};
    while (peel_step(pass, &e))
        continue;
    if (e.shift && !e.scale && op->code == OP_EXP) { /* Its base is a scale too. */
        e.scale = ir_const(b, ELEM_F32, f32_to_bits(1));
        e.scales_shift = true;
    }
    Value *peak = !e.scales_shift && e.tile->id < pass->count ? pass->peaks[e.tile->id] : NULL;
    if (!e.shift || !e.scale ||
        (!e.scales_shift && !(peak && block_encloses(peak->block, op->parent))))
        return NULL;

    Shape shape = e.tile->type.shape;
    Type rows = e.tile->type;
    rows.shape.dims[shape.rank - 1] = 1;
    Value *unit = ir_splat(b, rows, f32_to_bits(op->code == OP_EXP ? 1.44269504F : 1));
    e.shift = ir_broadcast(b, e.subtracts ? ir_unary(b, OP_NEG, e.shift) : e.shift, rows.shape);
    e.scale = ir_broadcast(b, e.scale, rows.shape);
    Value *near[2] = {ir_binary(b, OP_MUL, e.scale, unit)}, *far[2];
    near[1] = ir_binary(b, OP_MUL, e.shift, e.scales_shift ? near[0] : unit);
    if (peak)
        line_through_peak(b, &e, peak, unit, far);
    else
        line_after_shift(b, &e, far);

    Value *is_near = is_below(b, near[1], 0x1p24F);
    for (int i = 0; i < 2; i++)
        near[i] = ir_broadcast(b, ir_ternary(b, OP_SELECT, is_near, near[i], far[i]), shape);
    return ir_unary(b, OP_EXP2, ir_ternary(b, OP_FMA, e.tile, near[0], near[1]));
}

static void find_sums(Pass *pass, const Block *block)
{
    for (const Op *op = block->last; op; op = op->prev) {
        bool passes_on = (op->code == OP_CONVERT || op->code == OP_SELECT) &&
                         pass->is_summed[op->results[0]->id];
        bool sums = op->code == OP_REDUCE && op->combine == OP_ADD;
        bool shows = op_is(op, ELEMENTWISE) ? pass->is_seen[op->results[0]->id] &&
                                                  elem_size(op->results[0]->type.elem) > 2
                                            : !sums && op->code != OP_MMA;
        for (int i = 0; i < op->arg_count; i++)
            if (op->args[i]) {
                pass->is_summed[op->args[i]->id] |= passes_on || sums;
                pass->is_seen[op->args[i]->id] |= shows;
            }
        for (int i = 0; i < op->block_count; i++)
            find_sums(pass, op->blocks[i]);
    }
}

bool fuse_exponents(Function *f, const unsigned *sensitivity, int count)
{
    if (!block_contains(f->body, OP_MMA))
        return false;
    Pass pass = {.sensitivity = sensitivity,
                 .uses = ir_count_uses(f),
                 .count = count,
                 .scales = NEW_ARRAY(f->c, Value *, count),
                 .is_summed = NEW_ARRAY(f->c, bool, f->value_count),
                 .is_seen = NEW_ARRAY(f->c, bool, f->value_count),
                 .peaks = NEW_ARRAY(f->c, Value *, count)};
    find_sums(&pass, f->body);
    bool rescaled = find_early_scales(f, &pass, f->body) && ir_rewrite(f, apply_scales, &pass);
    return ir_rewrite(f, fuse_exponent, &pass) || rescaled;
}

/* A softmax subtracts a maximum only to keep its exponentials finite. The terms of the gradient
 * that pass through that maximum add up to 0, at the price of two more reductions. To prove that,
 * the maximum is moved by some h, and each value is asked how it responds:
 *
 *     m: + h     x - m: - h     e = exp(x - m): * exp(-h)     sum(e): * exp(-h)     e / sum(e): not
 *
 * If nothing that is stored or carried responds, the maximum needs no gradient. */
#include "ir/gradient/derive.h"

#include <math.h>

#define LN2 0.6931471805599453

typedef enum { STEADY, SHIFTED, SCALED, ERRATIC } Kind;

/* The value gains `rate * scale * h`, or is multiplied by the exponential of that. */
typedef struct {
    Kind kind;
    double rate;
    const Value *scale; /* a scalar, or NULL for 1 */
    unsigned axes;      /* those along which h varies */
} Response;

static const Response erratic = {.kind = ERRATIC};

static Response times(Response a, double factor)
{
    a.rate *= factor;
    return a;
}

static Response turn(Response a, Kind from, Kind to, double factor)
{
    a.kind = a.kind == from ? to : ERRATIC;
    return times(a, factor);
}

/* Of a sum of shifted values, or a product of scaled ones. */
static Response compose(Kind kind, Response a, Response b)
{
    if (a.kind == STEADY || b.kind == STEADY)
        return turn(a.kind == STEADY ? b : a, kind, kind, 1);
    if (a.kind != kind || b.kind != kind || a.scale != b.scale || a.axes != b.axes)
        return erratic;
    a.rate += b.rate;
    return fabs(a.rate) <= 1e-6 * fabs(b.rate) ? (Response){0} : a;
}

static bool is_number(const Value *value, double *number)
{
    Bits bits;
    if (!elem_is_float(value->type.elem) || !ir_constant(value, &bits))
        return false;
    *number = elem_to_double(value->type.elem, bits);
    return true;
}

/* Of a shifted value that is multiplied or divided by a steady one. */
static Response stretch(Response a, const Value *by, bool divides)
{
    double number;
    if (is_number(by, &number))
        return times(a, divides ? 1 / number : number);
    by = defined_by(by, OP_BROADCAST) ? by->op->args[0] : by;
    if (divides || a.scale || by->type.shape.rank)
        return erratic;
    a.scale = by;
    return a;
}

/* Of something that is either of two values, or is the sum of two that are scaled. An infinity can
 * be shifted by anything, and a zero scaled. */
static Response agree(Response a, Response b, const Value *x, const Value *y)
{
    double number;
    if (a.kind == STEADY)
        return b.kind == STEADY ? a : agree(b, a, y, x);
    if (b.kind == STEADY)
        return is_number(y, &number) && (a.kind == SCALED ? number == 0 : isinf(number)) ? a
                                                                                         : erratic;
    return compose(a.kind, a, times(b, -1)).kind == STEADY ? a : erratic;
}

/* It may only add and drop axes of extent 1. */
static Response reshape(Response a, Shape from, Shape to)
{
    unsigned axes = 0;
    for (int old = 0, new = 0; old < from.rank; old++) {
        if (from.dims[old] == 1)
            continue;
        while (to.dims[new] == 1)
            new ++;
        if (to.dims[new] != from.dims[old])
            return erratic;
        axes |= (a.axes >> old & 1) << new ++;
    }
    a.axes = axes;
    return a;
}

static Response respond(const Op *op, Response a, Response b, Response c)
{
    Value *const *args = op->args;
    switch (op->code) {
    case OP_ADD:
    case OP_SUB:
        if (a.kind == SCALED || b.kind == SCALED)
            return agree(a, b, args[0], args[1]);
        return compose(SHIFTED, a, times(b, op->code == OP_ADD ? 1 : -1));
    case OP_MUL:
    case OP_DIV:
    case OP_DIV_RN:
        if (a.kind == SHIFTED && b.kind == STEADY)
            return stretch(a, args[1], op->code != OP_MUL);
        if (a.kind == STEADY && b.kind == SHIFTED && op->code == OP_MUL)
            return stretch(b, args[0], false);
        return compose(SCALED, a, times(b, op->code == OP_MUL ? 1 : -1));
    case OP_NEG:
        return times(a, a.kind == SHIFTED ? -1 : 1);
    case OP_EXP:
    case OP_EXP2:
        return turn(a, SHIFTED, SCALED, op->code == OP_EXP ? 1 : LN2);
    case OP_LOG:
    case OP_LOG2:
        return turn(a, SCALED, SHIFTED, op->code == OP_LOG ? 1 : 1 / LN2);
    case OP_SELECT:
        return agree(b, c, args[1], args[2]);
    case OP_CONVERT:
        return elem_is_float(op->results[0]->type.elem) ? a : erratic;
    case OP_BROADCAST:
        return a;
    case OP_FMAX:
    case OP_FMIN:
        return is_taming(op) ? a : erratic;
    case OP_RESHAPE:
        return reshape(a, args[0]->type.shape, op->results[0]->type.shape);
    case OP_REDUCE:
        return !op->block_count && op->combine == OP_ADD && !(a.axes >> op->axis & 1)
                   ? turn(a, SCALED, SCALED, 1)
                   : erratic;
    default:
        return erratic;
    }
}

/* From `first` to the end of its block. */
static bool follow(Response *responses, const Op *first)
{
    for (const Op *op = first; op; op = op->next) {
        Response of[3] = {0};
        bool responds = false;
        for (int i = 0; i < op->arg_count; i++) {
            of[MIN(i, 2)] = op->args[i] ? responses[op->args[i]->id] : (Response){0};
            responds |= of[MIN(i, 2)].kind != STEADY;
        }
        Response result = responds ? respond(op, of[0], of[1], of[2]) : (Response){0};
        if (result.kind == ERRATIC)
            return false;
        if (responds)
            responses[op->results[0]->id] = result;
        for (int i = 0; i < op->block_count; i++)
            if (!follow(responses, op->blocks[i]->first))
                return false;
    }
    return true;
}

bool cancels_out(const Function *f, const Op *reduction)
{
    const Value *peak = reduction->results[0];
    Arena mark = f->c->arena;
    Response *responses = NEW_ARRAY(f->c, Response, f->value_count);
    responses[peak->id] = (Response){SHIFTED, .rate = 1};
    for (int axis = 0; axis < peak->type.shape.rank; axis++)
        responses[peak->id].axes |= (unsigned)(peak->type.shape.dims[axis] > 1) << axis;
    bool cancels = elem_is_float(peak->type.elem) && follow(responses, reduction->next);
    arena_rewind(&f->c->arena, mark);
    return cancels;
}

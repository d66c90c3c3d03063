/* Calls to stand for those that a compiled module will get. Each named extent is a power of two:
 * one in four is small, as a batch often is, and the rest lean to the large. They are then halved
 * until the call could be made. */
#include "runtime/choose/ahead.h"

enum { SMALL_LOG2 = 5, LEAST_ELEMENTS_LOG2 = 21, MAX_ELEMENTS_LOG2 = 28 };
enum { MAX_HALVINGS = 256, MAX_DRAWS = 8 };

static int draw(uint64_t *state, int count)
{
    *state = *state * 6364136223846793005 + 1442695040888963407;
    return (int)((*state >> 33) % (uint64_t)count);
}

static int64_t draw_extent(uint64_t *state, int most_log2)
{
    int first = draw(state, most_log2 + 1), second = draw(state, most_log2 + 1);
    return 1LL << (draw(state, 4) ? MAX(first, second) : draw(state, SMALL_LOG2 + 1));
}

static Bits draw_scalar(uint64_t *state, const Param *param)
{
    if (param->elem == ELEM_BOOL)
        return (Bits)draw(state, 2);
    if (param->optional && !param->formula)
        return param->fallback;
    return elem_convert(ELEM_I64, param->elem, (Bits)draw_extent(state, MAX_ELEMENTS_LOG2 / 2));
}

/* Makes the arrays dense. Returns the first that is too large, or NULL. */
static const Param *shape_arrays(const Signature *signature, const Call *call, Argument *args)
{
    for (int i = 0; i < signature->param_count; i++) {
        int64_t count = 1;
        for (int axis = args[i].rank - 1; axis >= 0; axis--) {
            int64_t extent = term_value(signature, call, signature->params[i].extents[axis].term);
            if (extent > (1 << MAX_ELEMENTS_LOG2) / count)
                return &signature->params[i];
            args[i].extents[axis] = MAX(extent, 1);
            args[i].strides[axis] = count;
            count *= args[i].extents[axis];
        }
    }
    return NULL;
}

/* Halves one of the extents that a `require` mentions until it holds, if that can make it hold. */
static void meet(const Signature *signature, Call *call, int term)
{
    uint64_t symbols = 0, scalars = 0;
    term_inputs(signature, term, &symbols, &scalars);
    for (int i = signature->symbol_count - 1; i >= 0; i--) {
        int64_t drawn = call->symbols[i];
        while (symbols >> i & 1 && call->symbols[i] > 1 && !term_value(signature, call, term))
            call->symbols[i] /= 2;
        if (term_value(signature, call, term))
            return;
        call->symbols[i] = drawn;
    }
}

static Call sample_call(Context *c, const Signature *signature, int num_sms, uint64_t *state)
{
    Argument *args = NEW_ARRAY(c, Argument, signature->param_count);
    Call call = {.args = args, .num_sms = num_sms};
    bool is_flat = true;
    for (int i = 0; i < signature->param_count; i++) {
        const Param *param = &signature->params[i];
        if (!param->absent)
            args[i] = (Argument){.given = true, .elem = param->elem, .rank = param->rank};
        if (param->kind == PARAM_SCALAR)
            args[i].bits = draw_scalar(state, param);
        is_flat &= args[i].rank <= 1;
    }
    for (int i = 0; i < signature->symbol_count; i++)
        call.symbols[i] = draw_extent(state, MAX_ELEMENTS_LOG2 / (is_flat ? 1 : 2));
    for (int i = 0; i < signature->requirement_count; i++)
        meet(signature, &call, signature->requirements[i].term);
    const Param *huge;
    for (int i = 0; (huge = shape_arrays(signature, &call, args)) && i < MAX_HALVINGS; i++) {
        /* Outer axes, such as a batch, give way first. */
        int first = draw(state, huge->rank), second = draw(state, huge->rank);
        int symbol = huge->extents[MIN(first, second)].symbol;
        if (symbol >= 0)
            call.symbols[symbol] = MAX(call.symbols[symbol] / 2, 1);
    }
    return call;
}

/* On arrays that are all small, every choice takes about as long as the launch. */
static bool is_trivial(const Signature *signature, const Call *call)
{
    for (const Argument *at = call->args; at < call->args + signature->param_count; at++)
        if (at->rank && at->extents[0] * at->strides[0] >= 1 << LEAST_ELEMENTS_LOG2)
            return false;
    return true;
}

Call *sample_calls(Context *c, const Signature *signature, int num_sms, int count)
{
    Call *calls = NEW_ARRAY(c, Call, count);
    uint64_t state = 1;
    for (int i = 0; i < count; i++)
        for (int draws = 0; !draws || (draws < MAX_DRAWS && is_trivial(signature, &calls[i]));
             draws++)
            calls[i] = sample_call(c, signature, num_sms, &state);
    return calls;
}

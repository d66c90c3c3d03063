/* What each value of a function depends on, and arithmetic on those that depend on nothing but the
 * arguments. Such a claim as "these tiles cover the array" is then a value like any other: it is a
 * constant if it can be proved, and else the host and the device can both work it out. */
#include "ir/gradient/derive.h"

#include "ir/passes/pass.h"

enum { FIRST_LOOP = 3, LAST_LOOP = 62 };
#define DATA_INPUT (1ULL << 63)

Inputs input_of_loop(const Op *loop)
{
    int bit = FIRST_LOOP;
    for (const Op *owner = loop->parent->owner; owner; owner = owner->parent->owner)
        bit += owner->code != OP_IF;
    return 1ULL << MIN(bit, LAST_LOOP);
}

/* Newer values are those that `top` has made. */
Inputs inputs_of(const Survey *s, const Value *value)
{
    return value && value->id < s->count ? s->inputs[value->id] : 0;
}

bool is_term(const Survey *s, const Value *value)
{
    return !inputs_of(s, value);
}

Inputs inputs_of_position(const Survey *s, const Op *access)
{
    Inputs inputs = 0;
    for (int axis = 0; axis < access->access.rank; axis++)
        inputs |= inputs_of(s, AXIS_ARG(access, axis, AXIS_START)) |
                  inputs_of(s, AXIS_ARG(access, axis, AXIS_INDEX));
    return inputs;
}

static Inputs inputs_of_op(const Survey *s, const Op *op)
{
    Type type = op->results[0]->type;
    if (op->code == OP_BID)
        return 1ULL << op->axis;
    bool is_scalar =
        !type.shape.rank && !elem_is_float(type.elem) && (!op->arg_count || op_is(op, ELEMENTWISE));
    Inputs inputs = is_scalar ? 0 : DATA_INPUT;
    for (int i = 0; i < op->arg_count; i++)
        inputs |= inputs_of(s, op->args[i]);
    return inputs;
}

/* What a branch or a loop gives or carries is taken to depend on everything. */
static void survey_block(Survey *s, const Block *block)
{
    const Op *owner = block->owner;
    for (int i = 0; i < block->param_count; i++)
        s->inputs[block->params[i]->id] =
            i || owner->code != OP_FOR ? ~0ULL
                                       : input_of_loop(owner) | inputs_of(s, owner->args[0]) |
                                             inputs_of(s, owner->args[2]);
    for (Op *op = block->first, *next; op; op = next) {
        next = op->next;
        for (int i = 0; i < op->block_count; i++)
            survey_block(s, op->blocks[i]);
        for (int i = 0; i < op->result_count; i++)
            s->inputs[op->results[i]->id] = op->block_count ? ~0ULL : inputs_of_op(s, op);
        if (op->code != OP_BID && !(op->result_count && is_term(s, op->results[0])))
            continue;
        if (op == s->top.before)
            s->top.before = next;
        else
            ir_move(&s->top, op);
    }
}

static Survey move_terms(Function *f)
{
    Survey s = {f, ir_builder_before(f, f->body->first),
                .inputs = NEW_ARRAY(f->c, Inputs, f->value_count), .count = f->value_count};
    s.top.loc = f->loc;
    survey_block(&s, f->body);
    return s;
}

/* Values that were in different blocks can be merged once they are at the top. */
Survey survey_function(Function *f)
{
    Survey s = move_terms(f);
    s = merge_duplicates(f) ? move_terms(f) : s;
    s.indices = analyze_indices(f, NEW(f->c, Facts));
    return s;
}

bool is_proved(Survey *s, Value *less, int64_t gap, Value *more)
{
    Affine room =
        affine_add(form_of(&s->indices, more)->affine, -1, form_of(&s->indices, less)->affine);
    return proves(&s->indices, affine_plus(room, -gap), (Shape){0}, NULL);
}

Value *at_most(Survey *s, Value *less, Value *more)
{
    return is_proved(s, less, 0, more) ? ir_const(&s->top, ELEM_BOOL, true)
                                       : ir_binary(&s->top, OP_LE, less, more);
}

bool is_known(const Value *value, Bits expected)
{
    Bits bits;
    return ir_constant(value, &bits) && bits == expected;
}

static bool is_stepped(Survey *s, const Op *access, int tile_axis)
{
    for (int axis = 0; axis < access->access.rank; axis++) {
        Value *index = AXIS_ARG(access, axis, AXIS_INDEX);
        if (index && form_of(&s->indices, index)->affine.steps[tile_axis] > 1)
            return true;
    }
    return false;
}

/* A test of the mask counts if it compares one coordinate with a term. Stepped views that
 * interleave have different lengths, but are apart without them. */
Value *count_along(Survey *s, const Op *access, int tile_axis)
{
    Value *count = ir_i64(&s->top, access->access.shape.dims[tile_axis]);
    Conditions tests = {0};
    if (!is_stepped(s, access, tile_axis))
        add_mask_conditions(&s->indices, &tests, access->args[ARG_MASK], false);
    for (int i = 0; i < tests.count; i++) {
        const Affine *test = tests.items[i];
        bool counts = affine_axis(test) == tile_axis && test->steps[tile_axis] == -1;
        for (int j = 0; j < test->count; j++)
            counts &= is_term(s, test->summands[j].atom);
        Affine limit = affine_plus(*test, 1);
        if (counts)
            count = ir_binary(&s->top, OP_MIN, count, ir_affine(&s->top, &limit));
    }
    return count;
}

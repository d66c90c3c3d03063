/* Values that are assigned more than once: those that loops and branches carry, and accumulators.
 * Each has one set of registers, or one private buffer, which is updated in place. Narrow elements
 * stay packed there. */
#include "backend/lower/lower.h"

/* The elements in each of the value's variables. */
static int packing(const Lowering *l, const Value *value)
{
    const Digit *first = layout_of(l, value)->digits;
    int count = value->type.elem == ELEM_BOOL ? 1 : MAX(4 / elem_size(value->type.elem), 1);
    return first->level == LEVEL_REG && first->size % count == 0 ? count : 1;
}

static int variable_count(const Lowering *l, const Value *value)
{
    return layout_size(layout_of(l, value), LEVEL_REG) / packing(l, value);
}

Operand *variables_of(Lowering *l, Value *value, PtxType type)
{
    Lowered *root = lowered_of(l, tied_root(l->plan, value));
    if (!root->variables && place(l->plan, value)->storage != STORAGE_PRIVATE) {
        root->variables = NEW_ARRAY(l->c, Operand, variable_count(l, value));
        for (int i = 0; i < variable_count(l, value); i++)
            root->variables[i] = ptx_reg(l->p, type);
    }
    return root->variables;
}

/* Each value is a version of its own, so that nothing worked out from one is taken for the next. */
void bind_variables(Lowering *l, const Value *value, const Operand *variables)
{
    int count = packing(l, value);
    for (int reg = 0; variables && reg < layout_size(layout_of(l, value), LEVEL_REG); reg++) {
        Operand x = variables[reg / count];
        x.part = reg % count;
        x.version = value->id;
        remember_element(l, value, reg, x);
    }
}

typedef struct {
    Operand *variables, *next;
} Assignment;

/* `first` to `last` are the ids of the variables that are being assigned. */
static Operand *next_words(Lowering *l, const Value *target, const Value *source,
                           const Operand *variables, int first, int last)
{
    Elem elem = target->type.elem;
    int count = packing(l, target);
    Chunk chunk = chunk_of(l, layout_of(l, target), target->type.shape);
    Operand *words = NEW_ARRAY(l->c, Operand, chunk.count / count), elements[4];
    for (int i = 0; i < chunk.count / count; i++) {
        for (int part = 0; part < count; part++) {
            Slot slot = chunk_slot(l, &chunk, i * count + part);
            elements[part] = emit(l, source, &slot);
        }
        Operand x = count > 1 ? pack_word(l->p, elem_size(elem), elements, count)
                              : to_bottom(l->p, elem, elements[0]);
        x = ptx_resize(l->p, x, variables[i].type);
        /* It may be another of the variables, and that may be assigned first. */
        bool at_risk = !is_imm(x) && x.id >= first && x.id <= last && x.id != variables[i].id;
        words[i] = at_risk ? ptx_variable(l->p, x) : x;
    }
    return words;
}

void assign_values(Lowering *l, Value *const *targets, Value *const *sources, int count)
{
    Assignment *moves = NEW_ARRAY(l->c, Assignment, count);
    int first = INT32_MAX, last = 0;
    for (int i = 0; i < count; i++) {
        moves[i].variables = variables_of(l, targets[i], register_type(l, targets[i]));
        if (moves[i].variables) {
            first = MIN(first, moves[i].variables[0].id);
            last = MAX(last, moves[i].variables[variable_count(l, targets[i]) - 1].id);
        }
    }
    for (int i = 0; i < count; i++)
        if (moves[i].variables && tied_root(l->plan, sources[i]) != tied_root(l->plan, targets[i]))
            moves[i].next = next_words(l, targets[i], sources[i], moves[i].variables, first, last);
    for (int i = 0; i < count; i++)
        if (!moves[i].variables && tied_root(l->plan, sources[i]) != tied_root(l->plan, targets[i]))
            materialize(l, targets[i], sources[i]);
    for (int i = 0; i < count; i++)
        for (int word = 0; moves[i].next && word < variable_count(l, targets[i]); word++)
            ptx_move(l->p, moves[i].variables[word], moves[i].next[word]);
}

void lower_assign(Lowering *l, const Op *op)
{
    assign_values(l, op->results, op->args, op->result_count);
    for (int i = 0; i < op->result_count; i++)
        bind_variables(l, op->results[i], variables_of(l, op->results[i], B32));
}

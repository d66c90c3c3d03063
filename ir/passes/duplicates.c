/* A pure op that repeats an earlier one, in its own block or one around it, gives way to it. Loads
 * are never merged: memory may have changed between them. */
#include "ir/passes/pass.h"

typedef struct {
    Op **slots; /* open addressing; never more than half full */
    size_t mask;
} Table;

static uint64_t mix(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * 0x9e3779b97f4a7c15U;
    return hash ^ hash >> 32;
}

static const char *attributes_of(const Op *op)
{
    return (const char *)op + offsetof(Op, bits);
}

static bool is_swapped(const Op *op)
{
    return op_is(op, COMMUTES) && op->args[0]->id > op->args[1]->id;
}

static uint64_t hash_op(const Op *op)
{
    Type type = op->results[0]->type;
    uint64_t hash = mix(op->code, (uint64_t)type.elem << 8);
    for (int axis = 0; axis < type.shape.rank; axis++)
        hash = mix(hash, (uint64_t)type.shape.dims[axis]);
    for (int i = 0; i < op->arg_count; i++) {
        const Value *arg = op->args[i ^ is_swapped(op)];
        hash = mix(hash, arg ? (uint64_t)arg->id + 1 : 0);
    }
    for (size_t at = 0; !is_evaluable(op) && at < ATTRIBUTES_SIZE; at += sizeof hash) {
        uint64_t word;
        memcpy(&word, attributes_of(op) + at, sizeof word);
        hash = mix(hash, word);
    }
    return hash;
}

static bool same_op(const Op *a, const Op *b)
{
    if (a->code != b->code || a->arg_count != b->arg_count ||
        !type_equal(a->results[0]->type, b->results[0]->type))
        return false;
    for (int i = 0; i < a->arg_count; i++)
        if (a->args[i ^ is_swapped(a)] != b->args[i ^ is_swapped(b)])
            return false;
    return memcmp(attributes_of(a), attributes_of(b), ATTRIBUTES_SIZE) == 0;
}

static Value *merge(Builder *b, Op *op, void *data)
{
    const Table *table = data;
    if (op->result_count != 1 || op->block_count || op_is(op, READS | WRITES))
        return NULL;
    size_t at = hash_op(op) & table->mask;
    while (table->slots[at] && !same_op(table->slots[at], op))
        at = (at + 1) & table->mask;
    if (table->slots[at] && block_encloses(table->slots[at]->parent, b->block))
        return table->slots[at]->results[0];
    table->slots[at] = op; /* any op that was here is in a block that has ended */
    return NULL;
}

bool merge_duplicates(Function *f)
{
    size_t size = 1;
    while (size <= 2 * (size_t)f->value_count)
        size *= 2;
    Arena mark = f->c->arena;
    bool changed = ir_rewrite(f, merge, &(Table){NEW_ARRAY(f->c, Op *, size), size - 1});
    arena_rewind(&f->c->arena, mark);
    return changed;
}

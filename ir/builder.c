/* Making, linking and moving ops, and the leaves. elementwise.c and shapes.c hold the constructors
 * that fold. */
#include "ir/builder.h"

/* A list of values has no capacity field: a short one is exact, and a long one has room up to the
 * next power of two. */
enum { SHORT_LIST = 32 };

static size_t room_for(int count)
{
    size_t room = MIN(count, SHORT_LIST);
    while (room < (size_t)count)
        room *= 2;
    return room;
}

static Value *append(Function *f, Value ***list, int *count, Value *value)
{
    if (room_for(*count) == (size_t)*count) {
        Value **larger = NEW_ARRAY(f->c, Value *, room_for(*count + 1));
        for (int i = 0; i < *count; i++)
            larger[i] = (*list)[i];
        *list = larger;
    }
    return (*list)[(*count)++] = value;
}

static Value *define(Function *f, Value *value, Type type, Op *op, Block *block)
{
    *value = (Value){.type = type, .id = f->value_count++, .op = op, .block = block};
    return value;
}

static void insert(Builder *b, Op *op)
{
    b->f->changes++;
    op->parent = b->block;
    op->next = b->before;
    op->prev = b->before ? b->before->prev : b->block->last;
    *(op->prev ? &op->prev->next : &b->block->first) = op;
    *(op->next ? &op->next->prev : &b->block->last) = op;
}

Builder ir_builder_before(Function *f, Op *op)
{
    return (Builder){.f = f, .block = op->parent, .before = op, .loc = op->loc};
}

Op *ir_op(Builder *b, OpCode code, Value *const *args, int arg_count, const Type *results,
          int result_count)
{
    /* One allocation holds the op, its two lists and its results. */
    size_t list_room = room_for(arg_count) + room_for(result_count);
    size_t size = sizeof(Op) + list_room * sizeof(Value *) + (size_t)result_count * sizeof(Value);
    Op *op = allocate(b->f->c, 1, size);
    op->code = code;
    op->loc = b->loc;
    op->arg_count = arg_count;
    op->result_count = result_count;
    op->args = (Value **)(op + 1);
    op->results = op->args + room_for(arg_count);
    Value *values = (Value *)(op->args + list_room);
    for (int i = 0; i < arg_count; i++)
        op->args[i] = args[i];
    for (int i = 0; i < result_count; i++)
        op->results[i] = define(b->f, &values[i], results[i], op, b->block);
    insert(b, op);
    return op;
}

Block *ir_add_block(Function *f, Op *owner, const Type *params, int param_count)
{
    CHECK(f->c, owner->block_count < COUNT_OF(owner->blocks));
    Block *block = NEW(f->c, Block);
    block->owner = owner;
    block->params = (Value **)(block + 1); /* empty, but a pointer that can be added to */
    owner->blocks[owner->block_count++] = block;
    for (int i = 0; i < param_count; i++)
        ir_add_param(f, block, params[i]);
    return block;
}

Value *ir_add_param(Function *f, Block *block, Type type)
{
    Value *param = define(f, NEW(f->c, Value), type, NULL, block);
    return append(f, &block->params, &block->param_count, param);
}

Value *ir_add_result(Function *f, Op *op, Type type)
{
    Value *result = define(f, NEW(f->c, Value), type, op, op->parent);
    return append(f, &op->results, &op->result_count, result);
}

void ir_add_arg(Function *f, Op *op, Value *arg)
{
    append(f, &op->args, &op->arg_count, arg);
}

void ir_yield(Builder *b, Value *const *values, int count)
{
    ir_op(b, OP_YIELD, values, count, NULL, 0);
}

void ir_remove(Op *op)
{
    if (!op->parent)
        return;
    *(op->prev ? &op->prev->next : &op->parent->first) = op->next;
    *(op->next ? &op->next->prev : &op->parent->last) = op->prev;
    op->parent = NULL;
}

void ir_move(Builder *b, Op *op)
{
    if (b->before == op)
        return;
    ir_remove(op);
    insert(b, op);
    for (int i = 0; i < op->result_count; i++)
        op->results[i]->block = b->block;
}

Value *ir_const(Builder *b, Elem elem, Bits bits)
{
    Op *op = ir_op(b, OP_CONST, NULL, 0, &(Type){.elem = elem}, 1);
    op->bits = elem == ELEM_BOOL ? bits != 0 : elem_wrap(elem, bits);
    return op->results[0];
}

Value *ir_i64(Builder *b, int64_t value)
{
    return ir_const(b, ELEM_I64, (Bits)value);
}

Value *ir_splat(Builder *b, Type type, Bits bits)
{
    return ir_broadcast(b, ir_const(b, type.elem, bits), type.shape);
}

Value *ir_leaf(Builder *b, OpCode code, Elem elem, int index)
{
    Op *op = ir_op(b, code, NULL, 0, &(Type){.elem = elem}, 1);
    op->index = index;
    return op->results[0];
}

Op *ir_copy_access(Builder *b, OpCode code, const Op *access, Type type)
{
    Op *copy = ir_op(b, code, access->args, access->arg_count, &type, 1);
    copy->access = access->access;
    copy->access.shape = type.shape;
    return copy;
}

Value *ir_iota(Builder *b, int count)
{
    Type type = {ELEM_I64, {1, {count}}};
    return count == 1 ? ir_splat(b, type, 0) : ir_op(b, OP_IOTA, NULL, 0, &type, 1)->results[0];
}

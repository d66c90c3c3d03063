/* Copies ops with no folding, so that each entry can rewrite a function of its own. */
#include "ir/builder.h"

static Value *copy_of(Value **copies, Value *value)
{
    return value && copies[value->id] ? copies[value->id] : value;
}

Op *ir_clone_op(Builder *b, const Op *op, Value **copies)
{
    Op *copy = ir_op(b, op->code, op->args, op->arg_count,
                     op->result_count ? &op->results[0]->type : NULL, MIN(op->result_count, 1));
    copy->loc = op->loc;
    memcpy((char *)copy + offsetof(Op, bits), (const char *)op + offsetof(Op, bits),
           ATTRIBUTES_SIZE);
    for (int i = 0; i < op->arg_count; i++)
        copy->args[i] = copy_of(copies, op->args[i]);
    for (int i = 0; i < op->result_count; i++)
        copies[op->results[i]->id] =
            i ? ir_add_result(b->f, copy, op->results[i]->type) : copy->results[0];
    for (int i = 0; i < op->block_count; i++)
        ir_clone_block(b->f, op->blocks[i], ir_add_block(b->f, copy, NULL, 0), copies);
    return copy;
}

void ir_clone_block(Function *f, const Block *from, Block *to, Value **copies)
{
    for (int i = 0; i < from->param_count; i++)
        copies[from->params[i]->id] = ir_add_param(f, to, from->params[i]->type);
    EACH_OP(op, from)
        ir_clone_op(&(Builder){.f = f, .block = to}, op, copies);
}

Function *ir_clone(Context *c, const Function *f)
{
    Function *copy = ir_function(c, f->signature, f->loc);
    Value **copies = NEW_ARRAY(c, Value *, f->value_count);
    copy->hints = f->hints;
    copy->is_rounded = f->is_rounded;
    ir_clone_block(copy, f->body, copy->body, copies);
    for (int axis = 0; axis < COUNT_OF(f->grid); axis++)
        copy->grid[axis] = copy_of(copies, f->grid[axis]);
    return copy;
}

/* Makes ops at a cursor. The constructors fold constants and drop ops that change nothing, so what
 * they return need not be new. They trust their callers about types; the verifier does not. */
#ifndef IR_BUILDER_H
#define IR_BUILDER_H

#include "ir/ir.h"

typedef struct Replacements Replacements;

typedef struct {
    Function *f;
    Block *block;
    Op *before;                 /* NULL: at the block's end */
    Loc loc;                    /* given to new ops */
    Replacements *replacements; /* set by ir_rewrite() for its rules */
} Builder;

Builder ir_builder_before(Function *f, Op *op);

/* The raw constructor: copies `args`, and leaves attributes and blocks to the caller. */
Op *ir_op(Builder *b, OpCode code, Value *const *args, int arg_count, const Type *results,
          int result_count);
/* Gives `owner` its next block. */
Block *ir_add_block(Function *f, Op *owner, const Type *params, int param_count);
Value *ir_add_param(Function *f, Block *block, Type type);
Value *ir_add_result(Function *f, Op *op, Type type);
void ir_add_arg(Function *f, Op *op, Value *arg);
void ir_yield(Builder *b, Value *const *values, int count);
/* Leaves op->next as it was, so a walk can go on from a removed op. */
void ir_remove(Op *op);
/* Takes `op` from where it is to the cursor. */
void ir_move(Builder *b, Op *op);
/* `copies` is indexed by the originals' ids. It gains the new values, and an operand that has no
 * copy there stands for itself. */
Op *ir_clone_op(Builder *b, const Op *op, Value **copies);
void ir_clone_block(Function *f, const Block *from, Block *to, Value **copies);

Value *ir_const(Builder *b, Elem elem, Bits bits);
Value *ir_i64(Builder *b, int64_t value);
/* A constant, broadcast. */
Value *ir_splat(Builder *b, Type type, Bits bits);
/* A scalar leaf other than a constant; `index` is its parameter, symbol or axis. */
Value *ir_leaf(Builder *b, OpCode code, Elem elem, int index);
Value *ir_iota(Builder *b, int count);

/* Any elementwise op; `elem` is the result's type. A constant goes last where the op commutes. */
Value *ir_elementwise(Builder *b, OpCode code, Elem elem, Value *const *args);
/* What ir_elementwise() gives if that is not a new op of this code; else NULL. */
Value *ir_fold(Builder *b, OpCode code, Elem elem, Value *const *args);
Value *ir_unary(Builder *b, OpCode code, Value *x);
Value *ir_binary(Builder *b, OpCode code, Value *x, Value *y);
/* x op constant */
Value *ir_with(Builder *b, OpCode code, Value *x, Bits constant);
Value *ir_ternary(Builder *b, OpCode code, Value *x, Value *y, Value *z);
Value *ir_convert(Builder *b, Value *x, Elem elem);
Value *ir_bitcast(Builder *b, Value *x, Elem elem);

/* As in NumPy: adds leading axes first where the ranks differ. */
Value *ir_broadcast(Builder *b, Value *x, Shape shape);
/* 0, 1, 2, ... along `axis`, and the same along the others. */
Value *ir_positions(Builder *b, Shape shape, int axis);
Value *ir_reshape(Builder *b, Value *x, Shape shape);
Value *ir_permute(Builder *b, Value *x, const int *order);
Value *ir_slice(Builder *b, Value *x, Shape shape, const int *first, const int *step);
/* Each element `count` times in a row along the axis. The rank must be below MAX_RANK. */
Value *ir_repeat(Builder *b, Value *x, int axis, int count);
Value *ir_cat(Builder *b, Value *x, Value *y, int axis);
Value *ir_take(Builder *b, Value *x, Value *index, int axis);
/* The same bits as elements of any width, along an axis that holds a whole number of them. */
Value *ir_repack(Builder *b, Value *x, Elem elem, int axis);
/* `ties` may be NULL. */
Value *ir_sort(Builder *b, Value *keys, Value *ties, int axis, int count);
/* An op with the operands and the Access of another, and a result of that type. */
Op *ir_copy_access(Builder *b, OpCode code, const Op *access, Type type);
/* `code` is OP_REDUCE or OP_SCAN. */
Value *ir_combine(Builder *b, OpCode code, OpCode combine, Value *x, int axis);

/* Offers each op in program order, its operands already replaced, with the cursor before it. A rule
 * returns NULL, or the value that replaces the op's only result; the op is then removed. A rule may
 * also remove the op itself. The op's blocks come after it, and new ops are not offered. Tells
 * whether any op went. */
typedef Value *RewriteRule(Builder *b, Op *op, void *data);
bool ir_rewrite(Function *f, RewriteRule *rule, void *data);
/* For rules: later uses of `old` become uses of `value`. */
void ir_replace(Builder *b, Value *old, Value *value);
/* For rules: puts the ops of one of `op`'s blocks in its place, to be offered next. */
void ir_inline(Builder *b, Op *op, Block *block);

#endif

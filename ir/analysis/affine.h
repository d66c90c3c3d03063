/* Affine expressions over a tile's coordinates and some scalars of the program, its *atoms*.
 *
 *     bid(0) * 128 + arange(128)[:, none] - n     is     128 * %bid - %n + 1 * coordinate 0
 *
 * They are expressions in the integers, and never wrap. A *condition* is an expression that is
 * claimed not to be negative, so bounds, masks and assumptions all have one form. */
#ifndef IR_ANALYSIS_AFFINE_H
#define IR_ANALYSIS_AFFINE_H

#include "ir/builder.h"

enum { MAX_SUMMANDS = 6, MAX_CONDITIONS = 12 };

typedef struct {
    Value *atom; /* an integer scalar */
    int64_t factor;
} Summand;

typedef struct {
    bool unknown; /* it is not affine, or is too large to write down; so is all that uses it */
    int count;
    int64_t constant;
    int64_t steps[MAX_RANK];        /* by axis; 0 along one of extent 1 */
    Summand summands[MAX_SUMMANDS]; /* in the order of the atoms' ids */
} Affine;

#define NOT_AFFINE ((Affine){.unknown = true})

typedef struct {
    int count;
    const Affine *items[MAX_CONDITIONS];
} Conditions;

Affine affine_atom(Value *atom);
/* a + factor * b */
Affine affine_add(Affine a, int64_t factor, Affine b);
Affine affine_plus(Affine a, int64_t constant);
Affine affine_times(Affine a, int64_t factor);
bool affine_equal(const Affine *a, const Affine *b);
bool affine_is_constant(const Affine *a);
/* Whether it differs from one element to another. */
bool affine_varies(const Affine *a);
/* The only axis along which it varies, or -1. */
int affine_axis(const Affine *a);
/* Its value at the first element. */
Affine affine_base(Affine a);

/* A broadcast, reshape, permutation or slice. */
bool is_rearrangement(const Op *op);
/* What an expression in such an op's operand is in its result, and the reverse. */
Affine affine_forward(Affine a, const Op *op);
Affine affine_backward(Affine a, const Op *op);

/* Makes the i64 scalar that the base is, modulo 2^64. */
Value *ir_affine(Builder *b, const Affine *a);

/* Returns false if the condition is unknown, or there is no room for it. */
bool add_condition(Context *c, Conditions *conditions, Affine condition);
bool add_conditions(Conditions *conditions, const Conditions *more);
bool has_condition(const Conditions *conditions, const Affine *condition);

#endif

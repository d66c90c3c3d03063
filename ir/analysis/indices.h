/* What the integers and masks of a function are, as affine expressions, and what can be proved of
 * them. Answers are worked out when first asked for, so a pass may ask about values that it made.
 */
#ifndef IR_ANALYSIS_INDICES_H
#define IR_ANALYSIS_INDICES_H

#include "ir/analysis/affine.h"
#include "ir/analysis/ranges.h"

__extension__ typedef __int128 Int128;

/* Wherever the provisos hold, an integer equals `affine`, wrapped to the type `wraps`. So
 *
 *     (j + arange(64)) % n    is    j + coordinate,  if that is at least 0 and less than n
 *
 * A scalar has no provisos and does not wrap: where it would, it is an atom. */
typedef struct {
    Affine affine;
    Elem wraps;
    Conditions provisos;
} Form;

typedef struct {
    const Function *f;
    const Facts *facts;
    const Range *ranges;
    int range_count;
    LIST(const Form *) forms;   /* by id */
    LIST(Value *) pending;      /* whose forms wait for those of their operands */
    const Conditions **demands; /* by id, below demand_count */
    int demand_count;
} Indices;

/* indices.c */
Indices analyze_indices(const Function *f, const Facts *facts);
Range range_of_value(const Indices *x, const Value *value);
const Form *form_of(Indices *x, Value *value);
/* The same, with provisos under which nothing wraps. */
Form exact_form(Indices *x, Value *value);

/* prove.c: each takes the shape of the tile whose coordinates the expression is in. */
Int128 affine_least(const Indices *x, const Affine *a, Shape shape);
Int128 affine_greatest(const Indices *x, const Affine *a, Shape shape);
/* Whether every value that it can have is one of the type's. */
bool affine_fits(const Indices *x, const Affine *a, Shape shape, Elem elem);
/* 2 to this power divides every value of it. */
int affine_zeros(const Indices *x, const Affine *a);
/* Whether `goal` is at least 0 wherever all of `given` are; `given` may be NULL. */
bool proves(Indices *x, Affine goal, Shape shape, const Conditions *given);
bool proves_all(Indices *x, const Conditions *goals, Shape shape, const Conditions *given);

/* The rearrangements between a tile and one that is made of it, from the inside out. */
typedef struct Path Path;
struct Path {
    const Op *op;
    const Path *outer;
};

/* One term of a mask that is a conjunction: `tile`, or its negation, rearranged along `path`. If it
 * is affine then, wherever the provisos hold, it is true just where all the tests hold. */
typedef struct {
    Value *tile;
    const Path *path;
    bool negated, is_affine;
    Conditions tests, provisos;
} Conjunct;

enum { MAX_CONJUNCTS = 8 };

typedef struct {
    int count;
    Conjunct items[MAX_CONJUNCTS];
} Conjunction;

/* masks.c */
/* Goes under the rearrangements that make `tile`, and adds them to `*path`. */
Value *look_through(Context *c, Value *tile, const Path **path);
/* Rearranges `tile` along the path. */
Value *ir_follow(Builder *b, Value *tile, const Path *path);
void split_mask(Indices *x, Value *mask, bool negated, Conjunction *all);
/* Adds conditions that hold wherever the mask, or its negation, is true. Tells whether they are all
 * that it says. */
bool add_mask_conditions(Indices *x, Conditions *conditions, Value *mask, bool negated);
/* The same for the elements of an access that are in bounds. */
bool add_bounds_conditions(Indices *x, Conditions *conditions, const Op *op);
/* That no extent of the array is 0, which holds if any element is in bounds. */
Conditions array_is_not_empty(Indices *x, const Op *op);
/* Of an element along an axis of the array; unknown if there is an index. */
Affine access_position(Indices *x, const Op *op, int axis);

/* demand.c: conditions that hold at every element of a tile on which anything observable depends.
 * The whole function is analysed at the first call, as it is then. */
const Conditions *demand_of(Indices *x, const Value *tile);

#endif

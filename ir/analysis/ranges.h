/* Bounds and divisibility of integers, from the facts, the grid and the loops. */
#ifndef IR_RANGES_H
#define IR_RANGES_H

#include "ir/facts.h"

enum { MAX_SMS = 1024 };

/* Every element lies in min..max and is a multiple of 2^zeros (63 for a constant 0). A value that
 * is no integer or bool, or a u64 that may pass INT64_MAX, has the whole range of an int64_t. */
typedef struct {
    int64_t min, max;
    int zeros;
} Range;

/* One range a value, by id. They hold while the kernel runs, so they take the signature's
 * requirements and a grid that is not empty for granted. */
Range *analyze_ranges(const Function *f, const Facts *facts);

/* The arithmetic of ranges. */
Range range_of_type(Elem elem);
Range range_of_constant(Elem elem, Bits bits);
/* The tightest range that says this much; the type's own bounds if these would wrap. */
Range range_make(Elem elem, int64_t min, int64_t max, int zeros);
Range range_union(Range a, Range b);
/* Of an elementwise op's result; the types are as for ir_evaluate(). */
Range range_evaluate(OpCode code, Elem operand, Elem result, const Range *args);

/* Whether min and max bound the values as their own type orders them. */
static inline bool range_is_ordered(Elem elem, Range range)
{
    return !elem_is_float(elem) && (elem != ELEM_U64 || range.min >= 0);
}

#endif

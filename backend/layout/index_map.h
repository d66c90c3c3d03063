/* The index map of an op that rearranges a tile: for each element of its result, in row-major
 * order, the number of the operand's element that it is, or NO_ELEMENT. */
#ifndef BACKEND_INDEX_MAP_H
#define BACKEND_INDEX_MAP_H

#include "backend/layout/route.h"

/* Whether a tile follows from `iota` and constants alone, in few ops. */
bool is_static_tile(const Value *tile);
/* NULL if the op keeps the order of the elements. An index of `take` that is not static counts as
 * 0 throughout. */
const int *index_map(Context *c, const Op *op, int operand);

#endif

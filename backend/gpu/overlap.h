/* Between tail.c, which finds the products that can outlast an iteration of their loop, and
 * overlap.c, which schedules all of them. */
#ifndef BACKEND_OVERLAP_H
#define BACKEND_OVERLAP_H

#include "backend/gpu/gpu.h"

typedef struct Products Products;
struct Products {
    Op *op;
    const Products *next;
};

#define EACH_PRODUCT(at, list) for (const Products *at = (list); at; at = at->next)

const Products *add_product(Context *c, Op *op, const Products *rest);
/* Whether the op is a product that need not be waited for at once. */
bool can_overlap(const Plan *plan, const Op *op);
/* Whether the op is, or holds, a product or a wait for a stage. */
bool is_scheduled(const Op *op);
/* Whether nothing overwrites the product's operands in shared memory before its loop ends, or
 * before their stage is released. */
bool has_lasting_operands(const Plan *plan, const Op *mma);
/* The products with which an iteration can end, if they can outlast it; sets their Overlap. */
const Products *choose_tail(Plan *plan, const Op *loop);

#endif

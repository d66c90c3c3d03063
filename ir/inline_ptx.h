/* What the text of a `ptx(...)` says, once it is checked: straight-line instructions on numbered
 * registers. The first registers are its results, the next its operands, and the rest its own.
 * Nothing of the user's text is kept, so none of it can reach a module. */
#ifndef IR_INLINE_PTX_H
#define IR_INLINE_PTX_H

#include "ir/ir.h"

enum { MAX_PTX_OPERANDS = 5, NO_REGISTER = -1 };

typedef struct {
    int reg;  /* NO_REGISTER for a constant, or for a result that is dropped */
    int bits; /* its width; 1 for a predicate, and 0 for a constant that must stay one */
    Bits constant;
} PtxOperand;

typedef struct {
    const char *mnemonic; /* made of the words of a row of frontend/builtins/ptx.def */
    int guard;            /* a predicate, or NO_REGISTER */
    bool negated;
    bool packs; /* the sources are the halves of one vector */
    int result_count, count;
    PtxOperand operands[MAX_PTX_OPERANDS];
} PtxStep;

struct InlinePtx {
    int result_count, operand_count, register_count;
    int capability, version; /* the lowest that have all its instructions: 90 and 78, say */
    LIST(PtxStep) steps;
};

/* The register in which an element is handed over. */
static inline int register_bits(Elem elem)
{
    return elem == ELEM_BOOL ? 1 : MAX(8 * elem_size(elem), 16);
}

#endif

/* Takes 64-bit divisions, and correctly rounded ones and roots, out of the loops that do not change
 * them. ptxas does that for other instructions, but turns these into calls, which it leaves where
 * they are. */
#include "backend/ptx/ptx.h"

#include <string.h>

typedef enum { CHANGES, LEAVES } Fate;

/* A mark names the loop by its scope, so none needs clearing. */
static int mark_of(const Ptx *p, Fate fate)
{
    return fate == CHANGES ? p->scope : -p->scope;
}

/* Whether a register in `x` has that fate. Memory counts as changing. */
static bool has_fate(const Ptx *p, Operand x, Fate fate)
{
    for (int i = 0; x.kind == OPERAND_LIST && i < x.count; i++)
        if (has_fate(p, x.items[i], fate))
            return true;
    return x.kind == OPERAND_REG ? p->registers.items[x.id].mark == mark_of(p, fate)
                                 : x.kind == OPERAND_ADDRESS && fate == CHANGES;
}

static void set_fate(Ptx *p, Operand x, Fate fate)
{
    for (int i = 0; x.kind == OPERAND_LIST && i < x.count; i++)
        set_fate(p, x.items[i], fate);
    if (x.kind == OPERAND_REG)
        p->registers.items[x.id].mark = mark_of(p, fate);
}

static void find_changes(Ptx *p, const Instruction *top)
{
    for (const Instruction *at = top; at; at = at->next)
        if (!at->pure && at->count)
            set_fate(p, at->operands[0], CHANGES);
    for (const Instruction *at = top; at; at = at->next)
        for (int i = 1; at->pure && i < at->count; i++)
            if (has_fate(p, at->operands[i], CHANGES))
                set_fate(p, at->operands[0], CHANGES);
}

static bool becomes_call(const Instruction *at)
{
    if (at->pure && at->operands[0].type == B64)
        return strcmp(at->mnemonic, "div") == 0;
    return at->pure &&
           (strcmp(at->mnemonic, "div.rn.f32") == 0 || strcmp(at->mnemonic, "sqrt.rn.f32") == 0);
}

void hoist_divisions(Ptx *p, Instruction *top)
{
    Instruction *last = p->last;
    while (last != top && !becomes_call(last))
        last = last->prev;
    if (last == top)
        return;
    find_changes(p, top);

    /* Going up, each that leaves takes its operands along, and is put above those that left. */
    Instruction *below = top;
    for (Instruction *at = last, *next = at->prev; at != top; at = next, next = at->prev) {
        bool leaves = becomes_call(at) ? !has_fate(p, at->operands[0], CHANGES)
                                       : at->pure && has_fate(p, at->operands[0], LEAVES);
        if (!leaves)
            continue;
        for (int i = 1; i < at->count; i++)
            set_fate(p, at->operands[i], LEAVES);
        ptx_unlink(p, at);
        ptx_link(p, at, below);
        below = at;
    }
}

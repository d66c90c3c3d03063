/* Takes out of a loop the instructions that it does not change, where ptxas would leave them in it:
 *
 *   - those that become calls: 64-bit divisions, and correctly rounded quotients and roots;
 *   - the unchanging parts of what ptx_hoist() names. ptxas moves no guarded read, and next to
 *     nothing from a loop that waits on mbarriers. */
#include "backend/ptx/ptx.h"

#include <string.h>

/* Each part that leaves holds a register through the loop. */
enum { MAX_PARTS = 32 };

typedef enum { CHANGES, LEAVES } Fate;

void ptx_hoist(Ptx *p, Operand x)
{
    if (x.kind == OPERAND_REG)
        p->registers.items[x.id].is_named = true;
}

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

/* Of a read's address, only the register matters. */
static Operand source(const Instruction *at, int i)
{
    return at->reads && at->operands[i].kind == OPERAND_ADDRESS ? address_base(at->operands[i])
                                                                : at->operands[i];
}

/* A read within a branch stays there, since its guard may take the branch for granted. */
static void find_changes(Ptx *p, const Instruction *top)
{
    for (const Instruction *at = top; at; at = at->next)
        if (at->reads ? at->branches > top->branches : !at->pure && at->count)
            set_fate(p, at->operands[0], CHANGES);
    for (const Instruction *at = top; at; at = at->next)
        for (int i = 1; at->pure && i < at->count; i++)
            if (has_fate(p, source(at, i), CHANGES))
                set_fate(p, at->operands[0], CHANGES);
}

static bool becomes_call(const Instruction *at)
{
    if (at->pure && at->operands[0].type == B64)
        return strcmp(at->mnemonic, "div") == 0;
    return at->pure &&
           (strcmp(at->mnemonic, "div.rn.f32") == 0 || strcmp(at->mnemonic, "sqrt.rn.f32") == 0);
}

static bool is_named(const Ptx *p, const Instruction *at)
{
    return at->pure && at->operands[0].kind == OPERAND_REG &&
           p->registers.items[at->operands[0].id].is_named;
}

/* Whether it leaves on its own account. If it is named but changes, its operands are named. */
static bool asks_to_leave(Ptx *p, const Instruction *at, int *parts)
{
    bool changes = at->pure && has_fate(p, at->operands[0], CHANGES);
    for (int i = 1; changes && is_named(p, at) && i < at->count; i++)
        ptx_hoist(p, source(at, i));
    return !changes && (becomes_call(at) || (is_named(p, at) && ++*parts <= MAX_PARTS));
}

void hoist_invariants(Ptx *p, Instruction *top)
{
    Instruction *last = p->last;
    while (last != top && !becomes_call(last) && !is_named(p, last))
        last = last->prev;
    if (last == top)
        return;
    find_changes(p, top);

    /* Going up, each that leaves takes its operands along, and is put above those that left. */
    Instruction *below = top;
    int parts = 0;
    for (Instruction *at = last, *next = at->prev; at != top; at = next, next = at->prev) {
        if (!(at->pure && has_fate(p, at->operands[0], LEAVES)) && !asks_to_leave(p, at, &parts))
            continue;
        for (int i = 1; i < at->count; i++)
            set_fate(p, source(at, i), LEAVES);
        at->branches = top->branches;
        ptx_unlink(p, at);
        ptx_link(p, at, below);
        below = at;
    }
}

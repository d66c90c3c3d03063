/* Which named extents are each member's own, and what that makes of the grid. Such an extent has
 * one value for each member of its lists, so they must all have one length. */
#include "frontend/variants/header.h"

typedef struct {
    Elaborator *e;
    Signature *signature;
    uint64_t *uses;           /* for each term, the own extents that it is computed from */
    int lengths[MAX_SYMBOLS]; /* 1 + the term that counts each one's values */
} Survey;

static const char *first_name(const Survey *s, uint64_t symbols)
{
    return s->signature->symbols[__builtin_ctzll(symbols)];
}

static void note_list(Survey *s, int index)
{
    const Param *param = &s->signature->params[index];
    for (int axis = 1; axis < param->rank; axis++)
        for (uint64_t rest = s->uses[param->extents[axis].term]; rest; rest &= rest - 1) {
            int *length = &s->lengths[__builtin_ctzll(rest)];
            if (*length && *length != 1 + param->extents[0].term)
                reject(s->e, s->e->kernel->params.items[index].extents,
                       "lists that share the extent `%s` must be declared with the same length",
                       first_name(s, rest));
            *length = 1 + param->extents[0].term;
        }
}

static void find_member_axis(const Survey *s, uint64_t used)
{
    Signature *signature = s->signature;
    int axis = 2, length = s->lengths[__builtin_ctzll(used)];
    for (uint64_t rest = used; rest; rest &= rest - 1)
        if (!length || s->lengths[__builtin_ctzll(rest)] != length)
            reject(s->e, s->e->kernel->grid,
                   "the grid can use the extents of lists that are given and have one length, and "
                   "so not `%s`",
                   first_name(s, rest));
    for (int found = 2; found >= 0; found--)
        axis = signature->grid[found] == length - 1 ? found : axis;
    if (signature->grid[axis] != length - 1)
        reject(s->e, s->e->kernel->grid,
               "each member of a list has its own `%s`, so the grid needs the list's length as "
               "another axis, as in `grid(cdiv(n, 1024), count)`",
               first_name(s, used));
    if (signature->symbol_count + 2 > MAX_SYMBOLS)
        reject(s->e, s->e->kernel->grid, "with such a grid, the limit on named extents is %d",
               MAX_SYMBOLS - 2);
    const char **names = NEW_ARRAY(s->e->c, const char *, signature->symbol_count + 2);
    for (int i = 0; i < signature->symbol_count; i++)
        names[i] = signature->symbols[i];
    signature->ragged = (RaggedGrid){axis, signature->symbol_count, signature->symbol_count + 1};
    names[signature->symbol_count++] = "a member's first block";
    names[signature->symbol_count++] = "the count of blocks";
    signature->symbols = names;
    signature->own_symbols |= 1ULL << signature->ragged.first;
}

void describe_own_extents(Elaborator *e, Signature *signature)
{
    signature->own_symbols = e->kernel->own_symbols;
    if (!signature->own_symbols)
        return;
    Survey s = {e, signature, .uses = NEW_ARRAY(e->c, uint64_t, signature->term_count)};
    for (int i = 0; i < signature->term_count; i++) {
        const Term *term = &signature->terms[i];
        s.uses[i] = term->code == OP_SYMBOL ? signature->own_symbols & 1ULL << term->bits : 0;
        for (int operand = 0; operand < op_info[term->code].arity; operand++)
            s.uses[i] |= s.uses[term->args[operand]];
    }
    for (int i = 0; i < signature->param_count; i++) {
        const Param *param = &signature->params[i];
        if (param->list && !param->absent)
            note_list(&s, i);
        if (param->formula && s.uses[param->formula_term])
            reject(e, e->kernel->params.items[i].fallback,
                   "a default cannot use `%s`, as each member of a list has its own",
                   first_name(&s, s.uses[param->formula_term]));
    }
    uint64_t used = 0;
    for (int axis = 0; axis < 3; axis++)
        used |= s.uses[signature->grid[axis]];
    if (used)
        find_member_axis(&s, used);
}

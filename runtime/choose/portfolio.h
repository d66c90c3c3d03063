/* The choices that a compiled module carries for one family of variants. */
#ifndef RUNTIME_CHOOSE_PORTFOLIO_H
#define RUNTIME_CHOOSE_PORTFOLIO_H

#include "runtime/choose/ahead.h"

enum { MAX_PORTFOLIO = 8 };

typedef struct {
    const TileKernel *kernel;
    const BackendOptions *options;
    uint64_t family;   /* as family_of() gives it */
    unsigned fixed;    /* bit i: ladder i stays where it starts */
    TextBuffer *tried; /* gets each candidate, for a message */

    bool is_too_large; /* some candidate did not fit */
    Estimate work;     /* of a choice, for only_pads() */
    int count;         /* 0 if no candidate is usable */
    struct {
        Rungs rungs;
        int split;
    } choices[MAX_PORTFOLIO]; /* the first is the one for arrays of any layout */
} Portfolio;

/* Takes up to `most` choices. It leaves nothing in `c`. */
void fill_portfolio(Context *c, Portfolio *portfolio, const Rungs *start, int most);

/* ---- ahead.c ---- */

/* The family's variant at these rungs; NULL if a static `require` drops it. */
const Variant *variant_of_family(Context *c, const TileKernel *kernel, const Rungs *rungs,
                                 uint64_t family);
/* Runs `body` and frees what it allocated. If the program is wrong or does not fit with those
 * values, it says which, and forgets the message. */
Failure probe(Context *c, void (*body)(Context *, void *), void *data);

#endif

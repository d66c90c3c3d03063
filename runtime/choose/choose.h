/* Choosing what a call runs: the values of `auto` static parameters, and how many shares a loop is
 * split into. A *candidate* is one value for each, and is the kernel's handle with those values
 * fixed. The choice is a function of the call and the card, never of earlier calls. */
#ifndef RUNTIME_CHOOSE_H
#define RUNTIME_CHOOSE_H

#include "backend/choose/cost.h"
#include "runtime/module.h"

enum { MAX_PLANS = 48 };

/* Which value of each ladder. */
typedef struct {
    uint8_t of[MAX_AUTOS];
} Rungs;

typedef struct {
    Rungs rungs;
    bool binds; /* it takes the arguments */
    TileKernel *kernel;
    TileStatus status; /* TILE_ERROR_COMPILE if it does not compile or fit */
    Estimate estimate;
    double score; /* the estimate, with the price of another entry */
} Candidate;

typedef struct {
    TileKernel *kernel;
    Arguments *arguments;
    int num_sms;
    BackendOptions options;
    Card card;
    bool binds_only; /* any candidate that takes the arguments will do */
    int count;
    Candidate tried[MAX_PLANS]; /* that take them */
    TileError *error;           /* says why the first candidate that got furthest is unusable */
    TileStatus worst;
} Search;

/* search.c: `limits` is NULL where there is no GPU, for an H100's. */
void begin_search(Search *search, TileKernel *kernel, Arguments *arguments, int num_sms,
                  const Limits *limits, TileError *error);
/* Returns the best of search->tried, or NULL with the error set. */
const Candidate *run_search(Search *search);
/* Binds the arguments to a candidate of the search; for NULL, returns why there is none. */
TileStatus take_candidate(Search *search, const Candidate *candidate, Choice *choice);

/* profiles.c: the Profile of the entry that the choice would get, made once for its facts. If the
 * variant does not compile or fit, that is an error, and is remembered too. `error` is not NULL. */
TileStatus find_profile(TileKernel *kernel, const Choice *choice, const Arguments *arguments,
                        const BackendOptions *options, const Profile **profile, TileError *error);

#endif

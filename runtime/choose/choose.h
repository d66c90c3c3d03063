/* Choosing what a call runs: the values of `auto` static parameters, and how many shares a loop is
 * split into. A *candidate* is one value for each, and is the kernel's handle with those values
 * fixed. The choice is a function of the call and the card, never of earlier calls. */
#ifndef RUNTIME_CHOOSE_H
#define RUNTIME_CHOOSE_H

#include "backend/choose/cost.h"
#include "runtime/module.h"

enum { MAX_PLANS = 160, MAX_PROBES = 4096 };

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
    int count, effort;
    Candidate tried[MAX_PLANS];            /* that take them */
    int8_t strikes[MAX_AUTOS][MAX_LADDER]; /* how often each rung did badly; -1 if it did well */
    TileError *error; /* says why the first candidate that got furthest is unusable */
    TileStatus worst;
    bool values_matter; /* not all were refused for one reason */
} Search;

/* An H100's. */
extern const Card typical_card;

/* search.c: where a search starts. */
Rungs usual_rungs(const TileKernel *kernel);
/* Moves to the next power of two that way; on a ladder that has none there, to the next rung. */
bool step_rung(const TileKernel *kernel, Rungs *rungs, int axis, int direction);
/* Counts through all the rungs, the last parameter fastest; false after the last. */
bool next_rungs(const TileKernel *kernel, Rungs *rungs);
/* "BM=64" */
const char *format_rungs(TextBuffer *text, const TileKernel *kernel, const Rungs *rungs, int axis);
TileStatus fix_rungs(TileKernel *kernel, const Rungs *rungs, TileKernel **fixed, TileError *error);
/* Whether larger tiles would only add padding, as for a row that must fit in one. */
bool only_pads(const Estimate *a, const Estimate *b);

/* `limits` is NULL where there is no GPU, for an H100's. */
void begin_search(Search *search, TileKernel *kernel, Arguments *arguments, int num_sms,
                  const Limits *limits, TileError *error);
/* Returns the best of search->tried, or NULL with the error set. */
const Candidate *run_search(Search *search);
/* Sets choice->is_brief and choice->in_pairs, for a choice that no search made. */
void weigh_blocks(TileKernel *kernel, Arguments *arguments, const Limits *limits, Choice *choice);
/* Forgets what was tried, and goes on with these arguments. */
void restart_search(Search *search, Arguments *arguments);
/* The best of these, each with its own split; NULL if none is usable. */
const Candidate *search_among(Search *search, const Candidate *candidates, int count);
/* anchors.c: run_search(), but such that nearby batches share their choices. */
const Candidate *run_anchored_search(Search *search);
/* Binds the arguments to a candidate of the search; for NULL, returns why there is none. */
TileStatus take_candidate(Search *search, const Candidate *candidate, Choice *choice);

/* profiles.c: the Profile of the entry that the choice would get, made once for its facts. If the
 * variant does not compile or fit, that is an error, and is remembered too. `error` is not NULL. */
TileStatus find_profile(TileKernel *kernel, const Choice *choice, const Arguments *arguments,
                        const BackendOptions *options, const Profile **profile, TileError *error);
/* The Profile for arrays that are not known, taken to be aligned. */
Profile *profile_ahead(Context *c, const Function *f, const BackendOptions *options);

/* settled.c: choose_schedule() for source, under --reproducible. */
TileStatus choose_settled(TileKernel *kernel, Arguments *arguments, int num_sms,
                          const Limits *limits, Choice *choice, TileError *error);

/* compiled.c: choose_schedule() for a compiled module. */
TileStatus choose_compiled(TileKernel *kernel, Arguments *arguments, int num_sms,
                           const Limits *limits, Choice *choice, TileError *error);
/* Whether the facts of an entry of the choice's variant hold, and it is within any `limits`. */
bool entry_suits(const Entry *entry, const Choice *choice, const Arguments *arguments,
                 const Limits *limits);

#endif

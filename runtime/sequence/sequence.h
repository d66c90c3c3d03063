/* A sequence is a list of launches. Preparing it chooses each one's variant, links neighbours,
 * loads the entries, and captures the launches in a graph of its own. A replay launches that graph
 * or, into a caller's capture, the launches themselves. Either way a split loop gets its workspace
 * as in any capture, and the graph owns that.
 *
 * Launches that overlap form a *chain*. Its first is an ordinary launch, so all earlier work has
 * ended before any of the chain starts. Its last signals nothing, so no later work starts until it
 * has ended; and by then all have, since each waits for the one before. So other replays and other
 * libraries' kernels meet a chain as they would one launch. */
#ifndef RUNTIME_SEQUENCE_SEQUENCE_H
#define RUNTIME_SEQUENCE_SEQUENCE_H

#include "runtime/module.h"

typedef struct {
    TileKernel *kernel;
    TileArg *args;
    size_t count;
    /* The rest is made by preparing. */
    ContextState *state;
    Choice choice;
    LaunchPlan plan;
} Step;

static inline TileStatus read_step(const Step *step, Arguments *arguments, TileError *error)
{
    return read_arguments(arguments, step->kernel->params, step->kernel->param_count, step->args,
                          step->count, false, error);
}

/* links.c. The first sets the link of each step's choice, and the second is for a planned step. */
TileStatus link_steps(Step *const *steps, int count, TileError *error);
TileStatus hold_back_if_crowded(Step *step, const Arguments *arguments, TileError *error);

#endif

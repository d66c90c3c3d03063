/* A target is a row of data: its limits, and which instructions it has. */
#ifndef BACKEND_TARGET_H
#define BACKEND_TARGET_H

#include <stdbool.h>

typedef struct {
    const char *name;        /* as in .target and --arch */
    const char *ptx_version; /* the lowest that has all we emit */
    int capability;          /* 10 * major + minor */
    bool exact;              /* runs on that capability alone, not on later ones */
    int shared_per_block, shared_per_sm, threads_per_sm;
    int max_cluster;        /* more than 8 is used only for a hint, or a call's small grid */
    bool has_wgmma;         /* and setmaxnreg */
    const char *bulk_space; /* where a bulk load says that it lands */
} Target;

/* Ends with a row that has no name; the first is the default. */
extern const Target targets[];

/* NULL if there is none. */
const Target *target_named(const char *name);
/* The best target for a GPU; NULL if it is too old for any. */
const Target *target_for_gpu(int capability);

#endif

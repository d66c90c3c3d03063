/* What a compiled module carries of a kernel. */
#ifndef RUNTIME_CHOOSE_AHEAD_H
#define RUNTIME_CHOOSE_AHEAD_H

#include "runtime/choose/choose.h"

typedef struct {
    const Variant *variant;
    /* Variants that differ only in `auto` values are a family, and a launch picks among them. */
    int family;
    uint64_t automatic;         /* bit i: static parameter i is one of those values */
    bool has_rivals;            /* in its family, or among its splits; so it needs a Profile */
    bool is_general;            /* it gets entries for all arrays, and not just for aligned ones */
    LIST(int) splits;           /* each gets an entry too */
    LIST(const Record *) tuned; /* the calls for which it was measured to be the fastest */
} Carried;

typedef LIST(Carried) Cargo;

/* In launch order. With no `auto` value that is every variant. Records of tuning add their choices;
 * `warnings` gets a line if there are some that cannot be used. */
Cargo choose_cargo(Context *c, const TileKernel *kernel, const BackendOptions *options,
                   Text *warnings);

/* ---- samples.c ---- */

/* Calls with extents from tiny to huge, the same each time. They may break a `require`. */
Call *sample_calls(Context *c, const Signature *signature, int num_sms, int count);

#endif

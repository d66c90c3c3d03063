/* What the back end knows of GPUs, as tables: each target's limits and features, the tensor-core
 * instructions, and the constants that were fitted by measuring. */
#ifndef BACKEND_TARGET_H
#define BACKEND_TARGET_H

#include <stdbool.h>

typedef enum {
    HAS_WGMMA = 1 << 0,
    HAS_SETMAXNREG = 1 << 1,
    HAS_MULTICAST = 1 << 2, /* in hardware */
} Feature;

typedef struct {
#define KNOB(name, value) int name;
#include "backend/target/tuning.def"
#undef KNOB
} Tuning;

typedef struct {
    const char *name; /* as in .target and --arch */
    int ptx_version;  /* the lowest that knows it: 10 * major + minor */
    int capability;   /* likewise */
    bool exact;       /* runs on that capability alone, not on later ones */
    unsigned features;
    int shared_per_block, shared_per_sm, threads_per_sm;
    int max_cluster;        /* more than 8 is used only for a hint, or a call's small grid */
    const char *bulk_space; /* where a bulk load says that it lands */
    const Tuning *tuning;
} Target;

/* Ends with a row that has no name; the first is the default. */
extern const Target targets[];

/* NULL if there is none. */
const Target *target_named(const char *name);
/* The best target for a GPU; NULL if it is too old for any. */
const Target *target_for_gpu(int capability);

typedef enum { PRODUCT_FMA, PRODUCT_WARP, PRODUCT_WARPGROUP } ProductKind;

/* One instruction of a matrix product. */
typedef struct {
    const char *name;
    unsigned needs; /* Features */
    int warps, rows;
    int column_step, max_columns;
    int depth_bytes;    /* along K */
    int promoted_depth; /* if not 0, 8-bit floats are summed in few bits, so at most this many */
} MmaAtom;

extern const MmaAtom mma_atoms[PRODUCT_WARPGROUP + 1];

/* The PTX version that brought in an instruction; 0 if every target's own has it. */
int instruction_version(const char *mnemonic, const char *suffix);

#endif

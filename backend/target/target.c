#include "backend/target/target.h"

#include <string.h>

static const Tuning hopper = {
#define KNOB(name, value) .name = (value),
#include "backend/target/tuning.def"
#undef KNOB
};

/* sm_120 assembles the shared::cluster form of a bulk load, multicast included, into a system call,
 * and the other form needs a PTX version that sm_90 can do without. */
const Target targets[] = {
    {"sm_90", 78, 90, false, 0, 232448, 233472, 2048, 16, "shared::cluster", &hopper},
    {"sm_90a", 80, 90, true, HAS_WGMMA | HAS_SETMAXNREG | HAS_MULTICAST, 232448, 233472, 2048, 16,
     "shared::cluster", &hopper},
    {"sm_120", 87, 120, false, 0, 101376, 102400, 1536, 8, "shared::cta", &hopper},
    {0},
};

const Target *target_named(const char *name)
{
    for (const Target *target = targets; target->name; target++)
        if (strcmp(target->name, name) == 0)
            return target;
    return NULL;
}

const Target *target_for_gpu(int capability)
{
    const Target *best = NULL;
    for (const Target *target = targets; target->name; target++)
        if (target->exact ? target->capability == capability : target->capability <= capability)
            best = target;
    return best;
}

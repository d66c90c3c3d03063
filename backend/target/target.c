#include "backend/target/target.h"

#include <string.h>

/* sm_120 assembles the shared::cluster form of a bulk load into a system call, and sm_90's PTX
 * version has no other. */
const Target targets[] = {
    {"sm_90", "8.4", 90, false, 232448, 233472, 2048, 16, false, "shared::cluster"},
    {"sm_90a", "8.4", 90, true, 232448, 233472, 2048, 16, true, "shared::cluster"},
    {"sm_120", "8.7", 120, false, 101376, 102400, 1536, 8, false, "shared::cta"},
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

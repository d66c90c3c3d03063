/* The tables of instructions. */
#include "backend/target/target.h"

#include <string.h>

const MmaAtom mma_atoms[] = {
    [PRODUCT_FMA] = {"fma", 0, 1, 1, 1, 1, 4, 0},
    [PRODUCT_WARP] = {"mma.sync", 0, 1, 16, 8, 8, 32, 32},
    [PRODUCT_WARPGROUP] = {"wgmma", HAS_WGMMA, 4, 64, 8, 256, 32, 128},
};

/* An instruction is named by how it starts, and by a part that it has further on. */
static const struct {
    const char *start, *part;
    int version;
} newer[] = {
    {"mma.sync", ".e4m3", 84},
    {"mma.sync", ".e5m2", 84},
    {"wgmma.mma_async", ".s8.u8", 84},
    {"wgmma.mma_async", ".u8.s8", 84},
    {"red.", ".v", 81},
    {"st.async", "", 81},
    {"cp.async.bulk", "", 80},
    {"elect.sync", "", 80},
    {"fence.mbarrier_init", "", 80},
    {"fence.proxy.async", "", 80},
    {"mbarrier.complete_tx", "", 80},
};

int instruction_version(const char *mnemonic, const char *suffix)
{
    for (size_t i = 0; i < sizeof newer / sizeof *newer; i++)
        if (*mnemonic == *newer[i].start &&
            strncmp(mnemonic, newer[i].start, strlen(newer[i].start)) == 0 &&
            (strstr(mnemonic, newer[i].part) || strstr(suffix, newer[i].part)))
            return newer[i].version;
    return 0;
}

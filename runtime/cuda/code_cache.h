/* The code that the driver has loaded, shared by all the modules of the process. The driver's JIT
 * takes a hundred times as long as compiling to PTX, so this is the step worth sharing. The key is
 * the context and the very bytes that the driver was given: whatever an edited import, a define or
 * a flag changes is in them, and what leaves them alone costs no second load. */
#ifndef RUNTIME_CUDA_CODE_CACHE_H
#define RUNTIME_CUDA_CODE_CACHE_H

#include "runtime/cuda/driver.h"

typedef struct SharedCode SharedCode;
struct SharedCode {
    SharedCode *next, **link;
    unsigned long long context_id;
    long users;
    CUmodule module;
    CUlibrary library; /* that the module belongs to, or NULL */
    uint64_t hash;
    size_t size;
    char bytes[];
};

/* Takes a share of the code; NULL if it is not loaded in that context. */
SharedCode *code_find(unsigned long long context_id, const char *bytes, size_t size);
/* Takes over `module` or its `library`, and gives the first share. With no memory it unloads that
 * and returns NULL. */
SharedCode *code_add(unsigned long long context_id, const char *bytes, size_t size, CUmodule module,
                     CUlibrary library);
/* The last share unloads the code, unless that went with its context. NULL is allowed. */
void code_release(SharedCode *code, bool context_is_alive);

#endif

/* Holds the project's own declarations of the driver against the toolkit's. */
#include <cuda.h>

#include <stddef.h>
#include <stdio.h>
#include <string.h>

#define CONSTANT(name, value) _Static_assert((name) == (value), #name);
#define FIELD(type, member, offset, size) \
    _Static_assert(offsetof(type, member) == (offset) && sizeof(type) == (size), #member);
#define CALL(name, suffix, ...) \
    _Static_assert(_Generic(&(name), CUresult(*)(__VA_ARGS__) : 1, default : 0), #name);
#if CUDA_VERSION < 12090
#define OPTIONAL(...)
#endif
#include "runtime/cuda/driver.def"

/* cuda.h gives a call's newest symbol as a macro of its name. */
#define EXPANDED(name) #name

static const char *const symbols[][2] = {
#define CALL(name, suffix, ...) {#name #suffix, EXPANDED(name)},
#include "runtime/cuda/driver.def"
};

int main(void)
{
    int wrong = 0;
    for (size_t i = 0; i < sizeof symbols / sizeof *symbols; i++) {
        /* The first version of this one takes the same arguments, and older drivers have it too. */
        if (strcmp(symbols[i][0], "cuEventElapsedTime") == 0)
            continue;
        if (strcmp(symbols[i][0], symbols[i][1]) != 0) {
            printf("the library looks up %s, but cuda.h says %s\n", symbols[i][0], symbols[i][1]);
            wrong++;
        }
    }
    return wrong != 0;
}

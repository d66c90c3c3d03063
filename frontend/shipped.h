/* The files of kernels/, which the build copies into the library, so that every way of installing
 * tilec has them. They lie in a folder of their own, which is on no disk. */
#ifndef FRONTEND_SHIPPED_H
#define FRONTEND_SHIPPED_H

#include <stdint.h>

#define SHIPPED_FOLDER "<tilec>/"

typedef struct {
    const char *path, *text;
    uint32_t size;
} ShippedFile;

typedef struct {
    const char *name;
    const ShippedFile *file;
} ShippedKernel;

/* Each is sorted by its first field, and ends with a row of zeros. */
extern const ShippedFile shipped_files[];
extern const ShippedKernel shipped_kernels[];

#endif

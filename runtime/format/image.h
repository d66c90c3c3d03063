/* The file around a description: PTX text or a cubin. In PTX, a comment opens each entry, so that
 * one can be cut out without parsing the rest:
 *
 *     .version 8.4 ...                        the preamble
 *     // tilec entry softmax_0: ...           then each entry
 *     // tilec description: ...               and last the byte array
 *
 * A file for several targets is one such file after another, each a *part*. */
#ifndef RUNTIME_FORMAT_IMAGE_H
#define RUNTIME_FORMAT_IMAGE_H

#include "runtime/format/description.h"

typedef enum { IMAGE_SOURCE, IMAGE_PTX, IMAGE_CUBIN } ImageKind;

/* What some code can run on. */
typedef struct {
    char name[16];
    int capability;
    Reach reach;
} Arch;

bool arch_runs_on(const Arch *arch, int capability);

enum { MAX_PARTS = 15 };

typedef struct Image Image;
struct Image {
    ImageKind kind;
    const char *bytes; /* followed by a NUL */
    size_t size;
    Arch arch;
    Description description;
    Image *next; /* part of the same file */
};

/* By the first bytes; the name counts only if it ends in .ptx or .cubin. */
ImageKind image_kind(const char *name, const char *bytes, size_t size);
/* Fills in the rest of a compiled image from its kind and bytes, or fails with FAILURE_SOURCE.
 * It becomes the file's first part. All parts have the same kernels and parameters. */
void read_image(Context *c, Image *image);

/* The preamble and one entry. Its lines after the `preamble_lines` are `skipped_lines` earlier than
 * in the module. */
typedef struct {
    const char *text;
    int preamble_lines, skipped_lines;
} Excerpt;

Excerpt cut_entry(Context *c, const Image *image, const char *name);
int count_lines(const char *text, size_t size);

void write_entry(Text *out, const Signature *signature, const Entry *entry);
void write_description(Text *out, Text description);

#endif

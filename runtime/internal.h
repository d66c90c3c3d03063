/* What the command and the Python package need beyond tilec.h. It is not installed, and the
 * libraries do not export it: link the object libraries. */
#ifndef RUNTIME_INTERNAL_H
#define RUNTIME_INTERNAL_H

#include "runtime/tilec.h"
#include "support/arena.h"
#include "support/source.h"

bool module_is_source(const TileModule *module);
/* How many of its first notes are warnings about the source. */
size_t module_warning_count(const TileModule *module);
/* The kernels, their signatures, variants and entries, as whole lines for people. The caller frees
 * it; NULL on failure. */
char *module_describe(TileModule *module, TileError *error);

/* The bytes that the module was opened from, and what they import. The module owns both. */
const char *module_contents(const TileModule *module, size_t *size, Imports *imports);
/* tile_module_open_memory(), with `imports` in place of the file system unless they are NULL. */
TileModule *module_open_with(const void *data, size_t size, const char *name,
                             const TileOptions *options, const Imports *imports, TileError *error);
/* The path and the text of the file that has tile_shipped_kernel_name(index). */
const char *shipped_kernel_file(size_t index, const char **text);

/* What gives a static parameter or a `const` its value, as written and with no NUL after it. NULL
 * if each call has its own. */
const char *kernel_formula(const TileKernel *kernel, const char *name, size_t *length);

/* The name of the kernel that this one was derived from in source, or NULL. */
const char *kernel_origin(const TileKernel *kernel);

/* ---- Compiling ahead of time ---- */

typedef struct {
    int count;
    const char *names[16];
} Arches;

/* Reads a list such as "sm_90a,sm_80", and puts it in the order that a module's parts have. */
TileStatus read_arches(const char *list, Arches *arches, TileError *error);

typedef struct {
    const char *kernel; /* NULL for all of them */
    bool emit_ir;       /* the text is the optimised IR of each variant, not PTX */
    bool report;
    const char *print_after; /* with `emit_ir`: each entry's IR after this pass of the back end */
    const char *const *disabled; /* the names of optimisations */
    int disabled_count;
    const char *arch;           /* a target's name, in place of the module's */
    const TileKernel *gradient; /* to compile as well, or NULL */
} BuildOptions;

typedef struct {
    const char *name; /* of the .entry */
    const char *kernel;
    const char *statics; /* "T=bf16 TS=4096"; may be empty */
    const char *facts;   /* what it assumes, in words */
    const char *report;  /* what the compiler chose: whole lines; NULL unless asked for */
    const char *file;    /* where the kernel is written */
    int line;
    int first_ptx_line;
} BuiltEntry;

typedef struct {
    const char *arch, *caveat; /* the second is about that target's speed, or NULL */
    char *text;                /* ends in NUL */
    size_t size;
    const char *warnings; /* whole lines, about calls that have no entry; or NULL */
    bool uses_tensor_cores;
    int entry_count;
    BuiltEntry *entries;
    Arena arena;
} Build;

/* Compiles every variant of a module that was opened from source, for the arch of its options (by
 * default sm_90). Release `build` whether or not it succeeds; it does not depend on the module. */
TileStatus module_build(TileModule *module, const BuildOptions *options, Build *build,
                        TileError *error);
/* The entry that holds this line of the text, counted from 1; NULL if there is none. */
const BuiltEntry *build_entry_at(const Build *build, int ptx_line);
void build_release(Build *build);

/* ---- The driver and its GPUs ---- */

typedef struct {
    char name[128];
    int capability;     /* 10 * major + minor */
    const char *arch;   /* the best target for it, or NULL if it is too old */
    const char *caveat; /* about that target's speed, or NULL */
    int sm_count, shared_per_block;
    size_t memory_bytes;
} DeviceInfo;

/* 1000 * major + 10 * minor of the newest CUDA that the driver supports. It needs no GPU. */
TileStatus driver_version(int *version, TileError *error);
TileStatus device_info(int device, DeviceInfo *info, TileError *error);

/* The GPU that holds or has pinned this address; -1 for pageable host memory. */
TileStatus memory_device(const void *data, int *device, TileError *error);

/* ---- Streams. `device` says whose default stream is meant, and may be -1. ---- */

bool stream_is_captured(void *stream);
/* Work that comes to `later` from now on waits for what `earlier` has now. This does nothing if
 * just one of the two is being captured. */
TileStatus stream_follow(void *later, void *earlier, int device, TileError *error);
/* Waits for the stream, and leaves failed asserts for tile_synchronize(). */
TileStatus stream_drain(void *stream, int device, TileError *error);
/* Marks the present end of the stream. */
TileStatus event_record(void *stream, int device, void **event, TileError *error);
/* False while the work before the event is still running. */
bool event_release_if_passed(void *event);

/* ---- Timing ---- */

typedef struct {
    double seconds;    /* median device time of one launch */
    double bytes;      /* of the arrays; an `inout` one counts twice */
    double copy_speed; /* bytes read plus written a second, by a copy kernel in the same run */
    int replays;       /* of a CUDA graph, over which the median is taken */
    int launches;      /* in that graph */
    int sets;          /* of scratch arrays that they rotate through, to defeat the cache */
    char statics[256]; /* the variant, as "T=bf16 TS=4096" */
} Benchmark;

/* Times what tile_launch() would run, on scratch copies of the device arrays in `args`. */
TileStatus kernel_benchmark(TileKernel *kernel, const TileArg *args, size_t count,
                            Benchmark *result, TileError *error);

#endif

/* tilec: compile tile kernels, and run them on a GPU or on the CPU interpreter.
 *
 *     TileError error;
 *     TileModule *module = tile_module_open("softmax.ptx", NULL, &error);
 *     TileKernel *softmax = module ? tile_module_kernel(module, "softmax", &error) : NULL;
 *     TileArg args[] = {tile_array_2d(in, TILE_E4M3, rows, cols),
 *                       tile_array_2d(out, TILE_E4M3, rows, cols)};
 *     if (!softmax || tile_launch(softmax, args, 2, stream, &error) != TILE_OK ||
 *         tile_synchronize(module, stream, &error) != TILE_OK)
 *         fprintf(stderr, "%s\n", error.message);
 *     tile_module_close(module);
 *
 * No function exits, aborts or prints. One that can fail takes an `error` last, which may be NULL.
 * Any thread may call any function, and is left with the CUDA context that it had. A `stream` is a
 * CUstream or cudaStream_t, and NULL is the default stream. The CUDA driver is opened on first use;
 * the environment variable TILE_CUDA_DRIVER names another library in its place. */
#ifndef TILEC_H
#define TILEC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifdef __GNUC__
#define TILE_API __attribute__((visibility("default")))
#else
#define TILE_API
#endif

/* The library's release, as "MAJOR.MINOR.PATCH". */
TILE_API const char *tile_version(void);

/* ---- Errors ---- */

/* Later releases may add codes. */
typedef enum {
    TILE_OK = 0,
    TILE_ERROR_USAGE = 1,          /* the call itself is wrong: a null handle, a bad option */
    TILE_ERROR_FILE = 2,           /* a file cannot be read */
    TILE_ERROR_COMPILE = 3,        /* the source is wrong, or its tiles do not fit the target */
    TILE_ERROR_MODULE = 4,         /* a compiled module is damaged, foreign, or of a newer format */
    TILE_ERROR_NOT_FOUND = 5,      /* no kernel or static parameter has that name or value */
    TILE_ERROR_ARGUMENT = 6,       /* the arguments do not fit the kernel */
    TILE_ERROR_ASSERT = 7,         /* an `assert` in a kernel failed */
    TILE_ERROR_NO_DRIVER = 8,      /* there is no CUDA driver library */
    TILE_ERROR_NO_GPU = 9,         /* the driver sees no GPU, or not the one asked for */
    TILE_ERROR_FORKED = 10,        /* this process was forked after CUDA started */
    TILE_ERROR_ARCH = 11,          /* the module is for another GPU */
    TILE_ERROR_OLD_DRIVER = 12,    /* the driver is too old for the module or the library */
    TILE_ERROR_JIT = 13,           /* the driver rejected the module's code */
    TILE_ERROR_SHARED_LIMIT = 14,  /* the kernel needs more shared memory than the GPU has */
    TILE_ERROR_THREAD_LIMIT = 15,  /* ... more threads in a block */
    TILE_ERROR_GRID_LIMIT = 16,    /* ... a larger cluster or grid */
    TILE_ERROR_FAULT = 17,         /* the GPU faulted during the work that was waited for */
    TILE_ERROR_EARLIER_FAULT = 18, /* earlier work left a fault in the context */
    TILE_ERROR_DRIVER = 19,        /* any other failure of a driver call */
    TILE_ERROR_HOST_MEMORY = 20,
    TILE_ERROR_DEVICE_MEMORY = 21,
    TILE_ERROR_CANCELLED = 22, /* a callback asked to stop */
    TILE_ERROR_INTERNAL = 23   /* a bug in tilec */
} TileStatus;

/* Needs no initialising: a call that succeeds sets `code` to TILE_OK and empties `message`. */
typedef struct {
    TileStatus code;
    int32_t driver_code; /* the CUresult, or 0 */
    uint64_t reserved[7];
    char message[8128]; /* UTF-8 lines, no newline at the end; if it is cut, it says so */
} TileError;

/* "TILE_ERROR_ARGUMENT" and so on; never NULL. */
TILE_API const char *tile_status_name(TileStatus status);

/* ---- Arguments ---- */

typedef enum {
    TILE_NO_TYPE = 0,
    TILE_BOOL = 1,
    TILE_I8 = 2,
    TILE_U8 = 3,
    TILE_I16 = 4,
    TILE_U16 = 5,
    TILE_I32 = 6,
    TILE_U32 = 7,
    TILE_I64 = 8,
    TILE_U64 = 9,
    TILE_F32 = 10,
    TILE_F16 = 11,
    TILE_BF16 = 12,
    TILE_E4M3 = 13,
    TILE_E5M2 = 14,
    /* Arrays of these three have two elements in each byte. The element at index 0 is the low half
     * of the byte at `data`; extents and strides count elements, as for any type. */
    TILE_I4 = 15,
    TILE_U4 = 16,
    TILE_E2M1 = 17,
    TILE_E8M0 = 18,
    TILE_F64 = 19
} TileType;

/* The type's name in the language, and its size: in bytes, rounded up, and in bits. NULL and 0 if
 * it is not a type. */
TILE_API const char *tile_type_name(TileType type);
TILE_API size_t tile_type_size(TileType type);
TILE_API size_t tile_type_bits(TileType type);

typedef enum {
    TILE_ARG_NONE = 0, /* not given */
    TILE_ARG_ARRAY = 1,
    TILE_ARG_INT = 2,
    TILE_ARG_UINT = 3,
    TILE_ARG_FLOAT = 4,
    TILE_ARG_LIST = 5 /* of arrays: `data` points to extents[0] TileArgs */
} TileArgKind;

enum { TILE_MAX_RANK = 6, TILE_MAX_PARAMS = 64, TILE_MAX_LIST = 1 << 20 };

/* One argument; all zeros is "not given". A number takes its parameter's type: an integer must fit
 * it (0 or 1 for a bool), and a float is rounded, but is refused for an integer parameter. */
typedef struct {
    TileArgKind kind;
    TileType type; /* of an array's elements */
    int32_t rank;
    uint32_t reserved[5]; /* must be 0 */
    union {
        void *data; /* the element at index 0 */
        int64_t i;
        uint64_t u;
        double f;
    } value;
    int64_t extents[TILE_MAX_RANK];
    int64_t strides[TILE_MAX_RANK]; /* in elements; may be 0 or negative */
} TileArg;

static inline TileArg tile_none(void)
{
    TileArg arg;
    memset(&arg, 0, sizeof arg);
    return arg;
}

static inline TileArg tile_int(int64_t value)
{
    TileArg arg = tile_none();
    arg.kind = TILE_ARG_INT;
    arg.value.i = value;
    return arg;
}

static inline TileArg tile_uint(uint64_t value)
{
    TileArg arg = tile_none();
    arg.kind = TILE_ARG_UINT;
    arg.value.u = value;
    return arg;
}

static inline TileArg tile_float(double value)
{
    TileArg arg = tile_none();
    arg.kind = TILE_ARG_FLOAT;
    arg.value.f = value;
    return arg;
}

/* With NULL for `strides`, the array is dense and its last axis changes fastest. */
static inline TileArg tile_array(const void *data, TileType type, int rank, const int64_t *extents,
                                 const int64_t *strides)
{
    TileArg arg = tile_none();
    uint64_t dense = 1;
    arg.kind = TILE_ARG_ARRAY;
    arg.type = type;
    arg.rank = rank;
    memcpy(&arg.value.data, &data, sizeof data);
    for (int axis = rank <= TILE_MAX_RANK ? rank : 0; axis > 0; axis--) {
        arg.extents[axis - 1] = extents[axis - 1];
        arg.strides[axis - 1] = strides ? strides[axis - 1] : (int64_t)dense;
        dense *= (uint64_t)extents[axis - 1];
    }
    return arg;
}

static inline TileArg tile_array_1d(const void *data, TileType type, int64_t count)
{
    return tile_array(data, type, 1, &count, NULL);
}

static inline TileArg tile_array_2d(const void *data, TileType type, int64_t rows, int64_t columns)
{
    const int64_t extents[] = {rows, columns};
    return tile_array(data, type, 2, extents, NULL);
}

/* A list of `count` arrays. Their TileArgs need last only as long as the call that is given it. */
static inline TileArg tile_list(const TileArg *arrays, size_t count)
{
    TileArg arg = tile_none();
    arg.kind = TILE_ARG_LIST;
    memcpy(&arg.value.data, (const void *)&arrays, sizeof arg.value.data);
    arg.extents[0] = (int64_t)count;
    return arg;
}

/* ---- Modules ---- */

typedef struct TileModule TileModule;
typedef struct TileKernel TileKernel;

/* Zero the struct, then set `size` to its sizeof. The strings are copied. */
typedef struct {
    size_t size;
    /* Each is "NAME=VALUE[,VALUE...]", as for -D. Of a compiled module, they select variants. */
    const char *const *defines;
    size_t define_count;
    /* The rest is for source. */
    const char *arch; /* a target, such as "sm_90a"; NULL takes the best for each GPU */
    uint64_t flags;
    /* As for -I: the folders in which an import is sought if it is not beside its importer. */
    const char *const *import_dirs;
    size_t import_dir_count;
} TileOptions;

enum {
    TILE_LINEINFO = 1,  /* source lines for profilers */
    TILE_COLOR = 2,     /* compile errors carry terminal escapes */
    TILE_STRICT_FP = 4, /* no rewrite may change a float's value */
    /* An output's bits do not depend on the batch round it, on how arrays lie in memory, or on the
     * number of SMs. A compiled module is refused unless it was compiled so. */
    TILE_REPRODUCIBLE = 8,
    /* On sm_120f, tensor cores apply MXFP8, MXFP4 and NVFP4 scales. No card has yet run such code.
     */
    TILE_NATIVE_SCALES = 16
};

/* Opens source, or PTX or a cubin that tilec wrote, told apart by their contents; needs no GPU.
 * Source is parsed now, and a kernel's body is checked when it first runs. `options` may be NULL.
 * Returns NULL on failure. */
TILE_API TileModule *tile_module_open(const char *path, const TileOptions *options,
                                      TileError *error);
/* The same from `size` bytes, which are copied. `name` stands for the path, in messages and for
 * imports; it may be NULL. */
TILE_API TileModule *tile_module_open_memory(const void *data, size_t size, const char *name,
                                             const TileOptions *options, TileError *error);
/* The same for the file that has the shipped kernel of this name. The library holds those files. */
TILE_API TileModule *tile_module_open_shipped(const char *name, const TileOptions *options,
                                              TileError *error);
/* The name of each shipped kernel, in alphabetical order; NULL past the last. */
TILE_API const char *tile_shipped_kernel_name(size_t index);
/* Waits for the module's launches, then frees it and its kernels. No other thread may be using it,
 * and CUDA graphs that hold its launches must be destroyed first. NULL is allowed. */
TILE_API void tile_module_close(TileModule *module);

/* The name of each kernel, in written order; NULL past the last. */
TILE_API const char *tile_module_kernel_name(const TileModule *module, size_t index);
/* The kernel of that name or, for NULL, the only one. The module owns it. NULL on failure. */
TILE_API TileKernel *tile_module_kernel(TileModule *module, const char *name, TileError *error);

/* What has been found that is no error, oldest first; NULL past the last. Opening source gives its
 * warnings, each "FILE:LINE:COLUMN: warning: ...". The rest cost speed: an entry of a compiled
 * module that is too large for the GPU, an `auto` value that it lacks, or tuning that does not
 * apply. */
TILE_API const char *tile_module_note(const TileModule *module, size_t index);

/* ---- Kernels ---- */

typedef enum {
    TILE_PARAM_SCALAR = 0,
    TILE_PARAM_IN = 1,
    TILE_PARAM_OUT = 2,
    TILE_PARAM_INOUT = 3
} TileParamKind;

/* The library owns these, and later releases may add fields at the end. */
typedef struct {
    const char *name;
    TileParamKind kind;
    TileType type; /* TILE_NO_TYPE if it depends on the variant */
    int32_t rank;
    bool optional;                      /* an array `= none`, or a scalar with a default */
    const char *extents[TILE_MAX_RANK]; /* as written, such as "cdiv(n, 128)" */
    bool batched;     /* the first extent is the product of any number of leading axes */
    const char *list; /* NULL, or a list's length as written; the rest describes its members */
} TileParam;

typedef struct {
    const char *name;
    const char *values; /* what a define has set it to, or NULL */
} TileStatic;

TILE_API const char *tile_kernel_name(const TileKernel *kernel);
/* Each parameter and each static parameter, in written order; NULL past the last. */
TILE_API const TileParam *tile_kernel_param(const TileKernel *kernel, size_t index);
TILE_API const TileStatic *tile_kernel_static(const TileKernel *kernel, size_t index);

/* The same kernel with more defines, each "NAME=VALUE[,VALUE...]"; `kernel` is unchanged. The
 * module owns the result, and gives the same handle for the same values. NULL on failure. */
TILE_API TileKernel *tile_kernel_fix(TileKernel *kernel, const char *const *defines, size_t count,
                                     TileError *error);

/* The kernel that works out the gradients of `count` parameters, which are float arrays that this
 * one only reads, or float scalars. It takes `d_NAME` in place of each float `out` array, and after
 * each float `inout` one; last come the `out` arrays `d_NAME`, in the order of `names`. It keeps
 * the defines. The module owns it, and gives the same handle for the same names. A compiled module
 * has those that it was compiled with. NULL on failure. */
TILE_API TileKernel *tile_kernel_grad(TileKernel *kernel, const char *const *names, size_t count,
                                      TileError *error);

/* The functions below take arguments in the order of the parameters. `count` may stop short of
 * optional ones. */

/* Describes the `out` arrays that are not given and not optional: each becomes a dense array with
 * a null `data`, of the type and extents that a launch will want. Here `count` must reach them.
 * It reads no pointer and no stride, and needs no GPU. A missing list gets only its length; pass a
 * list of that many tile_none(), and those are described in place. */
TILE_API TileStatus tile_kernel_infer(TileKernel *kernel, TileArg *args, size_t count,
                                      TileError *error);

/* Checks the arguments, picks a variant, compiles and loads it if that is still to do, and queues
 * it on `stream`. The context is the stream's; for the default stream it is the current one or,
 * with none or one on another GPU than the arrays, the primary context of the arrays' GPU. A launch
 * can be captured in a CUDA graph, the first one too. */
TILE_API TileStatus tile_launch(TileKernel *kernel, const TileArg *args, size_t count, void *stream,
                                TileError *error);
/* Waits for the work on `stream`, and reports a fault, or the first failed `assert` of the module's
 * kernels that is not yet reported. `module` may be NULL. */
TILE_API TileStatus tile_synchronize(TileModule *module, void *stream, TileError *error);

/* Gets each line that a kernel prints, with no newline. */
typedef void TilePrinter(void *user, const char *line);

/* Runs a kernel that was opened from source on arrays in host memory, with the interpreter.
 * `print` may be NULL. */
TILE_API TileStatus tile_interpret(TileKernel *kernel, const TileArg *args, size_t count,
                                   TilePrinter *print, void *user, TileError *error);

/* Returns false to stop. */
typedef bool TilePoll(void *user);

/* tile_interpret(), which calls `keep_going` on this thread about every 20 ms. If that stops it, it
 * returns TILE_ERROR_CANCELLED, and the arrays keep what has been written so far. */
TILE_API TileStatus tile_interpret_while(TileKernel *kernel, const TileArg *args, size_t count,
                                         TilePrinter *print, TilePoll *keep_going, void *user,
                                         TileError *error);

enum { TILE_NO_DEVICE = -1 };

/* Later releases may add fields at the end. */
typedef struct {
    const char *plan; /* whole lines for people; the wording may change in any release */
    const char *ptx;  /* a module with that one entry; NULL for a cubin */
} TileExplanation;

/* Describes the entry that a launch with these arguments gets on GPU number `device`, and launches
 * nothing. With TILE_NO_DEVICE it needs no driver, and answers for the module's `arch` or else for
 * sm_90. No array is read, so they may be in any memory. One with a null `data`, and an `out` array
 * that is not given, stand for new allocations. Release the result with free(). NULL on failure. */
TILE_API TileExplanation *tile_kernel_explain(TileKernel *kernel, const TileArg *args, size_t count,
                                              int device, TileError *error);

/* One variant's outcome in tuning. Later releases may add fields at the end. */
typedef struct {
    size_t index, count;
    const char *statics; /* "T=bf16 BM=128" */
    TileStatus status;   /* TILE_ERROR_ARGUMENT if it is not for these arguments */
    const char *skipped; /* why, or NULL if it was timed */
    double seconds;      /* of one launch, on the device */
} TileTrial;

/* Returns false to stop, with TILE_ERROR_CANCELLED. `trial` lasts until it returns. */
typedef bool TileTrialObserver(void *user, const TileTrial *trial);

/* Waits for `stream`, then times each variant that fits, on scratch copies of the arrays. Returns
 * the kernel with the fastest one's values fixed, for the static parameters in which variants
 * differ; NULL on failure. `observe` may be NULL. A stream that is being captured is refused. */
TILE_API TileKernel *tile_kernel_tune(TileKernel *kernel, const TileArg *args, size_t count,
                                      void *stream, TileTrialObserver *observe, void *user,
                                      TileError *error);

/* Adds what tuning has measured of this kernel, through any of its handles, to a tuning file. The
 * file is made if need be, and is replaced whole or not at all. */
TILE_API TileStatus tile_kernel_save_tuning(const TileKernel *kernel, const char *path,
                                            TileError *error);
/* From now on, a call that the file has a record for gets the recorded choice. If the file is
 * damaged, this fails with TILE_ERROR_FILE and changes nothing. Records of another source, release
 * or card are left out, with a note. */
TILE_API TileStatus tile_module_load_tuning(TileModule *module, const char *path, TileError *error);

/* Compiles and loads, on several threads, the entries that so many `calls` would get on GPU number
 * `device`, so that launching them later compiles nothing. `args` holds `count` arguments for each
 * call in turn, which are taken as by tile_kernel_explain(). Nothing is launched. */
TILE_API TileStatus tile_kernel_prepare(TileKernel *kernel, const TileArg *args, size_t count,
                                        size_t calls, int device, TileError *error);

/* ---- Sequences ---- */

/* Launches that are recorded once, and replayed as one. A replay does what tile_launch() would do
 * with each in turn. The caller keeps their modules open and their arrays allocated from the first
 * use of the sequence until its last replay has ended. */
typedef struct TileSequence TileSequence;

/* An empty sequence, which the caller frees; needs no GPU. NULL on failure. */
TILE_API TileSequence *tile_sequence_new(TileError *error);
/* Replays that are queued, or captured in the caller's graphs, are not affected. No other thread
 * may be using it; its modules may be closed already. NULL is allowed. */
TILE_API void tile_sequence_free(TileSequence *sequence);

/* Checks a launch, and records it at the end. `args` is copied, so every replay has these numbers
 * and addresses. A sequence that is prepared takes no more, and a failure records nothing. */
TILE_API TileStatus tile_sequence_add(TileSequence *sequence, TileKernel *kernel,
                                      const TileArg *args, size_t count, TileError *error);
/* Does all that the first replay would otherwise do, and runs nothing: it checks the arrays'
 * memory, compiles the entries on several threads, and makes the graph. From then on the sequence
 * belongs to the context that its first launch would have on `stream`. */
TILE_API TileStatus tile_sequence_prepare(TileSequence *sequence, void *stream, TileError *error);
/* Queues a replay on any stream of that context, which may be being captured. If an `assert` has
 * failed in one of its modules and is not yet reported, it reports that and queues nothing. */
TILE_API TileStatus tile_sequence_launch(TileSequence *sequence, void *stream, TileError *error);
/* tile_synchronize(), for all of the sequence's modules. */
TILE_API TileStatus tile_sequence_synchronize(TileSequence *sequence, void *stream,
                                              TileError *error);
/* tile_kernel_explain() for one launch of a prepared sequence, counted from 0. Its plan says how it
 * overlaps its neighbours. */
TILE_API TileExplanation *tile_sequence_explain(TileSequence *sequence, size_t index,
                                                TileError *error);

/* ---- The GPU, for programs with no other CUDA code ---- */

/* Sets `count` to the number of GPUs. Where there is none it is 0, and the status says why. */
TILE_API TileStatus tile_device_count(int *count, TileError *error);
/* Zeroed memory on GPU number `device`; never NULL on success, even for a `size` of 0. */
TILE_API void *tile_device_alloc(int device, size_t size, TileError *error);
/* NULL is allowed. */
TILE_API TileStatus tile_device_free(void *data, TileError *error);
/* Both copies follow the work on the default stream, and are complete when they return. */
TILE_API TileStatus tile_copy_to_device(void *device_data, const void *host_data, size_t size,
                                        TileError *error);
TILE_API TileStatus tile_copy_to_host(void *host_data, const void *device_data, size_t size,
                                      TileError *error);

typedef enum {
    TILE_FUNCTION_REGISTERS = 1,    /* of a thread */
    TILE_FUNCTION_SHARED_BYTES = 2, /* static shared memory of a block */
    TILE_FUNCTION_LOCAL_BYTES = 3,  /* of a thread: spills and stack */
    TILE_FUNCTION_MAX_THREADS = 4,
    TILE_FUNCTION_ARCH = 5 /* that the machine code is for: 90 for sm_90 */
} TileFunctionProperty;

/* Asks the driver about a caller's own CUfunction or CUkernel, whichever it is. A CUkernel is asked
 * about the current context's GPU, or GPU 0. On failure `value` is left as it was. */
TILE_API TileStatus tile_function_query(void *function, TileFunctionProperty property, int *value,
                                        TileError *error);

#ifdef __cplusplus
}
#endif

#endif

/* What lies behind the two public handles.
 *
 *     TileModule ─┬─ TileKernel ── VariantList ── KernelVariant ── Loaded
 *                 └─ ContextState, one for each context it ran in ◀──┘
 *
 * All of it lives in the module's `store`, is added to under the module's lock, and never changes
 * once it is linked in. The lists' heads are atomic, so finding things takes no lock. */
#ifndef RUNTIME_MODULE_H
#define RUNTIME_MODULE_H

#include "runtime/cuda/device.h"
#include "runtime/cuda/launch_cache.h"
#include "runtime/format/image.h"

#include <pthread.h>
#include <stdatomic.h>

/* Where there is no GPU to ask. More than 1, so that a grid of num_sms has several blocks. */
enum { HOST_NUM_SMS = 4 };

typedef struct {
    int count;
    Define *items;
} Defines;

typedef struct ContextState ContextState;
struct ContextState {
    ContextState *next;
    CUcontext context;
    unsigned long long id; /* the context's */
    int device;
    Limits limits;
    CUmodule cubin; /* a cubin is loaded whole */
    Loaded *all;
    _Atomic(Loaded *) asserting;
    _Atomic(const char *) last_kernel;
};

/* An entry in one context. With no function, it records that the GPU is too small for the entry. */
struct Loaded {
    Loaded *next_of_variant, *next_of_context, *next_asserting;
    ContextState *state;
    const Signature *signature;
    const Entry *entry;
    CUmodule module; /* NULL if it is the state's cubin */
    CUfunction function;
    int64_t max_clusters; /* for a resident entry; else 0 */
    AssertRecord *record; /* mapped host memory, if the entry has a use for it */
    CUdeviceptr record_on_device;
};

/* Variants in launch order. From source there is a list for each choice of open static parameters
 * and optional arrays that calls have made. */
typedef struct VariantList VariantList;
struct VariantList {
    VariantList *next;
    uint64_t floats; /* which scalars were passed as floats, if an open type could come of that */
    int count;
    KernelVariant **items;
};

struct TileKernel {
    TileModule *module;
    TileKernel *next_fixed;
    int index; /* in the program or the description */
    const char *name;
    int param_count, static_count;
    TileParam *params;
    TileStatic *statics;
    Defines defines;
    _Atomic(VariantList *) lists;
    _Atomic uint64_t deciding_scalars; /* bit i: parameter i can change the variant or the grid */
    _Atomic(LaunchCache *) cache;
};

struct TileModule {
    pthread_mutex_t lock;
    Context store;
    char *file; /* the bytes of `image` */
    const char *name;
    Image image;
    const Program *program; /* NULL unless it is source */
    const Target *target;   /* NULL for the best */
    uint64_t flags;
    Defines defines;
    int kernel_count;
    TileKernel *kernels, *fixed;
    _Atomic(ContextState *) states;
};

/* attempt() in the module's store, whose lock the caller holds. A failure leaves nothing in it. */
TileStatus module_attempt(TileModule *module, void (*body)(Context *, void *), void *data,
                          TileError *error);

/* ---- kernel.c ---- */

/* `base`, and then each "NAME=VALUES" of `texts`, which check_defines() has passed. */
Defines add_defines(Context *c, Defines base, const char *const *texts, size_t count);
TileStatus check_defines(const char *const *texts, size_t count, TileError *error);
/* A kernel of a compiled module is left with no list if the defines select no variant. */
void init_kernel(Context *c, TileKernel *kernel, TileModule *module, int index, Defines defines);
/* An error if that is so. */
TileStatus check_selection(const TileKernel *kernel, TileError *error);
/* tile_kernel_fix(), without the kernel's name before a message. */
TileStatus fix_kernel(TileKernel *kernel, const char *const *defines, size_t count,
                      TileKernel **fixed, TileError *error);
/* -1 if there is none. */
int find_static(const TileKernel *kernel, const char *name);

/* ---- bind/choose.c ---- */

typedef struct {
    const VariantList *list;
    KernelVariant *variant;
    Call call;
} Choice;

/* The first variant that the arguments fit, with them bound to it. */
TileStatus choose_variant(TileKernel *kernel, Arguments *arguments, int num_sms, Choice *choice,
                          TileError *error);
void add_variant_list(TileKernel *kernel, VariantList *list);
/* list_variants() with the kernel's defines, for signatures that the host can run. */
Variants list_source_variants(Context *c, const TileKernel *kernel, const Argument *args);

/* ---- bind/mismatch.c ---- */

/* Says why none of these variants fits, and what would. */
TileStatus explain_mismatch(KernelVariant *const *variants, int count, Arguments *arguments,
                            int num_sms, TileError *error);
TileStatus report_assert(const char *kernel, const AssertSite *site, const int64_t block[3],
                         TileError *error);

/* ---- compile/ahead.c ---- */

/* compile_entry() under a name made of the kernel's and `number`, for an entry that a launch can
 * pass its parameters to. */
Entry *compile_numbered(Context *c, const Function *f, const Facts *facts, int number,
                        const BackendOptions *options);

/* ---- cuda/context_state.c ---- */

/* Checks the arrays' pointers, and enters the context that a launch on `stream` runs in. */
TileStatus enter_for_arguments(ContextGuard *guard, TileKernel *kernel, Arguments *arguments,
                               void *stream, TileError *error);
/* NULL if the module has not run in that context. */
ContextState *find_state(TileModule *module, unsigned long long context_id);
TileStatus need_state(TileModule *module, const ContextGuard *guard, ContextState **state,
                      TileError *error);
/* Reports a failed `assert` once. The state's context must be alive. */
TileStatus collect_asserts(ContextState *state, TileError *error);
/* Waits for a stream of the current context, and collects the module's asserts there. */
TileStatus wait_for_stream(TileModule *module, void *stream, TileError *error);
/* Waits for the state's work and gives back all that it holds, if its context is still there. */
void close_state(ContextState *state);

/* ---- cuda/load.c ---- */

/* The entry for this call, compiled and loaded if need be. The state's context is current. */
TileStatus find_entry(TileKernel *kernel, ContextState *state, const Choice *choice,
                      const Arguments *arguments, const Loaded **found, TileError *error);
void unload(Loaded *loaded);

/* ---- cuda/launch.c ---- */

/* tile_launch(), without the kernel's name before a message. */
TileStatus launch_kernel(TileKernel *kernel, const TileArg *args, size_t count, void *stream,
                         TileError *error);

#endif

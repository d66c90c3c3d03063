/* What lies behind the two public handles.
 *
 *     TileModule ─┬─ TileKernel ── VariantList ── KernelVariant
 *                 └─ ContextState, for each context that it has run in ── Loaded, for each entry
 *
 * All of it lives in the module's `store`, is added to under the module's lock, and never changes
 * once it is linked in. Linking is an atomic store, so finding things takes no lock. */
#ifndef RUNTIME_MODULE_H
#define RUNTIME_MODULE_H

#include "runtime/cuda/code_cache.h"
#include "runtime/cuda/device.h"
#include "runtime/cuda/launch_cache.h"
#include "runtime/format/image.h"
#include "runtime/hash_table.h"
#include "runtime/locks.h"

#include <stdatomic.h>

/* Where there is no GPU to ask. More than 1, so that a grid of num_sms has several blocks. */
enum { HOST_NUM_SMS = 4 };
enum { RECENT_LISTS = 16 };

typedef struct {
    int count;
    Define *items;
} Defines;

typedef struct Workspace Workspace;

typedef struct ContextState ContextState;
struct ContextState {
    ContextState *next;
    CUcontext context;
    unsigned long long id; /* the context's */
    int device;
    Limits limits;
    SharedCode *cubin; /* a cubin is loaded whole */
    HashTable loaded;  /* by entry or, from source, by variant and facts */
    Loaded *all;
    _Atomic(Loaded *) asserting;
    _Atomic(Workspace *) stream_workspaces, graph_workspaces, stream_tables, graph_tables;
    uint64_t table_uses;
    _Atomic(const char *) last_kernel;
};

/* An entry in one context. */
struct Loaded {
    Loaded *next_of_context, *next_asserting;
    ContextState *state;
    const Signature *signature;
    const Entry *entry;
    const char *misfit; /* if the GPU is too small for it: why. Then all that follows is zero. */
    int cluster_limit;  /* that it was compiled under, from source */
    SharedCode *code;   /* NULL if it is the state's cubin */
    CUfunction function;
    int64_t max_clusters; /* for a resident entry; else 0 */
    AssertRecord *record; /* mapped host memory, if the entry has a use for it */
    CUdeviceptr record_on_device;
};

/* Variants in launch order. From source there is a list for each choice of open static parameters
 * and optional arrays that calls have made. */
typedef struct {
    uint64_t floats; /* which scalars were passed as floats, if an open type could come of that */
    int count;
    KernelVariant **items;
} VariantList;

typedef struct Note Note;
struct Note {
    _Atomic(Note *) next;
    const char *text;
};

/* An `auto` static parameter that no define has fixed. */
typedef struct {
    const char *name;
    Ladder ladder;
} Auto;

typedef struct Settled Settled;
typedef struct DerivedKernel DerivedKernel;

struct TileKernel {
    TileModule *module;
    int index; /* in the program or the description; gradients from source come after those */
    const KernelOutline *outline; /* NULL unless it is source */
    const char *name;
    int param_count, static_count;
    TileParam *params;
    TileStatic *statics;
    Defines defines;
    int auto_count;
    Auto *autos;
    const Image *part;           /* of a compiled module, from which what follows is taken */
    TileKernel *for_part;        /* if it has several: a chain of handles, one for each */
    const VariantList *compiled; /* of a compiled module, unless the defines select no variant */
    /* If they set `auto` values of one: the variants that they select but for those, and of each
     * whether it has those values too. */
    const VariantList *fallbacks;
    const bool *is_as_asked;
    HashTable lists; /* from source: all of them, by their static values */
    _Atomic(const VariantList *) recent[RECENT_LISTS]; /* a ring of those that calls try first */
    _Atomic unsigned recent_count;
    _Atomic uint64_t deciding_scalars; /* bit i: parameter i can change the variant or the grid */
    _Atomic(const Settled *) settled;  /* for each target, under --reproducible */
    _Atomic(LaunchCache *) cache;
};

struct TileModule {
    Lock lock;
    Context store;
    char *file; /* the bytes of `image`, and of its further parts */
    size_t file_size;
    const char *name;
    Image image;
    const Program *program; /* NULL unless it is source */
    const Target *target;   /* NULL for the best */
    const char *arches;     /* the names of a compiled module's */
    uint64_t flags;
    Defines defines;
    int kernel_count;
    TileKernel *kernels;
    _Atomic(const DerivedKernel *) gradients; /* the newest first */
    HashTable fixed; /* the handles that have more defines, by their values */
    _Atomic(Note *) notes;
    size_t warning_count;            /* the first notes are the warnings about its source */
    _Atomic(const Record *) records; /* of tuning, the newest first */
    _Atomic(ContextState *) states;
};

/* attempt() in the module's store, whose lock the caller holds. A failure leaves nothing in it. */
TileStatus module_attempt(TileModule *module, void (*body)(Context *, void *), void *data,
                          TileError *error);
/* The caller holds the lock. */
void add_note(TileModule *module, Note *note);
/* Adds a note, unless the module has it already. It takes the lock. */
TileStatus note_once(TileModule *module, const char *text, TileError *error);
/* Reads a file, and puts a NUL after it. Text that is no module is cut somewhere past
 * MAX_SOURCE_SIZE. `size` comes in as 0, and `bytes` is the caller's to free in any case. */
TileStatus read_module_file(const char *path, char **bytes, size_t *size, TileError *error);

/* ---- kernel.c ---- */

/* `base`, and then each "NAME=VALUES" of `texts`, which check_defines() has passed. */
Defines add_defines(Context *c, Defines base, const char *const *texts, size_t count);
TileStatus check_defines(const char *const *texts, size_t count, TileError *error);
/* `kernel` has its outline already, if it is a gradient from source. */
void init_kernel(Context *c, TileKernel *kernel, TileModule *module, int index, Defines defines);
/* An error if the defines select no variant of a compiled module. */
TileStatus check_selection(const TileKernel *kernel, TileError *error);
/* tile_kernel_fix(), without the kernel's name before a message. */
TileStatus fix_kernel(TileKernel *kernel, const char *const *defines, size_t count,
                      TileKernel **fixed, TileError *error);
/* -1 if there is none. */
int find_static(const TileKernel *kernel, const char *name);

/* ---- targets.c ---- */

/* An error that lists the targets, unless one has this name. */
TileStatus check_arch(const char *arch, TileError *error);
/* The part of a compiled module that a GPU gets; with `limits` NULL, an H100. If none runs there,
 * it is the first, and loading it says what is wrong. */
const Image *best_part(const TileModule *module, const Limits *limits);
/* The handle whose variants are those of that part. From source, it is `kernel`. */
TileKernel *kernel_for_gpu(TileKernel *kernel, const Limits *limits);

/* ---- gradient.c ---- */

/* The handle with that index, and with no defines but the module's. */
TileKernel *kernel_at(const TileModule *module, int index);
/* The gradient that must follow this variant of `kernel`, for the results that it leaves; or NULL.
 */
TileStatus find_rest(const TileKernel *kernel, const Signature *signature, TileKernel **rest,
                     TileError *error);
/* Fills in one for each of its parameters. */
void arguments_of_rest(const Arguments *arguments, const TileKernel *rest, TileArg *args);

/* ---- bind/choose.c ---- */

/* A launch's place in a sequence. Zero is for a launch on its own. */
typedef struct {
    uint16_t flags;     /* for Facts.link */
    uint64_t constants; /* bit i: for array i's `is_constant` */
    bool is_held_back;  /* as its plan is */
} Link;

typedef struct {
    const VariantList *list;
    KernelVariant *variant;
    const Record *record; /* of the tuning that chose it, or NULL */
    Call call;
    int split;      /* for Facts.split */
    bool is_brief;  /* likewise */
    bool in_pairs;  /* likewise */
    double seconds; /* as estimated; 0 if there was nothing to choose */
    Link link;
} Choice;

/* Of a compiled module's entry. One that is not split will always do, and comes after the others.
 */
static inline bool is_split_as_chosen(const Entry *entry, const Choice *choice)
{
    return entry->facts.split <= 1 || entry->facts.split == choice->split;
}

/* The first variant that the arguments fit, with them bound to it; for `auto` values, any. */
TileStatus choose_variant(TileKernel *kernel, Arguments *arguments, int num_sms, Choice *choice,
                          TileError *error);
/* The facts that the chosen entry is compiled for. */
void facts_of_choice(const Choice *choice, const ArrayUses *uses, const Arguments *arguments,
                     Facts *facts);
/* Has calls try this list first. The caller holds the lock. */
void use_variant_list(TileKernel *kernel, const VariantList *list);
/* Whether the arguments fit a variant of the list; they are bound to the first. */
bool search_list(const VariantList *list, Arguments *arguments, Choice *choice);
/* tile_kernel_infer(), without the kernel's name before a message. */
TileStatus infer_outputs(TileKernel *kernel, TileArg *args, size_t count, TileError *error);
/* list_variants() with the kernel's defines, for signatures that the host can run. */
Variants list_source_variants(Context *c, const TileKernel *kernel, const Argument *args);

/* ---- choose/search.c ---- */

/* What a launch should run: choose_variant(), with the `auto` values and the split that the cost
 * model prefers. `limits` is NULL where there is no GPU, for an H100's. */
TileStatus choose_schedule(TileKernel *kernel, Arguments *arguments, int num_sms,
                           const Limits *limits, Choice *choice, TileError *error);
/* The same with no regard for cost, nor for whether the variant compiles. */
TileStatus choose_any_values(TileKernel *kernel, Arguments *arguments, int num_sms, Choice *choice,
                             TileError *error);

/* ---- bind/mismatch.c ---- */

/* Says why none of these variants fits, and what would. */
TileStatus explain_mismatch(KernelVariant *const *variants, int count, Arguments *arguments,
                            int num_sms, TileError *error);
/* Says why a compiled variant has no entry whose facts hold. */
TileStatus explain_missing_entry(const TileModule *module, const Limits *limits,
                                 const Choice *choice, const Arguments *arguments,
                                 TileError *error);
TileStatus report_assert(const char *kernel, const AssertSite *site, const int64_t block[3],
                         TileError *error);

/* ---- compile/compile.c ---- */

/* The module's flags and its target. On a GPU, `limits` choose the target if the module names none,
 * and lower the target's own. They must be NULL, or of a GPU that there is a target for. */
BackendOptions backend_options(const TileModule *module, const Limits *limits);
Function *optimized_function(Context *c, const Variant *variant);
/* The entry as a module of its own. */
const char *standalone_ptx(Context *c, const TileModule *module, const Entry *entry,
                           const BackendOptions *options);
/* compile_entry() under a name made of the kernel's and `number`, for an entry that a launch can
 * pass its parameters to. */
Entry *compile_numbered(Context *c, const Function *f, const Facts *facts, int number,
                        const BackendOptions *options);
/* The same for an entry that is a module of its own. Its name, which profilers show, has the static
 * values: matmul_T_bf16_BM_128. */
Entry *compile_alone(Context *c, const Function *f, const Facts *facts,
                     const BackendOptions *options);

/* ---- compile/explain.c ---- */

/* Reads the arguments of a call that is not made. Missing outputs are inferred, and each array with
 * no address gets one of its own. `arguments` points into `complete`, and its lists into `c`. */
TileStatus imagine_arguments(Context *c, TileKernel *kernel, const TileArg *args, size_t count,
                             TileArg complete[MAX_PARAMS], Arguments *arguments, TileError *error);
/* tile_kernel_explain(), without the kernel's name before a message. */
TileStatus explain_launch(TileKernel *kernel, const TileArg *args, size_t count, int device,
                          Link link, TileExplanation **result, TileError *error);

/* ---- cuda/batch.c ---- */

/* An entry that some call needs, and that is not loaded yet. */
typedef struct {
    const KernelVariant *variant;
    Facts facts;
    size_t call;      /* the first that needs it, as the caller counts */
    const char *text; /* NULL if there is nothing for the JIT to do */
    SharedCode *code;
} Wanted;

/* Zero is empty. */
typedef struct {
    Context store;
    LIST(Wanted) wanted;
} Batch;

/* Has the driver compile the texts side by side, in the guard's context. find_entry() then finds
 * the code there, or meets any failure again and reports it. */
void batch_compile(Batch *batch, const ContextGuard *guard);
/* The context must still be current. */
void batch_release(Batch *batch);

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
/* Adds that entry to the batch, unless it is there or is loaded. */
TileStatus want_entry(Batch *batch, size_t call, TileKernel *kernel, ContextState *state,
                      const Choice *choice, const Arguments *arguments, TileError *error);
/* NULL if no call has asked for this entry of a compiled module in that context. */
const Loaded *find_loaded(const ContextState *state, const Entry *entry);
/* Gives up the entry's share of what is in its context, with no call to the driver if that is gone.
 */
void unload(Loaded *loaded, bool context_is_alive);

/* ---- cuda/tables.c ---- */

typedef struct {
    uint64_t *words;   /* the caller's to free */
    size_t size, rows; /* in bytes; and the words in a column */
} Table;

TileStatus make_table(const LaunchPlan *plan, const Arguments *arguments, Table *table,
                      TileError *error);
/* Sets those of the entry's parameters that are columns of a table at that address. */
void point_at_columns(const LaunchPlan *plan, const Table *table, CUdeviceptr address,
                      void **params);

/* ---- cuda/workspace.c ---- */

typedef struct {
    CUdeviceptr counters, bytes;
} WorkspaceAddresses;

/* For a launch of an entry with several clusters for each block of the grid. Only the first of a
 * size on a stream, and any during a capture, takes the module's lock. */
TileStatus find_workspace(TileModule *module, const LaunchPlan *plan, void *stream,
                          WorkspaceAddresses *addresses, TileError *error);
/* Where the next launch on `stream` will find the table. The caller holds the module's lock. */
TileStatus upload_table(ContextState *state, const Table *table, void *stream, CUdeviceptr *address,
                        TileError *error);
void free_workspaces(ContextState *state, bool context_is_alive);

/* ---- cuda/launch.c ---- */

/* Finds the chosen entry, and counts its blocks. They are 0 if the grid is empty. */
TileStatus plan_launch(TileKernel *kernel, ContextState *state, const Choice *choice,
                       const Arguments *arguments, LaunchPlan *plan, TileError *error);
/* Queues a plan, for arguments whose scalars are bound. */
TileStatus start_launch(TileKernel *kernel, const LaunchPlan *plan, const Arguments *arguments,
                        void *stream, TileError *error);
/* What a recipe for an address, a stride or a fold gives. */
uint64_t describe_array(const Recipe *recipe, const Argument *array);

/* tile_launch(), without the kernel's name before a message. A `choice` that is not NULL gives the
 * variant and the split, whatever a launch would pick. */
TileStatus launch_choice(TileKernel *kernel, const Choice *choice, const TileArg *args,
                         size_t count, void *stream, TileError *error);

#endif

/* A caller's arguments, on their way to a Call. The GPU and the interpreter share all of it.
 *
 *     read_arguments   what can be checked with no variant: count, kinds, ranks, addresses
 *     bind_arguments   one variant's types, extents, `require` clauses and grid
 *     facts_of_call    what compiled code may assume */
#ifndef RUNTIME_BIND_ARGUMENTS_H
#define RUNTIME_BIND_ARGUMENTS_H

#include "runtime/error.h"
#include "runtime/formatting.h"

/* ELEM_COUNT and TILE_NO_TYPE where the other side has no such type. */
Elem elem_of_type(TileType type);
TileType type_of_elem(Elem elem);

/* An array's bytes lie from `begin` up to `end`. Both are 0 if it is empty or not given. */
typedef struct {
    uint64_t begin, end;
} Span;

/* What is never used is made 0, so that it satisfies every fact: the stride of an axis of extent 1,
 * and the address and strides of an empty array. */
typedef struct {
    int count;
    const TileParam *params;
    const TileArg *passed; /* wherever an argument is `given` */
    bool shapes_only;      /* addresses and strides are not read, and `out` arrays may be missing */
    uint64_t overlapping;  /* bit i: array i is not `noalias` */
    uint64_t lists;        /* bit i: argument i is a list, and is given */
    Argument args[MAX_PARAMS]; /* for a list, its summary: see lists.c */
    Span spans[MAX_PARAMS];    /* a list's runs from its lowest member to its highest */
} Arguments;

TileStatus read_arguments(Arguments *arguments, const TileParam *params, int param_count,
                          const TileArg *args, size_t count, bool shapes_only, TileError *error);
/* Of an array that is not empty, with elements of that size. False if it reaches outside the
 * address space. */
bool measure_array(const TileArg *passed, Elem elem, Span *span);
/* `arg` and `span` come in as zeros. */
TileStatus read_array(const TileParam *param, const TileArg *passed, bool shapes_only,
                      Argument *arg, Span *span, TileError *error);
/* Gives each scalar the widest type of the kind that was passed, as before any variant. */
void reset_scalars(Arguments *arguments);

static inline bool is_written(const TileParam *param)
{
    return param->kind == TILE_PARAM_OUT || param->kind == TILE_PARAM_INOUT;
}

/* The arrays of an argument: a list's members, or itself, or none. */
static inline int64_t count_arrays(const Arguments *arguments, int index)
{
    const Argument *arg = &arguments->args[index];
    if (!arg->given || arguments->params[index].kind == TILE_PARAM_SCALAR)
        return 0;
    return arguments->params[index].list ? arg->extents[0] : 1;
}

/* A list that is too short, but not empty, gives its last. */
static inline const TileArg *array_at(const Arguments *arguments, int index, int64_t member)
{
    const TileArg *passed = &arguments->passed[index];
    return passed->kind == TILE_ARG_LIST
               ? (const TileArg *)passed->value.data + MIN(member, passed->extents[0] - 1)
               : passed;
}

/* lists.c */
TileStatus read_list(Arguments *arguments, int index, TileError *error);
void read_member(const Arguments *arguments, int index, int64_t member, Argument *arg);
/* These two go with array_at(). A member's name is as in `xs[3]`. */
Span span_at(const Arguments *arguments, int index, int64_t member);
const char *name_at(TextBuffer *buffer, const Arguments *arguments, int index, int64_t member);
/* The length of the longest list. */
int64_t count_members(const Arguments *arguments);
/* Gives the lists among `args` members of their own. Those that it lacks are tile_none(). */
void copy_lists(Context *c, TileArg *args, size_t count);

/* batches.c. These two see a batched array as its parameter does. The first is false if the batch's
 * extent overflows, and the second is for an array that is not empty. */
bool merge_extents(const TileParam *param, const TileArg *passed, int64_t *extents);
void merge_strides(const TileParam *param, const TileArg *passed, Argument *arg);
/* Arrays that share a batch must have the same leading axes, unless one has them merged. */
TileStatus check_batch(const Arguments *arguments, int index, int64_t member, TileError *error);
/* The dense array to allocate for a missing `out` argument that has been bound. */
TileStatus describe_output(const Arguments *arguments, int index, int64_t member, TileArg *output,
                           TileError *error);

/* Its trailing zeros are those that all the jumps of an array's folds have. */
static inline uint64_t all_jumps(const Argument *array)
{
    uint64_t jumps = 0;
    for (int i = 0; i < array->fold_count; i++)
        jumps |= (uint64_t)array->folds[i].jump;
    return jumps;
}

/* Why a variant does not fit, in the order of the checks. */
typedef enum {
    MISMATCH_NONE,
    MISMATCH_PRESENCE,
    MISMATCH_TYPE,
    MISMATCH_SCALAR,
    MISMATCH_FORM,    /* no whole, non-negative value of the symbol gives this extent */
    MISMATCH_UNKNOWN, /* what was given does not settle this extent of a missing `out` array */
    MISMATCH_OVERFLOW,
    MISMATCH_NEGATIVE, /* a missing `out` array would have a negative extent */
    MISMATCH_EXTENT,
    MISMATCH_REQUIRE,
} MismatchKind;

typedef struct {
    MismatchKind kind;
    int index; /* of the parameter or the requirement */
    int axis, symbol;
    int64_t expected, member;
} Mismatch;

/* Gives the scalars their parameters' types, and fills in `call`, whose num_sms is set. With
 * `shapes_only`, missing `out` arrays get their type and extents, and stay not `given`. */
Mismatch bind_arguments(const Signature *signature, Arguments *arguments, Call *call);
/* The same, taking `args` as they are. After the first member, only its own symbols are solved. */
Mismatch bind_arrays(const Signature *signature, Arguments *arguments, bool is_first, Call *call);
/* That, once each list's summary is replaced by its member. Member 0 must come first. */
Mismatch bind_member(const Signature *signature, Arguments *arguments, int64_t member, Call *call);
/* Every member in turn. `columns` may be NULL; it gets count_members() values of each symbol. */
Mismatch bind_lists(const Signature *signature, Arguments *arguments, Call *call, int64_t *columns);
/* The scalars alone, where the named extents are known already. */
Mismatch bind_scalars(const Signature *signature, const int64_t *symbols, Arguments *arguments);
/* 0 for an empty grid. */
TileStatus count_blocks(const Call *call, int64_t *blocks, TileError *error);
int64_t term_value(const Signature *signature, const Call *call, int term);
/* Sets bit i of `symbols` and of `scalars` for each that `term` is computed from. */
void term_inputs(const Signature *signature, int term, uint64_t *symbols, uint64_t *scalars);

static inline bool spans_meet(Span a, Span b)
{
    return a.begin < b.end && b.begin < a.end;
}

/* An array, or a member of a list. */
typedef struct {
    Span span;
    const TileArg *array;
    int param;
} Piece;

/* All those that are not empty, by address, for the caller to free. NULL if there is no memory. */
Piece *sort_arrays(const Arguments *arguments, size_t *count);
/* For arrays whose spans meet. */
bool may_share_bytes(const TileArg *a, Span a_span, const TileArg *b, Span b_span);
/* Sets bit i of `overlapping` if array i shares a byte with another, and one of the two is written.
 * In rare cases it is set for arrays that only interleave. */
TileStatus find_overlaps(Arguments *arguments, TileError *error);

/* clearing.c. Sets bit i of `cleared` if this call must zero the span of array i first. */
TileStatus find_cleared(const Signature *signature, const Arguments *arguments, const Call *call,
                        uint64_t *cleared, TileError *error);
/* Only a gradient's variants ever do. */
bool is_gradient(const Signature *signature);

/* The facts worth compiling for, in a kernel that uses its arrays so. */
void facts_of_call(const Signature *signature, const ArrayUses *uses, const Arguments *arguments,
                   const Call *call, Facts *facts);
/* If they do not hold and `why` is not NULL, it gets the first that fails: "`x` is not 16-byte
 * aligned". */
bool facts_hold(const Facts *facts, const Signature *signature, const Arguments *arguments,
                const Call *call, TextBuffer *why);

#endif

/* What a variant of a kernel asks of its arguments. A signature is plain data with no tie to the
 * source, so a compiled module can carry it. */
#ifndef IR_SIGNATURE_H
#define IR_SIGNATURE_H

#include "ir/ir.h"

enum { MAX_PARAMS = 64, MAX_SYMBOLS = 64, MAX_TERMS = 1024 };

/* One step of the scalar program that the host runs at launch: OP_CONST, OP_SCALAR, OP_SYMBOL,
 * OP_NUM_SMS, or an elementwise op on earlier terms. Expressions below are indices of terms. */
typedef struct {
    OpCode code;
    Elem elem;
    int args[3];
    Bits bits; /* the constant, or the index of the parameter or symbol */
} Term;

static inline bool terms_equal(const Term *a, const Term *b)
{
    return a->code == b->code && a->elem == b->elem && a->bits == b->bits &&
           a->args[0] == b->args[0] && a->args[1] == b->args[1] && a->args[2] == b->args[2];
}

/* An array's declared extent. With a symbol, it is scale * symbol + offset, and can be solved. */
typedef struct {
    int term;   /* i64 */
    int symbol; /* or -1 */
    int64_t scale, offset;
    const char *text; /* as written */
} Extent;

typedef enum { PARAM_SCALAR, PARAM_IN, PARAM_OUT, PARAM_INOUT } ParamKind;

typedef struct {
    const char *name;
    ParamKind kind;
    Elem elem;
    int rank;
    Extent extents[MAX_RANK];
    bool list;     /* its first axis picks one of several arrays */
    bool batched;  /* the first of an array's own axes stands for any number of the argument's */
    bool optional; /* an array `= none`, or a scalar with a default */
    bool absent;   /* this variant is the one without the optional array */
    Bits fallback; /* the scalar's default */
    /* If instead that follows from the named extents: its text as written, and its term. Of a
     * gradient's result, the term is a bool: unless it holds, a launch zeroes the array first.
     * A result that has none is left to another launch. */
    const char *formula;
    int formula_term;
} Param;

typedef enum { STATIC_TYPE, STATIC_INT, STATIC_FLOAT, STATIC_BOOL } StaticKind;

typedef struct {
    const char *name;
    StaticKind kind;
    const char *text; /* canonical, so equal values have equal text: bf16, -3, 0.5, true */
} StaticValue;

typedef struct {
    int term;         /* bool */
    const char *text; /* the condition as written */
    const char *why;  /* or NULL */
} Requirement;

/* A grid whose other extents differ along `axis`, which runs over the members of a list. It is
 * launched as one row, for which two symbols are added: the number of each member's first block,
 * and the count of all. `first` is 0 for any other grid. */
typedef struct {
    int axis, first, total;
} RaggedGrid;

struct Signature {
    const char *kernel;
    int static_count, param_count, symbol_count, requirement_count, term_count;
    StaticValue *statics;
    Param *params;
    const char **symbols; /* the named extents */
    Requirement *requirements;
    Term *terms;
    int grid[3];          /* i64 */
    uint64_t own_symbols; /* bit i: symbol i has a value for each member of some lists */
    RaggedGrid ragged;
};

/* Where a batch's axes do not merge into one stride. Position p of the batch lies at
 * p * stride + (p / period) * jump, with a term like the last for each fold. */
typedef struct {
    int64_t period, jump;
} Fold;

enum { MAX_FOLDS = MAX_RANK - 1 };

/* An argument at launch, on the host or a GPU. */
typedef struct {
    bool given;
    Elem elem;
    int rank;
    Bits bits; /* a scalar's value, or an array's address */
    int64_t extents[MAX_RANK];
    int64_t strides[MAX_RANK]; /* in elements */
    int fold_count;
    Fold folds[MAX_FOLDS];
} Argument;

/* The members of a call's lists, each with its list's length as its first extent. */
typedef struct {
    const Argument *arrays[MAX_PARAMS]; /* NULL but for lists */
    const int64_t *symbols;             /* `count` values of each in turn */
    int64_t count;                      /* the longest list's */
} Members;

/* Arguments that fit a signature, and what follows from them. */
typedef struct {
    const Argument *args;         /* one a parameter; scalars have the parameter's type */
    int64_t symbols[MAX_SYMBOLS]; /* for one that members have each, the OR of their values */
    int64_t grid[3];
    int64_t num_sms;
    bool small_terms;                   /* as in Facts */
    uint8_t scalar_digests[MAX_PARAMS]; /* see scalar_digest() */
    const Members *members;             /* for the interpreter alone */
} Call;

#endif

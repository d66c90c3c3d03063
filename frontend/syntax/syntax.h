/* The syntax tree. Names are interned, so they compare by address, and each knows what it means at
 * the top level. A tree is at most MAX_NESTING deep, so walks may recurse, except down the left of
 * a chain such as `a + b + c`, which may have any length. */
#ifndef FRONTEND_SYNTAX_SYNTAX_H
#define FRONTEND_SYNTAX_SYNTAX_H

#include "frontend/frontend.h"

enum { MAX_NESTING = 200, MAX_FILES = 256 };

typedef struct Node Node;
typedef struct Name Name;
typedef struct Builtin Builtin;

struct Name {
    const char *text;
    int id;                 /* below Syntax.names.count */
    const Node *definition; /* the top-level `fn` or `const` */
    const Builtin *builtin;
    Name *next_in_bucket;
};

typedef enum {
    OPERATOR_NONE,
#define OPERATOR(id, ...) OPERATOR_##id,
#include "frontend/syntax/operators.def"
#undef OPERATOR
    OPERATOR_COUNT
} Operator;

/* Each kind lists the fields that it uses. Those in the plural are chains through `next`. */
typedef enum {
    NODE_INTEGER,  /* integer */
    NODE_FLOAT,    /* real */
    NODE_BOOL,     /* integer */
    NODE_STRING,   /* string */
    NODE_NONE,     /* nothing */
    NODE_NAME,     /* name */
    NODE_LIST,     /* items */
    NODE_UNARY,    /* op, left */
    NODE_BINARY,   /* op, left, right */
    NODE_CAST,     /* left as right */
    NODE_CALL,     /* name, items */
    NODE_KEYWORD,  /* name = left, among a call's items or a `fn`'s targets */
    NODE_INDEX,    /* left[items] */
    NODE_SLICE,    /* left:right:step, any of them NULL */
    NODE_WINDOW,   /* left +: right, or left +: right : step */
    NODE_LET,      /* targets = items */
    NODE_VAR,      /* targets = items */
    NODE_CONST,    /* targets = items; at the top level, name = items */
    NODE_ASSIGN,   /* targets op= items */
    NODE_FOR,      /* name in left, body */
    NODE_WHILE,    /* left, body */
    NODE_IF,       /* left, body, otherwise */
    NODE_RETURN,   /* items */
    NODE_BREAK,    /* nothing */
    NODE_CONTINUE, /* nothing */
    NODE_FN,       /* name(targets) body */
} NodeKind;

struct Node {
    uint8_t kind, op; /* a NodeKind and an Operator */
    bool parenthesized;
    uint8_t depth; /* of expressions in an expression, or of blocks in a statement */
    Loc loc;
    Node *next;
    union {
        Name *name;
        uint64_t integer;
        double real;
        const char *string;
        Node *step, *otherwise;
    };
    union {
        Node *left, *targets;
    };
    union {
        Node *right, *items, *body;
    };
};

#define EACH_NODE(node, first) for (const Node *node = (first); node; node = node->next)

/* The `t` of an assignment to `t` or to `t[i]`. */
static inline const Node *assigned_name(const Node *target)
{
    return target->kind == NODE_INDEX ? target->left : target;
}

typedef struct {
    const Node *name;
    const Node *values;   /* NULL for a bare name */
    const Node *fallback; /* as in W else T, or NULL */
    const Node *spares;   /* as in T in {bf16} or {f64} */
    bool from_extents;    /* as in TS = next_pow2(s) */
} StaticSyntax;

typedef struct {
    const Node *name, *type;
    const Node *extents;
    const Node *fallback; /* or NULL */
    ParamKind kind;
    bool list;    /* the first extent is its length */
    bool batched; /* the first of the others has `...` */
} ParamSyntax;

typedef struct Syntax Syntax;

struct KernelSyntax {
    const Syntax *program;
    const Node *name;
    LIST(StaticSyntax) statics;
    LIST(ParamSyntax) params;
    LIST(const Node *) symbols; /* where each named extent first appears */
    uint64_t own_symbols;       /* bit i: only the members of lists have extent i */
    const Node *clauses, *grid, *body;
};

/* A whole program: a file and its imports. */
struct Syntax {
    Program program;
    LIST(Name *) names;
    Name **buckets;
    int bucket_count, node_count;
    LIST(const Node *) consts; /* those of an imported file before its importer's */
    LIST(KernelSyntax *) kernels;
    const bool **sees;       /* [a][b]: file a is file b, or imports it, directly or not */
    struct Watcher *watcher; /* an editor's, or NULL */
};

static inline int count_nodes(const Node *first)
{
    int count = 0;
    EACH_NODE(node, first)
        count++;
    return count;
}

/* tree.c */
Name *intern_name(Context *c, Syntax *syntax, const char *text, size_t length);
/* NULL if the program does not have it. */
const Name *find_name(const Syntax *syntax, const char *text);
/* The `fn` or `const` that `name` means in `source`, or NULL. */
const Node *visible_definition(const Syntax *syntax, const Name *name, const Source *source);
/* As written, on one line. */
const char *node_text(Context *c, const Node *node);
/* Offers each NODE_NAME of an expression until `visit` returns true, and tells whether it did. */
typedef bool NameVisitor(const Node *name, void *data);
bool any_name(const Node *node, NameVisitor *visit, void *data);
bool mentions_name(const Node *node, const Name *name);

/* literal.c. Sets `number`'s kind and value; returns NULL, or what is wrong with the text. */
const char *parse_number(const char *text, size_t length, Node *number);
/* The shortest text that parses back to `value`, as a float. */
const char *float_text(Context *c, double value);

/* encoding.c. Fails unless the source is UTF-8 text. */
void check_encoding(Context *c, const Source *source);

/* outline.c. Checks what does not depend on the variant. */
KernelOutline outline_kernel(Context *c, KernelSyntax *kernel);

/* builtins/table.c */
void predeclare_names(Context *c, Syntax *syntax);

/* hints.c. How to write in this language what `word` is in another; NULL if nothing is known. */
const char *syntax_hint(const char *word, size_t length);

#endif

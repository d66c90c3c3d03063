/* What the scanner, the grammar and their helpers share while one file is parsed. */
#ifndef FRONTEND_SYNTAX_PARSING_H
#define FRONTEND_SYNTAX_PARSING_H

#include "frontend/syntax/syntax.h"

typedef struct {
    Node *first, *last;
} Nodes;

typedef struct {
    Context *c;
    Syntax *syntax;
    const Source *source;
    Loc token, previous; /* the last two tokens scanned */
    Loc opening;         /* the first token of the statement or definition being scanned */
    int open_braces;
    int error_count, error_line;
    int unreported;       /* errors on a line that already has one */
    bool lacks_semicolon; /* before `token`: the scanner will supply one, then repeat the token */
    Node *spare;          /* nodes are allocated in batches */
    int spare_count;
    KernelSyntax *kernel; /* the one being parsed */
    Nodes imports, definitions;
} Parser;

/* lexer.l. Reports the errors that it can recover from, and counts them. */
void parse_file(Parser *p);

typedef struct {
    Loc loc;
    bool is_name, is_atom; /* an atom is a name or a literal */
} Token;
typedef LIST(Token) Tokens;
Tokens scan_file(Context *c, const Source *source);

/* tree.c. All fail if the result is nested too deeply. */
Node *new_node(Parser *p, NodeKind kind, Loc loc, Node *left, Node *right);
Node *named_node(Parser *p, NodeKind kind, Loc loc, Name *name, Node *left, Node *right);
Node *function_node(Parser *p, Loc loc, Name *name, Node *params, Node *body);
Node *operator_node(Parser *p, Operator op, Loc loc, Node *left, Node *right);
Node *slice_node(Parser *p, Loc loc, Node *low, Node *high, Node *step);
Node *if_node(Parser *p, Loc loc, Node *condition, Node *body, Node *otherwise);
Node *assignment_node(Parser *p, Operator op, Loc loc, Node *targets, Node *values);
Node *call_statement(Parser *p, Node *expressions);
Node *parenthesize(Parser *p, Node *node, Loc loc);
/* A NULL `node`, left by an error, is skipped. */
Nodes append_node(Nodes nodes, Node *node);
/* The length becomes the first extent. */
ParamSyntax list_parameter(Parser *p, Loc loc, ParamSyntax length, ParamSyntax member);
void add_parameter(Parser *p, ParamSyntax param, const Node *mode);
noreturn void fail_too_deep(Parser *p, Loc loc);

/* literal.c. The text of a quoted string. */
const char *parse_string(Parser *p, Loc loc);

/* hints.c. At most one error a line is reported; too many end the parse. */
void syntax_error(Parser *p, Loc loc, const char *format, ...) PRINTF(3, 4);
/* The last token scanned is no part of the language. */
void report_stray_token(Parser *p);
/* The last token scanned is none of those expected, which the grammar calls `names`. */
void report_unexpected_token(Parser *p, const char *const *names, int count);

#endif

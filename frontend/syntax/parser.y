/* The grammar: LALR(1), with no conflicts. Actions only build the tree. It takes a little more
 * than the language (`x[i] = v;`, `a < b < c`), so that the constructors can say what was meant.
 * After an error it picks up at the next statement or definition. */

%require "3.6"
%expect 0
%define api.pure full
%define api.prefix {tile_yy}
%define api.location.type {Loc}
%define parse.error custom
%define lr.default-reduction consistent
%locations
%param {void *scanner}
%parse-param {Parser *p}

%code requires {
#include "frontend/syntax/parsing.h"
}

%code provides {
int tile_yylex(TILE_YYSTYPE *value, Loc *loc, void *scanner);
}

%code {
/* The stack never grows, so the parser allocates nothing. It holds the deepest legal nesting. */
#define YYINITDEPTH 2048
#define YYMAXDEPTH YYINITDEPTH
#define YYLLOC_DEFAULT(result, parts, count)                                          \
    ((result) = (Loc){p->source, (count) ? YYRHSLOC(parts, 1).begin : YYRHSLOC(parts, 0).end, \
                      YYRHSLOC(parts, count).end})

#define DEFINE(node) (p->definitions = append_node(p->definitions, node))
#define NODES(node) append_node((Nodes){0}, node)
#define BINARY(id, loc, left, right) operator_node(p, OPERATOR_##id, loc, left, right)
#define UNARY(id, loc, operand) operator_node(p, OPERATOR_##id, loc, operand, NULL)

/* Syntax errors go to yyreport_syntax_error(), so this hears only of a full stack. */
static void yyerror(Loc *loc, void *scanner, Parser *p, const char *message)
{
    fail_too_deep(p, *loc);
}
}

%union {
    Node *node;
    Nodes nodes;
    Name *name;
    Operator op;
    NodeKind kind;
    ParamSyntax param;
}

%token END 0 "the end of the file"
%token <name> NAME "a name"
%token <node> NUMBER "a number" STRING "a string"
%token <op> SHIFT COMPARE UPDATE
%token IMPORT "'import'" CONST "'const'" FN "'fn'" KERNEL "'kernel'" LET "'let'" VAR "'var'"
%token FOR "'for'" IN "'in'" WHILE "'while'" IF "'if'" ELSE "'else'" RETURN "'return'"
%token BREAK "'break'" CONTINUE "'continue'" AS "'as'" AND "'and'" OR "'or'" NOT "'not'"
%token TRUE "'true'" FALSE "'false'" NONE "'none'" WINDOW "'+:'" FLOORDIV "'//'"
%token POWER "'**'"
%token DOTS "'...'"

%type <node> name type call expr expr.opt index argument statement if block
%type <node> keyword formal formals.opt exprs.opt arguments.opt
%type <nodes> names formals exprs indices arguments statements clauses
%type <kind> binder
%type <param> typed array extents

%left OR
%left AND
%precedence NOT
%left COMPARE
%left '|'
%left '^'
%left '&'
%left SHIFT
%left '+' '-'
%left '*' '/' FLOORDIV '%'
%precedence AS
%precedence '~'
%right POWER
%precedence '['

%initial-action { @$ = (Loc){p->source, 0, 0}; }

%%

file
    : %empty
    | file definition
    | file error
    ;

definition
    : IMPORT STRING ';'
        { p->imports = append_node(p->imports, $2); }
    | CONST NAME '=' expr ';'
        { DEFINE(named_node(p, NODE_CONST, @2, $2, NULL, $4)); }
    | FN NAME '(' formals.opt ')' block
        { DEFINE(function_node(p, @2, $2, $4, $6)); }
    | FN error block
    | kernel name statics.opt '(' params comma.opt ')' clauses block
        {
            p->kernel->name = $name;
            p->kernel->clauses = $clauses.first;
            p->kernel->body = $block;
            if (p->source->index == 0)
                PUSH(p->c, p->syntax->kernels, p->kernel);
        }
    | kernel error ')' clauses block
    ;

kernel
    : KERNEL                            { p->kernel = NEW(p->c, KernelSyntax); }
    ;

statics.opt
    : %empty
    | '[' statics comma.opt ']'
    ;

statics
    : static
    | statics ',' static
    ;

static
    : name
        { PUSH(p->c, p->kernel->statics, (StaticSyntax){.name = $1}); }
    | name '=' expr
        { PUSH(p->c, p->kernel->statics, (StaticSyntax){.name = $1, .values = $3}); }
    | name ELSE expr
        { PUSH(p->c, p->kernel->statics, (StaticSyntax){.name = $1, .fallback = $3}); }
    | name IN '{' exprs comma.opt '}'
        { PUSH(p->c, p->kernel->statics, (StaticSyntax){.name = $1, .values = $4.first}); }
    | name IN '{' exprs comma.opt '}' OR '{' exprs comma.opt '}'
        { PUSH(p->c, p->kernel->statics,
               (StaticSyntax){.name = $1, .values = $4.first, .spares = $9.first}); }
    ;

params
    : param
    | params ',' param
    ;

param
    : name ':' typed                    { $3.name = $1; add_parameter(p, $3, NULL); }
    | name ':' name typed               { $4.name = $1; add_parameter(p, $4, $3); }
    ;

typed
    : type                              { $$ = (ParamSyntax){.type = $1}; }
    | type '=' expr                     { $$ = (ParamSyntax){.type = $1, .fallback = $3}; }
    | array
    | array '=' expr                    { $$ = $1; $$.fallback = $3; }
    ;

type
    : name
    | call
    ;

array
    : type '[' extents ']'              { $$ = $3; $$.type = $1; $$.kind = PARAM_IN; }
    | type '[' extents ']' '[' extents ']'
        { $$ = list_parameter(p, @3, $3, $6); $$.type = $1; $$.kind = PARAM_IN; }
    ;

extents
    : exprs.opt                         { $$ = (ParamSyntax){.extents = $1}; }
    | DOTS exprs comma.opt              { $$ = (ParamSyntax){.extents = $2.first, .batched = true}; }
    ;

clauses
    : %empty                            { $$ = (Nodes){0}; }
    | clauses call                      { $$ = append_node($1, $2); }
    ;

block
    : '{' statements '}'                { $$ = $2.first; }
    | '{' statements error '}'          { $$ = NULL; }
    ;

statements
    : %empty                            { $$ = (Nodes){0}; }
    | statements statement              { $$ = append_node($1, $2); }
    ;

statement
    : binder names comma.opt '=' exprs comma.opt ';'
                                        { $$ = new_node(p, $1, @$, $2.first, $5.first); }
    | exprs comma.opt '=' exprs comma.opt ';'
                                        { $$ = assignment_node(p, OPERATOR_NONE, @$, $1.first, $4.first); }
    | exprs UPDATE expr ';'             { $$ = assignment_node(p, $2, @$, $1.first, $3); }
    | exprs ';'                         { $$ = call_statement(p, $1.first); }
    | FOR NAME IN expr block            { $$ = named_node(p, NODE_FOR, @2, $2, $4, $5); }
    | WHILE expr block                  { $$ = new_node(p, NODE_WHILE, @1, $2, $3); }
    | if
    | RETURN exprs.opt ';'              { $$ = new_node(p, NODE_RETURN, @$, NULL, $2); }
    | BREAK ';'                         { $$ = new_node(p, NODE_BREAK, @1, NULL, NULL); }
    | CONTINUE ';'                      { $$ = new_node(p, NODE_CONTINUE, @1, NULL, NULL); }
    | error ';'                         { $$ = NULL; yyerrok; }
    | error block                       { $$ = NULL; }
    ;

binder
    : LET                               { $$ = NODE_LET; }
    | VAR                               { $$ = NODE_VAR; }
    | CONST                             { $$ = NODE_CONST; }
    ;

if
    : IF expr block                     { $$ = if_node(p, @1, $2, $3, NULL); }
    | IF expr block ELSE block          { $$ = if_node(p, @1, $2, $3, $5); }
    | IF expr block ELSE if             { $$ = if_node(p, @1, $2, $3, $5); }
    ;

expr
    : name
    | call
    | NUMBER
    | STRING
    | TRUE
        { $$ = new_node(p, NODE_BOOL, @$, NULL, NULL); $$->integer = 1; }
    | FALSE                             { $$ = new_node(p, NODE_BOOL, @$, NULL, NULL); }
    | NONE                              { $$ = new_node(p, NODE_NONE, @$, NULL, NULL); }
    | '(' expr ')'                      { $$ = parenthesize(p, $2, @$); }
    | '[' exprs.opt ']'                 { $$ = new_node(p, NODE_LIST, @$, NULL, $2); }
    | expr '[' indices comma.opt ']'    { $$ = new_node(p, NODE_INDEX, @$, $1, $3.first); }
    | '-' expr %prec '~'                { $$ = UNARY(NEGATE, @$, $2); }
    | '+' expr %prec '~'                { $$ = UNARY(PLUS, @$, $2); }
    | '~' expr                          { $$ = UNARY(INVERT, @$, $2); }
    | expr AS type                      { $$ = new_node(p, NODE_CAST, @$, $1, $3); }
    | expr POWER expr                   { $$ = BINARY(POWER, @$, $1, $3); }
    | expr '*' expr                     { $$ = BINARY(MULTIPLY, @$, $1, $3); }
    | expr '/' expr                     { $$ = BINARY(DIVIDE, @$, $1, $3); }
    | expr FLOORDIV expr                { $$ = BINARY(FLOORDIV, @$, $1, $3); }
    | expr '%' expr                     { $$ = BINARY(MOD, @$, $1, $3); }
    | expr '+' expr                     { $$ = BINARY(ADD, @$, $1, $3); }
    | expr '-' expr                     { $$ = BINARY(SUBTRACT, @$, $1, $3); }
    | expr SHIFT expr                   { $$ = operator_node(p, $2, @$, $1, $3); }
    | expr '&' expr                     { $$ = BINARY(BIT_AND, @$, $1, $3); }
    | expr '^' expr                     { $$ = BINARY(BIT_XOR, @$, $1, $3); }
    | expr '|' expr                     { $$ = BINARY(BIT_OR, @$, $1, $3); }
    | expr COMPARE expr                 { $$ = operator_node(p, $2, @$, $1, $3); }
    | NOT expr                          { $$ = UNARY(NOT, @$, $2); }
    | expr AND expr                     { $$ = BINARY(AND, @$, $1, $3); }
    | expr OR expr                      { $$ = BINARY(OR, @$, $1, $3); }
    ;

name
    : NAME                              { $$ = named_node(p, NODE_NAME, @$, $1, NULL, NULL); }
    ;

call
    : NAME '(' arguments.opt ')'        { $$ = named_node(p, NODE_CALL, @$, $1, NULL, $3); }
    ;

keyword
    : NAME '=' expr                     { $$ = named_node(p, NODE_KEYWORD, @1, $1, $3, NULL); }
    ;

argument : expr | keyword ;
formal   : name | keyword ;

index
    : expr
    | expr.opt ':' expr.opt             { $$ = slice_node(p, @$, $1, $3, NULL); }
    | expr.opt ':' expr.opt ':' expr.opt
                                        { $$ = slice_node(p, @$, $1, $3, $5); }
    | expr WINDOW expr                  { $$ = new_node(p, NODE_WINDOW, @$, $1, $3); }
    | expr WINDOW expr ':' expr
        { $$ = slice_node(p, @$, $1, $3, $5); $$->kind = NODE_WINDOW; }
    ;

names     : name     { $$ = NODES($1); } | names ',' name         { $$ = append_node($1, $3); } ;
formals   : formal   { $$ = NODES($1); } | formals ',' formal     { $$ = append_node($1, $3); } ;
exprs     : expr     { $$ = NODES($1); } | exprs ',' expr         { $$ = append_node($1, $3); } ;
indices   : index    { $$ = NODES($1); } | indices ',' index      { $$ = append_node($1, $3); } ;
arguments : argument { $$ = NODES($1); } | arguments ',' argument { $$ = append_node($1, $3); } ;

formals.opt   : %empty { $$ = NULL; } | formals comma.opt   { $$ = $1.first; } ;
exprs.opt     : %empty { $$ = NULL; } | exprs comma.opt     { $$ = $1.first; } ;
arguments.opt : %empty { $$ = NULL; } | arguments comma.opt { $$ = $1.first; } ;
expr.opt      : %empty { $$ = NULL; } | expr ;
comma.opt     : %empty | ',' ;

%%

static int yyreport_syntax_error(const yypcontext_t *context, void *scanner, Parser *p)
{
    yysymbol_kind_t kinds[YYNTOKENS];
    const char *expected[YYNTOKENS];
    int count = yypcontext_expected_tokens(context, kinds, YYNTOKENS);
    for (int i = 0; i < count; i++)
        expected[i] = yysymbol_name(kinds[i]);
    report_unexpected_token(p, expected, count);
    return 0;
}

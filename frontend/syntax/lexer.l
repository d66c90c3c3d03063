/* The scanner. It is reentrant, takes its memory from the arena, and gives each token a byte range.
 * Tokens of other languages (`**`, `tl.load`) are scanned whole, so that errors can translate. */

%option reentrant bison-bridge bison-locations prefix="tile_yy" extra-type="Parser *"
%option noyywrap noyyalloc noyyrealloc noyyfree noinput nounput nounistd
%option 8bit batch never-interactive nodefault warn

%{
#include "frontend/syntax/parsing.h"
#include "parser.h"

#include <string.h>

#define YYSTYPE TILE_YYSTYPE
#define YYLTYPE TILE_YYLTYPE
#define YY_DECL static int scan_token(YYSTYPE *yylval_param, YYLTYPE *yylloc_param, void *yyscanner)
#define YY_FATAL_ERROR(message) fail_internal(yyget_extra(yyscanner)->c, "scanner: %s", message)
#define YY_USER_ACTION \
    *yylloc = yyextra->token = \
        (Loc){yyextra->source, yyextra->token.end, yyextra->token.end + (uint32_t)yyleng};

#define OPERATOR_TOKEN(token, id) (yylval->op = OPERATOR_##id, token)
%}

NAME     [A-Za-z_][A-Za-z0-9_]*
TAIL     [A-Za-z0-9_.]
NUMBER   0[xX]{TAIL}*|"."?[0-9]([0-9_.]*[eE][-+])?{TAIL}*
STRING   \"([^"\\\n]|\\.)*

%%

[ \t\r\n\f\v]+|#[^\r\n]*|\xEF\xBB\xBF  /* skipped */

"import"    return IMPORT;
"const"     return CONST;
"fn"        return FN;
"kernel"    return KERNEL;
"let"       return LET;
"var"       return VAR;
"for"       return FOR;
"in"        return IN;
"while"     return WHILE;
"if"        return IF;
"else"      return ELSE;
"return"    return RETURN;
"break"     return BREAK;
"continue"  return CONTINUE;
"as"        return AS;
"and"       return AND;
"or"        return OR;
"not"       return NOT;
"true"      return TRUE;
"false"     return FALSE;
"none"      return NONE;

"+:"        return WINDOW;
"..."       return DOTS;
"//"        return FLOORDIV;
"**"        return POWER;
"<<"        return OPERATOR_TOKEN(SHIFT, SHIFT_LEFT);
">>"        return OPERATOR_TOKEN(SHIFT, SHIFT_RIGHT);
"=="        return OPERATOR_TOKEN(COMPARE, EQUAL);
"!="        return OPERATOR_TOKEN(COMPARE, UNEQUAL);
"<"         return OPERATOR_TOKEN(COMPARE, LESS);
"<="        return OPERATOR_TOKEN(COMPARE, AT_MOST);
">"         return OPERATOR_TOKEN(COMPARE, GREATER);
">="        return OPERATOR_TOKEN(COMPARE, AT_LEAST);
"+="        return OPERATOR_TOKEN(UPDATE, ADD);
"-="        return OPERATOR_TOKEN(UPDATE, SUBTRACT);
"*="        return OPERATOR_TOKEN(UPDATE, MULTIPLY);
"/="        return OPERATOR_TOKEN(UPDATE, DIVIDE);
"**="       return OPERATOR_TOKEN(UPDATE, POWER);
"//="       return OPERATOR_TOKEN(UPDATE, FLOORDIV);
"%="        return OPERATOR_TOKEN(UPDATE, MOD);
"<<="       return OPERATOR_TOKEN(UPDATE, SHIFT_LEFT);
">>="       return OPERATOR_TOKEN(UPDATE, SHIFT_RIGHT);
"&="        return OPERATOR_TOKEN(UPDATE, BIT_AND);
"|="        return OPERATOR_TOKEN(UPDATE, BIT_OR);
"^="        return OPERATOR_TOKEN(UPDATE, BIT_XOR);
[-+*/%&|^~=,:;()\[\]{}]  return yytext[0];

{NAME} {
    yylval->name = intern_name(yyextra->c, yyextra->syntax, yytext, (size_t)yyleng);
    return NAME;
}
{NUMBER} {
    yylval->node = new_node(yyextra, NODE_INTEGER, *yylloc, NULL, NULL);
    const char *problem = parse_number(yytext, (size_t)yyleng, yylval->node);
    if (problem)
        syntax_error(yyextra, *yylloc, "`%.40s` %s", yytext, problem);
    return NUMBER;
}
{STRING}\" {
    yylval->node = new_node(yyextra, NODE_STRING, *yylloc, NULL, NULL);
    yylval->node->string = parse_string(yyextra, *yylloc);
    return STRING;
}
{STRING} {
    syntax_error(yyextra, *yylloc, "this string has no closing quote on its line");
    return TILE_YYerror;
}

{NAME}("."{NAME})+|"@"{NAME}("."{NAME})*|"."{NAME} |
"&&"|"||"|"->"|"/*"|"\"\"\""|[\xC0-\xFF][\x80-\xBF]*|. {
    report_stray_token(yyextra);
    return TILE_YYerror;
}

<<EOF>> {
    yyextra->token.begin = yyextra->token.end = yyextra->previous.end;
    *yylloc = yyextra->token;
    return END;
}

%%

/* Error recovery has thrown away the token after a missing `;`. Supplying the `;` and going back
 * lets the next statement be checked too. */
static int supply_semicolon(Parser *p, struct yyguts_t *yyg)
{
    p->lacks_semicolon = false;
    p->token = p->opening = (Loc){p->source, p->token.begin, p->token.begin};
    yyless(0);
    return ';';
}

int tile_yylex(YYSTYPE *value, YYLTYPE *loc, void *scanner)
{
    Parser *p = yyget_extra(scanner);
    if (p->lacks_semicolon)
        return supply_semicolon(p, scanner);
    p->previous = p->token;
    int token = scan_token(value, loc, scanner);
    p->open_braces += (token == '{') - (token == '}');
    if (p->previous.begin == p->previous.end || strchr(";{}", p->source->text[p->previous.begin]))
        p->opening = p->token;
    return token;
}

void *yyalloc(size_t size, void *scanner)
{
    return allocate(yyget_extra(scanner)->c, 1, size);
}

/* Only a scanner that reads a stream grows its buffers. */
void *yyrealloc(void *memory, size_t size, void *scanner)
{
    fail_internal(yyget_extra(scanner)->c, "the scanner outgrew a buffer");
}

void yyfree(void *memory, void *scanner)
{
}

static void *new_scanner(Parser *p)
{
    void *scanner;
    yylex_init_extra(p, &scanner);
    yy_scan_bytes(p->source->text, (int)p->source->size, scanner);
    return scanner;
}

void parse_file(Parser *p)
{
    tile_yyparse(new_scanner(p), p);
}

Tokens scan_file(Context *c, const Source *source)
{
    Parser p = {.c = c, .syntax = NEW(c, Syntax), .source = source};
    void *scanner = new_scanner(&p);
    Tokens tokens = {0};
    YYSTYPE value;
    Loc loc;
    for (int kind; (kind = tile_yylex(&value, &loc, scanner)) != END;) {
        bool is_literal = kind == NUMBER || kind == STRING || kind == TRUE || kind == FALSE;
        PUSH(c, tokens, (Token){loc, kind == NAME, kind == NAME || kind == NONE || is_literal});
    }
    return tokens;
}

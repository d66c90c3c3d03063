/* Syntax errors. Most come from a habit of Python, Triton, cuTile or C, so before saying what the
 * grammar expected, look for the habit and give this language's spelling. */
#include "frontend/syntax/parsing.h"
#include "support/format.h"

#include <stdarg.h>
#include <string.h>

enum { MAX_ERRORS = 12, MAX_UNREPORTED = 1000, MAX_SHOWN = 40 };

static const struct {
    const char *words; /* each between spaces */
    const char *advice;
} hints[] = {
    {" def func function ", "write `fn name(a, b) { ... }` for a function, or "
                            "`kernel name(x: f32[n]) grid(n) { ... }` for a kernel"},
    {" jit __global__ ", "write `kernel name(x: f32[n]) grid(n) { ... }`, with no decorator"},
    {" from include ", "write `import \"other.tile\";`"},
    {" elif ", "write `else if`"},
    {" pass ", "leave the braces empty"},
    {" lambda ", "define a `fn` at the top level, and pass its name"},
    {" is ", "write `== none` or `!= none`"},
    {" auto mut ", "declare a name with `let`, or with `var` if it is assigned again"},
    {" constexpr Constant ", "static parameters go in brackets: `kernel name[BLOCK = 128](...)`"},
    {" True ", "write `true`"},
    {" False ", "write `false`"},
    {" None null NULL newaxis ", "write `none`"},
    {" inf infinity INFINITY ", "write `pos_inf` or `neg_inf`"},
    {" && ", "write `and`"},
    {" || ", "write `or`"},
    {" ! ", "write `not`"},
    {" ? ", "write `where(condition, a, b)`"},
    {" @ dot matmul ", "the matrix product is `mma(a, b)`"},
    {" -> ", "a `fn` declares no types"},
    {" /* \"\"\" ", "a comment starts with `#`"},
    {" ' ", "a string takes double quotes"},
    {" \\ ", "a statement runs on to its `;` with no mark at the end of a line"},
    {" program_id blockIdx ", "write `bid(axis)`"},
    {" num_programs gridDim ", "write `num_blocks(axis)`"},
    {" next_power_of_2 ", "write `next_pow2(n)`"},
    {" to astype cast ", "write `x as T`"},
    {" dtype ", "`typeof(x)` gives a tile's type, and makers take `type =`"},
    {" shape ", "write `shape(x, axis)`"},
    {" trans T ", "write `transpose(x)`"},
    {" expand_dims unsqueeze ", "write `x[:, none]`"},
    {" broadcast_to ", "write `broadcast(x, shape)`"},
    {" concatenate concat ", "write `cat(a, b, axis = 0)`"},
    {" take_along_axis ", "write `take(x, index, axis = 0)`"},
    {" gather scatter ", "subscript an array with an integer tile: `load(x[index])`"},
    {" associative_scan ", "write `scan(x, f, axis = 0)`"},
    {" zeros_like ", "write `zeros(shape(x), typeof(x))`"},
    {" arcsin arccos arctan arctan2 ", "write `asin`, `acos`, `atan` or `atan2`"},
    {" fmod remainder ", "write `a % b`, which has the sign of `b`"},
    {" nanmax nanmin ", "write `max(x, mask = not isnan(x))`, or `fmax(a, b)` by element"},
    {" popc bitwise_count ", "write `popcount(x)`"},
    {" ones ", "write `full(shape, 1, type)`"},
    {" device_print printf ", "write `print(\"label\", x)`"},
    {" device_assert ", "write `assert(condition, \"why\")`"},
    {" other padding_mode ", "`load` takes `pad =`"},
    {" dim ", "write `axis =`"},
    {" float float32 ", "the type is `f32`"},
    {" float16 half ", "the type is `f16`"},
    {" bfloat16 ", "the type is `bf16`"},
    {" float8_e4m3fn float8e4nv fp8 ", "the type is `e4m3`"},
    {" float8_e5m2 float8e5 ", "the type is `e5m2`"},
    {" float4_e2m1fn float4_e2m1fn_x2 fp4 ", "the type is `e2m1`"},
    {" float8_e8m0fnu ue8m0 ", "the type is `e8m0`"},
    {" int4 uint4 ", "the types are `i4` and `u4`"},
    {" float64 double ", "the type is `f64`"},
    {" int int32 ", "the type is `i32`"},
    {" long int64 ", "the type is `i64`"},
};

static bool among(const char *words, const char *word, size_t length)
{
    for (const char *at = words; at[1]; at = strchr(at + 1, ' '))
        if (strncmp(at + 1, word, length) == 0 && at[length + 1] == ' ')
            return true;
    return false;
}

const char *syntax_hint(const char *word, size_t length)
{
    for (int i = 0; i < COUNT_OF(hints); i++)
        if (among(hints[i].words, word, length))
            return hints[i].advice;
    return NULL;
}

void syntax_error(Parser *p, Loc loc, const char *format, ...)
{
    if (loc_line(loc) == p->error_line) {
        if (++p->unreported == MAX_UNREPORTED)
            unwind(p->c, FAILURE_SOURCE);
        return;
    }
    p->error_line = loc_line(loc);
    if (p->error_count++ == MAX_ERRORS) {
        note_at(p->c, (Loc){0}, "stopping after %d errors", MAX_ERRORS);
        unwind(p->c, FAILURE_SOURCE);
    }
    char message[512];
    va_list args;
    va_start(args, format);
    format_list(message, sizeof message, format, args);
    va_end(args);
    error_at(p->c, loc, "%s", message);
}

static const char *text_at(Loc loc)
{
    return loc.source ? loc.source->text + loc.begin : "";
}

static size_t length_of(Loc loc)
{
    return loc.end - loc.begin;
}

static bool token_among(Loc loc, const char *words)
{
    return among(words, text_at(loc), length_of(loc));
}

static const char *quoted(Parser *p, Loc loc)
{
    size_t length = length_of(loc);
    if (length == 0)
        return "end of file";
    if (*text_at(loc) == '"' && length > 3)
        return "a string";
    if ((unsigned char)*text_at(loc) < ' ' || *text_at(loc) == 0x7F)
        return format_string(p->c, "control character 0x%02X", *text_at(loc));
    return format_string(p->c, "`%.*s`", (int)MIN(length, MAX_SHOWN), text_at(loc));
}

static bool report_hint(Parser *p, Loc word)
{
    const char *advice = syntax_hint(text_at(word), length_of(word));
    if (advice)
        syntax_error(p, word, "unexpected %s; %s", quoted(p, word), advice);
    return advice;
}

/* `tl.load`, `x.to`, `@triton.jit`: the last part tells what was meant. */
static void report_dotted_name(Parser *p)
{
    Loc last = p->token;
    last.begin = last.end;
    while (!strchr(".@", text_at(last)[-1]))
        last.begin--;
    const Name *name = intern_name(p->c, p->syntax, text_at(last), length_of(last));
    const char *advice = syntax_hint(text_at(last), length_of(last));
    if (*text_at(p->token) == '@')
        advice = token_among(p->previous, " ; } ") || p->previous.end == 0 ||
                         loc_line(p->previous) < loc_line(p->token)
                     ? syntax_hint("jit", 3)
                     : syntax_hint("@", 1);
    else if (!advice && name->builtin)
        advice = format_string(p->c, "write `%s`, with no prefix", name->text);
    syntax_error(p, p->token, "unexpected %s; %s", quoted(p, p->token),
                 advice ? advice : "there are no modules, methods or fields");
}

void report_stray_token(Parser *p)
{
    const char *text = text_at(p->token);
    size_t length = length_of(p->token);
    if (report_hint(p, p->token))
        return;
    if (length > 1 && (*text == '@' || memchr(text, '.', length)))
        report_dotted_name(p);
    else if (length == 2 && memcmp(text, "\xC2\xA0", 2) == 0)
        syntax_error(p, p->token, "unexpected no-break space (U+00A0); type an ordinary space");
    else if ((unsigned char)*text >= 0x80)
        syntax_error(p, p->token, "unexpected %s; only strings and comments may go beyond ASCII",
                     quoted(p, p->token));
    else
        syntax_error(p, p->token, "unexpected %s", quoted(p, p->token));
}

typedef struct {
    const char *const *names;
    int count;
} Expected;

static bool expects(Expected expected, const char *name)
{
    for (int i = 0; i < expected.count; i++)
        if (strcmp(expected.names[i], name) == 0)
            return true;
    return false;
}

/* A wrong token that says what was meant: in a statement opened by one of `openings`, after one of
 * `previous`, where `expected` could come. NULL is anything. */
static const struct {
    const char *openings, *previous, *tokens, *expected, *advice;
} slips[] = {
    {NULL, " ( , ", " // ", NULL, "a comment starts with `#`"},
    {" // ", NULL, " // ", NULL, "a comment starts with `#`"},
    {" let var const ", NULL, " : ", "'='", "a name takes its value's type: `let x = 0 as i32;`"},
    {" let var const ", NULL, " ; ", "'='", "a name needs a value: `var x = 0.0;`"},
    {" fn ", NULL, " : ", "')'", "the parameters of a `fn` have no types"},
    {" if while for else fn kernel ", NULL, " : ", "'{'", "a block goes in braces: `{ ... }`"},
    {" if while ", NULL, " = ", "'{'", "compare with `==`"},
    {" for ", " for ", " ( ", NULL, "write `for i in range(start, stop, step) { ... }`"},
    {" import ", " import ", NULL, NULL,
     "write `import \"other.tile\";`; built-ins need no import"},
    {NULL, " ... ", " , ] ", NULL, "leading axes need a name for their product: `f32[...rows, n]`"},
    {" kernel ", NULL, " ... ", NULL, "only the first extent can stand for several axes"},
    {NULL, NULL, " ... ", NULL, "write a `:` for each axis"},
    {" kernel ", " ( ", " ) ", "a name", "a kernel needs at least one parameter"},
    {" kernel ", NULL, " , ) ", "':'", "a parameter needs a type: `x: f32[n]`, `eps: f32`"},
    {" let var ", NULL, " let var ", "'kernel'", "at the top level, name a value with `const`"},
    {NULL, NULL, " fn kernel import ", "'let'",
     "definitions belong at the top level; is a `}` missing above?"},
    {NULL, NULL, " , ", "')'", "a shape or any other list goes in brackets: `[a, b]`"},
    {NULL, NULL,
     " const fn kernel let var for in while if else return break continue as and or "
     "not true false none import ",
     "a name", NULL},
};

static bool report_slip(Parser *p, Expected expected)
{
    for (int i = 0; i < COUNT_OF(slips); i++) {
        if ((slips[i].openings && !token_among(p->opening, slips[i].openings)) ||
            (slips[i].previous && !token_among(p->previous, slips[i].previous)) ||
            (slips[i].tokens && !token_among(p->token, slips[i].tokens)) ||
            (slips[i].expected && !expects(expected, slips[i].expected)))
            continue;
        if (!slips[i].advice && expects(expected, "a number"))
            continue;
        syntax_error(p, p->token, "unexpected %s; %s", quoted(p, p->token),
                     slips[i].advice ? slips[i].advice : "it is reserved, and cannot be a name");
        return true;
    }
    return false;
}

/* Operators are left out: they can follow any operand, and are seldom what is missing. */
static const char *describe_expected(Parser *p, Expected expected)
{
    static const char *const telling[] = {"a name", "a string", "'in'", "':'", "','", "'='",
                                          "')'",    "']'",      "'{'",  "'}'", "';'"};
    if (expects(expected, "'kernel'"))
        return "`kernel`, `fn`, `const` or `import`";
    if (expects(expected, "'let'"))
        return length_of(p->token) ? "a statement" : "`}`";
    if (expects(expected, "a number"))
        return "an expression";
    const char *text = NULL;
    for (int i = 0; i < COUNT_OF(telling); i++) {
        const char *name = telling[i];
        bool keyword = strcmp(name, "'='") == 0 && expects(expected, "')'");
        if (!expects(expected, name) || keyword)
            continue;
        if (*name == '\'')
            name = format_string(p->c, "`%.*s`", (int)strlen(name) - 2, name + 1);
        text = text ? format_string(p->c, "%s or %s", text, name) : name;
    }
    return text ? text : "`(`";
}

static void report_missing_semicolon(Parser *p)
{
    syntax_error(p, (Loc){p->source, p->previous.end, p->previous.end},
                 "expected `;` (a semicolon) at the end of the statement");
    p->lacks_semicolon =
        p->open_braces > 0 && length_of(p->token) && !token_among(p->token, " { } ");
}

void report_unexpected_token(Parser *p, const char *const *names, int count)
{
    static const char foreign[] = " def func function from include elif pass lambda is auto mut ";
    Expected expected = {names, count};
    bool near = p->opening.begin == p->previous.begin || p->opening.begin == p->token.begin;
    if ((token_among(p->opening, foreign) && (near || token_among(p->opening, " elif ")) &&
         report_hint(p, p->opening)) ||
        (token_among(p->previous, " lambda mut ") && report_hint(p, p->previous)) ||
        (token_among(p->token, " is ") && report_hint(p, p->token)))
        return;
    if (near && token_among(p->previous, " int float long double ")) {
        syntax_error(p, p->previous, "unexpected %s; %s", quoted(p, p->previous),
                     syntax_hint("auto", 4));
        return;
    }
    bool line_ended = p->previous.end > 0 && loc_line(p->token) > loc_line(p->previous);
    if (expects(expected, "';'") && (line_ended || token_among(p->token, " } ")))
        report_missing_semicolon(p);
    else if (token_among(p->previous, " + - ") && p->previous.begin > 0 &&
             text_at(p->previous)[-1] == *text_at(p->previous))
        syntax_error(p, p->previous, "there is no `++` or `--`; write `i += 1;`");
    else if (token_among(p->token, " if ") && expects(expected, "'as'"))
        syntax_error(p, p->token, "unexpected `if`; %s", syntax_hint("?", 1));
    else if (!report_slip(p, expected))
        syntax_error(p, p->token, "expected %s, found %s", describe_expected(p, expected),
                     quoted(p, p->token));
}

/* Reads the text of a `ptx(...)`. It knows declarations of registers and the instructions of
 * ptx.def, and has no way to say an address, a label or a special register.
 *
 *     .reg .pred p;  setp.lt.f32 p, $1, 0f00000000;  @p neg.f32 $0, $1;
 *
 * Whatever it accepts, ptxas accepts, so every error has a place in the user's source. */
#include "frontend/builtins/builtins.h"
#include "ir/inline_ptx.h"
#include "support/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_STEPS = 1000, MAX_REGISTERS = 256, MAX_WORD = 64 };

typedef struct {
    const char *pattern, *operands;
    int capability, version;
} Form;

static const Form forms[] = {
#define NEWER(...) {__VA_ARGS__},
#define FORM(...) NEWER(__VA_ARGS__, 0, 0)
#include "frontend/builtins/ptx.def"
};

typedef struct {
    const char *start;
    int length;
} Word;

#define WORD(word) (word).length, (word).start /* for "%.*s" */

typedef struct {
    Word name;
    int bits;
    bool is_set;
} Register;

typedef struct {
    Elaborator *e;
    InlinePtx *ptx;
    const Item *line;
    const char *at;
    LIST(Register) registers;
} Reader;

/* Points into the string if it is written in the call, and else at what gives it. */
static noreturn void refuse(const Reader *r, Word word, const char *why)
{
    Node place = *r->line->at;
    if (place.kind == NODE_STRING && !place.parenthesized) {
        place.loc.begin++;
        for (const char *at = r->line->string; at < word.start; at++)
            place.loc.begin += 1 + (place.loc.source->text[place.loc.begin] == '\\');
        place.loc.end = place.loc.begin + MAX(word.length, 1);
    }
    reject(r->e, &place, "%s", why);
}

#define REFUSE(r, word, ...) refuse(r, word, format_string((r)->e->c, __VA_ARGS__))

static bool same_word(Word a, Word b)
{
    return a.length == b.length && memcmp(a.start, b.start, a.length) == 0;
}

static Word word_of(const char *text)
{
    return (Word){text, (int)strlen(text)};
}

/* Takes the text up to `separator` off the front of `rest`. */
static Word split(Word *rest, char separator)
{
    const char *end = memchr(rest->start, separator, rest->length);
    Word first = {rest->start, end ? (int)(end - rest->start) : rest->length};
    *rest = (Word){rest->start + first.length + !!end, rest->length - first.length - !!end};
    return first;
}

/* The one among "a|b|c" that equals the word; else it has no length. */
static Word choose(Word choices, Word word)
{
    while (choices.length) {
        Word choice = split(&choices, '|');
        if (same_word(choice, word))
            return choice;
    }
    return choices;
}

/* 0 if the word names no type. */
static int type_bits(Word word)
{
    static const struct {
        const char *types;
        int bits;
    } widths[] = {{"pred", 1},
                  {"u8|s8|b16|u16|s16|f16|bf16|e4m3x2|e5m2x2", 16},
                  {"b32|u32|s32|f32|tf32|f16x2|bf16x2|u16x2|s16x2", 32},
                  {"b64|u64|s64|f64", 64}};
    for (int i = 0; i < COUNT_OF(widths); i++)
        if (choose(word_of(widths[i].types), word).length)
            return widths[i].bits;
    return 0;
}

/* A mnemonic that a pattern allows, spelt with the pattern's own words. */
typedef struct {
    char text[MAX_WORD + 1];
    Word first_type, last_type;
} Mnemonic;

static bool matches(const char *pattern, Word written, Mnemonic *found)
{
    char *end = found->text;
    *found = (Mnemonic){0};
    for (Word groups = word_of(pattern); groups.length;) {
        Word group = split(&groups, '.'), rest = written;
        bool is_optional = group.start[group.length - 1] == '?';
        group.length -= is_optional;
        Word word = choose(group, split(&rest, '.'));
        if (!word.length && !is_optional)
            return false;
        if (!word.length)
            continue;
        written = rest;
        if (end > found->text)
            *end++ = '.';
        end = (char *)memcpy(end, word.start, word.length) + word.length;
        found->last_type = word;
        if (!found->first_type.length && type_bits(word))
            found->first_type = word;
    }
    return !written.length;
}

static noreturn void refuse_mnemonic(const Reader *r, Word written)
{
    Text known = {.c = r->e->c};
    Word verb = split(&(Word){written.start, written.length}, '.');
    for (const Form *form = forms; form < forms + COUNT_OF(forms); form++) {
        Word rest = word_of(form->pattern);
        if (choose(split(&rest, '.'), verb).length && !strchr(form->operands, 'h'))
            text_printf(&known, "%s%.*s.%.*s", known.length ? ", " : "", WORD(verb), WORD(rest));
    }
    if (known.length)
        REFUSE(r, written, "`ptx` does not allow `%.*s`; with `?` for optional, it takes %s",
               WORD(written), known.data);
    REFUSE(r, written,
           "`ptx` does not allow `%.*s`; it takes only arithmetic on registers, and nothing that "
           "uses memory, control flow, a carry or other threads",
           WORD(written));
}

static char peek(Reader *r)
{
    r->at += strspn(r->at, " \t\n");
    return *r->at;
}

static bool accept(Reader *r, char mark)
{
    bool found = peek(r) == mark;
    r->at += found;
    return found;
}

static Word read_word(Reader *r, const char *wanted)
{
    peek(r);
    Word word = {r->at, (int)strspn(r->at, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                           "0123456789_$%.-")};
    if (!word.length || word.length > MAX_WORD)
        REFUSE(r, word, "expected %s in the PTX", wanted);
    r->at += word.length;
    return word;
}

static void expect(Reader *r, char mark, const char *why)
{
    if (!accept(r, mark))
        REFUSE(r, ((Word){r->at, 1}), "expected `%c` in the PTX%s", mark, why);
}

static int find_register(const Reader *r, Word name)
{
    int reg = r->registers.count - 1;
    while (reg > NO_REGISTER && !same_word(r->registers.items[reg].name, name))
        reg--;
    return reg;
}

static bool is_numeral(Word word)
{
    return strchr("-.0123456789", *word.start);
}

static void read_declaration(Reader *r)
{
    Word type = read_word(r, "a type such as `.b32`");
    int bits = *type.start == '.' ? type_bits((Word){type.start + 1, type.length - 1}) : 0;
    if (!bits)
        REFUSE(r, type, "`%.*s` is not a type of register; use .pred, .b16, .b32 or .b64",
               WORD(type));
    do {
        Word name = read_word(r, "the name of a register");
        if (is_numeral(name) || find_register(r, name) != NO_REGISTER)
            REFUSE(r, name, "`%.*s` cannot name a new register", WORD(name));
        if (r->registers.count == MAX_REGISTERS)
            REFUSE(r, name, "`ptx` takes at most %d registers", MAX_REGISTERS);
        PUSH(r->e->c, r->registers, (Register){name, bits, false});
    } while (accept(r, ','));
}

/* An integer, or the bits of a float as 0f3F800000 or 0d3FF0000000000000. */
static Bits constant_of(const Reader *r, Word word, int bits, Word type)
{
    const char *start = word.start;
    int float_bits = *start != '0' ? 0 : start[1] == 'f' ? 32 : start[1] == 'd' ? 64 : 0;
    bool negative = *start == '-', is_float = memchr(type.start, 'f', type.length);
    char *end;
    errno = 0;
    Bits size = strtoull(start + (float_bits ? 2 : negative), &end, float_bits ? 16 : 0);
    Bits most = negative ? (Bits)1 << (bits - 1) : UINT64_MAX >> (64 - bits);
    bool is_read = end == start + word.length && !errno &&
                   !memchr(start + 1, '-', word.length - 1) && word.length > negative;
    if (is_read && (float_bits ? float_bits == bits && word.length == 2 + bits / 4
                               : !is_float && size <= most))
        return negative ? 0 - size : size;
    if (is_float)
        REFUSE(r, word,
               "`%.*s` is not a constant of type .%.*s; give an f32 by its bits, as 0f3F800000, "
               "and an f64 after 0d, or pass the number to `ptx` as an operand",
               WORD(word), WORD(type));
    REFUSE(r, word, "`%.*s` is not an integer of %d bits", WORD(word), bits);
}

static const char *register_text(const Reader *r, int bits)
{
    return bits == 1 ? "a predicate" : format_string(r->e->c, "%d bits wide", bits);
}

static int register_of(const Reader *r, Word name, int bits, bool is_read)
{
    int reg = find_register(r, name);
    if (reg == NO_REGISTER)
        REFUSE(r, name,
               "`%.*s` is not declared; the PTX sees only $0 to $%d, which are its results and "
               "then its operands, and what it declares with `.reg`",
               WORD(name), r->ptx->result_count + r->ptx->operand_count - 1);
    const Register *found = &r->registers.items[reg];
    if (found->bits != bits)
        REFUSE(r, name, "`%.*s` is %s, but this operand must be %s", WORD(name),
               register_text(r, found->bits), register_text(r, bits));
    if (is_read && !found->is_set)
        REFUSE(r, name, "`%.*s` is read before anything is written to it", WORD(name));
    return reg;
}

static void read_operand(Reader *r, PtxStep *step, int bits, Word type)
{
    Word word = read_word(r, "a register or a constant");
    bool is_read = step->count >= step->result_count;
    PtxOperand operand = {NO_REGISTER, bits, 0};
    if (!bits || (is_read && is_numeral(word)))
        operand.constant = constant_of(r, word, bits ? bits : 8, type);
    else if (is_read || !same_word(word, word_of("_")))
        operand.reg = register_of(r, word, bits, is_read);
    step->operands[step->count++] = operand;
}

/* Whether the form has its vectors where the text has. */
static bool fits_vectors(Reader *r, const Form *form)
{
    bool has_vector = r->at[strcspn(r->at, "{;")] == '{';
    return strchr(form->operands, 'h') ? (*form->operands == 'h') == (peek(r) == '{') : !has_vector;
}

static void read_operands(Reader *r, PtxStep *step, const Form *form, const Mnemonic *mnemonic)
{
    const char *count =
        format_string(r->e->c, "; `%s` has %zu operands", mnemonic->text, strlen(form->operands));
    step->result_count = *form->operands == 'h' ? 2 : 1;
    step->packs = form->operands[1] == 'h';
    for (const char *letter = form->operands; *letter; letter++) {
        Word type = *letter == 'z'   ? mnemonic->last_type
                    : *letter == 'u' ? word_of("u32")
                    : *letter == 'p' ? word_of("pred")
                                     : mnemonic->first_type;
        int bits = type_bits(type);
        if (letter > form->operands)
            expect(r, ',', count);
        if (*letter == 'h') {
            expect(r, '{', "");
            read_operand(r, step, bits / 2, type);
            expect(r, ',', "; a vector has two halves");
            read_operand(r, step, bits / 2, type);
            expect(r, '}', "; a vector has two halves");
        } else {
            read_operand(r, step, *letter == 'w' ? 2 * bits : *letter == 'i' ? 0 : bits, type);
        }
    }
    if (peek(r) == ',')
        expect(r, ';', count);
}

static void read_instruction(Reader *r, Word written, PtxStep step)
{
    Mnemonic mnemonic, other;
    const Form *form = NULL;
    for (const Form *row = forms; row < forms + COUNT_OF(forms); row++)
        if (matches(row->pattern, written, &other) && (!form || !fits_vectors(r, form))) {
            form = row;
            mnemonic = other;
        }
    if (!form)
        refuse_mnemonic(r, written);
    if (r->ptx->steps.count == MAX_STEPS)
        REFUSE(r, written, "`ptx` takes at most %d instructions", MAX_STEPS);
    spend(r->e, r->line->at, COUNT_OF(forms));
    step.mnemonic = format_string(r->e->c, "%s", mnemonic.text);
    read_operands(r, &step, form, &mnemonic);
    for (int i = 0; i < step.result_count; i++)
        if (step.operands[i].reg != NO_REGISTER)
            r->registers.items[step.operands[i].reg].is_set = true;
    r->ptx->capability = MAX(r->ptx->capability, form->capability);
    r->ptx->version = MAX(r->ptx->version, form->version);
    PUSH(r->e->c, r->ptx->steps, step);
}

/* Other languages need braces round declarations, so they are passed over. */
static void read_line(Reader *r)
{
    while (peek(r)) {
        if (accept(r, '{') || accept(r, '}'))
            continue;
        PtxStep step = {.guard = NO_REGISTER};
        if (accept(r, '@')) {
            step.negated = accept(r, '!');
            step.guard = register_of(r, read_word(r, "a predicate"), 1, true);
        }
        Word first = read_word(r, "an instruction");
        if (step.guard == NO_REGISTER && same_word(first, word_of(".reg")))
            read_declaration(r);
        else
            read_instruction(r, first, step);
        if (peek(r))
            expect(r, ';', "");
    }
}

const InlinePtx *read_ptx(Elaborator *e, const Item *text, Value *const *values, int result_count,
                          int operand_count)
{
    Reader r = {.e = e, .ptx = NEW(e->c, InlinePtx)};
    *r.ptx = (InlinePtx){.result_count = result_count, .operand_count = operand_count};
    for (int i = 0; i < result_count + operand_count; i++)
        PUSH(e->c, r.registers,
             (Register){word_of(format_string(e->c, "$%d", i)), register_bits(values[i]->type.elem),
                        i >= result_count});
    for (int i = 0; i < (text->kind == ITEM_LIST ? text->count : 1); i++) {
        r.line = text->kind == ITEM_LIST ? &text->items[i] : text;
        r.at = expect_string(e, r.line);
        spend(e, r.line->at, 1 + (int)(strlen(r.at) / 4));
        read_line(&r);
    }
    for (int i = 0; i < result_count; i++)
        if (!r.registers.items[i].is_set)
            reject(e, text->at, "the PTX never writes its result $%d", i);
    r.ptx->register_count = r.registers.count;
    return r.ptx;
}

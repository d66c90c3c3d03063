/* Turns the instruction list into text: drops what nothing reads, and numbers the registers of each
 * type in order of appearance. */
#include "backend/ptx/ptx.h"

#include <string.h>

typedef struct {
    Text *out;
    int *numbers; /* by register: 0 if unused, -1 until it is numbered from 1 */
    int counts[PTX_TYPE_COUNT];
} Printer;

static const struct {
    const char *type, *prefix;
} spelling[] = {{".pred", "%p"}, {".b16", "%h"}, {".b32", "%r"}, {".b64", "%d"}};

static bool has_items(Operand x)
{
    return x.kind == OPERAND_LIST || x.kind == OPERAND_BOX;
}

static void mark_used(Printer *printer, Operand x)
{
    if (x.kind == OPERAND_REG || x.kind == OPERAND_ADDRESS)
        printer->numbers[x.id] = -1;
    for (int i = 0; has_items(x) && i < x.count; i++)
        mark_used(printer, x.items[i]);
}

static bool is_used(const Printer *printer, Operand x)
{
    for (int i = 0; has_items(x) && i < x.count; i++)
        if (is_used(printer, x.items[i]))
            return true;
    return x.kind == OPERAND_REG && printer->numbers[x.id];
}

/* A pure instruction stands above all that read it, so one walk upwards finds every dead one. */
static void drop_dead(Printer *printer, Ptx *p)
{
    for (Instruction *at = p->last; at; at = at->prev) {
        if (at->pure && !is_used(printer, at->operands[0])) {
            ptx_unlink(p, at);
            continue;
        }
        mark_used(printer, at->guard);
        for (int i = 0; i < at->count; i++)
            mark_used(printer, at->operands[i]);
    }
}

static void put_register(Printer *printer, Operand x)
{
    int *number = &printer->numbers[x.id];
    if (*number < 0)
        *number = ++printer->counts[x.type];
    text_put_bytes(printer->out, spelling[x.type].prefix, 2);
    text_put_int(printer->out, *number);
}

static void put_hex(Text *out, const char *prefix, uint64_t bits, int digits)
{
    char hex[16];
    for (int i = 0; i < digits; i++)
        hex[i] = "0123456789ABCDEF"[bits >> 4 * (digits - 1 - i) & 15];
    text_put(out, prefix);
    text_put_bytes(out, hex, digits);
}

static void put_operands(Printer *printer, const Operand *operands, int count, bool floats);

static void put_operand(Printer *printer, Operand x, bool floats)
{
    Text *out = printer->out;
    switch (x.kind) {
    case OPERAND_REG:
        put_register(printer, x);
        break;
    case OPERAND_IMM:
        if (floats || x.value < -(1 << 20) || x.value > 1 << 20)
            put_hex(out,
                    !floats         ? "0x"
                    : x.type == B64 ? "0d"
                                    : "0f",
                    x.value, x.type == B64 ? 16 : 8);
        else
            text_put_int(out, x.value);
        break;
    case OPERAND_NAME:
        text_put(out, x.name);
        break;
    case OPERAND_SYMBOL:
        text_put(out, "[");
        text_put(out, x.name);
        text_put(out, "]");
        break;
    case OPERAND_LABEL:
        text_put(out, "$L");
        text_put_int(out, x.id);
        break;
    case OPERAND_ADDRESS:
        text_put(out, "[");
        put_register(printer, x);
        if (x.offset) {
            text_put(out, "+");
            text_put_int(out, x.offset);
        }
        text_put(out, "]");
        break;
    case OPERAND_BOX:
        text_put(out, "[");
        put_register(printer, x.items[0]);
        text_put(out, ", {");
        put_operands(printer, x.items + 1, x.count - 1, floats);
        text_put(out, "}]");
        break;
    default:
        text_put(out, "{");
        put_operands(printer, x.items, x.count, floats);
        text_put(out, "}");
    }
}

static void put_operands(Printer *printer, const Operand *operands, int count, bool floats)
{
    for (int i = 0; i < count; i++) {
        if (i)
            text_put_bytes(printer->out, ", ", 2);
        put_operand(printer, operands[i], floats);
    }
}

static void put_read(Printer *printer, const Instruction *read)
{
    Text *out = printer->out;
    Operand result = read->operands[0], fill = read->operands[2], guard = read->operands[3];
    text_put(out, "\t");
    if (!is_imm(guard)) {
        text_printf(out, "mov%s ", spelling[result.type].type);
        put_operands(printer, (Operand[]){result, fill}, 2, false);
        text_put(out, ";\n\t@");
        put_register(printer, guard);
        text_put(out, " ");
    }
    text_printf(out, "%s%s ", read->mnemonic, read->suffix);
    put_operands(printer, read->operands, 2, false);
    text_put(out, ";\n");
}

static void put_call(Printer *printer, const Instruction *call)
{
    text_put(printer->out, "\tcall (");
    put_register(printer, call->operands[0]);
    text_printf(printer->out, "), %s, (", call->operands[1].name);
    put_operands(printer, call->operands + 2, call->count - 2, false);
    text_put(printer->out, ");\n");
}

static void put_instruction(Printer *printer, const Instruction *instruction)
{
    Text *out = printer->out;
    if (!instruction->mnemonic) {
        put_operand(printer, instruction->operands[0], false);
        text_put(out, ":\n");
        return;
    }
    text_put_bytes(out, "\t", 1);
    if (instruction->guard.kind) {
        text_put(out, instruction->negated ? "@!" : "@");
        put_register(printer, instruction->guard);
        text_put(out, " ");
    }
    text_put(out, instruction->mnemonic);
    text_put(out, instruction->suffix);
    /* The last type in a mnemonic is that of the sources, so it says how to write a constant. */
    const char *type = out->data + out->length - 4;
    bool floats = out->length > 4 && (memcmp(type, ".f32", 4) == 0 || memcmp(type, ".f64", 4) == 0);
    if (instruction->count && out->data[out->length - 1] != '|')
        text_put_bytes(out, " ", 1);
    put_operands(printer, instruction->operands, instruction->count, floats);
    text_put(out, instruction->verbatim ? "\n" : ";\n");
}

void ptx_print(Ptx *p, Text *out)
{
    Printer printer = {.out = out, .numbers = NEW_ARRAY(p->c, int, p->registers.count)};
    drop_dead(&printer, p);

    int used[PTX_TYPE_COUNT] = {0};
    for (int id = 0; id < p->registers.count; id++)
        used[p->registers.items[id].type] += printer.numbers[id] != 0;
    for (int type = 0; type < PTX_TYPE_COUNT; type++)
        if (used[type])
            text_printf(out, "\t.reg %s %s<%d>;\n", spelling[type].type, spelling[type].prefix,
                        used[type] + 1);

    for (const Instruction *at = p->first; at; at = at->next)
        (at->reads ? put_read : at->calls ? put_call : put_instruction)(&printer, at);
}

/* Narrow elements stay packed in the words in which they were loaded, and an operand names one of
 * them by its `part`. Moving data therefore costs nothing, and one select or conversion serves all
 * the parts of a word, since asking for the same instruction twice gives it once. */
#include "backend/lower/lower.h"

Operand constant_element(Elem elem, Bits bits)
{
    return elem == ELEM_BOOL      ? truth(bits)
           : elem_size(elem) == 8 ? imm64((int64_t)bits)
                                  : imm((int64_t)bits);
}

Bits constant_bits(Elem elem, Operand x)
{
    return elem == ELEM_BOOL ? (Bits)x.value : elem_wrap(elem, x.value);
}

static Operand whole(Operand x)
{
    x.part = 0;
    return x;
}

Operand to_bottom(Ptx *p, Elem elem, Operand x)
{
    return x.part ? ptx_div(p, whole(x), imm(1 << 8 * elem_size(elem) * x.part)) : x;
}

/* A constant, repeated in every part of a word. */
static Operand splat(int size, Operand x)
{
    uint32_t bits = (uint32_t)x.value;
    if (!is_imm(x) || (size > 2 && x.type != PRED))
        return x;
    return imm(size == 2 ? (bits & 0xffff) * 0x10001U : (bits & 0xff) * 0x1010101U);
}

Operand select_element(Ptx *p, Elem elem, Operand condition, Operand a, Operand b)
{
    condition = ptx_known(p, condition);
    if (is_imm(condition) || elem == ELEM_BOOL || elem_size(elem) > 2)
        return ptx_select(p, condition, a, b);
    if (!is_imm(a) && !is_imm(b) && a.part != b.part) {
        a = to_bottom(p, elem, a);
        b = to_bottom(p, elem, b);
    }
    int size = elem_size(elem);
    Operand result = ptx_select(p, condition, splat(size, whole(a)), splat(size, whole(b)));
    result.part = MAX(a.part, b.part);
    return result;
}

static Operand to_byte(Ptx *p, Operand x)
{
    return x.type == PRED ? ptx_select(p, x, imm(1), imm(0)) : x;
}

/* Two runs of `size` bytes, side by side at the bottom of a word. */
static Operand join_parts(Ptx *p, int size, Operand low, Operand high)
{
    if (is_imm(low) && is_imm(high))
        return imm((low.value & ((1 << 8 * size) - 1)) |
                   (int64_t)((uint64_t)high.value << 8 * size));
    if (same_operand(low, high) && low.part % 2 == 0 && high.part == low.part + 1) {
        low.part /= 2;
        return low;
    }
    int selector = 0;
    for (int byte = 0; byte < size; byte++)
        selector |= (low.part * size + byte) << 4 * byte | (4 + high.part * size + byte)
                                                               << 4 * (size + byte);
    return PURE_PTX(p, B32, "prmt.b32", whole(low), whole(high), imm(selector));
}

/* The result is a part, `count * size` bytes wide. */
static Operand pack_parts(Ptx *p, int size, const Operand *elements, int count)
{
    if (count == 1)
        return to_byte(p, elements[0]);
    Operand low = pack_parts(p, size, elements, count / 2);
    return join_parts(p, size * count / 2, low,
                      pack_parts(p, size, elements + count / 2, count / 2));
}

Operand pack_word(Ptx *p, int size, const Operand *elements, int count)
{
    Operand packed = pack_parts(p, size, elements, count);
    return size * count < 4 ? to_bottom(p, size * count == 1 ? ELEM_U8 : ELEM_U16, packed) : packed;
}

int vector_length(int size, int count)
{
    return size == 8 ? count : ceil_div(size * count, 4);
}

const char *vector_suffix(int size, int count)
{
    static const char *const words[] = {
        [1] = ".u8", [2] = ".u16", [4] = ".b32", [8] = ".v2.b32", [16] = ".v4.b32"};
    return size < 8 ? words[size * count] : count == 1 ? ".b64" : ".v2.b64";
}

Operand pack_vector(Ptx *p, int size, const Operand *elements, int count)
{
    Operand words[4] = {0};
    int length = vector_length(size, count), each = count / length;
    for (int i = 0; i < length; i++)
        words[i] = size >= 4 ? ptx_resize(p, elements[i], size == 8 ? B64 : B32)
                             : pack_word(p, size, elements + (ptrdiff_t)i * each, each);
    return length > 1 ? ptx_list(p, words, length) : ptx_in_reg(p, words[0]);
}

Operand vector_element(Ptx *p, Elem elem, int size, Operand vector, int i)
{
    int each = MAX(4 / size, 1);
    Operand element = word_of(vector, i / each);
    if (elem == ELEM_BOOL)
        return ptx_unequal(p, ptx_and(p, element, imm(0xffLL << 8 * (i % each))), imm(0));
    element.part = i % each;
    return element;
}

Operand new_vector(Ptx *p, int size, int count, Operand fill)
{
    PtxType type = size == 8 ? B64 : B32;
    Operand vector = ptx_regs(p, type, vector_length(size, count));
    for (int i = 0; fill.kind && i < vector.count; i++)
        ptx_move(p, vector.items[i], ptx_resize(p, splat(size, fill), type));
    return vector.count > 1 ? vector : vector.items[0];
}

Operand word_of(Operand vector, int i)
{
    return vector.kind == OPERAND_LIST ? vector.items[i] : vector;
}

void move_words(Ptx *p, Operand to, Operand from)
{
    for (int i = 0; i < MAX(to.count, 1); i++)
        ptx_move(p, word_of(to, i), word_of(from, i));
}

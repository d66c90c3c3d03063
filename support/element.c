/* A double holds every float exactly, so a conversion decodes to one and rounds once from it. A
 * 64-bit integer is first rounded to odd, which keeps enough for any later rounding to be right. */
#include "support/element.h"

#include <math.h>

const ElemInfo elem_info[ELEM_COUNT] = {
    [ELEM_BOOL] = {"bool", 8, KIND_BOOL, ELEM_I32},
    [ELEM_I8] = {"i8", 8, KIND_SIGNED, ELEM_I32},
    [ELEM_U8] = {"u8", 8, KIND_UNSIGNED, ELEM_I32},
    [ELEM_I16] = {"i16", 16, KIND_SIGNED, ELEM_I32},
    [ELEM_U16] = {"u16", 16, KIND_UNSIGNED, ELEM_I32},
    [ELEM_I32] = {"i32", 32, KIND_SIGNED, ELEM_I32},
    [ELEM_U32] = {"u32", 32, KIND_UNSIGNED, ELEM_U32},
    [ELEM_I64] = {"i64", 64, KIND_SIGNED, ELEM_I64},
    [ELEM_U64] = {"u64", 64, KIND_UNSIGNED, ELEM_U64},
    [ELEM_F32] = {"f32", 32, KIND_FLOAT, ELEM_F32},
    [ELEM_F16] = {"f16", 16, KIND_FLOAT, ELEM_F32},
    [ELEM_BF16] = {"bf16", 16, KIND_FLOAT, ELEM_F32},
    [ELEM_E4M3] = {"e4m3", 8, KIND_FLOAT, ELEM_F32},
    [ELEM_E5M2] = {"e5m2", 8, KIND_FLOAT, ELEM_F32},
    [ELEM_TF32] = {"tf32", 32, KIND_FLOAT, ELEM_F32},
    [ELEM_I4] = {"i4", 4, KIND_SIGNED, ELEM_I32},
    [ELEM_U4] = {"u4", 4, KIND_UNSIGNED, ELEM_I32},
    [ELEM_E2M1] = {"e2m1", 4, KIND_FLOAT, ELEM_F32},
    [ELEM_E8M0] = {"e8m0", 8, KIND_FLOAT, ELEM_F32},
    [ELEM_F64] = {"f64", 64, KIND_FLOAT, ELEM_F64},
};

/* A sign, an exponent, a mantissa, and then `padding` bits that are 0. The magnitudes here leave
 * the padding out. */
typedef struct {
    int exponent_bits, mantissa_bits, padding;
    Bits largest;  /* finite */
    Bits infinity; /* 0 if there is none */
    bool saturates;
} FloatFormat;

static const FloatFormat formats[ELEM_COUNT] = {
    [ELEM_F32] = {8, 23, 0, 0x7f7fffff, 0x7f800000, false},
    [ELEM_F64] = {11, 52, 0, 0x7fefffffffffffff, 0x7ff0000000000000, false},
    [ELEM_F16] = {5, 10, 0, 0x7bff, 0x7c00, false},
    [ELEM_BF16] = {8, 7, 0, 0x7f7f, 0x7f80, false},
    [ELEM_E4M3] = {4, 3, 0, 0x7e, 0, true},
    [ELEM_E5M2] = {5, 2, 0, 0x7b, 0x7c, true},
    [ELEM_TF32] = {8, 10, 13, 0x3fbff, 0x3fc00, false},
    [ELEM_E2M1] = {2, 1, 0, 0x7, 0, true},
    [ELEM_E8M0] = {8, 0, 0, 0xfe, 0, false}, /* which has no sign and no subnormals */
};

enum { DOUBLE_MANTISSA_BITS = 52, DOUBLE_BIAS = 1023, F32_MANTISSA_BITS = 23, F32_BIAS = 127 };
enum { E8M0_NAN = 0xff };

static Bits bit(int position)
{
    return (Bits)1 << position;
}

static Bits sign_bit(const FloatFormat *format)
{
    return bit(format->exponent_bits + format->mantissa_bits);
}

static int bias(const FloatFormat *format)
{
    return (int)bit(format->exponent_bits - 1) - 1;
}

static float decode(Elem elem, Bits bits)
{
    if (elem == ELEM_F32 || elem == ELEM_TF32)
        return bits_to_f32(bits);
    if (elem == ELEM_BF16)
        return bits_to_f32(bits << 16);
    if (elem == ELEM_E8M0)
        return bits == E8M0_NAN ? NAN : ldexpf(1, (int)bits - F32_BIAS);
    const FloatFormat *format = &formats[elem];
    Bits magnitude = bits & (sign_bit(format) - 1);
    Bits rebias = (Bits)(F32_BIAS - bias(format)) << F32_MANTISSA_BITS;
    Bits normal = (magnitude << (F32_MANTISSA_BITS - format->mantissa_bits)) + rebias;
    float value = bits_to_f32(normal);
    if (magnitude > format->largest)
        value = magnitude == format->infinity ? INFINITY : NAN;
    else if (magnitude < bit(format->mantissa_bits)) /* subnormal: take the implied 1 away */
        value = 2 * (value - bits_to_f32(rebias));
    return bits_to_f32(f32_to_bits(value) | (Bits)(bits > magnitude) << 31);
}

/* The nearest power of two, and the higher of two that are as near. */
static Bits encode_power(double value)
{
    if (!(value > 0 && value < 0x1.8p127))
        return E8M0_NAN;
    int exponent;
    double fraction = frexp(value, &exponent);
    exponent += F32_BIAS - (fraction < 0.75);
    return exponent > 0 ? (Bits)exponent : 0;
}

/* A NaN has every bit of the magnitude set. In e2m1, which has none, that is 6. */
static Bits encode(Elem elem, double value)
{
    if (elem == ELEM_E8M0)
        return encode_power(value);
    if (elem == ELEM_F32)
        return f32_to_bits((float)value);
    if (elem == ELEM_F64)
        return f64_to_bits(value);
    const FloatFormat *format = &formats[elem];
    if (isnan(value))
        return (sign_bit(format) - 1) << format->padding;

    Bits raw = f64_to_bits(value);
    Bits significand = (raw & (bit(DOUBLE_MANTISSA_BITS) - 1)) | bit(DOUBLE_MANTISSA_BITS);
    int exponent = (int)(raw << 1 >> (DOUBLE_MANTISSA_BITS + 1)) - DOUBLE_BIAS + bias(format);
    int dropped = DOUBLE_MANTISSA_BITS - format->mantissa_bits;
    if (exponent < 1) { /* subnormal */
        dropped = dropped + 1 - exponent < 63 ? dropped + 1 - exponent : 63;
        exponent = 1;
    }
    /* The implied 1, and any carry out of the mantissa, add to the exponent. */
    Bits rounded = (significand + bit(dropped - 1) - 1 + (significand >> dropped & 1)) >> dropped;
    Bits magnitude = ((Bits)(exponent - 1) << format->mantissa_bits) + rounded;
    if (magnitude > format->largest)
        magnitude = format->saturates ? format->largest : format->infinity;
    return (magnitude | (raw >> 63) * sign_bit(format)) << format->padding;
}

static double round_to_odd(Elem elem, Bits bits)
{
    bool negative = elem_is_signed(elem) && (int64_t)bits < 0;
    Bits magnitude = negative ? 0 - bits : bits;
    Bits tail = bit(63 - DOUBLE_MANTISSA_BITS) - 1;
    if (magnitude >> (DOUBLE_MANTISSA_BITS + 1) && magnitude & tail)
        magnitude = (magnitude & ~tail) | (tail + 1);
    return negative ? -(double)magnitude : (double)magnitude;
}

Elem elem_named(const char *name)
{
    int elem = 0;
    while (elem < ELEM_COUNT && strcmp(elem_info[elem].name, name) != 0)
        elem++;
    return (Elem)elem;
}

Bits elem_max(Elem elem)
{
    if (elem_is_float(elem))
        return formats[elem].largest << formats[elem].padding;
    return elem == ELEM_BOOL ? 1 : UINT64_MAX >> (64 - elem_bits(elem) + elem_is_signed(elem));
}

Bits elem_min(Elem elem)
{
    if (elem == ELEM_E8M0)
        return 0;
    if (elem_is_float(elem))
        return elem_max(elem) | sign_bit(&formats[elem]) << formats[elem].padding;
    return elem_is_signed(elem) ? ~elem_max(elem) : 0;
}

double elem_to_double(Elem from, Bits bits)
{
    if (elem_is_float(from))
        return from == ELEM_F64 ? bits_to_f64(bits) : decode(from, bits);
    return elem_is_signed(from) ? (double)(int64_t)bits : (double)bits;
}

Bits elem_from_double(Elem to, double value)
{
    if (elem_is_float(to))
        return encode(to, value);
    if (to == ELEM_BOOL)
        return value != 0;
    if (isnan(value))
        return 0;
    if (value >= (double)elem_max(to))
        return elem_max(to);
    if (value <= (double)(int64_t)elem_min(to))
        return elem_min(to);
    return elem_is_signed(to) ? (Bits)(int64_t)value : (Bits)value;
}

Bits elem_convert(Elem from, Elem to, Bits bits)
{
    if (from == to)
        return bits;
    if (from == ELEM_F64 || to == ELEM_F64)
        return elem_from_double(to, elem_to_double(from, bits));
    if (elem_is_float(from)) {
        float value = decode(from, bits);
        return to == ELEM_F32 ? f32_to_bits(value) : elem_from_double(to, value);
    }
    if (elem_is_float(to))
        return encode(to, round_to_odd(from, bits));
    return to == ELEM_BOOL ? bits != 0 : elem_wrap(to, bits);
}

/* Hosts that CUDA supports are all little-endian. The copies have constant sizes to be inlined. */
Bits elem_load(Elem elem, const void *address)
{
    Bits bits = 0;
    switch (elem_size(elem)) {
    case 1:
        memcpy(&bits, address, 1);
        break;
    case 2:
        memcpy(&bits, address, 2);
        break;
    case 4:
        memcpy(&bits, address, 4);
        break;
    default:
        memcpy(&bits, address, 8);
    }
    return elem == ELEM_BOOL ? bits != 0 : elem_wrap(elem, bits);
}

void elem_store(Elem elem, void *address, Bits bits)
{
    switch (elem_size(elem)) {
    case 1:
        memcpy(address, &bits, 1);
        break;
    case 2:
        memcpy(address, &bits, 2);
        break;
    case 4:
        memcpy(address, &bits, 4);
        break;
    default:
        memcpy(address, &bits, 8);
    }
}

Bits elem_load_at(Elem elem, const void *first, int64_t offset)
{
    const uint8_t *bytes = first;
    if (elem_is_packed(elem))
        return elem_wrap(elem, bytes[offset >> 1] >> 4 * (offset & 1));
    return elem_load(elem, bytes + offset * elem_size(elem));
}

void elem_store_at(Elem elem, void *first, int64_t offset, Bits bits)
{
    uint8_t *bytes = first;
    if (!elem_is_packed(elem)) {
        elem_store(elem, bytes + offset * elem_size(elem), bits);
        return;
    }
    int shift = 4 * (int)(offset & 1);
    bytes[offset >> 1] = (uint8_t)((bytes[offset >> 1] & ~(0xf << shift)) | (bits & 0xf) << shift);
}

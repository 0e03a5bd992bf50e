// c += alpha op(a) op(b), a value to a work item. REAL and COMPLEX are defined ahead of this.
// Each operand has a step between its rows and one between its columns, and a sign for its
// imaginary parts.

#if COMPLEX
typedef struct { REAL re, im; } value;
#define ZERO (value){0, 0}
#define TAKE(x, sign) (value){(x).re, (sign) * (x).im}
value add_product(value sum, value a, value b) {
    return (value){sum.re + a.re * b.re - a.im * b.im, sum.im + a.re * b.im + a.im * b.re};
}
#else
typedef REAL value;
#define ZERO 0
#define TAKE(x, sign) (x)
value add_product(value sum, value a, value b) { return sum + a * b; }
#endif

kernel void product(ulong rows, ulong cols, ulong terms, value alpha,
                    global const value *a, ulong a_down, ulong a_across, int a_sign,
                    global const value *b, ulong b_down, ulong b_across, int b_sign,
                    global value *c, ulong c_across, int lower) {
    ulong i = get_global_id(0), j = get_global_id(1);
    if (i >= rows || j >= cols || (lower && i < j)) return;
    value sum = ZERO;
    for (ulong k = 0; k < terms; k++)
        sum = add_product(sum, TAKE(a[i * a_down + k * a_across], a_sign), TAKE(b[k * b_down + j * b_across], b_sign));
    c[i + j * c_across] = add_product(c[i + j * c_across], alpha, sum);
}

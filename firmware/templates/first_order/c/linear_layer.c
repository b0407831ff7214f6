/* MixColumns on masked bytes, after Ming, Zhou, Li and Zhang, "A secure and highly efficient
 * first-order masking scheme for AES linear operations" (2021).
 *
 * For a column of bytes a_j under masks M_j, with r_j = M_j + M_(j+1), Algorithm 4 is
 *
 *     t = a_0 + 2s + a_1 + a_2 + a_3 + r_1 + r_3
 *     out_j = 2 (a_j + s + a_(j+1) + r_j) + a_j + t
 *
 * strictly from left to right, and out_j is again under M_j. Algorithm 3 has no r_j, so the masks
 * need a MixColumns of their own. The original has no s either. The efficient layer is Algorithm 3
 * on columns of equal masks, where each r_j is 0.
 *
 * These are FLAWED, and teaching examples only: the original under SP and under RSMv1, and
 * Algorithm 3 under RSMv1. */
#include "rounds.h"

enum { WITH_S = LAYER != ORIGINAL, WITH_R = LAYER == ALGORITHM_4 };

/* Mixing leaves a column of equal masks as it is. */
enum { MIXES_MASKS = (LAYER == ORIGINAL || LAYER == ALGORITHM_3) && SCHEME != SCHEME_SP };

static MERGED byte add_if(int wanted, byte a, byte b)
{
    return wanted ? add(a, b) : a;
}

static MERGED byte mixed(byte a, byte next, byte s, byte r, byte t)
{
    byte tmp = add_if(WITH_R, add(add_if(WITH_S, a, s), next), r);
    return add(add(twice(tmp), a), t);
}

/* No secret is in here, so the compiler may do as it likes. */
static MERGED void mix_masks(uint8_t m[4])
{
    byte m0 = m[0], m1 = m[1], m2 = m[2], m3 = m[3], t = m0 ^ m1 ^ m2 ^ m3;
    m[0] = doubled(m0 ^ m1) ^ m0 ^ t;
    m[1] = doubled(m1 ^ m2) ^ m1 ^ t;
    m[2] = doubled(m2 ^ m3) ^ m2 ^ t;
    m[3] = doubled(m3 ^ m0) ^ m3 ^ t;
}

void masked_mix_columns(encryption *run, byte s)
{
    byte s2 = WITH_S ? twice(s) : 0;
    for (byte first = 0; first < 16; first += 4) {
        const uint8_t *a = run->shifted + first;
        uint8_t *m = run->masks + first, *out = run->state + first;
        byte r0 = 0, r1 = 0, r2 = 0, r3 = 0;
        if (WITH_R) {
            r0 = add(m[0], m[1]);
            r1 = add(m[1], m[2]);
            r2 = add(m[2], m[3]);
            r3 = add(m[3], m[0]);
        }
        byte a0 = a[0], a1 = a[1], a2 = a[2], a3 = a[3];
        byte t = add(add(add(add_if(WITH_S, a0, s2), a1), a2), a3);
        t = add_if(WITH_R, add_if(WITH_R, t, r1), r3);
        out[0] = mixed(a0, a1, s, r0, t);
        out[1] = mixed(a1, a2, s, r1, t);
        out[2] = mixed(a2, a3, s, r2, t);
        out[3] = mixed(a3, a0, s, r3, t);
        if (MIXES_MASKS)
            mix_masks(m);
    }
}

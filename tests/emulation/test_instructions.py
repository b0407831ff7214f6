"""Every supported instruction, with seeded operands and values, against Unicorn."""

import itertools
import random
import re

import numpy as np
import pytest

from leakgauge.emulation.arch.arm import LOWERINGS
from leakgauge.emulation.arch.arm.decoding import CONDITIONS
from leakgauge.firmware.toolchain import Cpu

ARMV8 = Cpu("arm-linux-gnueabihf", ("-march=armv8-a", "-mfpu=neon", "-mfloat-abi=hard"))
DATA_BYTES, SCRATCH_BYTES = 1024, 512

# (a|b) gives a form for each choice. R, D, Q and S are any registers, and U is one that no other U
# repeats. <A-B> is a number. `lr` points into scratch memory, and r11 holds a small offset.
SHIFT = "(|, lsl #<1-31>|, lsr #<1-32>|, asr #<1-32>|, ror #<1-31>|, rrx)"
IMMEDIATE = "#(<0-255>|0x3fc|0xff000000|0x1a000)"
BOTH = f"""
(and|eor|orr|bic|add|adc|sub|sbc|rsb)(|s) R, R, (R{SHIFT}|{IMMEDIATE})
(mov|mvn)(|s) R, (R|{IMMEDIATE}); mvn(|s) R, R{SHIFT}; (tst|teq|cmp|cmn) R, (R{SHIFT}|{IMMEDIATE})
(ands|eors|orrs|bics|adds|adcs|subs|sbcs|lsls|lsrs|asrs|rors|add|mvns) r<0-7>, r<0-7>
(lsl|lsr|asr|ror)(|s) R, R, (R|r11|#<1-31>); (lsr|asr)s R, R, #32; rrx(|s) R, R; rsbs r2, r3, #0
(movw|movt) R, #<256-65535>; add R, sp, #(4|64); mov R, pc; adr R, . + (8|16)
(mul|sdiv|udiv|smulbb|smulbt|smultb|smultt|smulwb|smulwt|smmul|smmulr) R, R, R; muls r1, r2, r1
(smuad|smusd)(|x) R, R, R; (mla|mls|smla(b|t|w)(b|t)|sml(a|s)d(|x)|smml(a|s)(|r)) R, R, R, R
((u|s)(mull|mlal)|umaal|smlal(b|t)(b|t)|sml(a|s)ld(|x)) U, U, R, R
(clz|rbit|rev|rev16|revsh) R, R; ((u|s)bfx|bfi) R, R, #<0-15>, #<1-16>; bfc R, #<0-15>, #<1-16>
(u|s)xt(b|h|b16) R, R(|, ror #8|, ror #24); (u|s)xta(b|h|b16) R, R, R(|, ror #16)
pkhbt R, R, R(|, lsl #<1-31>); pkhtb R, R, R, asr #<1-32>
(s|u)sat R, #<1-31>, R(|, lsl #<1-9>|, asr #<1-20>); ((s|u)(add|sub)(8|16)|sel) R, R, R
(q|uq|sh|uh)(add|sub)(8|16) R, R, R; q(add|sub) R, R, R; (lda|stl)(|b|h) R, [lr]
(ldr(|b|h|sb|sh)|str(|b|h)) R, ([lr, #(|-)<0-60>](|!)|[lr], #(|-)<1-60>|[lr, r11]|[lr])
(ldr|str)(|b) R, [lr, r11, lsl #2]; (ldr|ldrh|ldrsb) R, . + (8|12|-8)
(ldrd|strd) (r2, r3|r8, r9), ([lr, #(8|-12)](|!)|[lr], #-8)
(ldm|stm)(|db) lr(|!), {{r1, r4-r6}}; push {{r0, r2, r9}} & pop {{r1, r3, r4}}
str r3, [sp, #-4]! & ldr r5, [sp], #4; vpush {{d1-d3}} & vpop {{s0-s5}}
(nop|dmb|dsb|isb); (pld|pldw|pli) [lr]
b 1f & mov r0, #1 & 1:; bl 1f & 1:; blx other_state; ldr r0, =other_state & blx r0
(vldr|vstr) (D|S), [lr, #(0|8|-12)]; v(ld|st)m(ia lr|ia lr!|db lr!), {{(d2-d5|s3-s7)}}
vmov (R, S|S, R|D, R, R|U, U, D|s3, s4, R, R|U, U, s5, s6); vmov.f32 (S, S|S, #1.5|Q, #-0.25)
vmov.f64 D, (D|#2.0); vmov.(8|16|32) D[<0-1>], R; vmov.(s8|u8|s16|u16|32) R, D[<0-1>]
vdup.(8|16|32) (D|Q), R
"""
NEON = """
v(eor|and|orr|bic|orn|bit|bif|bsl) (D, D, D|Q, Q, Q); (vmvn|vmov) (D, D|Q, Q)
v(mov|mvn|orr|bic).(i16|i32) (D|Q), #(<1-255>|0x4b00); vmov.i8 (D|Q), #<0-255>
vmov.i64 (D|Q), #(0xff|0xff00|0xff0000ff00ffff00); vmov.i32 Q, #0xabffff
vdup.(8|16|32) (D|Q), D[<0-1>]; vext.8 (D, D, D, #<0-7>|Q, Q, Q, #<0-15>)
vext.(16|32) Q, Q, Q, #<0-3>; vext.64 Q, Q, Q, #1
(vrev16.8|vrev32.(8|16)|vrev64.(8|16|32)) (D, D|Q, Q)
(vswp|vtrn.32|(vtrn|vzip|vuzp).(8|16)) (d1, d6|q1, q3); (vzip|vuzp).32 q2, q0
vshr.u8 d7, d7, #<2-5> & vtb(l|x).8 D, {d1(|, d2|, d2, d3|, d2, d3, d4)}, d7
v(sli|sri|shl).u(8|16|32|64) (D, D|Q, Q), #<1-7>; v(sri|shr).u16 D, D, #16
v(|r)s(hr|ra).(s|u)(8|16|32|64) (D, D|Q, Q), #<1-8>; vrshr.(s|u)64 D, D, #64
vshl.(s|u)(8|16|32|64) (D, D, D|Q, Q, Q); vshr.s8 d7, d7, #3 & vshl.(s|u)(8|32|64) D, D, d7
vshll.(s|u)(8|16|32) Q, D, #<1-7>; vshll.i8 Q, D, #8; v(|r)shrn.i(16|32|64) D, Q, #<1-8>
v(add|sub).i(8|16|32|64) (D, D, D|Q, Q, Q); v(add|sub)hn.i(16|32|64) D, Q, Q
v(addl|subl|abdl|abal|mull|mlal|mlsl).(s|u)(8|16|32) Q, D, D; v(add|sub)w.(s|u)(8|32) Q, Q, D
v(hadd|rhadd|hsub|qadd|qsub|abd|aba|max|min|cgt|cge).(s|u)(8|32) (D, D, D|Q, Q, Q)
vp(max|min).(s|u)(8|32) D, D, D; vpadd.i(8|32) D, D, D; vpad(dl|al).(s|u)(8|32) (D, D|Q, Q)
v(abs|neg).s(8|32) Q, Q; vclz.i(8|16|32) D, D; vcnt.8 Q, Q; v(ceq|tst).i(8|32) Q, Q, Q
v(ceq|cgt|cge|clt|cle).s(8|16) D, D, #0; vmul.p8 Q, Q, Q; vmull.p8 Q, D, D
v(mul|mla|mls).i(8|16|32) Q, Q, Q; v(mul|mla).i(16|32) Q, Q, D[1]; vmull.(s|u)16 Q, D, D[3]
vq(|r)dmulh.s(16|32) Q, Q, (Q|D[1]); vmovl.(s|u)(8|16|32) Q, D; vmovn.i(16|32|64) D, Q
(vqmovn.(s16|u16|s32|u32|s64)|vqmovun.s(16|64)) D, Q
v(ld|st)1.(8|64) {d1(|, d2|, d2, d3|, d2, d3, d4)}, [lr](|!|, r11)
v(ld|st)1.32 {d2, d3}, [lr:128]!; v(ld|st)2.(8|16|32) {d1, (d2|d3|d2, d3, d4)}, [lr]!
v(ld|st)3.(8|16|32) {d1, (d2, d3|d3, d5)}, [lr]
v(ld|st)4.(8|32) {d0, (d1, d2, d3|d2, d4, d6)}, [lr]!
vld1.(8|16|32) {d1[](|, d2[])}, [lr]!; vld2.16 {d1[], d3[]}, [lr]!; vld3.8 {d1[], d2[], d3[]}, [lr]!
vld4.32 {d1[], d2[], d3[], d4[]}, [lr], r11; v(ld|st)1.(8|16|32) {d3[1]}, [lr](|!)
v(ld|st)2.16 {d1[3], d3[3]}, [lr]!; v(ld|st)3.8 {d1[5], d2[5], d3[5]}, [lr]!
v(ld|st)4.32 {d0[1], d1[1], d2[1], d3[1]}, [lr]!
add lr, r11 & v(ld|st)1.8 {d1, d2}, [lr]; veor q15, q1, q2 & vadd.i8 d3, d31, d30
"""
ONLY = {
    "arm": f"""
rsc(|s) R, R, (R{SHIFT}|{IMMEDIATE}); (ands|adcs|sub) R, R, R, (lsl|lsr|asr|ror) (R|r11)
(mvns|tst) R, R, (lsl|asr) r11; (movs R|ands R, R|add R, R), #<1-255>, #(2|8|30)
mlas R, R, R, R; (u|s)(mull|mlal)s U, U, R, R; add R, pc, R; add R, pc, #8
(ldr|strb|ldrh) R, ([lr, -r11](|!)|[lr], (|-)r11); (ldr|strb) R, [lr], r11, lsl #1
(ldm|stm)(ib|da) lr(|!), {{r0, r5, r6}}; ldrd r2, r3, [lr, -r11]; str pc, [lr]
add pc, pc, #0 & mov r0, #1; ldr pc, [pc, #-4] & .word 1f & 1:
""",
    "thumb": f"""
orn(|s) R, R, (R{SHIFT}|{IMMEDIATE}); (ands R, R|movs R|tst R), #(0x00ab00ab|0x90909090|0x80000000)
(addw|subw) R, (R|pc), #<1-4095>; add r3, pc; add r1, sp, r1; sub sp, #8 & add sp, #8
movs r0, #(0|1) & cb(|n)z r0, 1f & movs r1, #2 & movs r2, #3 & 1:
movs r0, #(0|1) & tbb [pc, r0] & .byte 1, 2 & movs r1, #2 & movs r2, #3
movs r0, #(0|1) & tbh [pc, r0, lsl #1] & .hword 2, 3 & movs r1, #2 & movs r2, #3
itete (lo) & addlo r0, r1 & movhs r0, #7 & ldrlo r2, [lr] & strhs r2, [lr, r11]
.balign 4 & adr.n r1, 1f & nop & 1:
itt eq & cmpeq r0, r1 & moveq r2, #1; ldrd r1, r7, [lr]; ldr.w R, . + 6
""",
}


def expand(form):
    """Yield the text for each choice, outermost brackets first."""
    if "(" not in form:
        yield form
        return
    start, depth, choices = form.index("("), 0, [""]
    for end in range(start + 1, len(form)):
        if depth == 0 and form[end] == ")":
            break
        depth += {"(": 1, ")": -1}.get(form[end], 0)
        if depth == 0 and form[end] == "|":
            choices.append("")
        else:
            choices[-1] += form[end]
    for choice in choices:
        yield from expand(form[:start] + choice + form[end + 1 :])


def forms(table):
    return [each for form in re.split(r"[;\n]", table) for each in expand(form.strip()) if each]


def instance(form, chance, conditional):
    unique = iter(chance.sample(range(11), 2))
    counts = {"R": 11, "D": 8, "Q": 4, "S": 16}
    text = re.sub(r"<(\d+)-(\d+)>", lambda m: str(chance.randint(int(m[1]), int(m[2]))), form)
    text = re.sub("[RDQS]", lambda m: f"{m[0].lower()}{chance.randrange(counts[m[0]])}", text)
    text = re.sub("U", lambda _: f"r{next(unique)}", text)
    stays = re.search(r"&|pc|^(muls|blx|.sb|dmb|pl.w?)\b", text)
    if conditional and not stays and chance.random() < 0.3:
        text = re.sub(r"^\w+", lambda name: name[0] + chance.choice(CONDITIONS), text)
    return text.replace(" & ", "\n")


def program(state, chance):
    cases = [(form, True) for form in forms(BOTH + ONLY[state])]
    cases += [(form, state == "thumb") for form in forms(NEON)]
    chance.shuffle(cases)
    other = {"arm": "thumb", "thumb": "arm"}[state]
    lines = [".syntax unified", f".{other}", ".type other_state, %function", "other_state: bx lr"]
    lines += [".balign 4", f".{state}", ".global start", ".type start, %function", "start:"]
    lines += ["push {r1, lr}", "mov r12, r0"]
    for number, (form, conditional) in enumerate(cases):
        if number % 3 == 0:
            lines += [f"add lr, r12, #{4 * chance.randrange(240)}", "ldm lr, {r0-r11}"]
            lines += [
                "vldm lr, {d0-d7}",
                "and r11, r11, #60",
                chance.choice(["cmp r0, r1", "cmn r2, r3"]),
            ]
        if "lr" in form:
            lines += ["ldr lr, [sp]", f"add lr, #{16 * chance.randrange(6, 12)}"]
        lines += [instance(form, chance, conditional)]
        lines += ["b 2f", ".ltorg", "2:"] if "=" in form else []
    return "\n".join([*lines, "pop {r1, pc}", ""])


def awkward_words(rng, count):
    """Half are uniform. The others are made of the bytes at which carries and signs change."""
    edges = rng.choice(
        np.array([0, 0, 0, 1, 0x20, 0x7F, 0x80, 0xFF, 0xFF], np.uint8), (count, DATA_BYTES)
    )
    extremes = rng.choice(
        np.array([0, 1, 32, 2**31, 2**31 - 1, 2**32 - 1], "<u4"), (count, DATA_BYTES // 4)
    )
    uniform = rng.integers(0, 256, (count, DATA_BYTES), np.uint8)
    kinds = rng.integers(0, 4, (count, DATA_BYTES // 8)).repeat(8, axis=1)
    return np.choose(kinds, [uniform, uniform, edges, extremes.view(np.uint8)])


SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 12))]


@pytest.mark.parametrize("seed", SEEDS)
def test_every_instruction_leaves_the_registers_as_unicorn_does(
    seed, compiled, require_same_as_unicorn
):
    rng, met = np.random.default_rng(seed), set()
    for state in ONLY:
        text = program(state, random.Random(seed))
        flags = ["-Wa,-mimplicit-it=thumb", "-w"]
        image = compiled(text, ".S", "start", cpu=ARMV8, flags=flags)
        count = 40 if seed else 8
        scratch = rng.integers(0, 256, (count, SCRATCH_BYTES), np.uint8)
        # Lowering the models' counts takes half the time, and no sample is compared here.
        words, options = awkward_words(rng, count), {} if seed else {"models": ()}
        recording, _ = require_same_as_unicorn(image, "start", words, scratch, **options)
        met |= {each.name for each in recording.instructions}
    assert met == set(LOWERINGS)


def test_the_forms_are_expanded_in_full():
    assert list(expand("a(b|c(|d))(e|f)")) == [
        "".join(each) for each in itertools.product(["ab", "ac", "acd"], "ef")
    ]

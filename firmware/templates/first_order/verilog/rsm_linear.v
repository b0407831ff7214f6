// From one round's S-boxes to the next: MixColumns, the round key, and the change of masks.
// LAYER is ORIGINAL, ALGORITHM_3, ALGORITHM_4 or EFFICIENT; linear_layer.c has their formulas.
//
// To a synthesiser, s is a term that cancels. So each step is a module that must be kept, and
// within a step no order of the terms unmasks anything, or all terms of a bit meet in one LUT.
module rsm_linear #(parameter LAYER = "ALGORITHM_4") (
    input first,
    input [127:0] plaintext,
    input [127:0] shifted,
    input [127:0] masks,
    input [127:0] next_masks,
    input [7:0] s,
    input [127:0] round_key,
    output [127:0] state
);
    genvar c;
    generate
        for (c = 0; c < 128; c = c + 32) begin : columns
            wire [31:0] a = shifted[c +: 32];
            wire [31:0] tmp, masked_key;
            wire [7:0] t, r_odd;
            rsm_masks #(LAYER) own_masks (
                first, masks[c +: 32], next_masks[c +: 32], round_key[c +: 32], masked_key, r_odd
            );
            rsm_sums #(LAYER) sums (a, masks[c +: 32], r_odd, s, tmp, t);
            rsm_outputs outputs (first, plaintext[c +: 32], a, tmp, t, masked_key, state[c +: 32]);
        end
    endgenerate
endmodule

// A column has row 0 in its top byte.
`define NEXT_ROW(column) {column[23:0], column[31:24]}
`define ROW_SUM(column) (column[31:24] ^ column[23:16] ^ column[15:8] ^ column[7:0])

module rsm_doubled #(parameter BYTES = 4) (input [8*BYTES-1:0] x, output [8*BYTES-1:0] y);
    genvar i;
    generate
        for (i = 0; i < 8 * BYTES; i = i + 8) begin : bytes
            assign y[i +: 8] = {x[i +: 7], 1'b0} ^ (8'h1b & {8{x[i+7]}});
        end
    endgenerate
endmodule

// All that needs no state. The key takes off the mixed column's masks, and puts on the next.
(* keep_hierarchy *)
module rsm_masks #(parameter LAYER = "ALGORITHM_4") (
    input first, input [31:0] m, input [31:0] next_masks, input [31:0] key,
    output [31:0] masked_key, output [7:0] r_odd
);
    wire [31:0] twice, mixed;
    rsm_doubled doubled (m ^ `NEXT_ROW(m), twice);
    assign mixed = LAYER == "ORIGINAL" || LAYER == "ALGORITHM_3" ? twice ^ m ^ {4{`ROW_SUM(m)}} : m;
    assign masked_key = key ^ next_masks ^ (first ? 32'd0 : mixed);
    assign r_odd = LAYER == "ALGORITHM_4" ? `ROW_SUM(m) : 8'd0; // r_1 + r_3
endmodule

// tmp_j and t. A bit of either has at most six terms.
(* keep_hierarchy *)
module rsm_sums #(parameter LAYER = "ALGORITHM_4") (
    input [31:0] a, input [31:0] m, input [7:0] r_odd, input [7:0] s,
    output [31:0] tmp, output [7:0] t
);
    wire [7:0] twice_s;
    wire [7:0] fresh = LAYER == "ORIGINAL" ? 8'd0 : s;
    wire [31:0] r = LAYER == "ALGORITHM_4" ? m ^ `NEXT_ROW(m) : 32'd0;
    rsm_doubled #(1) doubled (fresh, twice_s);
    assign tmp = a ^ {4{fresh}} ^ `NEXT_ROW(a) ^ r;
    assign t = `ROW_SUM(a) ^ twice_s ^ (LAYER == "ALGORITHM_4" ? r_odd : 8'd0);
endmodule

(* keep_hierarchy *)
module rsm_outputs (
    input first, input [31:0] plaintext, input [31:0] a, input [31:0] tmp, input [7:0] t,
    input [31:0] masked_key, output [31:0] state
);
    wire [31:0] twice;
    rsm_doubled doubled (tmp, twice);
    assign state = (first ? plaintext : twice ^ a ^ {4{t}}) ^ masked_key;
endmodule

// AES-128 under RSMv2, one round a clock cycle. Simulated and synthesised; not run on an FPGA.
//
// Hold `start` for one cycle, with 16 random 4-bit `offsets`. From then on give the `round_key`
// that `round` asks for, a fresh random `s` in each cycle, and in round 0 the `plaintext`. Round 10
// is `done`, and holds the `ciphertext` until the next start. The keys are not masked.
//
// Byte i of a block is bits [127 - 8 i -: 8], so a block reads in hex as in FIPS 197.
module rsm_aes #(parameter LAYER = "ALGORITHM_4") (
    input clock,
    input start,
    input [63:0] offsets,
    input [7:0] s,
    input [127:0] plaintext,
    input [127:0] round_key,
    output reg [3:0] round,
    output reg done,
    output [127:0] ciphertext
);
    reg first;
    wire [127:0] shifted, masks, next_masks, state;

    always @(posedge clock)
        if (start)
            {round, first, done} <= {4'd0, 1'b1, 1'b0};
        else if (!done)
            {round, first, done} <= {round + 4'd1, 1'b0, round == 4'd9};

    // The efficient layer has one offset for all the bytes that ShiftRows brings into a column.
    localparam OFFSETS = LAYER == "EFFICIENT" ? 4 : 16;
    wire [3:0] offset [0:OFFSETS-1];
    wire [7:0] mask [0:OFFSETS-1];

    genvar i;
    generate
        for (i = 0; i < OFFSETS; i = i + 1) begin : counters
            rsm_offset counter (clock, start, !done, offsets[4*i +: 4], offset[i], mask[i]);
        end
        for (i = 0; i < 16; i = i + 1) begin : bytes
            localparam TO = 13 * i % 16, OWN = OFFSETS == 4 ? TO / 4 : i;
            // A table's output is under the mask that the next one expects in the same place.
            assign next_masks[127-8*i -: 8] = mask[OWN];
            assign masks[127-8*TO -: 8] = mask[OWN];
            rsm_sbox sbox (clock, !done, offset[OWN], state[127-8*i -: 8], shifted[127-8*TO -: 8]);
        end
    endgenerate

    rsm_linear #(LAYER) linear (first, plaintext, shifted, masks, next_masks, s, round_key, state);
    rsm_unmask unmask (done, shifted, masks, round_key, ciphertext);
endmodule

// Which table a byte meets next, and the mask that this table expects.
module rsm_offset (
    input clock, input load, input step, input [3:0] drawn, output reg [3:0] offset,
    output [7:0] mask
);
    localparam [127:0] MASKS = 128'hfc_f3_ca_c5_af_a0_99_96_69_66_5f_50_3a_35_0c_03;
    assign mask = MASKS[{offset, 3'd0} +: 8];

    always @(posedge clock)
        if (load) offset <= drawn;
        else if (step) offset <= offset + 4'd1;
endmodule

// The 16 masked S-boxes, in a block RAM. Its output register holds the cipher's state.
module rsm_sbox (input clock, input enable, input [3:0] offset, input [7:0] x, output reg [7:0] y);
    (* rom_style = "block" *) reg [7:0] tables [0:4095];
    initial $readmemh("rsm_sboxes.hex", tables);

    always @(posedge clock)
        if (enable) y <= tables[{offset, x}];
endmodule

// Four inputs a bit, so one LUT: no wire carries an unmasked state before the last round.
(* keep_hierarchy *)
module rsm_unmask (
    input done, input [127:0] shifted, input [127:0] masks, input [127:0] key, output [127:0] block
);
    assign block = done ? shifted ^ masks ^ key : 128'd0;
endmodule

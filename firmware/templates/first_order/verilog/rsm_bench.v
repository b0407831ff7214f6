// Encrypts each row of rsm_vectors.hex under several draws of the masks.
module rsm_bench;
    parameter LAYER = "ALGORITHM_4";
    localparam VECTORS = 16, MASKINGS = 4, ROW = 13; // 11 round keys, plaintext, ciphertext

    reg [127:0] vectors [0:ROW*VECTORS-1];
    reg clock = 0, start = 0;
    reg [63:0] offsets;
    reg [7:0] s;
    wire [3:0] round;
    wire done;
    wire [127:0] ciphertext;
    integer row = 0, masking, wrong = 0;

    rsm_aes #(LAYER) cipher (
        clock, start, offsets, s, vectors[row+11], vectors[row+round], round, done, ciphertext
    );

    task tick;
        begin
            #1 clock = 1;
            #1 clock = 0;
            s = $random;
        end
    endtask

    initial begin
        $readmemh("rsm_vectors.hex", vectors);
        for (row = 0; row < ROW * VECTORS; row = row + ROW)
            for (masking = 0; masking < MASKINGS; masking = masking + 1) begin
                offsets = {$random, $random};
                start = 1;
                tick;
                start = 0;
                repeat (10) begin
                    if (ciphertext !== 128'd0) wrong = wrong + 1;
                    tick;
                end
                repeat (2) begin
                    if (done !== 1'b1 || ciphertext !== vectors[row+12]) wrong = wrong + 1;
                    tick;
                end
                if (row == 0 && masking == 0) $display("%h", ciphertext);
            end
        if (wrong) $fatal(1, "WRONG ANSWERS");
        $display("all answers are right");
        $finish;
    end
endmodule

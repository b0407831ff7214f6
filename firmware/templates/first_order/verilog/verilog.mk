
#     make -f portable.mk simulate      the Verilog, under Icarus
#     make -f portable.mk synthesise    for a Xilinx 7-series FPGA, with Yosys
LAYER = @LAYER@
DESIGN = rsm_aes.v rsm_linear.v
SYNTHESIS = read_verilog $(DESIGN); chparam -set LAYER "$(LAYER)" rsm_aes; \
	synth_xilinx -flatten -nowidelut -noiopad -top rsm_aes; \
	setattr -mod -unset keep_hierarchy; flatten; write_json netlist.json; tee -o cells.txt stat

.PHONY: simulate synthesise
simulate:
	iverilog -g2012 -s rsm_bench '-Prsm_bench.LAYER="$(LAYER)"' -o rsm_bench rsm_bench.v $(DESIGN)
	vvp rsm_bench

synthesise:
	yosys -q -w 'Resizing cell port' -p '$(SYNTHESIS)'
	cat cells.txt

clean::
	rm -f rsm_bench netlist.json cells.txt

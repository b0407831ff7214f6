# The same sources, off the Cortex-M4. Each target checks known answers, and prints a cost.
#
#     make -f portable.mk host     with the C compiler of this machine
#     make -f portable.mk avr      for an ATmega32, run under simavr
#
# CPPFLAGS=-DMASKED_DOUBLING_TABLE doubles by a look-up. Pass -B as well when flags change.
AVR_CC = avr-gcc
MCU = atmega32
CFLAGS = -O2
SOURCES = @SOURCES@
FLAGS = -std=c11 -Wall -Wextra -DMASKED_SELF_TEST $(CPPFLAGS) $(CFLAGS)

.PHONY: host avr clean
host: self_test
	./self_test

# simavr has no exit status to give.
avr: self_test_avr.elf
	simavr -m $(MCU) -f 8000000 $< > avr.log 2>&1; cat avr.log
	grep -q "all answers are right" avr.log

self_test: $(SOURCES) $(wildcard *.h)
	$(CC) $(FLAGS) $(SOURCES) -o $@

self_test_avr.elf: $(SOURCES) $(wildcard *.h)
	$(AVR_CC) -mmcu=$(MCU) $(FLAGS) $(SOURCES) -o $@

clean::
	rm -f self_test self_test_avr.elf avr.log

# Builds the agent. It takes make and GCC: no Python, and no C library.
# Debian gives its cross-compiler and the board's own GCC this same name. For another: make CC=gcc
ifeq ($(origin CC),default)
CC = @GCC@
endif

CPU_FLAGS = @CPU_FLAGS@
COMPILE_FLAGS = @COMPILE_FLAGS@
LINK_FLAGS = @LINK_FLAGS@
SOURCES = @SOURCES@
HEADERS = @HEADERS@

# COMPILE_FLAGS overrule CFLAGS: at -Os, GCC would divide by calling a library.
@ELF@: $(SOURCES) $(HEADERS) Makefile
	$(CC) $(CFLAGS) $(CPU_FLAGS) $(COMPILE_FLAGS) "-fdebug-prefix-map=$(CURDIR)=." \
		$(LINK_FLAGS) $(LDFLAGS) $(SOURCES) -o $@

.PHONY: clean
clean:
	rm -f @ELF@

"""The most that an input may hold, as docs/reference/limits.md lists it."""

LINE_CHARACTERS = 1 << 24
TEXT_FILE_BYTES = 1 << 24  # Of a file that is read whole, such as a config.
UNPACKED_BYTES = 64 * 10**9
TOML_DEPTH = 32
SBOX_CHARACTERS = 1 << 20
GADGET_CHARACTERS = 2_000_000
GADGET_BRACKETS = 100
SHARES = 64
TEST_ORDER = 6
CAMPAIGN_TRACES = 10**12  # With the most repeats, the encryptions can still be counted in 64 bits.
CALL_INSTRUCTIONS = 10_000_000
CALL_DRAWS = 100_000
WAVEFORM_BYTES = 1 << 30  # Of one acquisition, from a scope with text commands.

"""Prints the tables of data/tokenizer/pretokenize.c: the letters and numbers that tiktoken knows and Unicode 14 lacks.

    make oracles && build/oracles/bin/python3 tools/unicode_tables.py

Paste them over the old ones, and run clang-format.
"""

import sys

import tiktoken

OLDEST_UNICODE = "14.0"  # that of libunistring 1.0
SURROGATES = range(0xD800, 0xE000)


def new_code_points(category: str) -> list[int]:
    """tiktoken drops whatever its pattern does not match, so a round trip leaves the characters that do."""
    pattern = rf"[\p{{{category}}}&&\P{{Age={OLDEST_UNICODE}}}]"
    ranks = {bytes([byte]): byte for byte in range(256)}
    encoding = tiktoken.Encoding(category, pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    everything = "".join(chr(point) for point in range(sys.maxunicode + 1) if point not in SURROGATES)
    return [ord(character) for character in encoding.decode(encoding.encode_ordinary(everything))]


def ranges(points: list[int]) -> list[tuple[int, int]]:
    members = set(points)
    firsts = [point for point in points if point - 1 not in members]
    lasts = [point for point in points if point + 1 not in members]
    return list(zip(firsts, lasts, strict=True))


def main() -> None:
    for name, category in ("new_letters", "L"), ("new_numbers", "N"):
        rows = ", ".join(f"{{0x{first:05X}, 0x{last:05X}}}" for first, last in ranges(new_code_points(category)))
        print(f"static const ucs4_t {name}[][2] = {{{rows}}};")


if __name__ == "__main__":
    main()

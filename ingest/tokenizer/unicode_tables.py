"""Prints ingest/tokenizer/unicode_tables.inc by asking `tokenizers` about every character.

That package mixes Unicode versions: one for regular expressions, an older one for normalization,
others for digits and punctuation. Equal ids need its view, whatever the system's libraries know.

Usage: generate.py /usr/share/unicode/DerivedAge.txt
"""

import re
import sys
import unicodedata
from collections.abc import Iterable
from pathlib import Path

import tokenizers
from tokenizers import Regex, normalizers, pre_tokenizers

CHARACTERS = [chr(code) for code in range(0x110000) if not 0xD800 <= code <= 0xDFFF]
CATEGORIES = "Lu Ll Lt Lm Lo Mn Mc Me Nd Nl No Pc Pd Ps Pe Pi Pf Po Sm Sc Sk So Cf"
OLDEST_PCRE2_UNICODE = 14


def matching(pattern: str, characters: list[str]) -> set[str]:
    remove = normalizers.Replace(Regex(pattern), "")
    return set(characters) - set(remove.normalize_str("".join(characters)))


def isolated_by(splitter: pre_tokenizers.PreTokenizer, characters: Iterable[str]) -> set[str]:
    return {c for c in characters if len(splitter.pre_tokenize_str(c + c)) == 2}


def known_to_pcre2(ages: Path) -> set[str]:
    rows = re.findall(r"^(\w+)(?:\.\.(\w+))? *; (\d+)", ages.read_text("utf-8"), re.MULTILINE)
    return {
        chr(code)
        for first, last, version in rows
        if int(version) <= OLDEST_PCRE2_UNICODE
        for code in range(int(first, 16), int(last or first, 16) + 1)
    }


def runs(characters: Iterable[str]) -> list[list[int]]:
    result: list[list[int]] = []
    for code in sorted(map(ord, characters)):
        if result and result[-1][1] == code - 1:
            result[-1][1] = code
        else:
            result.append([code, code])
    return result


def print_table(comment: str, declaration: str, entries: list[str]) -> None:
    print(f"\n// {comment}\nstatic const {declaration}[] = {{")
    line = "   "
    for entry in entries:
        if len(line) + len(entry) + 2 > 100:
            print(line)
            line = "   "
        line += f" {entry},"
    print(f"{line}\n}};")


def print_ranges(comment: str, name: str, characters: Iterable[str]) -> None:
    entries = [f"{{0x{first:X}, 0x{last:X}}}" for first, last in runs(characters)]
    print_table(comment, f"code_range {name}", entries)


def print_normalization(assigned: list[str]) -> None:
    nfc, nfd = normalizers.NFC().normalize_str, normalizers.NFD().normalize_str
    nfkc = normalizers.NFKC().normalize_str
    highest_mark, lowest_mark = "\u0345", "\u0334"
    unstable: set[str] = set()
    bases: set[str] = set()
    for c in assigned:
        parts = nfd(c)
        probe = highest_mark + c + lowest_mark
        if nfc(c) != c or (parts == c and nfd(probe) != probe):
            unstable.add(c)
        elif parts != c:
            bases.update((c, parts[0]))
            unstable.update(parts[1:])
    print_ranges("NFC changes, moves or joins these to what precedes.", "nfc_unstable", unstable)
    more = {c for c in assigned if nfkc(c) != c} - unstable
    print_ranges("NFKC changes these too.", "nfkc_unstable", more)
    print_ranges("What follows may join these, or be moved into them.", "bases", bases)


def main() -> None:
    assigned = sorted(matching(r"[^\p{Cn}\p{Co}]", CHARACTERS))
    version = tokenizers.__version__
    print(f"// Written by ingest/tokenizer/unicode_tables.py from tokenizers {version}.")
    print_ranges(r"\p{L}", "letters", matching(r"\p{L}", assigned))
    print_ranges(r"\p{N}", "numbers", matching(r"\p{N}", assigned))
    print_ranges(r"\s", "spaces", matching(r"\s", assigned))
    digits = isolated_by(pre_tokenizers.Digits(individual_digits=True), CHARACTERS)
    print_ranges("What the Digits pre-tokenizer splits at.", "digits", digits)
    candidates = (c for c in assigned if unicodedata.category(c)[0] in "PSM")
    punctuation = isolated_by(pre_tokenizers.Punctuation(), candidates)
    print_ranges("What the Punctuation pre-tokenizer splits at.", "punctuation", punctuation)
    print_normalization(assigned)
    recent = sorted(set(assigned) - known_to_pcre2(Path(sys.argv[1])))
    entries = [
        f'{{{{0x{first:X}, 0x{last:X}}}, "{category}"}}'
        for category in CATEGORIES.split()
        for first, last in runs(matching(rf"\p{{{category}}}", recent))
    ]
    print_table(f"Assigned after Unicode {OLDEST_PCRE2_UNICODE}.", "category_range recent", entries)


if __name__ == "__main__":
    main()
